"""ARX models for the search. They are searched as polynomials, whose programs they then share."""

import numpy as np

from jaxsid.cells.linear import Linear
from jaxsid.cells.polynomial import Polynomial
from jaxsid.fit.arx import least_squares_arx
from jaxsid.fit.family import Family
from jaxsid.fit.polynomial_family import Orders, in_shared_shape, orders_within
from jaxsid.fit.scope import Scope
from jaxsid.model.single import Model
from jaxsid.records.data import Data


def _structures(scope: Scope) -> list[Orders]:
    most = scope.longest
    return orders_within(scope, [(1, 1), (2, 2), (3, 3), (4, 4), (6, 6), (0, most), (most, most)])


def _start(orders: Orders, data: Data, scope: Scope) -> Model:
    model = least_squares_arx(data, scope.lags(*orders))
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
CONSTANT = Family("constant", lambda scope: [None], _constant, fitted=True, linear=True)
