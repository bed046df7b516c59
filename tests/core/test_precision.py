"""Precision, a caller's transformations, and what compiles when."""

from concurrent.futures import ThreadPoolExecutor

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxsid
from jaxsid import Data, Lags, predict, simulate
from jaxsid.core.parallel import in_threads
from jaxsid.core.precision import single_precision
from tests import oracles
from tests.handmade import Leaky, linear, polynomial

U, Y = oracles.first_order_plant(30, 0)
DATA, LAGS = Data(u=U, y=Y), Lags(na=1, nb=1)


def exact():
    return linear([0.8, 1], LAGS)


def assert_double(result):
    assert isinstance(result, np.ndarray) and result.dtype == np.float64
    assert_allclose(result, Y, atol=1e-13)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("traced_first", [False, True])
def test_plain_calls_are_double_and_traced_ones_follow_the_caller(x64, traced_first):
    model, data = exact(), Data(u=U, y=Y)
    with jax.enable_x64(x64):
        if not traced_first:
            assert_double(predict(model, data))
        closed_over = jax.jit(lambda: predict(model, data))()
        assert closed_over.dtype == (np.float64 if x64 else np.float32)
        assert_allclose(closed_over, Y, atol=1e-13 if x64 else 1e-5)
        assert_double(predict(model, data))
        assert jax.config.jax_enable_x64 == x64


def test_each_thread_gets_double_precision():
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(lambda horizon: predict(exact(), DATA, horizon), [1, 2, "free"] * 3):
            assert_double(result)
    assert jnp.zeros(1).dtype == np.float32


@pytest.mark.parametrize("horizon", [1, 2, "free"])
def test_predict_under_jit_and_vmap(horizon):
    model = jaxsid.Ensemble([exact(), jaxsid.rmlp(DATA, LAGS, hidden=2)])
    us, ys = np.stack([U, -U]), np.stack([Y, np.where(np.arange(30) == 12, np.nan, Y)])

    def run(u, y):
        return predict(model, Data(u=u, y=y), horizon)

    assert_allclose(jax.jit(jax.vmap(run))(us, ys), list(map(run, us, ys)), atol=1e-5)


def test_simulate_under_grad_and_vmap():
    def last(u):
        return simulate(exact(), u, DATA)[-1]

    slopes = jax.vmap(jax.grad(last))(jnp.ones((2, 4)))
    assert_allclose(slopes, [[0.64, 0.8, 1, 0]] * 2, rtol=1e-6)


def test_native_loops_stay_out_of_a_callers_transformations():
    batched = jax.vmap(jax.grad(lambda u: simulate(exact(), u, DATA).sum()))
    assert "xla_cpu_small_call" not in jax.jit(batched).lower(jnp.ones((2, 4))).as_text()


def test_vmap_over_the_weights_of_a_model():
    def run(weights):
        return predict(eqx.tree_at(lambda m: m.cell.weights, exact(), weights), DATA)

    batch = np.array([[[0.8, 1]], [[0.1, 2]]])
    assert_allclose(jax.vmap(run)(batch), list(map(run, batch)), atol=1e-5)


def test_the_gradient_by_a_model_reaches_its_cell_and_not_its_scaling():
    def loss(model):
        return (predict(model, DATA) ** 2).mean()

    gradient = eqx.filter_grad(loss)(linear([0.5, 1], LAGS))
    expected = oracles.central_differences(lambda w: loss(linear(w, LAGS)), np.array([0.5, 1]))
    assert_allclose(gradient.cell.weights[0], expected, rtol=1e-4)
    assert not jax.tree.leaves(gradient.scaling)


def test_new_data_and_weights_compile_nothing():
    traces = []

    class Counted(jaxsid.Cell):
        inner: Leaky

        def output(self, hidden, x):
            traces.append(None)
            return self.inner.direct @ x

    def work(seed, rows):
        u, y = oracles.first_order_plant(rows, seed, 0.1)
        data = Data(u=u, y=y, outputs=[f"level {seed}"])
        model = jaxsid.Model.for_data(Counted(Leaky.random(2, 1)), data, LAGS)
        model = jaxsid.train(model, data, iterations=2 + seed, weight_decay=0.01 * seed)
        for horizon in (1, 2, "free"):
            jaxsid.score(model, data, horizon)
        state = model.initial_state(u[:1], y[:1])
        for row in range(1 + seed):
            state = model.advance(state, u[row], y[row])
        return len(traces)

    assert 0 < work(0, 100) == work(1, 100) == work(2, 333)


@pytest.fixture
def float32(monkeypatch):
    monkeypatch.setenv("JAXSID_PRECISION", "float32")


def test_float32_overflows_sooner(float32):
    model = polynomial([[[0, 0]]], [[1]], Lags(na=1), inputs=0)
    assert jaxsid.score(model, Data(y=np.full(12, 2))).diverged == (0, 7)


def test_training_in_float32(float32):
    u, y = oracles.first_order_plant(300, 0)
    data = Data(u=u, y=y)
    for model, options, limit in [
        (linear([0.1, 0.1], LAGS), {}, 1e-4),
        (linear([0.1, 0.1], LAGS), {"optimiser": optax.adam(0.03), "iterations": 300}, 1e-2),
        (jaxsid.state_space(data, order=1, hidden=2, lags=Lags(nb=1, nk=0)), {}, 1e-3),
    ]:
        assert jaxsid.score(jaxsid.train(model, data, **options), data).rmse < limit


def test_worker_threads_keep_the_default_device():
    def device(_):
        return jax.config.jax_default_device

    with jax.default_device(chosen := jax.devices("cpu")[0]):
        assert list(in_threads(device, range(4))) == [chosen] * 4
    assert list(in_threads(device, range(4))) == [None] * 4


def test_the_default_device_decides_the_precision():
    with jax.default_device("tpu"):
        assert single_precision()
    assert not single_precision()
