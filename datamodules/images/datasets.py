"""A torch Dataset or a LightningDataModule, saved once as files that a run can read."""

import csv
import hashlib
import io
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from PIL import Image, ImageOps
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    RandomSampler,
    WeightedRandomSampler,
)

from .. import DataError
from ..disk import naming_path, written_whole
from .arrays import MAX_BYTES, MAX_IMAGES

MAX_SIDE = 1024
"""Larger images are shrunk to this, since no tiny model sees more."""
_OVERSHOOT = 0.02
"""How far rounding may take a pixel outside 0..1."""
_IMAGE_KEYS, _LABEL_KEYS = ("image", "img", "pixel_values", "x"), ("label", "labels", "target", "y")


class Example(NamedTuple):
    split: str
    image: Image.Image
    label: str


def save_dataset(data: Any, cache_dir: Path) -> Path:
    """An .npz if the images are of one shape and fit in it, else a CSV of PNG files.

    The path depends on the content alone, so the same data resumes the same run.
    """
    folder, classes = cache_dir / "datasets", dict[str, None]()
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    examples, held = _examples(data, classes), list[Example]()
    with naming_path(folder), tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
        for example in examples:
            held.append(example)
            if not _fits_an_array(example.image, held[0].image, len(held)):
                name, file = _write_files(chain(held, examples), Path(scratch))
                break
        else:
            name, file = _write_arrays(held, list(classes), Path(scratch))
        try:
            Path(scratch).rename(folder / name)
        except OSError:
            if not (folder / name / file).exists():
                raise
    return folder / name / file


def _fits_an_array(image: Image.Image, first: Image.Image, count: int) -> bool:
    """Transparency and colour profiles are left to the reader of files."""
    plain = image.mode in ("L", "RGB") and not image.info.keys() & {"icc_profile", "transparency"}
    alike = (image.size, image.mode) == (first.size, first.mode)
    return plain and alike and 3 * image.width * image.height * count <= MAX_BYTES // 2


