"""Perceptrons for the search."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool

from jaxsid.cells.linear import Linear
from jaxsid.cells.mlp import MLP, Layer
from jaxsid.fit.arx import least_squares_arx
from jaxsid.fit.family import Family
from jaxsid.fit.networks import random_layer
from jaxsid.fit.scope import Scope
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.records.lags import Regressors

UNITS = 8


def kinks(start: int, units: int) -> Bool[np.ndarray, " units"]:
    """Starts take turns to have a kink in every other unit, in all, and in none."""
    return np.resize([[False, True], [True], [False]][start % 3], units)


def affordable_units(scope: Scope, size: Callable[[int], int], most: int = UNITS) -> int:
    """The most units whose model's `size` is within the user's limit."""
    return next((units for units in range(most, 1, -1) if size(units) <= scope.most_parameters), 1)


def network_lags(scope: Scope) -> Regressors:
    order = min(scope.longest, 4 if len(scope.delays) + len(scope.data.outputs) <= 3 else 2)
    return scope.given or scope.lags(order, order)


def _start(start: int, data: Data, scope: Scope) -> Model:
    """The ARX model, beside units whose output weights are zero."""
    table, outputs = network_lags(scope), len(data.outputs)
    units = affordable_units(scope, lambda h: (h + outputs) * (table.size + 1) + h * outputs)
    arx = least_squares_arx(data, table)
    assert isinstance(arx.cell, Linear)
    layer = random_layer(table.size, units, scope.generator(1, start))
    readout = Layer(np.zeros((outputs, units)), arx.cell.bias)
    return arx.replaced(cell=MLP((layer,), readout, arx.cell.weights, kinks(start, units)))


FAMILIES = (Family("mlp", lambda scope: range(scope.effort.starts), _start),)
