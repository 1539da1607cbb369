"""One line of JSON per evaluation. A search resumes by replaying them."""

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from .space import Metrics, Record, SearchError

T = TypeVar("T")

# The hook turns numpy's scalars into Python's.
encode = msgspec.json.Encoder(enc_hook=lambda value: value.item()).encode


class Line(msgspec.Struct, Generic[T], omit_defaults=True):
    """A record, with what its evaluation was given and whether it left weights."""

    id: int
    genome: T
    parents: tuple[int, ...]
    operator: str
    seed: int
    generation: int
    cutoff: float | None = None
    metrics: dict[str, float | None] = {}
    weights: bool = False
    folds: tuple[float, ...] = ()
    rungs: tuple[float, ...] = ()
    """Its main objective at each rung of successive halving that it reached."""
    trained: float = 1.0
    seconds: float = 0.0
    """Its share of the time that its batch took."""

    @property
    def request(self) -> tuple[object, ...]:
        """All that was known before its evaluation."""
        known = self.id, self.genome, self.parents, self.operator
        return *known, self.seed, self.generation, self.cutoff

    def record(self, genome: Any) -> Record[Any]:
        metrics = as_metrics(self.metrics)
        return Record(
            self.id, genome, self.parents, self.operator, metrics, self.folds, self.trained
        )


def as_metrics(values: dict[str, Any]) -> Metrics:
    """Plain floats as they come back from JSON, which has one value for all that is not finite."""
    return {
        name: float(value) if value is not None and math.isfinite(value) else math.nan
        for name, value in values.items()
    }


def read(path: Path, genome_type: Any = Any) -> Iterator[Record[Any]]:
    """Stream a journal's records. Without a `genome_type`, genomes come as dicts and lists."""
    for line, _ in _lines(path, genome_type):
        yield line.record(line.genome)


def timeline(path: Path) -> Iterator[tuple[float, Record[Any]]]:
    """Stream a journal's records, each after the seconds that its evaluation took."""
    for line, _ in _lines(path, msgspec.Raw):
        yield line.seconds, line.record(line.genome)


def _lines(path: Path, genome_type: Any) -> Iterator[tuple[Line[Any], int]]:
    """Each whole line with its length in bytes. A torn last line is left out."""
    decode = msgspec.json.Decoder(Line[genome_type]).decode
    with path.open("rb") as file:
        for number, text in enumerate(file, 1):
            if not text.endswith(b"\n"):
                return
            try:
                yield decode(text), len(text)
            except msgspec.DecodeError as error:
                raise SearchError(
                    f"Line {number} of {path} is damaged ({error}). Start again in a new folder."
                ) from error


class Journal:
    """Hands back the lines that a file holds, in order, and then takes new ones."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self.path = path
        self._unread = _lines(path, msgspec.Raw)
        self._next = next(self._unread, None)
        self._size = 0

    @property
    def replaying(self) -> bool:
        return self._next is not None

    def replay(self, asked: Line[msgspec.Raw]) -> Line[msgspec.Raw]:
        """The next line, which must be the answer to `asked`."""
        assert self._next is not None
        line, size = self._next
        if line.request != asked.request:
            raise self.mismatch(asked.id)
        self._size += size
        self._next = next(self._unread, None)
        return line

    def append(self, lines: Sequence[Line[msgspec.Raw]]) -> None:
        text = b"".join(encode(line) + b"\n" for line in lines)
        with self.path.open("r+b") as file:
            file.truncate(self._size)  # Drops a torn line.
            file.seek(self._size)
            file.write(text)
            if any(line.weights for line in lines):  # Older weights are deleted on their word.
                file.flush()
                os.fsync(file.fileno())
        self._size += len(text)

    def mismatch(self, id: int) -> SearchError:
        return SearchError(
            f"{self.path} does not match this search from line {id + 1} on: the settings, seed, "
            f"data or code have changed. Put them back, or start again in a new folder."
        )
