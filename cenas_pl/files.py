"""Writing a run's files atomically, reading them as untrusted, and hashing values."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from datamodules.disk import written_whole

from .errors import UserError

MAX_JSON_BYTES = 32 * 2**20
MAX_MODEL_BYTES = 1024 * 2**20


@contextmanager
def reading(path: Path, limit: int, fix: str = "copy it again") -> Iterator[bytes]:
    """The bytes of a run's file. Whatever goes wrong with them becomes one line."""
    if not path.is_file():
        raise UserError(f"{path} is missing; copy the whole run folder")
    if path.stat().st_size > limit:
        raise UserError(f"{path} is larger than the limit of {limit // 2**20} MB")
    with blaming(path, fix):
        yield path.read_bytes()


@contextmanager
def blaming(path: Path, fix: str = "copy it again") -> Iterator[None]:
    """Turn any unexpected error into one line that calls this file damaged."""
    try:
        yield
    except (UserError, OSError):
        raise
    except Exception as error:  # Each library has errors of its own for bytes that make no sense.
        reason = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise UserError(f"{path} is damaged ({reason}); {fix}") from error


def write_atomically(path: Path, content: bytes) -> None:
    with written_whole(path, len(content)) as file:
        file.write(content)


def write_json(path: Path, value: object) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def digest(*values: object) -> str:
    """Sixteen hex digits that change whenever any of the JSON-ready values does."""
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()[:16]


def derive_seed(*values: object) -> int:
    return int(digest(*values), 16) >> 1
