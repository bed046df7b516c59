"""Outputs regressed on all of the past, seen in a resolution that coarsens with the lag.

As the resolution grows, this can describe any linear plant and any stationary noise. It is causal,
so it holds under feedback, and it is done in time, so nothing leaks.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Complex, Float, Int
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import cholesky, qr, solve_triangular

_BLOCK_ENTRIES, _JITTER = 2**19, 1e-12
# In standard deviations of the signals: the least noise, and a spread that no coefficient reaches.
_ROUNDING, _PRIOR = 1e-8, 100.0


class Bins(NamedTuple):
    """A regressor is the mean of `channel` over lags `first` to `end - 1`."""

    channel: Int[np.ndarray, " bins"]
    first: Int[np.ndarray, " bins"]
    end: Int[np.ndarray, " bins"]

    def response(self, angles: Float[np.ndarray, " points"]) -> Complex[np.ndarray, "points bins"]:
        cycles, width = angles[:, None] / (2 * np.pi), self.end - self.first
        middle = (self.first + self.end - 1) / 2
        return np.exp(-2j * np.pi * cycles * middle) * np.sinc(cycles * width) / np.sinc(cycles)


def lag_edges(order: int, first: int, reach: int, delays: Any = ()) -> list[int]:
    """Single lags within `order` of lag 0 and after each of `delays`, and wider bins further on."""
    edges = [first]
    while (lag := edges[-1]) <= reach:
        after = [lag - delay for delay in (0, *delays) if delay <= lag]
        before = [(delay - lag) // 2 for delay in delays if delay > lag]
        widest = min(after) / order
        edges.append(lag + max(int(min(widest**2, min(after) / 2, *before)), 1))
    return edges


class Series:
    """One record's outputs and then inputs, of which only `rows` are regressed.

    Before a record that starts `at_rest`, every signal had its first value. Before any other, the
    inputs are taken to be what their first values predict.
    """

    def __init__(
        self, signals: Float[np.ndarray, "time all"], outputs: int, rows: np.ndarray, at_rest: bool
    ) -> None:
        self.signals, self.outputs, self.rows, self.at_rest = signals, outputs, rows, at_rest
        memory, level = np.ones(signals.shape[1]), signals[0].copy()
        if not at_rest:
            u, level[outputs:] = signals[:, outputs:], signals[:, outputs:].mean(axis=0)
            moves = np.diff(u, axis=0).var(axis=0) / (2 * u.var(axis=0) + _ROUNDING**2)
            memory[outputs:] = np.clip(1 - moves, 0, 1)
        before = (signals[0] - level) * memory ** np.arange(len(signals), 0, -1)[:, None]
        self.sums = np.vstack([0 * level, before, signals - level]).cumsum(axis=0).T.copy()
        # The row by which the inputs have done half of their moving.
        moved = (np.diff(signals[:, outputs:], axis=0) ** 2).sum(axis=1).cumsum()
        self.halfway = min(int(np.searchsorted(moved, moved[-1] / 2)), len(signals) // 2)

    def table(self, bins: Bins, rows: np.ndarray) -> Float[np.ndarray, "rows all"]:
        """The regressors at these rows, and then the outputs."""
        table = np.empty((len(bins.first) + self.outputs, len(rows)))
        now, start = rows + len(self.signals) + 1, bins.channel[:, None] * self.sums.shape[1]
        newer, older = (start + np.maximum(now - lag[:, None], 0) for lag in bins[1:])
        widths = (bins.end - bins.first)[:, None]
        table[: -self.outputs] = (self.sums.take(newer) - self.sums.take(older)) / widths
        table[-self.outputs :] = (self.signals[rows] - self.signals[0]).T[: self.outputs]
        return table.T


@dataclass(frozen=True, eq=False)
class Regression:
    """`triangle` is the R of the regressors and outputs, from row `skipped` of each series on.

    `rows` counts the independent rows in it, and `score` is Akaike's corrected criterion.
    """

    bins: Bins
    outputs: int
    triangle: Float[np.ndarray, "all all"]
    rows: int
    skipped: int
    score: float

    @cached_property
    def _solution(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        size = len(self.bins.first)
        left = self.triangle[size:, size:]
        noise = left.T @ left / (self.rows - size) + _ROUNDING**2 * np.eye(self.outputs)
        # What the data leave open gets a vast variance, and not an infinite one.
        ridge = float(np.sqrt(np.diag(noise).min())) / _PRIOR
        triangle = _triangle(self.triangle, ridge * np.eye(size, size + self.outputs))
        inverse = solve_triangular(triangle[:size, :size], np.eye(size))
        return inverse @ triangle[:size, size:], inverse, noise, ridge

    @property
    def coefficients(self) -> Float[np.ndarray, "bins outputs"]:
        return self._solution[0]

    @property
    def noise(self) -> Float[np.ndarray, "outputs outputs"]:
        return self._solution[2]

    def residuals(self, series: Series) -> Float[np.ndarray, "rows outputs"]:
        """At `series.rows`, about their mean, with zeros for the skipped ones."""
        weights = np.vstack([-self.coefficients, np.eye(self.outputs)])
        parts = np.array_split(series.rows, 1 + len(series.rows) * len(weights) // _BLOCK_ENTRIES)
        errors = np.vstack([series.table(self.bins, p) @ weights for p in parts])
        used = (series.rows >= self.skipped)[:, None]
        return (errors - (errors * used).sum(axis=0) / max(used.sum(), 1)) * used

    def at(self, angles: Float[np.ndarray, " points"], inputs: int) -> tuple[np.ndarray, ...]:
        """The response, the filter from residuals to output noise, its power, and the leverage.

        A path's variance is its output's noise power times its input's leverage, which is infinite
        where the inputs do not determine the response.
        """
        coefficients, inverse, noise, ridge = self._solution
        outputs, bins = self.outputs, self.bins.response(angles)
        own = self.bins.channel[:, None] == np.arange(outputs + inputs)
        sums = np.stack([bins[:, its] @ coefficients[its] for its in own.T], axis=2)
        colour = np.linalg.inv(np.eye(outputs) - sums[:, :, :outputs])
        response = colour @ sums[:, :, outputs:]
        power = np.einsum("pij,jk,pik->pi", colour, noise, colour.conj()).real

        def spread(regressors: np.ndarray) -> np.ndarray:
            root = regressors @ inverse
            whole, of_prior = ((abs(s) ** 2).sum(axis=1) for s in (root, ridge * root @ inverse.T))
            return np.where(of_prior > whole / 2, np.inf, whole)

        # By channel, the amplitudes that a sine in one input alone would give.
        sines = np.hstack([response, np.tile(np.eye(inputs), (len(angles), 1, 1))])
        leverage = np.array(
            [spread(bins * sine[:, self.bins.channel]) for sine in sines.T.swapaxes(1, 2)]
        )
        if np.diag(noise).min() > 100 * _ROUNDING**2:
            # The noise's colour is itself uncertain. At a constant setpoint it is unknown.
            doubt = sum(spread(bins * own[:, k]) * power[:, k] for k in range(outputs))
            leverage = np.where(np.isinf(doubt), np.inf, leverage)
            power = power / (1 - np.minimum(2 * doubt, 0.5))[:, None]
        return response, colour, power, leverage.T


def regress(
    series: Sequence[Series], bins: Bins, whitener: Any = (1,), skip: int = 0
) -> Regression:
    """Least squares with a level for each series, less the first rows that a transient spoils.

    `whitener` is a filter that runs over the regressed rows. At least `skip` rows are left out.
    """
    outputs = series[0].outputs
    size = len(bins.first) + outputs
    latest = max(each.halfway for each in series)
    skip = min(skip, latest)
    cuts = [skip, *(int(1.5**k) for k in range(1, 60) if skip < int(1.5**k) <= latest)]
    total = sum(max(len(each.rows) - len(whitener), 0) for each in series)
    streams = [_blocks(each, bins, np.asarray(whitener), cuts) for each in series]
    gram, rows, best = np.zeros((size, size)), 0, None
    for cut in reversed(cuts):
        for block in chain.from_iterable(map(_until_cut, streams)):
            gram, rows = gram + block.T @ block, rows + len(block)
        triangle = cholesky(gram + np.diag(_JITTER * (1 + np.diag(gram))), check_finite=False)
        free, left = rows - size - 1, np.diag(triangle)[-outputs:] ** 2
        # A skipped row costs a parameter, as the value that would absorb it does.
        skipping = (total - rows) * (np.log(total) if series[0].at_rest else 2)
        penalty = outputs * (2 * size + skipping) * total / free if free > 0 else np.inf
        score = total * np.log(left).sum() + penalty
        if best is None or score <= best.score:
            best = Regression(bins, outputs, triangle, rows, cut, float(score))
    assert best is not None
    return best


def polished(found: Regression, series: Sequence[Series], whitener: Any = (1,)) -> Regression:
    """The same regression by QR, which tells a faint direction from one that the data lack."""
    triangle, waiting = np.zeros_like(found.triangle), []
    for each in series:
        for block in _until_cut(_blocks(each, found.bins, np.asarray(whitener), [found.skipped])):
            waiting.append(block)
            if sum(map(len, waiting)) > 8 * len(triangle):
                triangle, waiting = _triangle(triangle, *waiting), []
    # The floor keeps rounding in dependent regressors from being fitted.
    floor = _ROUNDING / _PRIOR * np.eye(len(triangle))
    return replace(found, triangle=_triangle(triangle, floor, *waiting))


def _until_cut(stream: Iterator[np.ndarray | None]) -> Iterator[np.ndarray]:
    while (block := next(stream)) is not None:
        yield block


def _blocks(
    series: Series, bins: Bins, whitener: np.ndarray, cuts: Sequence[int]
) -> Iterator[np.ndarray | None]:
    """Blocks of rows from last to first, with None at each cut.

    Each row is set against the mean of the later ones. That takes out the level, keeps the noise
    white, and stays right wherever the rows are cut.
    """
    lead, end = len(whitener) - 1, len(series.rows)
    total, count = np.zeros(len(bins.first) + series.outputs), 0
    for cut in reversed(cuts):
        stop = int(np.searchsorted(series.rows, cut)) + lead
        while end > stop:
            begin = max(end - max(_BLOCK_ENTRIES // len(total), 1), stop)
            table = series.table(bins, series.rows[begin - lead : end][::-1])
            if lead:
                table = sliding_window_view(table, lead + 1, axis=0) @ whitener
            later = (count + np.arange(end - begin))[:, None]
            sums = total + np.cumsum(table, axis=0) - table
            block = (table - sums / np.maximum(later, 1)) * np.sqrt(later / (later + 1))
            yield block[count == 0 :]
            total, count, end = sums[-1] + table[-1], count + end - begin, begin
        yield None


def _triangle(triangle: np.ndarray, *blocks: np.ndarray) -> np.ndarray:
    stacked = np.vstack([triangle, *blocks])
    found: Any = qr(stacked, mode="raw", overwrite_a=True, check_finite=False)
    return found[1]
