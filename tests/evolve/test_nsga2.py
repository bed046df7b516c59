"""Whole searches: convergence, resuming, compilation and devices."""

import os
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsid import evolve
from jaxsid.core.errors import InputError

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
MASKS = RNG.random((22, 40)) < 0.5
PRICES = RNG.random((40, 2), np.float32)


def knapsack(key, mask, prices):
    value, weight = jnp.where(mask[:, None], prices, 0).sum(axis=0)
    # An inner search, so that each test of this problem covers one.
    first = jnp.linspace(-1, 1, 4, dtype=jnp.float32)[:, None]
    inner = evolve.mgg(lambda x, goal: (x[0] - goal) ** 2, key, first, 2, value, crossovers=1)
    objectives = jnp.where(mask[0], jnp.nan, jnp.stack([-value, weight]))
    return evolve.Evaluation(objectives, weight - 4, {"value": value, "inner": inner.best})


KNAPSACK = evolve.NSGA2(knapsack, repair=evolve.MaxCount(12))


def run_knapsack(generations, state=None, **options):
    state = evolve.init(KEY, MASKS) if state is None else state
    return evolve.run(KNAPSACK, state, generations, PRICES, **options)


def assert_same(a, b):
    jax.tree.map(np.testing.assert_array_equal, a, b)


def zdt1(key, x, args):
    g = 1 + 9 * x[1:].mean()
    return x[0], g * (1 - jnp.sqrt(x[0] / g))


def dtlz2(key, x, args):
    cos, sin = jnp.cos(x[:2] * jnp.pi / 2), jnp.sin(x[:2] * jnp.pi / 2)
    radius = 1 + ((x[2:] - 0.5) ** 2).sum()
    return radius * jnp.stack([cos[0] * cos[1], cos[0] * sin[1], sin[0]])


def test_constraints_repair_failures_and_info():
    state, history = run_knapsack(30)
    genomes, front = np.array(state.genomes), np.array(state.front)
    assert front.sum() > 10
    assert not genomes[:, 0].any()
    assert genomes.sum(axis=1).max() <= 12
    assert (genomes[front] @ PRICES[:, 1] <= 4 + 1e-5).all()
    np.testing.assert_allclose(state.info["value"], genomes @ PRICES[:, 0], rtol=1e-5)
    assert np.isnan(history[0]).any()
    assert_same(history[-1], state.objectives)


def test_pieces_and_chunks_equal_one_run():
    whole = run_knapsack(10)
    state, histories = None, []
    for generations in (4, 3, 3):
        state, history = run_knapsack(generations, state)
        histories.append(history)
    assert_same((state, np.concatenate(histories)), whole)
    assert (state.generation, state.evaluations) == (10, 11 * 22)
    seen = []
    assert_same(run_knapsack(10, chunk=4, progress=lambda s: seen.append(s.generation)), whole)
    assert seen == [4, 8, 10]
    other, _ = run_knapsack(10, evolve.init(jax.random.key(1), MASKS))
    assert not np.array_equal(other.genomes, state.genomes)


def test_a_saved_state_resumes_in_a_new_process_and_on_four_devices(tmp_path):
    state, _ = run_knapsack(4)
    eqx.tree_serialise_leaves(tmp_path / "saved.eqx", state)
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, __file__], cwd=tmp_path, env=os.environ | flags, check=True)
    whole, _ = run_knapsack(10)
    for name in ("fresh", "resumed"):
        assert_same(eqx.tree_deserialise_leaves(tmp_path / f"{name}.eqx", state), whole)
    sharded = eqx.tree_deserialise_leaves(tmp_path / "sharded.eqx", state)
    assert_same(sharded.genomes, whole.genomes)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), sharded, whole)


def test_evaluate_traces_once_and_runs_once_per_child_when_all_tie():
    traces, calls = [], []

    def flat(keys, masks, level):
        traces.append(1)
        jax.debug.callback(calls.append, masks)
        return jnp.full((len(masks), 2), level)

    search = evolve.NSGA2(flat, batched=True, spares=2.0)
    state, _ = evolve.run(search, evolve.init(KEY, MASKS), 4, jnp.float32(1))
    state, _ = evolve.run(search, state, 2, jnp.float32(1))
    jax.effects_barrier()
    assert len(calls) == 7
    assert_same(calls[0], MASKS)
    assert state.front.sum() == 1
    assert np.isfinite(state.crowding).all()
    again, _ = evolve.run(search, evolve.init(KEY, MASKS), 6, jnp.float32(1))
    assert_same(again, state)
    evolve.run(search, evolve.init(jax.random.key(1), ~MASKS), 9, jnp.float32(2))
    assert len(traces) == 1


def test_spares_replace_children_that_repeat_a_known_genome():
    state, _ = run_knapsack(30)

    def novel(spares):
        search = evolve.NSGA2(vary=evolve.Variation(crossover_rate=0.0), spares=spares)
        children = np.array(evolve.ask(search, state))
        return len({*map(bytes, children)} - {*map(bytes, np.array(state.genomes))})

    assert novel(0.0) < 22 == novel(2.0)


