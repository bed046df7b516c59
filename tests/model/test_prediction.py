"""Horizons, starts, missing samples and divergence, against worked cases and oracles."""

import warnings
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxsid
from jaxsid import Data, InputError, Lags, predict, simulate
from jaxsid.cells.mlp import MLP, Layer
from jaxsid.cells.rbf import RBF
from jaxsid.cells.state_space import Prior, StateSpace
from jaxsid.fit.networks import random_layer
from jaxsid.model.loops import runs_natively
from tests import oracles
from tests.handmade import Leaky, linear, polynomial

U, Y = [1, 0, 2, 0, 1, 0], [2, 4, 0, 6, 2, 8]
FREE = [2, 1, 2.5, 1.25, 1.625]
TABLE = {1: [2, 2, 2, 3, 2], 2: [2, 1, 3, 1, 2.5], 3: [2, 1, 2.5, 1.5, 1.5], 5: FREE, "free": FREE}
FIRST_ORDER = Lags(na=1, nb=1, nk=1)


def close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)


def as_family(family, weights, lags, bias=0.0, inputs=1):
    """A linear equation, written in each family that can hold it exactly."""
    size, row, bias = len(weights), np.array([weights], float), np.array([float(bias)])
    if family == "polynomial":
        return polynomial([[[], *([i] for i in range(size))]], [[*bias, *weights]], lags, inputs)
    if family == "arx":
        return linear(weights, lags, bias[0], inputs)
    if family == "rbf":
        cell = RBF(np.zeros((1, size)), 1.0, np.zeros((1, 1)), bias, row)
    else:
        cell = MLP((Layer(row, np.zeros(1)),), Layer(np.zeros((1, 1)), bias), row)
    return jaxsid.Model(cell, lags, inputs=inputs)


families = pytest.mark.parametrize("family", ["arx", "polynomial", "rbf", "mlp"])


@families
def test_each_horizon_lines_up_with_the_measurements(family):
    model = as_family(family, [0.5, 1], FIRST_ORDER)
    for horizon, expected in TABLE.items():
        close(predict(model, Data(u=U, y=Y), horizon), [2, *expected])
    changed = Data(u=U, y=[2, 4, 0, 100, 2, 8])
    for horizon, expected in {1: [2, 2, 2, 50, 2], 2: [2, 1, 3, 1, 26], "free": FREE}.items():
        close(predict(model, changed, horizon)[1:], expected)
    close(predict(model, Data(u=U, y=[2] + [np.nan] * 5))[1:], FREE)
    close(simulate(model, U[1:], Data(u=U[:1], y=Y[:1])), FREE)


@families
def test_a_start_far_from_zero_holds(family):
    model = as_family(family, [0.9, 0.1], FIRST_ORDER)
    close(simulate(model, np.full(5, 300), Data(u=[300], y=[300])), 300)
    close(simulate(model, np.full(2, 300), "zeros"), [0, 30])


@families
def test_history_is_oldest_first_and_must_be_long_enough(family):
    model = as_family(family, [0.5, 0.25], Lags(na=2), bias=1, inputs=0)
    close(simulate(model, 3, Data(y=[4, 8])), [6, 6, 5.5])
    with pytest.raises(InputError, match=r"needs 2 samples of history.* has 1"):
        simulate(model, 3, Data(y=[4]))


@families
def test_a_delay_above_the_order(family):
    model = as_family(family, [1, 10], Lags(nb=2, nk=3))
    for horizon in (1, 2, "free"):
        close(predict(model, Data(u=np.arange(1, 8), y=np.zeros(7)), horizon)[4:], [12, 23, 34])


def test_forecasts_from_integers_and_restarts_in_each_record():
    model = linear([0.5], Lags(na=1), inputs=0)
    close(simulate(model, 3, Data(y=[1])), [0.5, 0.25, 0.125])
    for first in ([8, 4, 2], [1e6, 0, 7]):
        for horizon in (2, "free"):
            close(predict(model, Data(y=[first, [-8, -4, -2, -1]]), horizon)[1], [-8, -4, -2, -1])


def test_inputs_with_their_own_lags():
    model = polynomial([[[0], [1, 3], [2]]], [[1, 1, 1]], Lags(u=[[1], [2], [3], [1]]), inputs=4)
    data = Data(u=np.outer(np.arange(1, 6), np.arange(1, 5)), y=np.zeros(5))
    close(predict(model, data)[3:], [54, 106])


def test_outputs_advance_together():
    model = polynomial([[[1], [2]], [[0, 1]]], [[0.5, 1], [1]], FIRST_ORDER)
    close(simulate(model, np.zeros(3), Data(u=[1], y=np.array([[1, 2]]))), [[2, 2], [1, 4], [2, 4]])


