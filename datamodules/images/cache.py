"""Image files decoded once into a flat file, from which any rows can be read."""

import hashlib
import os
import shutil
import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

import msgspec
import numpy as np
import PIL
from filelock import FileLock
from tqdm import tqdm

from .. import DataError
from ..disk import written_whole
from . import reader

_KEEP_SECONDS = 14 * 24 * 3600


class Stored(NamedTuple):
    row: int
    key: int


Index = dict[str, Stored]
"""By the `_stamp` of each file."""


class PixelFile:
    """uint8 rows [size, size, 3] on disk. They are read, as mapped pages would stay resident."""

    def __init__(self, path: Path, size: int) -> None:
        self.size = size
        self._file = path.open("rb", buffering=0)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def read(self, rows: np.ndarray) -> np.ndarray:
        pixels = np.empty((len(rows), self.size, self.size, 3), np.uint8)
        with self._lock:
            for row, image in zip(rows.tolist(), pixels, strict=True):
                self._file.seek(row * image.nbytes)
                if self._file.readinto(image.data) != image.nbytes:
                    raise DataError(f"The cache {self._file.name} was cut short. Delete it.")
        return pixels


def pixel_key(image: np.ndarray) -> int:
    """A 64-bit number that copies of one image share."""
    return int.from_bytes(hashlib.sha256(image.data).digest()[:8], signed=True)


def decoded(
    paths: Sequence[Path], size: int, cache_dir: Path
) -> tuple[PixelFile, list[Stored | str]]:
    """The cache's file, and for each path its place there or why it is unreadable.

    Images below one folder share a file, to which only the new and changed ones are added.
    """
    top = os.path.dirname(os.path.commonprefix([str(path.absolute()) for path in paths]))  # noqa: PTH120, RUF071
    identity = top, size, PIL.__version__, Path(reader.__file__).read_bytes()
    name = hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]
    rows, stamps = cache_dir / "images" / f"{name}.rgb", list(map(_stamp, paths))
    try:
        rows.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with FileLock(rows.with_suffix(".lock")):
            rows.touch()
            index, failed = _read_index(rows, size), {}
            if not index.keys() >= set(stamps):
                if 2 * sum(map(_current, index)) < len(index):
                    index = {}  # Most rows are of files that have since changed or gone.
                missing = {s: path for s, path in zip(stamps, paths, strict=True) if s not in index}
                _evict(rows.parent)
                failed = _extend(rows, index, missing, size)
            return PixelFile(rows, size), [index.get(stamp) or failed[stamp] for stamp in stamps]
    except OSError as error:
        raise DataError(
            f"Cannot write the image cache in {cache_dir}: {error.strerror}. Choose another folder."
        ) from error


def _read_index(rows: Path, size: int) -> Index:
    """Empty unless it accounts for all rows, as it does not after damage or a killed process."""
    with suppress(FileNotFoundError, msgspec.DecodeError):
        index = msgspec.json.decode(rows.with_suffix(".json").read_bytes(), type=Index)
        if rows.stat().st_size == len(index) * 3 * size**2:
            return index
    return {}


def _extend(rows: Path, index: Index, missing: dict[str, Path], size: int) -> dict[str, str]:
    """Add the readable images to the file and its index, and return the others' reasons."""
    if not index:
        rows.with_suffix(".json").unlink(missing_ok=True)
        rows.unlink()  # Not emptied, since another process may be reading it.
    if (needed := len(missing) * 3 * size**2) > shutil.disk_usage(rows.parent).free:
        raise DataError(
            f"The image cache needs {needed / 1e9:.1f} GB in {rows.parent}. "
            "Free that much, or choose another folder or a smaller image size."
        )
    failed = {}
    images = zip(missing, reader.read_images(missing.values(), size), strict=True)
    bar = tqdm(images, "Reading images", len(missing), leave=False, disable=None, delay=1)
    try:
        with rows.open("ab") as pixels:
            for stamp, image in bar:
                if isinstance(image, str):
                    failed[stamp] = image
                else:
                    pixels.write(image.data)
                    index[stamp] = Stored(len(index), pixel_key(image))
    finally:
        with written_whole(rows.with_suffix(".json")) as file:
            file.write(msgspec.json.encode(index))
    return failed


def _evict(folder: Path) -> None:
    for rows in folder.glob("[0-9a-f]" * 32 + ".rgb"):
        with suppress(OSError):
            if time.time() - rows.stat().st_mtime > _KEEP_SECONDS:
                rows.unlink()
                rows.with_suffix(".json").unlink()


def _stamp(path: Path) -> str:
    """The path in ASCII, and what changes when the file does."""
    name = quote(os.fsencode(path.absolute()))
    with suppress(OSError, ValueError):
        status = path.stat()
        return f"{name} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return name


def _current(stamp: str) -> bool:
    return stamp == _stamp(Path(os.fsdecode(unquote_to_bytes(stamp.partition(" ")[0]))))