def test_ask_and_tell_equal_run_on_a_mixed_pytree():
    def evaluate(key, genome, args):
        return genome["x"].max(), -genome["n"].astype(jnp.float32)

    first = {
        "bits": MASKS[:, :3],
        "n": np.zeros(22, np.int32),
        "x": np.linspace(-9, 9, 88, dtype=np.float32).reshape(22, 2, 2),
    }
    bounds = {"bits": 0, "n": 0, "x": [-1, -2]}, 5
    search = evolve.NSGA2(evaluate, bounds, vary=evolve.Variation(mutation_rate=0.5))
    state = evolve.init(KEY, first)
    whole, _ = evolve.run(search, state, 20)
    for _ in range(21):
        genomes = jax.device_get(evolve.ask(search, state))
        assert (genomes["x"] >= [-1, -2]).all()
        assert genomes["x"].max() <= 5
        results = np.c_[genomes["x"].max(axis=(1, 2)), -genomes["n"]]
        state = evolve.tell(search, state, genomes, results)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), state, whole)
    assert (state.genomes["n"].dtype, state.genomes["n"].max()) == (np.int32, 5)


def test_own_selection_variation_repair_and_ranking():
    search = evolve.NSGA2(
        evaluate=lambda key, x, args: x,
        select=lambda key, rank, crowding, count: jnp.zeros(count, int),
        vary=lambda key, mothers, fathers, bounds, stride: mothers + stride,
        repair=lambda key, genomes, args: jnp.minimum(genomes, 8),
        rank=lambda objectives, violation: evolve.fonseca_rank(-objectives),
    )
    state = evolve.init(KEY, np.array([0.0, 1.0]))
    _, history = evolve.run(search, state, 3, 3.0)
    assert history[..., 0].tolist() == [[1, 0], [4, 1], [7, 4], [8, 7]]
    assert evolve.step(search, state, 3.0).genomes.tolist() == [1, 0]


def test_every_program_lowers_for_tpu_and_gpu_without_float64_or_callbacks():
    def everything(key, masks, reals, rows):
        state, _ = run_knapsack(5, evolve.init(key, masks))
        real, _ = evolve.run(
            evolve.NSGA3(dtlz2, (0, 1), directions=np.eye(3)), evolve.init(key, reals), 5
        )
        volume = evolve.hypervolume(real.objectives, np.ones(3))
        return (
            tuple(state),
            state.front,
            volume,
            evolve.survivors(rows, 9, None, evolve.fonseca_rank),
        )

    shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in [(8, 5), (20_000, 3)]]
    export = jax.export.export(jax.jit(everything), platforms=["tpu", "cuda"])
    text = export(KEY, MASKS, *shapes).mlir_module()
    assert "f64>" not in text
    assert "custom_call" not in text


@pytest.mark.parametrize(
    ("search", "generations", "message"),
    [
        (evolve.NSGA2(), 1, "no evaluate"),
        (evolve.NSGA2(zdt1), -1, "generations"),
        (evolve.NSGA2(zdt1, bounds=(1, 0)), 1, "lower bound"),
        (evolve.NSGA2(zdt1, bounds=(np.zeros(7), 1)), 1, "shaped like a genome"),
        (evolve.NSGA2(zdt1, repair=lambda key, x, args: x > 0), 1, "repair gave bool"),
        (evolve.NSGA2(lambda key, x, args: jnp.eye(2)), 1, "must be a vector"),
    ],
)
def test_bad_searches_are_named(search, generations, message):
    with pytest.raises(InputError, match=message):
        evolve.run(search, evolve.init(KEY, np.zeros((4, 3))), generations)


def test_bad_populations_are_named():
    with pytest.raises(InputError, match="same number of rows"):
        evolve.init(KEY, {"a": np.zeros(3), "b": np.zeros(4)})
    with pytest.raises(InputError, match="past the limit"):
        evolve.init(KEY, np.zeros(70_000))
    with pytest.raises(InputError, match="results for 22 genomes"):
        evolve.tell(KNAPSACK, evolve.init(KEY, MASKS), MASKS, np.zeros((5, 2)))


if __name__ == "__main__":
    like, _ = eqx.filter_eval_shape(run_knapsack, 0)
    saved = eqx.tree_deserialise_leaves("saved.eqx", like)
    assert jax.device_count() == 4
    mesh = jax.make_mesh((2, 2), ("host", "core"))
    eqx.tree_serialise_leaves("fresh.eqx", run_knapsack(10)[0])
    eqx.tree_serialise_leaves("resumed.eqx", run_knapsack(3, run_knapsack(3, saved)[0])[0])
    eqx.tree_serialise_leaves("sharded.eqx", run_knapsack(10, mesh=mesh, progress=id, chunk=4)[0])
