import numpy as np
import pytest
from scipy.signal import lfilter

import jaxsid
from jaxsid import Data, InputError, residual_tests
from tests.analysis.models import (
    first_order,
    first_order_record,
    mimo_front,
    mimo_model,
    mimo_record,
    polynomial,
)


def failures(result):
    return {test.name for test in result if not test.passed}


def with_residual(u, e):
    """A record on which `first_order(0.5)` has the one-step error `e`."""
    return Data(u=u, y=lfilter([0, 1], [1, -0.5], u) + lfilter([1], [1, -0.5], e))


def test_a_true_model_passes_at_the_stated_rate_with_a_coloured_input():
    records = [first_order_record(0.8, 500, seed, colour=0.9) for seed in range(300)]
    results = [residual_tests(first_order(0.8), data) for data in records]
    assert np.mean([result.passed for result in results]) >= 0.98
    for linear in (0, 1):
        outside = [abs(r.tests[linear].values) > r.tests[linear].band for r in results]
        assert 0.004 < np.mean(outside) < 0.016


def test_the_band_allows_for_a_coloured_residual_beside_a_coloured_input():
    outside = []
    for seed in range(100):
        u, e = lfilter([1], [1, -0.9], np.random.default_rng(seed).normal(size=(2, 2000)))
        cross = residual_tests(first_order(0.5), with_residual(u, e)).tests[1]
        outside.append(abs(cross.values) > cross.band)
    assert 0.002 < np.mean(outside) < 0.03


@pytest.mark.parametrize(
    ("name", "residual"),
    [
        ("e with past e", lambda u, w: w + 0.4 * np.roll(w, 2)),
        ("e with u", lambda u, w: w + 0.3 * np.roll(u, 4)),
        ("e with u²", lambda u, w: w + 0.2 * np.roll(u, 1) ** 2),
        ("e with u³", lambda u, w: w + 0.5 * np.roll(u**3 - 1.8 * u, 1)),
        ("e² with u²", lambda u, w: w * np.roll(u, 1)),
        ("e with past e·u", lambda u, w: w + 0.3 * np.roll(w * u, 1)),
    ],
)
def test_each_fault_is_caught_by_its_own_test(name, residual):
    u, white = np.random.default_rng(0).uniform(-(3**0.5), 3**0.5, (2, 2000))
    result = residual_tests(first_order(0.5), with_residual(u, residual(u, white)))
    assert name in failures(result) <= {name, "e² with u²"}
    assert not result.passed and "FAIL" in repr(result)


def test_feedback_shows_at_negative_lags_and_is_not_a_failure():
    white, e = np.random.default_rng(0).normal(size=(2, 2000))
    result = residual_tests(first_order(0.5), with_residual(white + np.roll(e, 3), e))
    cross = result.tests[1]
    assert result.passed and cross.lags[np.argmax(cross.values)] == -3


def test_correlations_pair_no_samples_across_records_or_gaps():
    u, y = np.random.default_rng(0).normal(size=(2, 2, 40))
    y[0, 10] = np.nan
    cross = residual_tests(first_order(0, 0), Data(u=list(u), y=list(y)), lags=3).tests[1]
    y[:, 0] = np.nan
    e, v = (y - np.nanmean(y)) / np.nanstd(y), (u - u.mean()) / u.std()
    expected = [
        np.nanmean([e[r, t] * v[r, t - k] for r in (0, 1) for t in range(40) if 0 <= t - k < 40])
        for k in range(-3, 4)
    ]
    np.testing.assert_allclose(cross.values, expected, atol=1e-12)


def test_exact_models_binary_inputs_and_no_input():
    u = np.tile([1.0, 1, -1, -1], 50)
    assert residual_tests(first_order(0.5), with_residual(u, 0 * u)).passed
    series = Data(y=lfilter([1], [1, -1.2, 0.5], np.random.default_rng(0).normal(size=800)))
    assert residual_tests(jaxsid.fit_arx(series, jaxsid.Lags(2)), series).passed
    assert not residual_tests(jaxsid.fit_arx(series, jaxsid.Lags(1)), series).passed


def test_every_pair_of_channels_of_a_pareto_set_is_tested():
    result = residual_tests(mimo_front(), mimo_record(2))
    assert len({(test.output, test.input, test.name) for test in result}) == 2 * (1 + 2 * 5)


def test_residual_refusals():
    data = first_order_record(0.5, 50, 0)
    with pytest.raises(InputError, match="more than 20"):
        residual_tests(first_order(0.5), data[:10])
    with pytest.raises(InputError, match="whole number"):
        residual_tests(first_order(0.5), data, lags=0)
    with pytest.raises(InputError, match="diverged at sample 1"):
        residual_tests(polynomial([[0, 0]], [1.0]), Data(u=data.u, y=np.full(50, 1e200)))


def test_error_by_horizon_is_the_score_at_each_horizon():
    model, data = mimo_model("ensemble"), mimo_record(1).merge(mimo_record(2, 300))
    data.y[0][100:110, 0] = np.nan
    rows = jaxsid.error_by_horizon(model, data).rows
    for horizon, *rmse in (rows[0], rows[2], rows[-1]):
        np.testing.assert_allclose(rmse, jaxsid.score(model, data, horizon).rmse)
    assert [row[0] for row in rows] == [*range(1, 33), "free"]


def test_the_flag_lasts_while_the_lags_see_a_value_out_of_range():
    model = first_order(0.5).with_info(ranges=((0, 1), (0, 10)))
    u, y = [0, 2, 0, 1.04, 0, 0, 0], [0, 0, 0, 0, np.nan, 0, -1]
    first, second = jaxsid.outside_training(model, Data(u=[u, [0, 0]], y=[y, [0, 0]]))
    assert np.flatnonzero(first).tolist() == [1, 2, 6] and not second.any()
    assert jaxsid.outside_training(model, Data(u=u, y=y), margin=0)[3]


@pytest.mark.parametrize("check", [jaxsid.error_by_horizon, jaxsid.outside_training])
def test_an_array_in_place_of_data_is_refused(check):
    with pytest.raises(InputError, match="Data is expected"):
        check(first_order(0.5).with_info(ranges=((0, 1), (0, 1))), np.zeros(9))