def test_an_input_need_not_reach_an_output():
    model = linear(np.ones((2, 2)), Lags(nb=[[1, 0], [1, 1]], nk=0), inputs=2)
    data = Data(u=np.array([[1, 10], [2, 20]]), y=np.zeros((2, 2)))
    for horizon in (1, "free"):
        close(predict(model, data, horizon), [[1, 11], [2, 22]])
    assert model.parameter_count == 5


def test_divergence_is_reported_with_its_place():
    model = polynomial([[[0, 0]]], [[1]], Lags(na=1), inputs=0)
    data = Data(y=[np.full(12, 0.5), np.full(12, 2.0)])
    with pytest.warns(jaxsid.DivergenceWarning, match="sample 10 of record 1"):
        close(predict(model, data)[1][1:4], [4, 16, 256])
    result = jaxsid.score(model, data)
    assert result.diverged == (1, 10) and result.mse == np.inf and result.fit == -np.inf
    with warnings.catch_warnings(action="error"):
        close(simulate(model, 2, Data(y=[0.5])), [0.25, 0.0625])


@pytest.fixture(scope="module")
def gappy():
    u, y = oracles.coupled_plant(20, seed=1, noise=0.1)
    y[[3, 8, 9, 15], [0, 1, 1, 0]] = y[12] = np.nan
    return Data(u=u, y=y)


def regressors(u, y, t):
    return np.concatenate([y[[t - 1, t - 2]].T.ravel(), u[[t, t - 1]].T.ravel()])


def assert_matches_oracle(model, data, react, hidden, horizon):
    u, y = ((s - np.nanmean(s, axis=0)) / np.nanstd(s, axis=0) for s in data.records[0])
    scaled = oracles.rollout(react, hidden, u, y, reach=2, warmup=5, horizon=horizon)
    expected = scaled * np.nanstd(data.y, axis=0) + np.nanmean(data.y, axis=0)
    close(predict(model, data, horizon, warmup=5), expected)


@pytest.mark.parametrize("horizon", [1, 2, 4, "free"])
def test_a_cell_that_sees_its_errors_matches_the_oracle(gappy, horizon):
    cell = Leaky.random(8, 2)

    def react(hidden, u, y, t, measured):
        x = regressors(u, y, t)
        predicted = cell.direct @ x + hidden
        error = np.nan_to_num(measured - predicted)
        return predicted, cell.leak * hidden + np.tanh(cell.drive @ x) + cell.gain * error

    model = jaxsid.Model.for_data(cell, gappy, Lags(na=2, nb=2, nk=0))
    assert_matches_oracle(model, gappy, react, np.zeros(2), horizon)


@pytest.mark.parametrize("horizon", [1, 3, "free"])
def test_the_rmlp_follows_the_papers_equations(gappy, horizon):
    model = jaxsid.rmlp(gappy, Lags(na=2, nb=2, nk=0), hidden=(4, 3, 2))
    *layers, readout = [(p.weights, p.bias) for p in (*model.cell.layers, model.cell.readout)]

    def react(last, u, y, t, _):
        return oracles.rmlp_sample(layers, model.cell.links, readout, last, regressors(u, y, t))

    assert_matches_oracle(model, gappy, react, [np.zeros(n) for n in (4, 3, 2)], horizon)


@pytest.mark.parametrize("missing", [[], [(2, 0), (4, 0), (4, 1)]])
def test_a_linear_state_space_model_starts_from_the_kalman_estimate(missing):
    draw = np.random.default_rng(0).normal
    a, b, c, gain = (0.5 * draw(size=shape) for shape in [(3, 3), (3, 1), (2, 3), (3, 2)])
    prior = Prior(draw(size=3), np.diag([1.0, 2, 3]), np.array([0.1, 0.3]))
    equations = Layer(np.block([[a, b], [c, np.zeros((2, 1))]]), np.zeros(5))
    no_units = Layer(np.zeros((0, 4)), np.zeros(0))
    cell = StateSpace(
        equations, no_units, np.zeros((5, 0)), gain, np.ones(5), np.ones(4, bool), prior
    )
    u, y = draw(size=(6, 1)), draw(size=(6, 2))
    for place in missing:
        y[place] = np.nan
    state = jaxsid.Model(cell, Lags(nb=1, nk=0), outputs=2).initial_state(u, y)
    belief = prior.noise, prior.mean, prior.covariance
    close(state.hidden, oracles.kalman_state(a, b, c, gain, *belief, u, y))


