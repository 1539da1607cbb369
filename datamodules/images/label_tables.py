"""A table of paths and labels, as people, spreadsheets and labelling tools save it."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .. import DataError, Skipped
from ..tables.cells import (
    NO_LABEL,
    PROBED_ROWS,
    Row,
    Table,
    cell_at,
    heading_of,
    label_columns,
    label_of,
    parse_table,
    refuse_two_spellings,
    table_text,
)
from .catalogue import Catalogue, LabelledFile, listed, split_named
from .detection import DetectionError, has_boxes
from .finding import has_image_suffix
from .label_json import json_table
from .locating import locate

_JSON_SUFFIXES = (".json", ".jsonl", ".labels")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *_JSON_SUFFIXES)

_PATH_HEADING = re.compile(
    r"(image|img|photo|picture|file)s?(file|name|path|filename|id|url)?|path|id(code)?"
)
_SPLIT_HEADINGS = ("split", "set", "subset", "partition")
_FLAGS = {"": False, "0": False, "false": False, "1": True, "true": True}
_SEVERAL_LABELS = re.compile(r'\{"choices": *\[.*|\["?.+,.+\]')
_SPACE_AFTER_PATH = re.compile(r"^(.+?\.[A-Za-z]{3,4}) +(?=\S)", re.MULTILINE)


class NoLabelsError(DataError):
    """The file is no label table, or does not say which column the labels are."""


@dataclass(frozen=True)
class Labels:
    files: list[LabelledFile]
    skipped: list[Skipped]

    @property
    def classes(self) -> set[str]:
        return {file.label for file in self.files}


def read_table(file: Path) -> Catalogue:
    return catalogue_of([read_labels(file)])


def catalogue_of(tables: list[Labels]) -> Catalogue:
    catalogue = Catalogue.of_files(file for table in tables for file in table.files)
    refuse_two_spellings(catalogue.classes)
    catalogue.skipped = [each for table in tables for each in table.skipped]
    return catalogue


def read_labels(file: Path, split: str = "train") -> Labels:
    """`split` is that of all rows, unless a column gives it."""
    try:
        return _read_labels(file, split)
    except DataError as error:
        raise type(error)(f"{file}: {error}") from error


def _read_labels(file: Path, split: str) -> Labels:
    table = _parse(file)
    path_column = _path_column(table.header, table.rows[:PROBED_ROWS])
    if path_column is None:
        raise NoLabelsError("found no column of paths. Head it 'path'.")
    label_places, split_column = _columns(table, path_column)
    texts = table.column(path_column)
    paths = locate(texts, file.parent, split)
    complete = (cells for _, cells in table.rows if len(cells) > label_places[0])
    width = len(table.header or min(complete, key=len, default=[]))
    files, skipped = [], []
    for (line, cells), text, path in zip(table.rows, texts, paths, strict=True):
        row = f"{table.row_name} {line}"
        if any("\n" in cell and _starts_a_row(cell, table.separator) for cell in cells):
            raise DataError(f"a quote that ends on {row} spans several rows. Close it.")
        label = _label(table.header, cells, label_places, f"{row} gives {text!r}")
        if not text or label in NO_LABEL:
            skipped.append(
                Skipped(path if text else file, f"no {'label' if text else 'path'} on {row}")
            )
            continue
        if len(cells) > width:
            raise DataError(f"{row} has too many cells. Quote text that holds the separator.")
        written = split if split_column is None else cell_at(cells, split_column)
        if (named := split_named(written)) is None:
            raise DataError(f"{row} has the split {written!r}. Write train, val or test.")
        files.append(LabelledFile(named, label, path))
    if not files:
        raise NoLabelsError("no row has both a path and a label. Fill in the two columns.")
    return Labels(files, skipped)


def _parse(file: Path) -> Table:
    text = table_text(file)
    if has_boxes(text):
        raise DetectionError
    if file.suffix.lower() in _JSON_SUFFIXES:
        table = json_table(text, one_per_line=file.suffix.lower() == ".jsonl")
    else:
        table = parse_table(text, _find_data)
        table = table or parse_table(_SPACE_AFTER_PATH.sub("\\1\t", text), _find_data)
    if table is None:
        raise NoLabelsError(
            "found no columns of paths and labels. Save it as CSV UTF-8 with the header path,label."
        )
    return table


def _find_data(rows: list[Row]) -> tuple[int, int]:
    """Below a header that names the paths, or else from the first row with an image's name."""
    named = [i for i, (_, cells) in enumerate(rows) if len(cells) > 1 and _image_columns([cells])]
    headers = [
        (bool(label_columns(cells)), i)
        for i, (_, cells) in enumerate(rows[: named[0] if named else None])
        if len(cells) > 1 and _path_headings(cells)
    ]
    for has_label, row in headers:
        if has_label:
            return len(rows) + 2, row + 1
    return (len(named) + 1, named[0]) if named else (1, headers[0][1] + 1) if headers else (0, 0)


def _path_column(header: list[str], rows: list[Row]) -> int | None:
    counts, headed = _image_columns(cells for _, cells in rows), _path_headings(header)
    columns = [i for i in headed if counts[i]] or [i for i, _ in counts.most_common()] or headed
    return min(columns, key=lambda i: heading_of(cell_at(header, i)) == "id", default=None)


def _image_columns(rows: Iterable[list[str]]) -> Counter[int]:
    return Counter(i for cells in rows for i, cell in enumerate(cells) if has_image_suffix(cell))


def _path_headings(header: list[str]) -> list[int]:
    return [i for i, cell in enumerate(header) if _PATH_HEADING.fullmatch(heading_of(cell))]


def _columns(table: Table, path_column: int) -> tuple[list[int], int | None]:
    """The column of the labels, or a 0/1 column for each class; and the column of the splits."""
    header, rows = table.header, table.rows[: 100 * PROBED_ROWS]
    width = len(header) or Counter(len(c) for _, c in rows if len(c) > 1).most_common(1)[0][0]
    headings = {i: heading_of(cell_at(header, i)) for i in range(width) if i != path_column}
    values = {i: {cell_at(cells, i) for _, cells in rows} - {""} for i in headings}
    labels = label_columns(header)
    others = [i for i in headings if i not in labels and values[i]]
    splits = [i for i in others if headings[i] in _SPLIT_HEADINGS]
    splits += [i for i in others if all(map(split_named, values[i]))]
    split = splits[0] if splits else None
    others = [i for i in others if i != split and (headings[i] or not header)]
    flags = [i for i in others if all(_flag(value) is not None for value in values[i])]
    others = [i for i in others if i in flags or not headings[i].endswith("id")] or others
    if header and not labels and len(flags) > 1 and flags == others:
        return [i for i in flags if headings[i] != "unlabeled"] or flags, split
    if len(labels or others) != 1:
        raise NoLabelsError("cannot tell which column holds the labels. Head exactly one 'label'.")
    return labels or others, split


def _label(header: list[str], cells: list[str], places: list[int], where: str) -> str:
    if len(places) > 1:
        names = [header[i] for i in places if _flag(cell_at(cells, i))]
    else:
        names = [cell_at(cells, places[0])]
    if len(names) > 1 or any(map(_SEVERAL_LABELS.fullmatch, names)):
        raise DataError(f"{where} several classes, {listed(names)}. Give each image one.")
    return label_of(names[0]) if names else ""


def _flag(cell: str) -> bool | None:
    return _FLAGS.get(label_of(cell).lower())


def _starts_a_row(cell: str, separator: str) -> bool:
    return has_image_suffix(cell.partition("\n")[2].split(separator)[0])
