"""Least squares streamed over fixed-size blocks of weighted rows.

A design is a pytree that maps a block of regressors to a block of feature columns. Padding,
missing samples and the joins between records are all rows of weight zero.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float

from jaxsid.core.errors import InputError
from jaxsid.core.parallel import one_blas_thread
from jaxsid.core.precision import array_module, kernel, pad_axis, platform, single_precision, traced
from jaxsid.model.scaling import Scaling
from jaxsid.records.data import Data
from jaxsid.records.lags import Regressors
from jaxsid.solvers.control import unbatched

Design = Callable[[Float[Array, "rows regressors"]], Float[Array, "rows features"]]
# A mesh shares each block's rows among its devices, and None is the default device.
Place = Mesh | Literal["host"] | None

# Kernels work through a block this many rows at a time, so that the features stay in cache.
BLOCK_ROWS = 1024
_LONG_BLOCK_ROWS = 16 * BLOCK_ROWS
_LONG_BLOCK_REGRESSORS = 256
_FEW_ROWS = 3 * _LONG_BLOCK_ROWS // 2


class Block(NamedTuple):
    """Scaled regressors and targets. Rows of weight zero hold zeros."""

    x: Float[Any, "rows regressors"]
    y: Float[Any, "rows targets"]
    weight: Float[Any, " rows"]


def block_rows(data: Data, table: Regressors) -> int:
    """The block size for these records. There are two, so that most lengths share a program."""
    long = len(data) > _FEW_ROWS and table.size <= _LONG_BLOCK_REGRESSORS
    return _LONG_BLOCK_ROWS if long else BLOCK_ROWS


def blocks(
    data: Data,
    table: Regressors,
    scaling: Scaling,
    outputs: Sequence[int] | None = None,
    size: int = BLOCK_ROWS,
) -> Iterator[Block]:
    """The one-step regression of the chosen outputs (default: all), `size` rows at a time.

    Records follow each other within a block. Regressors that reach none of these outputs are zero.
    Traced records come as one block.
    """
    targets = list(range(len(data.outputs)) if outputs is None else outputs)
    needed = list(range(table.size))
    if table.reaches is not None:
        needed = np.flatnonzero(table.reaches[targets].any(axis=0)).tolist()
    if array_module(data, scaling) is not np:
        yield _traced_block(data, table, scaling, targets, needed)
        return
    # Signals are stacked outputs first; a target is a tap at lag 0.
    lags = [*table.y.lag.tolist(), *table.u.lag.tolist()]
    channels = [*table.y.channel.tolist(), *(table.u.channel + len(data.outputs)).tolist()]
    taps = [(i, lags[i], channels[i]) for i in needed]
    taps += [(table.size + i, 0, channel) for i, channel in enumerate(targets)]
    reach = table.reach
    buffer, filled = np.zeros((table.size + len(targets), size)), 0
    for u, y in data.records:
        first = reach
        while first < len(y):
            count = min(size - filled, len(y) - first)
            rows = slice(first - reach, first + count)
            signals = np.concatenate([scaling.scale_y(y[rows]).T, scaling.scale_u(u[rows]).T])
            for place, lag, channel in taps:
                buffer[place, filled : filled + count] = signals[channel, reach - lag :][:count]
            first, filled = first + count, filled + count
            if filled == size:
                yield _as_block(buffer, filled, table.size)
                buffer, filled = np.zeros_like(buffer), 0
    if filled:
        yield _as_block(buffer, filled, table.size)


def complete_rows(
    data: Data, table: Regressors, scaling: Scaling
) -> tuple[Float[np.ndarray, "rows regressors"], Float[np.ndarray, "rows outputs"]]:
    """The rows of `blocks` that lack no sample, all at once. For bounded samples of the data."""
    kept = [np.hstack([x, y])[weight > 0] for x, y, weight in blocks(data, table, scaling)]
    rows = np.vstack([np.empty((0, table.size + len(data.outputs))), *kept])
    return rows[:, : table.size], rows[:, table.size :]


def place_for(data: Data, mesh: Mesh | None = None) -> Place:
    """Where to sum over these records. On few rows NumPy is done before a program has compiled."""
    plain = platform() == "cpu" and not (traced(data) or single_precision())
    return "host" if plain and mesh is None and len(data) <= _FEW_ROWS else mesh


def gram(
    design: Design, stream: Iterable[Block], place: Place = None, columns: Any = None
) -> tuple[Float[np.ndarray, "all all"], float]:
    """`ZᵀZ` for Z = [features, targets], and the total weight of the rows.

    With `columns`, only those rows of `ZᵀZ`, followed by its whole diagonal as one more row.
    """
    return fold(_add_products, (design, columns), stream, place)


def triangle(
    design: Design, stream: Iterable[Block], place: Place = None
) -> tuple[Float[np.ndarray, "all all"], float]:
    """The R of `gram`'s `RᵀR`, by QR, which does not square the condition number."""
    # The blocks are too small for more threads.
    with one_blas_thread():
        return fold(_extend_triangle, design, stream, place)


def solve_triangle(
    factor: Float[np.ndarray, "all all"], features: int, columns: Any
) -> Float[np.ndarray, "columns targets"]:
    """Coefficients of the chosen feature columns; of least norm if dependent, and 0 for -1."""
    xp, cutoff = array_module(factor), 50 * float(np.finfo(factor.dtype).eps)
    factor = factor.astype(float)
    matrix = xp.where(xp.asarray(columns)[None] >= 0, factor[:, columns], 0)
    norms = xp.linalg.norm(matrix, axis=0, keepdims=True)
    norms = xp.where(norms > 0, norms, 1)
    solve = unbatched(lambda a, b: xp.linalg.lstsq(a, b, rcond=cutoff)[0])
    return solve(matrix / norms, factor[:, features:]) / norms.T


