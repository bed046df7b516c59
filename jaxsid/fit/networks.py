"""What the networks' starts share: their sizes, their lags and random layers."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

from jaxsid.cells.base import Cell
from jaxsid.cells.mlp import Layer
from jaxsid.core import limits
from jaxsid.core.errors import check_count
from jaxsid.core.precision import array_module, as_key, host_generator
from jaxsid.fit.scope import Scope
from jaxsid.model.single import Model
from jaxsid.model.warmup import SETTLING_ROWS
from jaxsid.records.data import Data
from jaxsid.records.lags import Regressors

# The default warm-up of a hidden state, in samples.
# Small output weights start a recurrent network near a stable, constant model.
_READOUT_SIZE = 0.1
UNITS = 8


def random_layer(inputs: int, units: int, generator: np.random.Generator) -> Layer:
    weights = generator.normal(size=(units, inputs)) / inputs**0.5
    return Layer(weights, generator.uniform(-1, 1, units))


def random_layers(
    inputs: int, hidden: int | Sequence[int], outputs: int, generator: np.random.Generator
) -> tuple[tuple[Layer, ...], Layer]:
    """The hidden layers and the readout."""
    sizes = list(hidden) if isinstance(hidden, Sequence) else [hidden]
    check_sizes(sizes or [0], "hidden", least=1)
    pairs = list(itertools.pairwise([inputs, *sizes, outputs]))
    limits.check("layers", len(sizes))
    limits.check("weights", sum(int(a) * int(b) for a, b in pairs), "use fewer or smaller layers")
    *layers, last = (random_layer(*pair, generator) for pair in pairs)
    return tuple(layers), Layer(_READOUT_SIZE * last.weights, np.zeros(outputs))


class _TracedGenerator:
    """The draws that networks take from a NumPy generator, for a key that is being traced."""

    def __init__(self, key: Any) -> None:
        self._keys = (jax.random.fold_in(as_key(key), index) for index in itertools.count())

    def normal(self, size: tuple[int, ...]) -> jax.Array:
        return jax.random.normal(next(self._keys), size)

    def uniform(self, low: float, high: float, size: int) -> jax.Array:
        return jax.random.uniform(next(self._keys), (size,), minval=low, maxval=high)


def generator_of(key: Any) -> Any:
    return host_generator(key) if array_module(key) is np else _TracedGenerator(key)


def with_settling(model: Model, data: Data) -> Model:
    shortest = min(len(record.y) for record in data.records)
    return model.with_info(warmup=model.reach + min(SETTLING_ROWS, shortest // 4))


def check_sizes(sizes: Sequence[Any], name: str, least: int) -> None:
    for size in sizes:
        limits.check("units or states", check_count(size, name, least))


def kinks(start: int, units: int) -> Bool[np.ndarray, " units"]:
    """Starts take turns to have a kink in every other unit, in all, and in none."""
    return np.resize([[False, True], [True], [False]][start % 3], units)


def usual_stiffness(cell: Cell) -> Any:
    """`Cell.decayed` as whole arrays of ones and zeros, for a family to change in place."""
    return jax.tree.map(lambda mask, leaf: mask * np.ones(leaf.shape), cell.decayed(), cell)


def affordable_units(scope: Scope, size: Callable[[int], int], most: int = UNITS) -> int:
    """The most units whose model's `size` is within the user's limit."""
    return next((units for units in range(most, 1, -1) if size(units) <= scope.most_parameters), 1)


def network_lags(scope: Scope) -> Regressors:
    order = min(scope.longest, 4 if len(scope.delays) + len(scope.data.outputs) <= 3 else 2)
    return scope.given or scope.lags(order, order)
