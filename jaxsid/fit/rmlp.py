"""Recurrent perceptrons: a start for `train`, and the family."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsid.cells.rmlp import RMLP
from jaxsid.fit.checks import regressors_for
from jaxsid.fit.family import Family
from jaxsid.fit.networks import (
    affordable_units,
    generator_of,
    random_layer,
    random_layers,
    with_settling,
)
from jaxsid.fit.scope import Scope
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.records.lags import Lags


def rmlp(
    data: Data, lags: Lags | None = None, hidden: int | Sequence[int] = (5, 3), key: Any = 0
) -> Model:
    """A recurrent perceptron. By default it sees u(t) alone; with `na` it feeds outputs back."""
    table = regressors_for(data, lags or Lags(na=int(not data.inputs), nb=1, nk=0))
    cell = random_rmlp(table.size, hidden, len(data.outputs), generator_of(key))
    return with_settling(Model.for_data(cell, data, table), data)


def random_rmlp(
    inputs: int, hidden: int | Sequence[int], outputs: int, generator: np.random.Generator
) -> RMLP:
    layers, readout = random_layers(inputs, hidden, outputs, generator)
    sizes = [len(layer.bias) for layer in layers]
    links = tuple(0.5 * random_layer(size, size, generator).weights for size in sizes)
    return RMLP(layers, links, readout)


def _start(start: int, data: Data, scope: Scope) -> Model:
    table, outputs = scope.lags(1, 2, early=True), len(data.outputs)
    units = affordable_units(scope, lambda h: h * (table.size + 1 + h + outputs) + outputs)
    cell = random_rmlp(table.size, units, outputs, scope.generator(2, start))
    return Model.for_data(cell, data, table)


FAMILIES = (Family("rmlp", lambda scope: range(scope.effort.starts), _start),)
