"""The prediction-error method for one output: linear paths from the inputs, plus ARMA noise.

It maximises the exact Gaussian likelihood by Levenberg-Marquardt within bounds. The output's level
is integrated out of the likelihood (REML), without which a slow drift would seem to die out sooner
than it does, and the errors of the gains would come out too small.
"""

import functools
import math
from collections.abc import Collection, Mapping
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Float
from scipy.linalg import solve_toeplitz

from jaxsid.model.disturbance import integrates
from jaxsid.solvers.filters import CONSTANT, Path, Series, Signal, Signals, Whitening

# A parameter is a name and the input or the power of q⁻¹ that it belongs to.
Key = tuple[str, int]
Values = Mapping[Key, float]

DIFFERENCE = 1e-4
# In scaled units, an innovation variance below this is rounding.
_EXACT = 1e-14
# A direction with less than this share of its parameters' own information has none.
_BLIND = 1e-9


class Limits(NamedTuple):
    """A parameter's bounds, which fix it if they are equal, and its longest step."""

    low: float = -math.inf
    high: float = math.inf
    stride: float = 1e3


class Parametrisation(Protocol):
    """What some named values mean. Which names are there decides the structure."""

    def paths(self, values: Values) -> list[Path]: ...

    def noise(self, values: Values) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The AR and the MA coefficients."""
        ...

    def limits(self, key: Key, values: Values) -> Limits: ...


class Uncertainty(NamedTuple):
    """The covariance of the free values is `errors.T @ errors`, and infinite along `blind`."""

    errors: Float[np.ndarray, "directions free"]
    blind: Float[np.ndarray, "others free"]


class Estimate:
    """Values, and the prediction errors that they leave.

    With `skipped` None, each record starts at rest. Otherwise every path has its own initial state
    in each record, and the first `skipped` rows, which unknown inputs still reach, are not used.
    """

    def __init__(
        self, series: Series, meaning: Parametrisation, values: Values, skipped: int | None = None
    ) -> None:
        self.series, self.meaning, self.skipped = series, meaning, skipped
        self.limits = {key: meaning.limits(key, values) for key in values}
        self.values = {
            k: min(max(values[k], low), high) for k, (low, high, _) in self.limits.items()
        }
        self.free = [key for key, (low, high, _) in self.limits.items() if low < high]
        self.paths, self.noise = meaning.paths(self.values), meaning.noise(self.values)
        self.whitening = Whitening(series, *self.noise, skipped or 0)
        self.samples = int(self.whitening.used.sum())
        self.responses = [series.response(path) for path in self.paths]
        self.residual = series.y - sum(self.responses)
        self._set_initial_states()
        self.errors, self.inflation = self._whitened(self.whitening)
        self.variance = float(self.errors @ self.errors) / max(self.samples - 1, 1) + _EXACT
        # Twice the negative log-likelihood, as if the rows skipped fitted like the others.
        deviance = series.used(0).sum() * math.log(self.variance * self.inflation**2)
        self.deviance = float(deviance) if math.isfinite(deviance) else math.inf

    def at(self, values: Values) -> "Estimate":
        return Estimate(self.series, self.meaning, values, self.skipped)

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
        changes, direct = np.zeros((2, len(keys), self.series.rows))
        for row, key in enumerate(keys):
            room = self.values[key] + DIFFERENCE <= self.limits[key].high
            step = DIFFERENCE if room else -DIFFERENCE
            values = {**self.values, key: self.values[key] + step}
            for index, path in enumerate(self.meaning.paths(values)):
                if path != self.paths[index]:
                    moved = self.series.response(path, self._kicks.get(index))
                    changes[row] += (moved - self.responses[index]) / step
            if (noise := self.meaning.noise(values)) != self.noise:
                errors, inflation = self._whitened(
                    Whitening(self.series, *noise, self.skipped or 0)
                )
                direct[row] = (self.errors - errors * (inflation / self.inflation)) / step
        moving = changes.any(axis=1)
        if moving.any():
            direct[moving] += self.whitening(changes[moving])
        return self.unexplained(np.where(np.isfinite(direct), direct, 0))

    @functools.cached_property
    def sensitivities(self) -> Signals:
        return self.jacobian(self.free)

    def uncertainty(self) -> Uncertainty:
        """It allows for whatever colour the errors still have, so it holds for output error too."""
        used = self.whitening.used > 0
        slopes = self.sensitivities[:, used]
        sizes = np.linalg.norm(slopes, axis=1)
        # Below this, a difference is rounding.
        felt = sizes > 1e-9
        sizes = np.where(felt, sizes, 1)
        slopes = slopes * (felt / sizes)[:, None]
        information, directions = np.linalg.eigh(slopes @ slopes.T)
        seen = information > _BLIND
        influence = directions[:, seen] / information[seen] @ directions[:, seen].T @ slopes
        spare = self.samples - len(self.free) - self.states
        influence = _coloured(influence, self.errors[used])
        variances, axes = np.linalg.eigh(influence @ influence.T)
        variances = np.maximum(variances, 0) * self.variance * self.samples / max(spare, 1)
        return Uncertainty((axes * np.sqrt(variances)).T / sizes, directions[:, ~seen].T / sizes)

    def _whitened(self, whitening: Whitening) -> tuple[Signal, float]:
        """The errors, and the factor on them that turns the likelihood into a sum of squares."""
        errors, level = whitening(np.array([self.residual, np.ones(self.series.rows)]))
        volume = whitening.log_determinant + math.log(level @ level + 1e-300)
        return errors, math.exp(min(volume / max(2 * self.samples - 2, 1), 100))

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


@np.errstate(all="ignore")
def minimise(
    estimate: Estimate,
    tolerance: float = 0.1,
    target: float = math.inf,
    only: Collection[Key] | None = None,
    iterations: int = 40,
) -> Estimate:
    """The best estimate near this one, to within `tolerance` of its deviance.

    It gives up once it cannot hope to get below a deviance of `target`. `only` has the values
    that may move, if not all.
    """
    keys = [key for key in estimate.free if only is None or key in only]
    # Long records would otherwise be polished far beyond any use.
    tolerance, damping = tolerance * max(1, estimate.samples / 3000), 1e-2
    for iteration in range(iterations if math.isfinite(estimate.deviance) and keys else 0):
        slopes = estimate.sensitivities if only is None else estimate.jacobian(keys)
        now = np.array([estimate.values[key] for key in keys])
        low, high, stride = np.array([estimate.limits[key] for key in keys]).T
        pull = slopes @ estimate.errors / estimate.variance * stride
        pressed = ((now <= low) & (pull < 0)) | ((now >= high) & (pull > 0))
        pull, reach = pull * ~pressed, stride * ~pressed
        curvature = slopes @ slopes.T / estimate.variance * np.outer(reach, reach)
        ridge = np.diag(1e-12 * curvature.diagonal())
        while True:
            step = np.linalg.solve(curvature + ridge + damping * np.eye(len(keys)), pull)
            hope = float(2 * pull @ step - step @ curvature @ step)
            if not hope > tolerance or (iteration > 1 and estimate.deviance - 5 * hope > target):
                return estimate
            if abs(step).max() <= 1:
                moved = dict(zip(keys, (now + stride * step).tolist(), strict=True))
                trial = estimate.at(estimate.values | moved)
                gained = estimate.deviance - trial.deviance
                if gained > 0:
                    break
                # The next try must be shorter, however small the damping was.
                damping = max(damping, 0.25 * hope / float(step @ step))
            damping *= 3
        estimate = trial
        damping *= 0.1 if gained > 0.6 * hope else 1 if gained > 0.2 * hope else 3
        if gained < tolerance / 2:
            break
    return estimate


def _coloured(influence: Signals, errors: Signal) -> Signals:
    """Signals whose products are those of `influence` under the errors' correlation.

    That is taken from an autoregression, whose order the Bayesian criterion chooses.
    """
    count = len(errors)
    size = 2 << count.bit_length()
    products = np.fft.irfft(abs(np.fft.rfft(errors, size)) ** 2)[:65]
    if products[0] < count * _EXACT:
        return influence
    fits = [(0.0, np.zeros(0), 1.0)]
    for order in (order for order in (1, 2, 4, 8, 16, 32, 64) if 8 * order < count):
        weights = solve_toeplitz(products[:order], products[1 : order + 1])
        left = max(1 - weights @ products[1 : order + 1] / products[0], 1e-12)
        fits.append((count * math.log(left) + order * math.log(count), weights, left))
    _, weights, left = min(fits, key=lambda fit: fit[0])
    if not len(weights):
        return influence
    colour = math.sqrt(left) / np.fft.rfft(np.append(1, -weights), size)
    return np.fft.irfft(np.fft.rfft(influence, size) * colour)
