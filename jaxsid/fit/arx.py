"""ARX models by least squares."""

import numpy as np
from jax.sharding import Mesh

from jaxsid.cells.linear import Linear
from jaxsid.fit.checks import regressors_for
from jaxsid.model.info import Info
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.records.lags import Lags, Regressors
from jaxsid.solvers.least_squares import check_rows
from jaxsid.solvers.regression import Regression, Rows
from jaxsid.solvers.terms import candidate_terms


def fit_arx(
    data: Data,
    lags: Lags,
    intercept: bool = True,
    warmup: int | None = None,
    *,
    mesh: Mesh | None = None,
) -> Model:
    """The linear model of least one-step error.

    Without an `intercept`, zero regressors predict exactly zero. `warmup` caps the history that
    the model may need. A `mesh` shares the rows among its devices.
    """
    return least_squares_arx(data, regressors_for(data, lags, warmup), intercept, mesh)


def least_squares_arx(
    data: Data, table: Regressors, intercept: bool = True, mesh: Mesh | None = None
) -> Model:
    scaling = Scaling.of(data, centre=intercept)
    terms = candidate_terms(table.size, 1)
    outputs = len(data.outputs)
    used = np.column_stack([np.full(outputs, bool(intercept)), table.allowed(outputs)])
    solution = np.zeros(used.shape)
    for rows in Rows.grouped(data, table, scaling, mesh):
        regression = Regression(rows, terms)
        subsets = [(output, np.flatnonzero(used[output]).tolist()) for output in rows.outputs]
        check_rows(regression.count, max(len(columns) for _, columns in subsets))
        for (output, columns), values in zip(subsets, regression.solve(subsets), strict=True):
            solution[output, columns] = values
    cell = Linear(solution[:, 1:], solution[:, 0], bool(intercept))
    return Model(cell, table, scaling, Info.of(data))
