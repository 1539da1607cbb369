"""Writing files whole or not at all, and naming things by their content."""

import hashlib
import os
from pathlib import Path

import msgspec


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def digest(*values: object) -> str:
    """Sixteen hex digits that change whenever any of the JSON-ready values does."""
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()[:16]


def derive_seed(*values: object) -> int:
    return int(digest(*values), 16) >> 1
