"""Rows in the order of time: midnight, newest first, summer time, and an instant logged twice."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxsid.core.errors import InputError
from jaxsid.readers.table import Clock, warn

IGNORE = "or ignore the time column with --time none"
_DAY, _HOUR = 86400, 3600
# One zone for each of the common rules of summer time.
_ZONES = (
    "Europe/Berlin",
    "Europe/London",
    "Europe/Helsinki",
    "America/New_York",
    "America/Santiago",
    "Australia/Sydney",
    "Pacific/Auckland",
)


class Log(NamedTuple):
    """Samples on one clock. The first `inputs` channels are inputs."""

    clock: Clock
    samples: np.ndarray
    inputs: int

    def take(self, positions: Any) -> "Log":
        return Log(self.clock.take(positions), self.samples[positions], self.inputs)

    def at(self, times: np.ndarray) -> "Log":
        return self._replace(clock=self.clock._replace(times=times))


def in_order(logs: list[Log], lenient: bool) -> list[Log]:
    """The logs with times that rise. If `lenient`, an instant may have rows that disagree."""
    logs = _without_summer_time([_oldest_first(_without_untimed_rows(log)) for log in logs])
    logs = [_sorted(log) if log.clock.shuffled else log for log in logs]
    for log in logs:
        problem = f"is earlier than the row above; sort the rows or split the file, {IGNORE}"
        log.clock.refuse_step(np.diff(log.clock.times) < 0, problem)
    return [_without_repeats(log, lenient) for log in logs]


def _without_untimed_rows(log: Log) -> Log:
    """Empty rows go, since the time tells whether a sample was lost there."""
    untimed = np.isnan(log.clock.times)
    if not untimed.any():
        return log
    if len(rows := log.clock.rows[untimed & ~np.isnan(log.samples).all(axis=1)]):
        raise InputError(
            f"row {rows[0]}, column {log.clock.column.name!r} is empty; "
            f"fill it in or remove the row, {IGNORE}"
        )
    return log.take(~untimed)


def _sorted(log: Log) -> Log:
    times = log.clock.times
    return log.take(np.argsort(times, kind="stable")) if (np.diff(times) < 0).any() else log


def _oldest_first(log: Log) -> Log:
    steps = np.diff(log.clock.times)
    if 2 * np.sum(steps < 0) > np.sum(steps != 0):
        log = log.take(slice(None, None, -1))
        steps = np.diff(log.clock.times)
    if log.clock.kind == "time of day":
        return log.at(log.clock.times + _DAY * np.cumsum(np.r_[False, steps < -_DAY / 2]))
    # Rows in no order at all say nothing of summer time.
    return _sorted(log) if log.clock.shuffled and np.sum(steps < 0) > 2 + len(steps) / 100 else log


def _without_summer_time(logs: list[Log]) -> list[Log]:
    """Wall time as elapsed time, if it skips or repeats the very hour that some zone does."""
    walls = [log.clock for log in logs if log.clock.kind == "wall" and len(log.clock.times) > 2]
    is_modern = all(np.all(np.abs(c.origin / 1e9 + c.times) < 2**32) for c in walls)
    if not is_modern or not any(map(_jumps_an_hour, walls)):
        return logs
    faults = sum(_faults(clock.times) for clock in walls)
    for zone in _ZONES:
        shifted = [_universal(clock, zone) for clock in walls]
        if not any(np.isnan(t).any() for t in shifted) and sum(map(_faults, shifted)) < faults:
            warn(f"the times follow a change of daylight saving time, as in {zone}")
            return [
                log.at(_universal(log.clock, zone)) if log.clock.kind == "wall" else log
                for log in logs
            ]
    return logs


def _jumps_an_hour(clock: Clock) -> bool:
    steps = np.diff(clock.times)
    usual = np.median(steps)
    back = (steps < 0) & (steps >= -_HOUR)
    return bool(np.any(back | (np.abs(np.abs(steps - usual) - _HOUR) < 0.3 * min(usual, _HOUR))))


def _faults(times: np.ndarray) -> int:
    steps = np.diff(times)
    usual = np.median(steps)
    return int(np.sum(np.abs(steps - usual) > 0.3 * min(usual, _HOUR)) + 2 * np.sum(steps < 0))


def _universal(clock: Clock, zone: str) -> np.ndarray:
    """The times without the zone's offset, or NaN in an hour that the zone skips."""
    seconds = np.floor(clock.origin / 1e9 + clock.times).astype("int64")
    wall = pd.DatetimeIndex(seconds.astype("datetime64[s]"))
    repeated = wall.tz_localize(zone, ambiguous="NaT", nonexistent="shift_forward").isna()
    steps = np.diff(clock.times, prepend=-np.inf)
    hourly = len(steps) > 1 and np.median(steps[1:]) > _HOUR / 2
    # In the hour that comes twice, the rows from a step back on are the second pass.
    turns = repeated & ((steps < 0) | ((steps == 0) & hourly))
    second_pass = pd.Series(turns).groupby(seconds // _DAY).cummax().to_numpy()
    local = wall.tz_localize(zone, ambiguous=~second_pass, nonexistent="NaT")
    return clock.times - np.asarray((wall - local.tz_convert(None)) / pd.Timedelta(seconds=1))


def _without_repeats(log: Log, lenient: bool) -> Log:
    """The later row stands for an instant that was logged before and after a step."""
    repeats = np.diff(log.clock.times) == 0
    if not repeats.any():
        return log
    first = np.flatnonzero(repeats)
    above, before, after = (log.samples[np.maximum(first + shift, 0)] for shift in (-1, 0, 1))
    differs = np.abs(after - before) > 0
    stepped = (differs & (before == above))[:, : log.inputs].any(axis=1)
    clash = np.zeros(len(repeats), bool)
    clash[first] = differs[:, log.inputs :].any(axis=1) & ~stepped
    if clash.sum() > max(2, len(clash) / 4):
        advice = f"give one row to each instant, name a long table's --tag column, {IGNORE}"
        log.clock.refuse_step(clash, f"repeats the time of the row above, as many do; {advice}")
    if not lenient and not log.clock.shuffled:
        advice = f"remove a row, keep the later one with --resample, {IGNORE}"
        log.clock.refuse_step(
            clash, f"repeats the time of the row above, with other outputs; {advice}"
        )
    if len(changed := first[differs.any(axis=1)]):
        warn(
            f"{len(changed)} instant(s) are logged twice, from row {log.clock.rows[changed[0]]}; "
            "the later values were taken"
        )
    last = pd.DataFrame(log.samples).groupby(np.cumsum(np.r_[False, ~repeats])).last()
    return Log(log.clock.take(np.r_[~repeats, True]), last.to_numpy(dtype=float), log.inputs)
