"""Searches reach the true fronts, in both precisions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pymoo.algorithms.moo.nsga3 import ReferenceDirectionSurvival
from pymoo.core.population import Population
from pymoo.problems import get_problem
from pymoo.util.ref_dirs import get_reference_directions

from experiments.benchmarks.fronts import Case, dtlz, zdt
from jaxsid import evolve
from jaxsid.core.errors import InputError

KEY = jax.random.key(0)


@pytest.fixture(params=[False, True], ids=["float32", "float64"])
def precision(request):
    with jax.enable_x64(request.param):
        yield np.float64 if request.param else np.float32


def test_the_benchmarks_problems_are_pymoos():
    for case in [
        *(Case("zdt", n, 2, "II") for n in (3, 4, 6)),
        *(Case("dtlz", n, 5, "II") for n in (1, 4)),
    ]:
        x = np.random.default_rng(0).uniform(*case.problem.bounds())
        ours = jax.jit(case.evaluate)(None, x, None)
        np.testing.assert_allclose(ours, case.problem.evaluate(x), rtol=1e-3, atol=1e-6)


def test_zdt6_converges_to_its_bound_for_every_key_of_a_vmap(precision):
    def search(key):
        start = evolve.init(key, jax.random.uniform(key, (100, 10)))
        return evolve.run(evolve.NSGA2(lambda key, x, args: zdt(6, x), (0, 1)), start, 300)

    states, histories = jax.jit(jax.vmap(search))(jax.random.split(KEY, 3))
    assert histories.shape == (3, 301, 100, 2) and histories.dtype == precision
    assert states.evaluations.tolist() == [30_100] * 3
    distances = [
        float(evolve.igd(each, get_problem("zdt6").pareto_front())) for each in states.objectives
    ]
    assert len(set(distances)) == 3 and max(distances) < 0.006


def test_nsga2_reaches_the_front_of_five_objectives(precision):
    start = evolve.init(KEY, np.random.default_rng(0).random((100, 14)))
    state, _ = evolve.run(evolve.NSGA2(lambda key, x, args: dtlz(2, 5, x), (0, 1)), start, 200)
    # The front is the unit sphere. The first population lies at 1.83, and pymoo ends below 1.7.
    assert np.linalg.norm(state.objectives, axis=1).mean() < 1.1


def test_nsga3_finds_each_direction_whatever_the_objectives_units(precision):
    directions, units = (
        evolve.reference_directions(5, 4),
        np.array([1e-6, 1, 10, 1e3, 1e6], precision),
    )
    search = evolve.NSGA3(lambda key, x, args: units * dtlz(2, 5, x), (0, 1), directions=directions)
    start = evolve.init(KEY, np.random.default_rng(0).random((len(directions), 14)))
    state, _ = evolve.run(search, start, 300)
    front = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    assert evolve.igd(np.asarray(state.objectives) / units, front) < 0.02


def test_niches_are_filled_as_evenly_as_by_pymoo():
    points = np.vstack([np.eye(3), np.random.default_rng(0).dirichlet([1, 1, 3], 60)])
    directions = evolve.reference_directions(3, 4)
    pool = Population.new(F=points)
    ReferenceDirectionSurvival(directions)._do(
        None, pool, len(points), random_state=np.random.default_rng(0)
    )
    niches, distances = pool.get("niche", "dist_to_niche")
    nearest = {int(np.where(niches == each, distances, np.inf).argmin()) for each in set(niches)}
    best, *_ = evolve.survivors(points, len(nearest), diversity=evolve.Niching(directions))
    assert set(best.tolist()) == nearest


def test_reference_directions_match_pymoo_and_bad_ones_are_named():
    layers = (
        get_reference_directions("das-dennis", 8, n_partitions=n, scaling=s)
        for n, s in ((3, 1.0), (2, 0.5))
    )
    ours, theirs = evolve.reference_directions(8, 3, inner=2), np.vstack([*layers])
    np.testing.assert_allclose(*(np.unique(each.round(9), axis=0) for each in (ours, theirs)))
    with pytest.raises(InputError, match="from 0 up"):
        evolve.NSGA3(directions=np.zeros((3, 2)))
    with pytest.raises(InputError, match="needs 3 values"):
        evolve.Niching(jnp.eye(2))(np.eye(3), jnp.ones(3, int))
