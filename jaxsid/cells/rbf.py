"""The radial basis function cell: Gaussians beside a linear part."""

from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsid.cells.base import Cell, Hidden, Outputs, RegressorVector
from jaxsid.core.errors import InputError
from jaxsid.core.precision import array_module, bucket, kernel, pad_axis, to_numpy, traced


def gaussian_basis(
    x: Float[Any, "*rows axes"], centres: Float[Any, "centres axes"], widths: Any
) -> Float[Any, "*rows centres"]:
    """`exp(-|(x - centre) / width|² / 2)` for every point and centre.

    `widths` is one number, one per centre, or a table with a row per centre (or a single row)
    and a column per axis.
    """
    x, centres, widths = (array_module(a).asarray(a, float) for a in (x, centres, widths))
    if centres.ndim != 2 or x.shape[-1:] != centres.shape[1:]:
        raise InputError(
            f"points of shape {x.shape} do not suit centres of shape {centres.shape}: "
            "the last axis of both is the coordinates"
        )
    count, axes = centres.shape
    if widths.shape not in ((), (count,), (1, axes), (count, 1), (count, axes)):
        raise InputError(
            f"widths of shape {widths.shape} do not suit {count} centres on {axes} axes: "
            f"give one number, or shape ({count},), (1, {axes}) or ({count}, {axes})"
        )
    if isinstance(widths, np.ndarray) and not (widths > 0).all():
        raise InputError("widths must be positive")
    widths = widths if widths.ndim == 2 else widths.reshape(-1, 1)
    if len(widths) > 1 or traced(x, centres, widths):
        return to_numpy(_basis(x, centres, widths))
    from scipy.spatial.distance import cdist  # Quicker than compiling, for any number of rows.

    distances = cdist(x.reshape(-1, axes) / widths, centres / widths, "sqeuclidean")
    return np.exp(-0.5 * distances).reshape(*x.shape[:-1], count)


def gaussians(x: Float[Array, " axes"], centres: Array, widths: Array) -> Float[Array, " centres"]:
    """One point's row of `gaussian_basis`, for two-dimensional `widths`."""
    return jnp.exp(-0.5 * (((x[None, :] - centres) / widths) ** 2).sum(axis=1))


@kernel
def _basis(x: Array, centres: Array, widths: Any) -> Array:
    return jnp.vectorize(lambda point: gaussians(point, centres, widths), signature="(a)->(c)")(x)


def _product(matrix: Float[Any, "rows columns"], vector: Float[Any, " columns"]) -> Array:
    # Faster than `@` in a k-step run with several outputs.
    return (matrix * vector[None, :]).sum(axis=1)


class RBF(Cell):
    """`weights @ gaussian_basis(x, centres, widths) + linear @ x + bias`.

    `widths` broadcasts against `centres`, and `linear` may be None. Training moves the centres
    and widths only if `adaptive`. `active` is false for the centres that are padding.
    """

    centres: Float[Any, "centres regressors"]
    widths: Float[Any, "centres regressors"]
    weights: Float[Any, "outputs centres"]
    bias: Float[Any, " outputs"]
    linear: Float[Any, "outputs regressors"] | None
    active: Bool[Any, " centres"]
    adaptive: bool = eqx.field(static=True)

    def __init__(
        self,
        centres: Any,
        widths: Any,
        weights: Any,
        bias: Any,
        linear: Any = None,
        active: Any = None,
        adaptive: bool = False,
    ) -> None:
        xp = array_module(centres, widths, weights, bias, linear)
        self.centres = xp.asarray(centres, float)
        widths = xp.asarray(widths, float)
        widths = widths[:, None] if widths.ndim == 1 else widths
        self.widths = xp.array(xp.broadcast_to(widths, self.centres.shape))
        self.weights = xp.asarray(weights, float)
        self.bias = xp.asarray(bias, float)
        self.linear = None if linear is None else xp.asarray(linear, float)
        self.active = np.ones(len(self.centres), bool) if active is None else active
        self.adaptive = adaptive

    def output(self, hidden: Hidden, x: RegressorVector) -> Outputs:
        total = _product(self.weights, gaussians(x, self.centres, self.widths)) + self.bias
        return total if self.linear is None else total + _product(self.linear, x)

    @property
    def like_sized(self) -> bool:
        return True

    @property
    def family(self) -> str:
        return "rbf"

    @property
    def centre_count(self) -> int:
        return int(self.active.sum())

    @property
    def structure(self) -> str:
        return f"{self.centre_count} centre{'s' * (self.centre_count != 1)}"

    def adapting(self, adaptive: bool = True) -> Self:
        """The same function, with centres and widths that training moves (or leaves alone)."""
        return replace(self, adaptive=adaptive)

    def trainable(self) -> Any:
        return self._marked(geometry=self.adaptive, affine=True)

    def decayed(self) -> Any:
        return self._marked(geometry=False, affine=False)

    def padded(self) -> Self:
        size = bucket(len(self.centres), 16, 2)
        return replace(
            self,
            centres=pad_axis(self.centres, size),
            widths=pad_axis(self.widths, size, value=1),
            weights=pad_axis(self.weights, size, axis=1),
            active=pad_axis(self.active, size),
        )

    def trimmed(self) -> tuple[Self, None]:
        kept = np.asarray(self.active)
        parts = {"centres": self.centres[kept], "widths": self.widths[kept]}
        return replace(self, **parts, weights=self.weights[:, kept], active=None), None

    def _marked(self, geometry: bool, affine: bool) -> Any:
        xp = array_module(self.active)
        moving = xp.broadcast_to(self.active[:, None], self.centres.shape) if geometry else False
        marks = {
            "centres": moving,
            "widths": moving,
            "weights": xp.broadcast_to(self.active[None, :], self.weights.shape),
            "bias": affine,
            "active": False,
        } | ({} if self.linear is None else {"linear": affine})
        return eqx.tree_at(lambda c: [getattr(c, n) for n in marks], self, list(marks.values()))
