"""What a data source holds, before any image is decoded."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from .. import DataError, Skipped

MAX_CLASSES = 10_000
MAX_NAME_LENGTH = 255

IMAGE_FOLDER = re.compile(r"(jpeg)?images?|imgs?|data", re.IGNORECASE)
ANNOTATION_FOLDER = re.compile(
    r"(mask|label|annotation|trimap|imageset|list|split)s?|meta(data)?|segmentation\w*|gt"
    r"|ground[-_ ]?truth",
    re.IGNORECASE,
)
_SPLIT_NAME = re.compile(
    r"(?P<prefix>[^\W_]+[-_ ])?(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id(?:ation)?)?|dev)"
    r"|(?P<test>test(?:ing)?))(?:[-_ ]?(?:set|data|images))?\d{0,4}",
    re.IGNORECASE,
)


class LabelledFile(NamedTuple):
    split: str
    label: str
    path: Path


@dataclass(frozen=True)
class Split:
    """Files or uint8 arrays, and for each the index of its class."""

    images: list[Path] | np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, indices: np.ndarray) -> "Split":
        if np.array_equal(indices, np.arange(len(self))):
            return self
        if isinstance(self.images, list):
            return Split([self.images[i] for i in indices], self.labels[indices])
        return Split(self.images[indices], self.labels[indices])

    def __add__(self, other: "Split") -> "Split":
        if not self or not other:
            return self or other
        labels = np.concatenate([self.labels, other.labels])
        if isinstance(self.images, list) and isinstance(other.images, list):
            return Split(self.images + other.images, labels)
        return Split(np.concatenate([self.images, other.images]), labels)

    def relabelled(self, mapping: np.ndarray) -> "Split":
        """With label i changed to `mapping[i]`, and without the images that map to -1."""
        labels = mapping[self.labels]
        return Split(self.images, labels)[np.flatnonzero(labels >= 0)]


NOTHING = Split([], np.empty(0, np.int64))


@dataclass
class Catalogue:
    classes: list[str]
    train: Split = NOTHING
    val: Split = NOTHING
    test: Split = NOTHING
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    standard: bool = False  # A published split, which is used whole.

    def __post_init__(self) -> None:
        if len(self.classes) > MAX_CLASSES:
            raise DataError(
                f"The data has {len(self.classes):,} classes and the limit is {MAX_CLASSES:,}. "
                "Check that the labels are classes and not identifiers."
            )
        for name in self.classes:
            if not 0 < len(name) <= MAX_NAME_LENGTH:
                raise DataError(
                    f"A class name needs 1 to {MAX_NAME_LENGTH} characters. Rename {name[:40]!r}."
                )

    @classmethod
    def of_files(cls, files: Iterable[LabelledFile], classes: Iterable[str] = ()) -> Self:
        """`classes` may add some that have no files."""
        by_split = defaultdict(list)
        for split, name, path in files:
            by_split[split].append((name, path))
        names = in_order({*classes, *(name for rows in by_split.values() for name, _ in rows)})
        trained = sorted({name for name, _ in by_split["train"]})
        others = sorted(set(names) - set(trained))
        matches = zip(others, match_classes(others, trained), strict=True)
        respelled = {name: trained[label] for name, label in matches if label >= 0}
        names = [name for name in names if name not in respelled]
        index = {name: label for label, name in enumerate(names)}
        index |= {name: index[spelling] for name, spelling in respelled.items()}
        train, val, test = (
            Split([path for _, path in rows], np.array([index[name] for name, _ in rows], np.int64))
            for rows in (by_split["train"], by_split["val"], by_split["test"])
        )
        return cls(names, train, val, test)

    @property
    def everything(self) -> Split:
        return self.train + self.val + self.test

    @property
    def evaluation(self) -> Split:
        """The test split if there is one, else everything."""
        return self.test or self.val or self.train


def split_named(name: str) -> str | None:
    """Which of train, val and test a name such as "Training" or "test_set" stands for."""
    match = _SPLIT_NAME.fullmatch(name.strip())
    return match.lastgroup if match else None


def split_prefix(name: str) -> str:
    """The "seg_" of "seg_train"."""
    match = _SPLIT_NAME.fullmatch(name.strip())
    return (match["prefix"] or "").lower() if match else ""


def in_order(names: Iterable[str]) -> list[str]:
    """Sorted with numbers by their value, so that 2 comes before 10."""
    names = sorted(names)
    if all(re.fullmatch(r"-?\d+(\.\d+)?", name) for name in names):
        return sorted(names, key=float)
    return sorted(names, key=numbers_padded)


def numbers_padded(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def class_name(text: str) -> str:
    """One spelling for names that look the same, safe to print and to save."""
    text = text.encode(errors="backslashreplace").decode()
    text = re.sub("[\0-\x08\x0e-\x1b\x7f\u200b\ufeff]", "", text)
    return " ".join(unicodedata.normalize("NFC", text).split())


def match_classes(names: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """Each name's index in `classes`, or -1. Case counts only where it tells classes apart."""
    exact = {name: label for label, name in enumerate(classes)}
    folded: dict[str, int] = {}
    for name, label in exact.items():
        folded[name.casefold()] = -1 if name.casefold() in folded else label
    for name in set(names):
        if name in exact or len(name) == 1:  # The letters a and A are two classes.
            folded[name.casefold()] = -1
    return np.array([exact.get(n, folded.get(n.casefold(), -1)) for n in names], np.int64)


def listed(names: Iterable[object], most: int = 8) -> str:
    """Names for a one-line message."""
    quoted = [repr(str(name)) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" * (len(quoted) > most))
