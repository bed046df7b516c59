"""Any cell trained together with its disturbance."""

from dataclasses import replace

import numpy as np
import optax
import pytest
from scipy.signal import lfilter

import jaxsid
from jaxsid import Data, InputError, Lags
from tests import plants


def test_under_feedback_the_disturbance_removes_the_bias():
    data = Data(**plants.loop_log(np.random.default_rng(1)))
    start = jaxsid.fit_arx(data, Lags(1, 1, 6))
    model = jaxsid.train(start, data, disturbance="auto")
    _, lower, upper = jaxsid.linearise(model, u=0).gain_interval(level=0.99)
    process = 2 * 2.576 * jaxsid.parameters(jaxsid.fit_process(data))["gain"].error
    assert lower < 2 < upper and upper - lower < 1.2 * process
    truth = plants.step_response([2], [20, 1], 5, 40)
    ours, plain = (
        np.abs(jaxsid.linearise(each, u=0).step_response(40)[:, 0, 0] - truth).max()
        for each in (model, jaxsid.train(start, data))
    )
    assert ours < plain / 2


def test_an_arx_cell_with_a_disturbance_is_the_box_jenkins_fit():
    generator = np.random.default_rng(0)
    u = plants.moves(generator, 1500, 12)
    y = (
        lfilter([0, 0.4], [1, -0.8], u)
        + lfilter([1, 0.4], [1, -0.9], generator.normal(size=1500)) / 10
    )
    data = Data(u=u, y=y)
    ours = jaxsid.train(jaxsid.fit_arx(data, Lags(1, 1)), data, disturbance="arma")
    theirs = jaxsid.fit_transfer(data, nb=1, nf=1, nc=1, nd=1, nk=1)
    found, expected = (np.ravel(jaxsid.linearise(m, u=0).gain_interval()) for m in (ours, theirs))
    np.testing.assert_allclose(found, expected, atol=0.15 * (expected[2] - expected[1]))
    for name in ("c1", "d1"):
        errors = [jaxsid.parameters(each)[name].error for each in (ours, theirs)]
        assert errors[0] == pytest.approx(errors[1], rel=0.2)


def test_colour_that_the_disturbance_leaves_widens_the_errors():
    generator = np.random.default_rng(0)
    u, shocks = plants.moves(generator, 1500, 100), generator.normal(size=1500)
    errors = []
    for echo in (0, 0.8):
        echoed = lfilter([(1 - echo**2) ** 0.5], np.r_[1, np.zeros(7), -echo], shocks)
        data = Data(u=u, y=lfilter([0, 0.4], [1, -0.8], u) + lfilter([0.1], [1, -0.5], echoed))
        model = jaxsid.train(jaxsid.fit_arx(data, Lags(1, 1)), data, disturbance="arma")
        errors.append(np.ptp(jaxsid.linearise(model, u=0).gain_interval()))
    # The echoes make slow noise three times as large, and the innovations no larger.
    assert 2 < errors[1] / errors[0] < 4


def coloured_log(seed):
    generator = np.random.default_rng(seed)
    u = plants.moves(generator, 1500, 12)
    noise = lfilter([1, -0.6], [1, -0.95], 0.2 * generator.normal(size=1500))
    return Data(u=10 * u, y=lfilter([0, 0.4], [1, -0.8], u) + noise)


def test_records_give_a_biased_fit_errors_the_size_of_its_misses():
    scores = []
    for data in map(coloured_log, range(8)):
        model = jaxsid.fit_arx(data, Lags(1, 1))
        table = jaxsid.parameters(model, data)
        assert table["y(t-1)"].value == pytest.approx(-jaxsid.arx_polynomials(model)[0][1])
        gain, _, upper = np.ravel(jaxsid.linearise(model, data=data).gain_interval(0.6827))
        (pole, error), (weight, spread) = table["y(t-1)"], table["u(t-1)"]
        scores.append(
            [(pole - 0.8) / error, (weight - 0.04) / spread, (gain - 0.2) / (upper - gain)]
        )
    # Least squares is biased here by many times its own standard errors.
    assert np.mean(scores, axis=0)[0] < -0.7
    np.testing.assert_allclose(np.sqrt(np.mean(np.square(scores), axis=0)), 1, atol=0.45)


def test_an_ensemble_gets_intervals_that_are_saved_with_it(tmp_path):
    data = coloured_log(0)
    arx = jaxsid.fit_arx(data, Lags(1, 1))
    idle = arx.replaced(cell=replace(arx.cell, weights=arx.cell.weights * [1, 0]))
    point = jaxsid.linearise(jaxsid.Ensemble([idle, arx], [0.3, 0.7]), u=0, data=data)
    gain, _, upper = np.ravel(point.gain_interval(0.6827))
    assert upper - gain == pytest.approx(0.2 - gain, rel=0.25)
    jaxsid.save(point.origin[0], tmp_path / "model")
    again = jaxsid.linearise(jaxsid.load(tmp_path / "model"), u=0)
    assert again.gain_interval(0.6827).upper == pytest.approx(upper)


def test_a_network_learns_a_curve_and_not_the_drift(tmp_path):
    generator = np.random.default_rng(2)
    u = plants.moves(generator, 1200, 30)

    def respond(u):
        return lfilter([0, 0.2], [1, -0.8], u + 0.5 * u**2)

    y = respond(u) + np.cumsum(0.02 * generator.normal(size=1200))
    data, fresh = Data(u=u, y=y), np.repeat([0, 0.8, -0.8, 0.3], 40)
    start = jaxsid.mlp(data, Lags(1, 1), 3)

    def miss(model):
        run = jaxsid.simulate(model.undisturbed(), np.r_[np.zeros(100), fresh], data)[99:]
        return np.std(run[1:] - run[0] - respond(fresh))

    model = jaxsid.train(start, data, disturbance="integrating")
    assert miss(model) < min(0.05, miss(jaxsid.train(start, data)) / 2)
    jaxsid.save(model, tmp_path / "model")
    assert jaxsid.score(jaxsid.load(tmp_path / "model"), data, horizon=1).rmse < 0.022


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"disturbance": "pink"}, "one of"),
        ({"disturbance": "ar", "optimiser": optax.adam(1)}, "no opt"),
    ],
)
def test_options_that_do_not_suit_are_named(options, message):
    data = jaxsid.systems.example("linear", 100)
    with pytest.raises(InputError, match=message):
        jaxsid.train(jaxsid.fit_arx(data, Lags(1, 1)), data, **options)
