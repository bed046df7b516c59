"""Greedy forward selection of centres."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

from jaxsid.cells.linear import determinant_roots
from jaxsid.cells.rbf import RBF
from jaxsid.core.errors import InputError
from jaxsid.core.precision import array_module, host_generator
from jaxsid.fit.family import Family
from jaxsid.fit.networks import network_lags
from jaxsid.fit.rbf.problem import Problem, make_problem
from jaxsid.fit.rbf.rows import Rows, likeliest_ridge
from jaxsid.fit.rbf.solvers import ridge_cells
from jaxsid.fit.scope import Scope
from jaxsid.model.info import Info
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.records.lags import Regressors, Taps
from jaxsid.solvers.forward import forward_select

PATH_ROWS, _PATH_CANDIDATES = 8192, 256
_WIDTHS, _SIZES = (1.0, 2.0, 0.5), (4, 8, 16)


def greedy_masks(problem: Problem, steps: int) -> Bool[Any, "sizes candidates"]:
    """The greedy network of each size from 0 to `steps`, by what most reduces the ridge loss."""
    xp, count = array_module(problem), len(problem.gram)
    spread = xp.sqrt(xp.where(problem.variances > 0, problem.variances, 1))
    gram = problem.gram + problem.penalty * xp.eye(count, dtype=problem.gram.dtype)
    order = forward_select(gram, (problem.correlations / spread[:, None]).T, steps)
    picked = order[:, None] == xp.arange(count, dtype=order.dtype)[None, :]
    step = xp.where(picked.any(axis=0), picked.argmax(axis=0), steps)
    return step[None, :] < xp.arange(steps + 1)[:, None]


def greedy_cells(problem: Problem, ridges: Sequence[float], sizes: Sequence[int]) -> RBF:
    """The stack of greedy networks of each ridge and size. The middle ridge picks the centres."""
    problems = [problem._replace(ridge=np.asarray(ridge, float)) for ridge in ridges]
    slots = min(max(*sizes, 1), len(problem.centres))
    masks = greedy_masks(problems[len(ridges) // 2], slots)[np.minimum(sizes, slots)]
    stacks = (ridge_cells(each, masks, slots) for each in problems)
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *stacks)


def cell_at(cells: RBF, index: int) -> RBF:
    """One cell of a stack, without padding, and without a linear part that is all zero."""
    (centres, widths, weights, bias, linear, kept), structure = jax.tree.flatten(cells)
    kept, linear = kept[index], linear[index] if linear[index].any() else None
    parts = centres[index, kept], widths[index, kept], weights[index][:, kept], bias[index]
    # Ten times quicker than the constructor, which counts with hundreds of networks.
    return structure.unflatten([*parts, linear, kept[kept]])


def largest_poles(cells: Any, taps: Taps) -> np.ndarray:
    """The radius of the largest pole of each stacked network's linear part."""
    count, outputs = cells.bias.shape
    polynomials = np.zeros((count, outputs, outputs, taps.reach + 1))
    polynomials[..., 0] = np.eye(outputs)
    for place, (channel, lag) in enumerate(zip(taps.channel, taps.lag, strict=True)):
        polynomials[..., channel, lag] -= np.nan_to_num(cells.linear[..., place])
    return np.array([abs(determinant_roots(each)).max(initial=0) for each in polynomials])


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
    rows = Rows.of(data, table, scaling, PATH_ROWS)
    centres = rows.candidates(max(_PATH_CANDIDATES, 2 * max(sizes)), host_generator(key))
    problem = make_problem(*rows, centres, width * rows.spread())
    cells = greedy_cells(problem, [likeliest_ridge(problem, max(sizes))], sizes)
    return [Model(cell_at(cells, index), table, scaling, info) for index in range(len(sizes))]


def _structures(scope: Scope) -> list[tuple[float, int]]:
    widths = _WIDTHS if scope.effort.wide else _WIDTHS[:1]
    shared = network_lags(scope).reaches is None
    return [(width, size) for size in _SIZES for width in widths if shared]


def _path(width: float, data: Data, scope: Scope) -> list[Model]:
    return greedy_rbf_path(scope.filled(data), network_lags(scope), width, _SIZES, scope.seed)


def _start(structure: tuple[float, int], data: Data, scope: Scope) -> Model:
    return scope.once(_path, structure[0], data)[_SIZES.index(structure[1])]


FAMILIES = (Family("rbf", _structures, _start, fitted=True),)
