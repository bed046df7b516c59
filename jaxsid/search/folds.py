"""Contiguous blocks to validate on."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxsid.records.data import Data, Record

# Up to this many rows, every row is held out once. Longer records afford one split.
_SHORT_ROWS = 2500
_HELD_OUT = ((0.375, 0.5), (0.875, 1.0))
_MOST_HELD_OUT_ROWS = 20_000
# A controller that follows one trajectory again and again repeats itself only roughly.
_SHORTEST_PERIOD, _REPEAT_TOLERANCE = 400, 0.05
_TRACKING, _PERIOD_ROWS = 0.1, 2**18


class Fold(NamedTuple):
    """The held-out records begin with their warm-up rows, which are not scored."""

    train: Data
    held_out: Data
    long_runs: tuple[Record, ...] = ()

    def with_long_runs(self) -> Data:
        """The held-out blocks, and the same again at the end of free runs from far before them.

        Drift and slow instability do not show within a block.
        """
        return self.held_out.with_records(self.held_out.records + self.long_runs)


def make_folds(data: Data, count: int, warmup: int) -> list[Fold]:
    records, periods = zip(*map(_without_repeats, data.records), strict=True)
    # A period that is short beside the warm-up would leave no piece to train on.
    periods = [p if p > 4 * warmup else len(r.y) for r, p in zip(records, periods, strict=True)]
    data = data.with_records(records)
    if len(data) <= _SHORT_ROWS:
        spans = [((index / count, (index + 1) / count),) for index in range(count)]
    else:
        spans = [_HELD_OUT]
    if len(records) >= 2 * count and len(data) / len(records) < 20 * count + 4 * warmup:
        groups = [np.arange(len(records)) % count == index for index in range(len(spans))]

        def chosen(group: np.ndarray) -> Data:
            return data.with_records([records[index] for index in np.flatnonzero(group)])

        return [Fold(chosen(~held), chosen(held)) for held in groups]
    return [_fold(data, periods, own, warmup) for own in spans]


def at_most(data: Data, rows: int, pieces: int = 2) -> Data:
    """About `rows` rows at most, as a few long pieces from all over the data."""
    if len(data) <= 1.25 * rows:
        return data
    length = rows // pieces
    parts = [
        Record(u[first : first + length], y[first : first + length])
        for u, y in data.records
        for first in range(0, max(len(y) - length // 2, 1), length)
    ]
    count = min(len(parts), round(rows * len(parts) / sum(len(part.y) for part in parts)))
    return data.with_records([parts[int((i + 0.5) * len(parts) / count)] for i in range(count)])


def follows_one_trajectory(data: Data) -> bool:
    """Whether the outputs repeat far more exactly than the inputs, as a controller makes them."""

    def tracks(record: Record) -> bool:
        if (period := _period(record.u)) is None:
            return False
        u, y = (np.nanstd(s[period:] - s[:-period], 0) / (np.nanstd(s, 0) + 1e-300) for s in record)
        return bool(y.max() < _TRACKING * u.max())

    return all(map(tracks, data.records))


def _fold(
    data: Data, periods: Sequence[int], spans: Sequence[tuple[float, float]], warmup: int
) -> Fold:
    """The same parts of every record and period are held out, so that repeats do not leak."""
    train, held_out, long_runs = [], [], []
    for (u, y), period in zip(data.records, periods, strict=True):
        kept = 0
        for origin, span in itertools.product(range(0, len(y), period), spans):
            first, end = (min(origin + round(fraction * period), len(y)) for fraction in span)
            if first == end:
                continue
            train.append(Record(u[kept:first], y[kept:first]))
            lead, kept = max(first - _MOST_HELD_OUT_ROWS, origin), end
            end = min(end, first + _MOST_HELD_OUT_ROWS)
            if first > lead + 2 * warmup and not np.isnan(u[lead:first]).any():
                unseen = y[lead:end].copy()
                unseen[warmup : first - lead] = np.nan
                long_runs.append(Record(u[lead:end], unseen))
            first = max(first - warmup, 0)
            held_out.append(Record(u[first:end], y[first:end]))
        train.append(Record(u[kept:], y[kept:]))
    long_enough = [[part for part in parts if len(part.y) > warmup] for parts in (train, held_out)]
    fitted, judged = map(data.with_records, long_enough)
    return Fold(
        fitted,
        at_most(judged, 2 * _MOST_HELD_OUT_ROWS, pieces=4),
        tuple(long_runs[:: len(long_runs) // 10 + 1]),
    )


def _without_repeats(record: Record) -> tuple[Record, int]:
    """The record up to where it only repeats itself, and the period of its input or its length."""
    y, period = record.y, _period(record.u)
    if period is None:
        return record, len(y)
    both = np.hstack(record)
    same = np.abs(both[period:] - both[:-period]) <= 1e-4 * np.nanstd(both, axis=0)
    end = period + np.flatnonzero(~same.all(axis=1)).max(initial=-1) + 1
    end += -end % period
    return Record(record.u[:end], y[:end]), period


def _period(u: np.ndarray) -> int | None:
    u = u[:_PERIOD_ROWS]
    rows = len(u)
    if rows < 2 * _SHORTEST_PERIOD or not u.size:
        return None
    u = np.nan_to_num(u - np.nanmean(u, axis=0))
    u = u / np.where(u.any(axis=0), u.std(axis=0), 1)
    products = np.fft.irfft((abs(np.fft.rfft(u, 2 * rows, axis=0)) ** 2).sum(axis=1))[:rows]
    energy = np.cumsum((u**2).sum(axis=1))
    overlap = energy[::-1] + energy[-1] - np.concatenate([[0], energy[:-1]])
    mismatch = (1 - 2 * products / np.maximum(overlap, 1e-300))[: rows // 2 + 1]
    # A smooth input resembles itself at short lags without repeating.
    repeats = (mismatch < _REPEAT_TOLERANCE**2) & (np.maximum.accumulate(mismatch) > 0.5)
    if not repeats.any() or (first := int(repeats.argmax())) < _SHORTEST_PERIOD:
        return None
    return first + int(mismatch[first : first + first // 4].argmin())
