"""`train` and its options, and the networks that it starts from."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import least_squares
from scipy.signal import lfilter

import jaxsid
from jaxsid import Data, InputError, Lags, score, train
from jaxsid.cells.rbf import RBF
from tests import oracles
from tests.handmade import linear

LAGS, TRUTH = Lags(na=1, nb=1, nk=1), [[0.8, 1]]


def start(a=0.2, b=0.3):
    return linear([a, b], LAGS, intercept=False)


def plant(rows=300, seed=0, noise=0.0):
    u, y = oracles.first_order_plant(rows, seed, noise)
    return Data(u=u, y=y)


def test_the_papers_networks_have_their_parameter_counts():
    data = plant()
    assert jaxsid.rmlp(data, hidden=(5, 3)).parameter_count == 66
    assert jaxsid.mlp(data, Lags(na=3, nb=2, nk=1), hidden=(6, 4)).parameter_count == 69
    assert jaxsid.mlp(data, Lags(na=5, nb=6, nk=0), hidden=(3, 7)).parameter_count == 72


@pytest.mark.parametrize("hidden", [[2000] * 300, [1] * 10**5])
def test_a_huge_network_is_refused_before_it_is_made(hidden):
    for network in (jaxsid.mlp, jaxsid.rmlp):
        with pytest.raises(InputError, match="past the limit"):
            network(plant(), LAGS, hidden)


def test_an_error_code_is_refused():
    data = plant(noise=0.01)
    data.y[120] = -9999
    with pytest.raises(InputError, match="9999"):
        train(start(), data)


def test_a_key_fixes_a_networks_weights():
    same, again, other = (jaxsid.mlp(plant(), LAGS, key=key).cell.readout for key in (1, 1, 2))
    assert_array_equal(same.weights, again.weights)
    assert (same.weights != other.weights).all()


@pytest.mark.parametrize("rows", [300, 9000])
def test_free_run_training_finds_the_least_simulation_error(rows):
    data = plant(rows, noise=0.5)

    def errors(p):
        run = lfilter([p[1]], [1, -p[0]], data.u[:-1], zi=[p[0] * data.y[0]])[0]
        return run - data.y[1:]

    model = train(start(), data)
    assert_allclose(
        model.cell.weights[0],
        least_squares(errors, [0.5, 0.5], bounds=(0, [1, 2]), gtol=1e-12).x,
        atol=1e-4,
    )
    assert model.cell.bias == 0
    assert_allclose(model.info.details["loss"], score(model, data).relative_mse, rtol=0.02)


def test_weight_decay_at_one_step_is_ridge_regression():
    data = plant(noise=0.5)
    x, size = np.column_stack([data.y[:-1], data.u[:-1]]), 299 * data.y.var()
    ridge = np.linalg.solve(x.T @ x / size + 0.1 * np.eye(2), x.T @ data.y[1:] / size)
    assert_allclose(train(start(), data, 1, weight_decay=0.1).cell.weights[0], ridge, atol=1e-5)


def test_progress_and_a_falling_loss_history():
    calls = []
    model = train(start(), plant(noise=0.1), iterations=20, progress=lambda *c: calls.append(c))
    history = model.info.details["loss_history"]
    assert len(history) > 2 and (np.diff(history) <= 0).all()
    assert calls[0] == ("training", 1, 20) and calls[-1] == ("training", 20, 20)


@pytest.mark.parametrize(("optimiser", "steps"), [(optax.adam(0.03), 400), (optax.lbfgs(), 30)])
def test_optax_optimisers(optimiser, steps):
    model = train(start(), plant(), optimiser=optimiser, iterations=steps)
    assert_allclose(model.cell.weights, TRUTH, atol=2e-3)
    assert model.cell.bias == 0 and len(model.info.details["loss_history"]) == steps


def test_steps_that_diverge_never_leave_a_worse_model():
    data, first = plant(noise=0.1), start(0.7, 1)
    model = train(first, data, optimiser=optax.sgd(1e4), iterations=50)
    assert score(model, data).mse <= score(first, data).mse
    assert np.isfinite(model.info.details["loss_history"]).all()


def test_a_start_that_diverges_is_rescued():
    assert score(start(20, 1), plant()).diverged
    assert_allclose(train(start(20, 1), plant()).cell.weights, TRUTH, atol=1e-6)


def test_one_lost_start_does_not_spoil_the_others():
    starts = [start(np.nan, 1), start()]
    lost, found = jaxsid.train_each(starts, plant())
    assert lost.info.details["loss"] == np.inf and found.info.details["loss"] < 1e-12
    assert_allclose(train(starts, plant()).cell.weights, TRUTH, atol=1e-6)
    with pytest.raises(InputError, match="diverges"):
        train(starts[0], plant())


def test_early_stopping_keeps_the_best_on_held_out_samples():
    other = Data(u=plant().u, y=jaxsid.predict(start(), plant()))
    model = train(start(), plant(), validation=other, patience=2)
    assert_array_equal(model.cell.weights, start().cell.weights)
    assert len(model.info.details["loss_history"]) == 2


def test_a_held_out_fraction_is_not_trained_on():
    data = plant()
    data.y[240:] += 0.01 * np.random.default_rng(0).normal(size=60)
    model = train(start(), data, validation=0.2, sample_weights=np.ones(300))
    assert model.info.details["loss_history"][-1] < 1e-12 < model.info.details["loss"]
    assert model.info.errors


def with_outliers():
    data = plant(noise=0.01)
    data.y[10::15] += 20
    return data


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "robust"},
        {"loss": "robust", "optimiser": optax.adam(0.01), "iterations": 600},
        {"loss": lambda errors: jnp.log1p((errors / 0.5) ** 2)},
        {"sample_weights": np.arange(300) % 15 != 10},
    ],
)
def test_outliers_can_be_discounted(options):
    assert np.abs(train(start(), with_outliers()).cell.weights - TRUTH).max() > 0.03
    assert_allclose(train(start(), with_outliers(), **options).cell.weights, TRUTH, atol=0.01)


def test_output_weights_say_which_output_counts():
    u, y = oracles.coupled_plant(100, 0)
    data = Data(u=u, y=y)
    narrow = jaxsid.mlp(data, LAGS, hidden=1)
    first, second = (
        score(train(narrow, data, 1, output_weights=weights, iterations=30), data, 1).relative_mse
        for weights in ([1, 0], [0, 1])
    )
    assert first[0] < 0.05 < second[0] and second[1] < 0.05 < first[1]


def test_estimated_states_forgive_a_wrong_first_sample():
    data = plant(40).merge(plant(40, seed=1))
    for record in data.records:
        record.y[0] += 3
    judge = plant(seed=2)
    assert score(train(start(), data), judge).rmse > 1e-2
    assert score(train(start(), data, estimate_states=True, validation=judge), judge).rmse < 1e-6


def test_rbf_centres_and_widths_train_only_when_asked():
    u = np.random.default_rng(0).uniform(-2, 2, (200, 2))
    data = Data(u=u, y=np.exp(-0.5 * (((u - [0.5, -0.3]) / [0.6, 1.4]) ** 2).sum(axis=1)))
    cell = RBF(np.zeros((1, 2)), 1.0, [[0.5]], [0.0])
    fixed, moved = (
        train(jaxsid.Model(each, Lags(nb=1, nk=0), inputs=2), data, 1).cell
        for each in (cell, cell.adapting())
    )
    assert_array_equal(fixed.centres, cell.centres)
    assert_allclose([*moved.centres, *moved.widths], [[0.5, -0.3], [0.6, 1.4]], atol=1e-6)


def test_state_space_starts_as_the_exact_linear_model():
    u = np.random.default_rng(0).normal(size=400)
    data = Data(u=u, y=lfilter([0, 1, 0.5], [1, -1.5, 0.7], u) + 10)
    bare, full = (jaxsid.state_space(data, 2, hidden, Lags(nb=1, nk=0)) for hidden in (0, 3))
    assert bare.structure.startswith("2 states, linear") and not full.cell.readout.any()
    for model in (bare, full):
        assert score(model, data[100:]).rmse < 1e-5


def test_the_observer_gain_lets_short_horizons_use_the_measurements():
    u, noise = np.random.default_rng(0).normal(size=(2, 1000))
    data = Data(u=u, y=lfilter([0, 1], [1, -0.9], u) + 0.3 * lfilter([1], [1, -0.9], noise))
    model = train(jaxsid.state_space(data, 1, 0, Lags(nb=1, nk=0)), data)
    one, three, free = (score(model, data, horizon).rmse for horizon in (1, 3, "free"))
    assert one < 0.33 and one < three < free


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"iterations": 0}, "iterations"),
        ({"patience": 0.5}, "patience"),
        ({"weight_decay": -1}, "weight_decay"),
        ({"loss": "huber"}, "the loss is"),
        ({"optimiser": "adam"}, "Optax"),
        ({"optimiser": optax.adam}, "Optax"),
        ({"validation": 1.5}, "validation"),
        ({"sample_weights": np.ones(7)}, "one weight for each sample"),
        ({"sample_weights": np.zeros(300)}, "too few rows"),
        ({"output_weights": [1, 1]}, "needs 1 numbers"),
        ({"mesh": 4}, "Mesh"),
        ({"horizon": 0}, "horizon"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        train(start(), plant(), **options)


def test_a_horizon_past_the_records_is_free_run_and_a_huge_one_within_them_is_refused():
    data = plant(noise=0.5)
    assert_array_equal(train(start(), data, 10**9).cell.weights, train(start(), data).cell.weights)
    with pytest.raises(InputError, match="train in free run"):
        train(start(), plant(3000), 2000)


def test_starts_must_be_single_models_of_one_structure():
    with pytest.raises(InputError, match="single models"):
        train(jaxsid.Ensemble([start()]), plant())
    with pytest.raises(InputError, match="differ only"):
        train([jaxsid.mlp(plant(), LAGS, hidden) for hidden in (2, 3)], plant())


def test_an_optimiser_tells_the_cells_leaves_apart():
    data = jaxsid.systems.example("linear", 200)
    start = jaxsid.mlp(data, Lags(2, 2), hidden=2)

    def biases(tree):
        return jax.tree.map_with_path(lambda path, _: "bias" in jax.tree_util.keystr(path), tree)

    optimiser = optax.partition({True: optax.set_to_zero(), False: optax.sgd(0.1)}, biases)
    before, after = start.cell, train(start, data, 1, optimiser=optimiser, iterations=5).cell
    assert (after.layers[0].bias == before.layers[0].bias).all()
    assert (after.layers[0].weights != before.layers[0].weights).all()
