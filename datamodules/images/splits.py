"""Labelled images from any source, as a training set and a test set that share nothing."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .. import DataError, Skipped
from ..holdout import TEST_SHARE, holdout_mask
from .catalogue import Catalogue, Split, class_name, listed, match_classes
from .images import Images
from .input import Input
from .sources import input_for, load, open_data

_FEW_IMAGES = 5
_IMBALANCE = 20
_NAMED_FILES = 3


class ImageSplits:
    """`data` and `test` are each a named set, an .npz, a folder per class or a CSV.

    `size` is a whole `Input`, or the side of a square. With `keep_aspect` the images get that
    square's area, and about the shape that the training images have.

    `setup` reads them. It needs no Lightning, which takes seconds to import.
    """

    train: Images
    test: Images
    classes: list[str]
    skipped: list[Skipped]
    notes: list[str]
    fingerprint: str

    def __init__(
        self,
        data: str | Path,
        *,
        test: str | Path | None = None,
        size: int | Input | None = None,
        keep_aspect: bool = False,
        data_dir: Path,
        cache_dir: Path,
        seed: int = 0,
        per_class: int | None = None,
        classes: Sequence[str] | None = None,
    ) -> None:
        if per_class is not None and per_class < 1:
            raise DataError(f"The images per class must be at least 1, not {per_class}.")
        self.data, self.test_data, self.size, self.keep_aspect = data, test, size, keep_aspect
        self.data_dir, self.cache_dir = data_dir, cache_dir
        self.seed, self.per_class, self.wanted = seed, per_class, classes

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
            self.leave_out(np.isin(self.test.keys, self.train.keys), "are also training images")
        if not len(self.test):
            self._hold_out(train)
        if self.per_class is not None:
            self.train = self.train.subset(
                _first_of_each(self.train.labels.numpy(), self.per_class)
            )
        self.notes += [_skipped_note(self.skipped)] if self.skipped else []
        self.notes += _class_notes(self.train, self.test, self.classes)
        self.fingerprint = _fingerprint(self.classes, self.train, self.test)

    def leave_out(self, seen: np.ndarray, why: str) -> None:
        """Take the images of this mask out of the test set."""
        if seen.any():
            self.notes.append(f"Left out {seen.sum()} test images that {why}.")
            self.test = self.test.subset(~seen)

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
        size = self.size
        input = size if isinstance(size, Input) else input_for(split, size, self.keep_aspect)
        images, split, skipped = load(split, input, self.cache_dir)
        self.skipped += skipped
        present = np.unique(split.labels)
        self.classes = [names[label] for label in present]
        if len(present) < 2:
            raise DataError(
                f"Training needs images of at least two classes, and {self.data} has "
                f"{f'only {listed(self.classes)}' if self.classes else 'none to train on'}. "
                + (_skipped_note(self.skipped) if self.skipped else "Add more.")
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
        self.test, _, skipped = load(known, self.train.input, self.cache_dir)
        self.skipped += skipped

    def _hold_out(self, split: Split) -> None:
        held = holdout_mask(split.labels, self.train.keys, TEST_SHARE, self.seed, self.train.paths)
        if not held.any():
            raise DataError(
                f"{self.data} has no image to spare for testing. "
                "Give some class two different images, or give a test set."
            )
        self.train, self.test = self.train.subset(~held), self.train.subset(held)
        self.notes.append(f"With no test set, {held.sum()} of {len(held)} images were held out.")


def labelled(
    data: str | Path, *, input: Input, data_dir: Path, cache_dir: Path
) -> tuple[Images, list[str], list[Skipped]]:
    """The test split of `data`, or all of it if it has none; its classes; the skipped files."""
    catalogue = open_data(data, data_dir)
    images, _, unreadable = load(catalogue.evaluation, input, cache_dir)
    if not len(images):
        raise DataError(f"{data} has no readable images. {_skipped_note(unreadable)}")
    present, labels = np.unique(images.labels.numpy(), return_inverse=True)
    classes = [catalogue.classes[label] for label in present]
    return images.relabelled(labels), classes, catalogue.skipped + unreadable


def _skipped_note(skipped: list[Skipped]) -> str:
    named = "; ".join(f"{str(path)!r} ({reason})" for path, reason in skipped[:_NAMED_FILES])
    more = len(skipped) - _NAMED_FILES
    return f"Skipped {named}{f'; and {more:,} more files' * (more > 0)}."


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
    sizes = [(len(images), *images.input.shape) for images in sets]
    digest = hashlib.sha256(json.dumps([classes, sizes]).encode())
    for images in sets:
        digest.update(np.concatenate([images.keys, images.labels.numpy()]).astype("<i8").data)
    return digest.hexdigest()
