"""The regression on every candidate centre, reduced to the Gram matrix that all networks share."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxsid.cells.rbf import RBF, gaussian_basis
from jaxsid.core.errors import InputError
from jaxsid.core.precision import array_module, kernel
from jaxsid.evolve.arrays import WORD, join_bits


class Subset(NamedTuple):
    """A network's candidates in a fixed number of slots, and their part of a `Problem`."""

    rows: Int[Array, " slots"]
    active: Bool[Array, " slots"]
    gram: Float[Array, "slots slots"]
    correlations: Float[Array, "outputs slots"]


class Problem(NamedTuple):
    """Moments, per row, of the Gaussians and targets once their affine part is taken out.

    The affine part of each is `offsets + slopes @ x`, candidates first and then outputs. So a
    network's own affine part follows from its Gaussian weights, and costs no slots.
    """

    centres: Float[Array, "candidates regressors"]
    widths: Float[Array, "candidates regressors"]
    gram: Float[Array, "candidates candidates"]
    correlations: Float[Array, "outputs candidates"]
    variances: Float[Array, " outputs"]
    offsets: Float[Array, " columns"]
    slopes: Float[Array, "columns regressors"]
    row_count: Float[Array, ""]
    ridge: Float[Array, ""]

    @property
    def penalty(self) -> Float[Array, ""]:
        """The ridge per row, raised to the least that survives rounding."""
        floor = 50 * jnp.finfo(self.gram.dtype).eps * jnp.diagonal(self.gram).max()
        return jnp.maximum(self.ridge / self.row_count, floor + jnp.finfo(self.gram.dtype).tiny)

    def subset(self, rows: Int[Array, " slots"], active: Bool[Array, " slots"]) -> Subset:
        flat = rows[:, None] * len(self.gram) + rows[None, :]
        gram = self.gram.ravel().at[flat].get(mode="promise_in_bounds", wrap_negative_indices=False)
        # The barrier has XLA mask as it gathers, and not again for each use of the matrix.
        gram = jax.lax.optimization_barrier(jnp.where(active[:, None] & active[None, :], gram, 0))
        return Subset(rows, active, gram, jnp.where(active[None, :], self.correlations[:, rows], 0))

    def best_bias(self, rows: Any, weights: Float[Any, "outputs slots"]) -> Float[Any, " outputs"]:
        return self.offsets[len(self.centres) :] - weights @ self.offsets[rows]

    def mse(
        self, subset: Subset, weights: Float[Array, "outputs slots"], bias: Float[Array, " outputs"]
    ) -> Float[Array, " outputs"]:
        """The one-step mean squared error, no lower than rounding can resolve."""
        change = (weights * (weights @ subset.gram - 2 * subset.correlations)).sum(axis=1)
        resolution = jnp.finfo(self.gram.dtype)
        floor = resolution.eps * self.variances + resolution.tiny
        misplaced = bias - self.best_bias(subset.rows, weights)
        return jnp.maximum(self.variances + change, floor) + misplaced**2

    def cell(self, rows: Any, active: Any, weights: Any, bias: Any) -> RBF:
        """The network with these weights. Its inactive slots are padding."""
        linear = self.slopes[len(self.centres) :] - weights @ self.slopes[rows]
        return RBF(self.centres[rows], self.widths[rows], weights, bias, linear, active)


def make_problem(
    x: Float[Any, "rows regressors"],
    y: Float[Any, "rows *outputs"],
    centres: Float[Any, "candidates regressors"],
    widths: Any,
    *,
    ridge: Any = 0.01,
    linear: Any = True,
    row_weights: Float[Any, " rows"] | None = None,
) -> Problem:
    """The regression of `y` on Gaussians of `x`, a bias and, if `linear`, `x` itself.

    `widths` is as in `gaussian_basis`. `ridge` times the squared Gaussian weights is added to the
    sum of squared errors. A row of weight zero is left out, but must hold finite numbers.
    """
    x, y, centres, widths, ridge, linear = (
        array_module(part).asarray(part, float) for part in (x, y, centres, widths, ridge, linear)
    )
    if x.ndim != 2 or y.ndim not in (1, 2) or len(x) != len(y):
        raise InputError(f"x and y need a row per sample, not shapes {x.shape} and {y.shape}")
    return _reduced(x, y.reshape(len(y), -1), centres, widths, ridge, linear, row_weights)


@kernel
def _reduced(
    x: Array, y: Array, centres: Array, widths: Array, ridge: Array, linear: Array, weight: Any
) -> Problem:
    weight = jnp.ones(len(x)) if weight is None else weight.astype(x.dtype)
    share = weight / weight.sum()
    columns = jnp.concatenate([gaussian_basis(x, centres, widths), y], axis=1)
    means, middle = share @ columns, share @ x
    root = jnp.sqrt(share)[:, None]
    columns, x = (columns - means[None, :]) * root, (x - middle[None, :]) * root
    slopes = linear * (jnp.linalg.pinv(x, rtol=1e-6) @ columns)
    # Wide Gaussians are nearly affine. Subtracting before the product keeps their digits.
    rest = columns - x @ slopes
    moments, count = rest.T @ rest, len(centres)
    widths = widths if widths.ndim == 2 else widths.reshape(-1, 1)
    return Problem(
        centres,
        jnp.broadcast_to(widths, centres.shape),
        moments[:count, :count],
        moments[count:, :count],
        jnp.diagonal(moments)[count:],
        means - middle @ slopes,
        slopes.T,
        weight.sum(),
        ridge,
    )


def slots_of(mask: Bool[Array, " candidates"], slots: int) -> tuple[Array, Array]:
    """The first `slots` set positions of a mask, and which of those slots are filled."""
    # Counting bits in words, first to find a slot's word and then its bit, spares a sort.
    words = join_bits(jnp.pad(mask, (0, -len(mask) % WORD)).reshape(-1, WORD), axis=1)
    ends = jnp.cumsum(jax.lax.population_count(words), dtype=jnp.uint32)
    slot = jnp.arange(slots, dtype=jnp.uint32)
    own = (ends[:-1, None] <= slot[None, :]).sum(axis=0, dtype=jnp.uint32)
    word, from_top, bit = words[own], ends[own] - slot, jnp.zeros_like(slot)
    for half in (16, 8, 4, 2, 1):
        bit = jnp.where(jax.lax.population_count(word >> (bit + half)) >= from_top, bit + half, bit)
    active = slot < ends[-1]
    return jnp.where(active, WORD * own + bit, 0).astype(jnp.int32), active
