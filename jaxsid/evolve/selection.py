"""Crowding, and the choice of parents and of survivors."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxsid.core import limits
from jaxsid.core.errors import InputError
from jaxsid.evolve import arrays, draws
from jaxsid.evolve.ranking import Objectives, Violation, checked, distinct, front_rank

Ranking = Callable[[Array, Array | None], Array]

# Behind any rank that a ranking gives. Copies rank just ahead of it.
_FAILED = 2**30


@jax.jit
def crowding_distance(
    objectives: Objectives, rank: Int[ArrayLike, " pop"] | None = None
) -> Float[Array, " pop"]:
    """The sum over objectives of the gap between a row's neighbours, over the range of its front.

    Rows of equal `rank` form a front; without it, all rows do. Ties keep their row order, so one
    row at each end is infinite however many equal it. An objective that is flat across a front
    adds nothing, and a failed row gets 0.
    """
    objectives, _, finite = checked(objectives)
    size = len(finite)
    front = jnp.where(finite, 0 if rank is None else jnp.asarray(rank, jnp.int32), _FAILED)
    # Halved, so that no difference overflows.
    columns = jnp.where(finite[None], objectives.T / 2, 0)
    orders = jax.vmap(lambda column: arrays.order_by(front, column))(columns)

    # A front fills the same places in every objective's order.
    place = jnp.arange(size, dtype=jnp.int32)
    border = jnp.diff(front[orders[0]]) != 0
    is_first = jnp.pad(border, (1, 0), constant_values=True)
    is_last = jnp.pad(border, (0, 1), constant_values=True)
    first = jax.lax.cummax(jnp.where(is_first, place, 0))
    last = jax.lax.cummin(jnp.where(is_last, place, size), reverse=True)

    def along(column: Array, order: Array) -> Array:
        values = column[order]
        extent = values[last] - values[first]
        gap = (jnp.roll(values, -1) - jnp.roll(values, 1)) / jnp.where(extent > 0, extent, 1)
        gap = jnp.where(is_first | is_last, jnp.inf, gap)
        return arrays.unsort(jnp.where(extent > 0, gap, 0), order)

    return jax.vmap(along)(columns, orders).sum(axis=0)


def tournament(
    key: PRNGKeyArray, rank: Int[Array, " pop"], crowding: Float[Array, " pop"], count: int
) -> Int[Array, " count"]:
    """Winners of `count` contests between two random rows: lower rank, then larger crowding."""
    limits.check_size(f"a tournament of {count:,} contests", count, itemsize=16)
    rank, crowding = jnp.asarray(rank), jnp.asarray(crowding)
    a, b = draws.integers(key, (2, count), len(rank))
    a_wins = jnp.where(rank[a] == rank[b], crowding[a] >= crowding[b], rank[a] < rank[b])
    return jnp.where(a_wins, a, b)


@eqx.filter_jit
def survivors(
    objectives: Objectives, count: int, violation: Violation = None, rank: Ranking = front_rank
) -> tuple[Int[Array, " count"], Int[Array, " count"], Float[Array, " count"]]:
    """The best `count` rows by rank and then crowding, best first, with their rank and crowding.

    A row that repeats an earlier one goes behind every distinct row, so copies never flood a
    population, and failed rows go behind those. `rank` sees both kinds as rows of NaN.
    """
    objectives, violation, finite = checked(objectives, violation)
    if not 0 < count <= len(finite):
        raise InputError(f"cannot pick {count} survivors from {len(finite)} rows")
    ranked = distinct(objectives, violation, finite)
    objectives = jnp.where(ranked[:, None], objectives, jnp.nan)
    if rank is front_rank:
        ranks = front_rank(objectives, violation, enough=count)
    else:
        ranks = rank(objectives, violation)
        if not jnp.issubdtype(ranks.dtype, jnp.integer) or ranks.shape != finite.shape:
            raise InputError(
                f"a ranking must give one integer per row, not {ranks.dtype} of shape {ranks.shape}"
            )
    ranks = jnp.where(ranked, ranks.astype(jnp.int32), _FAILED - finite.astype(jnp.int32))
    crowding = crowding_distance(objectives, ranks)
    best = arrays.order_by(ranks, -crowding)[:count]
    return best, ranks[best], crowding[best]
