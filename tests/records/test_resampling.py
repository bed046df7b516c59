import numpy as np
import pytest

from jaxsid.core.errors import InputError
from jaxsid.records.data import Data
from jaxsid.records.resampling import decimate, resample

TIME = np.arange(2000.0)


def slow(time):
    return 300 + np.sin(0.02 * time)


@pytest.mark.parametrize("step", [0.4, 1, 2.5, 4])
def test_a_slow_signal_keeps_its_values_and_timing_to_the_very_ends(step):
    data = resample(Data(y=slow(TIME), sample_time=1), step)
    assert data.sample_time == step
    np.testing.assert_allclose(data.y, slow(np.arange(0, 1999.01, step)), atol=2e-3, rtol=0)


@pytest.mark.parametrize("cycles_per_sample", [0.126, 0.24, 0.4])
def test_what_would_alias_is_removed(cycles_per_sample):
    data = Data(y=np.sin(2 * np.pi * cycles_per_sample * TIME), sample_time=1)
    for thinned in (decimate(data, 4), resample(data, 4.2)):
        assert np.abs(thinned.y[16:-16]).max() < 2e-3


def test_constants_stay_exact_and_records_apart():
    data = decimate(Data(y=[np.full(50, 0.3), np.full(7, -8.1)], sample_time=0.5), 5)
    assert [part.tolist() for part in data.y] == [[0.3] * 10, [-8.1] * 2]
    assert data.sample_time == 2.5


def test_missing_samples_stay_missing_and_do_not_spread():
    y = slow(TIME)
    y[[401, *range(800, 820)]] = np.nan
    data = decimate(Data(u=np.full(2000, np.nan), y=y), 5)
    assert np.isnan(data.u).all()
    missing = np.isnan(data.y)
    assert np.flatnonzero(missing).tolist() == [80, 160, 161, 162, 163, 164]
    np.testing.assert_allclose(data.y[~missing], slow(TIME[::5])[~missing], atol=3e-3, rtol=0)
    finer = resample(Data(y=[0, 2, np.nan, 6], sample_time=1), 0.5)
    np.testing.assert_array_equal(finer.y, [0, 1, 2, np.nan, np.nan, np.nan, 6])


@pytest.mark.parametrize(
    ("change", "amount"),
    [(decimate, n) for n in (0, 2.5, 10**12)] + [(resample, s) for s in (0, np.nan, 1e-9, 1e9)],
)
def test_impossible_rates_are_refused(change, amount):
    with pytest.raises(InputError):
        change(Data(y=TIME, sample_time=1), amount)


def test_resampling_needs_a_sample_time():
    with pytest.raises(InputError, match="sample time"):
        resample(Data(y=TIME), 2)


def labs(time, every, phase):
    return np.where(time % every == phase, slow(time), np.nan)


@pytest.mark.parametrize("phase", [0, 1, 14, 15, 29])
@pytest.mark.parametrize("change", [decimate, resample])
def test_lab_values_keep_their_values_and_their_place_beside_the_inputs(change, phase):
    values = np.where(phase == TIME % 30, np.random.default_rng(0).normal(size=2000), np.nan)
    data = change(Data(u=TIME, y=values, sample_time=1), 30)
    np.testing.assert_array_equal(data.y, values[phase::30])
    np.testing.assert_allclose(data.u, TIME[phase::30], atol=1e-9)


def test_outputs_of_several_rates_are_each_right_at_the_new_instants():
    rates = [(1, 0), (2, 1), (10, 3), (20, 7), (170, 96)]
    data = decimate(Data(u=TIME, y=np.column_stack([labs(TIME, *rate) for rate in rates])), 10)
    np.testing.assert_allclose(data.u, TIME[3::10], atol=1e-9)
    assert (~np.isnan(data.y)).sum(axis=0).tolist() == [200, 200, 200, 100, 12]
    errors = np.nanmax(np.abs(data.y - slow(data.u)[:, None])[1:], axis=0)
    # The slowest has no neighbour to tell its slope, and keeps its value three samples early.
    assert (errors < [2e-3, 2e-3, 1e-9, 0.015, 0.061]).all()


def test_scattered_missing_samples_do_not_empty_a_channel():
    y = np.where(np.random.default_rng(0).random(2000) < 0.2, np.nan, slow(TIME))
    y[1000:1100] = np.nan
    thinned = decimate(Data(y=y), 10).y
    assert np.flatnonzero(np.isnan(thinned)).tolist() == list(range(101, 110))
    far = np.abs(np.arange(200) - 105) > 8
    np.testing.assert_allclose(thinned[far], slow(TIME[::10])[far], atol=0.03, rtol=0)


@pytest.mark.parametrize("step", [0.4, 0.7, 7.3])
def test_lab_values_survive_any_sample_time(step):
    data = resample(Data(y=labs(TIME, 100, 37), sample_time=1), step)
    np.testing.assert_allclose(data.y[~np.isnan(data.y)], slow(TIME[37::100]), rtol=1e-12)


def test_too_many_new_samples_are_refused_before_they_are_made():
    with pytest.raises(InputError, match=r"limit.*--resample"):
        resample(Data(y=np.zeros(200_000), sample_time=1), 0.001)


def test_the_clock_follows_a_start_at_the_phase_of_lab_values():
    time = 100 + 0.5 * np.arange(200)
    data = Data(u=time, y=np.where(np.arange(200) % 10 == 3, time, np.nan), time=time)
    for slower in (decimate(data, 10), resample(data, 5)):
        np.testing.assert_allclose(slower.time, slower.y)