def _write_arrays(examples: list[Example], classes: list[str], folder: Path) -> tuple[str, str]:
    if not examples:
        raise DataError("The dataset is empty. Give it images and labels.")
    if all(name.isdecimal() for name in classes):
        classes = sorted(classes, key=int)
    index = {name: label for label, name in enumerate(classes)}
    arrays: dict[str, Any] = {"classes": np.array(classes)}
    for split in dict.fromkeys(example.split for example in examples):
        arrays[f"x_{split}"] = np.stack([np.asarray(e.image) for e in examples if e.split == split])
        arrays[f"y_{split}"] = np.array([index[e.label] for e in examples if e.split == split])
    digest = hashlib.sha256()
    for key, array in arrays.items():
        digest.update(f"{key}{array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    with (folder / "data.npz").open("wb") as file:
        np.savez(file, **arrays)
    return digest.hexdigest()[:32], "data.npz"


def _write_files(examples: Iterable[Example], folder: Path) -> tuple[str, str]:
    rows = csv.writer(table := io.StringIO())
    rows.writerow(["path", "label", "split"])
    for split, image, label in examples:
        image.save(png := io.BytesIO(), "PNG", compress_level=1)
        name = f"{hashlib.sha256(png.getvalue()).hexdigest()[:32]}.png"
        (folder / name).write_bytes(png.getvalue())
        rows.writerow([name, label, split])
    with written_whole(folder / "data.csv") as file:
        file.write(content := table.getvalue().encode(errors="backslashreplace"))
    return hashlib.sha256(content).hexdigest()[:32], "data.csv"


def _examples(data: Any, classes: dict[str, None]) -> Iterator[Example]:
    """Every example of every split. The names of the classes collect in `classes`, in order."""
    for split, source in _splits(data):
        # A test folder that lacks a class numbers its classes otherwise, so its own names go first.
        owners = [*_wrapped(source), data]
        names = next((o.classes for o in owners if getattr(o, "classes", None) is not None), None)
        names = None if names is None else [str(name) for name in names]
        classes |= dict.fromkeys(names or ())
        norms = _normalisations(source)
        for count, (image, label) in enumerate(_pairs(source)):
            if count == MAX_IMAGES:
                raise DataError(f"The dataset has over {MAX_IMAGES:,} images. Use a part of it.")
            try:
                example = Example(split, _image(image, norms), _class_name(label, names))
            except DataError as error:
                raise DataError(f"Example {count} of the {split} data {error}") from None
            classes[example.label] = None
            yield example


def _splits(data: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(data, Dataset | DataLoader):
        yield "train", data
        return
    if not isinstance(data, LightningDataModule):
        raise DataError(
            "The data must be a path, a torch Dataset or a lightning.pytorch LightningDataModule, "
            f"not {type(data).__name__}."
        )
    data.prepare_data()
    for stage, splits in (("fit", ("train", "val")), ("test", ("test",))):
        hooks = {s: f"{s}_dataloader" for s in splits if is_overridden(f"{s}_dataloader", data)}
        if stage == "fit" and "train" not in hooks:
            raise DataError(f"{type(data).__name__} has no train_dataloader. Give it one.")
        if hooks:
            data.setup(stage)
            for split, hook in hooks.items():
                found = getattr(data, hook)()
                found = list(found.values()) if isinstance(found, Mapping) else found
                loaders = found if isinstance(found, list | tuple) else [found]
                yield from ((split, loader) for loader in loaders if loader is not None)
            data.teardown(stage)


def _pairs(source: Any) -> Iterator[tuple[Any, Any]]:
    """Each image and label once, whatever a loader shuffles, repeats or drops."""
    if isinstance(source, IterableDataset):
        yield from map(_pair, source)
    elif isinstance(source, Dataset):
        yield from (_pair(source[index]) for index in range(len(source)))  # type: ignore[arg-type]
    else:
        for batch in _in_order(source):
            yield from zip(*_pair(batch), strict=True)


def _in_order(loader: Any) -> Iterable[Any]:
    if not isinstance(loader, DataLoader) or loader.batch_sampler is None:
        return loader
    dataset: Any = loader.dataset
    indices: Sequence[int] | None
    if isinstance(dataset, IterableDataset):
        indices = None
    elif loader.batch_size is None:
        indices = sorted(set(map(int, chain.from_iterable(loader.batch_sampler))))
    elif isinstance(loader.sampler, RandomSampler | WeightedRandomSampler):
        weights = getattr(loader.sampler, "weights", None)
        indices = range(len(dataset)) if weights is None else weights.nonzero()[:, 0].tolist()
    else:
        indices = sorted(set(map(int, loader.sampler)))
    return DataLoader(dataset, batch_size=1, sampler=indices, collate_fn=loader.collate_fn)


def _pair(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        item = [item[k] for keys in (_IMAGE_KEYS, _LABEL_KEYS) for k in keys if k in item]
    if not isinstance(item, list | tuple) or len(item) < 2:
        raise DataError("Each example must be (image, label), or a dict with those two keys.")
    return item[0], item[1]


def _wrapped(source: Any) -> Iterator[Any]:
    """A loader or dataset, and the datasets within it."""
    yield source
    inner = getattr(source, "datasets", None) or [getattr(source, "dataset", None)]
    for dataset in inner:
        if isinstance(dataset, Dataset):
            yield from _wrapped(dataset)


def _normalisations(source: Any) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """The mean and std of the torchvision `Normalize` among the transforms, if there is one."""

    def within(transform: Any) -> Iterator[tuple[tuple[float, ...], ...]]:
        if type(transform).__name__ == "Normalize" or hasattr(transform, "crop_size"):
            if hasattr(transform, "mean") and hasattr(transform, "std"):
                parts = transform.mean, transform.std
                yield tuple(tuple(torch.as_tensor(p).flatten().tolist()) for p in parts)
        elif isinstance(parts := getattr(transform, "transforms", transform), list | tuple):
            for part in parts:
                yield from within(part)

    found = {n for owner in _wrapped(source) for n in within(getattr(owner, "transform", None))}
    if len(found) > 1:
        raise DataError("The dataset is normalised in several ways. Leave Normalize out.")
    return [(torch.tensor(m).view(-1, 1, 1), torch.tensor(s).view(-1, 1, 1)) for m, s in found]


def _image(value: Any, norms: list[tuple[torch.Tensor, torch.Tensor]]) -> Image.Image:
    """As it would be in a file, since files are what the model will be given."""
    if isinstance(value, Image.Image):
        image = ImageOps.exif_transpose(value)
        if image.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
            image = _image(np.array(image), []) if image.mode in "IF" else image.convert("RGB")
            image.info.pop("icc_profile", None)
    else:
        image = Image.fromarray(_pixels(value, norms))
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    return image


def _pixels(value: Any, norms: list[tuple[torch.Tensor, torch.Tensor]]) -> np.ndarray:
    if not isinstance(value, torch.Tensor | np.ndarray):
        raise DataError(f"is a {type(value).__name__}. Give a PIL image, an array or a tensor.")
    x = value.detach().cpu() if isinstance(value, torch.Tensor) else torch.tensor(value.copy())
    x = x[None] if x.ndim == 2 else x
    first, last = (x.ndim == 3 and x.shape[axis] in (1, 3, 4) for axis in (0, -1))
    if not (first or last):
        raise DataError(f"has the shape {list(x.shape)}. Give images of 1, 3 or 4 channels.")
    if last and value.ndim == 3 and not (first and isinstance(value, torch.Tensor)):
        x = x.permute(2, 0, 1)
    if x.dtype != torch.uint8:
        fractional, x = x.is_floating_point() or x.dtype == torch.bool, x.float()
        for mean, std in norms if fractional else ():
            x = x * std + mean
        if fractional and x.min() >= -_OVERSHOOT and x.max() <= 1 + _OVERSHOOT:
            x = (255 * x.clamp(0, 1)).round()
        elif not (x.min() >= 0 and x.max() <= 255 and x.equal(x.round())):
            raise DataError(
                f"has values from {x.min():.3g} to {x.max():.3g}, so it seems to be normalised. "
                "Give pixels in 0..1, or whole numbers in 0..255; the model normalises them itself."
            )
    return x.byte().permute(1, 2, 0).squeeze(2).contiguous().numpy()


def _class_name(label: Any, names: list[str] | None) -> str:
    if isinstance(label, torch.Tensor | np.ndarray | np.generic) and np.prod(label.shape) == 1:
        label = label.item()
    if isinstance(label, str):
        return label
    if not isinstance(label, int | float) or not float(label).is_integer() or label < 0:
        raise DataError(f"has the label {label!r}. Give one class name, or a number from 0.")
    if names and label >= len(names):
        raise DataError(f"has the label {label}, but .classes has only {len(names)} names.")
    return names[int(label)] if names else str(int(label))
