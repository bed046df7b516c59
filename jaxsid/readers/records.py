"""The chosen columns as `Data`: checked for rows of totals, and split at the gaps in time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxsid.core.errors import InputError
from jaxsid.readers import alignment, clocks, timing
from jaxsid.readers.ordering import Log, in_order
from jaxsid.readers.table import Clock, Column, Table, is_text, refuse, warn
from jaxsid.readers.values import samples_of
from jaxsid.records import resampling
from jaxsid.records.data import Data
from jaxsid.records.times import SAMPLE_TIME_TOLERANCE, Starts

_TOTAL = r"(?i)\s*(grand |sub)?(totals?|sum|summe|gesamt|mean|average|avg)\b"
# In long steps of an uneven log.
_LONGEST_PAUSE = 20
_KINDS = {"wall": "local dates", "universal": "dates with a zone"}


class _Parts(NamedTuple):
    """A table of samples for each record, which begins its lead after the first instant. `times`
    is there if they are still to be resampled, or to be kept.
    """

    samples: list[np.ndarray]
    step: float | None
    leads: Sequence[float] = ()
    times: list[np.ndarray] | None = None


def to_data(
    table: Table,
    us: list[Column],
    ys: list[Column],
    found: Sequence[Clock | None],
    sample_time: float | None,
    resample: float | None,
    is_plan: bool,
    uneven: bool,
) -> Data:
    """`found` holds each signal's clock, if it has one. A plan keeps an empty last row.

    With `uneven`, the samples keep the times at which they were logged.
    """
    signals = us + ys
    names = [column.name for column in signals]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"the name {twice[0]!r} is taken twice; each channel needs its own")
    _check_labels(table)
    values = [samples_of(column, table) for column in signals]
    stated = clocks.stated_steps(signals, table)
    own = _own_clocks(signals, found, stated, len(us))
    if own:
        logs = [
            _logged(Log(clock, samples[:, None], int(i < len(us))), column)
            for i, (column, clock, samples) in enumerate(zip(signals, own, values, strict=True))
        ]
        logs = in_order(logs, bool(resample))
        if uneven:
            parts = _as_logged(*alignment.as_logged(logs, names))
        else:
            parts = _Parts(*alignment.aligned(logs, names, resample))
        if len(parts.samples) > 1:
            warn(f"breaks in the log make {len(parts.samples)} records")
    else:
        clock = next(filter(None, found), None)
        _check_lengths(signals, clock)
        samples = np.column_stack(values)
        _check_sums(samples, signals[0])
        rows = slice(-1 if clock and not is_plan and _ends_empty(signals, clock) else None)
        log = clock and Log(clock, samples, len(us)).take(rows)
        parts = _by_row(log, resample, uneven) if log else _untimed(samples, table)
    if uneven and parts.times and sample_time:
        raise InputError("the rows have times of their own, so give no sample_time with uneven")
    timed = parts.step if parts.times or not (own and resample) else None
    if timed and sample_time and abs(timed / sample_time - 1) > SAMPLE_TIME_TOLERANCE:
        raise InputError(
            f"the time steps by {timed:g}, not by --sample-time {sample_time:g}; "
            "leave that out, change the rate with --resample, or give --time none"
        )
    step = parts.step or (None if parts.times else next(filter(None, stated), None))
    u, y = ([part[:, at] for part in parts.samples] for at in np.s_[: len(us), len(us) :])
    data = Data(
        u=u if len(u) > 1 else u[0],
        y=y if len(y) > 1 else y[0],
        sample_time=step if sample_time is None or (own and resample) else sample_time,
        time=parts.times if uneven else None,
        inputs=names[: len(us)],
        outputs=names[len(us) :],
        units={column.name: column.unit for column in signals if column.unit},
    )
    data.starts = _starts(own or list(filter(None, found))[:1], parts.leads)
    if resample is None or own:
        return data
    if parts.times:
        return resampling.resample_from(data, parts.times, resample, hold=parts.step is None)
    return resampling.resample(data, resample)


def _starts(found: Sequence[Clock], leads: Sequence[float]) -> Starts | None:
    """From the earliest time as written, so wall time is that of the log's first day."""
    stamps = [c.origin / 1e9 + float(np.fmin.reduce(c.times, initial=np.inf)) for c in found]
    if not leads or not stamps or found[0].kind in ("count", "time of day"):
        return None
    unit = "s" * (found[0].kind != "elapsed" or clocks.states_unit(found[0].column))
    return Starts(tuple(min(stamps) + lead for lead in leads), found[0].kind, unit)


def _logged(log: Log, column: Column) -> Log:
    """The rows that say something of a signal. In a long table, an empty value says it is lost."""
    return log if log.clock.shuffled else log.take(column.values.notna().to_numpy())


