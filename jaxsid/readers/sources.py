"""Each kind of file or data frame, as a table."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxsid.core import limits
from jaxsid.core.errors import InputError, require
from jaxsid.readers.delimited import read_delimited
from jaxsid.readers.layout import HEAD_ROWS, Row, columns_of, find_layout, holds_values
from jaxsid.readers.table import Column, Table


def from_file(
    path: Path,
    expected: Callable[[str], bool],
    header: int | None,
    sheet: str | None,
    decimal: str | None,
    encoding: str | None,
) -> Table:
    """The extension picks the reader. Any that is not known means text."""
    try:
        match path.suffix.lower():
            case ".xlsx" | ".xlsm":
                return _from_workbook(path, expected, header, sheet, decimal)
            case ".parquet" | ".pq":
                require("pyarrow", "parquet")
                return from_frame(pd.read_parquet(path), decimal)
            case ".mat":
                return _from_variables(_matlab_variables(path))
            case ".npz":
                with open(path, "rb") as file:
                    return _from_variables(np.load(file, allow_pickle=False))
            case ".xls" | ".ods" | ".zip" | ".npy" | ".h5" | ".json":
                raise InputError("save it as CSV, .xlsx, .parquet, .mat or .npz to have it read")
            case _:
                return read_delimited(path, header, expected, decimal, encoding)
    except (InputError, MemoryError, Warning):
        raise
    except Exception as error:  # the readers share no narrower class for a damaged file
        reason = getattr(error, "strerror", None) or str(error).strip()
        raise InputError(f"cannot read it: {reason}") from error


def from_frame(frame: Any, decimal: str | None) -> Table:
    """A pandas or Polars frame or series."""
    frame = frame.to_frame() if hasattr(frame, "to_frame") else frame
    if hasattr(frame, "get_columns"):
        frame = pd.DataFrame({series.name: series.to_numpy() for series in frame.get_columns()})
    if not isinstance(frame, pd.DataFrame):
        raise InputError(
            f"read takes a path or a data frame, not {type(frame).__name__}; "
            "arrays go to Data(u=..., y=...)"
        )
    named = not isinstance(frame.columns, pd.RangeIndex)
    columns = [
        _column(str(name).strip() if named else f"column{i + 1}", frame.iloc[:, i])
        for i, name in enumerate(frame.columns)
    ]
    # The index goes last, so that it does not change the columns' positions.
    index = frame.index.to_timestamp() if isinstance(frame.index, pd.PeriodIndex) else frame.index
    if not isinstance(index, pd.RangeIndex | pd.MultiIndex) or index.name:
        name = str(index.name or ("t" if index.dtype.kind == "f" else "index"))
        if name not in frame.columns:
            columns.append(_column(name, index))
    return Table(columns, named, decimal)


def _column(name: str, values: Any) -> Column:
    return Column(name, pd.Series(values, copy=False).set_axis(pd.RangeIndex(1, len(values) + 1)))


def _from_workbook(
    path: Path,
    expected: Callable[[str], bool],
    header: int | None,
    sheet: str | None,
    decimal: str | None,
) -> Table:
    with pd.ExcelFile(path, engine="openpyxl") as book:
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"there is no sheet {sheet!r}; found {book.sheet_names}")
        frames = {
            name: pd.read_excel(book, name, header=None, dtype=object, keep_default_na=False)
            for name in (book.sheet_names if sheet is None else [sheet])
        }
    filled = [name for name, frame in frames.items() if any(map(holds_values, _head(frame)))]
    if len(filled) > 1:
        raise InputError(f"the sheets {filled} all hold numbers; pick one with --sheet")
    frame = frames[filled[0]] if filled else pd.DataFrame()
    layout = find_layout(_head(frame), header, expected)
    frame = frame.mask(frame.eq("")).set_axis(pd.RangeIndex(1, len(frame) + 1))
    samples = frame.iloc[layout.start :].infer_objects()
    samples = samples.loc[samples.first_valid_index() : samples.last_valid_index()]
    return Table(columns_of(samples, layout), bool(layout.names), decimal)


def _head(frame: pd.DataFrame) -> list[Row]:
    rows = frame.iloc[:HEAD_ROWS].to_numpy()
    return [["" if pd.isna(cell) else str(cell).strip() for cell in row] for row in rows]


def _matlab_variables(path: Path) -> dict[str, Any]:
    from scipy.io import loadmat

    with open(path, "rb") as file:
        try:
            variables = loadmat(file, simplify_cells=True)
        except NotImplementedError as error:
            raise InputError("it is a v7.3 MAT-file; save it in MATLAB with '-v7'") from error
    variables = {name: value for name, value in variables.items() if not name.startswith("__")}
    only = next(iter(variables.values())) if len(variables) == 1 else None
    return only if isinstance(only, dict) else variables


def _from_variables(variables: Mapping[str, Any]) -> Table:
    return Table(list(_variable_columns(variables, "")))


def _variable_columns(variables: Mapping[str, Any], prefix: str) -> Iterator[Column]:
    """Scalars and vectors by name, a matrix `u` as `u1`, `u2`..., a structure's fields as `s.u`."""
    for name, value in variables.items():
        if isinstance(value, dict):
            yield from _variable_columns(value, f"{prefix}{name}.")
        elif not isinstance(value, list):
            array = np.atleast_1d(np.squeeze(value))
            if array.dtype.kind not in "biufcmM" or array.ndim > 2:
                continue
            array = array.astype(array.dtype.newbyteorder("="), copy=False)
            if array.ndim == 1:
                yield _column(prefix + name, array)
            elif min(array.shape) <= limits.LIMITS["channels"]:
                channels = array.T if len(array) >= array.shape[1] else array
                yield from (_column(f"{prefix}{name}{i}", c) for i, c in enumerate(channels, 1))
