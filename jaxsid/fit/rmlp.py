"""Recurrent perceptrons for the search."""

from jaxsid.fit.family import Family
from jaxsid.fit.mlp import affordable_units
from jaxsid.fit.networks import random_rmlp
from jaxsid.fit.scope import Scope
from jaxsid.model.single import Model
from jaxsid.records.data import Data


def _start(start: int, data: Data, scope: Scope) -> Model:
    table, outputs = scope.lags(1, 2, early=True), len(data.outputs)
    units = affordable_units(scope, lambda h: h * (table.size + 1 + h + outputs) + outputs)
    cell = random_rmlp(table.size, units, outputs, scope.generator(2, start))
    return Model.for_data(cell, data, table)


FAMILIES = (Family("rmlp", lambda scope: range(scope.effort.starts), _start),)
