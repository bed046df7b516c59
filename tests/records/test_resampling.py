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
