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
        ends = np.cumsum(lengths)
        self.starts, self.rows = ends - lengths, int(ends[-1])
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
        self.inside = functools.cache(self._inside)
        self.used = functools.lru_cache(4)(self._used)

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
        band = self.inside(len(denominator)) * np.array(denominator)[:, None]
        return dtbtrs(band, (signals + _TINY).T, "L", "N", "U", True)[0].T

    def _delayed(self, source: int, lag: int) -> Signal:
        return self.moves[source, np.arange(self.rows) - np.minimum(lag, self.age)]

    def _inside(self, width: int) -> Float[np.ndarray, "width rows"]:
        """1 where a row and the one so many after it are in the same record."""
        return 1.0 * (np.arange(width)[:, None] < self.remaining[None, :])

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
        shocks = np.cumsum(_products(padded_ma), axis=1)
        spread = state_spread(self.ar[1:], padded_ma[1:])
        band = np.repeat(shocks[:, -1:], series.rows, axis=1)
        for age in range(width - 1):
            shocks[: width - 1 - age, age] += spread[age, age:]
            rows = series.starts[series.remaining[series.starts] > age] + age
            band[:, rows] = shocks[:, age, None]
        if not self.complete:
            missing = np.array([self._shifted(1 - self.used, lag) for lag in range(width)])
            band += _UNMEASURED * _products(self.ar) @ missing
        self.factor, failed = dpbtrf(band * series.inside(width), 1, overwrite_ab=True)
        scales = self.factor[0]
        self.log_determinant = np.inf if failed else 2 * float(np.log(scales) @ self.used)

    def __call__(self, signals: np.ndarray) -> np.ndarray:
        """The standardised innovations of each signal, and 0 at the rows not used."""
        signals = signals if self.complete else signals * self.used
        if self.width == 1:
            return signals
        filtered = signals + _TINY
        for lag in range(1, self.width):
            weights = self.ar[lag] * self.series.inside(self.width)[lag, :-lag]
            filtered[..., lag:] += weights * signals[..., :-lag]
        innovations = dtbtrs(self.factor, filtered.T, "L", "N", "N", True)[0].T
        return innovations if self.complete else innovations * self.used

    def transposed(self, innovations: Signal) -> Signal:
        """The weights whose product with a signal is that of its innovations with these."""
        if self.width == 1:
            return innovations
        solved = dtbtrs(self.factor, innovations, "L", "T")[0]
        weights = solved.copy()
        for lag in range(1, self.width):
            inside = self.series.inside(self.width)[lag, :-lag]
            weights[:-lag] += self.ar[lag] * inside * solved[lag:]
        return weights * self.used

    def _shifted(self, signal: Signal, lag: int) -> Signal:
        return np.roll(signal, lag) * (self.series.age >= lag)


def _products(polynomial: np.ndarray) -> Float[np.ndarray, "width width"]:
    """Entry (k, j) is the product of coefficients j and j + k."""
    width = len(polynomial)
    later = np.append(polynomial, np.zeros(width))[np.add.outer(range(width), range(width))]
    return later * polynomial[None, :]
