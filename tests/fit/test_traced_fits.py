"""Fits under a caller's `jit` and `vmap`, against the same plain calls in a loop."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxsid
from jaxsid import Data, Lags, score, train
from tests import oracles
from tests.handmade import linear

LAGS = Lags(na=1, nb=1)


def records(count, rows=120):
    pairs = [oracles.first_order_plant(rows, seed, 0.1) for seed in range(count)]
    us, ys = map(np.array, zip(*pairs, strict=True))
    ys[1, 50] = np.nan
    return us, ys


def both_ways(study, *arguments):
    """The results of one program, and those of plain calls, stacked."""
    plain = [study(*own) for own in zip(*arguments, strict=True)]
    return jax.jit(jax.vmap(study))(*arguments), jax.tree.map(lambda *x: np.stack(x), *plain)


@pytest.mark.parametrize(
    "options",
    [
        {"validation": 0.25, "patience": 2, "weight_decay": 1e-3, "loss": "robust"},
        {"optimiser": optax.adam(0.05), "iterations": 70},
    ],
)
def test_train_takes_the_steps_of_the_plain_call(options):
    def study(u, y):
        model = train(linear([0.3, 0.3], LAGS), Data(u=u, y=y), **options)
        return model.cell.weights, model.info.details["loss"]

    for traced, plain in zip(*both_ways(study, *records(2)), strict=True):
        assert_allclose(traced, plain, rtol=3e-3)


def test_a_study_over_traced_keys_returns_whole_models():
    us, ys = records(2)
    data = Data(u=us[0], y=ys[0], sample_time=2)
    fits = jax.vmap(lambda key: train(jaxsid.rmlp(data, hidden=2, key=key), data))(jnp.arange(2))
    first, second = (jax.tree.map(lambda leaf, i=i: leaf[i], fits) for i in range(2))
    assert first != second and first.sample_time == 2 and score(second, data).fit > 85
    assert_allclose(first.info.details["loss"], score(first, data).relative_mse, rtol=0.2)
