"""What the search reads from the records before it fits anything."""

import itertools

import numpy as np
import pytest

from jaxsid import Data, systems
from jaxsid.diagnose.feedback import excitation
from jaxsid.diagnose.rails import find_rails
from jaxsid.search import choice
from jaxsid.search.folds import at_most, follows_one_trajectory, make_folds
from jaxsid.search.structure import find_delays


def lag(u, pole=0.8, delay=1):
    y = np.zeros(len(u))
    for t in range(max(delay, 1), len(u)):
        y[t] = pole * y[t - 1] + (1 - pole) * u[t - delay]
    return y


@pytest.mark.parametrize("delay", [1, 7, 45])
@pytest.mark.parametrize("shape", [lambda u: u, np.square])
def test_dead_times_are_found_also_behind_an_even_nonlinearity(delay, shape):
    generator = np.random.default_rng(delay)
    u = generator.uniform(-1, 1, 1200)
    y = lag(shape(u), delay=delay) + 0.01 * generator.normal(size=1200)
    assert find_delays(Data(u=u, y=y), {0: 0}, 100) == {0: delay}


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


@pytest.mark.parametrize("lengths", [[600], [300, 200], [9000], [30] * 20])
def test_no_scored_row_is_a_training_row(lengths):
    ends = np.cumsum(lengths)
    data = Data(y=np.split(np.arange(ends[-1], dtype=float), ends[:-1]))
    for fold in make_folds(data, 4, warmup=10):
        trained = np.concatenate([record.y for record in fold.train.records])
        scored = np.concatenate([record.y[10:] for record in fold.with_long_runs().records])
        assert np.isfinite(scored).sum() > 50
        assert not np.isin(scored, trained).any()


@pytest.mark.parametrize("jitter", [0, 0.02])
def test_a_repeated_input_is_held_out_at_the_same_phases(jitter):
    generator = np.random.default_rng(0)
    u = np.tile(generator.normal(size=1000), 4) + jitter * generator.normal(size=4000)
    (fold,) = make_folds(Data(u=u, y=np.arange(4000.0)), 4, warmup=5)
    trained = np.concatenate([record.y for record in fold.train.records]) % 1000
    scored = np.concatenate([record.y[5:] for record in fold.held_out.records]) % 1000
    assert len(scored) == 1000 and not np.isin(scored, trained).any()


def test_a_tracked_trajectory_is_told_from_a_periodic_test_signal():
    generator = np.random.default_rng(0)
    wanted = np.tile(systems.multisine(1000, (0.002, 0.02)), 4)
    disturbance = 0.01 * generator.normal(size=4000)
    assert follows_one_trajectory(Data(u=wanted - disturbance, y=np.roll(wanted, 1)))
    assert not follows_one_trajectory(Data(u=wanted, y=np.roll(wanted, 1)))
    assert not follows_one_trajectory(Data(u=wanted - disturbance, y=lag(wanted) + disturbance))
    assert not follows_one_trajectory(systems.example("pi-moving"))


def test_exact_repeats_are_left_out():
    u = np.tile(np.random.default_rng(0).normal(size=1000), 5)
    folds = make_folds(Data(u=u, y=lag(u)), 4, warmup=5)
    assert [len(fold.train) for fold in folds] == [1500] * 4


def test_rails_are_found_where_an_output_keeps_running_into_them():
    data = systems.example("linear")
    clipped = np.column_stack([data.y.clip(-0.5, 0.7), data.y.clip(None, 0.6), data.y])
    found = find_rails(Data(u=data.u, y=clipped), {0: 1})
    assert found.tolist() == [[-0.5, -np.inf, -np.inf], [0.7, 0.6, np.inf]]
    further = Data(u=data.u, y=np.column_stack([data.y.clip(-0.5, 0.8), *clipped.T[1:]]))
    found = find_rails(Data(u=data.u, y=clipped), {0: 1}, further)
    assert found.tolist() == [[-0.5, -np.inf, -np.inf], [np.inf, 0.6, np.inf]]


def test_a_coarse_sensor_a_start_from_rest_and_a_steady_state_are_no_rails():
    data = systems.example("linear")
    assert find_rails(Data(u=data.u, y=data.y.round(1)), {0: 1}) is None
    generator = np.random.default_rng(0)
    u = np.concatenate([np.zeros(100), generator.uniform(1, 2, 400)])
    assert find_rails(Data(u=u, y=lag(u)), {0: 1}) is None
    u = np.tile(np.repeat([0.0, 1.0], 100), 5)
    logged = np.column_stack([u + 0.005 * generator.normal(size=1000), generator.random(1000)])
    for pole, delay, decimals in itertools.product((0.2, 0.5, 0.8), (1, 30), (1, 2, 6)):
        data = Data(u=logged, y=lag(u, pole, delay).round(decimals))
        assert find_rails(data, {0: delay}) is None


def test_a_long_warm_up_still_leaves_rows_of_a_short_period_to_train_on():
    generator = np.random.default_rng(0)
    u = np.tile(generator.normal(size=400), 10)
    (fold,) = make_folds(Data(u=u, y=generator.normal(size=4000)), 4, warmup=150)
    assert len(fold.train) == 3000


def test_a_sample_of_a_long_record_is_of_about_the_size_asked():
    data = Data(y=np.arange(100_000.0))
    sample = at_most(data, 4000)
    assert len(sample) == 4000
    assert all((np.diff(record.y[:, 0]) == 1).all() for record in sample.records)


def test_a_difference_counts_only_beyond_its_noise():
    generator = np.random.default_rng(0)
    noise, other = generator.normal(size=(2, 1200, 1))
    assert choice.within_noise(1.01 * other / other.std() * noise.std(), noise)
    assert not choice.within_noise(1.03 * noise, noise)
