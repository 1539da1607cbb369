"""From what the user typed to a catalogue, and from its splits to images."""

from pathlib import Path

import numpy as np

from .. import DataError, Skipped
from ..disk import existing, expanded
from .archives import unpacked
from .arrays import read_npz
from .cache import Cache
from .catalogue import Catalogue, Split
from .finding import find_images
from .folders import read_folder
from .images import Images
from .input import MAX_LENGTH, WHITE_16_BIT, Input
from .label_tables import TABLE_SUFFIXES, read_table
from .named import NAMES, read_named
from .originals import Files, read_from
from .reader import survey

FILE_SIZE = 192


def open_data(data: str | Path, data_dir: Path, cache_dir: Path) -> Catalogue:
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
    if (folder := unpacked(path, expanded(cache_dir))).is_dir():
        return read_folder(folder)
    if path.is_file() and path.suffix.lower() == ".npz":
        return read_npz(path)
    if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES:
        return read_table(path)
    raise DataError(
        f"{path} is not a folder, a zip or tar archive, an .npz, a CSV or JSON. "
        "Unpack other archives, and save sheets as CSV UTF-8."
    )


def open_unlabelled(data: str | Path, cache_dir: Path) -> Split:
    """The images at any depth in a folder or archive, with the label -1."""
    if not (paths := find_images([unpacked(expanded(data), expanded(cache_dir))])):
        raise DataError(f"{data} has no images. Give a folder or archive of unlabelled images.")
    return Split(paths, np.full(len(paths), -1))


def input_for(split: Split, size: int | None, keep_aspect: bool) -> Input:
    """The input that suits these images: square, or with `keep_aspect` about their own shape."""
    if isinstance(split.images, list):
        (aspect, white), own = survey(split.images), FILE_SIZE
    else:
        height, width = split.images.shape[1:3]
        if size is None and keep_aspect and max(height, width) <= MAX_LENGTH:
            return Input(height, width)
        aspect, white, own = width / height, WHITE_16_BIT, min(height, width, MAX_LENGTH // 2)
    return Input(1, 1, white=white).shaped(own if size is None else size, aspect**keep_aspect)


def load(split: Split, input: Input, cache_dir: Path) -> tuple[Images, Split, list[Skipped]]:
    """The readable images, the part of the split that they are, and the other files."""
    if not split:
        return Images.from_arrays(np.empty((0, *input.shape), np.uint8), [], input), split, []
    if isinstance(paths := split.images, np.ndarray):
        return Images.from_arrays(paths, split.labels, input), split, []

    cache = Cache.of(paths, expanded(cache_dir))
    file, results = cache.pixels(paths, input)
    skipped = [Skipped(p, r) for p, r in zip(paths, results, strict=True) if isinstance(r, str)]
    stored = {i: result for i, result in enumerate(results) if not isinstance(result, str)}
    split, paths = split[np.array(list(stored), np.int64)], [paths[i] for i in stored]
    read = read_from(file, list(stored.values()), input)
    keys = np.array([each.key for each in stored.values()], np.int64)
    return Images.of(Files(paths, cache), read, split.labels, keys, input, paths), split, skipped
