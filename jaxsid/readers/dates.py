"""Dates, times of day and durations in text. pandas reads the parts; we say which part is which."""

import re
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd

from jaxsid.core.errors import InputError
from jaxsid.readers import tokens
from jaxsid.readers.table import Clock, Column, first_values, refuse, texts

_ISO = re.compile(
    r"(\d{4}-\d\d(-\d\d)?|\d{8})([T ][\d:]{4,}(\.\d+)?)?(?P<zone>Z| ?[-+]\d\d:?\d\d)?"
)
_COMPACT = re.compile(rf"^(\d{{8}}|{tokens.DATE})[T_ -]?{tokens.COMPACT_CLOCK}(?!\d)")
_PARTS = re.compile(
    r"(?P<before>.*?)(?:(?<!\d)(?P<clock>\d\d?:\d\d(?::\d\d)?(?:[.,:]\d+)?)"
    rf"\s?(?P<half>{tokens.HALF_DAY}(?![A-Z]))? ?(?P<zone>{tokens.ZONE})?(?P<after>(?:[, ].*)?))?$"
)
_DURATION = re.compile(r"-?(\d+ days?,? \+?)?\d+:[\d:.,]+|[-\d.]+ ?[a-zµ]{1,12}|PT?\d.*")
_DAY = re.compile(rf"{tokens.DATE}|\d{{8}}")
_NUMERIC_DAY = re.compile(r"\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d)")
_PAST_THE_HOUR = r":[0-5][0-9]:[0-5][0-9](?:\.[0-9]+)?"
_SUMMER = re.compile(r".+DT|[CEWM]ES[TZ]|BST|IST")
_ADVICE = "write it as in 2024-03-01 13:05:00, name another --time, or give --time none"


def dated_clock(column: Column, dayfirst: bool | None) -> Clock:
    """The clock in a column of dates or durations, typed or in text."""
    values = column.values
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp()
    if values.dtype.kind in "mM":
        return _clock(column, values)
    # A long table repeats each time for every tag, and is quicker read once for each time.
    first = first_values(column, 1).iloc[0]
    is_plain = isinstance(first, str) and (values == first).sum() == 1
    if is_plain and (moments := _iso(values)) is not None:
        return _clock(column, moments)
    codes, distinct = pd.factorize(values)
    cells = pd.Series(distinct.astype(str))
    moments, seconds = _iso(cells), 0.0
    if moments is None:
        hours, seconds = _whole_hours(cells)
        # Each distinct cell goes under the row where it first stands, for the messages.
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
        hours = hours.set_axis(values.index[firsts])
        known = hours.drop_duplicates()
        moments = _moments(column, texts(known), dayfirst).reindex(known.index)
        moments = moments.take(pd.factorize(hours)[0])
    clock = _clock(column, moments.reset_index(drop=True))
    return clock._replace(times=np.append(clock.times + seconds, np.nan)[codes])


def _whole_hours(cells: pd.Series) -> tuple[pd.Series, np.ndarray | float]:
    """The cells at their full hour, and the seconds since. A log has few hours to parse."""
    if found := re.match(rf"(?!-)[^:]*\d({_PAST_THE_HOUR})(?![\d:,.])", cells.iloc[0]):
        start, end = found.span(1)
        past = cells.str[start:end]
        if cells.str.len().nunique() == 1 and past.str.fullmatch(_PAST_THE_HOUR).all():
            minutes, seconds = (
                past.str[at].to_numpy(object).astype(float) for at in np.s_[1:3, 4:]
            )
            return cells.str[:start] + ":00:00" + cells.str[end:], 60 * minutes + seconds
    return cells, 0.0


def _clock(column: Column, moments: pd.Series) -> Clock:
    first = moments.loc[moments.first_valid_index()]
    times = ((moments - first) / pd.Timedelta(seconds=1)).to_numpy(dtype=float, na_value=np.nan)
    if isinstance(first, pd.Timestamp):
        kind = "universal" if first.tz else "wall"
    else:
        kind = "time of day" if moments.max() < pd.Timedelta(days=1) else "elapsed"
    # Python's integers, since nanoseconds overflow 64 bits within three centuries.
    microseconds = int(first.as_unit("us").asm8.astype("int64"))
    return Clock(column, column.values.index, times, kind, 1000 * microseconds)


def _iso(cells: pd.Series) -> pd.Series | None:
    """The common case, at the speed of pandas's own parser."""
    if not (first := _ISO.fullmatch(str(cells.iloc[0]))):
        return None
    moments = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True, cache=False)
    if moments.hasnans:
        return None
    return moments if first["zone"] else moments.dt.tz_localize(None)


