"""NSGA-II over masks of candidate centres. Shapes are fixed, so whole searches `jit` and `vmap`."""

from collections.abc import Callable
from types import MappingProxyType
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxsid import evolve
from jaxsid.cells.rbf import RBF
from jaxsid.core import limits
from jaxsid.core.errors import InputError, check_count
from jaxsid.core.precision import as_key, cast, kernel, to_numpy, working_precision
from jaxsid.core.progress import Progress, silent
from jaxsid.evolve import arrays, draws
from jaxsid.evolve.variation import fingerprints
from jaxsid.fit.rbf.evaluation import Evaluate
from jaxsid.fit.rbf.greedy import each_cell, greedy_order, unpadded
from jaxsid.fit.rbf.problem import Problem, slots_of
from jaxsid.fit.rbf.solvers import UNDX, Ridge

OBJECTIVE_NAMES = ("centres", "log MSE", "weight sum")

# `fit_pareto_rbf(data, lags, width=σ, generations=5, **KONDO)` is the paper's configuration.
KONDO = MappingProxyType(
    {
        "population": 50,
        "candidates": None,
        "max_centres": None,
        "solver": UNDX(),
        "rank": evolve.fonseca_rank,
        "crossover_rate": 0.7,
        "mutation_rate": 0.1,
        "greedy": False,
        "density": 0.5,
        "spares": 0.0,
        "ridge": 0.0,
        "linear": False,
        "scale": False,
        "validation": 0,
        "repair": False,
    }
)


def kondo_objectives(cell: RBF, mse: Float[Array, " outputs"], args: Any) -> Float[Array, " 3"]:
    """The number of centres, the log MSE, and the sum of absolute Gaussian weights and biases."""
    total = jnp.abs(cell.weights).sum() + jnp.abs(cell.bias).sum()
    return jnp.stack([cell.active.sum().astype(mse.dtype), jnp.log(mse).mean(), total])


class Search(eqx.Module):
    """The settings of a search.

    - `max_centres` of None allows every candidate at once.
    - `solver(key, problem, subset)` gives a network's weights and bias.
    - `objectives(cell, mse, args)` gives the values to minimise, from a padded `RBF` cell.
    - `mutation_rate` is per bit; by default one bit flips per child, on average.
    - `greedy` puts greedy forward selection's networks in the first population and in the result.
    - `density` is the share of set bits in the random first masks; by default sizes spread evenly.
    - `rank` and `spares` are as in `evolve.NSGA2`.
    """

    population: int = 200
    generations: int = 50
    max_centres: int | None = 48
    solver: Callable = eqx.field(default_factory=Ridge)
    objectives: Callable = kondo_objectives
    rank: Callable = evolve.front_rank
    crossover_rate: float = 0.9
    mutation_rate: float | None = None
    greedy: bool = True
    density: float | None = None
    spares: float = 0.25

    def __check_init__(self) -> None:
        check_count(self.population, "population", 2)
        check_count(self.generations, "generations", 0)
        limits.check("individuals", self.population)
        # Fitting one network takes some ten microseconds at the least.
        work = 10_000 * int(self.generations) * int(self.population)
        limits.check_size(f"a search of {self.generations:,} generations", operations=work)
        if self.max_centres is not None:
            check_count(self.max_centres, "max_centres", 1)
        for name in ("crossover_rate", "mutation_rate", "density"):
            if (rate := getattr(self, name)) is not None and not 0 <= rate <= 1:
                raise InputError(f"{name} is a probability, so it cannot be {rate}")
        for name in ("solver", "objectives", "rank"):
            if not callable(value := getattr(self, name)):
                raise InputError(f"{name} must be a function or a module, not {value!r}")

    def slots(self, candidates: int) -> int:
        """The most centres that a network can have."""
        return int(min(self.max_centres or candidates, candidates))


class Population(NamedTuple):
    """The last generation, followed by the greedy networks if there are any.

    Column j of an individual's `weights` belongs to its j-th set bit. `front` marks the
    individuals that nothing dominates, one for each mask.
    """

    masks: Bool[Any, "individuals candidates"]
    objectives: Float[Any, "individuals objectives"]
    weights: Float[Any, "individuals outputs slots"]
    bias: Float[Any, "individuals outputs"]
    front: Bool[Any, " individuals"]

    def cells(self, problem: Problem) -> RBF:
        """Every individual's padded cell, stacked along a first axis for `vmap`."""
        return to_numpy(_cells(problem, self))

    def cell(self, problem: Problem, index: int) -> RBF:
        """One individual's cell without padding, for `Model(cell, lags)`. Not traceable."""
        return unpadded(*each_cell(self.cells(problem), [index]))


