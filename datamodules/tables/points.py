"""Labelled rows of numbers: four toy tasks in the plane, or a CSV."""

import csv
import hashlib
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from lightning import LightningDataModule
from numpy.random import Generator
from torch.utils.data import DataLoader

from .. import DataError
from ..disk import expanded
from ..examples import Tensors
from ..holdout import TEST_SHARE, holdout_mask
from ..images.catalogue import listed, match_classes
from .cells import (
    LABEL_HEADING,
    MAX_ROWS,
    NO_LABEL,
    Row,
    cell_at,
    heading_of,
    label_of,
    refuse_two_spellings,
    split_rows,
    table_text,
)

TOY_POINTS = 200
MAX_CLASSES = 100
MAX_VALUE = 1e30

_ID_HEADING = re.compile(r"|id|index|row|unnamed\d*")

Toy = tuple[np.ndarray, np.ndarray]


def xor(rng: Generator, count: int) -> Toy:
    points = rng.uniform(-5, 5, (count, 2)) + rng.normal(0, 0.5, (count, 2))
    return points, (points.prod(1) > 0).astype(np.int64)


def gaussians(rng: Generator, count: int) -> Toy:
    labels = np.arange(count) % 2
    return rng.normal(4 * labels[:, None] - 2, 1.5, (count, 2)), labels


def circles(rng: Generator, count: int) -> Toy:
    labels = np.arange(count) % 2
    radii = np.where(labels, rng.uniform(0, 2.5, count), rng.uniform(3.75, 5, count))
    points = _polar(radii, rng.uniform(0, 2 * np.pi, count))
    return points + rng.uniform(-5 / 6, 5 / 6, (count, 2)), labels


def spirals(rng: Generator, count: int) -> Toy:
    along, labels = np.arange(count) // 2 / (count / 2), np.arange(count) % 2
    points = _polar(6 * along, np.pi * (3.5 * along + labels))
    return points + rng.uniform(-0.5, 0.5, (count, 2)), labels


def _polar(radii: np.ndarray, angles: np.ndarray) -> np.ndarray:
    return radii[:, None] * np.column_stack([np.sin(angles), np.cos(angles)])


TOYS: dict[str, Callable[[Generator, int], Toy]] = {
    each.__name__: each for each in (xor, gaussians, circles, spirals)
}


