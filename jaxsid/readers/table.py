"""Columns as they were found in a source, and their conversion to numbers."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from jaxsid.core.errors import DataWarning, InputError
from jaxsid.readers import tokens

_prefix = ContextVar("prefix", default="")


@dataclass(frozen=True, eq=False)
class Column:
    """`values` is indexed by the row numbers that the user sees, which count from 1."""

    name: str
    values: pd.Series
    unit: str = ""


@dataclass(frozen=True)
class Table:
    """`decimal` is the mark that the user stated, and `usual_decimal` the one the source shows."""

    columns: list[Column]
    named: bool = True
    decimal: str | None = None
    usual_decimal: str = "."
    skipped_rows: list[int] = field(default_factory=list)


@contextmanager
def reporting_on(prefix: str) -> Iterator[None]:
    """Put a source's name before the errors and warnings about it."""
    token = _prefix.set(prefix)
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix}{error}") from error.__cause__
    finally:
        _prefix.reset(token)


def warn(message: str) -> None:
    warnings.warn(_prefix.get() + message, DataWarning, stacklevel=2)


def without(columns: Sequence[Column], taken: Sequence[Column]) -> list[Column]:
    """The columns that are not `taken`, under any name."""
    return [c for c in columns if all(c.values is not other.values for other in taken)]


def texts(values: pd.Series) -> pd.Series:
    """The cells that are not missing, as text without surrounding spaces."""
    text = values.dropna().astype(str).str.strip()
    return text.loc[~text.str.lower().isin(tokens.MISSING)]


def mostly(column: Column, pattern: re.Pattern[str]) -> bool:
    """Whether most of the column's first cells match."""
    first = texts(column.values.dropna().iloc[:50])
    return 2 * sum(bool(pattern.fullmatch(cell)) for cell in first) > len(first)


def holds_numbers(column: Column) -> bool:
    return column.values.dtype.kind == "b" or mostly(column, tokens.NUMBER)


def refuse(column: Column, wrong: pd.Series, problem: str) -> None:
    """Name the first cell at which `wrong` is true, if there is one."""
    if wrong.any():
        row = wrong.idxmax()
        cell = str(column.values.loc[row]).strip()[:60]
        raise InputError(f"row {row}, column {column.name!r}: {cell!r} {problem}")


def numbers(column: Column, table: Table) -> np.ndarray:
    """The column as float64, with NaN for missing samples."""
    values = column.values
    if values.dtype.kind in "cmM":
        raise InputError(f"column {column.name!r} holds {values.dtype}, not real numbers")
    if values.dtype.kind not in "biuf":
        values = _parsed(column, table)
    result = values.to_numpy(dtype=float, na_value=np.nan)
    infinite = pd.Series(np.isinf(result), values.index)
    refuse(column, infinite, "is infinite; empty the cell if the sample is missing")
    return result


def _parsed(column: Column, table: Table) -> pd.Series:
    """The slow way, for a column in which the reader met something other than plain numbers."""
    values = column.values.astype(object)
    parsed = values.map(lambda cell: isinstance(cell, int | float | np.number)).astype(bool)
    text = texts(values.loc[~parsed]).replace({r"(?i)^true$": "1", r"(?i)^false$": "0"}, regex=True)
    stray = ~text.map(tokens.NUMBER.fullmatch).astype(bool)
    refuse(column, stray, "is not a number; correct it, or empty the cell if it is missing")
    try:
        mark = table.decimal or tokens.decimal_mark(text, table.usual_decimal) or "."
    except InputError as error:
        raise InputError(f"column {column.name!r}: {error}") from error
    groups = "[" + tokens.GROUP_MARKS + ".,".replace(mark, "") + "]"
    text = text.str.replace("−", "-").str.replace("[dD]", "e", regex=True)
    whole = rf"[0-9]*|[1-9][0-9]{{0,2}}(?:{groups}[0-9]{{3}})+"
    valid = text.str.fullmatch(rf"(?i)[-+]?(?:(?:{whole})(?:[{mark}][0-9]*)?(?:e.+)?|inf.*)")
    refuse(column, ~valid, f"is not a number with the decimal mark {mark!r} (see --decimal)")
    plain = text.str.replace(groups, "", regex=True).str.replace(",", ".")
    result = values.where(parsed).astype(float)
    # NumPy rounds correctly; pandas.to_numeric does not always.
    result.loc[plain.index] = plain.to_numpy(dtype=object).astype(float)
    return result
