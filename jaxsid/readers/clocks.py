"""Which column tells the time of each signal, and in what unit."""

import re
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd

from jaxsid.core.errors import InputError
from jaxsid.readers import dates, tokens
from jaxsid.readers.table import (
    Clock,
    Column,
    Table,
    first_values,
    is_text,
    is_unnamed,
    mostly,
    texts,
    warn,
    without,
)
from jaxsid.readers.tokens import SECONDS_IN
from jaxsid.readers.values import holds_numbers, numbers
from jaxsid.records.channels import name_key

_UNITS = "|".join(SECONDS_IN)
_TIME = re.compile(
    r"((elapsed|sampling|relative|date|unix|epoch|local|utc|posix) ?)?"
    r"(time ?(stamp)?|date(num)?|elapsed|(uhr)?zeit(stempel)?|temps|tiempo)"
    rf"( ?({_UNITS}|utc|local))?"
)
# These may as well be a temperature or a residence time, so the values must agree.
_PERHAPS_TIME = re.compile(
    r"(t|ts|tout)( .*)?|.*(time|date|stamp|epoch|clock|unix).*"
    rf"|.* ts|year|x[- ](axis|value)|{_UNITS}"
)
_COUNTER = re.compile(
    r"[iknx#]|no\.?|nr|id|idx|column1|unnamed.*|(index|sample|row|count|step|scan|record).*"
)
_SAMPLE_TIME = re.compile(r"ts|dt|sampl(e|ing) ?(time|period)")
_SAMPLE_RATE = re.compile(r"fs|sampl(e|ing) ?(rate|freq(uency)?)")
_COMPACT_DATE = re.compile(r"(19|20)\d\d[01]\d[0-3]\d([0-2]\d[0-5]\d([0-5]\d)?)?")
# Digits with a time of day among them, in a spelling that may be beyond us.
_SOME_STAMP = re.compile(r"\D{0,12}\d.{0,30}\d:\d\d.{0,30}|\d{4}-W\d\d.*")
# Days since 1900 in a spreadsheet, and since the year 0 in MATLAB, from 1987 to 2050.
_SERIAL_DAYS = (32_000, 55_000), (725_960, 748_960)
_UNIX_SECONDS = 9e8, 2.2e9


@lru_cache(maxsize=2**16)
def _key(name: str) -> str:
    return name_key(re.sub(r"[_/]", " ", tokens.split_unit(name)[0]))


def is_time_name(name: str) -> bool:
    return bool(_TIME.fullmatch(_key(name))) or tokens.split_unit(name)[0] == "t"


def _is_named(column: Column) -> bool:
    return is_time_name(column.own_name)


def _is_perhaps_named(column: Column) -> bool:
    return bool(_PERHAPS_TIME.fullmatch(_key(column.own_name))) or _is_named(column)


def is_dated(column: Column) -> bool:
    kind = column.values.dtype.kind
    if kind in "iu" and _is_perhaps_named(column) and mostly(column, _COMPACT_DATE):
        return "date" in _key(column.name) or column.values.max() > 1e11
    return kind in "mM" or (is_text(column) and mostly(column, tokens.MOMENT))


def is_bookkeeping(column: Column, table: Table) -> bool:
    """Whether the column tells the time or counts rows."""
    if column.is_key or _is_named(column) or is_dated(column) or _is_epoch(column, table):
        return True
    likely = _is_perhaps_named(column) or _COUNTER.fullmatch(_key(column.own_name))
    return bool(likely) and (rises(column, table) or _runs_backwards(column, table))


def _first_numbers(column: Column, table: Table) -> np.ndarray:
    try:
        values = numbers(replace(column, values=first_values(column, 1000)), table)
    except InputError:
        return np.empty(0)
    return values[~np.isnan(values)]


def rises(column: Column, table: Table) -> bool:
    """Whether the column mostly climbs in equal steps, as time does and signals seldom do."""
    return _is_steady(np.diff(_first_numbers(column, table)))


def _is_steady(steps: np.ndarray) -> bool:
    step = np.median(steps) if len(steps) > 2 else 0
    return bool(step > 0 and np.mean(np.abs(steps - step) < 0.3 * step) >= 0.75)


def is_monotonic(column: Column, table: Table) -> bool:
    steps = np.sign(np.diff(_first_numbers(column, table)))
    return len(steps) > 1 and bool(abs(steps.mean()) > 0.75)


