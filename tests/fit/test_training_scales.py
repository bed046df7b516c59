"""Training that does not depend on units, or on the loss being smooth."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import jaxsid
from jaxsid import Data, Lags, train
from tests.handmade import linear


class Wall(jaxsid.Cell):
    """Conductance, capacity and a steady heat gain, each in a unit of its own."""

    physics: np.ndarray
    units: np.ndarray

    @property
    def hidden_size(self):
        return 1

    def output(self, hidden, x):
        return hidden

    def advance(self, hidden, x, error):
        conductance, capacity, gain = self.physics * self.units
        return hidden + 300 * (conductance * (x[0] - hidden) + x[1] + gain) / capacity

    def trainable(self):
        return Wall(True, False)


def heated_room():
    rng = np.random.default_rng(0)
    u = np.column_stack([5 * np.sin(np.arange(400) / 17), np.repeat(rng.random(20), 20) * 3000])
    y = np.full(400, 18.0)
    for t in range(399):
        y[t + 1] = y[t] + 300 * (150 * (u[t, 0] - y[t]) + u[t, 1] + 400) / 3e6
    names = {"inputs": ["outside", "power"], "outputs": ["inside"], "units": {"power": "W"}}
    return Data(u=u, y=y + 0.01 * rng.normal(size=400), sample_time=300, **names)


def trained_wall(units):
    cell = Wall(np.array([80, 6e6, 0]) / units, np.array(units, float))
    return train(
        jaxsid.Model(cell, Lags(nb=1, nk=0), inputs=2), heated_room(), estimate_states=True
    )


@pytest.mark.parametrize("units", [[1, 1, 1], [1e9, 1e-6, 1e3]])
def test_the_steps_do_not_depend_on_the_parameters_units(units):
    model, usual = trained_wall(units), trained_wall([100, 1e6, 100])
    assert_allclose(model.cell.physics * units, [150, 3e6, 400], rtol=0.01)
    histories = (each.info.details["loss_history"][:6] for each in (model, usual))
    assert_allclose(*histories, rtol=1e-6)


def test_a_hand_made_model_takes_what_the_records_say_of_their_channels():
    model, data = trained_wall([1, 1, 1]), heated_room()
    assert model.channels == data.channels
    assert model.info.ranges[2] == (data.y.min(), data.y.max())
    hotter = Data(u=data.u, y=data.y + 1)
    again = train(model, hotter, iterations=1, estimate_states=True)
    assert again.channels == data.channels
    assert again.info.ranges[2] == (data.y.min(), hotter.y.max())


def test_a_linear_model_of_unscaled_signals():
    u = np.random.default_rng(0).normal(size=(200, 2)) * [1e-4, 1e7]
    start = linear([0, 0], Lags(nb=1, nk=0), inputs=2)
    assert_allclose(train(start, Data(u=u, y=u @ [3e4, 2e-7])).cell.weights, [[3e4, 2e-7]])


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_a_quantile_loss_reaches_the_least_that_a_linear_programme_finds(level):
    rng = np.random.default_rng(1)
    u = rng.normal(size=(300, 4))
    y = u @ [1, -2, 0.5, 0] + rng.exponential(size=300)

    def pinball(errors):
        return jnp.maximum((1 - level) * errors, -level * errors)

    prices = np.concatenate([np.zeros(5), np.repeat([1 - level, level], 300) / 300])
    equations = np.hstack([u, np.ones((300, 1)), -np.eye(300), np.eye(300)])
    exact = linprog(prices, A_eq=equations, b_eq=y, bounds=[(None, None)] * 5 + [(0, None)] * 600)
    model = train(linear([0] * 4, Lags(nb=1, nk=0), inputs=4), Data(u=u, y=y), loss=pinball)
    assert_allclose(model.info.details["loss"] * y.var(), exact.fun, rtol=1e-3)


def test_networks_on_a_lopsided_loss_avoid_its_false_minima():
    data = jaxsid.systems.example("duffing", 300, 3)
    starts = [jaxsid.mlp(data, Lags(2, 2), 4, key=key) for key in range(6)]
    for model in jaxsid.train_each(starts, data, loss=lambda e: jnp.maximum(0.9 * e, -0.1 * e)):
        assert jaxsid.score(model, data).fit > 85
