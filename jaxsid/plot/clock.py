"""A time axis on which records lie end to end, and each is labelled by its own clock."""

import datetime
import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import Formatter, Locator, MaxNLocator

from jaxsid.plot.axes import time_label
from jaxsid.records.data import Data
from jaxsid.records.times import Starts

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_ROUND_TIMES = np.concatenate(
    [
        np.outer([1, _MINUTE], [1, 2, 5, 10, 15, 30]).ravel(),
        _HOUR * np.array([1, 2, 3, 6, 12]),
        _DAY * np.array([1, 2, 7, 14, 28, 56, 91, 182, 365, 730, 1826, 3652, 18262]),
    ]
)
# A clock that counts from further back than this has labels too long to read.
_MOST_DIGITS = 1e7
_EPOCH = datetime.datetime(1970, 1, 1)


def edges(data: Data) -> np.ndarray:
    """Where on the axis each record begins, and where one more would."""
    spans = [own[-1] for own in data.elapsed()]
    step = data.sample_time or sum(spans) / max(len(data) - len(spans), 1) or 1
    return np.cumsum([0, *np.add(spans, 2 * step)])


def places(data: Data) -> np.ndarray:
    """Each sample's place on the axis, with one more after each record, for the gap."""
    pairs = zip(data.elapsed(), pairwise(edges(data)), strict=True)
    return np.concatenate(
        [np.append(first + own, (first + own[-1] + end) / 2) for own, (first, end) in pairs]
    )


def show_clock(axes: Axes, data: Data) -> str:
    """Label an axis that counts the records' time from 0. Returns what the axis shows."""
    starts, timed = data.starts, data.sample_time or data.uneven
    if not (starts and timed):
        return time_label(timed)
    dated = starts.kind != "elapsed"
    if not dated and max(map(abs, starts.times)) > _MOST_DIGITS:
        starts = starts._replace(times=tuple(np.subtract(starts.times, min(starts.times))))
    clock = _Clock(starts, edges(data))
    axes.xaxis.set_major_locator(clock)
    axes.xaxis.set_major_formatter(_Labels(clock))
    unit = "UTC" * (starts.kind == "universal") if dated else starts.unit
    return f"time [{unit}]" if unit else "time"


class _Clock(Locator):
    """Ticks at round times. Record i lies from `edges[i]` to `edges[i + 1]` on the axis."""

    def __init__(self, starts: Starts, edges: np.ndarray) -> None:
        self.edges, self.shifts = edges, np.array(starts.times) - edges[:-1]
        self.dated, self.step = starts.kind != "elapsed", 1.0

    def time_at(self, place: float) -> float:
        return place + self.shifts[np.searchsorted(self.edges[1:-1], place, "right")]

    def __call__(self) -> Sequence[float]:
        assert self.axis is not None
        low, high = sorted(self.axis.get_view_interval())
        room = max(self.axis.get_tick_space() // 2, 2)
        wanted = (high - low) / room
        if self.dated and 0.5 < wanted <= _ROUND_TIMES[-1]:
            self.step = float(_ROUND_TIMES[np.searchsorted(_ROUND_TIMES, wanted)])
        else:
            self.step = np.diff(MaxNLocator(room, steps=[1, 2, 5, 10]).tick_values(low, high))[0]
        ticks: list[float] = []
        for first, end, shift in zip(self.edges, self.edges[1:], self.shifts, strict=False):
            first = math.ceil((max(first, low) + shift) / self.step) * self.step - shift
            for tick in np.arange(first, min(end, high), self.step):
                ticks += [tick] * (not ticks or bool(tick - ticks[-1] > 0.8 * self.step))
        return ticks


class _Labels(Formatter):
    def __init__(self, clock: _Clock) -> None:
        self.clock = clock

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.format_ticks([x])[0]

    def format_ticks(self, values: list[float]) -> list[str]:
        times, step = list(map(self.clock.time_at, values)), self.clock.step
        if not self.clock.dated:
            return [f"{round(time / step) * step:.10g}" for time in times]
        moments = [_EPOCH + datetime.timedelta(seconds=round(time, 3)) for time in times]
        days = [moment.date().isoformat() for moment in moments]
        if step >= _DAY:
            return days
        detail = "minutes" if step >= _MINUTE else "seconds" if step >= 1 else "milliseconds"
        return [
            moment.time().isoformat(detail) + f"\n{day}" * (day != before)
            for moment, day, before in zip(moments, days, [None, *days], strict=False)
        ]
