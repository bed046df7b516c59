"""Perceptrons: a start for `train`, and the family."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxsid.cells.linear import Linear
from jaxsid.cells.mlp import MLP, Layer
from jaxsid.fit.arx import least_squares_arx
from jaxsid.fit.checks import regressors_for
from jaxsid.fit.family import Family
from jaxsid.fit.networks import (
    affordable_units,
    generator_of,
    kinks,
    network_lags,
    random_layer,
    random_layers,
)
from jaxsid.fit.scope import Scope
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.records.lags import Lags

# Units that start in their linear range bend as the records ask, and so stall less often.
_NEARLY_LINEAR = 0.5


def mlp(data: Data, lags: Lags, hidden: int | Sequence[int] = (8,), key: Any = 0) -> Model:
    """A perceptron with a tanh layer of each size in `hidden`, and a linear output."""
    table = regressors_for(data, lags)
    layers, readout = random_layers(table.size, hidden, len(data.outputs), generator_of(key))
    cell = jax.tree.map(lambda leaf: _NEARLY_LINEAR * leaf, MLP(layers, readout))
    return Model.for_data(cell, data, table)


def _start(start: int, data: Data, scope: Scope) -> Model:
    """The ARX model, beside units whose output weights are zero."""
    table, outputs = network_lags(scope), len(data.outputs)
    units = affordable_units(scope, lambda h: (h + outputs) * (table.size + 1) + h * outputs)
    arx = least_squares_arx(scope.filled(data), table)
    assert isinstance(arx.cell, Linear)
    layer = random_layer(table.size, units, scope.generator(1, start))
    readout = Layer(np.zeros((outputs, units)), arx.cell.bias)
    return arx.replaced(cell=MLP((layer,), readout, arx.cell.weights, kinks(start, units)))


FAMILIES = (Family("mlp", lambda scope: range(scope.effort.starts), _start),)
