"""Contiguous blocks to validate on."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsid.core.errors import InputError
from jaxsid.diagnose.faults import find_faults, repaired
from jaxsid.fit.scope import Scope
from jaxsid.records.data import Data, Record, with_channels
from jaxsid.records.excerpts import at_most
from jaxsid.search import rules

Spans = Sequence[tuple[float, float]]


class Fold(NamedTuple):
    """Rows to `train` on, the `sample` of them that starts are made from, and `held_out` records.

    Those begin with their warm-up rows, which are not scored. In free run, models are `judged` on
    each block twice: from a fresh warm-up, and at the end of a run from far before it, since drift
    and slow instability do not show within a block.
    """

    train: Data
    sample: Data
    held_out: Data
    judged: Data

    @staticmethod
    def of(train: Data, held_out: Data, long_runs: Sequence[Record] = ()) -> "Fold":
        judged = held_out.with_records([*held_out.records, *long_runs])
        return Fold(train, at_most(train, rules.SCREENING_ROWS), held_out, judged)


def prepared(validation: Data, data: Data, repair: bool) -> Data:
    """The user's validation records with the channels of `data`, and repaired as those are."""
    validation = with_channels(validation, data.channels)
    return repaired(validation, find_faults(validation)) if repair else validation


def make_folds(scope: Scope, validation: Data | float | None = None) -> tuple[Fold, ...]:
    """`validation` is other records, the share of each record's end (0 holds nothing out), or None
    for as many folds as the rows and the effort afford.
    """
    if isinstance(validation, Data):
        return (Fold.of(scope.data, validation),)
    if validation == 0:
        return (Fold.of(scope.data, scope.data),)
    count, warmup, found = scope.effort.folds, scope.warmup, scope.diagnosis.periodicity
    records = [
        Record(u[: own.distinct], y[: own.distinct])
        for (u, y), own in zip(scope.data.records, found, strict=True)
    ]
    # A period that is short beside the warm-up would leave no piece to train on.
    periods = [p if p and p > 4 * warmup else rows for p, rows, _ in found]
    data = scope.data.with_records(records)
    if validation is not None:
        return (_fold(data, periods, [(1 - validation, 1.0)], scope),)
    y = np.vstack([record.y for record in records])
    short = len(y) <= rules.SHORT_ROWS or (
        y.size <= rules.SLOW_SAMPLES
        and len(y) < rules.FEW_EVENTS * correlation_time(y - np.nanmean(y, axis=0))
    )
    spans = [[(i / count, (i + 1) / count)] for i in range(count)] if short else [rules.HELD_OUT]
    if len(records) < 2 * count or len(data) / len(records) >= 20 * count + 4 * warmup:
        return tuple(_fold(data, periods, own, scope) for own in spans)
    # Many short records are held out whole.
    groups = [np.arange(len(records)) % count == index for index in range(len(spans))]

    def chosen(group: np.ndarray) -> Data:
        return data.with_records([*itertools.compress(records, group)])

    return tuple(Fold.of(chosen(~held), chosen(held)) for held in groups)


def correlation_time(signals: Float[np.ndarray, "rows outputs"]) -> float:
    """How many rows say as much as one independent row, for the typical output."""
    filled = np.nan_to_num(signals, posinf=0, neginf=0)
    products = np.fft.irfft(abs(np.fft.rfft(filled, 2 * len(filled), axis=0)) ** 2, axis=0)
    correlations = products[: len(filled)] / (products[0] + 1e-300)
    times = 2 * (correlations * np.cumprod(correlations > 0, axis=0)).sum(axis=0) - 1
    return float(np.median(times))


def _turns(data: Data) -> list[int]:
    """For each record, one of three turns. Those that repeat the first's inputs share its turn."""

    @np.errstate(all="ignore")
    def repeats(u: np.ndarray) -> bool:
        rows = min(len(u), len(first), rules.SCREENING_ROWS)
        own, other = (np.nan_to_num(each[:rows] - each[:rows].mean(axis=0)) for each in (u, first))
        return np.vdot(own, other) ** 2 >= np.vdot(own, own) * np.vdot(other, other) / 2

    first = data.records[0].u
    return [0 if repeats(u) else index % 3 for index, (u, _) in enumerate(data.records)]


def _fold(data: Data, periods: Sequence[int], spans: Spans, scope: Scope) -> Fold:
    """The same parts of every period are held out, so that repeats do not leak.

    Records take turns, lest a stage that each of them goes through is never trained on.
    """
    train, held_out, long_runs, warmup = [], [], [], scope.warmup
    for (u, y), period, turn in zip(data.records, periods, _turns(data), strict=True):
        kept, own = 0, np.array(spans) - turn * rules.TURN * (spans == rules.HELD_OUT)
        for origin, span in itertools.product(range(0, len(y), period), own):
            first, end = (min(origin + round(fraction * period), len(y)) for fraction in span)
            if first == end:
                continue
            train.append(Record(u[kept:first], y[kept:first]))
            lead, kept = max(first - rules.HELD_OUT_ROWS, origin), end
            end = min(end, first + rules.HELD_OUT_ROWS)
            if first > lead + 2 * warmup and not np.isnan(u[lead:first]).any():
                unseen = y[lead:end].copy()
                unseen[warmup : first - lead] = np.nan
                long_runs.append(Record(u[lead:end], unseen))
            first = max(first - warmup, 0)
            held_out.append(Record(u[first:end], y[first:end]))
        train.append(Record(u[kept:], y[kept:]))
    sides = [[part for part in parts if len(part.y) > warmup] for parts in (train, held_out)]
    if not all(sides):
        raise InputError(f"too few rows to hold some out, with a warm-up of {warmup} samples")
    fitted, judged = map(data.with_records, sides)
    long_runs = long_runs[:: len(long_runs) // 10 + 1] if scope.horizon == "free" else []
    return Fold.of(fitted, at_most(judged, 2 * rules.HELD_OUT_ROWS, pieces=4), long_runs)
