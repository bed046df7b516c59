"""One output's polynomials as named values, and where their fit starts."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxsid.records.gaps import bridged
from jaxsid.solvers.arma import (
    NOISE_LIMITS,
    Noise,
    mirrored,
    noise_polynomials,
    reflections,
    stable_polynomial,
    with_noise,
)
from jaxsid.solvers.estimate import Estimate, Key, Limits, Surprise, Values
from jaxsid.solvers.filters import CONSTANT, Path, Series, Signal
from jaxsid.solvers.prediction_error import minimise

# Slow plants, sampled fast, have reflection coefficients far nearer to 1 than noise has.
_POLES = Limits(-9.0, 9.0, 1.0)
_REFILTERINGS = 8


class Polynomials(NamedTuple):
    """The orders of `A y = Σ B/F u(t - nk) + C/D e`. A and F are held as reflections."""

    na: int
    nb: Sequence[int]
    nf: Sequence[int]
    nk: Sequence[int]
    nc: int
    nd: int

    @property
    def sources(self) -> list[int]:
        return [source for source, count in enumerate(self.nb) if count]

    @property
    def reach(self) -> int:
        return max((self.nk[j] + self.nb[j] - 1 for j in self.sources), default=0)

    def a(self, values: Values) -> tuple[float, ...]:
        return (1.0, *stable_polynomial(reflections(values, "a")))

    def b(self, values: Values, source: int) -> tuple[float, ...]:
        return tuple(values[f"b{source}", k] for k in range(self.nb[source]))

    def f(self, values: Values, source: int) -> tuple[float, ...]:
        return (1.0, *stable_polynomial(reflections(values, f"f{source}")))

    def paths(self, values: Values) -> list[Path]:
        found = [
            Path(j, self.nk[j], self.b(values, j), _product(self.a(values), self.f(values, j)))
            for j in self.sources
        ]
        return [*found, Path(CONSTANT, 0, (values["level", 0],))]

    def noise(self, values: Values) -> tuple[tuple[float, ...], tuple[float, ...]]:
        d, c = noise_polynomials(values)
        return _product(self.a(values), (1.0, *d))[1:], c

    def prior(self, values: Values) -> list[Surprise]:
        return []

    def limits(self, key: Key, values: Values) -> Limits:
        return NOISE_LIMITS.get(key[0], _POLES if key[0][0] in "af" else Limits())

    def starts(self, series: Series) -> Iterator[dict[Key, float]]:
        """From the signals as they are, with and without F, and from their changes."""
        y = bridged(series.y, ~series.measured)
        y = y - y[series.starts][series.record]
        slow = with_noise({}, Noise(self.nd, self.nc))
        white = dict.fromkeys(slow, 0.0)
        for differenced in (False, True):
            regression = _Regression(series, differenced)
            values = self._least_squares(regression, y)
            if any(self.nf) and not differenced:
                yield values | white
            # Changes ignore a drift, so theirs is the start for noise that drifts.
            noise = slow if differenced and self.nd else white
            yield self._refiltered(regression, y, values) | noise

    def _least_squares(self, regression: "_Regression", y: Signal) -> dict[Key, float]:
        """A and B as for an ARX model, with F at 1."""
        taps = [tap for j in self.sources for tap in self._taps(regression.series, j)]
        a, b = regression.solve(y, self.na, taps, [1.0])
        values = {("level", 0): 0.0} | as_reflections("a", a)
        for j in self.sources:
            values |= {(f"b{j}", k): b.pop(0) for k in range(self.nb[j])}
            values |= {(f"f{j}", k): 0.0 for k in range(self.nf[j])}
        return values

    def _refiltered(self, regression: "_Regression", y: Signal, start: Values) -> dict[Key, float]:
        """Steiglitz and McBride's iteration, for each B/F in turn."""
        series, values = regression.series, dict(start)
        target = np.dot(self.a(values), [y, *series.past(y, self.na)])

        def part(j: int) -> Signal:
            forcing = np.dot(self.b(values, j), self._taps(series, j))
            return series.recursion(self.f(values, j), forcing)

        for j in [j for j in self.sources if self.nf[j]] * _REFILTERINGS:
            own = target - sum(part(other) for other in self.sources if other != j)
            f, b = regression.solve(own, self.nf[j], self._taps(series, j), self.f(values, j))
            values |= as_reflections(f"f{j}", f) | {(f"b{j}", k): w for k, w in enumerate(b)}
        return values

    def _taps(self, series: Series, source: int) -> list[Signal]:
        return [series.delayed(source, self.nk[source] + k) for k in range(self.nb[source])]


class _Regression(NamedTuple):
    series: Series
    differenced: bool

    def solve(
        self, y: Signal, order: int, taps: list[Signal], prefilter: Sequence[float]
    ) -> tuple[list[float], list[float]]:
        """The denominator and the numerator of least equation error, all over `prefilter`."""
        series = self.series
        table = np.array([*series.past(-y, order), *taps, np.ones(series.rows), y])
        table = series.recursion(prefilter, table)
        table = np.diff(table) * (series.age[1:] > 0) if self.differenced else table
        weights = np.linalg.lstsq(table[:-1].T, table[-1])[0].tolist()
        return weights[:order], weights[order:-1]


def with_numerators_fitted(estimate: Estimate) -> Estimate:
    """After one step in B and the level, in which the errors are linear."""
    linear = [key for key in estimate.values if key[0] == "level" or key[0].startswith("b")]
    return minimise(estimate, only=linear, iterations=1)


def as_reflections(name: str, coefficients: Sequence[float]) -> dict[Key, float]:
    """The values of the polynomial with these coefficients, its unstable roots mirrored."""
    rest, values, most = mirrored(coefficients), {}, math.tanh(_POLES.high)
    while len(rest):
        k = min(max(-rest[-1], -most), most)
        values[name, len(rest) - 1] = math.atanh(k)
        rest = (rest[:-1] + k * rest[:-1][::-1]) / (1 - k * k)
    return values


def _product(first: Sequence[float], second: Sequence[float]) -> tuple[float, ...]:
    return tuple(np.convolve(first, second).tolist())
