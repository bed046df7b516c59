"""Dates and times of day as seconds."""

import re

import numpy as np
import pandas as pd

from jaxsid.core.errors import InputError
from jaxsid.readers import tokens
from jaxsid.readers.table import Column, mostly, refuse, texts


def seconds_since_first(column: Column, dayfirst: bool | None) -> np.ndarray:
    """Each row's time in seconds from the first row's, or NaN where its cell is empty."""
    if column.values.dtype.kind in "mM":
        return _since_first(column.values)
    if mostly(column, re.compile(r"\d{4}-.*|\d{8}")):
        # The common case, at the speed of pandas's own parser.
        moments = pd.to_datetime(
            column.values.astype(str), format="ISO8601", errors="coerce", utc=True
        )
        if moments.count() == column.values.count():
            return _since_first(moments)
    text = texts(column.values).str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    refuse(column, ~text.str.fullmatch(tokens.MOMENT.pattern), "is not a date or a time")
    if mostly(column, re.compile(tokens.CLOCK)):
        readings = [_times_of_day(text)]
    elif re.match(r"\d\d?[-/.]\d", text.iloc[0]):
        orders = [True, False] if dayfirst is None else [dayfirst]
        readings = [_dates(_year_first(text, order)) for order in orders]
    else:
        readings = [_dates(text)]
    fewest = min(reading.isna().sum() for reading in readings)
    readings = [reading for reading in readings if reading.isna().sum() == fewest]
    refuse(column, readings[0].isna(), "is not a valid date or time")
    first, *others = (_since_first(reading.reindex(column.values.index)) for reading in readings)
    if others and not np.array_equal(first, others[0], equal_nan=True):
        raise InputError(
            f"row {text.index[0]}, column {column.name!r}: {text.iloc[0]!r} may start with "
            "the day or the month; give --dayfirst or --monthfirst"
        )
    return first


def _since_first(moments: pd.Series) -> np.ndarray:
    elapsed = moments - moments.loc[moments.first_valid_index()]
    return (elapsed / pd.Timedelta(seconds=1)).to_numpy(dtype=float, na_value=np.nan)


def _year_first(text: pd.Series, dayfirst: bool) -> pd.Series:
    """01/02/24 as 2024-02-01 or 2024-01-02, so that no parser swaps day and month row by row."""
    parts = text.str.extract(r"^(\d\d?)[-/.](\d\d?)[-/.](\d+)(.*)")
    day, month = (parts[0], parts[1]) if dayfirst else (parts[1], parts[0])
    year = parts[2].str.replace(r"^([0-6]\d)$", r"20\1", regex=True)
    year = year.str.replace(r"^(\d\d)$", r"19\1", regex=True)
    return (year + "-" + month + "-" + day + parts[3]).where(month.astype(float) <= 12)


def _dates(text: pd.Series) -> pd.Series:
    has_words = text.iloc[:50].str.contains(r"[A-Za-z]{2}|,", na=False).any()
    return pd.to_datetime(
        text, format="mixed" if has_words else "ISO8601", errors="coerce", utc=True
    )


def _times_of_day(text: pd.Series) -> pd.Series:
    if text.iloc[0][-1] in "Mm":
        moments = _dates("2000-01-01 " + text)
    else:
        text = text.str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
        text = text.str.replace(r"^(\d+:\d\d\.\d+)$", r"0:\1", regex=True)
        moments = pd.to_timedelta(text, errors="coerce")
    midnights = (moments.diff() < pd.Timedelta(hours=-12)).cumsum()
    return moments + pd.to_timedelta(midnights, unit="D")