@kernel
def _cells(problem: Problem, found: Population) -> RBF:
    def one(mask: Array, weights: Array, bias: Array) -> RBF:
        return problem.cell(*slots_of(mask, weights.shape[1]), weights, bias)

    return jax.vmap(one)(found.masks, found.weights, found.bias)


def search_centres(
    key: Any,
    problem: Problem,
    search: Search | None = None,
    args: Any = None,
    *,
    mesh: Mesh | None = None,
    progress: Progress = silent,
) -> Population:
    """Evolve networks for `problem`. `args` reaches the objectives; `mesh` shares the evaluation.

    A generation, weight solver included, is one compiled program. Under `jit` or `vmap`, leave
    `progress` silent.
    """
    search = Search() if search is None else search
    slots = search.slots(len(problem.centres))
    evaluate = Evaluate(search.solver, search.objectives, slots)
    nsga2 = evolve.NSGA2(
        evaluate,
        vary=evolve.Variation(search.crossover_rate, search.mutation_rate),
        repair=evolve.MaxCount(slots) if slots < len(problem.centres) else None,
        rank=search.rank,
        spares=search.spares,
        batched=True,
    )

    def report(state: evolve.State) -> None:
        progress("evolving centres", int(state.generation), search.generations)

    with working_precision(key, problem, args):
        shared = jax.tree.map(_on_device, cast((problem, args)))
        start = search.population, search.greedy, search.density
        state, seeds = _first_population(as_key(key), evaluate, shared, *start)
        reporting = None if progress is silent else report
        state, _ = evolve.run(
            nsga2, state, search.generations, shared, mesh=mesh, progress=reporting
        )
        return to_numpy(_gathered((state.genomes, state.objectives, state.info), seeds))


def _on_device(leaf: Any) -> Any:
    return jax.device_put(leaf) if eqx.is_array(leaf) else leaf


@kernel
def _first_population(
    key: PRNGKeyArray,
    evaluate: Evaluate,
    args: tuple[Problem, Any],
    size: int,
    greedy: bool,
    density: float | None,
) -> tuple[evolve.State, Any]:
    """The state to start from, and the greedy network of every size with its evaluation."""
    candidates, slots = len(args[0].centres), evaluate.slots
    mask_key, seed_key, search_key = draws.split(key, 3)
    shares = np.linspace(1, slots, size)[:, None] / candidates if density is None else density
    masks = draws.chance(mask_key, (size, candidates), jnp.asarray(shares))
    if not greedy:
        return evolve.init(search_key, masks), None
    path = _prefixes(greedy_order(args[0], slots), candidates)
    results = evaluate(draws.split(seed_key, len(path)), path, args, by_size=False)
    # Half of the population stays random, or crossover would have nothing new to bring in.
    chosen = np.unique(np.linspace(slots, 0, size // 2).round().astype(np.int32))
    places = np.linspace(0, size - 1, len(chosen)).astype(np.int32)
    state = evolve.init(search_key, masks.at[places].set(path[chosen]))
    return state, (path, results.objectives, results.info)


def _prefixes(order: Int[Array, " slots"], candidates: int) -> Bool[Array, "sizes candidates"]:
    picked = order[:, None] == jnp.arange(candidates, dtype=order.dtype)[None, :]
    step = jnp.where(picked.any(axis=0), picked.argmax(axis=0), len(order))
    return step[None, :] < jnp.arange(len(order) + 1)[:, None]


@kernel
def _gathered(last: Any, seeds: Any) -> Population:
    # Crowding may have pushed a greedy network out without replacing it by a better one.
    if seeds is not None:
        last = jax.tree.map(lambda *parts: jnp.concatenate(parts), last, seeds)
    masks, objectives, (weights, bias) = last
    solutions = evolve.pareto_mask(objectives)
    front = solutions & ~arrays.repeats([fingerprints(masks), solutions.astype(jnp.uint32)])
    return Population(masks, objectives, weights, bias, front)
