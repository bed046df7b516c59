"""Higher orders for a process model's paths, one mode at a time."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxsid.fit.transfer.polynomials import Polynomials, as_reflections, with_numerators_fitted
from jaxsid.solvers.arma import DISTURBANCES, NOISE_LIMITS, noise_of, with_noise
from jaxsid.solvers.estimate import Estimate, Values
from jaxsid.solvers.filters import Path, Series, Signal
from jaxsid.solvers.prediction_error import minimise, with_best_start, with_noise_fitted
from jaxsid.solvers.process.forms import sampled, sources
from jaxsid.solvers.standard_errors import orthonormal

# Polynomials of higher order are too ill-conditioned to fit, and state-space models take over.
_MOST_POLES = 6
_LAG_RATIO, _PERIOD_RATIO, _DAMPING = 3.0, 1.6, 0.2
_STEPS = 15


class Mode(NamedTuple):
    """What a path might lack: free weights on its `shapes`, which are filters of its input."""

    shapes: Sequence[Path]
    denominator: tuple[float, ...]


def grown(series: Series, process: Values, earliest: Sequence[int], budget: float) -> Estimate:
    """A process model without integrators as polynomials, with each mode that pays its price.

    No input acts before its `earliest` lag. `budget` is as in the search for process models.
    """
    paths = [path for source in sources(process) for path in sampled(process, source)]
    best = _started(_as_estimate(series, paths, process, 0))
    unit = math.log(best.samples)
    while series.spent < budget and math.isfinite(best.deviance):
        if (start := _most_promising(best, earliest, unit)) is None:
            break
        target = best.deviance - unit * (len(start.free) - len(best.free))
        trial = minimise(with_numerators_fitted(start), target=target, iterations=_STEPS)
        if not trial.deviance < target:
            break
        best = _with_simpler_noise(trial, unit)
    return best


def _with_simpler_noise(best: Estimate, unit: float) -> Estimate:
    """The noise stood in for what the paths lacked."""
    for noise in DISTURBANCES["auto"]:
        if noise.ar + noise.ma < sum(noise_of(best.values)[:2]):
            trial = best.at(with_noise(best.values, noise))
            target = best.deviance + unit * (len(best.free) - len(trial.free))
            trial = with_noise_fitted(trial, target)
            best = trial if trial.deviance < target else best
    return best


def _started(estimate: Estimate) -> Estimate:
    assert isinstance(estimate.meaning, Polynomials)
    return minimise(with_best_start(estimate, estimate.meaning.reach, 1), iterations=_STEPS)


def _as_estimate(
    series: Series, paths: Sequence[Path], like: Values, skipped: int | None
) -> Estimate:
    """These paths, with the level and the noise that `like` has."""
    values = {key: like[key] for key in like if key[0] in ("level", *NOISE_LIMITS)}
    nb, nf, nk = np.zeros((3, len(series.moves) - 1), int).tolist()
    for j, nk[j], numerator, denominator in paths:
        nb[j], nf[j] = len(numerator), len(denominator) - 1
        values |= {(f"b{j}", k): weight for k, weight in enumerate(numerator)}
        values |= as_reflections(f"f{j}", denominator[1:])
    return Estimate(series, Polynomials(0, nb, nf, nk, 0, 0), values, skipped)


def _most_promising(estimate: Estimate, earliest: Sequence[int], unit: float) -> Estimate | None:
    """A start with the mode that the score test favours, if it is near to paying its price."""
    series, paths = estimate.series, estimate.paths[:-1]
    known = orthonormal(estimate.sensitivities)[0]
    errors = estimate.errors - estimate.errors @ known.T @ known
    found, most = None, -unit
    for index, path in enumerate(paths):
        for shapes, added in _modes(path, earliest[path.input], series.longest):
            responses = np.array([series.response(shape) for shape in shapes])
            signals = estimate.unexplained(estimate.whitening(responses))
            basis, factor, _ = orthonormal(signals - signals @ known.T @ known)
            shown = basis @ errors
            score = shown @ shown / estimate.variance - unit * (len(shapes) + len(added) - 1)
            if score > most:
                weights = shown @ factor
                found, most = (index, _with_mode(path, shapes, added, weights)), score
    if found is None:
        return None
    paths[found[0]] = found[1]
    return _as_estimate(series, paths, estimate.values, estimate.skipped)


def _modes(path: Path, earliest: int, span: int) -> Iterator[Mode]:
    """An earlier onset, lags of all time scales, and resonances."""
    source, lag, _, denominator = path
    if lag > earliest:
        yield Mode([Path(source, lag - 1, (sum(denominator),), denominator)], (1.0,))
    room = _MOST_POLES + 1 - len(denominator)
    for time in _ladder(0.5, span / 10, _LAG_RATIO) if room > 0 else ():
        own = 1.0, -math.exp(-1 / time)
        yield Mode([Path(source, lag, (sum(own),), own)], own)
    for time in _ladder(0.4, span / 100, _PERIOD_RATIO) if room > 1 else ():
        radius = math.exp(-_DAMPING / time)
        own = 1.0, -2 * radius * math.cos(1 / time), radius**2
        yield Mode([Path(source, lag + k, (sum(own),), own) for k in range(2)], own)


def _ladder(low: float, high: float, ratio: float) -> list[float]:
    return [low * ratio**step for step in range(int(math.log(high / low, ratio)) + 1)]


def _with_mode(
    path: Path, shapes: Sequence[Path], added: tuple[float, ...], weights: Signal
) -> Path:
    lag = min(path.lag, shapes[0].lag)
    numerator = np.r_[np.zeros(path.lag - lag), np.convolve(path.numerator, added)]
    for shape, weight in zip(shapes, weights, strict=True):
        own = np.convolve(shape.numerator, path.denominator if added[1:] else [1])
        numerator[shape.lag - lag :][: len(own)] += weight * own
    denominator = np.convolve(path.denominator, added)
    return Path(path.input, lag, tuple(numerator.tolist()), tuple(denominator.tolist()))