def test_the_public_steps_reproduce_predict(gappy):
    model = jaxsid.Model.for_data(Leaky.random(8, 2), gappy, Lags(na=2, nb=2, nk=0))
    for horizon in (1, "free"):
        state, outputs = model.initial_state(gappy.u[:5], gappy.y[:5]), []
        for u, y in zip(gappy.u[5:], gappy.y[5:], strict=True):
            outputs.append(model.output(state, u))
            state = model.advance(state, u, y, measured=horizon == 1)
        close(outputs, predict(model, gappy, horizon, warmup=5)[5:])


@given(st.integers(0, 99), st.integers(2, 28), st.sampled_from([1, 2, 3]))
def test_a_prediction_never_depends_on_later_samples(seed, row, horizon):
    model, (u, y) = linear([0.5, 1], FIRST_ORDER), oracles.first_order_plant(30, seed, 0.1)
    before = predict(model, Data(u=u, y=y), horizon)
    u[row:], y[max(row - horizon, 0) + 1 :] = 9, 9
    assert_array_equal(predict(model, Data(u=u, y=y), horizon)[: row + 1], before[: row + 1])


def test_the_state_carries_across_blocks_of_a_long_record():
    u, y = oracles.first_order_plant(17_000, 0)
    for horizon in (1, 2, "free"):
        close(predict(linear([0.8, 1], FIRST_ORDER), Data(u=u, y=y), horizon), y)


def test_a_missing_input_starts_the_run_afresh():
    data = Data(u=[1, 0, np.nan, 0, 1, 0], y=Y)
    close(predict(linear([0.5, 1], FIRST_ORDER), data), [2, 2, 0, 6, 3, 2.5])
    assert jaxsid.score(linear([0.5, 1], FIRST_ORDER), data).samples == 3


def test_columns_are_matched_by_name_and_come_back_in_the_order_given():
    u, y = oracles.coupled_plant(60, 0)
    data = Data(u=u, y=y, inputs=["fuel", "air"], outputs=["speed", "heat"])
    swapped = data.select(["air", "fuel"], ["heat", "speed"])
    model = jaxsid.fit_arx(data, FIRST_ORDER)
    close(predict(model, swapped), predict(model, data)[:, ::-1])
    close(jaxsid.score(model, swapped).mse, jaxsid.score(model, data).mse)
    frame = pd.DataFrame(swapped.u[1:], columns=swapped.inputs)
    close(simulate(model, frame, swapped[:1]), predict(model, data)[1:])


@pytest.mark.parametrize(
    ("inputs", "outputs", "lag", "hidden"),
    [(2, 28, 1, (16,)), (1, 1, 2, (32, 32)), (1, 1, 2, (256,)), (1, 1, 500, (1,))],
)
def test_the_largest_native_loops_agree_with_plain_ones(inputs, outputs, lag, hidden, monkeypatch):
    generator = np.random.default_rng(0)
    data = Data(u=generator.normal(size=(520, inputs)), y=generator.normal(size=(520, outputs)))
    model = jaxsid.mlp(data, Lags(na=lag, nb=lag), hidden)
    bypass = 0.1 * random_layer(model.regressors.size, outputs, generator).weights
    model = model.replaced(cell=replace(model.cell, linear=bypass))
    assert runs_natively(model) or jax.__version_info__ >= (0, 12) or jax.default_backend() != "cpu"
    native = predict(model, data)
    monkeypatch.setattr("jaxsid.model.rollout.runs_natively", lambda model: False)
    close(native, predict(model, data))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, d: predict(m, d, 0), "horizon"),
        (lambda m, d: predict(m, d, 1.5), "horizon"),
        (lambda m, d: predict(m, d, warmup=0), "needs 1 samples"),
        (lambda m, d: predict(m, d, warmup=6), "nothing is left"),
        (lambda m, d: predict(m, d.y), "jaxsid.Data is expected"),
        (lambda m, d: predict(d, m), "a model or a Pareto set"),
        (lambda m, d: simulate(m, d.u), "needs a start"),
        (lambda m, d: simulate(m, [1, np.nan], d), "sample 1"),
        (lambda m, d: simulate(m, np.ones((3, 2)), d), r"needs \(T, 1\)"),
        (lambda m, d: simulate(m, d.u, d.merge(d)), "one record"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call(linear([0.5, 1], FIRST_ORDER), Data(u=U, y=Y))


def test_a_process_model_with_only_some_integrating_outputs_runs():
    u, noise = np.random.default_rng(0).normal(size=(2, 400))
    y = np.column_stack([oracles.lag(u), np.cumsum(oracles.lag(u, 0))]) + 0.01 * noise[:, None]
    data = Data(u=u, y=y)
    model = jaxsid.fit_process(data)
    assert model.cell.integrating == (1,) and (jaxsid.score(model, data).fit > 95).all()
