"""Columns as they were found in a source, and messages about them."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from jaxsid.core.errors import DataWarning, InputError
from jaxsid.readers import tokens

_prefix = ContextVar("prefix", default="")


class Hints(NamedTuple):
    """What the user said about a source. `expected` knows the names that mark a header."""

    expected: Callable[[str], bool]
    header: int | None = None
    sheet: str | None = None
    decimal: str | None = None
    encoding: str | None = None


class Clock(NamedTuple):
    """The time of some `rows` of a column, counted from `origin`, which is in nanoseconds.

    A count shows gaps but no sample time. Wall time may change for the summer, and a time of day
    wraps at midnight. The rows of a `shuffled` clock may come in any order.
    """

    column: "Column"
    rows: pd.Index
    times: np.ndarray
    kind: Literal["count", "elapsed", "time of day", "wall", "universal"] = "elapsed"
    origin: int = 0
    shuffled: bool = False

    def take(self, positions: Any) -> "Clock":
        return self._replace(rows=self.rows[positions], times=self.times[positions])

    def refuse_step(self, wrong: np.ndarray, problem: str) -> None:
        """Name the row that ends the first step for which `wrong` is true, if there is one."""
        refuse(self.column, pd.Series(wrong, self.rows[1:]), problem)


@dataclass(frozen=True, eq=False)
class Column:
    """`values` is indexed by the row numbers that the user sees, which count from 1."""

    name: str
    values: pd.Series
    unit: str = ""
    group: str = ""  # the structure that holds it, as a prefix such as "run.signals."
    step: float | None = None  # the sample time and the start that a header states
    start: float = 0.0
    clock: Clock | None = None  # its own times, where the source pairs them with its values
    bad: np.ndarray | None = None  # the rows that a quality column marks
    problem: str = ""  # why it cannot be read
    is_key: bool = False  # it tells runs or rows apart, and is no signal

    @property
    def own_name(self) -> str:
        return self.name.removeprefix(self.group)


@dataclass(frozen=True)
class Table:
    """`decimal` is the mark that the user stated, and `usual_decimal` the one the source shows."""

    columns: list[Column]
    named: bool = True
    decimal: str | None = None
    usual_decimal: str = "."
    skipped_rows: list[int] = field(default_factory=list)


def numbered(name: str, values: Any, **others: Any) -> Column:
    """A column whose rows count from 1."""
    series = pd.Series(values, copy=False).set_axis(pd.RangeIndex(1, len(values) + 1))
    return Column(name, series, **others)


@contextmanager
def reporting_on(prefix: str) -> Iterator[None]:
    """Put a source's name before the errors and warnings about it."""
    token = _prefix.set(prefix)
    try:
        # Whatever is too large to compute with is refused where it matters, or is not used.
        with np.errstate(over="ignore", invalid="ignore"):
            yield
    except InputError as error:
        raise InputError(f"{prefix}{error}") from error.__cause__
    except MemoryError:
        raise InputError(f"{prefix}it does not fit in memory; read it in parts") from None
    finally:
        _prefix.reset(token)


def warn(message: str) -> None:
    warnings.warn(_prefix.get() + message, DataWarning, stacklevel=2)


def without(columns: Sequence[Column], taken: Sequence[Column]) -> list[Column]:
    """The columns that are not `taken`, under any name."""
    gone = {id(column.values) for column in taken}
    return [column for column in columns if id(column.values) not in gone]


def is_unnamed(column: Column) -> bool:
    return bool(re.fullmatch(r"column\d+|Unnamed: \d+", column.name))


def is_text(column: Column) -> bool:
    return column.values.dtype.kind == "O"


def texts(values: pd.Series) -> pd.Series:
    """The cells that are not missing, as text without surrounding spaces."""
    text = values.dropna().astype(str).astype(object).str.strip()
    return text.loc[~text.str.lower().isin(tokens.MISSING)]


def first_values(column: Column, count: int) -> pd.Series:
    """The first cells that are not empty. A full column is not searched to its end."""
    first = column.values.iloc[: 4 * count].dropna()
    return (first if len(first) >= count else column.values.dropna()).iloc[:count]


def mostly(column: Column, pattern: re.Pattern[str]) -> bool:
    """Whether most of the column's first cells match, leaving out status words."""
    first = [str(cell).strip() for cell in first_values(column, 50)]
    first = [cell for cell in first if not tokens.is_missing(cell) and not tokens.is_status(cell)]
    return 2 * sum(bool(pattern.fullmatch(cell)) for cell in first) > len(first)


def refuse(column: Column, wrong: pd.Series, problem: str) -> None:
    """Name the first cell at which `wrong` is true, if there is one."""
    if wrong.any():
        row = wrong.idxmax()
        cell = str(column.values.loc[row]).strip()[:60]
        raise InputError(f"row {row}, column {column.name!r}: {cell!r} {problem}")
