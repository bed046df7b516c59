"""What records show before anything is fitted."""

import dataclasses
import inspect
import itertools

import numpy as np
import pytest

import jaxsid
from jaxsid import Data, InputError, systems
from jaxsid.diagnose.delays import find_delays
from jaxsid.diagnose.feedback import excitation
from jaxsid.diagnose.periodicity import periodicity
from jaxsid.diagnose.rails import find_rails
from tests import plants
from tests.oracles import lag


@pytest.mark.parametrize("delay", [1, 7, 45])
@pytest.mark.parametrize("shape", [lambda u: u, np.square])
def test_dead_times_are_found_also_behind_an_even_nonlinearity(delay, shape):
    generator = np.random.default_rng(delay)
    u = generator.uniform(-1, 1, 1200)
    y = lag(shape(u), delay=delay) + 0.01 * generator.normal(size=1200)
    assert find_delays(Data(u=u, y=y), {0: 0}, 100) == {0: delay}


def test_a_dead_time_of_hundreds_of_samples_is_found():
    generator = np.random.default_rng(0)
    u = np.repeat(generator.uniform(-1, 1, 60), generator.integers(20, 100, 60))
    y = lag(u, delay=260) + 0.01 * generator.normal(size=len(u))
    assert jaxsid.diagnose(Data(u=u, y=y)).delays == {"u": 260}


def test_a_direct_term_with_a_skewed_clock_is_not_taken_for_an_unstable_plant():
    generator = np.random.default_rng(0)
    u = lag(generator.normal(size=3001))
    # The output is read a little later than the input, and so shows some of its next value.
    y = 0.85 * u[:-1] + 0.15 * u[1:] + 1e-4 * generator.normal(size=3000)
    u = u[:-1] + 0.02 * generator.normal(size=3000)
    assert not excitation(Data(u=u, y=y), 0).open_loop
    found = jaxsid.diagnose(Data(u=u, y=y))
    assert found.unstable_pole is None and found.delays == {"u": 0}


def test_an_idle_input_is_dropped_but_one_that_acts_in_a_product_is_kept():
    generator = np.random.default_rng(0)
    u = generator.uniform(-1, 1, (1200, 3))
    y = lag(u[:, 0] * (1 + 0.5 * u[:, 1])) + 0.01 * generator.normal(size=1200)
    assert set(find_delays(Data(u=u, y=y), {0: 1, 1: 1, 2: 1}, 100)) == {0, 1}


@pytest.mark.parametrize("seed", range(3))
def test_feedback_is_told_from_an_open_loop(seed):
    found = {
        name: excitation(systems.example(name, key=seed), 0)
        for name in ("pi-constant", "pi-moving", "chong", "narendra")
    }
    assert [each.open_loop for each in found.values()] == [False, False, True, True]
    assert [each.determined for each in found.values()] == [True, False, False, False]


def test_one_sine_or_one_step_is_poor_excitation():
    for u in (np.sin(0.1 * np.arange(500)), np.arange(500) > 100):
        noise = 0.01 * np.random.default_rng(0).normal(size=500)
        assert excitation(Data(u=u, y=lag(u) + noise), 0).poor
    assert not excitation(systems.example("linear"), 0).poor


def test_a_tracked_trajectory_is_told_from_a_periodic_test_signal():
    generator = np.random.default_rng(0)
    wanted = np.tile(systems.multisine(1000, (0.002, 0.02)), 4)
    disturbance = 0.01 * generator.normal(size=4000)
    assert periodicity(Data(u=wanted - disturbance, y=np.roll(wanted, 1)).records[0]).tracked
    assert not periodicity(Data(u=wanted, y=np.roll(wanted, 1)).records[0]).tracked
    assert not periodicity(
        Data(u=wanted - disturbance, y=lag(wanted) + disturbance).records[0]
    ).tracked
    assert not periodicity(systems.example("pi-moving").records[0]).tracked


def test_rails_are_found_where_an_output_keeps_running_into_them():
    data = systems.example("linear")
    clipped = np.column_stack([data.y.clip(-0.5, 0.7), data.y.clip(None, 0.6), data.y])
    found = find_rails(Data(u=data.u, y=clipped), {0: 1})
    assert found == {0: (-0.5, 0.7), 1: (-np.inf, 0.6)}
    further = Data(u=data.u, y=np.column_stack([data.y.clip(-0.5, 0.8), *clipped.T[1:]]))
    found = jaxsid.diagnose(Data(u=data.u, y=clipped)).checked_against(further)
    assert found.rails == {"y1": (-0.5, np.inf), "y2": (-np.inf, 0.6)}


