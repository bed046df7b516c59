"""Samples with times of their own: they keep them, and only continuous-time models take them."""

import numpy as np
import pandas as pd
import pytest

import jaxsid
from jaxsid import Data, InputError

TIME = 5 + np.cumsum(np.random.default_rng(0).uniform(0.2, 3, 60))
UNEVEN = Data(u=np.sin(TIME), y=2 * TIME, time=TIME)


def test_slices_splits_selections_and_merges_keep_each_sample_at_its_time():
    even = Data(u=np.zeros(4), y=2 * np.arange(4) / 2, sample_time=0.5)
    parts = [UNEVEN[7:30], *UNEVEN.split(0.4), UNEVEN.select(inputs=[]), UNEVEN.merge(UNEVEN[3:])]
    for part in [*parts, UNEVEN.merge(even), even.merge(UNEVEN)]:
        assert part.uneven and part.sample_time is None
        np.testing.assert_array_equal(np.hstack(part.y), 2 * np.hstack(part.time))
    assert UNEVEN.inputs == ("u",) and UNEVEN.u.shape == (60,)


def test_even_times_and_dates_give_a_sample_time():
    rounded = Data(y=np.zeros(300), time=np.round(7 + np.arange(300) / 3, 4))
    assert not rounded.uneven and rounded.sample_time == pytest.approx(1 / 3, rel=1e-6)
    assert rounded[3:].time[0] == pytest.approx(8)
    for zone in (None, "Europe/Berlin"):
        dates = pd.Series(pd.date_range("2024-03-31", periods=5, freq="h", tz=zone))
        assert Data(y=np.zeros(5), time=dates).sample_time == 3600
    days = list(pd.date_range("2024", periods=3).date)
    assert Data(y=np.zeros(3), time=days).sample_time == 86400
    for minute in (pd.Timedelta("1min"), np.timedelta64(1, "m"), np.array([[60.0]])):
        assert Data(y=np.zeros(3), sample_time=minute).sample_time == 60


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": [0, 1, 1]}, "must rise, but does not at sample 2"),
        ({"time": [0, np.nan, 2]}, "time is missing at sample 1"),
        ({"time": [0, 1]}, "time has 2 values and y has 3"),
        ({"time": [0, 1, 3], "sample_time": 1}, "not both"),
    ],
)
def test_bad_times_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Data(y=np.zeros(3), **options)


LAGS = jaxsid.Lags(na=1, nb=1)


@pytest.mark.parametrize(
    "call",
    [
        jaxsid.identify,
        jaxsid.diagnose,
        jaxsid.fit_process,
        jaxsid.search_arx_orders,
        jaxsid.frequency_estimate,
        jaxsid.rmlp,
        lambda data: jaxsid.state_space(data, order=1),
        lambda data: jaxsid.fit_transfer(data, nb=1, nf=1),
        lambda data: jaxsid.fit_arx(data, LAGS),
        lambda data: jaxsid.fit_polynomial(data, LAGS),
        lambda data: jaxsid.fit_pareto_rbf(data, LAGS),
        lambda data: jaxsid.decimate(data, 2),
        lambda data: jaxsid.predict(jaxsid.mlp(Data(u=data.u, y=data.y), LAGS), data),
        lambda data: jaxsid.train(jaxsid.mlp(Data(u=data.u, y=data.y), LAGS), data),
    ],
)
def test_whatever_is_discrete_refuses_uneven_samples_and_names_resample(call):
    with pytest.raises(InputError, match=r"uneven.*resample"):
        call(UNEVEN)


def test_resampling_makes_them_even():
    even = jaxsid.resample(UNEVEN, 0.5)
    assert not even.uneven and even.sample_time == 0.5
    np.testing.assert_allclose(even.y, 2 * even.time)