class PointDataModule(LightningDataModule):
    """`data` is a toy task's name or a CSV with a header. Points are float64, as they were read."""

    train: Tensors
    test: Tensors
    classes: list[str]
    fingerprint: str

    def __init__(
        self,
        data: str,
        *,
        test: str | None = None,
        label: str | None = None,
        columns: Sequence[str] | None = None,
        seed: int = 0,
        batch_size: int = 32,
    ) -> None:
        super().__init__()
        self.data, self.test_data, self.seed, self.batch_size = data, test, seed, batch_size
        self.label, self.columns = label, list(columns or ())
        self.notes: list[str] = []

    def setup(self, stage: str | None = None) -> None:
        if hasattr(self, "fingerprint"):
            return
        if self.data in TOYS:
            rng = np.random.default_rng(self.seed)
            self.train, self.test = (_tensors(*TOYS[self.data](rng, TOY_POINTS)) for _ in range(2))
            self.classes, self.columns, self.label = ["0", "1"], ["x", "y"], "label"
        else:
            self.train = self._table(self.data)
            if len(self.classes) < 2:
                raise DataError(f"{self.data} has only one class. Add rows of another.")
        if self.test_data is not None:
            self.test = self._table(self.test_data)
        elif self.data not in TOYS:
            self.train, self.test = holdout(self.train, TEST_SHARE, self.seed)
            if not len(self.test):
                raise DataError(f"{self.data} has too few different rows to test on. Add more.")
        digest = hashlib.sha256(repr((self.classes, self.columns, len(self.train))).encode())
        for tensor in (self.train.x, self.train.y, self.test.x, self.test.y):
            digest.update(tensor.numpy().tobytes())
        self.fingerprint = digest.hexdigest()[:16]

    def train_dataloader(self) -> DataLoader:
        return self.train.loader(self.batch_size, shuffle=True)

    def test_dataloader(self) -> DataLoader:
        return self.test.loader(self.batch_size)

    def _table(self, path: str) -> Tensors:
        """The first table settles the columns and classes, and a later one must fit them."""
        if not expanded(path).is_file():
            raise DataError(f"There is no file {path}. Give a CSV or one of {', '.join(TOYS)}.")
        try:
            header, rows, separator = _cells(expanded(path))
            label, columns = self._places(header)
            names = [label_of(cell_at(cells, label)) for _, cells in rows]
            for (line, cells), name in zip(rows, names, strict=True):
                if len(cells) > len(header):
                    raise DataError(
                        f"line {line} has too many cells. Quote those with a separator."
                    )
                if name in NO_LABEL:
                    raise DataError(f"line {line} has no label. Add it, or delete the line.")
            points = [_numbers(rows, column, header[column], separator) for column in columns]
            return _tensors(np.column_stack(points), self._labels(names))
        except DataError as error:
            raise DataError(f"{path}: {error}") from error

    def _places(self, header: list[str]) -> tuple[int, list[int]]:
        if self.label is None:
            found = [h for h in header if LABEL_HEADING.fullmatch(heading_of(h))]
            if len(found) != 1:
                raise DataError(
                    f"cannot tell which of {listed(header)} holds the classes. "
                    f"Start with a header, and head that column 'label'."
                )
            self.label = found[0]
        if not self.columns:
            others = [name for name in header if name != self.label]
            ids = [name for name in others if _ID_HEADING.fullmatch(heading_of(name))]
            self.columns = [name for name in others if name not in ids]
            self.notes += [f"Left out {listed(ids)}, which only numbers the rows."] * bool(ids)
        for name in (self.label, *self.columns):
            if header.count(name) != 1:
                raise DataError(f"it needs exactly one column {name!r}, and has {listed(header)}.")
        if not self.columns or self.label in self.columns:
            raise DataError("it needs columns of numbers other than the label. Name some.")
        return header.index(self.label), [header.index(name) for name in self.columns]

    def _labels(self, names: list[str]) -> np.ndarray:
        if not hasattr(self, "classes"):
            self.classes = sorted(set(names))
            if len(self.classes) > MAX_CLASSES:
                raise DataError(f"{self.label!r} has over {MAX_CLASSES} classes. Is it the label?")
            refuse_two_spellings(self.classes)
        labels = match_classes(names, self.classes)
        if (labels < 0).any():
            raise DataError(f"the class {names[labels.argmin()]!r} is not in the training data.")
        return labels


def holdout(points: Tensors, share: float, seed: int) -> tuple[Tensors, Tensors]:
    """The rest, and `share` of each class. Equal rows stay together."""
    _, keys = np.unique(points.x.numpy(), axis=0, return_inverse=True)
    held = torch.from_numpy(holdout_mask(points.y.numpy(), keys.ravel(), share, seed))
    return Tensors(points.x[~held], points.y[~held]), Tensors(points.x[held], points.y[held])


def _tensors(points: np.ndarray, labels: np.ndarray) -> Tensors:
    return Tensors(torch.from_numpy(points), torch.from_numpy(labels))


def _cells(path: Path) -> tuple[list[str], list[Row], str]:
    """The header, the rows below it, and the separator."""
    text = table_text(path)
    try:
        tops = {separator: split_rows(text, separator, 1) for separator in "\t;|,"}
        separator = max(tops, key=lambda s: sum(len(cells) for _, cells in tops[s]))
        rows = split_rows(text, separator, MAX_ROWS + 2)
    except csv.Error as error:
        raise DataError(f"cannot read it as CSV ({error}). Look for an unclosed quote.") from error
    if not 1 < len(rows) <= MAX_ROWS + 1:
        raise DataError(f"it needs a header and from 1 to {MAX_ROWS:,} rows.")
    header = rows[0][1]
    return header, [(line, cells) for line, cells in rows[1:] if cells != header], separator


def _numbers(rows: list[Row], column: int, name: str, separator: str) -> np.ndarray:
    """Where commas do not separate cells, they may be decimal commas."""
    cells = [cell_at(cells, column) for _, cells in rows]
    if separator != "," and not any("." in cell for cell in cells):
        cells = [cell.replace(",", ".") for cell in cells]
    numbers = np.empty(len(cells))
    for row, cell in enumerate(cells):
        try:
            numbers[row] = float(cell)
        except ValueError:
            numbers[row] = math.nan
        if not abs(numbers[row]) < MAX_VALUE:
            raise DataError(
                f"line {rows[row][0]} has {cell[:40]!r} under {name!r}. "
                f"Write a plain number there, or leave the column out."
            )
    return numbers