def test_a_coarse_sensor_a_start_from_rest_and_a_steady_state_are_no_rails():
    data = systems.example("linear")
    assert find_rails(Data(u=data.u, y=data.y.round(1)), {0: 1}) == {}
    generator = np.random.default_rng(0)
    u = np.concatenate([np.zeros(100), generator.uniform(1, 2, 400)])
    assert find_rails(Data(u=u, y=lag(u)), {0: 1}) == {}
    u = np.tile(np.repeat([0.0, 1.0], 100), 5)
    logged = np.column_stack([u + 0.005 * generator.normal(size=1000), generator.random(1000)])
    for pole, delay, decimals in itertools.product((0.2, 0.5, 0.8), (1, 30), (1, 2, 6)):
        data = Data(u=logged, y=lag(u, pole, delay).round(decimals))
        assert find_rails(data, {0: delay}) == {}


def faulty_log():
    generator = np.random.default_rng(0)
    u = np.column_stack([np.repeat(generator.uniform(-1, 1, 40), 50), generator.normal(size=2000)])
    y = (lag(u[:, 0], np.exp(-1 / 12), 9) + 0.005 * generator.normal(size=2000)).clip(None, 0.5)
    y[700] = -9999
    return Data(u=u, y=y, inputs=["valve", "idle"], outputs=["level"], sample_time=2)


def test_a_diagnosis_holds_what_was_put_into_the_log_and_says_it():
    data = faulty_log()
    found = jaxsid.diagnose(data)
    assert np.flatnonzero(np.isnan(found.data.y)).tolist() == [700] and data.y[700] == -9999
    assert found.rails == {"level": (-np.inf, 0.5)} and found.delays == {"valve": 9}
    assert found.paths["valve", "level"].lag == pytest.approx(12, rel=0.3)
    assert not found.feedback and found.identifiable and found.unstable_pole is None
    words = " ".join(str(found).split())
    for phrase in ("row 700", "stops at 0.5", "9 samples (18 on", "No effect of 'idle'"):
        assert phrase in words
    with pytest.raises(dataclasses.FrozenInstanceError):
        found.delays = {}
    with pytest.raises(TypeError):
        found.delays["valve"] = 1


@pytest.mark.parametrize("seed", range(3))
def test_drift_and_noise_do_not_move_the_dead_time_or_the_lag(seed):
    u, y = plants.lag_log(np.random.default_rng(seed), 2000, upset=0.4, noise=0.1)
    _, dead_time, lags = jaxsid.diagnose(Data(u=u, y=y)).paths["u", "y"]
    assert 2 < dead_time < 10 and dead_time + lags == pytest.approx(4.3 + 25, rel=0.2)


def test_repairs_and_rails_can_each_be_turned_off():
    data = faulty_log()
    assert jaxsid.diagnose(data, repair=False).data is data
    found = jaxsid.diagnose(data, rails=False)
    assert found.faults and not found.rails
    assert "repair" in inspect.signature(jaxsid.diagnose).parameters


def test_time_scales_of_an_integrator_and_of_an_autoregression():
    shocks = np.random.default_rng(0).normal(size=6000)
    found = jaxsid.diagnose(Data(u=shocks, y=np.cumsum(shocks)))
    assert found.paths["u", "y"].lag == np.inf and "integrates" in str(found)
    # k steps ahead, a share 0.95^2k of the variance is explained: half of it at k = 6.8.
    assert 5 <= jaxsid.diagnose(Data(y=lag(shocks, 0.95))).forecast_horizon <= 8
    assert jaxsid.diagnose(Data(y=shocks)).forecast_horizon == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [6, 9, 17, 40])
@pytest.mark.parametrize("flat", [False, True])
def test_any_small_log_gets_a_diagnosis(rows, flat):
    u, y = np.random.default_rng(rows).normal(size=(2, rows, 2))
    u[:, 1] *= not flat
    y[:, 1], y[3, 0] = y[:, 1] * (not flat), np.nan
    found = jaxsid.diagnose(Data(u=u, y=y))
    assert set(found.redundant) == ({"u2"} if flat else set()) and "excitation" in str(found)


def test_names_stay_text_in_a_notebook():
    data = Data(u=np.arange(50.0) % 7, y=np.arange(50.0) % 5, inputs=["<script>"])
    assert "<script>" not in jaxsid.diagnose(data)._repr_html_()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.zeros(9), "jaxsid.Data"),
        (Data(y=np.arange(4.0)), "too few rows"),
        (Data(u=np.arange(9.0), y=np.full(9, np.nan)), "'y' has no samples"),
        (Data(y=[np.ones((9, 2)) * [1, np.nan], np.ones((9, 2)) * [np.nan, 1]]), "every channel"),
    ],
)
def test_bad_input_is_named(data, message):
    with pytest.raises(InputError, match=message):
        jaxsid.diagnose(data)
