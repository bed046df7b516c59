"""Models under a caller's own transformations and optimisers."""

import functools
import pickle
from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxsid
from jaxsid import Data, Lags, predict
from jaxsid.cells.rbf import RBF
from tests import oracles

LAGS = Lags(na=1, nb=1)


class Saturated(jaxsid.Cell):
    weights: np.ndarray
    limit: np.ndarray

    def output(self, hidden, x):
        return self.limit * jnp.tanh(self.weights @ x)

    def trainable(self):
        return Saturated(True, False)


def radial(data):
    centres = np.random.default_rng(0).normal(size=(3, 2)) + data.u[0]
    return jaxsid.Model.for_data(RBF(centres, 1.5, np.ones((1, 3)), np.zeros(1)), data, LAGS)


FITS = {
    "arx": lambda data: jaxsid.fit_arx(data, LAGS, intercept=False),
    "polynomial": lambda data: jaxsid.fit_polynomial(data, LAGS, 1, terms=3),
    "rbf": radial,
    "mlp": lambda data: jaxsid.mlp(data, LAGS, 2).replaced(rails=np.array([[-9], [data.y.max()]])),
    "rmlp": lambda data: jaxsid.rmlp(data, LAGS, 2),
    "state-space": lambda data: jaxsid.state_space(data, order=1, hidden=2),
    "own": lambda data: jaxsid.Model.for_data(Saturated(np.ones((1, 2)), np.ones(1)), data, LAGS),
    "ensemble": lambda data: jaxsid.Ensemble([jaxsid.fit_arx(data, LAGS), radial(data)]),
}


def plant(seed, rows=100, **names):
    u, y = oracles.first_order_plant(rows, seed, 0.1)
    return Data(u=u, y=(1 + seed) * y, **names)


@functools.cache
def fitted(family, seed):
    return FITS[family](plant(seed))


def stacked(models):
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *models)


@pytest.mark.parametrize("family", FITS)
def test_fits_of_one_structure_stack_and_share_a_trace(family):
    models = [fitted(family, seed) for seed in range(2)]

    def run(model):
        return jaxsid.simulate(model, np.ones(5), "zeros")

    expected = [run(model) for model in models]
    once = jax.jit(eqx.debug.assert_max_traces(run, max_traces=1))
    assert_allclose([once(model) for model in models], expected, atol=1e-4)
    assert_allclose(jax.vmap(once)(stacked(models)), expected, atol=1e-4)


@pytest.mark.parametrize("family", FITS)
def test_an_optimiser_with_decay_moves_only_what_trains(family):
    model, optimiser = fitted(family, 0), optax.adamw(0.1, weight_decay=0.5)
    weights = eqx.filter(model, eqx.is_inexact_array)
    assert sum(leaf.size for leaf in jax.tree.leaves(weights)) == model.parameter_count

    with jax.numpy_dtype_promotion("standard"):
        moved = eqx.apply_updates(
            model, optimiser.update(weights, optimiser.init(weights), weights)[0]
        )
    assert moved.info == model.info and moved != model
    for before, after in zip(*(getattr(m, "members", [m]) for m in (model, moved)), strict=True):
        assert_array_equal(np.concatenate(before.scaling), np.concatenate(after.scaling))
        assert_array_equal(before.rails, after.rails)
        cells = map(jax.tree.leaves, (before.cell.trainable(), before.cell, after.cell))
        assert all(np.any(mask) or np.array_equal(a, b) for mask, a, b in zip(*cells, strict=True))


def test_entries_that_do_not_train_get_no_gradient():
    model = fitted("state-space", 0)
    blind = replace(model.cell, sees=np.array([True, False]), readout=np.ones((2, 2)))
    slope = eqx.filter_grad(lambda m: predict(m, plant(0)).sum())(model.replaced(cell=blind))
    assert slope.cell.units.weights[:, 0].all() and not slope.cell.units.weights[:, 1].any()
    assert slope.cell.prior.mean is None


def test_a_shared_trace_hands_each_model_its_own_names_ranges_and_errors(tmp_path):
    models = [
        jaxsid.calibrate(jaxsid.fit_arx(data, LAGS), data).with_info(notes=("é" * seed,))
        for seed, name in enumerate(["level", "level", "flow"])
        for data in [plant(seed, outputs=[name])]
    ]
    through = jax.jit(lambda model: model.replaced(cell=model.cell))
    second = jax.tree.map(lambda leaf: leaf[1], through(stacked(models[:2])))
    for model, other in zip([*models, models[1]], [*map(through, models), second], strict=True):
        jaxsid.save(pickle.loads(pickle.dumps(other)), tmp_path / "model.jaxsid")
        loaded = jaxsid.load(tmp_path / "model.jaxsid")
        assert other.info == loaded.info == model.info and model.info.errors
        assert_array_equal(loaded.scaling, model.scaling)


@pytest.mark.parametrize("family", ["arx", "own", "rmlp"])
def test_everything_runs_without_jit(family):
    data = plant(0, rows=12)
    expected = [predict(FITS[family](data), data, horizon) for horizon in (1, 2, "free")]
    with jax.disable_jit():
        model = FITS[family](data)
        assert_allclose([predict(model, data, h) for h in (1, 2, "free")], expected, atol=1e-9)
        state = model.initial_state(data.u[: model.warmup], data.y[: model.warmup])
        assert_allclose(model.output(state, data.u[model.warmup]), expected[0][model.warmup])
