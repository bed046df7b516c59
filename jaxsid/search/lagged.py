"""Candidates on windows of past samples: ARX, polynomial, RBF, MLP and RMLP.

Compiling costs more than fitting, so ARX and polynomial candidates are all written as polynomials
over one table and share their programs. Each becomes its own family again when it is chosen.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from jaxsid.cells.linear import Linear
from jaxsid.cells.mlp import MLP, Layer
from jaxsid.cells.polynomial import Polynomial
from jaxsid.core.precision import bucket, pad_axis
from jaxsid.fit.arx import least_squares_arx
from jaxsid.fit.networks import random_layer, random_rmlp
from jaxsid.fit.polynomial import polynomial_path
from jaxsid.fit.rbf.greedy import greedy_rbf_path
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.records.lags import Regressors
from jaxsid.search.entries import Kind, is_linear_polynomial
from jaxsid.search.setting import Setting

_HIGHEST_DEGREE, _UNITS = 5, 8
_MOST_TERMS = {False: 400, True: 2100}


class Recipe(NamedTuple):
    """One fit that gives a model under each of `names`."""

    kind: Kind
    names: Sequence[str]
    fit: Callable[[Data], Sequence[Model]]
    as_family: Callable[[Model], Model] = Model.trimmed
    form: str = ""
    favoured: bool = False


def constant_recipe(setting: Setting) -> Recipe:
    outputs = len(setting.data.outputs)
    cell = Linear(np.zeros((outputs, 0)), np.zeros(outputs))
    table = setting.table(1, 1)
    nothing = table.keep(np.zeros(table.size, bool))._replace(reaches=None)
    return Recipe("constant", ["constant"], lambda data: [Model.for_data(cell, data, nothing)])


def arx_recipes(setting: Setting) -> Iterator[Recipe]:
    orders = [(1, 1), (2, 2), (3, 3), (4, 4), (6, 6), (0, setting.longest), (setting.longest,) * 2]
    for name, table in _tables(setting, orders):

        def fit(data: Data, table: Regressors = table) -> list[Model]:
            return [_shared(_as_polynomial(least_squares_arx(data, table)), setting)]

        yield Recipe("arx", [f"arx {name}"], fit, _as_arx)


def polynomial_recipes(setting: Setting) -> Iterator[Recipe]:
    wide, rows = setting.effort.wide, len(setting.data)
    sizes = [size for size in (3, 5, 8, 12, 18, 25, 32) if size <= max(rows // 12, 3)]
    sizes = sizes if wide else sizes[1::2] or sizes
    orders = [(2, 2), (3, 3), (5, 5)] + [(1, 1), (setting.longest,) * 2] * wide
    for name, table in _tables(setting, orders):
        degrees = [
            d for d in (2, 3, _HIGHEST_DEGREE) if math.comb(table.size + d, d) <= _MOST_TERMS[wide]
        ]
        for degree in (
            [d for d in degrees if d < 5 or table.size < 6]
            if wide
            else [d for d in degrees if d < 5][-1:]
        ):

            def fit(data: Data, table: Regressors = table, degree: int = degree) -> list[Model]:
                return [_shared(m, setting) for m in polynomial_path(data, table, degree, sizes)]

            names = [f"polynomial {name} degree {degree} terms {size}" for size in sizes]
            yield Recipe(
                "polynomial",
                names,
                fit,
                _linear_as_arx if "arx" in setting.families else Model.trimmed,
            )


def rbf_recipes(setting: Setting) -> Iterator[Recipe]:
    table, sizes = _network_table(setting), (4, 8, 16)
    for width in (1.0, 2.0, 0.5)[: 1 + 2 * setting.effort.wide] * (table.reaches is None):
        fit = functools.partial(
            greedy_rbf_path, table=table, width=width, sizes=sizes, key=setting.seed
        )
        yield Recipe("rbf", [f"rbf width {width} centres {size}" for size in sizes], fit)


def mlp_recipes(setting: Setting) -> Iterator[Recipe]:
    """Networks that start as the ARX model, with their output weights at zero."""
    table, outputs = _network_table(setting), len(setting.data.outputs)
    units = _affordable_units(setting, lambda h: (h + outputs) * (table.size + 1) + h * outputs)
    for start in range(setting.effort.starts):
        layer = random_layer(table.size, units, setting.generator(1, start))

        def fit(data: Data, layer: Layer = layer, start: int = start) -> list[Model]:
            arx = least_squares_arx(data, table)
            assert isinstance(arx.cell, Linear)
            readout = Layer(np.zeros((outputs, units)), arx.cell.bias)
            cell = MLP((layer,), readout, arx.cell.weights, kinks(start, units))
            return [arx.replaced(cell=cell)]

        yield Recipe("mlp", [f"mlp {start}"], fit)


def rmlp_recipes(setting: Setting) -> Iterator[Recipe]:
    table, outputs = setting.table(1, 2, early=True), len(setting.data.outputs)
    units = _affordable_units(setting, lambda h: h * (table.size + 1 + h + outputs) + outputs)
    starts = setting.effort.starts if len(setting.families) == 1 else setting.effort.starts // 3
    for start in range(starts * (table.reaches is None)):
        cell = random_rmlp(table.size, units, outputs, setting.generator(2, start))
        yield Recipe(
            "rmlp", [f"rmlp {start}"], lambda data, cell=cell: [Model.for_data(cell, data, table)]
        )


def kinks(start: int, units: int) -> Bool[np.ndarray, " units"]:
    """Starts take turns to have a kink in every other unit, in all, and in none."""
    return np.resize([[False, True], [True], [False]][start % 3], units)


def _affordable_units(setting: Setting, size: Callable[[int], int]) -> int:
    return next((h for h in range(_UNITS, 1, -1) if size(h) <= setting.most_parameters), 1)


def _network_table(setting: Setting) -> Regressors:
    order = min(setting.longest, 4 if len(setting.delays) + len(setting.data.outputs) <= 3 else 2)
    return setting.lags or setting.table(order, order)


def _tables(setting: Setting, orders: Sequence[tuple[int, int]]) -> list[tuple[str, Regressors]]:
    """The distinct tables of these orders. The longer ones also look before the delay found."""
    found = {}
    for na, nb in orders:
        table = setting.table(min(na, setting.longest), min(nb, setting.longest), early=nb >= 5)
        if 0 < table.size <= max(len(setting.data) // 4, 2):
            found.setdefault(tuple(table.names(setting.data.channels)), (f"lags {na},{nb}", table))
    return list(found.values())


def _shared(model: Model, setting: Setting) -> Model:
    """The same polynomial over the search's widest table, padded to a common shape."""
    cell, channels = model.cell, setting.data.channels
    assert isinstance(cell, Polynomial)
    widest = setting.table(setting.longest, max(setting.longest, 7), early=True)
    names = widest.names(channels)
    places = np.array([*map(names.index, model.regressors.names(channels)), -1], np.int32)
    size = bucket(cell.terms.shape[1], 32)
    terms = pad_axis(pad_axis(places[cell.terms], _HIGHEST_DEGREE, 2, -1), size, 1, -1)
    coefficients, active = (pad_axis(part, size, 1) for part in (cell.coefficients, cell.active))
    cell = replace(
        cell, terms=terms, coefficients=coefficients, active=active, regressor_count=widest.size
    )
    return Model(cell, widest, model.scaling, model.info)


def _as_polynomial(model: Model) -> Model:
    cell = model.cell
    assert isinstance(cell, Linear)
    allowed = [np.flatnonzero(row) for row in model.regressors.allowed(len(cell.bias))]
    terms = [[(), *zip(own, strict=True)] for own in allowed]
    values = [[b, *w[own]] for b, w, own in zip(cell.bias, cell.weights, allowed, strict=True)]
    return model.replaced(cell=Polynomial.of(terms, values, model.regressors.size))


def _as_arx(model: Model) -> Model:
    model = model.trimmed()
    cell = model.cell
    assert isinstance(cell, Polynomial)
    # The constant's index is -1, so it lands in the last column.
    table = np.zeros((len(cell.terms), model.regressors.size + 1))
    np.add.at(table, (np.arange(len(table))[:, None], cell.terms[..., 0]), cell.coefficients)
    return model.replaced(cell=Linear(table[:, :-1], table[:, -1]))


def _linear_as_arx(model: Model) -> Model:
    linear = is_linear_polynomial(model) and len(model.outputs) == 1
    return _as_arx(model) if linear else model.trimmed()
