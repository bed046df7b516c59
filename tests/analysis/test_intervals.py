import json

import numpy as np
import pytest
from scipy.stats import norm

import jaxsid
from jaxsid import Data, InputError, Lags, calibrate, predict_interval, simulate_interval
from jaxsid.model.held_out import held_out_errors, pooled_errors
from jaxsid.systems import example
from tests import oracles
from tests.analysis.models import (
    FAMILIES,
    first_order,
    first_order_record,
    mimo_model,
    mimo_record,
    polynomial,
)


def coverage(model, data, horizon):
    _, lower, upper = predict_interval(model, data, 0.9, horizon)
    return ((lower <= data.y) & (data.y <= upper))[model.warmup :].mean(axis=0)


def test_columns_come_in_the_order_of_the_data():
    data = mimo_record(0)
    model = calibrate(jaxsid.fit_arx(data, jaxsid.Lags(2, 2)), data)
    swapped = data.select(outputs=data.outputs[::-1])
    interval = predict_interval(model, swapped)
    np.testing.assert_allclose(interval.y, jaxsid.predict(model, swapped))
    np.testing.assert_array_equal(interval, np.flip(predict_interval(model, data), axis=2))


def error_size(pole, horizon):
    """The standard deviation of the true first-order model's k-step error."""
    return np.sqrt((1 - pole ** (2 * horizon)) / (1 - pole**2))


@pytest.mark.parametrize(
    "name", ["narendra", "hysteresis", "coloured-noise", "outliers", "duffing"]
)
def test_ninety_percent_intervals_cover_fresh_records(name):
    training, lags = example(name, 1000, 0), jaxsid.Lags(2, 2)
    members = [jaxsid.fit_arx(training, lags), jaxsid.fit_polynomial(training, lags, 2, 6)]
    for model in (members[1], jaxsid.Ensemble(members)):
        calibrated = [calibrate(model, example(name, 1000, key)) for key in range(1, 9)]
        fresh = [example(name, 1000, key) for key in range(11, 19)]
        for horizon in (1, 10, "free"):
            shares = [coverage(m, data, horizon) for m, data in zip(calibrated, fresh, strict=True)]
            assert 0.85 <= np.mean(shares) <= 0.95, (model.family, horizon)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_is_calibrated_per_output(family):
    model, data = calibrate(mimo_model(family), mimo_record(1, 1000)), mimo_record(2, 1000)
    assert np.all(abs(coverage(model, data, "free") - 0.9) < 0.07)
    np.testing.assert_allclose(predict_interval(model, data).y, jaxsid.predict(model, data))
    past = model.warmup
    simulated = simulate_interval(model, data.u[past:], data[:past])
    np.testing.assert_allclose(simulated, np.array(predict_interval(model, data))[:, past:])


@pytest.mark.parametrize("level", [0.5, 0.85, 0.99])
def test_widths_follow_the_true_error_at_every_row_of_a_free_run(level):
    model = calibrate(first_order(0.98), first_order_record(0.98, 60_000, 0))
    y, lower, upper = simulate_interval(model, np.zeros(300), "zeros", level)
    expected = norm.ppf((1 + level) / 2) * error_size(0.98, np.arange(1, 301))
    np.testing.assert_allclose(upper - y, expected, rtol=0.12)
    np.testing.assert_allclose(y - lower, upper - y)


def test_a_short_correlated_record_is_allowed_for():
    size, shares, plain = error_size(0.95, np.inf), [], []
    for seed in range(150):
        data = first_order_record(0.95, 120, seed)
        errors = held_out_errors(first_order(0.95), data)
        shares.append(2 * norm.cdf(errors["half_widths"][0][-1][3] / size) - 1)
        seen = abs(data.y - jaxsid.predict(first_order(0.95), data))
        plain.append(2 * norm.cdf(np.quantile(seen, 0.9) / size) - 1)
    assert np.mean(plain) < 0.85 <= np.mean(shares) <= 0.95


@pytest.mark.parametrize(("ramp", "exponent"), [(0, 0.5), (2, 1)])
def test_bounds_keep_growing_if_the_errors_have_not_settled(ramp, exponent):
    generator = np.random.default_rng(0)
    steps = generator.normal(size=(100, 300)) + ramp * generator.normal(size=(100, 1))
    model = calibrate(first_order(0.5), Data(u=list(0 * steps), y=list(steps.cumsum(axis=1))))
    assert model.info.errors["growth"] == [pytest.approx(exponent, abs=0.1)]
    y, _, upper = simulate_interval(model, np.zeros(3000), "zeros")
    true = 1.645 * np.hypot(3000**0.5, ramp * 3000)
    assert true < (upper - y)[-1] < 2 * true


