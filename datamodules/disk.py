"""Paths as users type them, and files that appear whole."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
READ_ONLY = (errno.EROFS, errno.EACCES, errno.EPERM)


def expanded(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's raises for an unknown user.


def each_path(paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> list[Path]:
    """From one path or several."""
    return list(map(expanded, [paths] if isinstance(paths, str | os.PathLike) else paths))


def existing(text: Path | str) -> Path | None:
    path = expanded(text)
    return path if text and os.path.exists(path) else None  # noqa: PTH110 - long names raise.


def size_text(size: float) -> str:
    """A number of bytes in the unit that suits it, as in `1.5 MB`."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} bytes"


@contextmanager
def naming_path(path: Path) -> Iterator[None]:
    """Make a full disk's error name `path`, where a failed write names no file."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM and error.filename is None:
            error.filename = str(path)
        raise


@contextmanager
def written_whole(path: Path, size: int | None = None) -> Iterator[IO[bytes]]:
    """A file that appears only once it is complete. It has one writer at a time.

    Errors name `path`, and on a full disk its `size` in bytes, if that is given.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with naming_path(partial), partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if str(error.filename) != str(partial):
            raise
        needs = f" for {size_text(size)}" if size and error.errno in NO_ROOM else ""
        raise OSError(error.errno, f"{error.strerror}{needs}", str(path)) from error
    finally:
        with suppress(OSError):  # On a read-only disk this fails too, and would hide the cause.
            partial.unlink()
