"""Image files decoded once into one flat file, from which any rows can be read."""

import hashlib
import json
import shutil
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
import PIL
from filelock import FileLock
from tqdm import tqdm

from . import DataError, reader

_KEEP_SECONDS = 14 * 24 * 3600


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


@contextmanager
def written_whole(path: Path) -> Iterator[IO[bytes]]:
    """A file that appears only once it is complete. The caller holds a lock on it."""
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def decoded(paths: Sequence[Path], size: int, cache_dir: Path) -> tuple[PixelFile, list[int | str]]:
    """The readable images' rows, and for each path its `pixel_key` or why it is unreadable.

    An entry is named by its paths and size, and is replaced when a file or the reader changes.
    """
    name = _digest([size, [str(path.absolute()) for path in paths]])
    state = _digest([PIL.__version__, Path(reader.__file__).read_text(), list(map(_stamp, paths))])
    rows, index = cache_dir / "images" / f"{name}.rgb", cache_dir / "images" / f"{name}.json"
    try:
        rows.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with FileLock(rows.with_suffix(".lock")):
            results = _cached(rows, index, state, paths, size)
            if results is None:
                index.unlink(missing_ok=True)
                _evict(rows.parent)
                results = _write(rows, paths, size)
                with written_whole(index) as file:
                    file.write(json.dumps({state: results}).encode())
            rows.touch()
            return PixelFile(rows, size), results
    except OSError as error:
        raise DataError(
            f"Cannot write the image cache in {cache_dir}: {error.strerror}. Choose another folder."
        ) from error


def _cached(
    rows: Path, index: Path, state: str, paths: Sequence[Path], size: int
) -> list[int | str] | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        results = json.loads(index.read_bytes())[state]
        failed = [path for path, r in zip(paths, results, strict=True) if isinstance(r, str)]
        complete = rows.stat().st_size == (len(paths) - len(failed)) * 3 * size**2
        # A failure can pass without a change to the file, as when a decoder is installed.
        if complete and all(isinstance(r, str) for r in reader.read_images(failed, size)):
            return results
    return None


def _write(rows: Path, paths: Sequence[Path], size: int) -> list[int | str]:
    rows.unlink(missing_ok=True)
    needed = len(paths) * 3 * size**2
    if needed > shutil.disk_usage(rows.parent).free:
        raise DataError(
            f"The image cache needs {needed / 1e9:.1f} GB in {rows.parent}. "
            "Free that much, or choose another folder or a smaller image size."
        )
    results: list[int | str] = []
    images = reader.read_images(paths, size)
    with written_whole(rows) as file:
        for image in tqdm(images, "Reading images", len(paths), leave=False, disable=None, delay=1):
            if isinstance(image, str):
                results.append(image)
            else:
                file.write(image.data)
                results.append(pixel_key(image))
    return results


def _evict(folder: Path) -> None:
    for rows in folder.glob("[0-9a-f]" * 32 + ".rgb"):
        with suppress(OSError):
            if time.time() - rows.stat().st_mtime > _KEEP_SECONDS:
                rows.unlink()
                rows.with_suffix(".json").unlink()


def _stamp(path: Path) -> tuple[int, int, int] | None:
    with suppress(OSError, ValueError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
