"""Models with known coefficients, and a cell such as a user would write."""

import jax.numpy as jnp
import numpy as np

import jaxsid
from jaxsid.cells.linear import Linear
from jaxsid.cells.polynomial import Polynomial


def linear(weights, lags, bias=0.0, inputs=1, intercept=True):
    weights = np.atleast_2d(np.array(weights, float))
    cell = Linear(weights, np.full(len(weights), float(bias)), intercept)
    return jaxsid.Model(cell, lags, inputs=inputs, outputs=len(weights))


def polynomial(terms, coefficients, lags, inputs=1):
    size = lags.regressors(inputs, len(terms)).size
    cell = Polynomial.of(terms, coefficients, size)
    return jaxsid.Model(cell, lags, inputs=inputs, outputs=len(terms))


class Leaky(jaxsid.Cell):
    """A linear map, plus a hidden state that filters the regressors and the errors."""

    direct: np.ndarray
    drive: np.ndarray
    leak: np.ndarray
    gain: np.ndarray

    @staticmethod
    def random(regressors, outputs):
        draw = np.random.default_rng(0).normal
        wide, narrow = 0.2 * draw(size=(2, outputs, regressors)), 0.3 * draw(size=(2, outputs))
        return Leaky(*wide, *narrow)

    def output(self, hidden, x):
        return self.direct @ x + hidden

    def advance(self, hidden, x, error):
        return self.leak * hidden + jnp.tanh(self.drive @ x) + self.gain * error

    @property
    def hidden_size(self):
        return len(self.leak)
