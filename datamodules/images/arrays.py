"""Images in an .npz file."""

import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from .. import DataError
from .catalogue import MAX_CLASSES, Catalogue, Split, class_name, in_order, listed

MAX_BYTES = 2 * 2**30
MAX_IMAGES = 2_000_000
_SPLITS = ("train", "val", "test")
_KEYS = {"classes", *(f"{kind}_{split}" for kind in "xy" for split in _SPLITS)}


def read_npz(path: Path) -> Catalogue:
    try:
        return from_arrays(_load(path))
    except DataError as error:
        raise DataError(f"{path}: {error}") from error


def from_arrays(arrays: Mapping[str, np.ndarray]) -> Catalogue:
    present = [split for split in _SPLITS if {f"x_{split}", f"y_{split}"} & arrays.keys()]
    for key in (f"{kind}_{split}" for split in present or ["train"] for kind in "xy"):
        if key not in arrays:
            raise DataError(f"{key} is missing. Save x_train, y_train, x_test, y_test and classes.")
    images = {s: _images(f"x_{s}", arrays[f"x_{s}"]) for s in present if arrays[f"x_{s}"].size}
    if len({x.shape[1:] for x in images.values()}) != 1:
        raise DataError("the splits are empty, or their images differ in shape. Use one shape.")
    labels = {s: _labels(f"y_{s}", arrays[f"y_{s}"], len(x)) for s, x in images.items()}
    if len({y.dtype.kind for y in labels.values()}) > 1:
        raise DataError("some labels are numbers and some are names. Use one kind.")

    values = np.unique(np.concatenate(list(labels.values())))
    if "classes" in arrays and values.dtype.kind == "i":
        classes = _names(arrays["classes"])
        if values[0] < 0 or values[-1] >= len(classes):
            raise DataError(
                f"labels run from {values[0]} to {values[-1]}, but there are {len(classes)} "
                "classes. Number them from 0."
            )
    else:
        names = _names(values)
        classes = in_order(names)
        label_of = {name: label for label, name in enumerate(classes)}
        numbers = np.array([label_of[name] for name in names])
        labels = {split: numbers[np.searchsorted(values, y)] for split, y in labels.items()}
    catalogue = Catalogue(classes)
    for split, x in images.items():
        setattr(catalogue, split, Split(x, labels[split]))
    return catalogue


def _load(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename.removesuffix(".npy"): member for member in archive.filelist}
            members = {key: member for key, member in members.items() if key in _KEYS}
            if sum(member.file_size for member in members.values()) > MAX_BYTES:
                raise _too_large()
            arrays = {}
            for key, member in members.items():
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise ValueError("its compression is not NumPy's")
                with archive.open(member) as file:
                    arrays[key] = np.lib.format.read_array(file, allow_pickle=False)
            return arrays
    except DataError:
        raise
    except Exception as error:  # zipfile, zlib and NumPy each have their own for damaged bytes.
        cause = " ".join(str(error).split())[:200]
        raise DataError(
            f"cannot read it ({cause}). Save plain arrays of numbers or text with numpy.savez."
        ) from error


def _images(key: str, x: np.ndarray) -> np.ndarray:
    if x.dtype != np.uint8:
        raise DataError(f"{key} is {x.dtype}. Scale it to 0..255 and save it as uint8.")
    if x.ndim == 4 and x.shape[3] == 1:
        x = x[..., 0]
    if x.ndim != 3 and x.shape[3:] != (3,):
        raise DataError(
            f"{key} has shape {x.shape}. Save it as [images, height, width, 3] or, if grey, "
            "[images, height, width]."
        )
    if len(x) > MAX_IMAGES or x.size * (3 if x.ndim == 3 else 1) > MAX_BYTES:
        raise _too_large()
    return x


def _labels(key: str, y: np.ndarray, count: int) -> np.ndarray:
    if y.shape not in ((count,), (count, 1)):
        raise DataError(f"{key} has shape {y.shape}. Give one label for each of {count} images.")
    y = y.reshape(count)
    if y.dtype.kind in "SU":
        return np.array(_text(y))
    if y.dtype.kind in "biu" or (
        y.dtype.kind == "f" and np.all((abs(y) < 2**53) & (y == y.round()))
    ):
        return y.astype(np.int64)
    raise DataError(f"{key} holds {y.dtype} values that are no labels. Use whole numbers or names.")


def _names(values: np.ndarray) -> list[str]:
    if values.ndim != 1 or len(values) > MAX_CLASSES or values.dtype.kind not in "SUiuf":
        raise DataError(f"the classes must be a list of at most {MAX_CLASSES:,} names.")
    names = _text(values)
    if repeated := [n for n, c in zip(*np.unique(names, return_counts=True), strict=True) if c > 1]:
        raise DataError(f"classes repeats {listed(repeated)}. Give each class its own name.")
    return names


def _text(values: np.ndarray) -> list[str]:
    if values.dtype.kind == "U":
        codes = np.frombuffer(values.tobytes(), f"{values.dtype.byteorder}u4")
        if codes.max(initial=0) > sys.maxunicode:
            raise DataError("its class names are damaged. Save it again.")
    return [
        class_name(
            value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
        )
        for value in values.tolist()
    ]


def _too_large() -> DataError:
    return DataError(
        f"it unpacks to more than {MAX_BYTES // 2**30} GiB or {MAX_IMAGES:,} images. "
        "Save them as files in a folder per class, which streams."
    )
