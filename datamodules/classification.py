"""Labelled images from any source, as a training set and a test set that share nothing."""

import hashlib
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from . import DataError
from .catalogue import Catalogue, Split, class_name, listed, match_classes
from .images import Images, holdout_mask
from .sources import load, native_size, open_data

_FEW_IMAGES = 5
_IMBALANCE = 20


class ImageDataModule(LightningDataModule):
    """`data` and `test` are each a named set, an .npz, a folder per class or a CSV."""

    train: Images
    test: Images
    classes: list[str]
    skipped: list[tuple[Path, str]]
    notes: list[str]
    fingerprint: str

    def __init__(
        self,
        data: str | Path,
        *,
        test: str | Path | None = None,
        size: int | None = None,
        data_dir: Path,
        cache_dir: Path,
        seed: int = 0,
        per_class: int | None = None,
        classes: Sequence[str] | None = None,
        test_fraction: float = 0.2,
        batch_size: int = 128,
    ) -> None:
        super().__init__()
        if not 0 < test_fraction < 1:
            raise DataError(f"The test fraction must lie between 0 and 1, not {test_fraction}.")
        if per_class is not None and per_class < 1:
            raise DataError(f"The images per class must be at least 1, not {per_class}.")
        self.data, self.test_data, self.size = data, test, size
        self.data_dir, self.cache_dir = data_dir, cache_dir
        self.per_class, self.wanted = per_class, classes
        self.seed, self.test_fraction, self.batch_size = seed, test_fraction, batch_size

    def setup(self, stage: str | None = None) -> None:
        if hasattr(self, "fingerprint"):
            return
        catalogue = open_data(self.data, self.data_dir)
        separate = None if self.test_data is None else open_data(self.test_data, self.data_dir)
        self.skipped = catalogue.skipped + (separate.skipped if separate else [])
        self.notes = catalogue.notes + (separate.notes if separate else [])
        if separate is None and not catalogue.test:
            train, test = catalogue.train, catalogue.val
        else:
            train, test = catalogue.train + catalogue.val, (separate or catalogue).evaluation
        if separate and catalogue.test and self.test_data != self.data:
            self.notes.append(f"Testing on {self.test_data}, not the test split of {self.data}.")

        train = self._load_train(train, catalogue)
        self._load_test(test, separate or catalogue)
        if not (catalogue.standard and (separate or catalogue).standard):
            self._drop_copies()
        if not len(self.test):
            self._hold_out(train)
        if self.per_class is not None:
            self.train = self.train.subset(
                _first_of_each(self.train.labels.numpy(), self.per_class)
            )
        self.notes += _class_notes(self.train, self.test, self.classes)
        self.fingerprint = _fingerprint(self.classes, self.train, self.test)

    def test_at(self, size: int) -> Images:
        """The test images read straight at `size`, as prediction reads them."""
        if size == self.test.size:
            return self.test
        images, _, unreadable = load(self._test_split, size, self.cache_dir)
        for path, reason in unreadable:
            raise DataError(f"{path} changed during the run ({reason}). Restore it or start again.")
        return images

    def train_dataloader(self) -> DataLoader:
        return self._loader(self.train, shuffle=True)

    def test_dataloader(self) -> DataLoader:
        return self._loader(self.test, shuffle=False)

    def _loader(self, images: Images, shuffle: bool) -> DataLoader:
        indices: Any = range(len(images))
        return DataLoader(
            indices,
            self.batch_size,
            shuffle,
            collate_fn=partial(_batch, images),
            # Batch norm cannot train on a last batch of one image.
            drop_last=shuffle and len(images) % self.batch_size == 1,
            generator=torch.Generator().manual_seed(self.seed),
        )

    def _load_train(self, split: Split, catalogue: Catalogue) -> Split:
        """Read the training images. The classes are those that turn out to have some."""
        names = catalogue.classes
        labels = np.arange(len(names))
        if self.wanted is not None:
            wanted = [class_name(str(name)) for name in self.wanted]
            labels = match_classes(wanted, names)
            if unknown := [name for name, label in zip(wanted, labels, strict=True) if label < 0]:
                raise DataError(
                    f"{self.data} has no class {listed(unknown)}, only {listed(names)}."
                )
            split = split[np.flatnonzero(np.isin(split.labels, labels))]
        size = native_size(split) if self.size is None else self.size
        images, split, skipped = load(split, size, self.cache_dir)
        self.skipped += skipped
        present = np.unique(split.labels)
        self.classes = [names[label] for label in present]
        if len(present) < 2:
            raise DataError(
                f"Training needs images of at least two classes, and {self.data} has "
                f"{f'only {listed(self.classes)}' if self.classes else 'none to train on'}. "
                + _first_skipped(self.skipped)
            )
        if empty := [names[label] for label in np.setdiff1d(labels, present)]:
            self.notes.append(f"No training images, so left out and unmeasured: {listed(empty)}.")
        self.train = images.relabelled(np.searchsorted(present, split.labels))
        return Split(split.images, self.train.labels.numpy())

    def _load_test(self, split: Split, catalogue: Catalogue) -> None:
        used = np.unique(split.labels)
        names = [catalogue.classes[label] for label in used]
        mapping = np.full(len(catalogue.classes), -1)
        mapping[used] = match_classes(names, self.classes)
        known = split.relabelled(mapping)
        if self.wanted is None and len(known) < len(split):
            strangers = listed(catalogue.classes[label] for label in used if mapping[label] < 0)
            if not known:
                raise DataError(
                    f"The test classes ({strangers}) are not the training classes "
                    f"({listed(self.classes)}). Give them the same names."
                )
            self.notes.append(
                f"Left out {len(split) - len(known)} test images of untrained classes: {strangers}."
            )
        self.test, self._test_split, skipped = load(known, self.train.size, self.cache_dir)
        self.skipped += skipped

    def _drop_copies(self) -> None:
        fresh = np.flatnonzero(~np.isin(self.test.keys, self.train.keys))
        if copies := len(self.test) - len(fresh):
            self.notes.append(f"Left out {copies} test images that are also training images.")
            self.test, self._test_split = self.test.subset(fresh), self._test_split[fresh]

    def _hold_out(self, split: Split) -> None:
        held = holdout_mask(split.labels, self.train.keys, self.test_fraction, self.seed)
        if not held.any():
            raise DataError(
                f"{self.data} has no image to spare for testing. "
                "Give some class two different images, or give a test set."
            )
        self.train, self.test = self.train.subset(~held), self.train.subset(held)
        self._test_split = split[np.flatnonzero(held)]
        self.notes.append(f"With no test set, {held.sum()} of {len(held)} images were held out.")


