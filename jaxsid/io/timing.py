"""The time column: which one it is, the sample time that it gives, and where it has gaps."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxsid.data import name_key
from jaxsid.errors import InputError
from jaxsid.io import cells
from jaxsid.io.table import Column, Table, holds_numbers, mostly, numbers, refuse, texts, warn

_SECONDS_IN = {
    unit: seconds
    for units, seconds in {
        "ns": 1e-9,
        "us µs μs micros": 1e-6,
        "ms msec millis milliseconds": 1e-3,
        "s sec secs seconds": 1.0,
        "min mins minutes": 60.0,
        "h hr hrs hours": 3600.0,
        "d days": 86400.0,
    }.items()
    for unit in units.split()
}
_TIME = re.compile(
    r"((elapsed|sampling|relative|date) ?)?(time ?(stamp)?|date|elapsed|zeit|temps|tiempo)"
    rf"( ?({'|'.join(_SECONDS_IN)}))?"
)
# These may as well be a temperature or a residence time, so the values must agree.
_PERHAPS_TIME = re.compile(
    rf"(t|ts|tout)( .*)?|.*(time|date|stamp|epoch|clock).*|year|day|hour|{'|'.join(_SECONDS_IN)}"
)
_COUNTER = re.compile(
    r"[ikn#]|no\.?|nr|id|idx|column1|unnamed.*|(index|sample|row|count|step|scan|record).*"
)
_COMPACT_DATE = re.compile(r"(19|20)\d\d[01]\d[0-3]\d")


class Clock(NamedTuple):
    """Each row's time since the first. A counter shows gaps, but has no sample time to give."""

    column: Column
    times: np.ndarray
    is_counter: bool = False


def _key(name: str) -> str:
    return name_key(re.sub(r"[_/]", " ", cells.split_unit(name)[0]))


def is_time_name(name: str) -> bool:
    return bool(_TIME.fullmatch(_key(name))) or cells.split_unit(name)[0] == "t"


def is_dated(column: Column) -> bool:
    kind = column.values.dtype.kind
    if kind in "iu":
        return "date" in _key(column.name) and mostly(column, _COMPACT_DATE)
    return kind in "mM" or (kind not in "bfc" and mostly(column, cells.MOMENT))


def is_bookkeeping(column: Column, table: Table) -> bool:
    """Whether the column tells the time or counts rows."""
    if is_time_name(column.name) or is_dated(column):
        return True
    key = _key(column.name)
    return bool(_PERHAPS_TIME.fullmatch(key) or _COUNTER.fullmatch(key)) and rises(column, table)


def rises(column: Column, table: Table) -> bool:
    """Whether the column mostly climbs in equal steps, as time does and signals seldom do."""
    try:
        values = numbers(Column(column.name, column.values.iloc[:1000]), table)
    except InputError:
        return False
    steps = np.diff(values[~np.isnan(values)])
    step = np.median(steps) if len(steps) > 2 else 0
    return bool(step > 0 and np.mean(np.abs(steps - step) < 0.3 * step) >= 0.75)


def find_clock(table: Table, free: list[Column], dayfirst: bool | None) -> Clock | None:
    """The best clock among the columns that are not signals."""
    free = [column for column in free if column.values.notna().any()]
    dated = [c for c in free if is_dated(c)]
    named = [c for c in free if is_time_name(c.name) and holds_numbers(c) and c not in dated]
    if dated and not any(rises(column, table) for column in named):
        days = [c for c in dated if mostly(c, re.compile(rf"{cells.DATE}( 00:00:00)?"))]
        hours = [c for c in dated if mostly(c, re.compile(cells.CLOCK))]
        if days and hours:
            joined = texts(days[0].values).str.removesuffix(" 00:00:00") + " "
            joined = (joined + texts(hours[0].values)).reindex(hours[0].values.index)
            return clock_of(Column(hours[0].name, joined), table, dayfirst)
        return clock_of(next((c for c in dated if c not in days), dated[0]), table, dayfirst)
    likely = [c for c in free if c is table.columns[0] or is_bookkeeping(c, table)]
    rising = [column for column in likely if rises(column, table)]
    timed = [c for c in rising if is_time_name(c.name) or _PERHAPS_TIME.fullmatch(_key(c.name))]
    if choice := [c for c in named if c in rising] + named + timed:
        return clock_of(choice[0], table, dayfirst)
    for column in rising:
        counts = numbers(column, table)
        steps = np.diff(counts[~np.isnan(counts)])
        if steps.min() > 0.7 * np.median(steps):
            return Clock(column, counts, is_counter=True)
    return None


