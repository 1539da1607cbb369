"""Decoded images in flat files on disk, from which any of them can be read."""

import hashlib
import math
import os
import shutil
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import quote, unquote_to_bytes

import msgspec
import numpy as np
import PIL
from filelock import FileLock
from tqdm import tqdm

from .. import DataError
from ..disk import size_text, written_whole
from . import colour, depth, reader, resizing
from .input import Input

ORIGINALS_BYTES = 2 * 2**30
"""Originals are kept for a set that needs about this much or less."""
_KEEP_SECONDS = 14 * 24 * 3600


class Stored(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    key: int


Index = dict[str, Stored]
"""By the `_stamp` of each file."""
Decode = Callable[[list[Path]], Iterable[np.ndarray | str]]


class PixelFile:
    """uint8 images on disk. They are read, as mapped pages would stay resident."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("rb", buffering=0)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def read(self, stored: Stored, into: np.ndarray | None = None) -> np.ndarray:
        pixels = np.empty(stored.shape, np.uint8) if into is None else into
        with self._lock:
            self._file.seek(stored.offset)
            if self._file.readinto(pixels.data) != pixels.nbytes:
                raise DataError(f"The cache {self._file.name} was cut short. Delete it.")
        return pixels


def pixel_key(image: np.ndarray) -> int:
    """A 64-bit number that copies of one image share."""
    return int.from_bytes(hashlib.sha256(image.data).digest()[:8], signed=True)


@dataclass(frozen=True)
class Cache:
    """For the images below `top`. Only new and changed files are decoded.

    Each method returns a file, and for each path its place there or why it is unreadable.
    """

    folder: Path
    top: str

    @classmethod
    def of(cls, paths: Sequence[Path], folder: Path) -> Self:
        common = os.path.commonprefix([str(path.absolute()) for path in paths])  # noqa: RUF071
        return cls(folder, os.path.dirname(common))  # noqa: PTH120

    def pixels(self, paths: Sequence[Path], input: Input) -> tuple[PixelFile, list[Stored | str]]:
        """Resized from the cached originals, so that many sizes cost one decoding."""

        def resized(missing: list[Path]) -> Iterable[np.ndarray | str]:
            if input.fit == "crop" or len(missing) * _original_bytes(input) > ORIGINALS_BYTES:
                return reader.read_images(missing, input)
            file, results = self.originals(missing, input)
            return (
                r if isinstance(r, str) else resizing.to_input(file.read(r), input) for r in results
            )

        return self._entry(paths, input, resized, input.values)

    def originals(
        self, paths: Sequence[Path], input: Input
    ) -> tuple[PixelFile, list[Stored | str]]:
        rule = resizing.bound(input), input.white
        return self._entry(paths, rule, lambda missing: reader.read_originals(missing, input), 0)

    def _entry(
        self, paths: Sequence[Path], rule: object, decode: Decode, least_bytes: int
    ) -> tuple[PixelFile, list[Stored | str]]:
        name = hashlib.sha256(ascii((self.top, rule, _decoder_version())).encode()).hexdigest()
        file, stamps = self.folder / "images" / f"{name[:32]}.rgb", list(map(_stamp, paths))
        try:
            file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with FileLock(file.with_suffix(".lock")):
                file.touch()
                index, failed = _read_index(file), {}
                if not index.keys() >= set(stamps):
                    if 2 * sum(map(_current, index)) < len(index):
                        index = {}  # Most are of files that have since changed or gone.
                    missing = {s: p for s, p in zip(stamps, paths, strict=True) if s not in index}
                    _evict(file.parent)
                    _require_room(file.parent, len(missing) * least_bytes)
                    images = zip(missing, decode(list(missing.values())), strict=True)
                    failed = _extend(file, index, images, len(missing))
                return PixelFile(file), [index.get(stamp) or failed[stamp] for stamp in stamps]
        except OSError as error:
            raise DataError(
                f"Cannot write the image cache in {self.folder}: {error.strerror}. "
                "Choose another folder."
            ) from error


def _original_bytes(input: Input) -> int:
    return 3 * resizing.bound(input) ** 2


@cache
def _decoder_version() -> str:
    code = (Path(str(module.__file__)).read_bytes() for module in (colour, depth, reader, resizing))
    return PIL.__version__ + hashlib.sha256(b"".join(code)).hexdigest()


def _read_index(file: Path) -> Index:
    """Empty unless it accounts for all bytes, as it does not after damage or a killed process."""
    with suppress(FileNotFoundError, msgspec.DecodeError):
        index = msgspec.json.decode(file.with_suffix(".json").read_bytes(), type=Index)
        if file.stat().st_size == sum(math.prod(stored.shape) for stored in index.values()):
            return index
    return {}


def _require_room(folder: Path, needed: int) -> None:
    if needed > shutil.disk_usage(folder).free:
        raise DataError(
            f"The image cache needs {size_text(needed)} in {folder}. "
            "Free that much, or choose another folder or a smaller image size."
        )


def _extend(
    file: Path, index: Index, images: Iterable[tuple[str, np.ndarray | str]], count: int
) -> dict[str, str]:
    """Add the readable images to the file and its index, and return the others' reasons."""
    if not index:
        file.with_suffix(".json").unlink(missing_ok=True)
        file.unlink()  # Not emptied, since another process may be reading it.
    failed = {}
    try:
        with file.open("ab") as pixels:
            bar = tqdm(images, "Reading images", count, leave=False, disable=None, delay=1)
            for stamp, image in bar:
                if isinstance(image, str):
                    failed[stamp] = image
                else:
                    index[stamp] = Stored(pixels.tell(), image.shape, pixel_key(image))
                    pixels.write(image.data)
    finally:
        with written_whole(file.with_suffix(".json")) as text:
            text.write(msgspec.json.encode(index))
    return failed


def _evict(folder: Path) -> None:
    for file in folder.glob("[0-9a-f]" * 32 + ".rgb"):
        with suppress(OSError):
            if time.time() - file.stat().st_mtime > _KEEP_SECONDS:
                file.unlink()
                file.with_suffix(".json").unlink()


def _stamp(path: Path) -> str:
    """The path in ASCII, and what changes when the file does."""
    name = quote(os.fsencode(path.absolute()))
    with suppress(OSError, ValueError):
        status = path.stat()
        return f"{name} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return name


def _current(stamp: str) -> bool:
    return stamp == _stamp(Path(os.fsdecode(unquote_to_bytes(stamp.partition(" ")[0]))))
