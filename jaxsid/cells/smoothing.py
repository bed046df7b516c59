"""The likeliest run of a cell through a few measured rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsid.cells.base import Cell, Hidden
from jaxsid.cells.integrators import inverse, times, with_jacobian

_ROUNDS = 8


def likeliest_run(
    cell: Cell,
    prior: tuple[Hidden, Float[Array, "hidden hidden"]],
    noise: Float[Array, " outputs"],
    x: Float[Array, "time regressors"],
    y: Float[Array, "time outputs"],
    side: Float[Array, "time outputs"],
) -> tuple[Hidden, Hidden]:
    """Its first state and its last, by damped Gauss-Newton steps. `side` marks railed samples.

    A Kalman filter would linearise once, about a state that may be far off, and then trust that.
    """
    mean, precision = jnp.asarray(prior[0]), inverse(jnp.asarray(prior[1]))
    present, size = ~jnp.isnan(y), len(mean)
    y = jnp.where(present, y, 0)

    def sample(hidden: Hidden, x: Array) -> tuple[Hidden, Array]:
        made, following = cell.react(hidden, x, jnp.zeros_like)
        return following, made

    def run(first: Hidden) -> Array:
        last, made = jax.lax.scan(sample, first, x)
        counts = present & ~((made - y) * side > 0)
        return jnp.append(last, jnp.where(counts, made - y, 0) / jnp.sqrt(noise)[None, :])

    def improved(_: Any, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        best, least, last, change = carry
        trial = best + change
        both, slopes = with_jacobian(run, trial)
        errors, slopes, pull = both[size:], slopes[size:].T, times(precision, trial - mean)
        cost = (errors**2).sum() + (pull * (trial - mean)).sum()
        curvature = inverse(precision + times(slopes, slopes.T))
        onward = trial, cost, both[:size], -times(curvature, pull + times(slopes, errors))
        pairs = zip(onward, (best, least, last, change / 4), strict=True)
        return tuple(jnp.where(cost <= least, new, old) for new, old in pairs)

    # If the run from the mean fails, the trials fall back towards zero.
    begun = 0 * mean, jnp.full((), np.inf, mean.dtype), mean * np.nan, mean
    first, _, last, _ = jax.lax.fori_loop(0, _ROUNDS, improved, begun)
    return first, last
