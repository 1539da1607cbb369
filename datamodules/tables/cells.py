"""The rows and cells of a CSV, as people and spreadsheets save it."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from .. import DataError
from ..images.catalogue import class_name

MAX_BYTES = 64 * 2**20
MAX_ROWS = 1_000_000
MAX_COLUMNS = 1_000
PROBED_ROWS = 100

LABEL_HEADING = re.compile(r"(label|class|category|target|species|choice)(s|es|name|id)?")
NO_LABEL = ("", "#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "N/A", "NA", "NaN", "nan", "NULL")

Row = tuple[int, list[str]]  # A line number and its cells.
FindData = Callable[[list[Row]], tuple[int, int]]
"""From a table's first rows: how many of them look like data, and where the data starts."""


@dataclass(frozen=True)
class Table:
    header: list[str]  # Empty if there is none.
    rows: list[Row]
    separator: str = ","
    row_name: str = "line"  # What a row's number counts, for messages.

    def column(self, place: int) -> list[str]:
        return [cell_at(cells, place) for _, cells in self.rows]


def table_text(table: Path) -> str:
    try:
        if table.stat().st_size > MAX_BYTES:
            raise DataError(f"it is over {MAX_BYTES // 2**20} MiB. Keep only the columns you need.")
        return table.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise DataError("it is not UTF-8 text. Save it as CSV UTF-8.") from error
    except OSError as error:
        raise DataError(f"cannot read it: {error.strerror}.") from error


def parse_table(text: str, find_data: FindData) -> Table | None:
    """The table without its title and blank rows, or None if no separator shows any data."""
    layouts = []
    for separator in ",;\t|":
        with suppress(csv.Error):
            layouts.append((*find_data(_split_rows(text, separator, PROBED_ROWS)), separator))
    score, start, separator = max(layouts, key=lambda layout: layout[0], default=(0, 0, ""))
    if not score:
        return None
    try:
        rows = _split_rows(text, separator, start + MAX_ROWS + 1)
    except csv.Error as error:
        raise DataError(f"cannot read it as CSV ({error}). Look for an unclosed quote.") from error
    if len(rows) - start > MAX_ROWS:
        raise DataError(f"it has more than {MAX_ROWS:,} rows. Use a part of them.")
    above = [cells for _, cells in rows[:start] if sum(map(bool, cells)) > 1]
    header = ([cells for cells in above if label_columns(cells)] or above or [[]])[-1]
    # Tables that were joined end to end repeat the header.
    rows = [(line, cells) for line, cells in rows[start:] if cells != header]
    if not rows:
        raise DataError("it has no rows below the header. Add some.")
    return Table(header, rows, separator)


def label_columns(header: list[str]) -> list[int]:
    """The columns whose headings best say that they hold the classes."""
    headings = list(map(heading_of, header))
    found = [i for i, heading in enumerate(headings) if LABEL_HEADING.fullmatch(heading)]
    found = [i for i in found if headings[i] == "label"] or found
    return [i for i in found if not headings[i].endswith("id")] or found


def _split_rows(text: str, separator: str, most: int) -> list[Row]:
    """The first rows that are not blank, without blank cells at their ends."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = []
    for cells in islice((cells for cells in reader if "".join(cells).strip()), most):
        cells = [cell.strip() for cell in cells]
        del cells[max(i for i, cell in enumerate(cells) if cell) + 1 :]
        if len(cells) > MAX_COLUMNS:
            raise DataError(f"it has more than {MAX_COLUMNS:,} columns. Keep those you need.")
        rows.append((reader.line_num, cells))
    return rows


def cell_at(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def heading_of(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell).lower()


def label_of(cell: str) -> str:
    """Spreadsheets and data frames write the class 1 as 1.0, 1,00 or 1.0E+00."""
    name = class_name(cell)
    if re.fullmatch(r"-?\d{1,15}[.,]00?|-?\d([.,]\d+)?[eE]\+0\d", name):
        number = float(name.replace(",", "."))
        return str(int(number)) if number.is_integer() else name
    return unicodedata.normalize("NFKC", name) if name.isdecimal() else name


def refuse_two_spellings(classes: list[str]) -> None:
    seen: dict[str, str] = {}
    for name in classes:
        key = name.lstrip("0") if name.isdigit() else name.casefold() if len(name) > 1 else name
        if (other := seen.setdefault(key, name)) != name:
            raise DataError(f"{other!r} and {name!r} may be one class. Spell them alike or apart.")
