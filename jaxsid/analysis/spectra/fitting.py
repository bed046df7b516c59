"""The regression of the right resolution for some outputs, with their missing samples."""

from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxsid.analysis.spectra.gaps import correction, filled, unbroken, whitener
from jaxsid.analysis.spectra.regression import (
    Bins,
    Regression,
    Series,
    lag_edges,
    polished,
    regress,
)
from jaxsid.core import limits
from jaxsid.core.errors import InputError
from jaxsid.records.data import Record

_ORDERS = (2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
_FEWEST_ROWS, _MOST_BINS, _ROUNDS, _SIGNIFICANT = 20, 1200, 3, 5.0
# With more than this share of its samples just after a gap, an output's own past is of no use.
_SPARSE = 0.35
# Drawing so small a share of the samples leaves the resolution as it was.
_FEW_MISSING = 0.002


class Fit(NamedTuple):
    """`inflation` is the factor by which filled samples make the variances too small."""

    regression: Regression
    series: list[Series]
    delays: Int[np.ndarray, "outputs inputs"]
    inflation: float


def is_sparse(records: Sequence[Record], output: int) -> bool:
    missing = np.concatenate([np.isnan(record.y[:, output]) for record in records])
    return (missing[:-1] & ~missing[1:]).sum() > _SPARSE * (~missing).sum()


class _Terms(NamedTuple):
    """What may reach the outputs. Their past goes `own` lags back, and the inputs' `reach`."""

    direct: Sequence[bool]
    delays: Int[np.ndarray, "outputs inputs"]
    own: int
    reach: int

    def bins(self, order: int) -> Bins:
        edges = [lag_edges(order, 1, min(3 * order, self.own))] * len(self.delays) + [
            lag_edges(order, 1 - direct, max(self.reach, its.max() + order), its[its > order])
            for direct, its in zip(self.direct, self.delays.T, strict=True)
        ]
        return Bins(*np.array([(k, *pair) for k, e in enumerate(edges) for pair in pairwise(e)]).T)


def fit(records: Sequence[Record], direct: Sequence[bool], sparse: bool) -> Fit:
    """For standardised records. `direct` says of each input whether u(t) may reach y(t)."""
    outputs = records[0].y.shape[1]
    tables = [np.hstack([y, u]) for u, y in records]
    tables = [t[rows] for t in tables for rows in unbroken(np.isnan(t[:, outputs * sparse :]))]
    tables = [table for table in tables if not np.isnan(table).all(axis=0).any()]
    missing = [np.isnan(table[:, :outputs]) for table in tables]
    rows = [np.flatnonzero(~(each[:, 0] & sparse)) for each in missing]
    if max(map(len, rows), default=0) < _FEWEST_ROWS:
        raise InputError(f"a frequency estimate needs a record of {_FEWEST_ROWS} measured samples")
    for channel in range(outputs * sparse, tables[0].shape[1]):
        for table, values in zip(tables, filled([t[:, channel] for t in tables]), strict=True):
            table[:, channel] = values
    delays, longest = _delays(tables, outputs), max(map(len, tables))
    tables = [np.nan_to_num(table) for table in tables]
    held = all((table[0] == table[1])[outputs:].all() for table in tables)
    starts = [
        [Series(table, outputs, own, at_rest) for table, own in zip(tables, rows, strict=True)]
        for at_rest in ([True, False] if held else [False])
    ]
    # Lags near the record's length leave nothing to tell slow noise by, so they must earn a place.
    own = 0 if sparse else longest // 4
    seen = max(len(t) - int(np.diff(t[:, outputs:], axis=0).any(axis=1).argmax()) for t in tables)
    reaches = sorted({min(longest // 4, 2 * seen // 3), 2 * seen // 3})
    choices = [_Terms(direct, delays, own, reach) for reach in reaches]
    series, terms = min(product(starts, choices), key=lambda pair: _merit(*pair))
    regression, taps = _resolved(series, terms), np.ones(1)
    for _ in range(_ROUNDS * sparse):
        errors = [regression.residuals(each)[:, 0] for each in series]
        taps = whitener(errors, min(16, regression.rows // 50))
        regression = _resolved(series, terms, taps)
    share = 0.0 if sparse else float(np.vstack(missing).mean(axis=0).max())
    generator = np.random.default_rng(0)
    redraws = 3 * _ROUNDS if share > _FEW_MISSING else 2
    for turn in range(redraws if share else 0):
        pairs = zip(series, missing, strict=True)
        series = [_redrawn(regression, *pair, generator) for pair in pairs]
        if turn % _ROUNDS == _ROUNDS - 1:
            regression = _resolved(series, terms)
        else:
            regression = regress(series, regression.bins, skip=regression.skipped)
    # A drawn sample brings no information, and noise of its own.
    return Fit(polished(regression, series, taps), series, delays, (1 + share) / (1 - share))


def _merit(series: Sequence[Series], terms: _Terms) -> float:
    """Schwarz's criterion at a middling order."""
    rows = sum(len(each.rows) for each in series)
    found = regress(series, terms.bins(8 if rows > 100 * series[0].signals.shape[1] else 2))
    # Away from rest, a record's start is unknown, and may be all that shows a lone step.
    unknown = 0 if series[0].at_rest else (found.skipped + 2) * len(series)
    return found.score + found.outputs * (len(found.bins.first) + unknown) * (np.log(rows) - 2)


def _resolved(series: Sequence[Series], terms: _Terms, taps: Any = (1,)) -> Regression:
    """At twice the order that predicts best, so that the bias is small beside the noise."""
    rows = sum(max(len(each.rows) - len(taps), 0) for each in series)
    found: list[Regression] = []
    best = 0
    for order in _ORDERS:
        bins = terms.bins(order)
        size = len(bins.first)
        if size > (min(rows // 2, _MOST_BINS) if found else rows - series[0].outputs - 5):
            break
        job = f"a regression of {rows:,} rows on {size:,} terms"
        limits.check_size(job, size, size, operations=rows * size**2 // 20)
        found.append(regress(series, bins, taps))
        best = int(np.argmin([each.score for each in found]))
        if len(found) > best + 3:
            break
    if not found:
        raise InputError(f"{rows} samples are too few for a frequency estimate from these inputs")
    chosen = min(best + 2, len(found) - 1)
    # Rows whose recent past is made up would settle what the others leave open.
    skip = min(_ORDERS[chosen], max(len(each.signals) for each in series) // 4)
    if series[0].at_rest or found[chosen].skipped >= skip:
        return found[chosen]
    return regress(series, found[chosen].bins, taps, skip)


def _redrawn(
    regression: Regression, series: Series, missing: np.ndarray, generator: np.random.Generator
) -> Series:
    """With the missing outputs drawn anew. Their likeliest values would hide part of the noise."""
    bins, signals = regression.bins, series.signals.copy()
    used = series.rows >= regression.skipped
    for output, errors in enumerate(regression.residuals(series).T):
        recent = (bins.channel == output) & (bins.end - bins.first == 1)
        taps = np.r_[1, -regression.coefficients[recent, output]]
        noise = generator.normal(0, np.sqrt(regression.noise[output, output]), len(errors))
        signals[:, output] += correction(missing[:, output], taps, errors + used * noise)
    return Series(signals, series.outputs, series.rows, series.at_rest)


def _delays(
    tables: Sequence[Float[np.ndarray, "time channels"]], outputs: int
) -> Int[np.ndarray, "outputs inputs"]:
    """The first lag at which an input's surprises clearly show in an output's, or else 0."""
    reach, channels = max(map(len, tables)) // 2, tables[0].shape[1]
    surprises = []
    for channel in range(channels):
        signals = [table[:, channel] for table in tables]
        taps = whitener(signals, 0 if any(np.isnan(s).any() for s in signals) else 8)
        centred = [np.nan_to_num(each - np.nanmean(each)) for each in signals]
        padded = [np.pad(each, (len(taps) - 1, 0), "edge") for each in centred]
        surprises.append([np.convolve(each, taps, "valid") for each in padded])
    delays = np.zeros((outputs, channels - outputs), int)
    for output, source in np.ndindex(delays.shape):
        products = np.zeros(reach)
        for y, u in zip(surprises[output], surprises[outputs + source], strict=True):
            spectrum = np.fft.rfft(y, 2 * len(y)) * np.fft.rfft(u, 2 * len(y)).conj()
            products[: len(y)] += np.fft.irfft(spectrum)[: min(len(y), reach)]
        sizes = abs(products)
        if sizes.max() > _SIGNIFICANT * 1.48 * np.median(sizes):
            delays[output, source] = np.argmax(sizes > sizes.max() / 2)
    return delays
