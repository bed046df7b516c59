"""The time column: which one it is, the sample time that it gives, and where it has gaps."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxsid.core.errors import InputError
from jaxsid.readers import dates, tokens
from jaxsid.readers.table import (
    Column,
    Table,
    holds_numbers,
    mostly,
    numbers,
    refuse,
    texts,
    warn,
    without,
)
from jaxsid.records.data import name_key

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
_SAMPLE_TIME = re.compile(r"ts|dt|sampl(e|ing)[ _]?(time|period)")
_COMPACT_DATE = re.compile(r"(19|20)\d\d[01]\d[0-3]\d")


class Clock(NamedTuple):
    """Each row's time since the first. A counter shows gaps, but has no sample time to give."""

    column: Column
    times: np.ndarray
    is_counter: bool = False


def _key(name: str) -> str:
    return name_key(re.sub(r"[_/]", " ", tokens.split_unit(name)[0]))


def is_time_name(name: str) -> bool:
    return bool(_TIME.fullmatch(_key(name))) or tokens.split_unit(name)[0] == "t"


def _is_dated(column: Column) -> bool:
    kind = column.values.dtype.kind
    if kind in "iu":
        return "date" in _key(column.name) and mostly(column, _COMPACT_DATE)
    return kind in "mM" or (kind not in "bfc" and mostly(column, tokens.MOMENT))


def is_bookkeeping(column: Column, table: Table) -> bool:
    """Whether the column tells the time or counts rows."""
    if is_time_name(column.name) or _is_dated(column):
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


def stated_sample_time(table: Table) -> float | None:
    return next((float(c.values.max()) for c in table.columns if _states_step(c)), None)


def _states_step(column: Column) -> bool:
    """Whether this is a `Ts` with a single value, as MATLAB users save beside their signals."""
    values = column.values
    if not _SAMPLE_TIME.fullmatch(name_key(column.name)) or values.dtype.kind not in "iuf":
        return False
    return values.nunique() == 1 and bool(values.max() > 0)


def find_clock(table: Table, signals: list[Column], dayfirst: bool | None) -> Clock | None:
    """The best clock among the columns that are not `signals`."""
    rows = len(signals[0].values)
    free = [
        column
        for column in without(table.columns, signals)
        if len(column.values) == rows and column.values.notna().any() and not _states_step(column)
    ]
    dated = [c for c in free if _is_dated(c)]
    named = [c for c in free if is_time_name(c.name) and holds_numbers(c) and c not in dated]
    if dated and not any(rises(column, table) for column in named):
        days = [c for c in dated if mostly(c, re.compile(rf"{tokens.DATE}( 00:00:00)?"))]
        hours = [c for c in dated if mostly(c, re.compile(tokens.CLOCK))]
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
    if _is_dated(column):
        return Clock(column, dates.seconds_since_first(column, dayfirst))
    times, unit = numbers(column, table), _unit(column)
    if values.dtype.kind in "iu" and abs(times[0]) > 2**53 and not values.hasnans:
        # Nanoseconds since 1970 have more digits than a float.
        times = (values.astype("int64") - int(values.iloc[0])).to_numpy(dtype=float)
    if unit not in _SECONDS_IN and _like_serial_dates(times[:100]):
        warn(
            f"{column.name!r} looks like a spreadsheet's dates, so the sample time is in days; "
            "for seconds, format it as dates or add [d] to its name"
        )
    return Clock(column, times * _SECONDS_IN.get(unit, 1.0))


def _unit(column: Column) -> str:
    """The unit below the heading, in its brackets, or at its end, as in `timestamp_ms`."""
    ending = re.sub(r"^.*( |time|stamp|elapsed)", "", _key(column.name))
    return (column.unit or tokens.split_unit(column.name)[1] or ending).lower()


def _like_serial_dates(times: np.ndarray) -> bool:
    """Days since 1900, in steps that are whole seconds but no round fraction of a day."""
    if len(times) < 2 or not 32_000 < times[0] < 55_000:
        return False
    step = np.median(np.diff(times))
    seconds, thousandths = (abs(x - np.round(x)) for x in (step * 86400, step * 1000))
    return bool(seconds < 0.02 and thousandths > 0.002)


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
