"""ARX models by least squares: one fit, and the family."""

import numpy as np
from jax.sharding import Mesh

from jaxsid.cells.linear import Linear
from jaxsid.cells.polynomial import Polynomial
from jaxsid.fit.checks import regressors_for
from jaxsid.fit.family import Family
from jaxsid.fit.gaps import fit_across_gaps
from jaxsid.fit.polynomial import Orders, in_shared_shape, orders_within
from jaxsid.fit.scope import Scope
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
    table = regressors_for(data, lags, warmup)
    return fit_across_gaps(lambda own: least_squares_arx(own, table, intercept, mesh), data, table)


def least_squares_arx(
    data: Data, table: Regressors, intercept: bool = True, mesh: Mesh | None = None
) -> Model:
    scaling, terms = Scaling.of(data, centre=intercept), candidate_terms(table.size, 1)
    outputs = len(data.outputs)
    used = np.column_stack([np.full(outputs, bool(intercept)), table.allowed(outputs)])
    regressions, values = [], []
    for rows in Rows.grouped(data, table, scaling, mesh):
        regression = Regression(rows, terms)
        subsets = [(output, np.flatnonzero(used[output])) for output in rows.outputs]
        check_rows(regression.count, max(len(columns) for _, columns in subsets))
        regressions += [regression] * len(subsets)
        values += regression.solve(subsets)
    xp = regressions[0].xp
    # A barred column takes the zero that leads the values.
    places = np.cumsum(used).reshape(used.shape) * used
    weights = xp.concatenate([xp.zeros(1), *values])[places]
    columns = np.where(used, np.arange(len(terms)), -1)
    variance = xp.stack([r.variance(j, columns[j], weights[j]) for j, r in enumerate(regressions)])
    info = Info.of(data, details={"innovation_variance": variance * scaling.y_scale**2})
    return Model(Linear(weights[:, 1:], weights[:, 0], bool(intercept)), table, scaling, info)


def _structures(scope: Scope) -> list[Orders]:
    most = scope.longest
    return orders_within(scope, [(1, 1), (2, 2), (3, 3), (4, 4), (6, 6), (0, most), (most, most)])


def _start(orders: Orders, data: Data, scope: Scope) -> Model:
    """As a polynomial, whose compiled programs it then shares."""
    model = least_squares_arx(scope.filled(data), scope.lags(*orders))
    cell = model.cell
    assert isinstance(cell, Linear)
    allowed = [np.flatnonzero(row) for row in model.regressors.allowed(len(cell.bias))]
    terms = [[(), *zip(own, strict=True)] for own in allowed]
    values = [[b, *w[own]] for b, w, own in zip(cell.bias, cell.weights, allowed, strict=True)]
    polynomial = Polynomial.of(terms, values, model.regressors.size)
    return in_shared_shape(model.replaced(cell=polynomial), scope)


def _as_arx(model: Model) -> Model:
    model = model.trimmed()
    cell = model.cell
    assert isinstance(cell, Polynomial)
    # The constant's index is -1, so it lands in the last column.
    table = np.zeros((len(cell.terms), model.regressors.size + 1))
    np.add.at(table, (np.arange(len(table))[:, None], cell.terms[..., 0]), cell.coefficients)
    return model.replaced(cell=Linear(table[:, :-1], table[:, -1]))


def _constant(_: None, data: Data, scope: Scope) -> Model:
    table, outputs = scope.lags(1, 1), len(data.outputs)
    nothing = table.keep(np.zeros(table.size, bool))._replace(reaches=None)
    return Model.for_data(Linear(np.zeros((outputs, 0)), np.zeros(outputs)), data, nothing)


FAMILIES = (Family("arx", _structures, _start, fitted=True, linear=True, finish=_as_arx),)
# Each output's mean, which every search must beat.
CONSTANT = Family(
    "constant", lambda scope: [None], _constant, fitted=True, linear=True, built_in=True
)
