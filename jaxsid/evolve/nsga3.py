"""NSGA-III: the same loop, with niches around reference directions in the place of crowding."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, UInt32

from jaxsid.core import limits
from jaxsid.core.errors import InputError, check_count
from jaxsid.evolve import arrays, draws
from jaxsid.evolve.nsga2 import NSGA2
from jaxsid.evolve.ranking import Objectives, checked
from jaxsid.evolve.variation import Bounds, Variation

# In the search for an axis's extreme row, what lies off the axis counts this many times.
_OFF_AXIS = 300.0
# Lying behind the front counts for this much of lying beside the line.
_LAG = 0.1


def reference_directions(
    objectives: int, partitions: int, inner: int = 0
) -> Float[np.ndarray, "directions objectives"]:
    """Das and Dennis's points: all that sum to 1 in steps of `1 / partitions`.

    With fewer partitions than objectives these lie on the simplex's edges and faces, so `inner`
    adds a second layer of that many partitions, shrunk halfway to the centre.
    """
    objectives, partitions = (
        check_count(objectives, "objectives"),
        check_count(partitions, "partitions"),
    )
    places = partitions + objectives - 1
    count = math.comb(places, min(objectives - 1, partitions, 64))
    limits.check_size(f"{count:,} reference directions", count, objectives)
    limits.check("individuals", count, "use fewer partitions")
    bars = itertools.combinations(range(places), objectives - 1)
    points = (np.diff([(-1, *each, places) for each in bars]) - 1) / partitions
    if not check_count(inner, "inner", 0):
        return points
    return np.vstack([points, (reference_directions(objectives, inner) + 1 / objectives) / 2])


class Niching(eqx.Module):
    """A `diversity` that serves the emptiest niches first, each with its row nearest the line.

    Each row belongs to the direction nearest to it, once the objectives are normalised. Of rows
    about as near to the line, that with the least sum of objectives goes first.
    """

    directions: Float[ArrayLike, "directions obj"]

    def __check_init__(self) -> None:
        rays = self.directions
        if np.ndim(rays) != 2 or not np.size(rays):
            raise InputError(f"directions need a row each, not shape {np.shape(rays)}")
        if not isinstance(rays, Tracer):
            rays = np.asarray(rays)
            if not (np.isfinite(rays).all() and (rays >= 0).all() and rays.any(axis=1).all()):
                raise InputError("each direction needs numbers from 0 up, not all zero")

    def __call__(self, objectives: Objectives, rank: Int[Array, " pop"]) -> Float[Array, " pop"]:
        objectives, _, finite = checked(objectives)
        rays = jnp.asarray(self.directions, objectives.dtype)
        if rays.shape[1] != objectives.shape[1]:
            raise InputError(
                f"each direction needs {objectives.shape[1]} values, not {rays.shape[1]}"
            )
        limits.check_size(f"niching {len(finite):,} rows", len(finite), len(rays), itemsize=4)
        rays /= jnp.linalg.norm(rays, axis=1, keepdims=True)
        points, extremes = _normalised(objectives, finite & (rank == rank.min()), finite)
        niche = _argmax(jnp.matmul(rays, points.T, precision="highest"))
        along = (points * rays[niche]).sum(axis=1, keepdims=True)
        distance = jnp.linalg.norm(points - along * rays[niche], axis=1)
        distance += _LAG * points.sum(axis=1)
        # An extreme row leads its niche, lest the next generation be normalised by a worse one.
        is_extreme = (jax.lax.iota(jnp.uint32, len(rank))[None] == extremes[:, None]).any(axis=0)
        distance = jnp.where(is_extreme, 0, jnp.where(jnp.isnan(distance), jnp.inf, distance))
        distance = arrays.stored(distance)
        ahead = arrays.places_within(niche, rank, distance)
        return 1 / (1 + distance) - ahead.astype(distance.dtype)


def _argmax(values: Float[Array, "rows columns"]) -> UInt32[Array, " columns"]:
    """The last row that holds each column's maximum. XLA's own is not vectorised on a CPU."""
    index = jax.lax.broadcasted_iota(jnp.float32, values.shape, 0)
    is_top = values == values.max(axis=0, keepdims=True)
    return jnp.where(is_top, index, 0).max(axis=0).astype(jnp.uint32)


def _normalised(objectives: Array, best: Bool[Array, " pop"], finite: Array) -> tuple[Array, Array]:
    """The rows from the ideal point, and the extreme row of each axis.

    An axis's unit is where the plane through the extreme rows meets it. Where they span no such
    plane, it is the extent of the `best` rows.
    """
    best, on_axis = best[:, None], np.eye(objectives.shape[1], dtype=bool)
    ideal = objectives.min(axis=0, where=best, initial=jnp.inf, keepdims=True)
    points = jnp.where(finite[:, None], objectives - ideal, 0)
    usual = points.mean(axis=0, where=best, keepdims=True)
    points /= jnp.where(usual > 0, usual, 1)
    reach = jnp.where(on_axis[None], points[:, None], _OFF_AXIS * points[:, None]).max(axis=2)
    extremes = jax.lax.argmin(jnp.where(best, reach, jnp.inf), 0, jnp.uint32)
    intercepts, extent = 1 / _plane(points[extremes]), points.max(axis=0, where=best, initial=0)
    unit = jnp.where((intercepts > 0).all(), jnp.minimum(intercepts, extent), extent)
    return points / jnp.where(unit > 0, unit, 1)[None], extremes


def _plane(points: Float[Array, "obj obj"]) -> Float[Array, " obj"]:
    """The solution of `points @ x = 1`, by Gauss-Jordan: batched LAPACK calls can deadlock."""

    def eliminate(_: Array, table: Array) -> Array:
        row = table[:1] / table[0, 0]
        # The next pivot moves to the corner, so that no index varies.
        return jnp.roll(jnp.concatenate([table[1:] - table[1:, :1] * row, row]), -1, axis=1)

    table = jnp.pad(points, ((0, 0), (0, 1)), constant_values=1)
    return jax.lax.fori_loop(0, len(points), eliminate, table)[:, 0]


def _at_random(key: PRNGKeyArray, rank: Array, crowding: Array, count: int) -> Int[Array, " count"]:
    """Each row stands for a niche, so each is a mother in turn, with any father."""
    mates = draws.integers(key, (count - count // 2,), len(rank), stream=1)
    return jnp.concatenate([jnp.arange(count // 2, dtype=jnp.int32) % len(rank), mates])


def NSGA3(
    evaluate: Callable | None = None,
    bounds: Bounds | None = None,
    *,
    directions: Float[ArrayLike, "directions obj"],
    **settings: Any,
) -> NSGA2:
    """The settings of NSGA-III, for three objectives or more. The other `settings` are `NSGA2`'s.

    Give the population about as many rows as there are `directions`. Every child is crossed, and
    closer to its parents than in NSGA-II, since parents from far-apart niches mix badly.
    """
    vary = Variation(crossover_rate=1.0, crossover_eta=30.0, exchange_rate=0.25)
    defaults = {"select": _at_random, "vary": vary}
    return NSGA2(
        evaluate, bounds, diversity=Niching(jnp.asarray(directions)), **defaults | settings
    )
