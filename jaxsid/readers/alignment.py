"""Signals that each have their own times, on one grid: inputs hold, and outputs stay missing."""

import numpy as np

from jaxsid.core.errors import InputError
from jaxsid.readers import timing
from jaxsid.readers.ordering import Log
from jaxsid.records import resampling
from jaxsid.records.resampling import JITTER, LONGEST_STEP


class _Tag:
    """One signal. `step` is None unless it was logged at an even rate."""

    def __init__(self, log: Log, origin: int) -> None:
        self.times = log.clock.times + (log.clock.origin - origin) / 1e9
        self.values, self.is_input = log.samples[:, 0], bool(log.inputs)
        self.step = timing.even_step(self.times)
        self.usual = float(np.median(np.diff(self.times))) if len(self.times) > 1 else np.inf
        self.repeats = np.sum(self.values[1:] == self.values[:-1]) > len(self.values) / 10

    def at(self, new: np.ndarray, step: float) -> np.ndarray:
        first, last = np.searchsorted(self.times, [new[0] - step / 2, new[-1] + step / 2])
        rows = slice(max(first - self.is_input, 0), last + 1)
        times, values = self.times[rows], self.values[rows]
        if not self.is_input or not len(times):
            present = ~np.isnan(values) & (times < new[-1] + step)
            return resampling.sparse_at(new, step, times[present], values[present])
        # An input that is polled, and not logged on change, is unknown once its rows stop.
        polled = self.step if self.step and (self.repeats or self.step < 1.5 * step) else None
        early = JITTER * min(polled, step) if polled else 1e-6 * step
        latest = np.searchsorted(times, new + early, "right") - 1
        result = values[latest]
        if polled and polled < (1 - JITTER) * step:
            result = resampling.dense_at(new, step, times, values[:, None], hold=True)[:, 0]
        stale = new - times[latest] > (LONGEST_STEP * polled if polled else np.inf)
        # Without a repeated value, a gap between two rows may as well be a time without change.
        stale &= self.repeats | (new > self.times[-1])
        return np.where((latest < 0) | stale, np.nan, result)


def aligned(
    logs: list[Log], names: list[str], step: float | None
) -> tuple[list[np.ndarray], float, list[float]]:
    """A table of samples for each stretch without a break, their sample time, and how long after
    the first instant each begins.
    """
    tags = _tags(logs, names)
    step = _finest_step(tags, names) if step is None else step
    outputs = [tag for tag in tags if not tag.is_input and len(tag.times)] or tags
    ordinary = min(timing.long_step(np.diff(tag.times)) for tag in outputs)
    instants = np.sort(np.concatenate([tag.times for tag in tags]), kind="stable")
    breaks = np.flatnonzero(np.diff(instants) > LONGEST_STEP * max(step, ordinary)) + 1
    starts, ends = instants[np.r_[0, breaks]], instants[np.r_[breaks - 1, -1]]
    resampling.check_grid(list(ends - starts), step, len(tags), max(len(t.times) for t in tags))
    # The grid follows a signal that is logged at its rate, and an output before an input.
    even = [tag for tag in tags if tag.step]
    anchor = min(even, key=lambda t: (max(round(t.usual / step), 1), t.is_input), default=None)
    parts, leads, slack = [], [], JITTER * min(step, *(tag.usual for tag in outputs))
    for start, end in zip(starts, ends, strict=True):
        if anchor and (row := np.searchsorted(anchor.times, start)) < len(anchor.times):
            lead = anchor.times[row] - start
            start += lead - np.floor(lead / step + JITTER) * step if lead <= end - start else 0
        new = resampling.grid(start, max(start, end + slack), step)
        parts.append(np.column_stack([tag.at(new, step) for tag in tags]))
        leads.append(float(start - instants[0]))
    # A stretch without outputs is an input's last change before the export began, or the like.
    inputs = sum(tag.is_input for tag in tags)
    kept = [i for i, part in enumerate(parts) if not np.isnan(part[:, inputs:]).all()]
    kept = kept or range(len(parts))
    return [parts[i] for i in kept], step, [leads[i] for i in kept]


def as_logged(logs: list[Log], names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Every instant at which some signal was logged, and the table of samples at those."""
    tags = _tags(logs, names)
    instants = np.unique(np.concatenate([tag.times for tag in tags]))
    samples = np.full((len(instants), len(tags)), np.nan)
    for column, tag in zip(samples.T, tags, strict=True):
        if tag.is_input:
            column[:] = np.append(np.nan, tag.values)[np.searchsorted(tag.times, instants, "right")]
        else:
            column[np.searchsorted(instants, tag.times)] = tag.values
    return instants, samples


def _tags(logs: list[Log], names: list[str]) -> list[_Tag]:
    tags = [_Tag(log, logs[0].clock.origin) for log in logs]
    if not any(len(tag.times) for tag in tags):
        raise InputError(f"column {names[0]!r} holds no samples")
    if logs[0].clock.kind == "time of day":
        _on_one_day(tags)
    return tags


def _on_one_day(tags: list[_Tag]) -> None:
    """Times of day do not say which tags start after midnight. They start close to the fullest."""
    start = max(tags, key=lambda tag: len(tag.times)).times[0]
    for tag in tags:
        if len(tag.times):
            tag.times = tag.times - 86400 * np.floor((tag.times[0] - start) / 86400 + 0.25)


def _finest_step(tags: list[_Tag], names: list[str]) -> float:
    """The step of the fastest signal that has one, provided that no output is faster."""
    step = min((tag.step for tag in tags if tag.step and len(tag.times) > 2), default=np.inf)
    fastest = min((tag for tag in tags if not tag.is_input), key=lambda tag: tag.usual)
    if fastest.step and fastest.step < (1 + JITTER) * step:
        return fastest.step
    if step <= (1 + JITTER) * fastest.usual and step < np.inf:
        return step
    example = f", such as {fastest.usual:.3g}" if fastest.usual < np.inf else ""
    raise InputError(
        f"the signals have their own times, and those of {names[tags.index(fastest)]!r} are "
        f"uneven; give the sample time with --resample{example}{timing.KEEP}"
    )