def clock_of(column: Column, table: Table, dayfirst: bool | None) -> Clock:
    """Times are in seconds if the column is dated or states its unit, and else as written."""
    values = column.values
    if values.isna().all():
        raise InputError(f"the time column {column.name!r} is empty")
    if values.dtype.kind in "mM":
        return Clock(column, _since_first(values))
    if is_dated(column):
        return Clock(column, _dated_seconds(column, dayfirst))
    times, key = numbers(column, table), _key(column.name)
    if values.dtype.kind in "iu" and abs(times[0]) > 2**53 and not values.hasnans:
        # Nanoseconds since 1970 have more digits than a float.
        times = (values.astype("int64") - int(values.iloc[0])).to_numpy(dtype=float)
    unit = column.unit or cells.split_unit(column.name)[1] or re.sub(r"^t |^.*time ?", "", key)
    if unit.lower() not in _SECONDS_IN and _like_serial_dates(times[:100]):
        warn(
            f"{column.name!r} looks like a spreadsheet's dates, so the sample time is in days; "
            "for seconds, format it as dates or add [d] to its name"
        )
    return Clock(column, times * _SECONDS_IN.get(unit.lower(), 1.0))


def _like_serial_dates(times: np.ndarray) -> bool:
    """Days since 1900, in steps that are whole seconds but no round fraction of a day."""
    if len(times) < 2 or not 32_000 < times[0] < 55_000:
        return False
    step = np.median(np.diff(times))
    seconds, thousandths = (abs(x - np.round(x)) for x in (step * 86400, step * 1000))
    return bool(seconds < 0.02 and thousandths > 0.002)


def _since_first(moments: pd.Series) -> np.ndarray:
    elapsed = moments - moments.loc[moments.first_valid_index()]
    return (elapsed / pd.Timedelta(seconds=1)).to_numpy(dtype=float, na_value=np.nan)


def _dated_seconds(column: Column, dayfirst: bool | None) -> np.ndarray:
    if mostly(column, re.compile(r"\d{4}-.*|\d{8}")):
        # The common case, at the speed of pandas's own parser.
        moments = pd.to_datetime(
            column.values.astype(str), format="ISO8601", errors="coerce", utc=True
        )
        if moments.count() == column.values.count():
            return _since_first(moments)
    text = texts(column.values).str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    refuse(column, ~text.str.fullmatch(cells.MOMENT.pattern), "is not a date or a time")
    if mostly(column, re.compile(cells.CLOCK)):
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
            "the day or the month; give --dayfirst or --no-dayfirst"
        )
    return first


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


def sampling(clock: Clock, resample: float | None) -> tuple[float | None, np.ndarray]:
    """The sample time, and the positions at which a gap starts a new record.

    Uneven time is an error, unless it will be resampled; it then has no sample time.
    """
    steps = np.diff(clock.times)
    if not len(steps):
        return None, np.array([], int)

    def refuse_step(wrong: np.ndarray, problem: str) -> None:
        refuse(clock.column, pd.Series(wrong, clock.column.values.index[1:]), problem)

    ignore = "or ignore the time column with --time none"
    refuse_step(
        steps < 0, f"is earlier than the row above; sort the rows or split the file, {ignore}"
    )
    refuse_step(steps == 0, f"repeats the time of the row above; remove the row, {ignore}")
    usual = float(np.quantile(steps, 0.5, method="lower"))
    gaps = steps > 1.5 * usual
    uneven = _uneven(steps / usual, gaps)
    if uneven.any() and resample:
        return None, np.flatnonzero(steps > 5 * max(usual, resample)) + 1
    advice = f"resample with --resample {usual:.3g}, {ignore}"
    refuse_step(uneven, f"makes the time uneven, where the usual step is {usual:.6g}; {advice}")
    return _rounded_mean(steps[~gaps], int(gaps.sum()) + 1), np.flatnonzero(gaps) + 1


def _uneven(steps: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Which steps, relative to the usual one, are neither jitter nor an occasional gap."""
    off = np.abs(steps - 1) > 0.3
    if off.sum() > max(2, len(steps) / 4):
        return off
    # Jitter averages out over a few samples; a change of rate does not.
    window = 20
    total = np.cumsum(np.where(gaps, 0.0, steps - 1))
    drifts = np.zeros(len(steps), bool)
    drifts[:-window] = np.abs(total[window:] - total[:-window]) > 0.15 * window
    run = np.cumsum(gaps)
    drifts[1:-4] |= run[5:] - run[:-5] == 5
    return drifts | (steps < 0.5)


def _rounded_mean(steps: np.ndarray, records: int) -> float:
    """The mean step, with no more digits than the jitter at the ends of the records leaves."""
    mean = float(steps.mean())
    doubt = max(float(np.ptp(steps)) * records / len(steps), 1e-13 * mean)
    roundings = (float(f"{mean:.{digits}g}") for digits in range(1, 18))
    return next(value for value in roundings if abs(value - mean) <= min(doubt, 0.005 * mean))
