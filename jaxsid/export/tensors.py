"""Arrays of any rank whose entries are CasADi expressions.

Known values stay NumPy arrays, and operations on them give NumPy arrays, so constants fold.
Integers and booleans are held as doubles.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxsid.core.errors import require

casadi: Any = require("casadi", "casadi")

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Symbolic:
    """An MX column, read as an array of `shape` in row-major order."""

    entries: Any
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)


Tensor = Symbolic | np.ndarray


def symbol(name: str, shape: Shape) -> Symbolic:
    return Symbolic(casadi.MX.sym(name, math.prod(shape)), shape)


def column(x: Tensor) -> Any:
    """The entries as an MX or DM column."""
    if isinstance(x, Symbolic):
        return x.entries
    return casadi.DM(x.astype(float).reshape(-1, 1)) if x.size else casadi.DM(0, 1)


def tensor(matrix: Any, shape: Shape) -> Tensor:
    """The entries of a CasADi matrix, column by column, as an array."""
    if math.prod(shape) == 0:
        return np.zeros(shape)
    entries = casadi.densify(casadi.vec(matrix))
    if isinstance(entries, casadi.DM):
        return entries.full().reshape(shape)
    return Symbolic(entries, shape)


def reshape(x: Tensor, shape: Shape) -> Tensor:
    return Symbolic(x.entries, shape) if isinstance(x, Symbolic) else x.reshape(shape)


def take(x: Tensor, positions: Tensor) -> Tensor:
    """The entries at the given flat positions, which must lie inside `x`."""
    if isinstance(positions, Symbolic):
        return tensor(casadi.MX(column(x)).nz[positions.entries], positions.shape)
    flat = positions.astype(int).ravel()
    if isinstance(x, np.ndarray) or flat.size == 0:
        return (x.ravel()[flat] if isinstance(x, np.ndarray) else flat).reshape(positions.shape)
    return tensor(x.entries.nz[flat.tolist()], positions.shape)


def rearrange(arrange: Callable[..., Any], *operands: Tensor) -> Any:
    """Apply a NumPy function that only moves entries about. It may return a list."""
    if all(isinstance(x, np.ndarray) for x in operands):
        results = arrange(*operands)
        return [*map(np.asarray, results)] if isinstance(results, list) else np.asarray(results)
    ends = np.cumsum([x.size for x in operands])
    pool = Symbolic(casadi.vertcat(*map(column, operands)), (int(ends[-1]),))
    numbered = (
        np.arange(end - x.size, end).reshape(x.shape) for x, end in zip(operands, ends, strict=True)
    )
    positions = rearrange(arrange, *numbered)
    if isinstance(positions, list):
        return [take(pool, part) for part in positions]
    return take(pool, positions)


def broadcast(x: Tensor, shape: Shape) -> Tensor:
    return x if x.shape == shape else rearrange(lambda a: np.broadcast_to(a, shape), x)


def elementwise(function: Callable[..., Any], *operands: Any) -> Tensor:
    """Apply a CasADi function to arrays and numbers, which broadcast."""
    tensors = [x if isinstance(x, Symbolic) else np.asarray(x) for x in operands]
    shape = np.broadcast_shapes(*(x.shape for x in tensors))
    if math.prod(shape) == 0:
        return np.zeros(shape)
    return tensor(
        function(*(column(x if x.size == 1 else broadcast(x, shape)) for x in tensors)), shape
    )


def choose(which: Tensor, *cases: Tensor) -> Tensor:
    """Entry by entry, the case that `which` names. A NaN in another case does not leak."""
    shape = np.broadcast_shapes(which.shape, *(case.shape for case in cases))
    cases = tuple(broadcast(case, shape) for case in cases)
    if isinstance(which, np.ndarray):
        index = np.broadcast_to(which.astype(int), shape)
        if index.size and index.min() == index.max():
            return cases[index.min()]
        return rearrange(lambda *parts: np.choose(index, parts), *cases)
    chosen = cases[0]
    for number, case in enumerate(cases[1:], 1):
        named = which if len(cases) == 2 else elementwise(casadi.eq, which, number)
        chosen = elementwise(casadi.if_else, broadcast(named, shape), case, chosen)
    return chosen


def grouped(x: Tensor, *groups: Sequence[int]) -> Tensor:
    """`x` with each group of axes merged into one."""
    shape = tuple(math.prod(x.shape[axis] for axis in group) for group in groups)
    order = [axis for group in groups for axis in group]
    return rearrange(lambda a: a.transpose(order).reshape(shape), x)


def other_axes(x: Tensor, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(len(x.shape)) if axis not in axes]


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """The product of two matrices."""
    (rows, inner), (_, columns) = left.shape, right.shape
    if left.size == 0 or right.size == 0:
        return np.zeros((rows, columns))
    # CasADi is column-major, so it sees the transposes.
    first = casadi.reshape(column(right), columns, inner)
    second = casadi.reshape(column(left), inner, rows)
    return tensor(casadi.mtimes(first, second), (rows, columns))


def total(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The sums over `axes`, as a column."""
    table = grouped(x, other_axes(x, axes), axes)
    return matmul(table, np.ones((table.shape[1], 1)))


def fold(combine: Callable[..., Any], x: Tensor, axes: Sequence[int], empty: float) -> Tensor:
    """Reduce over `axes` by halves, so that the code grows with the logarithm of their length."""
    table = grouped(x, axes, other_axes(x, axes))
    if table.shape[0] == 0:
        return np.full(table.shape[1], empty)
    while (count := table.shape[0]) > 1:
        first, second, odd = rearrange(lambda a, n=count // 2: np.split(a, [n, 2 * n]), table)
        table = rearrange(lambda *parts: np.vstack(parts), elementwise(combine, first, second), odd)
    return table


def accumulate(combine: Callable[..., Any], x: Tensor, axis: int, reverse: bool) -> Tensor:
    """The running reduction along an axis, by doubling the reach."""
    x = rearrange(lambda a: np.moveaxis(a, axis, 0)[:: -1 if reverse else 1], x)
    for reach in (2**power for power in range(max(x.shape[0] - 1, 0).bit_length())):
        done, earlier, later = rearrange(lambda a, n=reach: [a[:n], a[:-n], a[n:]], x)
        x = rearrange(lambda *p: np.concatenate(p), done, elementwise(combine, earlier, later))
    return rearrange(lambda a: np.moveaxis(a[:: -1 if reverse else 1], 0, axis), x)
