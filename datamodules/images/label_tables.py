"""A table of paths and labels, as people and spreadsheets save it."""

import csv
import os
import re
import unicodedata
from collections import Counter
from functools import cache
from pathlib import Path

from .. import DataError, Skipped
from ..tables.cells import (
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
from .catalogue import Catalogue, listed, split_named
from .finding import list_folder
from .reader import IMAGE_SUFFIXES

_PATH_HEADING = re.compile(r"(image|img|photo|picture|file)s?(file|name|path|filename|id)?|path|id")
_SPLIT_HEADINGS = ("split", "set", "subset", "partition")
_PROBED_ROWS = 100


def read_table(table: Path) -> Catalogue:
    try:
        return _catalogue(table)
    except DataError as error:
        raise DataError(f"{table}: {error}") from error


def _catalogue(table: Path) -> Catalogue:
    header, rows, path_column = _parse(table_text(table))
    label_column, split_column = _columns(header, rows, path_column)
    rows = [(line, cells) for line, cells in rows if cells != header]  # Tables joined end to end.
    paths = _locate([cell_at(cells, path_column) for _, cells in rows], table.parent)
    width = len(header or min((c for _, c in rows if len(c) > label_column), key=len, default=[]))
    files, skipped = [], []
    for (line, cells), path in zip(rows, paths, strict=True):
        label = label_of(cell_at(cells, label_column))
        if not cell_at(cells, path_column) or label in NO_LABEL:
            missing = "label" if cell_at(cells, path_column) else "path"
            file = path if missing == "label" else table
            skipped.append(Skipped(file, f"no {missing} on line {line}"))
            continue
        if len(cells) > width:
            raise DataError(f"line {line} has too many cells. Quote text that holds the separator.")
        written = "train" if split_column is None else cell_at(cells, split_column)
        if (split := split_named(written)) is None:
            raise DataError(f"line {line} has the split {written!r}. Write train, val or test.")
        files.append((split, label, path))
    if not files:
        raise DataError("no row has both a path and a label. Fill in the two columns.")
    catalogue = Catalogue.of_files(files)
    refuse_two_spellings(catalogue.classes)
    catalogue.skipped = skipped
    return catalogue


def _parse(text: str) -> tuple[list[str], list[Row], int]:
    """The header if any, the rows below it, and the column that holds the paths."""
    layouts = []
    for separator in ",;\t|":
        try:
            layouts.append((_layout(split_rows(text, separator, _PROBED_ROWS)), separator))
        except csv.Error:
            continue
    (score, start, column), separator = max(layouts, key=lambda x: x[0][0], default=((0, 0, 0), ""))
    if not score:
        raise DataError(
            "found no columns of paths and labels. Save it as CSV UTF-8 with the header path,label."
        )
    try:
        rows = split_rows(text, separator, MAX_ROWS + 2)
    except csv.Error as error:
        raise DataError(f"cannot read it as CSV ({error}). Look for an unclosed quote.") from error
    if len(rows) == start:
        raise DataError("it has no rows below the header. Add one for each image.")
    if len(rows) - start > MAX_ROWS:
        raise DataError(f"it has more than {MAX_ROWS:,} rows. Use a part of them.")
    for line, cells in rows[start:]:
        if any("\n" in c and _is_image(c.partition("\n")[2].split(separator)[0]) for c in cells):
            raise DataError(f"a quote that ends on line {line} spans several rows. Close it.")
    above = [cells for _, cells in rows[:start] if sum(map(bool, cells)) > 1]
    named = [cells for cells in above if any(map(LABEL_HEADING.fullmatch, map(heading_of, cells)))]
    return (named or above or [[]])[-1], rows[start:], column


def _layout(rows: list[Row]) -> tuple[int, int, int]:
    """How many rows look like data, the first of them, and the column of their paths."""
    hits = [
        (row, column)
        for row, (_, cells) in enumerate(rows)
        for column, cell in enumerate(cells)
        if len(cells) > 1 and _is_image(cell)
    ]
    counts = Counter(column for _, column in hits)
    for row, (_, cells) in enumerate(rows[: hits[0][0] if hits else None]):
        headings = list(map(heading_of, cells))
        columns = [i for i, heading in enumerate(headings) if _PATH_HEADING.fullmatch(heading)]
        if columns and any(map(LABEL_HEADING.fullmatch, headings)):
            columns = [i for i in columns if counts[i]] or list(counts) or columns
            column = min(columns, key=lambda i: cell_at(headings, i) == "id")
            return len(rows) + 1, row + 1, column
    if not counts:
        return 0, 0, 0
    column, count = counts.most_common(1)[0]
    return (
        count,
        min(row for row, (_, c) in enumerate(rows) if _is_image(cell_at(c, column))),
        column,
    )


def _columns(header: list[str], rows: list[Row], path_column: int) -> tuple[int, int | None]:
    """The columns of the labels and of the splits."""
    width = len(header) or Counter(len(c) for _, c in rows if len(c) > 1).most_common(1)[0][0]
    headings = {i: heading_of(cell_at(header, i)) for i in range(width) if i != path_column}
    values = {i: {cell_at(c, i) for _, c in rows[: 100 * _PROBED_ROWS]} - {""} for i in headings}
    labels = [i for i, heading in headings.items() if LABEL_HEADING.fullmatch(heading)]
    others = [i for i in headings if i not in labels and values[i]]
    splits = [i for i in others if headings[i] in _SPLIT_HEADINGS]
    splits += [i for i in others if all(map(split_named, values[i]))]
    split = splits[0] if splits else None
    candidates = labels or [i for i in others if i != split and (headings[i] or not header)]
    candidates = [i for i in candidates if headings[i] == "label"] or candidates
    candidates = [i for i in candidates if not headings[i].endswith("id")] or candidates
    if len(candidates) != 1:
        raise DataError("cannot tell which column holds the labels. Head exactly one 'label'.")
    return candidates[0], split


def _locate(texts: list[str], folder: Path) -> list[Path]:
    """The files that a table means, though it was written on another system or in another folder.

    All paths are read from one place, so a missing file is never replaced by a namesake.
    """

    @cache
    def entries(parent: Path) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in os.listdir(parent) if os.path.isdir(parent) else []:  # noqa: PTH112, PTH208
            for key in {name, Path(name).stem if _is_image(name) else name}:
                names.setdefault(_folded(key), []).append(name)
        return names

    def find(base: Path, parts: list[str]) -> Path | None:
        path = base.joinpath(*parts)
        try:
            if not path.is_file():
                path = base
                for part in parts:
                    matches = entries(path).get(_folded(part), [])
                    path /= matches[0] if len(matches) == 1 else part
            return path if path.is_file() else None
        except OSError:
            return None

    paths = [list(Path(text.replace("\\", "/")).parts) for text in texts]
    probes = paths[:: len(paths) // _PROBED_ROWS + 1]
    absolute = [p for p in probes if p and re.fullmatch(r"/+|[A-Za-z]:\\?", p[0])]
    for places in (
        [(folder, 0)],
        *([(folder, cut)] for cut in range(1, min(max(map(len, absolute), default=0), 32))),
        [(folder.absolute().parent, 0)],
        [(subfolder, 0) for subfolder in list_folder(folder)[0]],
        [(Path(), 0)],
    ):
        found = [(at, cut) for at, cut in places if any(find(at, p[cut:]) for p in probes)]
        if len(found) > 1:
            where = listed(at.name for at, _ in found)
            raise DataError(f"its files could be in {where}. Add the folder to each path.")
        if found:
            base, cut = found[0]
            return [find(base, p[cut:]) or base.joinpath(*p[cut:]) for p in paths]
    raise DataError(
        f"found none of its files, such as {listed(texts[:1])}. Start paths at the table's folder."
    )


def _is_image(cell: str) -> bool:
    return cell[cell.rfind(".") :].lower() in IMAGE_SUFFIXES


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
