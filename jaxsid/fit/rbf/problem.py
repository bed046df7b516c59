"""The regression on every candidate centre, reduced to the Gram matrix that all networks share."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsid.cells.rbf import RBF, gaussian_basis
from jaxsid.core.errors import InputError
from jaxsid.core.precision import array_module, cast, traced, working_precision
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
        xp, precision = array_module(self), np.finfo(self.gram.dtype)
        floor = 50 * precision.eps * self.gram.diagonal().max(initial=0)
        return xp.maximum(self.ridge / self.row_count, floor + precision.tiny)

    def subset(self, rows: Int[Array, " slots"], active: Bool[Array, " slots"]) -> Subset:
        flat = rows[:, None] * len(self.gram) + rows[None, :]
        gram = self.gram.ravel().at[flat].get(mode="promise_in_bounds", wrap_negative_indices=False)
        # The barrier has XLA mask as it gathers, and not again for each use of the matrix.
        gram = jax.lax.optimization_barrier(jnp.where(active[:, None] & active[None, :], gram, 0))
        return Subset(rows, active, gram, jnp.where(active[None, :], self.correlations[:, rows], 0))

    def best_bias(self, rows: Any, weights: Float[Any, "*stack outputs slots"]) -> Any:
        explained = (weights @ self.offsets[rows][..., None])[..., 0]
        return (
            array_module(explained).broadcast_to(self.offsets[len(self.centres) :], explained.shape)
            - explained
        )

    def mse(
        self, subset: Subset, weights: Float[Array, "outputs slots"], bias: Float[Array, " outputs"]
    ) -> Float[Array, " outputs"]:
        """The one-step mean squared error, no lower than rounding can resolve."""
        change = (weights * (weights @ subset.gram - 2 * subset.correlations)).sum(axis=1)
        return self._resolved(change) + (bias - self.best_bias(subset.rows, weights)) ** 2

    def ridge_mse(self, rows: Array, weights: Float[Array, "outputs slots"]) -> Array:
        """The same without the Gram matrix, for weights that solve the normal equations."""
        gains = weights * (self.correlations[:, rows] + self.penalty * weights)
        return self._resolved(-gains.sum(axis=1))

    def _resolved(self, change: Array) -> Array:
        resolution = jnp.finfo(self.gram.dtype)
        floor = resolution.eps * self.variances + resolution.tiny
        return jnp.maximum(self.variances + change, floor)

    def cell(self, rows: Any, active: Any, weights: Any, bias: Any) -> RBF:
        """The network with these weights, or a stack of them. Inactive slots are padding."""
        explained = weights @ self.slopes[rows]
        linear = (
            array_module(explained).broadcast_to(self.slopes[len(self.centres) :], explained.shape)
            - explained
        )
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
    weight = (
        np.ones(len(x))
        if row_weights is None
        else array_module(row_weights).asarray(row_weights, float)
    )
    given = x, y.reshape(len(y), -1), centres, widths, ridge, linear, weight
    with working_precision(given):
        return _problem(*(jax.tree.map(jnp.asarray, cast(given)) if traced(given) else given))


def _problem(
    x: Any, y: Any, centres: Any, widths: Any, ridge: Any, linear: Any, weight: Any
) -> Problem:
    xp, share = array_module(x), weight / weight.sum()
    columns = xp.concatenate([gaussian_basis(x, centres, widths), y], axis=1)
    means, middle = share @ columns, share @ x
    root = xp.sqrt(share)[:, None]
    columns, x = (columns - means[None, :]) * root, (x - middle[None, :]) * root
    slopes = linear * (xp.linalg.pinv(x, rtol=1e-6) @ columns)
    # Wide Gaussians are nearly affine. Subtracting before the product keeps their digits.
    rest = columns - x @ slopes
    widths = widths if widths.ndim == 2 else widths.reshape(-1, 1)
    return reduced(
        centres, widths, rest.T @ rest, means - middle @ slopes, slopes, weight.sum(), ridge
    )


def reduced(
    centres: Any, widths: Any, moments: Any, offsets: Any, slopes: Any, rows: Any, ridge: Any
) -> Problem:
    """From the `moments` of the Gaussians and then the targets, less their affine parts."""
    xp, count = array_module(moments), len(centres)
    parts = moments[:count, :count], moments[count:, :count], moments.diagonal()[count:]
    widths = xp.broadcast_to(widths, centres.shape)
    return Problem(*map(xp.array, (centres, widths, *parts, offsets, slopes.T, rows, ridge)))


def slots_of_each(masks: Bool[Any, "networks candidates"], slots: int) -> tuple[Any, Any]:
    """`slots_of` each mask, on the host if they are NumPy's."""
    if not isinstance(masks, np.ndarray):
        return jax.vmap(slots_of, (0, None))(masks, slots)
    rows = np.argsort(~masks, axis=1, kind="stable")[:, np.arange(slots) % masks.shape[1]]
    return rows, np.arange(slots) < masks.sum(axis=1, keepdims=True)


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
