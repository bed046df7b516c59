"""Linear filters along one output's records, as banded triangular systems on the host.

LAPACK runs them as fast as compiled code would, at any length and order, with nothing to compile.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg.lapack import dpbtrf, dtbtrs  # pyright: ignore[reportAttributeAccessIssue]

from jaxsid.model.disturbance import integrates, state_spread
from jaxsid.records.data import Record

Signal = Float[np.ndarray, " rows"]
Signals = Float[np.ndarray, "signals rows"]

# The index of an input that is always 1.
CONSTANT = -1
# A missing sample is one whose noise has this many innovation variances.
_UNMEASURED = 1e8
# Keeps decaying signals away from subnormal numbers, which are a hundred times slower.
_TINY = 1e-100


class Path(NamedTuple):
    """`q^-lag numerator / denominator` on one input, both in rising powers of q⁻¹."""

    input: int
    lag: int
    numerator: tuple[float, ...]
    denominator: tuple[float, ...] = (1.0,)


class Series:
    """One output and all inputs, with the records end to end. No input may be missing."""

    def __init__(self, records: Sequence[Record], output: int) -> None:
        lengths = [len(record.y) for record in records]
        ends: np.ndarray = np.cumsum(lengths)
        self.starts: np.ndarray = ends - lengths
        self.rows = int(ends[-1])
        self.records = [slice(*span) for span in zip(self.starts, ends, strict=True)]
        self.record = np.repeat(np.arange(len(records)), lengths)
        self.age = np.arange(self.rows) - self.starts[self.record]
        self.remaining = ends[self.record] - np.arange(self.rows)
        self.longest = max(lengths)
        y = np.concatenate([record.y[:, output] for record in records])
        self.measured, self.y = ~np.isnan(y), np.nan_to_num(y)
        u = np.vstack([np.vstack([record.u for record in records]).T, np.ones(self.rows)])
        self.first_inputs = u[:, self.starts[self.record]]
        self.moves = u - self.first_inputs
        self.delayed = functools.lru_cache(64)(self._delayed)
        self.from_rest = functools.lru_cache(32)(self.response)
        self.inside = functools.lru_cache(16)(self._inside)
        self.used = functools.lru_cache(4)(self._used)

    def excerpt(self, samples: int) -> "Series":
        """The consecutive rows with this many measured samples in which the inputs move most."""
        moved = (np.diff(self.moves, prepend=0) ** 2 * (self.age > 0)).cumsum(axis=1)
        rows = np.flatnonzero(self.measured)
        firsts, lasts = rows[: 1 - samples], rows[samples - 1 :]
        best = np.sqrt(moved[:, lasts] - moved[:, firsts]).sum(axis=0).argmax()
        u, y = (self.moves + self.first_inputs)[:-1].T, np.where(self.measured, self.y, np.nan)
        spans = [
            slice(max(r.start, firsts[best]), min(r.stop, lasts[best] + 1)) for r in self.records
        ]
        return Series([Record(u[s], y[s, None]) for s in spans if s.start < s.stop], 0)

    def response(self, path: Path, kicks: Signal | None = None) -> Signal:
        """The path's output from rest at each record's first input, with `kicks` added to it."""
        forcing = np.zeros(self.rows) if kicks is None else kicks.copy()
        if path.input != CONSTANT:
            for lag, weight in enumerate(path.numerator, path.lag):
                forcing += weight * self.delayed(path.input, lag)
        rest = sum(path.numerator) * self.first_inputs[path.input]
        if integrates(path.denominator[1:]):
            return self.recursion(path.denominator, forcing + rest)
        return self.recursion(path.denominator, forcing) + rest / sum(path.denominator)

    def recursion(self, denominator: Sequence[float], signals: np.ndarray) -> np.ndarray:
        """Each signal over a monic `denominator`, starting from zero in every record."""
        if len(denominator) == 1:
            return signals
        band = _tiled(denominator, self.rows)
        if len(self.records) > 1:
            band *= self.inside(len(denominator))
        return dtbtrs(band, (signals + _TINY).T, "L", "N", "U", overwrite_b=True)[0].T

    def past(self, signal: Signal, count: int) -> list[Signal]:
        """The signal 1 to `count` samples ago. Before its record, it was as at the start."""
        return [signal[self._rows_ago(lag + 1)] for lag in range(count)]

    def _delayed(self, source: int, lag: int) -> Signal:
        return self.moves[source][self._rows_ago(lag)]

    def _rows_ago(self, lag: int) -> np.ndarray:
        return np.arange(self.rows) - np.minimum(lag, self.age)

    def _inside(self, width: int, skipped: int = 0) -> Float[np.ndarray, "width rows"]:
        """1 where a row and the one so many after it are in the same record.

        The first `skipped` rows of a record stand alone. The layout is LAPACK's.
        """
        reach = np.where(self.age < skipped, 1, self.remaining)
        return np.asfortranarray(np.arange(width)[:, None] < reach[None, :], float)

    def _used(self, skipped: int) -> Signal:
        """1 at the measured rows that come after the first `skipped` of their record."""
        return 1.0 * (self.measured & (self.age >= skipped))


class Whitening:
    """The exact Kalman filter of ARMA noise, from its stationary state and across missing rows.

    The noise times its AR polynomial has a banded covariance, whose Cholesky factor holds the
    filter's gains (Ansley, 1979). `log_determinant` is that of the used rows' covariance.
    """

    def __init__(
        self, series: Series, ar: Sequence[float], ma: Sequence[float], skipped: int
    ) -> None:
        self.series, self.used = series, series.used(skipped)
        self.width = width = 1 + max(len(ar), len(ma))
        self.ar, padded_ma = (np.array([1, *p, *[0.0] * (width - 1 - len(p))]) for p in (ar, ma))
        self.log_determinant, self.complete = 0.0, bool(self.used.all())
        if width == 1:
            return
        inside = series.inside(width, skipped)
        self.weights = [self.ar[lag] * inside[lag, :-lag] for lag in range(1, width)]
        shocks = np.cumsum(_products(padded_ma), axis=1)
        spread = state_spread(self.ar[1:], padded_ma[1:])
        band = _tiled(shocks[:, -1], series.rows)
        for age in range(width - 1):
            shocks[: width - 1 - age, age] += spread[age, age:]
            starts = series.starts[series.remaining[series.starts] > skipped + age]
            band[:, starts + skipped + age] = shocks[:, age, None]
        if not series.measured.all():
            missing = np.zeros(band.shape)
            for lag in range(width):
                missing[lag, lag:] = (~series.measured * inside[lag])[: series.rows - lag]
            band += _UNMEASURED * _products(self.ar) @ missing
        band *= inside
        self.factor, failed = dpbtrf(band, 1, overwrite_ab=True)
        self.log_determinant = np.inf if failed else 2 * float(np.log(self.factor[0]) @ self.used)

    def __call__(self, signals: np.ndarray) -> np.ndarray:
        """The standardised innovations of each signal, and 0 at the rows not used."""
        signals = signals if self.complete else signals * self.used
        if self.width == 1:
            return signals
        filtered = signals + _TINY
        for lag, weights in enumerate(self.weights, 1):
            filtered[..., lag:] += weights * signals[..., :-lag]
        innovations = dtbtrs(self.factor, filtered.T, "L", "N", "N", overwrite_b=True)[0].T
        return innovations if self.complete else innovations * self.used

    def transposed(self, innovations: Signal) -> Signal:
        """The weights whose product with a signal is that of its innovations with these."""
        if self.width == 1:
            return innovations
        solved = dtbtrs(self.factor, innovations, "L", "T")[0]
        result = solved.copy()
        for lag, weights in enumerate(self.weights, 1):
            result[:-lag] += weights * solved[lag:]
        return result * self.used


def _tiled(column: Sequence[float] | np.ndarray, rows: int) -> Float[np.ndarray, "width rows"]:
    band = np.empty((len(column), rows), order="F")
    for diagonal, value in zip(band, column, strict=True):
        diagonal.fill(value)
    return band


def _products(polynomial: np.ndarray) -> Float[np.ndarray, "width width"]:
    """Entry (k, j) is the product of coefficients j and j + k."""
    width = len(polynomial)
    later = np.append(polynomial, np.zeros(width))[np.add.outer(range(width), range(width))]
    return later * polynomial[None, :]