def check_mesh(mesh: Any) -> None:
    if mesh is not None and not isinstance(mesh, Mesh):
        raise InputError(f"mesh is a jax.sharding.Mesh, not {type(mesh).__name__}")


def check_rows(rows: Any, parameters: int) -> None:
    if array_module(rows) is np and rows < parameters:
        raise InputError(f"too few rows: {rows:g} complete ones for {parameters} parameters")


def weighted_columns(design: Design, block: Block) -> Float[Array, "rows all"]:
    # Built a column at a time, which vectorises; the kernels' own transposes cancel this one.
    stacked = block.y.__array_namespace__().concatenate([design(block.x).T, block.y.T])
    return (stacked * block.weight[None, :] ** 0.5).T


def _as_block(buffer: np.ndarray, filled: int, regressors: int) -> Block:
    missing = np.isnan(buffer.sum(axis=0))
    if missing.any():
        buffer[:, missing] = 0
    weight = 1.0 - missing
    weight[filled:] = 0
    return Block(buffer[:regressors].T, buffer[regressors:].T, weight)


def _traced_block(
    data: Data, table: Regressors, scaling: Scaling, targets: list[int], needed: list[int]
) -> Block:
    parts, is_needed = [], np.isin(np.arange(table.size), needed)
    for u, y in data.records:
        u, y = scaling.scale_u(jnp.asarray(u)), scaling.scale_y(jnp.asarray(y))
        x = table.gather(u, y, np.arange(table.reach, len(y)))
        parts.append(jnp.hstack([jnp.where(is_needed[None], x, 0), y[table.reach :, targets]]))
    rows = jnp.vstack(parts)
    rows = pad_axis(rows, len(rows) + -len(rows) % min(BLOCK_ROWS, len(rows)), value=np.nan)
    complete = ~jnp.isnan(rows).any(axis=1)
    x, y = jnp.split(jnp.where(complete[:, None], rows, 0), [table.size], axis=1)
    return Block(x, y, complete.astype(float))


def _add_products(arguments: tuple[Design, Any], block: Block, total: Array | None) -> Array:
    design, columns = arguments
    z = weighted_columns(design, block).T
    if columns is None:
        products = z @ z.T
    else:
        products = z.__array_namespace__().vstack([z[columns] @ z.T, (z * z).sum(axis=1)])
    return products if total is None else total + products


def _extend_triangle(design: Design, block: Block, factor: Array | None) -> Array:
    columns = weighted_columns(design, block)
    xp = columns.__array_namespace__()
    factor = xp.zeros((columns.shape[1],) * 2, columns.dtype) if factor is None else factor
    return unbatched(lambda a: xp.linalg.qr(a, mode="r"))(xp.concatenate([factor, columns]))


@kernel
def _summarise(update: Any, design: Any, transposed: Block, mesh: Mesh | None) -> Array:
    """One block's result on each device, stacked."""

    def local(design: Any, transposed: Block) -> Array:
        rows = len(transposed.weight)
        size = BLOCK_ROWS if rows % BLOCK_ROWS == 0 else rows

        def step(index: Any, total: Array | None) -> Array:
            parts = (jax.lax.dynamic_slice_in_dim(a, index * size, size, -1).T for a in transposed)
            return update(design, Block(*parts), total)

        if size == rows:
            return step(0, None)[None]
        empty = jnp.zeros_like(jax.eval_shape(step, 0, None))
        return jax.lax.fori_loop(0, rows // size, step, empty)[None]

    if mesh is None:
        return local(design, transposed)
    by_rows = Block(PartitionSpec(None, "rows"), PartitionSpec(None, "rows"), PartitionSpec("rows"))
    return jax.shard_map(
        lambda design, part: jax.lax.all_gather(local(design, part), "rows", tiled=True),
        mesh=Mesh(mesh.devices.reshape(-1), ("rows",)),
        in_specs=(PartitionSpec(), by_rows),
        out_specs=PartitionSpec(),
        check_vma=False,
    )(design, transposed)


def fold(
    update: Any, design: Any, stream: Iterable[Block], place: Place
) -> tuple[np.ndarray, float]:
    """The sum over blocks of `update(design, block, total)`, and the total weight of the rows.

    `total` is None at the start. Blocks are summarised on the device and merged on the host, in
    float64, so rounding does not grow with the length of the records.
    """
    mesh = None if place == "host" else place
    check_mesh(mesh)

    def merged(total: np.ndarray | None, pending: Array) -> np.ndarray:
        xp = array_module(pending)
        parts = [*xp.asarray(pending, float), *([] if total is None else [total])]
        if len(parts) == 1:
            return parts[0]
        if update is _extend_triangle:
            return xp.linalg.qr(xp.concatenate(parts), mode="r")
        return functools.reduce(xp.add, parts)

    total, pending, weight = None, None, 0.0
    for block in stream:
        weight += block.weight.sum()
        if place == "host":
            with np.errstate(all="ignore"):
                own = Block(*(part.T.compress(block.weight > 0, -1).T for part in block))
                pending = update(design, own, None if pending is None else pending[0])[None]
            continue
        if mesh is not None:
            rows = -(-len(block.weight) // mesh.size) * mesh.size
            block = Block(*(pad_axis(part, rows) for part in block))
        # One block is in flight while the next is gathered, which bounds the memory.
        started = _summarise(update, design, Block(*(part.T for part in block)), mesh)
        total, pending = (total if pending is None else merged(total, pending)), started
    if pending is None or (array_module(weight) is np and weight == 0):
        raise InputError("too few rows: none has all of its lagged samples present")
    return array_module(pending).array(merged(total, pending), pending.dtype), weight