def labelled(
    data: str | Path, *, size: int, data_dir: Path, cache_dir: Path
) -> tuple[Images, list[str], list[tuple[Path, str]]]:
    """The test split of `data`, or all of it if it has none; its classes; the skipped files."""
    catalogue = open_data(data, data_dir)
    images, _, unreadable = load(catalogue.evaluation, size, cache_dir)
    if not len(images):
        raise DataError(f"{data} has no readable images. {_first_skipped(unreadable)}")
    present, labels = np.unique(images.labels.numpy(), return_inverse=True)
    classes = [catalogue.classes[label] for label in present]
    return images.relabelled(labels), classes, catalogue.skipped + unreadable


def _batch(images: Images, indices: list[int]) -> tuple[Tensor, Tensor]:
    return images.take(torch.tensor(indices))


def _first_skipped(skipped: list[tuple[Path, str]]) -> str:
    if not skipped:
        return "Add more."
    return f"Skipped {len(skipped)} files, such as {listed([skipped[0][0]])}: {skipped[0][1]}."


def _first_of_each(labels: np.ndarray, count: int) -> np.ndarray:
    return np.sort(np.concatenate([np.flatnonzero(labels == c)[:count] for c in np.unique(labels)]))


def _class_notes(train: Images, test: Images, classes: list[str]) -> list[str]:
    notes = []
    counts = np.bincount(train.labels, minlength=len(classes))
    rare = np.flatnonzero((counts < _FEW_IMAGES) | (counts * _IMBALANCE <= counts.max()))
    if len(rare):
        names = listed(f"{classes[label]} ({counts[label]})" for label in rare)
        notes.append(f"Rare classes, with their numbers of training images: {names}.")
    if len(unmeasured := np.setdiff1d(np.arange(len(classes)), test.labels)):
        notes.append(f"No test images, so unmeasured: {listed(classes[i] for i in unmeasured)}.")
    order = np.argsort(train.keys, kind="stable")
    keys, labels = train.keys[order], train.labels.numpy()[order]
    if len(disputed := order[1:][(keys[1:] == keys[:-1]) & (labels[1:] != labels[:-1])]):
        where = listed(train.paths[i] if train.paths else f"image {i}" for i in disputed)
        notes.append(f"Some training images are also in another class: {where}.")
    return notes


def _fingerprint(classes: list[str], *sets: Images) -> str:
    digest = hashlib.sha256(json.dumps([classes, [(len(s), s.size) for s in sets]]).encode())
    for images in sets:
        digest.update(np.concatenate([images.keys, images.labels.numpy()]).astype("<i8").data)
    return digest.hexdigest()
