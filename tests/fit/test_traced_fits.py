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


def test_sixteen_data_sets_are_fitted_and_scored_in_one_program():
    def study(u, y):
        data, fresh = Data(u=u, y=y).split()
        models = jaxsid.fit_arx(data, LAGS), train(jaxsid.mlp(data, LAGS, 2), data, iterations=3)
        return models[0], [score(model, fresh).rmse for model in models]

    us, ys = records(16)
    us[2, 20] = np.nan
    with jax.enable_x64():
        fits, errors = jax.tree.map(np.array, jax.jit(jax.vmap(study))(us, ys))
    for index in (0, 1, 15):
        plain, expected = study(us[index], ys[index])
        assert_allclose(fits.cell.weights[index], plain.cell.weights, atol=1e-12)
        assert_allclose(np.array(errors)[:, index], expected, rtol=1e-6)
    assert errors[0][2] < 0.3 and errors[1][2] == np.inf


def test_arx_of_several_outputs_with_their_own_lags():
    pairs = [oracles.coupled_plant(1500, seed, 0.1) for seed in range(8)]
    us, ys = map(np.array, zip(*pairs, strict=True))
    ys[0, ::70, 0] = np.nan
    lags = Lags(na=[[9, 0], [9, 9]], nb=9)

    def study(u, y):
        model = jaxsid.fit_arx(Data(u=u, y=y), lags, intercept=False)
        return model.cell.weights, model.info.details["innovation_variance"]

    for traced, plain in zip(*both_ways(study, us, ys), strict=True):
        assert_allclose(traced, plain, rtol=0.01, atol=1e-3)


def test_a_polynomial_gets_the_terms_of_the_plain_call():
    rng = np.random.default_rng(0)
    us, ys = rng.uniform(-1, 1, (4, 300)), np.zeros((4, 300))
    for t in range(2, 300):
        ys[:, t] = 0.5 * ys[:, t - 1] + us[:, t - 1] ** 2 - 0.4 * ys[:, t - 2] * us[:, t - 2]
        ys[1:, t] += 0.05 * rng.normal(size=3)
    us[3] += 20

    def study(u, y):
        model = jaxsid.fit_polynomial(Data(u=u, y=y), Lags(2, 2), degree=2, terms=4)
        return model.cell.active.sum(), jaxsid.predict(model, Data(u=u, y=y), warmup=2)

    traced, plain = both_ways(study, us, ys)
    assert traced[0].tolist() == plain[0].tolist() == [3, 4, 4, 4]
    assert_allclose(traced[1], plain[1], atol=1e-3)
    with pytest.raises(jaxsid.InputError, match="needs terms"):
        jax.vmap(lambda u, y: jaxsid.fit_polynomial(Data(u=u, y=y), LAGS))(us, ys)


def test_reading_a_stack_of_models_is_refused_by_name():
    u = np.random.default_rng(0).normal(size=(2, 100))
    fits = [jaxsid.fit_arx(Data(u=own, y=np.roll(own, 1)), LAGS) for own in u]
    stack = jax.tree.map(lambda *leaves: np.stack(leaves), *fits)
    for read in (jaxsid.static_gain, jax.vmap(jaxsid.static_gain)):
        with pytest.raises(jaxsid.InputError, match="one model"):
            read(stack)