def _moments(column: Column, text: pd.Series, dayfirst: bool | None) -> pd.Series:
    if text.empty:
        raise InputError(f"the time column {column.name!r} is empty")
    if _DURATION.fullmatch(text.iloc[0]):
        return _valid(column, _durations(text))
    if not text.iloc[:50].str.contains(":").any():
        text = text.str.replace(
            _COMPACT, lambda m: f"{m[1]} {m[2]}:{m[3]}:{m[4] or '00'}", regex=True
        )
    parts = text.str.extract(_PARTS).fillna("")
    hours = _each_once(parts["clock"].replace("", "0:00"), _durations)
    hours = _valid(column, hours.where(hours <= pd.Timedelta(days=1)))
    if (half := parts["half"].str[:1].str.lower()).ne("").any():
        noon = pd.Timedelta(hours=12)
        hours = hours.where(half == "", hours % noon + noon * (half == "p").astype(int))
    shifts = _zone_offsets(column, parts["zone"])
    if shifts is not None:
        hours = hours - shifts
    days = parts["before"] + parts["after"]
    if not days.any():
        return hours
    days = _each_once(
        days, lambda day: day.str.replace(r"(?: at |[,T_: -]+)$|^[, ]+", "", regex=True)
    )
    days = _each_once(days, lambda day: day.str.replace(r"/\d{4}-.*", "", regex=True))
    refuse(
        column,
        ~_each_once(days, lambda day: day.str.fullmatch(_DAY.pattern)),
        f"is not a date or a time; {_ADVICE}",
    )
    orders = [True, False] if dayfirst is None and _NUMERIC_DAY.search(days.iloc[0]) else [dayfirst]
    readings = [_each_once(days, lambda day, o=order: _days(day, o)) + hours for order in orders]
    moments = _agreed(column, readings, has_hours=parts["clock"].any())
    return moments if shifts is None else moments.dt.tz_localize("UTC")


def _each_once(text: pd.Series, convert: Callable[[pd.Series], pd.Series]) -> pd.Series:
    """A log has few days and at most 86,400 seconds, however many rows."""
    codes, distinct = pd.factorize(text)
    return convert(pd.Series(distinct, dtype=object)).take(codes).set_axis(text.index)


def _valid(column: Column, moments: pd.Series) -> pd.Series:
    refuse(column, moments.isna(), f"is not a valid date or time; {_ADVICE}")
    return moments


def _durations(text: pd.Series) -> pd.Series:
    if not re.fullmatch(r"\d+:\d\d:\d\d(\.\d+)?", text.iloc[0]) or text.str.len().nunique() > 1:
        for spelling, meaning in (
            (r"(:\d\d:\d\d)[,:]|(:\d\d),", r"\1\2."),
            (r"^(\d+:\d\d)$", r"\1:00"),
            (r"^(\d+:\d\d\.\d+)$", r"0:\1"),
        ):
            text = text.str.replace(re.compile(spelling), meaning, regex=True)
    # pandas would take a bare number for nanoseconds.
    text = text.where(text.str.contains("[:A-Za-z]"))
    with warnings.catch_warnings(action="ignore"):  # of units that pandas means to drop
        return pd.Series(pd.to_timedelta(text, errors="coerce"))


def _days(text: pd.Series, dayfirst: bool | None) -> pd.Series:
    if numeric := _NUMERIC_DAY.fullmatch(text.iloc[0].split()[-1]):
        # A fixed format, since a free parser swaps day and month row by row.
        form = ("%d-%m-" if dayfirst else "%m-%d-") + ("%Y" if len(numeric[1]) == 4 else "%y")
        text = text.str.split().str[-1].str.replace("[/.]", "-", regex=True)
    elif re.fullmatch(r"[A-Za-z]{3}-\d\d", text.iloc[0]):
        form = "%b-%y"
    else:
        form = "mixed"
        if re.fullmatch(r"\D+\d\d?", text.iloc[0]):  # no year
            text = text + (" 2000" if text.str.contains("Feb 29").any() else " 2001")
    with warnings.catch_warnings(action="ignore"):
        return pd.to_datetime(text, format=form, errors="coerce", utc=True).dt.tz_localize(None)


def _agreed(column: Column, readings: list[pd.Series], has_hours: bool) -> pd.Series:
    """The one valid reading of day and month, or either if they give the same steps."""
    fewest = min(reading.isna().sum() for reading in readings)
    first, *others = (_valid(column, r) for r in readings if r.isna().sum() == fewest)
    if not others or (first - others[0]).nunique() == 1:
        return first
    # A log that runs through midnight goes on the next day, not in the next month.
    unbroken = [
        r for r in (first, *others) if r.sort_values().diff().max() < pd.Timedelta(hours=12)
    ]
    if has_hours and len(unbroken) == 1:
        return unbroken[0]
    problem = "may start with the day or the month; give --dayfirst or --monthfirst"
    refuse(column, first.notna(), problem)
    return first


def _zone_offsets(column: Column, zones: pd.Series) -> pd.Series | None:
    """How far each row's zone is ahead, or None if no zone or one abbreviation is all there is."""
    names = list(zones.unique())
    written = [re.search(r"([-+])(\d\d??):?(\d\d)?(?!\d|:)", name) for name in names]
    summer = [bool(_SUMMER.fullmatch(name)) for name in names]
    if all(
        match or name in ("Z", "UTC", "GMT") for match, name in zip(written, names, strict=True)
    ):
        minutes = [int(f"{m[1]}1") * (60 * int(m[2]) + int(m[3] or 0)) if m else 0 for m in written]
    elif len(names) == 1:
        return None
    elif sorted(summer) == [False, True] and _are_seasons(*sorted(names, key=len)):
        minutes = [60 * is_summer for is_summer in summer]
    else:
        problem = "is in another time zone than the rows above; export the times in UTC"
        refuse(column, zones != names[0], problem)
        return None
    return pd.to_timedelta(
        zones.map(dict(zip(names, minutes, strict=True))).astype(int), unit="min"
    )


def _are_seasons(one: str, other: str) -> bool:
    """Whether two abbreviations name one place, as CET and CEST, or EST and EDT do."""
    return "GMT" in (one, other) or (
        bool(one) and re.sub("[SD]", "", one) == re.sub("[SD]", "", other)
    )
