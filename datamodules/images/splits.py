"""Labelled images from any source, as a training set and a test set that share nothing."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .. import DataError, Skipped
from ..holdout import TEST_SHARE, holdout_mask
from .catalogue import NOTHING, Catalogue, Split, class_name, listed, match_classes
from .grouping import copies_among, grouped, usable_unlabelled, with_lone_bursts_cut
from .images import Images
from .input import Input
from .named import NAMES
from .sources import input_for, load, open_data, open_unlabelled

_FEW_IMAGES = 5
_IMBALANCE = 20
_NAMED_FILES = 3


class ImageSplits:
    """`data` and `test` are each a named set, an .npz, a folder, an archive or a label table.

    `unlabelled` is a folder or archive of further images.

    `size` is a whole `Input`, or the side of a square. With `keep_aspect` the images get that
    square's area, and about the shape that the training images have.

    `setup` reads them. It needs no Lightning, which takes seconds to import.
    """

    train: Images
    test: Images
    test_copies: np.ndarray
    """The mask of test images that are edited copies of training images, or from their bursts."""
    unlabelled: Images
    """With the label -1, and the group of any training image that they copy. Empty if not given."""
    classes: list[str]
    skipped: list[Skipped]
    notes: list[str]
    fingerprint: str

    def __init__(
        self,
        data: str | Path,
        *,
        test: str | Path | None = None,
        unlabelled: str | Path | None = None,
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
        self.unlabelled_data, self.data_dir, self.cache_dir = unlabelled, data_dir, cache_dir
        self.seed, self.per_class, self.wanted = seed, per_class, classes

    def setup(self, stage: str | None = None) -> None:
        if hasattr(self, "fingerprint"):
            return
        folders = self.data_dir, self.cache_dir
        catalogue = open_data(self.data, *folders)
        separate = None if self.test_data is None else open_data(self.test_data, *folders)
        self.skipped = catalogue.skipped + (separate.skipped if separate else [])
        self.notes = catalogue.notes + (separate.notes if separate else [])
        if separate is None and not catalogue.test:
            train, test = catalogue.train, catalogue.val
        else:
            train, test = catalogue.train + catalogue.val, (separate or catalogue).evaluation
        if separate and catalogue.test and self.test_data != self.data:
            self.notes.append(f"Testing on {self.test_data}, not the test split of {self.data}.")

        self._load_train(train, catalogue)
        self._load_test(test, separate or catalogue)
        if not (catalogue.standard and (separate or catalogue).standard):
            self.leave_out(np.isin(self.test.keys, self.train.keys), "are also training images")
        if self.data not in NAMES:
            self._find_groups()
        own_test = len(self.test) > 0
        if not own_test:
            self._hold_out()
        self.train, _ = with_lone_bursts_cut(self.train)  # So that some can validate.
        if self.per_class is not None:
            self.train = self.train.subset(
                _first_of_each(self.train.labels.numpy(), self.per_class)
            )
        if own_test and self.data not in NAMES and self.test_data not in NAMES:
            self._find_test_copies()
        self._load_unlabelled()
        self.notes += [_skipped_note(self.skipped)] if self.skipped else []
        self.notes += _class_notes(self.train, self.test, self.classes)
        self.fingerprint = _fingerprint(self.classes, self.train, self.test, self.unlabelled)

    def leave_out(self, seen: np.ndarray, why: str) -> None:
        """Take the images of this mask out of the test set."""
        if seen.any():
            self.notes.append(f"Left out {seen.sum()} test images that {why}.")
            self.test, self.test_copies = self.test.subset(~seen), self.test_copies[~seen]

    def _load_train(self, split: Split, catalogue: Catalogue) -> None:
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
        self.test_copies = np.zeros(len(self.test), bool)
        self.skipped += skipped

    def _load_unlabelled(self) -> None:
        data = self.unlabelled_data
        split = NOTHING if data is None else open_unlabelled(data, self.cache_dir)
        self.unlabelled, _, skipped = load(split, self.train.input, self.cache_dir)
        self.skipped += skipped
        if len(self.unlabelled):
            self.unlabelled, notes = usable_unlabelled(self.unlabelled, self.train, self.test)
            self.notes += notes

    def _find_groups(self) -> None:
        self.train = grouped(self.train)
        if copies := len(self.train) - len(np.unique(self.train.groups)):
            self.notes.append(
                f"{copies:,} of {len(self.train):,} images are copies of another, or further "
                "frames of a burst. Each such group stays on one side of every split."
            )

    def _find_test_copies(self) -> None:
        self.test_copies = copies_among(self.test, self.train)
        if count := self.test_copies.sum():
            self.notes.append(
                f"{count:,} of {len(self.test):,} test images are edited copies of training "
                "images, or frames of their bursts, and flatter the accuracy."
            )

    def _hold_out(self) -> None:
        self.train, lone = with_lone_bursts_cut(self.train)
        labels = self.train.labels.numpy()
        held = holdout_mask(labels, self.train.groups, TEST_SHARE, self.seed, self.train.paths)
        if not held.any():
            raise DataError(
                f"{self.data} has no image to spare for testing. "
                "Give some class two different images, or give a test set."
            )
        self.train, self.test = self.train.subset(~held), self.train.subset(held)
        self.notes.append(f"With no test set, {held.sum()} of {len(held)} images were held out.")
        self.test_copies = np.isin(labels[held], lone)
        if lone:
            self.notes.append(
                f"All images of {listed(self.classes[label] for label in lone)} are one burst, so "
                "testing on them flatters the accuracy. Add some that were taken separately."
            )


def labelled(
    data: str | Path, *, input: Input, data_dir: Path, cache_dir: Path
) -> tuple[Images, list[str], list[Skipped]]:
    """The test split of `data`, or all of it if it has none; its classes; the skipped files."""
    catalogue = open_data(data, data_dir, cache_dir)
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
        digest.update(
            np.stack([images.keys, images.groups, images.labels.numpy()]).astype("<i8").data
        )
    return digest.hexdigest()
