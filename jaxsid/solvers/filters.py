"""Linear filters along one output's records, as banded triangular systems on the host.

LAPACK runs them as fast as compiled code would, at any length and order, with nothing to compile.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg.lapack import dpbtrf, dtbtrs  # pyright: ignore[reportAttributeAccessIssue]

from jaxsid.model.disturbance import integrates, state_spread
from jaxsid.records.data import Record

Signal = Float[np.ndarray, " rows"]
Signals = Float[np.ndarray, "signals rows"]
# LAPACK's upper layout: a column ends with its own row's entry, after those of the rows before.
Band = Float[np.ndarray, "width rows"]

# The index of an input that is always 1.
CONSTANT = -1
# A missing sample is one whose noise has this many innovation variances.
_UNMEASURED = 1e8
# Keeps decaying signals away from subnormal numbers, which are a hundred times slower.
_TINY = 1e-100
# A filter's gains are worked out for this many rows, or more until they have settled this closely.
_FIRST_ROWS, _SETTLED = 128, 1e-10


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
        self.complete = bool(self.measured.all())
        u = np.vstack([np.vstack([record.u for record in records]).T, np.ones(self.rows)])
        self.first_inputs = u[:, self.starts[self.record]]
        self.moves = u - self.first_inputs
        # How many sensitivities have been worked out, which is the measure of a search's work.
        self.spent = 0
        self.whitening = functools.lru_cache(4)(functools.partial(Whitening, self))
        self.delayed = functools.lru_cache(64)(self._delayed)
        self.from_rest = functools.lru_cache(32)(self.response)
        self.inside = functools.lru_cache(16)(self._inside)
        self.ages = functools.lru_cache(16)(self._ages)
        self.missed = functools.lru_cache(8)(self._missed)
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
        gain, first = sum(path.numerator), self.first_inputs[path.input]
        if integrates(path.denominator[1:]):
            return self.recursion(path.denominator, forcing + gain * first)
        return self.recursion(path.denominator, forcing) + gain / sum(path.denominator) * first

    def recursion(self, denominator: Sequence[float], signals: np.ndarray) -> np.ndarray:
        """Each signal over a monic `denominator`, starting from zero in every record."""
        if len(denominator) == 1:
            return signals
        band = np.empty((len(denominator), self.rows), order="F")
        for lag in range(1, len(denominator)):
            band[-1 - lag] = denominator[lag]
        if len(self.records) > 1:
            band *= self.inside(len(denominator))
        return _substituted(band, signals + _TINY)

    def past(self, signal: Signal, count: int) -> list[Signal]:
        """The signal 1 to `count` samples ago. Before its record, it was as at the start."""
        return [signal[self._rows_ago(lag + 1)] for lag in range(count)]

    def _delayed(self, source: int, lag: int) -> Signal:
        return self.moves[source][self._rows_ago(lag)]

    def _rows_ago(self, lag: int) -> np.ndarray:
        return np.arange(self.rows) - np.minimum(lag, self.age)

    def _inside(self, width: int) -> Band:
        """1 where the two rows of an entry are in the same record."""
        return np.asfortranarray(np.arange(width)[::-1, None] <= self.age, float)

    def _ages(self, skipped: int, most: int) -> Int[np.ndarray, " rows"]:
        return np.clip(self.age - skipped, 0, most)

    def _missed(self, width: int, skipped: int) -> Signals:
        """For each lag, 1 where the sample that long ago in the record is missing."""
        ages = self.ages(skipped, width)
        return np.array([np.roll(~self.measured, k) & (ages >= k) for k in range(width)], float)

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
        self.used, self.width = series.used(skipped), 1 + max(len(ar), len(ma))
        self.log_determinant, self.complete = 0.0, series.complete and not skipped
        if (width := self.width) == 1:
            return
        padded, moving = (np.array([1, *p, *[0.0] * (width - 1 - len(p))]) for p in (ar, ma))
        by_age = _covariances(padded, moving)
        if series.complete:
            # The gains then depend on a row's age alone.
            for count in (_FIRST_ROWS, 8 * _FIRST_ROWS, series.longest):
                ages = np.arange(min(count, series.longest))
                factor, failed = dpbtrf(by_age.take(ages, 0, mode="clip").T, overwrite_ab=True)
                if count >= series.longest or abs(factor[-1, -1] - 1) < _SETTLED:
                    break
        else:
            ages = series.ages(skipped, len(by_age))
            band = by_age.take(ages, 0, mode="clip").T
            # In the band's layout: coefficient j times the one as much earlier as the row says.
            products = _products(padded[::-1])[::-1, ::-1]
            band += _UNMEASURED * products @ series.missed(width, skipped)
            factor, failed = dpbtrf(band, overwrite_ab=True)
        # With a diagonal of ones, the substitution has no division to wait for.
        scale = 1 / factor[-1]
        self.factor = factor * scale
        self.weights = padded[: len(ar) + 1, None] * scale * (_lags(len(ar) + 1) <= ages)
        if series.complete:
            places = series.ages(skipped, len(ages) - 1)
            self.factor = self.factor.T.take(places, 0).T
            self.weights = self.weights.take(places, 1)
        self.log_determinant = np.inf if failed else -2 * float(np.log(self.weights[0]) @ self.used)

    def __call__(self, signals: np.ndarray) -> np.ndarray:
        """The standardised innovations of each signal, and 0 at the rows not used."""
        signals = signals if self.complete else signals * self.used
        if self.width == 1:
            return signals
        filtered = self.weights[0] * signals
        for lag in range(1, len(self.weights)):
            filtered[..., lag:] += self.weights[lag, lag:] * signals[..., :-lag]
        filtered += _TINY
        innovations = _substituted(self.factor, filtered)
        return innovations if self.complete else innovations * self.used

    def transposed(self, innovations: Signal) -> Signal:
        """The weights whose product with a signal is that of its innovations with these."""
        if self.width == 1:
            return innovations
        weighted = self.weights * dtbtrs(self.factor, innovations, "U", "N", "U")[0]
        for lag in range(1, len(weighted)):
            weighted[0, :-lag] += weighted[lag, lag:]
        return weighted[0] * self.used


def _substituted(band: Band, signals: np.ndarray) -> np.ndarray:
    """The recursion whose weights on earlier rows are the band's columns. It overwrites signals."""
    return dtbtrs(band, signals.T, "U", "T", "U", overwrite_b=True)[0].T


def _covariances(ar: np.ndarray, ma: np.ndarray) -> Float[np.ndarray, "ages width"]:
    """The columns of the band for a record's first rows. Later ones are as the last."""
    width, shocks = len(ar), _products(ma).cumsum(axis=1)
    spread, columns = state_spread(ar[1:], ma[1:]), np.zeros((2 * width - 1, width))
    for lag in range(width):
        shocks[lag, : width - 1 - lag] += spread.diagonal(lag)
        columns[lag:, -1 - lag] = shocks[lag, -1]
        columns[lag : lag + width, -1 - lag] = shocks[lag]
    return columns


def _products(polynomial: np.ndarray) -> Float[np.ndarray, "width width"]:
    """Entry (k, j) is the product of coefficients j and j + k."""
    lags = _lags(len(polynomial))
    return np.concatenate([polynomial, 0 * polynomial])[lags + lags.T] * polynomial


def _lags(width: int) -> Int[np.ndarray, "width 1"]:
    return np.arange(width)[:, None]
