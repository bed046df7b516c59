"""NSGA-II: its settings, its state, and the loop over generations."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree, UInt32

from jaxsid.core import limits
from jaxsid.core.errors import InputError, check_count
from jaxsid.core.precision import array_module
from jaxsid.evolve import arrays, draws
from jaxsid.evolve.evaluation import Evaluation, evaluate_all, unpacked
from jaxsid.evolve.ranking import front_rank, pareto_mask
from jaxsid.evolve.selection import Diversity, Ranking, spacing, survivors, tournament
from jaxsid.evolve.variation import Bounds, Variation, clip, fingerprints, spread_bounds

# Runs of up to this many generations share one compiled program.
_SHORTEST_HISTORY = 64


class NSGA2(eqx.Module):
    """The settings of a search. Every function in it is pure and traceable.

    - `evaluate(key, genome, args)` gives objectives to minimise, or an `Evaluation`. With
      `batched`, it takes all keys and genomes at once. `ask` and `tell` do not need it.
    - `bounds` is `(lower, upper)`, each a scalar or shaped like a genome.
    - `select(key, rank, crowding, count)` gives the rows of `count` parents.
    - `vary(key, mothers, fathers, bounds, args)` gives a child for each pair.
    - `repair(key, genomes, args)` mends children and the first population.
    - `rank(objectives, violation)` gives an integer per row, lowest best.
    - `diversity(objectives, rank)` orders the rows of a rank, highest best.
    - `spares` is the number of extra children bred, as a share of the population. They replace
      children that repeat a living genome or one another, which would waste an evaluation.
    """

    evaluate: Callable | None = None
    bounds: Bounds | None = None
    select: Callable = tournament
    vary: Callable = eqx.field(default_factory=Variation)
    repair: Callable | None = None
    rank: Ranking = front_rank
    spares: float = eqx.field(default=0.25, static=True)
    batched: bool = eqx.field(default=False, static=True)
    diversity: Diversity = spacing

    def __check_init__(self) -> None:
        if not 0 <= self.spares < math.inf:
            raise InputError(f"spares must be zero or more, not {self.spares}")


class State(NamedTuple):
    """A population, best first, and all that a search needs to go on. Its leaves are plain arrays.

    `generation` is 0 once the first population is evaluated. Before that it is -1, and the fields
    from `objectives` on are None. `violation` and `info` stay None unless evaluation gives them.
    """

    seed: UInt32[Array, " 2"]
    generation: Int[Array, ""]
    evaluations: Int[Array, ""]
    genomes: PyTree
    objectives: Any = None
    violation: Any = None
    info: PyTree = None
    rank: Any = None
    crowding: Any = None

    @property
    def front(self) -> Bool[Array, " pop"]:
        """Which individuals are solutions: finite, feasible, not dominated and not copies."""
        if self.objectives is None:
            raise InputError("this population has no front yet: it has not been evaluated")
        return jnp.vectorize(pareto_mask, signature="(n,m),(n)->(n)")(
            self.objectives,
            jnp.zeros_like(self.crowding) if self.violation is None else self.violation,
        )


def init(key: PRNGKeyArray, genomes: PyTree) -> State:
    """Start from a first population: an array or pytree of arrays with a row per individual."""
    shapes = [jnp.shape(leaf) for leaf in jax.tree.leaves(genomes)]
    if len({shape[:1] for shape in shapes}) != 1 or shapes[0][:1] < (2,):
        raise InputError(
            "a first population needs the same number of rows, at least 2, in each of its arrays, "
            f"not shapes {shapes}"
        )
    limits.check("individuals", shapes[0][0])
    genomes = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), genomes)
    generation, evaluations = jax.device_put((np.int32(-1), np.int32(0)))
    return State(_seed(key), generation, evaluations, genomes)


@jax.jit
def _seed(key: PRNGKeyArray) -> UInt32[Array, " 2"]:
    # Hashed, so that the search shares no draws with a population made from the same key.
    return draws.words(key, (2,))


def _keys(state: State) -> PRNGKeyArray:
    """Keys for selection, variation, repair and evaluation in the coming generation."""
    return draws.split(jax.random.fold_in(draws.as_key(state.seed), state.generation + 1), 4)


def _check_like(genomes: PyTree, expected: PyTree, source: str) -> None:
    def layout(tree: PyTree) -> PyTree:
        return jax.tree.map(lambda leaf: f"{leaf.dtype}{list(leaf.shape)}", tree)

    found, wanted = layout(genomes), layout(expected)
    if jax.tree.flatten(found) != jax.tree.flatten(wanted):
        raise InputError(f"{source} gave {found}, where {wanted} was expected")


def _check_bounds(search: NSGA2, genomes: PyTree) -> None:
    """Refuse crossed bounds, where their values can be seen."""
    values = jax.tree.leaves(search.bounds)
    if not values or any(isinstance(value, Tracer) for value in values):
        return
    lower, upper = map(jax.tree.leaves, spread_bounds(search.bounds, genomes, np))
    if not all(np.less_equal(low, high).all() for low, high in zip(lower, upper, strict=True)):
        raise InputError("every lower bound must be a number no greater than its upper bound")


@eqx.filter_jit
def _propose(search: NSGA2, state: State, args: Any) -> PyTree:
    size = arrays.row_count(state.genomes)
    bred = size + math.ceil(search.spares * size)
    genes = sum(leaf.size for leaf in jax.tree.leaves(state.genomes)) // size
    limits.check_size(f"breeding {bred:,} children", bred - size, genes, itemsize=4)
    select_key, vary_key, repair_key, _ = _keys(state)
    bounds = spread_bounds(search.bounds, state.genomes)
    unborn = state.generation < 0

    # The first population passes through here too, so that `evaluate` is compiled only once.
    first = arrays.take(state.genomes, np.arange(bred) % size)

    def breed() -> PyTree:
        parents = search.select(select_key, state.rank, state.crowding, 2 * bred).reshape(2, bred)
        mothers, fathers = (arrays.take(state.genomes, rows) for rows in parents)
        children = search.vary(vary_key, mothers, fathers, bounds, args)
        _check_like(children, first, "vary")
        return children

    # Unlike `where`, `cond` keeps XLA from fusing variation into the packing of bits, which would
    # then run a bit at a time.
    children = jax.lax.cond(unborn, lambda: first, breed)
    if search.bounds is not None:
        children = clip(children, bounds)
    if search.repair is not None:
        children = search.repair(repair_key, children, args)
        _check_like(children, first, "repair")
    if bred == size:
        return children
    known = arrays.repeats([jnp.concatenate([fingerprints(state.genomes), fingerprints(children)])])
    return arrays.take(children, arrays.order_by(known[size:] & ~unborn)[:size])


def _unranked(state: State) -> State:
    size = arrays.row_count(state.genomes)
    return state._replace(rank=jnp.zeros(size, jnp.int32), crowding=jnp.zeros(size, jnp.float32))


def ask(search: NSGA2, state: State, args: Any = None) -> PyTree:
    """The genomes to evaluate next: the repaired first population, and after that children."""
    if state.objectives is None:
        _check_bounds(search, state.genomes)
        state = _unranked(state)
    return _propose(search, state, args)


@eqx.filter_jit
def tell(search: NSGA2, state: State, genomes: PyTree, results: Evaluation | ArrayLike) -> State:
    """Finish a generation: keep the best of the population and these evaluated `genomes`."""
    size, count = arrays.row_count(state.genomes), arrays.row_count(genomes)
    pool = (genomes, *unpacked(results, count))
    if state.objectives is not None:
        living = (state.genomes, state.objectives, state.violation, state.info)
        new, old = jax.tree.map(lambda leaf: leaf[:0], (pool, living))
        _check_like(new, old, "this generation")
        # Children go first and so win ties, which lets a search drift across a plateau.
        pool = jax.tree.map(lambda new, old: jnp.concatenate([new, old]), pool, living)
    best, rank, crowding = survivors(pool[1], size, pool[2], search.rank, search.diversity)
    genomes, objectives, violation, info = arrays.take(pool, best)
    counts = state.generation + 1, state.evaluations + count
    crowding = crowding.astype(jnp.float32)
    return State(state.seed, *counts, genomes, objectives, violation, info, rank, crowding)


def _evaluated(search: NSGA2, state: State, genomes: PyTree, args: Any, mesh: Mesh | None) -> Any:
    if search.evaluate is None:
        raise InputError("this search has no evaluate function: give it one, or use ask and tell")
    keys = draws.split(_keys(state)[-1], arrays.row_count(genomes))
    return evaluate_all(search.evaluate, keys, genomes, args, search.batched, mesh)


@eqx.filter_jit
def step(search: NSGA2, state: State, args: Any = None, *, mesh: Mesh | None = None) -> State:
    """One generation as one compiled program: ask, evaluate, tell."""
    genomes = ask(search, state, args)
    return tell(search, state, genomes, _evaluated(search, state, genomes, args, mesh))


@eqx.filter_jit
def _first_results(search: NSGA2, state: State, args: Any, mesh: Mesh | None) -> Any:
    # Never compiled: `jit` only keeps the trace for the next run.
    results = _evaluated(search, state, state.genomes, args, mesh)
    return unpacked(results, arrays.row_count(state.genomes))


def _with_failed_results(search: NSGA2, state: State, args: Any, mesh: Mesh | None) -> State:
    """Give a new state the shape of any other, with results that every real one replaces."""
    size = arrays.row_count(state.genomes)
    shapes = eqx.filter_eval_shape(_first_results, search, state, args, mesh)
    objectives, violation, info = jax.tree.map(lambda s: np.zeros(s.shape, s.dtype), shapes)
    blank = np.full_like(objectives, np.nan), violation, info
    ranking = np.zeros(size, np.int32), np.zeros(size, np.float32)
    return State(*state[:4], *jax.device_put((*blank, *ranking)))


@eqx.filter_jit
def _advance(
    search: NSGA2, state: State, args: Any, mesh: Mesh | None, steps: ArrayLike, capacity: int
) -> tuple[State, Array]:
    def generation(index: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state = step(search, carry[0], args, mesh=mesh)
        return state, jax.lax.dynamic_update_index_in_dim(carry[1], state.objectives, index, 0)

    history = jnp.zeros((capacity, *state.objectives.shape), state.objectives.dtype)
    return jax.lax.fori_loop(np.uint32(0), steps, generation, (state, history))


def run(
    search: NSGA2,
    state: State,
    generations: int,
    args: Any = None,
    *,
    mesh: Mesh | None = None,
    progress: Callable[[State], object] | None = None,
    chunk: int = 10,
) -> tuple[State, Float[Array, "generations pop obj"]]:
    """Breed `generations` more generations. Returns the state, and the objectives after each.

    A new state's first population is evaluated beforehand, and adds a first row to the history.
    `args` reaches `evaluate`, `vary` and `repair`; new arrays of the same shape compile nothing.
    `mesh` shares each evaluation among devices. `progress(state)` is called every `chunk`
    generations. Neither chunks nor stopping and resuming change the result.
    """
    generations, chunk = check_count(generations, "generations", 0), check_count(chunk, "chunk")
    unborn = state.objectives is None
    if unborn:
        _check_bounds(search, state.genomes)
        state = _with_failed_results(search, state, args, mesh)
    objectives, job = state.objectives, f"a search of {generations:,} generations"
    # A generation takes a microsecond, and some tens of nanoseconds for each individual.
    work = generations * (1000 + 50 * len(objectives))
    size = objectives.dtype.itemsize
    limits.check_size(job, generations, *objectives.shape, itemsize=size, operations=work)
    stride = max(generations if progress is None else min(chunk, generations), 1)
    chunks = [min(stride, generations - done) for done in range(0, max(generations, 1), stride)]
    chunks[0] += unborn
    capacity = max(_SHORTEST_HISTORY, 1 << stride.bit_length())
    parts = []
    for steps in chunks:
        state, history = _advance(search, state, args, mesh, np.array(steps, np.uint32), capacity)
        # On the host where it can be, since each length would compile a program.
        parts.append(array_module(history).asarray(history)[:steps].copy())
        if progress is not None:
            progress(state)
    return state, jax.device_put(array_module(parts).concatenate(parts))
