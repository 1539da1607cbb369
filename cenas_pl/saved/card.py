"""model.json, and reading files that may come from a stranger. It imports no torch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from ..errors import UserError

FORMAT = 1

MAX_JSON_BYTES = 32 * 2**20
MAX_MODEL_BYTES = 1024 * 2**20
MAX_INPUT_SIZE = 1024


@dataclass(frozen=True)
class Card:
    """All that a saved model needs beside its weights."""

    format: int
    network: str
    classes: list[str]
    preprocessing: dict[str, Any]
    weights_sha256: str
    architecture: Any


@dataclass(frozen=True)
class _Version:
    format: int


def read_card(folder: Path) -> Card:
    path = folder / "model.json"
    if not os.path.lexists(path):
        raise UserError(f"{folder} has no model.json; give the folder of a finished run")
    with reading(path, MAX_JSON_BYTES) as content:
        version = msgspec.json.decode(content, type=_Version).format
        if version > FORMAT:
            raise UserError(f"{path} has the newer format {version}; upgrade cenas-pl")
        return msgspec.json.decode(content, type=Card)


def expanded(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's raises for an unknown user.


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
    try:
        yield
    except (UserError, OSError):
        raise
    except Exception as error:  # Each library has errors of its own for bytes that make no sense.
        reason = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise UserError(f"{path} is damaged ({reason}); {fix}") from error