def _is_epoch(column: Column, table: Table) -> bool:
    """Whether its numbers show it to be Unix time or serial days, whatever its name."""
    if column.values.dtype.kind not in "iuf" or len(column.values) < 4:
        return False
    if (first := column.values.iat[0]) is pd.NA or not first > _SERIAL_DAYS[0][0]:
        return False
    values = _first_numbers(column, table)
    if not len(values) or not _epoch_unit(values, _key(column.name)):
        return False
    steps = np.diff(values)
    if _is_perhaps_named(column):
        return bool((steps > 0).any() != (steps < 0).any())
    return _is_steady(steps) or _is_steady(-steps)


def _runs_backwards(column: Column, table: Table) -> bool:
    """Whether it falls evenly, and has a name such as `seconds` that no signal would have."""
    key = _key(column.own_name)
    named = (key in SECONDS_IN and len(key) > 2) or re.search("stamp|epoch|clock", key)
    return bool(named) and _is_steady(-np.diff(_first_numbers(column, table)))


def _epoch_unit(values: np.ndarray, key: str) -> float | None:
    """The seconds in one unit of these times, if they count from a known epoch."""
    for unit in (1, 1e-3, 1e-6, 1e-9):
        if _UNIX_SECONDS[0] < values[0] * unit < _UNIX_SECONDS[1]:
            return unit
    if not any(low < values[0] < high for low, high in _SERIAL_DAYS):
        return None
    if re.search("date|serial|excel", key):
        return 86400
    # Seconds since midnight lie in the same range. Days are round in seconds, and not as written.
    steps = np.diff(np.unique(values))
    if not len(steps):
        return None
    usual = np.quantile(steps, 0.5, method="lower")
    step = steps[np.abs(steps - usual) < 0.3 * usual].mean()
    whole = np.abs((steps * 86400 + 0.5) % 1 - 0.5).max() < 0.02
    in_seconds, as_written = (abs(x / float(f"{x:.2g}") - 1) < 1e-3 for x in (step * 86400, step))
    thousandths = np.abs((steps * 1000 + 0.5) % 1 - 0.5).max() < 0.002
    return 86400 if (whole or in_seconds) and not as_written and not thousandths else None


def _stated_step(column: Column) -> float | None:
    """The step in a `Ts` or `Fs` with a single value, as MATLAB users save beside their signals."""
    key, values = _key(column.own_name), column.values
    is_rate = _SAMPLE_RATE.fullmatch(key)
    if not (is_rate or _SAMPLE_TIME.fullmatch(key)) or values.dtype.kind not in "iuf":
        return None
    if values.nunique() != 1 or not 0 < values.max() < np.inf or (is_rate and values.count() > 1):
        return None
    unit = SECONDS_IN.get(column.unit or tokens.split_unit(column.name)[1], 1.0)
    return 1 / float(values.max()) if is_rate else float(values.max()) * unit


def stated_steps(signals: list[Column], table: Table) -> list[float | None]:
    """Each signal's sample time by its header, or by a `Ts` in its structure or around that."""
    stated = [(c.group, step) for c in table.columns if (step := _stated_step(c))]
    stated.sort(key=lambda pair: -len(pair[0]))
    return [
        signal.step or next((step for at, step in stated if signal.group.startswith(at)), None)
        for signal in signals
    ]


def candidates(table: Table, signals: list[Column]) -> list[Column]:
    """The columns other than `signals` that may tell the time or count the rows."""
    return [
        column
        for column in without(table.columns, signals)
        if not column.is_key and not _stated_step(column)
        if column is table.columns[0]
        or _is_perhaps_named(column)
        or (table.named and is_unnamed(column))
        or re.fullmatch(r"t[\dA-Z].*", column.own_name)
        or column.unit.lower() in SECONDS_IN
        or is_bookkeeping(column, table)
        or (is_text(column) and mostly(column, _SOME_STAMP))
        or _key(column.name) == "month"
        if column.problem or column.values.notna().any()
    ]


