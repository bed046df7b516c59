"""Untrained networks, sized and scaled for given records, for `train` to start from."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

from jaxsid.cells.mlp import MLP, Layer
from jaxsid.cells.rmlp import RMLP
from jaxsid.cells.state_space import StateSpace
from jaxsid.core import limits
from jaxsid.core.errors import InputError, check_count
from jaxsid.core.precision import array_module, as_key, host_generator, traced
from jaxsid.fit.checks import regressors_for
from jaxsid.model.info import Info
from jaxsid.model.scaling import Scaling
from jaxsid.model.scores import score
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.records.lags import Lags, Regressors, Taps
from jaxsid.solvers.imputation import imputed, is_sparse
from jaxsid.solvers.subspace import depths, subspace

# The default warm-up of a hidden state, in samples.
_SETTLING = 20
# Small output weights start a recurrent network near a stable, constant model.
_READOUT_SIZE = 0.1


def mlp(data: Data, lags: Lags, hidden: int | Sequence[int] = (8,), key: Any = 0) -> Model:
    """A perceptron with a tanh layer of each size in `hidden`, and a linear output."""
    table = regressors_for(data, lags)
    layers, readout = random_layers(table.size, hidden, len(data.outputs), _generator(key))
    return Model.for_data(MLP(layers, readout), data, table)


def rmlp(
    data: Data, lags: Lags | None = None, hidden: int | Sequence[int] = (5, 3), key: Any = 0
) -> Model:
    """A recurrent perceptron. By default it sees u(t) alone; with `na` it feeds outputs back."""
    table = regressors_for(data, lags or Lags(na=int(not data.inputs), nb=1, nk=0))
    cell = random_rmlp(table.size, hidden, len(data.outputs), _generator(key))
    return _settling(Model.for_data(cell, data, table), data)


def state_space(
    data: Data, order: int = 4, hidden: int = 10, lags: Lags | None = None, key: Any = 0
) -> Model:
    """A state-space model that starts as the linear one found by subspace identification.

    `hidden` is the number of tanh units, and 0 keeps the model linear. The equations' input is
    u(t-1) unless `lags` says otherwise; `Lags(nb=1, nk=0)` gives u(t), and so a direct term.
    """
    if traced(data):
        raise InputError(
            "state_space cannot be traced: make the start outside, and train it inside"
        )
    _check_sizes([order], "order", least=1)
    _check_sizes([hidden], "hidden", least=0)
    if data.inputs:
        table = regressors_for(data, lags or Lags(nb=1, nk=1))
    else:
        none = Taps(np.zeros(0, np.int32), np.zeros(0, np.int32))
        table = Regressors(none, none)
    if len(table.y.lag):
        raise InputError("a state-space model takes input lags only; its state holds the rest")
    scaling, info = Scaling.of(data), Info.of(data)
    filled = imputed(data, strict=True) if is_sparse(data) else data
    cells = [
        subspace(filled, table.u, scaling, depth).realise(order) for depth in depths(data, order)
    ]
    starts = [_settling(Model(cell, table, scaling, info), data) for cell in cells]
    model = min(starts, key=lambda start: score(start, data).relative_mse.sum())
    assert isinstance(model.cell, StateSpace)
    return model.replaced(cell=with_more_units(model.cell, hidden, host_generator(key)))


def with_more_units(
    cell: StateSpace,
    count: int,
    generator: np.random.Generator,
    steepness: float = 1.0,
    kinks: Bool[np.ndarray, " units"] | None = None,
) -> StateSpace:
    """The same function with more units, whose output weights are zero. `kinks` is for all."""
    new = random_layer(len(cell.sees), count, generator)
    steepness *= np.sqrt(len(cell.sees) / cell.sees.sum())
    new = Layer(steepness * new.weights * cell.sees, max(steepness, 1) * new.bias)
    units = Layer(
        np.vstack([cell.units.weights, new.weights]), np.concatenate([cell.units.bias, new.bias])
    )
    readout = np.pad(cell.readout, [(0, 0), (0, count)])
    return replace(cell, units=units, readout=readout, kinks=kinks)


def random_layer(inputs: int, units: int, generator: np.random.Generator) -> Layer:
    weights = generator.normal(size=(units, inputs)) / inputs**0.5
    return Layer(weights, generator.uniform(-1, 1, units))


def random_layers(
    inputs: int, hidden: int | Sequence[int], outputs: int, generator: np.random.Generator
) -> tuple[tuple[Layer, ...], Layer]:
    """The hidden layers and the readout."""
    sizes = list(hidden) if isinstance(hidden, Sequence) else [hidden]
    _check_sizes(sizes or [0], "hidden", least=1)
    pairs = list(itertools.pairwise([inputs, *sizes, outputs]))
    limits.check("layers", len(sizes))
    limits.check("weights", sum(int(a) * int(b) for a, b in pairs), "use fewer or smaller layers")
    *layers, last = (random_layer(*pair, generator) for pair in pairs)
    return tuple(layers), Layer(_READOUT_SIZE * last.weights, np.zeros(outputs))


def random_rmlp(
    inputs: int, hidden: int | Sequence[int], outputs: int, generator: np.random.Generator
) -> RMLP:
    layers, readout = random_layers(inputs, hidden, outputs, generator)
    sizes = [len(layer.bias) for layer in layers]
    links = tuple(0.5 * random_layer(size, size, generator).weights for size in sizes)
    return RMLP(layers, links, readout)


class _TracedGenerator:
    """The draws that networks take from a NumPy generator, for a key that is being traced."""

    def __init__(self, key: Any) -> None:
        self._keys = (jax.random.fold_in(as_key(key), index) for index in itertools.count())

    def normal(self, size: tuple[int, ...]) -> jax.Array:
        return jax.random.normal(next(self._keys), size)

    def uniform(self, low: float, high: float, size: int) -> jax.Array:
        return jax.random.uniform(next(self._keys), (size,), minval=low, maxval=high)


def _generator(key: Any) -> Any:
    return host_generator(key) if array_module(key) is np else _TracedGenerator(key)


def _settling(model: Model, data: Data) -> Model:
    shortest = min(len(record.y) for record in data.records)
    return model.with_info(warmup=model.reach + min(_SETTLING, shortest // 4))


def _check_sizes(sizes: Sequence[Any], name: str, least: int) -> None:
    for size in sizes:
        limits.check("units or states", check_count(size, name, least))
