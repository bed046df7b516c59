"""How uncertain a prediction-error estimate is."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import solve_toeplitz

from jaxsid.solvers.estimate import EXACT, Estimate
from jaxsid.solvers.filters import Signal, Signals

# A slope below this is rounding, and a direction with less than this share of its parameters' own
# information has none.
_FELT = _BLIND = 1e-9
_COLOUR_ORDERS = 1, 2, 4, 8, 16, 32, 64

Factor = Float[np.ndarray, "directions values"]


class Uncertainty(NamedTuple):
    """The covariance of the free values is `factor.T @ factor`, and infinite along `blind`."""

    factor: Factor
    blind: Factor


def uncertainty(estimate: Estimate) -> Uncertainty:
    """It allows for whatever colour the errors still have, so it holds for output error too."""
    used = estimate.whitening.used > 0
    basis, factor, blind = orthonormal(estimate.sensitivities[:, used])
    if len(colour := _colour(estimate.errors[used])) > 1:
        size = 2 << basis.shape[1].bit_length()
        coloured = np.fft.irfft(np.fft.rfft(basis, size) / np.fft.rfft(colour, size))
        factor = np.linalg.qr(coloured.T, "r") @ factor
    spare = max(estimate.freedom - estimate.states, 1)
    return Uncertainty(factor * math.sqrt(estimate.variance * estimate.freedom / spare), blind)


def orthonormal(slopes: Signals) -> tuple[Signals, Factor, Factor]:
    """A basis of these signals, their weights in it, and the weights that make nothing of them."""
    sizes = np.linalg.norm(slopes, axis=1)
    felt = sizes > _FELT
    sizes = np.where(felt, sizes, 1)
    slopes = slopes * (felt / sizes)[:, None]
    information, directions = np.linalg.eigh(slopes @ slopes.T)
    seen = information > _BLIND
    weights = (directions[:, seen] / np.sqrt(information[seen])).T
    return weights @ slopes, weights / sizes, directions[:, ~seen].T / sizes


def _colour(errors: Signal) -> Signal:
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
