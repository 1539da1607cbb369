"""Paths as users type them, and files that appear whole."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


def expanded(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's raises for an unknown user.


def each_path(paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> list[Path]:
    """From one path or several."""
    return list(map(expanded, [paths] if isinstance(paths, str | os.PathLike) else paths))


def existing(text: Path | str) -> Path | None:
    path = expanded(text)
    return path if text and os.path.exists(path) else None  # noqa: PTH110 - long names raise.


@contextmanager
def written_whole(path: Path) -> Iterator[IO[bytes]]:
    """A file that appears only once it is complete. It has one writer at a time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
