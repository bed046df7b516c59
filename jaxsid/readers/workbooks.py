"""Sheets of a workbook as tables: openpyxl reads .xlsx, and xlrd the older .xls."""

import datetime
import io
import warnings
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxsid.core.errors import InputError, listing, require
from jaxsid.readers import packed
from jaxsid.readers.delimited import read_delimited
from jaxsid.readers.layout import HEAD_ROWS, Row, columns_of, find_layout, holds_values
from jaxsid.readers.table import Hints, Table, warn

# The cells that are not empty, by their row from 1 and their column from 0.
Sheet = dict[int, dict[int, Any]]
_XLS = b"\xd0\xcf\x11\xe0"
_STRAY_ROWS, _EMPTY_COLUMNS = 5, 16


def read_workbook(path: Path, hints: Hints) -> Table:
    with open(path, "rb") as file:
        signature = file.read(4)
    if path.suffix.lower() == ".xls" and not signature.startswith((_XLS, b"PK")):
        return read_delimited(path, hints)  # what many loggers save under this extension
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of styles and add-ins
        sheets = dict((_xls if signature == _XLS else _xlsx)(path, hints.sheet))
    filled = [name for name, sheet in sheets.items() if any(map(holds_values, _head(sheet)))]
    if len(filled) > 1:
        raise InputError(f"the sheets {listing(filled)} all hold numbers; pick one with --sheet")
    sheet = _without_strays(sheets[filled[0]]) if filled else {}
    used = {column for cells in sheet.values() for column in cells}
    places = sorted({max(c - left, 0) for c in used for left in range(_EMPTY_COLUMNS)})
    layout = find_layout(_head(sheet, places), hints.header, hints.expected)
    rows = [row for row in sheet if row > layout.start]
    frame = pd.DataFrame([sheet[row] for row in rows], rows, places, dtype=object)
    frame = frame.reindex(pd.RangeIndex(rows[0], rows[-1] + 1)) if rows else frame
    return Table(columns_of(frame.infer_objects(), layout), bool(layout.names), hints.decimal)


def _head(sheet: Sheet, places: list[int] | None = None) -> list[Row]:
    def text(cell: Any) -> str:
        # A formula with no saved value stands for a number, and is refused if it is needed.
        return "0" if isinstance(cell, _Formula) else str(cell).strip()

    rows = [sheet.get(row, {}) for row in range(1, min(max(sheet, default=0), HEAD_ROWS) + 1)]
    return [[text(cells.get(place, "")) for place in places or cells] for cells in rows]


class _Formula(str):
    """A formula that no spreadsheet has worked out yet."""


def _without_strays(sheet: Sheet) -> Sheet:
    """Leave out a few last rows that lie below more empty rows than the table has."""
    rows = np.array(list(sheet))
    far = np.flatnonzero(np.diff(rows) > np.maximum(rows[:-1], 50)) + 1
    if len(cuts := far[(far > 1) & (far >= len(rows) - _STRAY_ROWS)]):
        warn(
            f"the cells in row {rows[cuts[0]]} and below lie far from the table, and were left out"
        )
        rows = rows[: cuts[0]]
    if rows[-1] > max(100 * len(rows), 10 * HEAD_ROWS):
        above = np.diff(rows).argmax()
        raise InputError(f"rows {rows[above] + 1} to {rows[above + 1] - 1} are empty; remove them")
    return {row: sheet[row] for row in rows.tolist()}


def _chosen(names: list[str], wanted: str | None) -> list[str]:
    if wanted is not None and wanted not in names:
        raise InputError(f"there is no sheet {wanted!r}; found {listing(names)}")
    return names if wanted is None else [wanted]


def _moment(days: float, epoch: datetime.datetime) -> Any:
    """A cell in a format for dates. Within the first year it is a time of day or a duration."""
    if not abs(days) < 2e6:
        return days
    elapsed = datetime.timedelta(days=days)
    # A date has too few digits left for single microseconds.
    rounded = datetime.timedelta(
        microseconds=round(elapsed / datetime.timedelta(microseconds=5)) * 5
    )
    return elapsed if days < 366 else epoch + rounded


def _xlsx(path: Path, wanted: str | None) -> Iterator[tuple[str, Sheet]]:
    import openpyxl
    from openpyxl.styles.numbers import is_date_format

    packed.check_zip(path)
    contents, is_date = path.read_bytes(), cache(is_date_format)

    def opened(values: bool) -> Any:
        book: Any = openpyxl.load_workbook(io.BytesIO(contents), read_only=True, data_only=values)
        # openpyxl rounds the dates that it converts to milliseconds, and has no option against it.
        book._date_formats = set()
        return closing(book)

    def cells(sheet: Any) -> Iterator[Any]:
        sheet.reset_dimensions()  # or every row is padded to the farthest cell
        return (cell for row in sheet.rows for cell in row if hasattr(cell, "row"))

    with opened(values=True) as book:
        for name in _chosen([sheet.title for sheet in book.worksheets], wanted):
            sheet, blanks = {}, set()
            for cell in cells(book[name]):
                if (value := cell.value) is None and cell.data_type == "n":
                    blanks.add((cell.row, cell.column))
                elif value is not None and value != "":
                    if cell.data_type == "n" and is_date(cell.number_format):
                        value = _moment(value, book.epoch)
                    sheet.setdefault(cell.row, {})[cell.column - 1] = value
            if blanks:
                with opened(values=False) as formulas:
                    for cell in cells(formulas[name]):
                        if cell.data_type == "f" and (cell.row, cell.column) in blanks:
                            text = cell.value if isinstance(cell.value, str) else "=..."
                            sheet.setdefault(cell.row, {})[cell.column - 1] = _Formula(text)
            yield name, dict(sorted(sheet.items()))


def _xls(path: Path, wanted: str | None) -> Iterator[tuple[str, Sheet]]:
    xlrd = require("xlrd", "xls")
    with xlrd.open_workbook(path, io.StringIO(), on_demand=True, ragged_rows=True) as book:
        epoch = datetime.datetime(*((1904, 1, 1) if book.datemode else (1899, 12, 30)))
        meanings = {
            xlrd.XL_CELL_DATE: lambda days: _moment(days, epoch),
            xlrd.XL_CELL_ERROR: xlrd.error_text_from_code.get,
            xlrd.XL_CELL_NUMBER: lambda number: int(number) if number.is_integer() else number,
        }
        for name in _chosen(book.sheet_names(), wanted):
            rows = (
                {
                    place: meanings.get(cell.ctype, lambda value: value)(cell.value)
                    for place, cell in enumerate(row)
                    if cell.value != ""
                }
                for row in book.sheet_by_name(name).get_rows()
            )
            yield name, {number: cells for number, cells in enumerate(rows, 1) if cells}
