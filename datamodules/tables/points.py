"""Labelled rows of numbers: four toy tasks in the plane, or a CSV."""

import hashlib
import re
from collections.abc import Callable, Sequence

import numpy as np
import torch
from lightning import LightningDataModule
from numpy.random import Generator
from torch.utils.data import DataLoader

from .. import DataError
from ..disk import expanded
from ..examples import Tensors
from ..holdout import TEST_SHARE, holdout_mask
from ..images.catalogue import in_order, listed, match_classes
from .cells import (
    NO_LABEL,
    Row,
    Table,
    heading_of,
    label_columns,
    label_of,
    parse_table,
    refuse_two_spellings,
    table_text,
)
from .numbers import is_number, read_numbers

TOY_POINTS = 200
MAX_CLASSES = 100

_ID_HEADING = re.compile(r"|id|index|row|unnamed\d*")
_SERIAL_WORDS = {"index", "idx", "key", "no", "nr", "num", "number", "serial", "timestamp"}
_COUNTED_ROWS = 20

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
            self.test = self._unseen(self._table(self.test_data))
        if not len(getattr(self, "test", ())):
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

    def _unseen(self, test: Tensors) -> Tensors:
        keys = _row_keys(torch.cat([self.train.x, test.x]))
        seen = torch.from_numpy(np.isin(keys[len(self.train) :], keys[: len(self.train)]))
        if seen.any():
            self.notes.append(f"Left out {int(seen.sum())} test rows that are also training rows.")
        return Tensors(test.x[~seen], test.y[~seen])

    def _table(self, path: str) -> Tensors:
        """The first table settles the columns and classes, and a later one must fit them."""
        if not expanded(path).is_file():
            raise DataError(f"There is no file {path}. Give a CSV or one of {', '.join(TOYS)}.")
        try:
            if (table := parse_table(table_text(expanded(path)), _find_data)) is None:
                raise DataError("it needs a header, and rows of numbers below it.")
            label, columns = self._places(table)
            names = list(map(label_of, table.column(label)))
            for (line, cells), name in zip(table.rows, names, strict=True):
                if len(cells) > len(table.header):
                    raise DataError(
                        f"line {line} has too many cells. Quote those with a separator."
                    )
                if name in NO_LABEL:
                    raise DataError(f"line {line} has no label. Add it, or delete the line.")
            return _tensors(read_numbers(table, columns), self._labels(names))
        except DataError as error:
            raise DataError(f"{path}: {error}") from error

    def _places(self, table: Table) -> tuple[int, list[int]]:
        header = table.header
        if self.label is None:
            found = label_columns(header)
            if len(found) != 1:
                raise DataError(
                    f"cannot tell which of {listed(header)} holds the classes. "
                    f"Start with a header, and head that column 'label'."
                )
            self.label = header[found[0]]
        if not self.columns:
            others = [name for name in header if name != self.label]
            ids = [name for name in others if _names_rows(name, table.column(header.index(name)))]
            self.columns = [name for name in others if name not in ids]
            self.notes += [f"Left out {listed(ids)}, which only identifies rows."] * bool(ids)
        for name in (self.label, *self.columns):
            if header.count(name) != 1:
                raise DataError(f"it needs exactly one column {name!r}, and has {listed(header)}.")
        if not self.columns or self.label in self.columns:
            raise DataError("it needs columns of numbers other than the label. Name some.")
        return header.index(self.label), [header.index(name) for name in self.columns]

    def _labels(self, names: list[str]) -> np.ndarray:
        if not hasattr(self, "classes"):
            self.classes = in_order(set(names))
            if len(self.classes) > MAX_CLASSES:
                raise DataError(f"{self.label!r} has over {MAX_CLASSES} classes. Is it the label?")
            refuse_two_spellings(self.classes)
        labels = match_classes(names, self.classes)
        if (labels < 0).any():
            raise DataError(f"the class {names[labels.argmin()]!r} is not in the training data.")
        return labels


def holdout(points: Tensors, share: float, seed: int) -> tuple[Tensors, Tensors]:
    """The rest, and `share` of each class. Equal rows stay together."""
    held = torch.from_numpy(holdout_mask(points.y.numpy(), _row_keys(points.x), share, seed))
    return Tensors(points.x[~held], points.y[~held]), Tensors(points.x[held], points.y[held])


def _row_keys(points: torch.Tensor) -> np.ndarray:
    return np.unique(points.numpy(), axis=0, return_inverse=True)[1].ravel()


def _tensors(points: np.ndarray, labels: np.ndarray) -> Tensors:
    return Tensors(torch.from_numpy(points), torch.from_numpy(labels))


def _find_data(rows: list[Row]) -> tuple[int, int]:
    """Below the first header that names the classes, or else from the first row of numbers."""
    numeric = [
        row
        for row, (_, cells) in enumerate(rows)
        if len(cells) > 1 and 2 * sum(map(is_number, cells)) >= len(cells)
    ]
    headers = [
        row for row, (_, cells) in enumerate(rows) if len(cells) > 1 and label_columns(cells)
    ]
    start = headers[0] + 1 if headers else max(numeric[0], 1) if numeric else 1
    if not 0 < start <= len(rows) or len(header := rows[start - 1][1]) < 2:
        return 0, 0
    return 1 + len(header) * sum(len(cells) == len(header) for _, cells in rows[start:]), start


def _names_rows(heading: str, cells: list[str]) -> bool:
    """Whether a column identifies the rows, by its heading or by counting them."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", heading)
    ends = {word.lower() for word in words[:1] + words[-1:]}
    if _ID_HEADING.fullmatch(heading_of(heading)) or ends & {"id", "uuid"}:
        return True
    if len(cells) < _COUNTED_ROWS or not all(re.fullmatch(r"\d{1,18}", cell) for cell in cells):
        return False
    if ends & _SERIAL_WORDS:
        return len(set(cells)) == len(cells)
    return bool((np.diff(np.array(cells).astype(np.int64)) == 1).all())
