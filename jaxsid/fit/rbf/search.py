"""NSGA-II over masks of candidate centres. Shapes are fixed, so whole searches `jit` and `vmap`."""

from collections.abc import Callable
from types import MappingProxyType
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxsid import evolve
from jaxsid.cells.rbf import RBF
from jaxsid.core import limits
from jaxsid.core.errors import InputError, check_count
from jaxsid.core.precision import (
    array_module,
    as_key,
    cast,
    kernel,
    to_numpy,
    traced,
    working_precision,
)
from jaxsid.core.progress import Progress, silent
from jaxsid.evolve import arrays, draws
from jaxsid.evolve.variation import fingerprints
from jaxsid.fit.rbf.evaluation import Evaluate
from jaxsid.fit.rbf.greedy import cell_at, greedy_masks
from jaxsid.fit.rbf.problem import Problem, slots_of_each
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
        "diversity": evolve.crowding_distance,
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
    - `rank`, `spares` and `diversity` are as in `evolve.NSGA2`.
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
    diversity: Callable = evolve.spacing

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
        for name in ("solver", "objectives", "rank", "diversity"):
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
        with working_precision(self):
            own = problem if array_module(self) is np else jax.tree.map(jnp.asarray, cast(problem))
            return own.cell(
                *slots_of_each(self.masks, self.weights.shape[2]), self.weights, self.bias
            )

    def cell(self, problem: Problem, index: int) -> RBF:
        """One individual's cell without padding, for `Model(cell, lags)`. Not traceable."""
        return cell_at(to_numpy(self.cells(problem)), index)


class Evolution:
    """One search in stages, so that a caller can keep its `state`, replace it, or stop early."""

    def __init__(
        self, key: Any, problem: Problem, search: Search, args: Any = None, mesh: Mesh | None = None
    ) -> None:
        slots, self._mesh = search.slots(len(problem.centres)), mesh
        self._evaluate = Evaluate(search.solver, search.objectives, slots)
        self._nsga2 = evolve.NSGA2(
            self._evaluate,
            vary=evolve.Variation(search.crossover_rate, search.mutation_rate),
            repair=evolve.MaxCount(slots) if slots < len(problem.centres) else None,
            rank=search.rank,
            spares=search.spares,
            batched=True,
            diversity=search.diversity,
        )
        with working_precision(key, problem, args):
            self._args = jax.tree.map(_on_device, cast((problem, args)))
            own = self._args[0] if traced(key, problem, args) else cast(to_numpy(problem))
            self._greedy = greedy_masks(own, slots) if search.greedy else None
            sizes = search.population, len(problem.centres), slots
            self._first, self._key = _first_population(
                as_key(key), *sizes, search.density, self._greedy
            )
        self.state = self._first

    @property
    def individuals(self) -> int:
        """How many rows `population` has."""
        return len(self._first.genomes) + (0 if self._greedy is None else len(self._greedy))

    def advance(self, generations: int, progress: Callable | None = None) -> None:
        self.state = self._run(self.state, generations, progress)

    def population(self) -> Population:
        parts = [(self.state.genomes, self.state.objectives, self.state.info)]
        # Crowding may have pushed a greedy network out without replacing it by a better one.
        return to_numpy(_gathered(parts if self._greedy is None else parts + self._seeds()))

    def _run(self, state: evolve.State, generations: int, progress: Any = None) -> evolve.State:
        with working_precision(state):
            options: Any = {"mesh": self._mesh, "progress": progress}
            return evolve.run(self._nsga2, state, generations, self._args, **options)[0]

    def _seeds(self) -> list[Any]:
        """The greedy networks, evaluated: on the host, by the program that the search compiled."""
        masks, size = self._greedy, len(self._first.genomes)
        assert masks is not None
        if traced(masks):
            with working_precision(masks):
                found = self._evaluate(draws.split(self._key, len(masks)), masks, self._args, False)
            return [(masks, found.objectives, found.info)]
        parts = []
        for first in range(0, len(masks), size):
            own = masks[first : first + size]
            start = self._first._replace(
                genomes=jax.device_put(np.resize(own, (size, own.shape[1])))
            )
            state = to_numpy(self._run(start, 0))
            sizes = state.genomes.sum(axis=1)
            rows = (own.sum(axis=1)[:, None] == sizes[None]).argmax(axis=1)
            parts.append(arrays.take((state.genomes, state.objectives, state.info), rows))
        return parts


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
    evolution = Evolution(key, problem, search, args, mesh)

    def report(state: evolve.State) -> None:
        progress("evolving centres", int(state.generation), search.generations)

    evolution.advance(search.generations, None if progress is silent else report)
    return evolution.population()


def _on_device(leaf: Any) -> Any:
    return jax.device_put(leaf) if eqx.is_array(leaf) else leaf


@kernel
def _first_population(
    key: PRNGKeyArray, size: int, candidates: int, slots: int, density: float | None, greedy: Any
) -> tuple[evolve.State, PRNGKeyArray]:
    """The state to start from, and the key for evaluating the `greedy` networks."""
    mask_key, seed_key, search_key = draws.split(key, 3)
    shares = np.linspace(1, slots, size)[:, None] / candidates if density is None else density
    masks = draws.chance(mask_key, (size, candidates), jnp.asarray(shares))
    if greedy is not None:
        # Half of the population stays random, or crossover would have nothing new to bring in.
        chosen = np.unique(np.linspace(slots, 0, size // 2).round().astype(np.int32))
        places = np.linspace(0, size - 1, len(chosen)).astype(np.int32)
        masks = masks.at[places].set(greedy[chosen])
    return evolve.init(search_key, masks), seed_key


@kernel
def _gathered(parts: list[Any]) -> Population:
    masks, objectives, (weights, bias) = jax.tree.map(lambda *own: jnp.concatenate(own), *parts)
    solutions = evolve.pareto_mask(objectives)
    front = solutions & ~arrays.repeats([fingerprints(masks), solutions.astype(jnp.uint32)])
    return Population(masks, objectives, weights, bias, front)