def test_gaps_and_new_records_set_the_horizon_of_each_row():
    gappy = first_order_record(0.9, 30_000, 0)
    gappy.y[np.random.default_rng(1).random(30_000) < 0.3] = np.nan
    model = calibrate(first_order(0.9), gappy)
    y, u = np.zeros(8), np.zeros(8)
    y[3:5], u[5] = np.nan, np.nan
    data = Data(u=[np.zeros(8), u], y=[y, np.zeros(8)])
    for horizon, ages in {
        1: [[0, 1, 1, 1, 2, 3, 1, 1], [0, 1, 1, 1, 1, 0, 0, 1]],
        2: [[0, 1, 2, 2, 2, 3, 4, 2], [0, 1, 2, 2, 2, 0, 0, 1]],
        50: [[0, 1, 2, 3, 4, 5, 6, 7], [0, 1, 2, 3, 4, 0, 0, 1]],
    }.items():
        upper = predict_interval(model, data, horizon=horizon).upper
        np.testing.assert_allclose(upper, 1.645 * error_size(0.9, np.array(ages)), rtol=0.05)


def test_an_ensemble_widens_where_its_members_disagree():
    ensemble = jaxsid.Ensemble([first_order(0.5, 0.8), first_order(0.5, 1.2)])
    model = calibrate(ensemble, first_order_record(0.5, 1000, 0))
    calm, wild = (simulate_interval(model, np.full(50, u), "zeros") for u in (0.0, 20.0))
    assert (wild.upper - wild.y)[-1] > 5 * (calm.upper - calm.y)[-1]


def test_folds_are_pooled_and_the_table_is_json():
    folds = [(first_order(0.5), first_order_record(0.5, 900, s, noise=s)) for s in (1, 3)]
    tables = [held_out_errors(*folds[0]), pooled_errors(folds), held_out_errors(*folds[1])]
    quiet, pooled, loud = (np.array(table["half_widths"]) for table in tables)
    assert (quiet < pooled).all() and (pooled[..., :4] < loud[..., :4]).all()
    assert json.loads(json.dumps(tables, allow_nan=False)) == tables


def test_a_model_that_diverged_has_unbounded_intervals():
    model = calibrate(polynomial([[0, 0]], [1.0]), Data(u=np.zeros(100), y=np.full(100, 2.0)))
    json.dumps(model.info.errors, allow_nan=False)
    _, lower, upper = predict_interval(model, Data(u=np.zeros(60), y=np.full(60, 0.5)))
    assert np.isfinite(upper[1]) and (lower[-1], upper[-1]) == (-np.inf, np.inf)


def test_an_exact_model_has_bounds_of_no_width():
    data = Data(u=np.ones(50), y=np.full(50, 2.0))
    np.testing.assert_array_equal(predict_interval(calibrate(first_order(0.5), data), data), 2)


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_bounds_widen_past_the_training_inputs_and_narrow_again(degree):
    generator = np.random.default_rng(0)
    u = np.repeat(generator.uniform(-1, 1, 80), 10)
    data = Data(u=u, y=oracles.lag(np.tanh(u), 0.7) + 0.01 * generator.normal(size=800))
    model = calibrate(jaxsid.fit_polynomial(data, jaxsid.Lags(1, 1), degree), data)
    plan = np.repeat([0.0, 1.5, 2.5, -4.0, 0.0], [30, 30, 30, 30, 300])
    _, lower, upper = simulate_interval(model, plan, data)
    truth = oracles.lag(np.tanh(plan), 0.7)
    assert ((lower <= truth) & (truth <= upper))[35:].all()
    assert (upper - lower)[-1] < 1.2 * (upper - lower)[29] < (upper - lower)[59]


def test_a_start_outside_the_training_range_widens_a_free_run():
    def record(seed, room):
        generator = np.random.default_rng(seed)
        u = np.r_[np.zeros(20), np.repeat(generator.uniform(0, 1, 20), 20)]
        return Data(u=u, y=room + oracles.lag(u) + 0.01 * generator.normal(size=420))

    model = jaxsid.calibrate(jaxsid.fit_arx(record(0, 20), Lags(1, 1)), record(1, 20))
    widths = []
    for fresh in (record(2, 20), record(2, 19.5)):
        _, lower, upper = jaxsid.predict_interval(model, fresh)
        assert np.mean((lower <= fresh.y) & (fresh.y <= upper)) > 0.8
        continued = jaxsid.simulate_interval(model, fresh.u[1:], fresh[:1])
        assert continued.upper == pytest.approx(upper[1:])
        widths.append(np.mean(upper - lower))
    assert widths[0] < 0.1 < 1 < widths[1] < 1.6


def test_refusals_name_the_cause():
    model, data = first_order(0.5), first_order_record(0.5, 50, 0)
    with pytest.raises(InputError, match="calibrate"):
        predict_interval(model, data)
    with pytest.raises(InputError, match="between 0 and 1"):
        simulate_interval(calibrate(model, data), data.u, "zeros", level=90)
    with pytest.raises(InputError, match="after the warm-up"):
        calibrate(model, data[:1])
    assert held_out_errors(model, data[:1]) == {}
