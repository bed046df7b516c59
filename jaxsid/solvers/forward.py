"""Forward orthogonal regression, as a Cholesky factorisation pivoted on error reduction."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


class Selection(NamedTuple):
    """Columns in the order picked (-1 once none is left), and the squared error each removes."""

    order: Int[Array, " steps"]
    reductions: Float[Array, " steps"]


def forward_select(
    column: Callable[[Int[Array, ""]], Float[Array, " candidates"]],
    diagonal: Float[Array, " candidates"],
    correlations: Float[Array, "candidates targets"],
    allowed: Bool[Array, " candidates"],
    steps: int,
) -> Selection:
    """Greedily pick the columns of Φ that most reduce the squared error, summed over targets.

    `column(i)` is column i of ΦᵀΦ, `diagonal` its diagonal and `correlations` ΦᵀY. A column that
    depends on those already picked, to within rounding, is never picked.
    """
    floor = 1e3 * jnp.finfo(diagonal.dtype).eps * diagonal

    def pick(carry: tuple[Array, ...], step: Array) -> tuple[tuple[Array, ...], Selection]:
        factor, norms, left, free = carry
        usable = free & (norms > floor)
        gains = jnp.where(usable, (left**2).sum(axis=1) / jnp.where(usable, norms, 1), -1)
        best = jnp.argmax(gains)
        found = usable[best]
        inverse_root = jnp.where(found, jax.lax.rsqrt(jnp.where(found, norms[best], 1)), 0)
        row = (column(best) - factor[:, best] @ factor) * inverse_root
        left = left - row[:, None] * (left[best] * inverse_root)[None, :]
        carry = factor.at[step].set(row), norms - row**2, left, free.at[best].set(False)
        return carry, Selection(jnp.where(found, best, -1), jnp.where(found, gains[best], 0))

    factor = jnp.zeros((steps, len(diagonal)), diagonal.dtype)
    return jax.lax.scan(pick, (factor, diagonal, correlations, allowed), jnp.arange(steps))[1]