def _own_clocks(
    signals: list[Column], found: Sequence[Clock | None], stated: list[float | None], inputs: int
) -> list[Clock]:
    """A clock for each signal if they cannot be paired by row, and else none."""
    timed = [clock for clock in found if clock and clock.kind != "count"]
    grids = {(step, column.start) for column, step in zip(signals, stated, strict=True) if step}
    if all(_same(timed[0], clock) for clock in timed) and (timed or len(grids) < 2):
        if not timed or not _logged_apart(signals, inputs, timed[0]):
            return []
        return [timed[0]] * len(signals)
    own = []
    for column, clock, step in zip(signals, found, stated, strict=True):
        rows = column.values.index
        if clock and clock.kind != "count":
            own.append(clock)
        elif step or column.values.isna().all():
            own.append(Clock(column, rows, column.start + (step or 1) * np.arange(len(rows))))
        else:
            raise InputError(f"{column.name!r} has no time, though other signals have their own")
    if len(kinds := {_KINDS.get(clock.kind, "no dates") for clock in timed}) > 1:
        raise InputError(
            f"the signals' times cannot be compared: they have {' or '.join(sorted(kinds))}"
        )
    return own


def _same(one: Clock, other: Clock) -> bool:
    return one is other or (
        one.origin == other.origin and np.array_equal(one.times, other.times, equal_nan=True)
    )


def _logged_apart(signals: list[Column], inputs: int, clock: Clock) -> bool:
    """Whether rows are written when some signal changes, with the other cells left empty."""
    if any(len(column.values) != len(clock.times) for column in signals):
        return False
    filled = [column.values.notna().to_numpy() for column in signals]
    sparse = [
        column.name
        for column, rows in zip(signals[:inputs], filled, strict=False)
        if 2 * rows.sum() < len(rows) and 2 * np.sum(rows[:-1] & ~rows[1:]) > rows.sum()
    ]
    for name in sparse:
        warn(f"{name!r} is mostly empty, as if logged on change; each value holds until the next")
    if sparse or not any(0 < rows.mean() < 0.75 for rows in filled):
        return bool(sparse)
    return timing.even_step(np.unique(clock.times[~np.isnan(clock.times)])) is None


def _check_lengths(signals: list[Column], clock: Clock | None) -> None:
    sizes = [(column.name, len(column.values)) for column in signals]
    for name, size in sizes + ([(clock.column.name, len(clock.times))] if clock else []):
        if size != sizes[0][1]:
            raise InputError(f"{sizes[0][0]!r} has {sizes[0][1]} samples and {name!r} has {size}")


def _untimed(samples: np.ndarray, table: Table) -> _Parts:
    if blank := table.skipped_rows:
        warn(
            f"{len(blank)} blank row(s) skipped, from row {blank[0]}; "
            "if they stand for lost samples or a new experiment, write NaN in their cells"
        )
    return _Parts([samples], None)


def _as_logged(times: np.ndarray, samples: np.ndarray) -> _Parts:
    """Only a pause far longer than the log's own is a break, after which nothing is known."""
    steps = np.diff(times)
    breaks = np.flatnonzero(steps > _LONGEST_PAUSE * timing.long_step(steps)) + 1
    parts = np.split(times, breaks)
    return _Parts(np.split(samples, breaks), None, [float(p[0] - times[0]) for p in parts], parts)


def _by_row(log: Log, resample: float | None, uneven: bool) -> _Parts:
    ((clock, samples, _),) = in_order([log], bool(resample))
    is_count = clock.kind == "count"
    if uneven and not is_count and len(samples) > 1:
        parts = _as_logged(clock.times, samples)
        if len(parts.samples) > 1:
            warn(f"breaks in {clock.column.name!r} make {len(parts.samples)} records")
        return parts
    step, breaks = timing.sampling(clock, None if is_count else resample)
    if len(breaks):
        row = clock.rows[breaks[0]]
        warn(f"gaps in {clock.column.name!r}, from row {row}, make {len(breaks) + 1} records")
    if is_count:
        return _Parts(np.split(samples, breaks), None)
    times = np.split(clock.times, breaks)
    leads = [float(part[0] - clock.times[0]) for part in times if len(part)]
    return _Parts(np.split(samples, breaks), step, leads, times)


def _ends_empty(signals: list[Column], clock: Clock) -> bool:
    """Whether the last row alone has a time and nothing else: the logger stopped within it."""
    if len(clock.times) < 3 or clock.shuffled:
        return False
    last, above = ([pd.isna(c.values.iloc[row]) for c in signals] for row in (-1, -2))
    return all(last) and not any(above)


def _check_labels(table: Table) -> None:
    """A totals row may carry its label in a column that is not read."""
    for column in filter(is_text, table.columns):
        last = column.values.iloc[-50:].astype(str)
        # A word that recurs is a logger's mode, not a label.
        labels = last.str.match(_TOTAL, na=False) & ~last.duplicated(keep=False)
        refuse(column, labels.iloc[1:].iloc[-5:], "marks a totals row; remove it")


def _check_sums(samples: np.ndarray, column: Column) -> None:
    """A totals row with no label shows in its numbers."""
    above, last = samples[:-1], samples[-1]
    if len(above) < 5 or np.isnan(last).all():
        return
    are_sums = all(
        np.isnan(total) or np.isclose(total, np.nansum(channel), rtol=1e-5, atol=0)
        for total, channel in zip(last, above.T, strict=True)
    )
    if are_sums and (np.abs(last) > 2 * np.abs(np.nan_to_num(above)).max(axis=0)).any():
        raise InputError(
            f"row {column.values.index[-1]} holds the totals of the columns; remove it"
        )
