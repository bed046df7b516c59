"""The filter against filterpy, statsmodels and batch least squares, and on plants that change."""

import functools
import pickle
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from filterpy.kalman import KalmanFilter
from scipy.signal import lfilter
from statsmodels.tsa.statespace.sarimax import SARIMAX

import jaxsid
from jaxsid import Data, Filter, InputError, Lags
from tests.handmade import Leaky, linear


def record(rows, gain=1.0, rest=0, seed=0):
    """A plant of gain 2 with sensor noise, whose input rests for the last rows."""
    rng = np.random.default_rng(seed)
    u = np.repeat(rng.uniform(-1, 1, rows // 20), 20)
    u = np.pad(u, (0, rest), "edge")
    return Data(u=u, y=lfilter([0, 0.1], [1, -1.4, 0.45], gain * u) + rng.normal(0, 0.02, len(u)))


@functools.cache
def adaptive():
    model = jaxsid.fit_arx(record(1000), Lags(na=2, nb=2))
    online = Filter(model, adapt=True)
    return online, online.init(record(1000))


def test_a_state_space_model_is_filtered_as_by_filterpy():
    rng = np.random.default_rng(0)
    u, y = rng.normal(size=(90, 1)), rng.normal(size=(90, 2))
    y[20:26], y[40:50, 0], y[45:60, 1] = np.nan, np.nan, np.nan
    a, b = np.array([[0.9, 0.2], [-0.3, 0.7]]), np.array([[1], [0.5]])
    c, k, noise = np.array([[1, 0.3], [0, 1]]), np.array([[0.3, 0.1], [-0.1, 0.2]]), [0.5, 0.8]
    start = jaxsid.state_space(Data(u=u[:20], y=y[:20]), order=2, hidden=0)
    equations = replace(start.cell.linear, weights=np.block([[a, b], [c, 0 * b]]), bias=np.zeros(4))
    cell = replace(start.cell, linear=equations, gain=k)
    online = Filter(jaxsid.Model(cell, Lags(nb=1, nk=0), outputs=2), noise=noise)
    belief = online.init(Data(u=u[:3], y=y[:3]))
    # The oracle has the innovations as two more states, which it measures with no noise.
    oracle = KalmanFilter(4, 2)
    oracle.x, oracle.F = np.r_[belief.mean, 0, 0], np.block([[a, k], [np.zeros((2, 4))]])
    oracle.Q, seen = np.diag([0, 0, *np.square(noise)]), np.c_[c, np.eye(2)]
    oracle.P = np.pad(belief.covariance, (0, 2)) + oracle.Q
    for row_u, row_y in zip(u[3:], y[3:], strict=True):
        belief, predicted = online.step(belief, row_u, row_y)
        variance, lost = np.diag(seen @ oracle.P @ seen.T), np.isnan(row_y)
        expected = seen @ oracle.x, variance, (row_y - seen @ oracle.x) / np.sqrt(variance)
        found = predicted, belief.variance, belief.innovation
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-10)
        oracle.update(np.nan_to_num(row_y), R=np.diag(1.0 * lost), H=seen * ~lost[:, None])
        oracle.predict(u=row_u, B=np.r_[b, 0 * b])
        np.testing.assert_allclose(belief.mean, oracle.x[:2], rtol=0, atol=1e-10)
        np.testing.assert_allclose(belief.covariance, oracle.P[:2, :2], rtol=0, atol=1e-10)


def test_a_disturbance_is_filtered_and_forecast_as_by_statsmodels():
    u, y = np.random.default_rng(0).normal(size=(2, 330))
    y[100:110], y[200::7] = np.nan, np.nan
    drift = jaxsid.Disturbance.of([[-1.2, 0.3]], [[0.4]], [0.25])
    online = Filter(linear([2], Lags(nb=1, nk=0)).replaced(disturbance=drift))
    belief, made = online.run(online.init(Data(u=u[:5], y=y[:5])), Data(u=u[5:300], y=y[5:300]))
    ahead = online.forecast(belief, u[300:])
    fitted = SARIMAX(y[:300], u[:300], order=(2, 0, 1), tolerance=0).filter(
        [2, 1.2, -0.3, 0.4, 0.25]
    )
    oracle = fitted.get_prediction(5, 329, exog=u[300:])
    np.testing.assert_allclose(np.r_[made.y, ahead.y], oracle.predicted_mean, atol=1e-9)
    np.testing.assert_allclose(
        np.r_[made.variance, ahead.variance], oracle.var_pred_mean, atol=1e-9
    )


def test_without_forgetting_an_arx_model_is_that_of_batch_least_squares():
    data = record(600, gain=np.linspace(1, 2, 600))
    online = Filter(jaxsid.fit_arx(data[:100], Lags(na=2, nb=2)), adapt=True, forgetting=1)
    now = online.run(online.init(data[:100]), data[100:])[0].model
    u, y = data.u, data.y
    rows = np.c_[-y[1:-1], -y[:-2], u[1:-1], u[:-2], np.ones(598)]
    a, b = jaxsid.arx_polynomials(now)
    np.testing.assert_allclose([*a[1:], *b[1:]], np.linalg.lstsq(rows, y[2:])[0][:4], atol=1e-8)


def test_it_follows_a_jump_in_the_gain_and_keeps_it_through_a_million_samples_at_rest():
    online, _ = adaptive()
    data = record(2000, np.where(np.arange(1_002_000) < 1000, 1, 1.6), rest=10**6, seed=1)
    belief = online.init(data[:1000])
    # Sensor noise biases any ARX fit by 3%, and a memory of 100 samples scatters it by 1.6%.
    gain = jaxsid.static_gain(online.model)
    assert jaxsid.static_gain(belief.model) == pytest.approx(gain, rel=0.05)
    belief, made = online.run(belief, data[1000:1500])
    assert jaxsid.static_gain(belief.model) == pytest.approx(1.6 * gain, rel=0.05)
    assert (made.innovation[:50] ** 2).mean() > 2  # By chance, once in 30,000 times.
    moving = online.run(belief, data[1500:2000])[0]
    rested, made = online.run(moving, data[2000:])
    assert jaxsid.static_gain(rested.model) == pytest.approx(1.6 * gain, rel=0.05)
    before, after = (jaxsid.parameters(each.model).covariance for each in (moving, rested))
    assert np.trace(after) < 10 * np.trace(before) and 0.8 < made.innovation.std() < 1.2


def test_it_runs_under_scan_and_vmap_in_single_precision():
    online, belief = adaptive()
    data = record(1000, 1.6, seed=2)
    y = np.array([data.y, np.where(np.arange(1000) % 5, data.y, np.nan)])

    def filtered(y):
        first = jax.tree.map(jnp.asarray, belief)
        last, made = jax.lax.scan(lambda own, row: online.step(own, *row), first, (data.u, y))
        return last, made, last.model.cell.weights

    last, predicted, weights = jax.jit(jax.vmap(filtered))(y)
    assert predicted.dtype == np.float32 and last.covariance.shape == (2, 2, 2)
    for index, own in enumerate(y):
        exact, made = online.run(belief, Data(u=data.u, y=own))
        np.testing.assert_allclose(predicted[index, :, 0], made.y, atol=1e-3)
        np.testing.assert_allclose(weights[index], exact.model.cell.weights, atol=1e-3)
        np.testing.assert_allclose(last.mean[index], exact.mean, atol=1e-3)


def test_stacked_models_are_filtered_under_vmap():
    data, weights = record(40), np.array([[0.5, 0.2], [0.9, 0.1]])
    models = [linear(own, Lags(na=1, nb=1)) for own in weights]

    def predicted(model):
        online = Filter(model, noise=0.1)
        return online.step(online.init(data), 0.0, 0.0)[1][0]

    found = jax.jit(jax.vmap(predicted))(jax.tree.map(lambda *leaves: np.stack(leaves), *models))
    np.testing.assert_allclose(found, weights @ [data.y[-1], data.u[-1]], rtol=1e-5)


def test_a_belief_resumes_exactly_and_only_in_its_own_filter(tmp_path):
    online, belief = adaptive()
    belief.save(tmp_path / "belief")
    jaxsid.save(online.model, tmp_path / "model")
    again = Filter(jaxsid.load(tmp_path / "model"), adapt=True)
    data = record(100, 1.6)
    expected = online.run(belief, data)[0].numbers
    for resumed in (again.load(tmp_path / "belief"), pickle.loads(pickle.dumps(belief))):
        np.testing.assert_array_equal(again.run(resumed, data)[0].numbers, expected)
    other = Filter(belief.model, adapt=True)
    with pytest.raises(InputError, match="another model"):
        other.load(tmp_path / "belief")
    with pytest.raises(InputError, match="does not hold a belief"):
        online.load(tmp_path / "model")
    with pytest.raises(InputError, match="from this filter"):
        other.step(belief, 0, 0)


def test_what_is_not_a_number_is_skipped():
    online, belief = adaptive()
    held = record(1000).u[-1]
    expected = online.step(belief, held)[0]
    np.testing.assert_array_equal(online.step(belief, np.nan, np.inf)[0].numbers, expected.numbers)
    assert np.isnan(expected.innovation) and expected.covariance[0, 0] > 0
    np.testing.assert_array_equal(expected.model.cell.weights, belief.model.cell.weights)


def test_an_ensemble_with_a_users_cell_predicts_as_it_does_one_step_ahead():
    data, own = record(100), jaxsid.Model(Leaky.random(3, 1), Lags(na=2, nb=1))
    model = jaxsid.Ensemble([own, linear([0.5, 0.2], Lags(na=1, nb=1))], [0.3, 0.7])
    online = Filter(model)
    made = online.run(online.init(data[:50]), data[50:])[1]
    predicted = jaxsid.predict(model, data, horizon=1)
    np.testing.assert_allclose(made.y, predicted[50:], atol=1e-12)
    np.testing.assert_allclose(made.variance, np.mean((predicted - data.y)[2:50] ** 2))
    with pytest.raises(InputError, match="give noise="):
        online.init(data[:10])


def test_a_sample_at_a_rail_teaches_nothing_and_a_bound_holds():
    u = np.repeat(np.random.default_rng(0).uniform(-1, 1, 100), 5)
    model = linear([2], Lags(nb=1, nk=0), intercept=False).replaced(rails=np.array([[-1.0], [1]]))
    online = Filter(model, {"weights[0, 0]": (None, 2.5)}, noise=0.01)
    for gain, expected in ((1.5, 1.5), (3, 2.5)):
        data = Data(u=u, y=np.clip(gain * u, -1, 1))
        belief, made = online.run(online.init(data[:1]), data[1:])
        assert belief.model.cell.weights[0, 0] == pytest.approx(expected, rel=0.01)
        assert abs(made.y).max() == 1


def test_a_process_model_adapts_by_name_within_the_bounds_of_its_fit():
    model = jaxsid.fit_process(record(400), order=2, zero=False, gain=(0, 3), disturbance="none")
    now, then = (
        jaxsid.parameters(m) for m in (Filter(model, "gain").init(record(600, 1.6)).model, model)
    )
    assert now["gain"].value == pytest.approx(3, abs=0.01) and now["gain"].value <= 3 + 1e-12
    assert now["lag"] == pytest.approx(then["lag"], rel=1e-3)
    with pytest.raises(InputError, match=r"no parameter 'gian'.*'gain'"):
        Filter(model, ["gian"])


def test_a_physical_parameter_follows_a_change_at_rest_on_uneven_samples():
    rng = np.random.default_rng(0)
    steps, level = rng.uniform(0.5, 1.5, 900), [2.0]
    for step, leak in zip(steps[:-1], np.repeat([0.5, 0.8, 2], 300), strict=False):
        level.append(1 / leak + (level[-1] - 1 / leak) * np.exp(-leak * step / 10))
    data = Data(u=np.ones(900), y=level + rng.normal(0, 0.005, 900), time=np.cumsum(steps) - steps)
    guesses = {"leak": jaxsid.Parameter(0.5, lower=0.1, upper=1), "area": 10.0}
    model = jaxsid.ode(
        data,
        lambda x, u, p: (u - p["leak"] * x) / p["area"],
        state={"level": 2.0},
        parameters=guesses,
    )
    with pytest.raises(InputError, match="with_time_step"):
        Filter(model, noise=0.005).init(data)
    online = Filter(model.with_time_step(), ["leak"], noise=0.005)
    belief = online.init(data[:600])
    table = jaxsid.parameters(belief.model)
    assert table["leak"].value == pytest.approx(0.8, rel=0.02) and table["area"].value == 10
    assert belief.states == ("level",) and belief.mean[0] == pytest.approx(level[600], abs=0.02)
    assert 0.9 < jaxsid.parameters(online.run(belief, data[600:])[0].model)["leak"].value <= 1


@pytest.mark.parametrize(
    "options, message",
    [
        ({"forgetting": 0}, "from 0.5 to 1"),
        ({"noise": -1}, "positive standard deviation"),
        ({"noise": "low"}, "must hold numbers"),
        ({"noise": [1, 2]}, "noise has 2 values"),
        ({"adapt": 3}, "names of parameters"),
        ({"adapt": {"weights": (0, 1)}}, "takes no bounds"),
        ({"adapt": {"bias[0]": (1, 2)}}, "outside its bounds"),
        ({"adapt": {"bias[0]": 1}}, r"\(lowest, highest\)"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        Filter(linear([0.5, 0.2], Lags(na=1, nb=1)), **options)
