"""The prediction-error method for one output: linear paths from the inputs, plus ARMA noise.

It maximises the exact Gaussian likelihood by Levenberg-Marquardt within bounds. What the paths can
fit is integrated out of the likelihood (REML): only the output's level in a search, and at the end
all of it. Otherwise a drift would seem smaller than it is, and so would the errors of the gains.
"""

import math
from collections.abc import Collection, Mapping

import numpy as np
from scipy.linalg.lapack import dgesv  # pyright: ignore[reportAttributeAccessIssue]

from jaxsid.solvers.estimate import OF_NOISE, Estimate, Key
from jaxsid.solvers.filters import Signal
from jaxsid.solvers.standard_errors import orthonormal

ITERATIONS = 40


@np.errstate(all="ignore")
def minimise(
    estimate: Estimate,
    tolerance: float = 0.1,
    target: float = math.inf,
    only: Collection[Key] | None = None,
    iterations: int = ITERATIONS,
    patience: int = 2,
    lent: Mapping[Key, Signal] | None = None,
) -> Estimate:
    """The best estimate near this one, to within `tolerance` of its deviance.

    After `patience` steps, it gives up once it cannot hope to get below a deviance of `target`.
    `only` has the values that may move, if not all. Sensitivities that are `lent` by a like
    estimate stand in for its own in those first steps, while it is short of the target.
    """
    keys = [key for key in estimate.free if only is None or key in only]
    # Long records would otherwise be polished far beyond any use.
    tolerance, damping = tolerance * max(1, estimate.samples / 3000), 1e-2
    for iteration in range(iterations if math.isfinite(estimate.deviance) and keys else 0):
        if lent and iteration <= patience and estimate.deviance > target:
            own = iter(estimate.jacobian([key for key in keys if key not in lent]))
            slopes = np.array([lent[key] if key in lent else next(own) for key in keys])
        else:
            slopes = estimate.sensitivities if only is None else estimate.jacobian(keys)
        now = np.array([estimate.values[key] for key in keys])
        low, high, stride = np.array([estimate.limits[key] for key in keys]).T
        prior = np.array([[term.slopes.get(key, 0.0) for term in estimate.prior] for key in keys])
        pull = slopes @ estimate.errors / estimate.variance
        pull = (pull - prior @ [term.size for term in estimate.prior]) * stride
        pressed = ((now <= low) & (pull < 0)) | ((now >= high) & (pull > 0))
        pull, reach = pull * ~pressed, stride * ~pressed
        curvature = slopes @ slopes.T / estimate.variance + prior @ prior.T
        curvature *= reach[:, None] * reach
        ridge = 1e-12 * curvature.diagonal()
        while True:
            step = dgesv(curvature + np.diag(ridge + damping), pull)[2]
            hope = float(2 * pull @ step - step @ curvature @ step)
            if not hope > tolerance or (
                iteration >= patience and _hopeless(estimate, hope, target)
            ):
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


def with_noise_fitted(estimate: Estimate, target: float) -> Estimate:
    """A brief fit with the paths held, which shows whether new noise is worth a whole one."""
    own = [key for key in estimate.values if key[0] in (*OF_NOISE, "level", "slope")]
    return minimise(estimate, 0.3, target + 2, own, patience=1)


def with_best_start(estimate: Estimate, delay: int, iterations: int = ITERATIONS) -> Estimate:
    """The better of starting each record at rest, and giving each its own initial state.

    Rest is believed until disproved: it is all that tells a step in the first rows from a
    transient. Inputs from before a record reach its first `delay` rows.
    """
    series = estimate.series
    # Half of the samples are kept, whatever the delay.
    delay = min(delay, int(np.median(series.age[series.measured])))

    def price(each: Estimate) -> float:
        """What chance could gain: 1 a state, with a variance of 2 a state and a row lost."""
        lost, moving = series.measured.sum() - each.samples, each.skipped is not None
        if moving and each.samples < 2 * (each.states + len(each.free)):
            return math.inf
        chance = 4 * math.sqrt(2 * (each.states + lost)) + math.log(each.samples)
        return each.states + moving * chance

    for skipped in (None, delay):
        if skipped == estimate.skipped:
            continue
        trial = Estimate(series, estimate.meaning, estimate.values, skipped)
        target = estimate.deviance + price(estimate) - price(trial)
        # Initial states that help do much of it before any other value has moved.
        if skipped is None or trial.deviance < max(target, (target + estimate.deviance) / 2):
            trial = minimise(trial, target=target, iterations=iterations)
            estimate = trial if trial.deviance < target else estimate
    return estimate


@np.errstate(all="ignore")
def polished(estimate: Estimate, tolerance: float, iterations: int = ITERATIONS) -> Estimate:
    """The estimate with all that the paths can fit integrated out, not only the level."""
    basis = orthonormal(estimate.response_slopes(estimate.free) * estimate.whitening.used)[0]
    whole = Estimate(estimate.series, estimate.meaning, estimate.values, estimate.skipped, basis)
    if not math.isfinite(whole.deviance):
        return estimate
    return minimise(whole, tolerance, iterations=iterations)


def _hopeless(estimate: Estimate, hope: float, target: float) -> bool:
    """Whether four times what a step promises to take off the errors would miss the target."""
    fall = -estimate.freedom * math.log(max(1 - hope / estimate.freedom, 1e-300))
    return estimate.deviance - 4 * fall - 1 > target
