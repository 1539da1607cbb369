"""A CSV of architectures with known scores, as tabular search benchmarks are published."""

import gzip
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from .. import DataError
from ..disk import expanded
from ..images.catalogue import listed
from .cells import MAX_BYTES, NO_LABEL, Row, Table, cell_at, heading_of, parse_table, table_text
from .numbers import is_number, read_numbers

ARCHITECTURE_HEADING = re.compile(r"arch(itecture)?(str(ing)?)?|genome|genotype")
MAX_CHOICES = 1_000
"""Of all genes together."""

_BETWEEN_GENES = re.compile(r"[\s,;|+/-]+")
_ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+\d+|\d+\.0+")

Genes = tuple[str, ...]


@dataclass(frozen=True)
class Architectures:
    """A table's scored rows, each once and sorted by their genes, so its own order is no hint."""

    genes: list[Genes]
    names: list[str]
    """As the table spells them."""
    values: dict[str, np.ndarray]
    """By column."""
    table: Table
    notes: list[str]

    def numbers_in(self, row: int) -> dict[str, float]:
        """By column, all of a row's other cells that are plainly numbers."""
        numbers = {}
        single = Table(self.table.header, self.table.rows[row : row + 1], self.table.separator)
        for place, name in enumerate(single.header):
            if name in self.values:
                numbers[name] = float(self.values[name][row])
            elif name and not re.match(r"0\d", single.column(place)[0]):
                try:
                    numbers[name] = float(read_numbers(single, [place])[0, 0])
                except DataError:
                    continue
        return numbers


def read_architectures(
    path: str, genes: Sequence[str], columns: Sequence[str], optional: Sequence[str] = ()
) -> Architectures:
    """With the numbers of `columns`, and of those `optional` columns that are there and whole.

    `genes` names a column for each gene, or one that holds them all, by default `arch`.
    """
    file = expanded(path)
    if not file.is_file():
        raise DataError(f"There is no file {path}. Give a CSV of architectures and their scores.")
    status = file.stat()
    version = status.st_mtime_ns, status.st_size
    try:
        return _read(file.resolve(), version, tuple(genes), tuple(columns), tuple(optional))
    except DataError as error:
        raise DataError(f"{path}: {error}") from error


@lru_cache(maxsize=8)  # A comparison reads the same table for run after run.
def _read(
    file: Path, version: object, genes: Genes, columns: tuple[str, ...], optional: tuple[str, ...]
) -> Architectures:
    text = _unzipped(file) if file.suffix.lower() == ".gz" else table_text(file)
    if (table := parse_table(text, _find_data)) is None or not table.header:
        raise DataError("it needs a header, and below it architectures with their scores.")
    for line, cells in table.rows:
        if len(cells) > len(table.header):
            raise DataError(f"line {line} has too many cells. Quote those with a separator.")
    gene_places = [_place(table, name) for name in genes] or [_architecture_column(table)]
    places = {name: _place(table, name) for name in columns}
    rows = [
        (line, cells)
        for line, cells in table.rows
        if not any(cell_at(cells, place) in NO_LABEL for place in places.values())
    ]
    notes = []
    if unscored := len(table.rows) - len(rows):
        notes.append(f"Left out {unscored:,} rows with no value under {listed(list(places))}.")
    if not rows:
        raise DataError(f"no row has a value under {listed(list(places))}. Choose another column.")
    table = Table(table.header, rows, table.separator)
    for name in optional:
        if name in table.header and not {*table.column(place := _place(table, name))} & {*NO_LABEL}:
            places[name] = place
    values = read_numbers(table, list(places.values()))
    names, genomes = _genomes(table, gene_places, notes)
    kept = _distinct(table, genomes, values)
    header = ["" if place in gene_places else name for place, name in enumerate(table.header)]
    return Architectures(
        [genomes[row] for row in kept],
        [names[row] for row in kept],
        dict(zip(places, values[kept].T, strict=True)),
        Table(header, [rows[row] for row in kept], table.separator),
        notes,
    )


def _unzipped(file: Path) -> str:
    try:
        with gzip.open(file) as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise DataError(f"it unpacks to over {MAX_BYTES // 2**20} MiB. Keep fewer columns.")
        return content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise DataError(f"it is not gzipped UTF-8 text ({error}). Save it again.") from error


def _find_data(rows: list[Row]) -> tuple[int, int]:
    """Below the first row that is as wide as any, and holds no number."""
    width = max((len(cells) for _, cells in rows), default=0)
    for start, (_, cells) in enumerate(rows, 1):
        if len(cells) > max(1, width // 2) and not any(map(is_number, cells)):
            return 1 + len(cells) * sum(len(row) == len(cells) for _, row in rows[start:]), start
    return 0, 0


def _place(table: Table, name: str) -> int:
    if table.header.count(name) != 1:
        raise DataError(f"it needs exactly one column {name!r}, and has {', '.join(table.header)}.")
    return table.header.index(name)


def _architecture_column(table: Table) -> int:
    headings = map(heading_of, table.header)
    found = [place for place, name in enumerate(headings) if ARCHITECTURE_HEADING.fullmatch(name)]
    if len(found) != 1:
        raise DataError(
            f"cannot tell which of {listed(table.header)} holds the architectures. "
            "Head that column 'arch', or name the columns in table.genes."
        )
    return found[0]


def _genomes(table: Table, places: list[int], notes: list[str]) -> tuple[list[str], list[Genes]]:
    """Each row's name and genes. In one column, genes are words or else single characters."""
    genomes: list[Genes] = list(zip(*map(table.column, places), strict=True))
    names = [" ".join(genes) for genes in genomes]
    for (line, _), name in zip(table.rows, names, strict=True):
        if not name.strip():
            raise DataError(f"line {line} has no architecture. Add it, or delete the line.")
    if len(places) == 1:
        for name in filter(_ROUNDED.fullmatch, names):
            raise DataError(f"the architecture {name} was saved as a number. Save it as text.")
        if any(map(_BETWEEN_GENES.search, names)):
            genomes = [tuple(filter(None, _BETWEEN_GENES.split(name))) for name in names]
        else:
            names = _with_leading_zeros(names, notes)
            genomes = list(map(tuple, names))
    length = max(map(len, genomes))
    too_many = DataError(f"its genes have over {MAX_CHOICES:,} values in all. Check table.genes.")
    if length > MAX_CHOICES:
        raise too_many
    genomes = [genes + ("",) * (length - len(genes)) for genes in genomes]
    if sum(len(set(choices)) for choices in zip(*genomes, strict=True)) > MAX_CHOICES:
        raise too_many
    return names, genomes


def _with_leading_zeros(names: list[str], notes: list[str]) -> list[str]:
    """A spreadsheet takes 00120 for a number, and saves 120."""
    length = max(map(len, names))
    numbers = all(re.fullmatch(r"0|[1-9]\d*", name) for name in names)
    if not numbers or min(map(len, names)) == length or not any("0" in name for name in names):
        return names
    notes.append(f"Architectures of fewer than {length} digits got their leading zeros back.")
    return [name.zfill(length) for name in names]


def _distinct(table: Table, genomes: list[Genes], values: np.ndarray) -> list[int]:
    """The rows in the order of their genes, less those that only repeat another."""
    first: dict[Genes, int] = {}
    for row, genes in enumerate(genomes):
        if (other := first.setdefault(genes, row)) != row and (values[other] != values[row]).any():
            raise DataError(
                f"lines {table.rows[other][0]} and {table.rows[row][0]} give one architecture "
                "different scores. Keep one, or their mean."
            )
    return [first[genes] for genes in sorted(first)]
