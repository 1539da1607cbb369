"""From what the user typed to a catalogue, and from its splits to images."""

from pathlib import Path

import numpy as np
from PIL import Image

from .. import DataError, Skipped
from ..disk import existing, expanded
from .arrays import read_npz
from .cache import decoded
from .catalogue import Catalogue, Split
from .folders import read_folder
from .images import Images
from .label_tables import read_table
from .named import NAMES, read_named
from .reader import fit

FILE_SIZE = 192
MAX_SIZE = 2048


def open_data(data: str | Path, data_dir: Path) -> Catalogue:
    path = existing(data)
    if isinstance(data, str) and data in NAMES:
        catalogue = read_named(data, expanded(data_dir))
        if path and path.is_dir():
            catalogue.notes.append(f"Using the named set {data}. For your folder, write ./{data}.")
        return catalogue
    if path is None:
        raise DataError(
            f"There is no data set, file or folder {str(data)!r}. "
            f"Give a path or one of {', '.join(NAMES)}."
        )
    if path.is_dir():
        return read_folder(path)
    if path.is_file() and path.suffix.lower() == ".npz":
        return read_npz(path)
    if path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return read_table(path)
    raise DataError(
        f"{path} is not a folder, an .npz or a CSV. Unpack archives; save sheets as CSV UTF-8."
    )


def native_size(split: Split) -> int:
    return FILE_SIZE if isinstance(split.images, list) else min(*split.images.shape[1:3], MAX_SIZE)


def load(split: Split, size: int, cache_dir: Path) -> tuple[Images, Split, list[Skipped]]:
    """The readable images at `size`, the part of the split that they are, and the other files."""
    if not 1 <= size <= MAX_SIZE:
        raise DataError(f"The image size must be from 1 to {MAX_SIZE}, not {size}.")
    if not split:
        return Images.from_arrays(np.empty((0, size, size, 3), np.uint8), []), split, []
    if isinstance(pixels := split.images, np.ndarray):
        if pixels.shape[1] != pixels.shape[2]:
            side = min(size, *pixels.shape[1:3])
            pixels = np.array([fit(Image.fromarray(image), side) for image in pixels])
        return Images.from_arrays(pixels, split.labels).resized(size), split, []

    file, results = decoded(pixels, size, expanded(cache_dir))
    skipped = [Skipped(p, r) for p, r in zip(pixels, results, strict=True) if isinstance(r, str)]
    stored = {i: result for i, result in enumerate(results) if not isinstance(result, str)}
    split = split[np.array(list(stored), np.int64)]
    images = Images.from_cache(file, [*stored.values()], split.labels, [pixels[i] for i in stored])
    return images, split, skipped
