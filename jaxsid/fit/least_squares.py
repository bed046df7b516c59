"""Least squares streamed over fixed-size blocks of weighted rows.

A design is a pytree that maps a block of regressors to a block of feature columns. Padding,
missing samples and the joins between records are all rows of weight zero.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsid.data import Data
from jaxsid.errors import InputError
from jaxsid.lags import Regressors
from jaxsid.model.scaling import Scaling
from jaxsid.precision import cast, kernel, pad_axis, to_numpy

Design = Callable[[Float[Array, "rows regressors"]], Float[Array, "rows features"]]

BLOCK_ROWS = 1024


class Block(NamedTuple):
    """Scaled regressors and targets. Rows of weight zero hold zeros."""

    x: Float[Any, "rows regressors"]
    y: Float[Any, "rows targets"]
    weight: Float[Any, " rows"]


def blocks(
    data: Data,
    table: Regressors,
    scaling: Scaling,
    outputs: Sequence[int] | None = None,
    size: int = BLOCK_ROWS,
) -> Iterator[Block]:
    """The one-step regression of the chosen outputs (default: all), `size` rows at a time."""
    targets = slice(None) if outputs is None else list(outputs)
    reach = table.reach
    for u, y in data.records:
        for first in range(reach, len(y), size):
            rows = slice(first - reach, first + size)
            scaled = scaling.scale_y(y[rows])
            x = table.gather(scaling.scale_u(u[rows]), scaled, np.arange(reach, len(scaled)))
            target = scaled[reach:, targets].copy()
            complete = ~np.isnan(x.sum(axis=1) + target.sum(axis=1))
            x[~complete], target[~complete] = 0, 0
            yield Block(*(pad_axis(part, size) for part in (x, target, complete.astype(float))))


def gram(design: Design, stream: Iterable[Block]) -> tuple[Float[np.ndarray, "all all"], float]:
    """`ZᵀZ` for Z = [features, targets], and the total weight of the rows."""
    return _fold(_add_products, design, stream)


def triangle(design: Design, stream: Iterable[Block]) -> tuple[Float[np.ndarray, "all all"], float]:
    """The R of `gram`'s `RᵀR`, by QR, which does not square the condition number."""
    return _fold(_extend_triangle, design, stream)


def solve_triangle(
    factor: Float[np.ndarray, "all all"], features: int, columns: Any = None
) -> Float[np.ndarray, "columns targets"]:
    """Coefficients of the chosen feature columns; of least norm if those are dependent."""
    matrix = factor[:, :features] if columns is None else factor[:, :features][:, columns]
    norms = np.linalg.norm(matrix, axis=0)
    norms = np.where(norms > 0, norms, 1)
    cutoff = 50 * np.finfo(factor.dtype).eps
    return np.linalg.lstsq(matrix / norms, factor[:, features:], rcond=cutoff)[0] / norms[:, None]


def check_rows(rows: float, parameters: int) -> None:
    if rows < parameters:
        raise InputError(f"too few rows: {rows:g} complete ones for {parameters} parameters")


def weighted_columns(design: Design, block: Block) -> Float[Array, "rows all"]:
    return jnp.concatenate([design(block.x), block.y], axis=1) * jnp.sqrt(block.weight)[:, None]


@kernel
def _add_products(design: Design, block: Block, total: Array) -> Array:
    columns = weighted_columns(design, block)
    return total + columns.T @ columns


@kernel
def _extend_triangle(design: Design, block: Block, factor: Array) -> Array:
    return jnp.linalg.qr(jnp.concatenate([factor, weighted_columns(design, block)]), mode="r")


def _fold(update: Any, design: Design, stream: Iterable[Block]) -> tuple[np.ndarray, float]:
    total, weight = None, 0.0
    for block in stream:
        if total is None:
            shape = jax.eval_shape(lambda b: weighted_columns(cast(design), b), cast(block)).shape
            total = np.zeros((shape[1], shape[1]))
        # Waiting for the last block keeps the queue, and so the memory, from growing.
        total = update(design, block, jax.block_until_ready(total))
        weight += float(block.weight.sum())
    if total is None or weight == 0:
        raise InputError("too few rows: none has all of its lagged samples present")
    return to_numpy(total), weight
