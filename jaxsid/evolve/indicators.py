"""The quality of a front as one number."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsid.core import limits
from jaxsid.core.errors import InputError
from jaxsid.evolve.ranking import Objectives, as_floats, checked

# Slices of a three-objective front that are measured at once.
_SLICES = 256
_MOST_EXACT_WORK, _RAYS, _PAIRS_AT_ONCE = 10**10, 2**17, 2**20


def _volume(depths: Float[Array, "n obj"]) -> Float[Array, ""]:
    """The volume of the union of boxes from the origin to each row, longest first in column 0."""
    if depths.shape[1] == 1:
        return depths.max()
    if depths.shape[1] == 2:
        widths = -jnp.diff(jnp.pad(depths[:, 0], (0, 1)))
        return (widths * jax.lax.cummax(depths[:, 1])).sum()

    def slab(level: tuple[Array, Array]) -> Array:
        top, thickness = level
        reaching = depths[:, -1:] >= top
        # Column 0 is left as it is, to stay sorted: zeros in the others already empty a box.
        section = jnp.concatenate([depths[:, :1], jnp.where(reaching, depths[:, 1:-1], 0)], axis=1)
        return thickness * jax.lax.cond(
            thickness > 0, _volume, lambda _: jnp.zeros((), depths.dtype), section
        )

    tops = jnp.sort(depths[:, -1])
    levels = tops, jnp.diff(jnp.pad(tops, (1, 0)))
    batch = min(_SLICES, len(depths)) if depths.shape[1] == 3 else None
    return jax.lax.map(slab, levels, batch_size=batch).sum()


def _estimated_volume(depths: Float[Array, "n obj"]) -> Float[Array, ""]:
    """The same volume, as the mean over rays from the origin of their reach to the power `obj`.

    The rays end on the far faces of the bounding box, spread by a Kronecker sequence.
    """
    count, box = depths.shape[1], depths.max(axis=0)
    scaled = depths / jnp.where(box > 0, box, 1)[None]
    # The root of x ** (count + 1) = x + 1 generalises the golden ratio.
    ratio = functools.reduce(lambda x, _: (1 + x) ** (1 / (count + 1)), range(40), 1.0)
    strides = (2**32 * ratio ** -np.arange(1.0, count + 1)).astype(np.uint32) | 1

    def cone(index: Array) -> Array:
        point = (index * strides).astype(depths.dtype)
        return (scaled * (point.max() / point)[None]).min(axis=1).max() ** count

    rays = jnp.arange(1, _RAYS + 1, dtype=jnp.uint32)
    return box.prod() * jax.lax.map(cone, rays, batch_size=_batch(depths)).mean()


def _batch(rows: Array) -> int:
    return max(_PAIRS_AT_ONCE // rows.size, 1)


@functools.partial(jax.jit, static_argnames="exact")
def hypervolume(
    objectives: Objectives, reference: Float[ArrayLike, " obj"], exact: bool | None = None
) -> Float[Array, ""]:
    """The volume that the rows dominate, up to the `reference` point.

    Failed rows, and rows beyond the reference, add nothing. The `exact` volume takes work of order
    `pop ** (obj - 1)`, so by default it is estimated where that would take more than seconds. The
    estimate is the same on every call, and within about half a percent.
    """
    objectives = as_floats(objectives)
    if objectives.ndim == 2 and len(objectives) == 0:
        return jnp.zeros((), objectives.dtype)
    objectives, _, finite = checked(objectives)
    reference = jnp.asarray(reference, objectives.dtype)
    if reference.shape != objectives.shape[1:]:
        raise InputError(
            f"the reference point needs {objectives.shape[1]} values, not shape {reference.shape}"
        )
    rows, count = objectives.shape
    # Each objective past the third is cut at every row that reaches the cuts before it.
    work = math.comb(rows + count - 4, count - 3) * rows * (rows + 100) if count > 2 else rows
    exact = count <= 3 or work <= _MOST_EXACT_WORK if exact is None else exact
    job = f"the hypervolume of {rows:,} rows in {count} objectives"
    limits.check_size(job, operations=work if exact else _RAYS * rows * count)
    depths = reference[None] - objectives
    depths = jnp.where((finite & ~(depths <= 0).any(axis=1))[:, None], depths, 0)
    return _volume(depths[jnp.argsort(-depths[:, 0])]) if exact else _estimated_volume(depths)


@jax.jit
def igd(objectives: Objectives, front: Float[ArrayLike, "points obj"]) -> Float[Array, ""]:
    """The mean distance from each point of the true `front` to the nearest finite row."""
    return _mean_distance(objectives, front, lambda gaps: gaps)


@jax.jit
def igd_plus(objectives: Objectives, front: Float[ArrayLike, "points obj"]) -> Float[Array, ""]:
    """`igd` counting only where a row is worse, so that no set loses to one it dominates."""
    return _mean_distance(objectives, front, lambda gaps: jnp.maximum(gaps, 0))


def _mean_distance(objectives: Objectives, front: ArrayLike, counted: Callable) -> Array:
    objectives, _, finite = checked(objectives)
    front = jnp.asarray(front, objectives.dtype)
    if front.shape[1:] != objectives.shape[1:] or not len(front):
        raise InputError(
            f"the front needs rows of {objectives.shape[1]} values, not shape {front.shape}"
        )
    limits.check_size(
        f"distances to {len(front):,} points", operations=len(front) * objectives.size
    )

    def nearest(point: Array) -> Array:
        squares = (counted(objectives - point[None]) ** 2).sum(axis=1)
        return jnp.sqrt(jnp.where(finite, squares, jnp.inf).min())

    return jax.lax.map(nearest, front, batch_size=_batch(objectives)).mean()
