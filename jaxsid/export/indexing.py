"""JAX's gather and scatter, for indices that are known or are computed at run time."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax

from jaxsid.core.errors import InputError
from jaxsid.export.tensors import (
    Shape,
    Symbolic,
    Tensor,
    casadi,
    choose,
    column,
    elementwise,
    rearrange,
    take,
    tensor,
)

_DROP = lax.GatherScatterMode.FILL_OR_DROP


def gather(
    x: Tensor,
    indices: Tensor,
    *,
    dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: Shape,
    mode: Any,
    fill_value: Any,
    **_: Any,
) -> Tensor:
    positions, inside = _positions(x.shape, indices, dimension_numbers, slice_sizes)
    taken = take(x, positions)
    return choose(inside, np.asarray(fill_value), taken) if mode == _DROP else taken


def dynamic_slice(x: Tensor, *starts: Tensor, slice_sizes: Shape, **_: Any) -> Tensor:
    axes = tuple(range(len(x.shape)))
    indices = rearrange(lambda *parts: np.array(parts), *starts)
    numbers = lax.GatherDimensionNumbers(axes, (), axes)
    return take(x, _positions(x.shape, indices, numbers, slice_sizes)[0])


def dynamic_update_slice(x: Tensor, update: Tensor, *starts: Tensor, **_: Any) -> Tensor:
    source, inside = np.zeros(x.shape), np.ones(x.shape)
    for start, size, length, place in zip(
        starts, update.shape, x.shape, np.indices(x.shape), strict=True
    ):
        offset = elementwise(operator.sub, place, _clamped(start, length - size))
        within = _clamped(offset, size - 1)
        inside = elementwise(lambda so_far, a, b: so_far * (a == b), inside, offset, within)
        source = elementwise(lambda so_far, n, a: so_far * n + a, source, size, within)
    return choose(inside, x, take(update, source))


def scatter(
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    dimension_numbers: lax.ScatterDimensionNumbers,
    mode: Any,
    add: bool = False,
    **_: Any,
) -> Tensor:
    """`x.at[...].set` or `.add`. It writes where the matching gather would read."""
    if isinstance(indices, Symbolic):
        raise InputError("cannot export JAX's 'scatter' at indices that depend on the signals")
    numbers = lax.GatherDimensionNumbers(*map(tuple, dimension_numbers))
    sizes = np.ones(len(x.shape), int)
    sizes[_window_axes(x.shape, numbers)] = [updates.shape[a] for a in numbers.offset_dims]
    found = _positions(x.shape, indices, numbers, tuple(sizes))
    positions, inside = (np.asarray(part).ravel() for part in found)
    sources = np.flatnonzero(inside if mode == _DROP else np.ones(updates.size))
    targets = positions[sources].astype(int)
    if add:
        ones = casadi.DM.ones(len(sources))
        sums = casadi.DM.triplet(targets.tolist(), sources.tolist(), ones, x.size, updates.size)
        return tensor(column(x) + casadi.mtimes(sums, column(updates)), x.shape)

    def written(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        result = old.flatten()
        result[targets] = new.ravel()[sources]
        return result.reshape(old.shape)

    return rearrange(written, x, updates)


def _positions(
    shape: Shape, indices: Tensor, numbers: lax.GatherDimensionNumbers, sizes: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """The flat position that each entry of a gather reads, and whether it needed no clamping."""
    batch, windows = indices.shape[:-1], _window_axes(shape, numbers)
    strides = [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    first, inside = np.zeros(batch), np.ones(batch)
    for axis, along in zip(
        numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True
    ):
        first = first + strides[axis] * np.indices(batch)[along]
    for place, axis in enumerate(numbers.start_index_map):
        wanted = rearrange(lambda a, place=place: a[..., place], indices)
        start = _clamped(wanted, shape[axis] - sizes[axis])
        first = elementwise(lambda so_far, n, a: so_far + n * a, first, strides[axis], start)
        inside = elementwise(lambda so_far, a, b: so_far * (a == b), inside, wanted, start)
    offsets = np.zeros([sizes[axis] for axis in windows])
    for axis, place in zip(windows, np.indices(offsets.shape), strict=True):
        offsets += strides[axis] * place

    def spread(per_index: np.ndarray) -> np.ndarray:
        return np.expand_dims(per_index, numbers.offset_dims)

    rank = len(batch) + len(windows)
    offsets = np.expand_dims(offsets, [a for a in range(rank) if a not in numbers.offset_dims])
    positions = elementwise(operator.add, rearrange(spread, first), offsets)
    return positions, rearrange(lambda a: np.broadcast_to(spread(a), positions.shape), inside)


def _window_axes(shape: Shape, numbers: lax.GatherDimensionNumbers) -> list[int]:
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    return [axis for axis in range(len(shape)) if axis not in dropped]


def _clamped(index: Tensor, last: int) -> Tensor:
    """`fmax` drops a NaN, so the generated code never reads outside an array."""
    return elementwise(lambda i: casadi.fmin(casadi.fmax(i, 0), int(last)), index)
