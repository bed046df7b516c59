"""Greedy forward selection of centres."""

from collections.abc import Iterable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxsid.cells.rbf import RBF
from jaxsid.core.errors import InputError
from jaxsid.core.precision import bucket, host_generator, kernel, pad_axis, to_numpy
from jaxsid.fit.family import Family
from jaxsid.fit.networks import network_lags
from jaxsid.fit.rbf.problem import Problem
from jaxsid.fit.rbf.rows import Rows, likeliest_ridge
from jaxsid.fit.rbf.solvers import Ridge
from jaxsid.fit.scope import Scope
from jaxsid.model.info import Info
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.records.lags import Regressors
from jaxsid.solvers.forward import forward_select

_PATH_ROWS, _PATH_CANDIDATES = 8192, 256
_WIDTHS, _SIZES = (1.0, 2.0, 0.5), (4, 8, 16)


def greedy_order(problem: Problem, steps: int) -> Int[Array, " steps"]:
    """Candidates in the order that most reduces the ridge loss, then -1 if none is left."""
    count, penalty = len(problem.gram), problem.penalty
    spread = jnp.sqrt(jnp.where(problem.variances > 0, problem.variances, 1))
    return forward_select(
        lambda row: problem.gram[row] + jnp.where(jnp.arange(count) == row, penalty, 0),
        jnp.diagonal(problem.gram) + penalty,
        (problem.correlations / spread[:, None]).T,
        jnp.ones(count, bool),
        steps,
    ).order.astype(jnp.int32)


@kernel
def greedy_cells(
    problem: Problem, ridges: Float[Any, " ridges"], sizes: Int[Any, " sizes"], slots: int
) -> RBF:
    """The greedy network of each size under each ridge in turn, as one stack of cells."""

    def path(ridge: Array) -> RBF:
        own = problem._replace(ridge=ridge)
        order = greedy_order(own, slots)

        def network(size: Array) -> RBF:
            active = (jnp.arange(slots, dtype=size.dtype) < size) & (order >= 0)
            subset = own.subset(jnp.maximum(order, 0), active)
            return own.cell(subset.rows, active, *Ridge()(None, own, subset))

        return jax.vmap(network)(sizes)

    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), jax.vmap(path)(ridges))


def each_cell(cells: RBF, indices: Iterable[int]) -> list[RBF]:
    """Those cells of a stack. Left padded, networks of every size share one compiled program."""
    return [jax.tree.map(lambda leaf, index=index: leaf[index], cells) for index in indices]


def unpadded(padded: Any) -> RBF:
    """The cell without padding, and without a linear part that is all zero."""
    cell = padded.trimmed()[0]
    return cell if np.any(cell.linear) else eqx.tree_at(lambda c: c.linear, cell, None)


def check_shared_lags(table: Regressors) -> None:
    if table.reaches is not None:
        raise InputError(
            "an RBF network shares its centres among the outputs, so it takes the same lags for "
            "every output; give one order per channel, or fit each output on its own"
        )


def greedy_rbf_path(
    data: Data, table: Regressors, width: float, sizes: Sequence[int], key: Any = 0
) -> list[Model]:
    """A ridge model, with a linear part, for each number of centres in `sizes`.

    `width` is a multiple of the regressors' spread. A model has fewer centres than asked only if
    the data have too few distinct rows. Long records are sampled.
    """
    check_shared_lags(table)
    scaling, info = Scaling.of(data), Info.of(data)
    rows = Rows.of(data, table, scaling, _PATH_ROWS)
    centres = rows.candidates(max(_PATH_CANDIDATES, 2 * max(sizes)), host_generator(key))
    slots = min(bucket(max(sizes), 16), len(centres))
    # Axes of zeros change no distance, and let tables of like size share compiled programs.
    axes = bucket(table.size, 16)
    wide = Rows(pad_axis(rows.x, axes, axis=1), rows.y)
    widths = np.asarray(width * rows.spread())
    problem = wide.problem(pad_axis(centres, axes, axis=1), widths, True, len(rows.x))
    ridges = np.array([likeliest_ridge(problem, max(sizes))])
    cells = to_numpy(greedy_cells(problem, ridges, np.array(sizes), slots))
    cells = eqx.tree_at(
        lambda c: (c.centres, c.widths, c.linear), cells, replace_fn=lambda a: a[..., : table.size]
    )
    return [Model(unpadded(c), table, scaling, info) for c in each_cell(cells, range(len(sizes)))]


def _structures(scope: Scope) -> list[tuple[float, int]]:
    widths = _WIDTHS if scope.effort.wide else _WIDTHS[:1]
    shared = network_lags(scope).reaches is None
    return [(width, size) for size in _SIZES for width in widths if shared]


def _path(width: float, data: Data, scope: Scope) -> list[Model]:
    return greedy_rbf_path(scope.filled(data), network_lags(scope), width, _SIZES, scope.seed)


def _start(structure: tuple[float, int], data: Data, scope: Scope) -> Model:
    return scope.once(_path, structure[0], data)[_SIZES.index(structure[1])]


FAMILIES = (Family("rbf", _structures, _start, fitted=True),)
