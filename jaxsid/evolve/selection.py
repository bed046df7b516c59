"""Crowding, and the choice of parents and of survivors."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxsid.core import limits
from jaxsid.core.errors import InputError
from jaxsid.evolve import arrays, draws
from jaxsid.evolve.ranking import (
    Objectives,
    Violation,
    checked,
    distinct,
    front_numbers,
    front_rank,
)

Ranking = Callable[[Array, Array | None], Array]
Diversity = Callable[[Array, Array], Array]

# Behind any rank that a ranking gives. Copies rank just ahead of it.
_FAILED = 2**30
_DOUBTFUL_BITS = 3
# In ranges of the first front, a distance whose square and its inverse fit in float32.
_FAR, _MOST_SPACED = 1e9, 1024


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
    front = jnp.where(finite, 0 if rank is None else jnp.asarray(rank, jnp.int32), _FAILED)
    # Halved, so that no difference overflows.
    columns = jnp.where(finite[None], objectives.T / 2, 0)

    first, last = arrays.span_of_equals(front)

    def along(column: Array) -> Array:
        own = arrays.places(front, column)
        values = arrays.unsort(column, own)
        extent = values[last] - values[first]
        gap = values[jnp.minimum(own + 1, last)] - values[jnp.maximum(own, 1) - 1]
        gap = jnp.where(
            (own == first) | (own == last), jnp.inf, gap / jnp.where(extent > 0, extent, 1)
        )
        return jnp.where(extent > 0, gap, 0)

    return jax.vmap(along)(columns).sum(axis=0)


@jax.jit
def spacing(objectives: Objectives, rank: Int[Array, " pop"]) -> Float[Array, " pop"]:
    """The city-block distance to the nearest row that has a better rank or is less crowded.

    Of two close rows only one scores low, where crowding distance drops both and leaves a gap.
    Being worse than a neighbour counts for `1 / (objectives - 1)` of being better, so a row gains
    little by lying far behind the front. The best row in each objective is infinite, and a failed
    row gets 0. Past 1,024 rows this is `crowding_distance`, which does not compare all pairs.
    """
    objectives, _, finite = checked(objectives)
    size, count = objectives.shape
    if size > _MOST_SPACED:
        return crowding_distance(objectives, rank)
    best = (finite & (rank == rank.min()))[None]
    columns = objectives.T / 2
    leading = jnp.where(best, columns, jnp.inf)
    least = leading.min(axis=1, keepdims=True)
    extent = jnp.where(best, columns, -jnp.inf).max(axis=1, keepdims=True) - least
    points = jnp.clip((columns - least) / jnp.where(extent > 0, extent, 1), -_FAR, _FAR)
    points = arrays.stored(jnp.where(finite[None], points, _FAR).astype(jnp.float32))
    index = jax.lax.iota(jnp.int32, size)
    ends = jax.lax.argmin(leading, 1, jnp.int32)[:, None]
    is_end = ((index[None] == ends) & (extent > 0)).any(axis=0)

    # Entry [j, i] is row i's distance from row j.
    lag = max(1 - 2 / count, 0) * points.sum(axis=0)
    gaps = sum(abs(arrays.pairs(jax.lax.sub, column)) for column in points)
    gaps += arrays.pairs(jax.lax.sub, lag)
    rivals = arrays.pairs(jax.lax.le, rank) & arrays.pairs(jax.lax.ne, index)
    nearness = jnp.where(rivals, 1 / (gaps * gaps + _FAR**-2), 0)
    crowd = jnp.where(is_end, 0, nearness.sum(axis=0))
    ahead = arrays.pairs(jax.lax.lt, rank) | arrays.pairs(jax.lax.lt, crowd)
    distance = jax.lax.rsqrt(jnp.where(ahead, nearness, 0).max(axis=0) + _FAR**-2)
    return jnp.where(is_end, jnp.inf, jnp.where(finite, distance, 0))


def tournament(
    key: PRNGKeyArray, rank: Int[Array, " pop"], crowding: Float[Array, " pop"], count: int
) -> Int[Array, " count"]:
    """Winners of `count` contests between two random rows: lower rank, then larger crowding."""
    limits.check_size(f"a tournament of {count:,} contests", count, itemsize=16)
    rank, crowding = jnp.asarray(rank), jnp.asarray(crowding)
    rows = draws.integers(key, (2, count), len(rank))
    rank, crowding = arrays.take((rank, crowding), rows)
    first_wins = jnp.where(rank[0] == rank[1], crowding[0] >= crowding[1], rank[0] < rank[1])
    return jnp.where(first_wins, rows[0], rows[1])


@eqx.filter_jit
def survivors(
    objectives: Objectives,
    count: int,
    violation: Violation = None,
    rank: Ranking = front_rank,
    diversity: Diversity = crowding_distance,
) -> tuple[Int[Array, " count"], Int[Array, " count"], Float[Array, " count"]]:
    """The best `count` rows by rank and then crowding, best first, with their rank and crowding.

    A row that repeats an earlier one goes behind every distinct row, so copies never flood a
    population, and failed rows go behind those. `rank` and `diversity` see both kinds as rows of
    NaN. Differences at the level of rounding count as ties.
    """
    objectives, violation, finite = checked(objectives, violation)
    if not 0 < count <= len(finite):
        raise InputError(f"cannot pick {count} survivors from {len(finite)} rows")
    objectives = _without_rounding(objectives, finite)
    ranked = distinct(objectives, violation, finite)
    objectives = jnp.where(ranked[:, None], objectives, jnp.nan)
    if rank is front_rank:
        ranks = front_numbers(objectives, violation, ranked, count, copies=False)
    else:
        ranks = rank(objectives, violation)
        if not jnp.issubdtype(ranks.dtype, jnp.integer) or ranks.shape != finite.shape:
            raise InputError(
                f"a ranking must give one integer per row, not {ranks.dtype} of shape {ranks.shape}"
            )
    ranks = jnp.where(ranked, ranks.astype(jnp.int32), _FAILED - finite.astype(jnp.int32))
    crowding = diversity(objectives, ranks)
    best = arrays.order_by(ranks, -crowding)[:count]
    return best.astype(jnp.int32), ranks[best], crowding[best]


def _without_rounding(objectives: Array, finite: Array) -> Array:
    """Objectives without their last bits, and at zero where they pass it only by rounding.

    cos(π/2) is -4e-8 in float32. Times a distance from the front, it makes the furthest row the
    best in that objective, which nothing can then dominate. A column's largest value may be a
    penalty, so its least is taken for rounding only if many rows dwarf it.
    """
    precision = jnp.finfo(objectives.dtype)
    values = jnp.where(finite[:, None], objectives, 0)
    noise = -values.min(axis=0, keepdims=True, initial=0)
    dwarfing = (values * (2**_DOUBTFUL_BITS * precision.eps) > noise).sum(axis=0, keepdims=True)
    is_zero = (dwarfing > len(values) // 16) & (abs(values) <= noise)
    kept = jax.lax.reduce_precision(objectives, precision.nexp, precision.nmant - _DOUBTFUL_BITS)
    return jnp.where(is_zero, 0, jnp.where(jnp.isinf(kept), objectives, kept))
