"""Values of one output's linear model, with the prediction errors and likelihood that they give."""

import functools
import math
from collections.abc import Collection, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from jaxsid.model.disturbance import integrates
from jaxsid.solvers.filters import CONSTANT, Path, Series, Signal, Signals, Whitening

# A parameter is a name and the input or the power of q⁻¹ that it belongs to.
Key = tuple[str, int]
Values = Mapping[Key, float]

_DIFFERENCE = 1e-4
# The names of the values that move only the noise, and of those that move it with the paths.
OF_NOISE, _SHARED = ("ar", "ma"), "a"
# In scaled units, an innovation variance below this is rounding.
EXACT = 1e-14


class Limits(NamedTuple):
    """A parameter's bounds, which fix it if they are equal, and its longest step."""

    low: float = -math.inf
    high: float = math.inf
    stride: float = 1e3


class Surprise(NamedTuple):
    """A term of a prior: an error of unit variance, and how it grows with each value."""

    size: float
    slopes: Values


class Parametrisation(Protocol):
    """What some named values mean. Which names are there decides the structure."""

    def paths(self, values: Values) -> list[Path]: ...

    def noise(self, values: Values) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The AR and the MA coefficients."""
        ...

    def prior(self, values: Values) -> list[Surprise]: ...

    def limits(self, key: Key, values: Values) -> Limits: ...


class Estimate:
    """Values, and the prediction errors that they leave.

    With `skipped` None, each record starts at rest. Otherwise every path has its own initial state
    in each record, and the first `skipped` rows, which unknown inputs still reach, are not used.
    The sizes of the `integrated` signals, by default the level, are integrated out.
    """

    def __init__(
        self,
        series: Series,
        meaning: Parametrisation,
        values: Values,
        skipped: int | None = None,
        integrated: Signals | None = None,
    ) -> None:
        self.integrated = np.ones((1, series.rows)) if integrated is None else integrated
        self.series, self.meaning, self.skipped = series, meaning, skipped
        self.limits = {key: meaning.limits(key, values) for key in values}
        self.values = {
            k: min(max(values[k], low), high) for k, (low, high, _) in self.limits.items()
        }
        self.free = [key for key, (low, high, _) in self.limits.items() if low < high]
        self.paths, self.noise = meaning.paths(self.values), meaning.noise(self.values)
        self.whitening = series.whitening(*self.noise, skipped or 0)
        self.samples = np.count_nonzero(self.whitening.used)
        self.responses = [series.from_rest(path) for path in self.paths]
        self.residual = series.y - sum(self.responses)
        self.freedom = max(self.samples - len(self.integrated), 1)
        self._set_initial_states()
        self.errors, self.inflation = self._whitened(self.whitening)
        self.variance = float(self.errors @ self.errors) / self.freedom + EXACT
        # Twice the negative log-likelihood, as if the rows skipped fitted like the others.
        deviance = series.used(0).sum() * math.log(self.variance * self.inflation**2)
        self.prior = meaning.prior(self.values)
        deviance += sum(term.size**2 for term in self.prior)
        self.deviance = float(deviance) if math.isfinite(deviance) else math.inf

    def at(self, values: Values) -> "Estimate":
        return Estimate(self.series, self.meaning, values, self.skipped, self.integrated)

    def unexplained(self, signals: Signals) -> Signals:
        """Whitened signals, less what the initial states could make of them."""
        if self.states:
            for rows, solver in zip(self.series.records, self._solvers, strict=True):
                transients = self._transients[:, rows]
                signals[:, rows] -= signals[:, rows] @ transients.T @ solver @ transients
        return signals

    @functools.cached_property
    def level_freedom(self) -> float:
        """What it should cost, in deviance, that slow initial states give each record a level.

        They would otherwise win by fitting the drift. This integrates out a level of size 1.
        """
        if not self.states or len(self.series.records) == 1:
            return 0.0
        level = self.whitening(np.ones((1, self.series.rows)))
        taken = (level - self.unexplained(level.copy()))[0] ** 2
        return float(np.log1p(np.add.reduceat(taken, self.series.starts)[1:] / self.variance).sum())

    def jacobian(self, keys: Collection[Key]) -> Signals:
        """How fast the errors fall as each of these values grows, by finite differences."""
        slopes = self.response_slopes(keys)
        self.series.spent += len(keys)
        if moving := [index for index, row in enumerate(slopes) if row[-1] or row.any()]:
            slopes[moving] = self.whitening(slopes[moving])
        for row, key in zip(slopes, keys, strict=True):
            if key[0] in (*OF_NOISE, _SHARED):
                values, step = self._nudged(key)
                whitening = Whitening(self.series, *self.meaning.noise(values), self.skipped or 0)
                errors, inflation = self._whitened(whitening)
                row += (self.errors - errors * (inflation / self.inflation)) / step
        return self.unexplained(slopes if np.isfinite(slopes.sum()) else np.zeros(slopes.shape))

    def response_slopes(self, keys: Collection[Key]) -> Signals:
        slopes = np.zeros((len(keys), self.series.rows))
        for row, key in zip(slopes, keys, strict=True):
            if key[0] in OF_NOISE:
                continue
            values, step = self._nudged(key)
            for index, path in enumerate(self.meaning.paths(values)):
                if path != self.paths[index]:
                    moved = self.series.response(path, self._kicks.get(index))
                    row += (moved - self.responses[index]) / step
        return slopes

    @functools.cached_property
    def sensitivities(self) -> Signals:
        return self.jacobian(self.free)

    def _whitened(self, whitening: Whitening) -> tuple[Signal, float]:
        """The errors, and the factor on them that turns the likelihood into a sum of squares."""
        whitened = whitening(np.concatenate([self.residual[None], self.integrated]))
        gram = whitened[1:].dot(whitened[1:].T)
        volume = np.log(gram.item()) if gram.size == 1 else np.linalg.slogdet(gram)[1]
        volume += whitening.log_determinant
        return whitened[0], math.exp(min(volume / (2 * self.freedom), 100))

    def _nudged(self, key: Key) -> tuple[Values, float]:
        step = _DIFFERENCE * (1 if self.values[key] + _DIFFERENCE <= self.limits[key].high else -1)
        return {**self.values, key: self.values[key] + step}, step

    def _set_initial_states(self) -> None:
        """An initial state acts as kicks to its path's recursion, which least squares sizes."""
        series, moving = self.series, self.skipped is not None
        # An integrator's level is never known, and one per output is enough.
        owners = {
            path.denominator: index
            for index, path in enumerate(self.paths)
            if path.input == CONSTANT or (moving and not integrates(path.denominator[1:]))
        }
        modes = [(index, age) for own, index in owners.items() for age in range(len(own) - 1)]
        self.states, self._kicks = len(modes) * len(series.records), {}
        if not modes:
            return
        pulses = [1.0 * (series.age == age + (self.skipped or 0)) for _, age in modes]
        shapes = [
            series.recursion(self.paths[index].denominator, pulse)
            for (index, _), pulse in zip(modes, pulses, strict=True)
        ]
        whitened = self.whitening(np.array([*shapes, self.residual]))
        self._transients, self._solvers = whitened[:-1], []
        sizes = np.empty(self._transients.shape)
        for rows in series.records:
            products = whitened[:-1, rows] @ whitened[:, rows].T
            gram = products[:, :-1]
            self._solvers.append(np.linalg.inv(gram + np.diag(1e-11 * gram.diagonal() + 1e-16)))
            sizes[:, rows] = self._solvers[-1] @ products[:, -1:]
        for (index, _), pulse, shape, size in zip(modes, pulses, shapes, sizes, strict=True):
            self._kicks[index] = self._kicks.get(index, 0) + size * pulse
            self.responses[index] = self.responses[index] + size * shape
            self.residual = self.residual - size * shape
