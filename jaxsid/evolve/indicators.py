"""The quality of a front as one number."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxsid.core import limits
from jaxsid.core.errors import InputError
from jaxsid.evolve.ranking import Objectives, as_floats, checked

# Slices of a three-objective front that are measured at once.
_SLICES = 256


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


@jax.jit
def hypervolume(objectives: Objectives, reference: Float[ArrayLike, " obj"]) -> Float[Array, ""]:
    """The exact volume that the rows dominate, up to the `reference` point.

    Failed rows, and rows beyond the reference, add nothing. The work grows as `pop ** (obj - 1)`.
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
    if count > 2:
        # Each objective past the third is cut at every row that reaches the cuts before it.
        sections = math.comb(rows + count - 4, count - 3)
        job = f"the hypervolume of {rows:,} rows in {count} objectives"
        limits.check_size(job, operations=sections * rows * (rows + 100))
    depths = reference[None] - objectives
    depths = jnp.where((finite & ~(depths <= 0).any(axis=1))[:, None], depths, 0)
    return _volume(depths[jnp.argsort(-depths[:, 0])])
