"""Records laid end to end, so that the search for bad samples pools what they all show."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from jaxsid.records.data import Data
from jaxsid.records.gaps import bridged

Values = Float[np.ndarray, " samples"]
Mask = Bool[np.ndarray, " samples"]
Indices = Int[np.ndarray, " some"]

LONGEST_DELAY = 400
# A run of equal readings is overlong if chance gives one as long in one record of this many.
_ODDS, _RUNS_AROUND = 1000, 30


class Log(NamedTuple):
    """A row for each channel, inputs first. `start` is where each column's record begins."""

    table: Float[np.ndarray, "channels time"]
    start: Int[np.ndarray, " time"]
    opens: Bool[np.ndarray, " time"]
    inputs: Sequence[int]
    outputs: range

    @classmethod
    def of(cls, data: Data) -> "Log":
        table = np.hstack([np.vstack([u.T, y.T]) for u, y in data.records])
        opens = np.concatenate([np.arange(len(record.y)) == 0 for record in data.records])
        return cls.of_columns(table, opens, len(data.inputs))

    @classmethod
    def of_columns(cls, columns: ArrayLike, opens: Mask, inputs: int) -> "Log":
        table, rows = np.array(columns, float, order="C"), np.arange(len(opens))
        start = np.maximum.accumulate(rows * opens)
        return cls(table, start, start == rows, range(inputs), range(inputs, len(table)))

    def series(self, channel: int) -> "Series":
        rows = np.flatnonzero(~np.isnan(self.table[channel]))
        opens = np.diff(self.start[rows], prepend=-1) != 0
        return Series(rows, self.table[channel, rows], opens)

    def without(self, hidden: Bool[np.ndarray, "channels time"]) -> "Log":
        return self._replace(table=np.where(hidden, np.nan, self.table)) if hidden.any() else self

    def filled(self, channel: int) -> Values:
        """The channel with its gaps bridged, or zero if it is all gap."""
        values, missing = self.table[channel], np.isnan(self.table[channel])
        return np.zeros(len(values)) if missing.all() else bridged(values, missing)


@dataclass(frozen=True)
class Series:
    """A channel's samples that are present, and their rows. `opens` marks each record's first."""

    rows: Indices
    values: Values
    opens: Mask

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def closes(self) -> Mask:
        return np.roll(self.opens, -1)

    @cached_property
    def first(self) -> Indices:
        """For each sample, the first of its record."""
        return np.maximum.accumulate(np.arange(len(self)) * self.opens)

    @cached_property
    def last(self) -> Indices:
        return np.flatnonzero(self.closes)[self.opens.cumsum() - 1]

    def neighbours(self, samples: Indices, offsets: Indices) -> Int[np.ndarray, "some offsets"]:
        """The samples at ascending offsets from each, mirrored at the ends of its record."""
        first, last, around = self.first[samples], self.last[samples], samples[:, None] + offsets
        near = np.flatnonzero((around[:, 0] < first) | (around[:, -1] > last))
        low, high = first[near, None], last[near, None]
        around[near] = np.clip(high - np.abs(high - low - np.abs(around[near] - low)), low, high)
        return around

    @cached_property
    def steps(self) -> Values:
        """The change that led to each sample."""
        return changes(self.values, self.opens)

    def usual_step(self, share: float) -> float:
        """The size that this share of the steps stay within."""
        return float(np.quantile(np.abs(self.steps), share))

    def following(self, end: Indices) -> Indices:
        """The sample after each stretch that has this `end`, or its last if its record ends."""
        return end - self.closes[end - 1]

    @cached_property
    def resolution(self) -> float:
        """The smallest step: a sensor's count, a historian's deadband, or next to nothing."""
        return float(np.abs(self.steps[self.steps != 0]).min(initial=np.ptp(self.values)))

    @cached_property
    def runs(self) -> tuple[Indices, Indices]:
        """Where each run of equal readings begins and ends."""
        first = np.flatnonzero(self.opens | (self.steps != 0))
        return first, np.append(first[1:], len(self))

    @cached_property
    def overlong(self) -> tuple[Indices, Indices]:
        """The runs that are too long for how often the readings around them repeat."""
        first, end = self.runs
        repeats = end - first - 1
        tried = np.flatnonzero(repeats >= 3)
        around = tried[:, None] + np.r_[-_RUNS_AROUND:0, 1 : _RUNS_AROUND + 1]
        others = np.sort(np.pad(repeats, _RUNS_AROUND, "reflect")[around + _RUNS_AROUND], axis=1)
        # The longest few are left out, or one freeze would excuse the next.
        habit = others[:, :-4].mean(axis=1) + 1 / others.shape[1]
        long = tried[repeats[tried] * np.log1p(1 / habit) > np.log(_ODDS * len(first))]
        return first[long], end[long]

    @cached_property
    def lively(self) -> Mask:
        """The samples to learn from: not in an overlong run, nor the one that ends it."""
        first, end = self.overlong
        return ~covering(first + 1, np.minimum(end + 1, len(self)), len(self))


def changes(values: Values, opens: Mask) -> Values:
    return np.where(opens, 0.0, np.diff(values, prepend=values[:1]))


def stretches(mask: Mask, opens: Mask) -> tuple[Indices, Indices]:
    """Where each stretch of marked samples begins and ends, within its record."""
    joined = mask & np.roll(mask, 1) & ~opens
    return np.flatnonzero(mask & ~joined), np.flatnonzero(mask & ~np.roll(joined, -1)) + 1


def covering(first: Indices, end: Indices, size: int) -> Mask:
    """The mask of some stretches."""
    edges = np.bincount(first, minlength=size + 1) - np.bincount(end, minlength=size + 1)
    return edges[:size].cumsum() > 0


def thinned(indices: Indices, most: int) -> Indices:
    """At most so many, at random but always the same: a stride would lock on to a period."""
    if len(indices) <= most:
        return indices
    return np.sort(np.random.default_rng(0).choice(indices, most, replace=False, shuffle=False))
