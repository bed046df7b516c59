"""How uncertain a prediction-error estimate is."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import solve_toeplitz

from jaxsid.solvers.estimate import EXACT, OF_NOISE, Estimate
from jaxsid.solvers.filters import Signal, Signals

# A slope below this is rounding, and a direction with less than this share of its parameters' own
# information has none.
_FELT = _BLIND = 1e-9
_SCALE_RATIO = 3.0
# Errors take the structure as known. On simulated logs, choosing it makes misses this much larger.
_CHOICE = 1.1
_COLOUR_ORDERS = 1, 2, 4, 8, 16, 32, 64

Factor = Float[np.ndarray, "directions values"]


class Uncertainty(NamedTuple):
    """The covariance of the free values is `factor.T @ factor`, and infinite along `blind`."""

    factor: Factor
    blind: Factor


def uncertainty(estimate: Estimate, trust_noise: bool) -> Uncertainty:
    """It allows for whatever colour the errors still have, so it holds for output error too.

    Under feedback the inputs are in part filtered past errors, and what that part says of the
    paths holds only if the noise has exactly the orders given. Without `trust_noise` it does not
    count, so a log at a constant setpoint gives wide errors.
    """
    used, slopes = estimate.whitening.used > 0, estimate.sensitivities.copy()
    if not trust_noise:
        of_paths = np.array([name not in OF_NOISE for name, _ in estimate.free])
        past = orthonormal(_past_errors(estimate) * used)[0]
        slopes[of_paths] -= slopes[of_paths] @ past.T @ past
    basis, factor, blind = orthonormal(slopes[:, used])
    if len(colour := colour_of(estimate.errors[used])) > 1:
        factor = np.linalg.qr(coloured(basis, colour).T, "r") @ factor
    spare = max(estimate.freedom - estimate.states, 1)
    return Uncertainty(factor * math.sqrt(estimate.variance * estimate.freedom / spare), blind)


def uncertainty_after_choice(estimate: Estimate) -> Uncertainty:
    factor, blind = uncertainty(estimate, trust_noise=False)
    return Uncertainty(_CHOICE * factor, blind)


def orthonormal(slopes: Signals) -> tuple[Signals, Factor, Factor]:
    """A basis of these signals, their weights in it, and the weights that make nothing of them."""
    factor, blind = factors(slopes @ slopes.T)
    return factor @ slopes, factor, blind


def factors(information: Float[np.ndarray, "values values"]) -> Uncertainty:
    """The inverse of an information matrix, and the directions in which it has none."""
    sizes = np.sqrt(np.maximum(information.diagonal(), 0))
    felt = sizes > _FELT
    sizes = np.where(felt, sizes, 1)
    shares, directions = np.linalg.eigh(information * np.outer(felt / sizes, felt / sizes))
    seen = shares > _BLIND
    weights = (directions[:, seen] / np.sqrt(shares[seen])).T
    return Uncertainty(weights / sizes, directions[:, ~seen].T / sizes)


def _past_errors(estimate: Estimate) -> Signals:
    """The errors through lags of all time scales, which between them make most filters."""
    series = estimate.series
    (last,) = series.past(estimate.errors, 1)
    spacing = series.rows / estimate.samples
    count = min(math.log(series.longest / spacing, _SCALE_RATIO), estimate.samples / 20)
    lags = spacing * _SCALE_RATIO ** np.arange(-1.0, count - 2)
    filtered = [series.recursion((1, -math.exp(-1 / lag)), last * (series.age > 0)) for lag in lags]
    return np.reshape(filtered, (-1, series.rows))


def coloured(signals: Signals, colour: Signal) -> Signals:
    """The signals over that polynomial, tails and all."""
    size = 2 << signals.shape[1].bit_length()
    return np.fft.irfft(np.fft.rfft(signals, size) / np.fft.rfft(colour, size))


def colour_of(errors: Signal) -> Signal:
    """The polynomial over which white noise of their variance is correlated as the errors are.

    It is an autoregression, whose order the Bayesian criterion chooses.
    """
    count = len(errors)
    products = np.fft.irfft(abs(np.fft.rfft(errors, 2 << count.bit_length())) ** 2)
    fits = [(0.0, np.ones(1))]
    for order in _COLOUR_ORDERS if products[0] > count * EXACT else ():
        if 8 * order < count:
            weights = solve_toeplitz(products[:order], products[1 : order + 1])
            left = max(1 - weights @ products[1 : order + 1] / products[0], 1e-12)
            criterion = count * math.log(left) + order * math.log(count)
            fits.append((criterion, np.append(1, -weights) / math.sqrt(left)))
    return min(fits, key=lambda fit: fit[0])[1]
