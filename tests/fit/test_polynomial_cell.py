"""The polynomial cell: values, gradients, padding and noise terms."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxsid
from jaxsid.cells.polynomial import Polynomial

# 2 + 3 x0 x3², and -x3.
CELL = Polynomial.of([[(), (0, 3, 3)], [(3,)]], [[2, 3], [-1]], regressor_count=4)


def test_outputs_are_updated_together():
    cell = Polynomial.of([[(1,), (2,)], [(0, 1)]], [[0.5, 1], [1]], regressor_count=3)
    model = jaxsid.Model(cell, jaxsid.Lags(1, 1), outputs=2)
    data = jaxsid.Data(u=[1, 0, 0, 0], y=np.array([[1, 2], [0, 0], [0, 0], [0, 0]]))
    np.testing.assert_allclose(jaxsid.predict(model, data)[1:], [[2, 2], [1, 4], [2, 4]])


def test_gradients_are_finite_at_zero():
    for differentiate in (jax.jacfwd, jax.jacrev):
        slopes = jax.jit(differentiate(lambda x: CELL.padded().output(jnp.zeros(0), x)))
        np.testing.assert_array_equal(slopes(jnp.zeros(4)), [[0, 0, 0, 0], [0, 0, 0, -1]])


def test_padding_neither_trains_nor_survives_trimming():
    padded = CELL.padded()
    assert padded.terms.shape == (2, 8, 3)
    assert padded.parameter_count == CELL.parameter_count == 3
    assert padded.decayed().coefficients.sum() == 2
    trimmed, kept = padded.trimmed()
    assert kept.tolist() == [True, False, False, True]
    assert trimmed.terms.shape == (2, 2, 3)
    x = np.array([2, 9, 9, 5], np.float32)
    np.testing.assert_allclose(padded.output(np.zeros(0), x), [152, -5])
    np.testing.assert_allclose(trimmed.output(np.zeros(0), x[kept]), [152, -5])


def test_past_errors_are_the_hidden_state():
    cell = Polynomial.of([[(0,)]], [[0.5]], regressor_count=1, noise=[[0.4, -0.2]])
    model, y = jaxsid.Model(cell, jaxsid.Lags(1), inputs=0), [2, 4, 0, 6, 2, 8]
    expected, errors = [2.0], [0.0, 0.0]
    for t in range(1, 6):
        expected.append(0.5 * y[t - 1] + 0.4 * errors[-1] - 0.2 * errors[-2])
        errors.append(y[t] - expected[-1])
    np.testing.assert_allclose(jaxsid.predict(model, jaxsid.Data(y=y), horizon=1), expected)
    np.testing.assert_allclose(jaxsid.predict(model, jaxsid.Data(y=y)), 2 * 0.5 ** np.arange(6))
