"""Forecasts with a disturbance, against Gaussian conditioning on dense matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import toeplitz
from scipy.signal import lfilter

import jaxsid
from jaxsid import Data, Lags, predict, simulate
from jaxsid.cells.transfer import Transfer
from jaxsid.model.disturbance import Disturbance
from tests import plants
from tests.handmade import linear

AR, MA = [-1.3, 0.35], [-0.4]
STATIC = linear([2.0], Lags(nb=1, nk=0))


def disturbed(model, ar, ma, variance=1.0):
    return model.replaced(disturbance=Disturbance.of([ar], [ma], [variance])).with_info(warmup=10)


@pytest.mark.parametrize("horizon", [1, 4, "free"])
def test_forecasts_are_the_conditional_means_across_gaps(horizon):
    rng = np.random.default_rng(0)
    u, noise = rng.normal(size=60), lfilter([1, *MA], [1, *AR], rng.normal(size=60))
    noise[[3, 8, 9, 20, *range(30, 45), 47]] = np.nan
    impulse = lfilter([1, *MA], [1, *AR], np.eye(1, 2000)[0])
    covariance = toeplitz(np.correlate(impulse, impulse, "full")[1999:2059])
    predicted = predict(disturbed(STATIC, AR, MA), Data(u=u, y=2 * u + noise), horizon)
    for t in range(10, 60):
        known = 10 if horizon == "free" else max(t - horizon + 1, 10)
        seen = np.flatnonzero(~np.isnan(noise[:known]))
        mean = covariance[t, seen] @ np.linalg.solve(covariance[np.ix_(seen, seen)], noise[seen])
        assert_allclose(predicted[t], 2 * u[t] + mean, atol=1e-9)


def test_a_free_run_holds_an_integrating_disturbance_and_lets_another_decay():
    history, plant = Data(u=np.ones(10), y=np.full(10, 7.0)), linear([0.5, 1], Lags(1, 1))
    held = simulate(disturbed(plant, [-1], [-0.5], 0.01), np.ones(200), history)
    assert_allclose(held, 7, atol=0.01)
    assert_allclose(simulate(disturbed(plant, [-0.9], []), np.ones(200), history)[-1], 2, atol=1e-6)


@pytest.mark.parametrize("begin", [0, 215, 260])
def test_a_short_warmup_tells_a_transient_from_an_offset(begin):
    u, y = plants.lag_log(np.random.default_rng(0), upset=0.01, noise=0.002)
    model = jaxsid.fit_process(Data(u=u, y=y), disturbance="integrating")
    u = np.repeat([0.0, 1, -0.5], 200)
    y = 3 + plants.respond(u, [2], [100, 25, 1], 4.3)
    rest = Data(u=u, y=y)[begin:]
    assert abs(predict(model, rest, warmup=30) - rest.y).max() < 0.06


def test_a_longer_history_is_used():
    u, y = plants.lag_log(np.random.default_rng(1), upset=0.3, noise=0.05)
    model = jaxsid.fit_process(Data(u=u, y=y), dead_time=4.3, disturbance="integrating")
    misses = []
    truth = plants.respond(u, [2], [100, 25, 1], 4.3)
    for rows in (model.warmup, 500):
        ends = range(500, 1100, 20)
        runs = [simulate(model, u[t : t + 80], Data(u=u, y=y)[t - rows : t]) for t in ends]
        changes = [run - truth[t : t + 80] for run, t in zip(runs, ends, strict=True)]
        misses.append(np.mean([abs(change[-1] - change[0]) for change in changes]))
    assert misses[1] < 0.5 * misses[0]


def test_it_is_saved_and_does_not_enter_the_linearisation(tmp_path):
    model = disturbed(linear([0.5, 1], Lags(1, 1)), [-1], [-0.5])
    data = Data(**dict(zip("uy", np.random.default_rng(0).normal(size=(2, 50)), strict=True)))
    jaxsid.save(model, tmp_path / "plant.jaxsid")
    loaded = jaxsid.load(tmp_path / "plant.jaxsid")
    assert_array_equal(predict(loaded, data, 1), predict(model, data, 1))
    point = jaxsid.linearise(loaded, u=1)
    assert point.stable and np.allclose([point.gain.item(), point.y.item()], 2)
    assert "ARIMA(0,1,1) noise" in repr(loaded)


def test_a_warm_up_brings_back_a_state_that_starts_beyond_a_rail():
    # At rest it lies at 3, above its rail. The record creeps up to the rail.
    a, b, f = np.zeros((1, 0)), np.full((1, 1, 1), 0.05), np.full((1, 1, 1), -0.95)
    cell = Transfer(a, b, f, np.full(1, 3.0), np.zeros((1, 1, 1), np.int32), np.ones((1, 1, 1)))
    noise, rails = Disturbance.of([[-0.5]], [[]], [1e-4]), np.array([[-np.inf], [2.0]])
    model = jaxsid.Model(cell, jaxsid.Lags(nb=1, na=0), rails=rails, disturbance=noise)
    data = Data(u=np.zeros(40), y=np.minimum(3 - 4 * 0.95 ** np.arange(40), 2))
    assert_allclose(predict(model, data, "free", 10), data.y, atol=0.01)


def test_samples_at_a_rail_do_not_erase_the_disturbance():
    model = disturbed(STATIC, [-1], [], 0.01).replaced(rails=np.array([[-np.inf], [10.0]]))
    u = np.tile(np.repeat([1.0, 4.5], 5), 4)
    data = Data(u=u, y=np.minimum(2 * u + 3, 10))
    assert_allclose(predict(model, data, 1), data.y, atol=1e-4)
