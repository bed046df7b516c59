"""Rails and kinked units, against a loop in NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import jaxsid
from jaxsid import Data, InputError, Lags
from jaxsid.cells.mlp import Layer
from jaxsid.cells.state_space import Prior, StateSpace
from tests import oracles
from tests.handmade import polynomial

U, Y = oracles.first_order_plant(80, 0)
RAILS = np.array([[-0.4], [0.6]])


def test_a_railed_model_feeds_back_the_railed_output():
    model = polynomial([[(0,), (1,)]], [[0.8, 1]], Lags(na=1, nb=1)).replaced(rails=RAILS)
    expected = np.zeros(80)
    for t in range(1, 80):
        expected[t] = np.clip(0.8 * expected[t - 1] + U[t - 1], -0.4, 0.6)
    assert (expected == 0.6).any() and (expected == -0.4).any()
    data = Data(u=U, y=expected)
    for horizon in (1, 3, "free"):
        assert_allclose(jaxsid.predict(model.trimmed(), data, horizon), expected, atol=1e-12)
    assert jaxsid.equation(model) == "y(t) = min(max(0.8*y(t-1) + u(t-1), -0.4), 0.6)"
    start = model.replaced(cell=replace(model.cell, coefficients=np.array([[0.5, 0.7]])))
    assert_allclose(jaxsid.train(start, data).cell.coefficients, [[0.8, 1]], atol=1e-6)


def test_a_state_space_model_with_kinks_and_rails():
    data = Data(u=U, y=Y)
    model = jaxsid.state_space(data, order=1, hidden=2)
    readout = np.array([[0.1, -0.2], [0.3, 0.1]])
    cell = replace(model.cell, readout=readout, kinks=np.array([True, False]))
    model = model.replaced(cell=cell, rails=RAILS)
    x, scaling, expected = model.initial_state(U[:20], Y[:20]).hidden, model.scaling, []
    for u in (U[19:-1] - scaling.u_offset) / scaling.u_scale:
        both = np.append(x, u)
        z = cell.units.weights @ both + cell.units.bias
        net = cell.rates * (readout @ (np.tanh(z) * [z[0], 1]))
        x, y = np.split(cell.linear.weights @ both + cell.linear.bias + net, [1])
        expected.append(np.clip(y * scaling.y_scale + scaling.y_offset, -0.4, 0.6)[0])
    assert_allclose(jaxsid.predict(model, data, warmup=20)[20:], expected, atol=1e-12)


def test_rails_that_cross_are_not_saved(tmp_path):
    model = polynomial([[(0,)]], [[0.8]], Lags(na=1, nb=1)).replaced(rails=RAILS[::-1])
    with pytest.raises(InputError, match="rails"):
        jaxsid.save(model, tmp_path / "plant.jaxsid")


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("first", [0, 25])
def test_a_warm_up_that_ends_at_a_rail_does_not_pull_the_state_back_to_it(side, first):
    """A lag runs far past its sensor's range, and comes back after the warm-up."""
    u = side * np.r_[np.zeros(15), np.full(45, 3.0), np.zeros(40)]
    read = lfilter([0, 0.1], [1, -0.9], u).clip(-1, 1)
    cell = StateSpace(
        linear=Layer(np.array([[0.9, 0.1], [1, 0]]), np.zeros(2)),
        units=Layer(np.zeros((0, 2)), np.zeros(0)),
        readout=np.zeros((2, 0)),
        gain=np.array([[0.5]]),
        rates=np.ones(2),
        sees=np.ones(2, bool),
        prior=Prior(np.zeros(1), np.eye(1), np.array([1e-4])),
    )
    model = jaxsid.Model(cell, Lags(nb=1, nk=0), rails=np.array([[-1.0], [1.0]]))
    predicted = jaxsid.predict(model, Data(u=u, y=read)[first:], warmup=58 - first)
    # From row 25 on, the sensor shows only that the state is past the rail.
    assert_allclose(predicted, read[first:], atol=0.02 if first else 1e-3)


@pytest.mark.parametrize(("gain", "steady"), [(0.2, True), (0.8, False)])
def test_an_observer_is_steady_only_if_it_is_so_along_the_kinks(gain, steady):
    """Far out the output's slope is 3 on one side, so the observer's pole is 0.5 - 3 gain."""
    cell = StateSpace(
        linear=Layer(np.array([[0.5, 1], [1, 0]]), np.zeros(2)),
        units=Layer(np.array([[1.0, 0]]), np.zeros(1)),
        readout=np.array([[0], [2.0]]),
        gain=np.array([[gain]]),
        rates=np.ones(2),
        sees=np.ones(2, bool),
        prior=Prior(np.zeros(1), np.eye(1), np.array([1e-4])),
        kinks=np.array([True]),
    )
    assert cell.is_steady == steady and replace(cell, kinks=np.array([False])).is_steady
    model, u = jaxsid.Model(cell, Lags(nb=1, nk=0)), np.full(80, 10.0)
    data = Data(u=u, y=jaxsid.simulate(model, u, "zeros") + 0.01 * U)
    error = abs(jaxsid.predict(model, data, 1, warmup=20) - data.y)[40:].max()
    assert (error < 0.1) == steady
