"""Columns of numbers, whichever marks they have for decimals and thousands."""

import re

import numpy as np

from .. import DataError
from .cells import Table

MAX_VALUE = 1e30

_THOUSANDS = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([,'\u2019\s]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([.'\u2019\s]\d{3})+(,\d*)?"),
}
"""Numbers in groups of three digits, by their decimal mark."""


def number_of(cell: str, mark: str) -> float:
    """The cell's value if `mark` starts its decimals, or NaN."""
    cell = cell.replace("\u2212", "-")
    if _THOUSANDS[mark].fullmatch(cell):
        cell = re.sub(rf"[^-\d{mark}]", "", cell)
    elif "_" in cell or (mark == "," and "." in cell):
        return np.nan
    try:
        value = float(cell.replace(mark, "."))
    except ValueError:
        return np.nan
    return value if abs(value) < MAX_VALUE else np.nan


def is_number(cell: str) -> bool:
    return not np.isnan([number_of(cell, mark) for mark in ".,"]).all()


def read_numbers(table: Table, places: list[int]) -> np.ndarray:
    """float64 [rows, places]. A column such as 12,500 takes its meaning from the other cells."""
    readings = [_readings(table, place) for place in places]
    settled = {next(iter(each)) for each in readings if len(each) == 1}
    columns = []
    for place, by_mark in zip(places, readings, strict=True):
        first, *others = by_mark.values()
        if others and (differ := np.flatnonzero(first != others[0])).size:
            first = by_mark[_decimal_mark(table, place, differ, settled)]
        columns.append(first)
    return np.column_stack(columns)


def _readings(table: Table, place: int) -> dict[str, np.ndarray]:
    """The column's values for each decimal mark under which all of its cells are numbers."""
    cells = table.column(place)
    values = {mark: np.array([number_of(cell, mark) for cell in cells]) for mark in ".,"}
    if valid := {mark: each for mark, each in values.items() if not np.isnan(each).any()}:
        return valid
    row = int(min(map(np.isnan, values.values()), key=np.sum).argmax())
    raise DataError(f"{_cell(table, place, row)}. Write a plain number, or leave the column out.")


def _decimal_mark(table: Table, place: int, differ: np.ndarray, settled: set[str]) -> str:
    """For a column in which the rows `differ` have one mark, before exactly three digits."""
    cells = table.column(place)
    used, other = ",." if "," in cells[differ[0]] else ".,"
    if used == "." and table.separator == ",":
        return "."
    if len(settled) == 1:
        return next(iter(settled))
    # A program that writes 345 with no decimals would not write twelve and a half as 12,500.
    if len(differ) < len(cells) and any(cells[row].endswith("0") for row in differ):
        return other
    if used == "." and table.separator != ";":
        return "."
    raise DataError(
        f"{_cell(table, place, differ[0])}, where {used!r} could mark decimals or thousands. "
        "Save the numbers with a decimal point and no thousands separator, between commas."
    )


def _cell(table: Table, place: int, row: int) -> str:
    line, text = table.rows[row][0], table.column(place)[row]
    return f"line {line} has {text[:40]!r} under {table.header[place]!r}"
