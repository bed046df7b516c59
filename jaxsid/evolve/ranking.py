"""Domination, and the two rankings built on it. All objectives are minimised.

A row *fails* when it holds NaN or an infinity: it dominates nothing and ranks last. `violation`
is zero for a feasible row and positive otherwise. With it, domination is constrained: the smaller
violation wins, and objectives decide between feasible rows only.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt32

from jaxsid.core import limits
from jaxsid.core.errors import InputError
from jaxsid.evolve import arrays

Objectives = Float[ArrayLike, "pop obj"]
Violation = Float[ArrayLike, " pop"] | None

# Pairs compared at once. It bounds the memory needed beyond the packed matrix.
_BLOCK_PAIRS = 2**26
_FEWEST_TO_SWEEP = 512


def as_floats(values: ArrayLike) -> Array:
    """An array of at least single precision."""
    values = jnp.asarray(values)
    return values if values.dtype in (jnp.float32, jnp.float64) else values.astype(jnp.float32)


def checked(
    objectives: Objectives, violation: Violation = None
) -> tuple[Float[Array, "pop obj"], Float[Array, " pop"] | None, Bool[Array, " pop"]]:
    """Objectives and violation as float arrays, and which rows have not failed."""
    objectives = as_floats(objectives)
    if objectives.ndim != 2 or 0 in objectives.shape:
        raise InputError(
            "objectives need a row per individual and a column per objective, "
            f"not shape {objectives.shape}"
        )
    finite = jnp.isfinite(objectives).all(axis=1)
    if violation is None:
        return objectives, None, finite
    violation = jnp.maximum(as_floats(violation), 0)
    if violation.shape != finite.shape:
        raise InputError(
            f"violation needs one value for each of {len(finite)} rows, not shape {violation.shape}"
        )
    return objectives, violation, finite & jnp.isfinite(violation)


def _dominators(
    objectives: Array, violation: Array | None, finite: Array, copies: bool = True
) -> UInt32[Array, "words pop"]:
    """The domination matrix at a bit per pair: column j packs the rows that dominate row j.

    If no two rows are `copies`, any other row that is no worse is better, which halves the work.
    """
    size = len(objectives)
    limits.check_size(f"comparing all pairs of {size:,} rows", size, size // 8, itemsize=1)
    # NaN loses every comparison, which takes failed rows out without a mask per pair.
    columns = jnp.where(finite[None], objectives.T, jnp.nan)
    if violation is not None:
        violation = jnp.where(finite, violation, jnp.nan)

    def word(rivals: tuple[Float[Array, "obj 32"], Array | None]) -> UInt32[Array, " n"]:
        pairs = [(own[:, None], every[None]) for own, every in zip(rivals[0], columns, strict=True)]
        wins = functools.reduce(jax.lax.bitwise_and, [jax.lax.le(*pair) for pair in pairs])
        if copies:
            wins &= functools.reduce(jax.lax.bitwise_or, [jax.lax.lt(*pair) for pair in pairs])
        if violation is not None and rivals[1] is not None:
            own = rivals[1][:, None]
            wins = (wins & (own == 0)) | (own < violation[None])
        return arrays.join_bits(wins, axis=0)

    def by_word(values: Array) -> Array:
        return jnp.moveaxis(arrays.in_words(values, padding=jnp.nan), -1, 0)

    rivals = jax.tree.map(by_word, (columns, violation))
    width, block = arrays.word_count(size), max(1, _BLOCK_PAIRS // (arrays.WORD * size))
    packed = (
        jax.lax.map(word, rivals, batch_size=block) if width > block else jax.vmap(word)(rivals)
    )
    return packed if copies else packed & ~arrays.packed_identity(size)


@jax.jit
def domination_matrix(objectives: Objectives, violation: Violation = None) -> Bool[Array, "n n"]:
    """Entry [i, j] says that row i dominates row j. Every finite row dominates a failed one."""
    objectives, violation, finite = checked(objectives, violation)
    size = len(finite)
    limits.check_size(f"a domination matrix of {size:,} rows", size, size, itemsize=1)
    packed = _dominators(objectives, violation, finite)
    return arrays.unpack(packed.T, size).T | (finite[:, None] & ~finite[None, :])


@jax.jit
def fonseca_rank(objectives: Objectives, violation: Violation = None) -> Int[Array, " pop"]:
    """Rank each row as 1 + the number of rows that dominate it; a failed row as `pop + 1`."""
    objectives, violation, finite = checked(objectives, violation)
    dominators = arrays.count_bits(_dominators(objectives, violation, finite), axis=0)
    return jnp.where(finite, 1 + dominators, len(finite) + 1)


@jax.jit
def front_rank(
    objectives: Objectives, violation: Violation = None, enough: int | None = None
) -> Int[Array, " pop"]:
    """NSGA-II's front number, from 1. A failed row gets `pop + 1`.

    With `enough`, sorting stops once that many rows have a front; the other feasible rows share
    the next number.
    """
    objectives, violation, finite = checked(objectives, violation)
    return front_numbers(objectives, violation, finite, len(finite) if enough is None else enough)


def front_numbers(
    objectives: Array, violation: Array | None, finite: Array, enough: int, copies: bool = True
) -> Int[Array, " pop"]:
    """`front_rank` of `checked` rows, among which there may be `copies`."""
    size, peeled = len(finite), functools.partial(_peeled, copies=copies)
    feasible = finite if violation is None else finite & (violation == 0)
    arguments = objectives, feasible, jnp.asarray(enough, jnp.int32)
    if objectives.shape[1] == 2 and size > _FEWEST_TO_SWEEP:
        rank = jax.lax.platform_dependent(*arguments, cpu=_swept, default=peeled)
    else:
        rank = peeled(*arguments)
    if violation is not None:
        # Each level of violation is a front of its own: counting them spares a pass for each.
        level = jnp.where(finite, violation, 0)
        order = arrays.order_by(level)
        rises = jnp.diff(level[order], prepend=jnp.zeros(1, level.dtype)) > 0
        behind = arrays.unsort(jnp.cumsum(rises, dtype=jnp.int32), order)
        rank = jnp.where(feasible, rank, rank.max() + behind)
    return jnp.where(finite, rank, size + 1)


def _peeled(objectives: Array, feasible: Array, enough: Array, copies: bool) -> Int[Array, " pop"]:
    """Front after front, from all pairs. A row that is not feasible gets 0."""
    dominators, everyone = _dominators(objectives, None, feasible, copies), arrays.pack(feasible)
    most_left = jnp.maximum(arrays.count_bits(everyone) - enough, 0)

    def peel(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        left = jnp.bitwise_or.reduce(dominators & carry[0][:, None], axis=0) != 0
        return arrays.pack(left), carry[1] + left.astype(jnp.int32)

    start = everyone, feasible.astype(jnp.int32)
    return jax.lax.while_loop(lambda each: arrays.count_bits(each[0]) > most_left, peel, start)[1]


def _swept(objectives: Array, feasible: Array, enough: Array) -> Int[Array, " pop"]:
    """The same for two objectives, in one sequential sweep along the first.

    Each front's latest row has its least second objective, and those rise from front to front. So
    a row's front is found by bisection.
    """
    size, bits = len(feasible), len(feasible).bit_length()
    first, second = (jnp.where(feasible, column, jnp.inf) for column in objectives.T)
    order = arrays.order_by(first, second)
    first, second = first[order], second[order]
    copy = jnp.pad((first[1:] == first[:-1]) & (second[1:] == second[:-1]), (1, 0))

    def place(carry: tuple[Array, Array], row: tuple[Array, Array]) -> tuple[Any, Array]:
        (least, previous), (value, repeats) = carry, row
        front = jnp.uint32(0)
        for step in 2 ** np.arange(bits, dtype=np.uint32)[::-1]:
            probed = jax.lax.dynamic_index_in_dim(least, front + step - 1, keepdims=False)
            front = jnp.where(probed <= value, front + step, front)
        front = jnp.where(repeats, previous, front)
        return (jax.lax.dynamic_update_index_in_dim(least, value, front, 0), front), front

    start = jnp.full(2**bits, jnp.inf, second.dtype), jnp.uint32(0)
    fronts = jax.lax.scan(place, start, (second, copy))[1].astype(jnp.int32)
    rank = jnp.where(feasible, arrays.unsort(fronts, order) + 1, 0)
    sizes = jnp.zeros(size + 1, jnp.int32).at[rank].add(feasible.astype(jnp.int32))
    return jnp.minimum(rank, 1 + (jnp.cumsum(sizes, dtype=jnp.int32) < enough).sum(dtype=jnp.int32))


def distinct(objectives: Array, violation: Array | None, finite: Array) -> Bool[Array, " pop"]:
    """The finite rows that repeat no earlier row."""
    columns = [*objectives.T] if violation is None else [*objectives.T, violation]
    return finite & ~arrays.repeats([jnp.where(finite, column, jnp.inf) for column in columns])


@jax.jit
def pareto_mask(objectives: Objectives, violation: Violation = None) -> Bool[Array, " pop"]:
    """The solutions: finite, feasible rows that nothing dominates, the first of each equal set."""
    objectives, violation, finite = checked(objectives, violation)
    feasible = finite if violation is None else finite & (violation == 0)
    dominators = arrays.count_bits(_dominators(objectives, None, feasible), axis=0)
    return distinct(objectives, None, feasible) & (dominators == 0)