def best_clock(columns: list[Column], table: Table, dayfirst: bool | None) -> Clock | None:
    """The best clock among some `candidates`. One that is plainly a clock is read or refused."""
    # A date that never changes is that of the export, or the day that goes with a time of day.
    dated = sorted(filter(is_dated, columns), key=lambda c: (not _is_named(c), _is_constant(c)))
    named = [c for c in columns if _is_named(c) and c not in dated]
    numeric = [c for c in named if holds_numbers(c)]
    if dated and not any(rises(column, table) for column in numeric):
        return clock_of(_joined(dated), table, dayfirst)
    rising = [c for c in columns if rises(c, table)]
    if not numeric and (calendar := _calendar(columns)):
        return clock_of(calendar, table, dayfirst)
    timed = [c for c in rising if _is_perhaps_named(c) or c.unit.lower() in SECONDS_IN]
    epochs = [c for c in columns if _is_epoch(c, table) or _runs_backwards(c, table)]
    stamps = [c for c in columns if is_text(c) and mostly(c, _SOME_STAMP)]
    for column in [c for c in numeric if c in rising] + numeric + epochs + timed + named + stamps:
        if column in stamps and first_values(column, 50).nunique() < 3:
            continue
        return clock_of(column, table, dayfirst)
    for column in rising:
        counts = numbers(column, table)
        steps = np.diff(counts[~np.isnan(counts)])
        steps = steps if steps[-1] else steps[:-1]  # the last row twice
        if steps.min() > 0.7 * np.median(steps):
            return Clock(column, column.values.index, counts, "count")
    return None


def _is_constant(column: Column) -> bool:
    rows = len(column.values)
    return len({str(column.values.iat[row]) for row in (0, rows // 3, rows // 2, -1)}) < 2


def _joined(dated: list[Column]) -> Column:
    """The date and the time of day in one column, if they stand in two."""
    days = [c for c in dated if mostly(c, re.compile(rf"({tokens.DATE}|\d{{8}})( 00:00:00)?"))]
    hours = [c for c in dated if mostly(c, re.compile(rf"(0 days )?{tokens.CLOCK}( [A-Z]+)?"))]
    if not days or not hours:
        return next((c for c in dated if c not in days), dated[0])
    joined = texts(days[0].values).str.removesuffix(" 00:00:00") + " "
    joined += texts(hours[0].values).str.removeprefix("0 days ")
    return Column(hours[0].name, joined.reindex(hours[0].values.index))


def _calendar(columns: list[Column]) -> Column | None:
    """Columns of the year, the month, the day and so on, as one."""
    units = "year", "month", "day", "hour", "minute", "second"
    parts = {_key(c.name): c.values for c in columns if _key(c.name) in units and not is_text(c)}
    if not {"year", "month"} <= parts.keys():
        return None
    moments = pd.to_datetime(pd.DataFrame({"day": 1} | parts), errors="coerce")
    # Without the hour in a column of that name, they may only label the rows.
    return Column("-".join(parts), pd.Series(moments)) if moments.is_unique else None


def clock_of(column: Column, table: Table, dayfirst: bool | None) -> Clock:
    """Times are in seconds if the column is dated or shows its unit, and else as written."""
    values = column.values
    if not column.problem and values.isna().all():
        raise InputError(f"the time column {column.name!r} is empty")
    if not column.problem and (is_dated(column) or (is_text(column) and not holds_numbers(column))):
        return dates.dated_clock(column, dayfirst)
    times, first = numbers(column, table), 0
    unit = SECONDS_IN.get(_unit(column)) or _implied_unit(column, table)
    if values.dtype.kind in "iu" and abs(times[0]) > 2**53 and not values.hasnans:
        # Nanoseconds since 1970 have more digits than a float.
        first = int(values.iloc[0])
        times = (values.astype("int64") - first).to_numpy(dtype=float)
    return Clock(column, values.index, times * unit, origin=first * round(unit * 1e9))


def states_unit(column: Column) -> bool:
    return _unit(column) in SECONDS_IN


def _unit(column: Column) -> str:
    """The unit below the heading, in its brackets, or at its end, as in `timestamp_ms`."""
    ending = re.sub(r"^.*( |time|stamp|elapsed)", "", _key(column.own_name))
    # A column of that name counts within a longer period, or is the user's own unit.
    ending = "" if ending in ("day", "hour") and ending == _key(column.name) else ending
    return (column.unit or tokens.split_unit(column.name)[1] or ending).lower()


def _implied_unit(column: Column, table: Table) -> float:
    values, key = _first_numbers(column, table), _key(column.name)
    unit = _epoch_unit(values, key) if len(values) else None
    if unit == 86400 and not re.search("date|serial|excel", key):
        warn(
            f"{column.name!r} was read as serial dates, in days; "
            "if it is in another unit, add that to its name, as in [s]"
        )
    return unit or 1.0
