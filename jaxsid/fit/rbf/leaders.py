"""The families that the leading networks of a search become, so that they can be trained on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import equinox as eqx
import numpy as np

from jaxsid.cells.rbf import RBF
from jaxsid.fit.family import Family
from jaxsid.fit.networks import network_lags, usual_stiffness
from jaxsid.fit.rbf.greedy import FAMILIES, PATH_ROWS, cell_at, greedy_rbf_path
from jaxsid.fit.rbf.problem import make_problem
from jaxsid.fit.rbf.rows import Rows
from jaxsid.fit.rbf.solvers import ridge_cells
from jaxsid.fit.scope import Scope
from jaxsid.model.single import Model
from jaxsid.records.data import Data

# The best network of up to each size moves its centres and widths. Larger ones have too many.
_MOVING_SIZES = 8, 16
_BLANK_WIDTHS = 1.0, 0.5


def leading_families(
    ranked: Sequence[Model], frame: Model, most: int, rivals: bool
) -> list[Family]:
    """For networks that are `ranked` best first, and the `frame` that they share without centres.

    With `rivals`, networks of up to `most` centres on few lags join them. A one-step fit takes many
    lags to average noise away, which one that is trained in free run has no need of.
    """
    cells: list[Any] = [model.cell for model in ranked]
    small = (next((c for c in cells if 0 < c.centre_count <= n), None) for n in _MOVING_SIZES)
    leaders: dict[int, Any] = {c.centre_count: c for c in (*small, cells[0]) if c} | {0: frame.cell}
    table, scaling, moving = frame.regressors, frame.scaling, min(most, _MOVING_SIZES[-1])

    def leader(size: int, data: Data, scope: Scope) -> Model:
        cell, rows = leaders[size], Rows.of(scope.filled(data), table, scaling, PATH_ROWS)
        centres, widths = (cell.centres, cell.widths[:1]) if size else (rows.x[:1], 1.0)
        options = {"ridge": frame.info.details["ridge"], "linear": cell.linear is not None}
        problem = make_problem(*rows, centres, widths, **options)
        fitted = ridge_cells(problem, np.full((1, len(centres)), size > 0), len(centres))
        return frame.replaced(cell=cell_at(fitted, 0).adapting(0 < size <= moving))

    def blank(width: float, data: Data, scope: Scope) -> Model:
        """The linear model, beside Gaussians whose weights are zero."""
        lags, sizes = network_lags(scope), (0, moving)
        path: Any = greedy_rbf_path(scope.filled(data), lags, width, sizes, scope.seed)
        affine, cell = (model.cell for model in path)
        cell = replace(cell, weights=0 * cell.weights, bias=affine.bias, linear=affine.linear)
        return path[1].replaced(cell=cell.adapting())

    def within_limit(scope: Scope) -> list[Any]:
        structures: Any = greedy.structures(scope)
        return [(width, size) for width, size in structures if size <= most]

    (greedy,) = FAMILIES
    options: Any = {"stiffness": _stiffness, "built_in": True}
    families = [
        Family("affine", lambda _: [0], leader, fitted=True, linear=True, **options),
        Family("leader", lambda _: filter(None, leaders), leader, fitted=True, **options),
        Family("greedy", within_limit, greedy.start, fitted=True, **options),
        Family("blank", lambda _: _BLANK_WIDTHS, blank, **options),
    ]
    return families if rivals else families[:2]


def _stiffness(cell: RBF) -> Any:
    """A centre or a width moves in units of the width, and the less the larger its weight is."""
    pulls = (1 + (cell.weights**2).sum(axis=0))[:, None] / cell.widths**2
    marks = eqx.tree_at(lambda c: (c.centres, c.widths), usual_stiffness(cell), (pulls, pulls))
    return marks if cell.linear is None else eqx.tree_at(lambda c: c.linear, marks, np.ones(()))
