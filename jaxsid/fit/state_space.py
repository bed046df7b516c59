"""State-space models: a start for `train`, the linear family, and five forms of net beside it."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Bool

from jaxsid.cells.mlp import Layer
from jaxsid.cells.state_space import StateSpace
from jaxsid.core.errors import InputError
from jaxsid.core.precision import host_generator, traced
from jaxsid.fit.checks import regressors_for
from jaxsid.fit.effort import Rung
from jaxsid.fit.family import Family
from jaxsid.fit.networks import (
    UNITS,
    affordable_units,
    check_sizes,
    kinks,
    random_layer,
    usual_stiffness,
    with_settling,
)
from jaxsid.fit.refining import Refined, refine
from jaxsid.fit.scope import Scope
from jaxsid.model.info import Info
from jaxsid.model.prediction import record_errors
from jaxsid.model.scaling import Scaling
from jaxsid.model.scores import score
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.records.excerpts import at_most
from jaxsid.records.lags import Lags, Regressors, Taps
from jaxsid.solvers.imputation import imputed, is_sparse
from jaxsid.solvers.observer import state_statistics
from jaxsid.solvers.subspace import Subspace, depths, stabilised, subspace, whitened

_FORMS = "general", "integrating", "affine", "wiener", "hammerstein"
# Models are padded to these sizes, so that few programs are compiled.
_ORDERS, _SMALL_ORDER = (4, 6, 8, 12, 16), 6
_POLISH, _SAFE_POLE = Rung(steps=8, decay=0, chunk=256, rows=4000), 0.99
# A plant may integrate if the record spans no more than this many of its time constants.
_TIME_CONSTANTS = 8
_STEEPNESS, _LINEAR_STIFFNESS = (1.0, 0.5, 2.0), 10.0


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
    check_sizes([order], "order", least=1)
    check_sizes([hidden], "hidden", least=0)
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
    starts = [with_settling(Model(cell, table, scaling, info), data) for cell in cells]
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


def _linear_structures(scope: Scope) -> list[tuple[int, bool]]:
    """The order, and whether the inputs enter a little before their delays."""
    outputs, effort = len(scope.data.outputs), scope.effort
    if scope.given is not None and scope.given.reaches is not None:
        return []
    if not effort.wide:
        ladder = [1, 2, 4] if outputs <= 2 else [4, min(outputs + 2, 8)]
    elif outputs == 1:
        ladder = [1, 2, 3, 4, 6] + [5, 8] * (effort.starts > 3)
    else:
        ladder = [2, 4, outputs, outputs + 2, 2 * outputs, 8 if outputs > 2 else 3 * outputs]
    most = np.clip(len(scope.data) // (12 * (outputs + len(scope.delays))), 1, _ORDERS[-1])
    hedged = effort.wide and outputs <= 2 and len(scope.distinct([(0, 1, False), (0, 1, True)])) > 1
    return [
        (order, early)
        for order in sorted({min(order, int(most)) for order in ladder})
        for early in ((False, True) if hedged and order > 2 else (False,))
        if scope.lags(0, 1, early).reach < scope.warmup
    ]


def _linear(structure: tuple[int, bool], data: Data, scope: Scope) -> Model:
    """The best of a few subspace fits, briefly trained, with states of unit variance."""
    order, early = structure
    table = scope.lags(0, 1, early)._replace(reaches=None)
    scaling, info, sample = Scaling.of(data), Info.of(data), at_most(data, 3 * _POLISH.rows)
    padded = next(size for size in _ORDERS if size >= order)

    # Idle units and lags cost a small model less than programs of its own would.
    idle, reach = UNITS * (padded <= _SMALL_ORDER), scope.lags(0, 1).reach

    def model_of(cell: StateSpace) -> Model:
        cell = replace(cell, kinks=np.zeros(len(cell.units.bias), bool))
        model = Model(cell.resized(padded, idle), table, scaling, info, rails=scope.rails(False))
        return model.replaced(u_reach=reach)

    def polished(model: Model, rung: Rung = _POLISH) -> Refined:
        return refine(model, data, rung, scope)

    @np.errstate(all="ignore")
    def error(model: Model) -> float:
        errors = record_errors(model, sample, scope.horizon, scope.warmup)
        return np.log(np.nanmean(errors**2, axis=0) + 1e-300).sum()

    def best(*results: Refined) -> Refined:
        return min(results, key=lambda result: error(result.model))

    found = (scope.once(_subspace, early, depth, data) for depth in depths(sample, order))
    starts = sorted((model_of(each.realise(order)) for each in found), key=error)
    result = best(*map(polished, starts[: 1 + scope.effort.wide]))
    cell = _cell(result.model)
    weights = cell.linear.weights.copy()
    if np.abs(np.linalg.eigvals(weights[:padded, :padded])).max() > 1:
        # Short chunks hide a slowly growing mode, from which no longer run recovers.
        weights[:padded, :padded] = stabilised(weights[:padded, :padded], _SAFE_POLE)
        stable = model_of(replace(cell, linear=Layer(weights, cell.linear.bias)))
        result = best(result, polished(stable, replace(_POLISH, chunk=None)))
    if not np.isfinite(result.value + result.moments.sum()):
        return result.model
    mean, *squares = state_statistics(result.moments)
    leading = mean[:order], *(square[:order, :order] for square in squares)
    cell = whitened(_cell(result.model).resized(order, 0), *leading)
    return model_of(cell)


def _subspace(early: bool, depth: int, data: Data, scope: Scope) -> Subspace:
    taps = scope.lags(0, 1, early).u
    return subspace(at_most(data, 3 * _POLISH.rows), taps, Scaling.of(data), depth)


def _network_structures(form: str, scope: Scope) -> list[tuple[tuple[int, bool], int]]:
    """A linear structure, and the number of a random start."""
    if form not in _FORMS[:2] and not (scope.effort.wide and scope.delays):
        return []
    # Nets on one side only have few minima, so a third of the starts does for them.
    starts = range(0, scope.effort.starts, 3 if form in _FORMS[3:] else 1)
    return [(linear, start) for start in starts for linear in _linear_structures(scope)]


def _network(form: str, structure: tuple[tuple[int, bool], int], data: Data, scope: Scope) -> Model:
    """The linear model, beside units whose output weights are zero."""
    linear, start = structure
    model = scope.once(_linear, linear, data)
    cell = _cell(model).trimmed()[0]
    order = cell.hidden_size
    is_state = np.arange(len(cell.sees)) < order
    if form == "integrating":
        cell = _integrating(cell, len(data))
    # Under feedback the input is nearly a function of the states, so no data tell their effects
    # apart, and a net that sees both goes wrong as soon as the loop is disturbed.
    if form == "affine" or (form == "integrating" and scope.diagnosis.feedback and order > 1):
        cell = replace(cell, sees=cell.sees & is_state)
    if form == "wiener":
        cell = replace(cell, rates=cell.rates * (np.arange(len(cell.rates)) >= order))
    if form == "hammerstein":
        cell = replace(cell, sees=~is_state)
    size, each = cell.parameter_count, cell.sees.sum() + 1 + np.count_nonzero(cell.rates)
    most = UNITS // 2 if form in _FORMS[3:] or start % 3 == 1 else UNITS
    units = affordable_units(scope, lambda units: size + units * each, most)
    # Kinked starts blow up more often, which a lone start cannot afford.
    kinked = kinks(start, units) & (scope.effort.starts > 1)
    generator = scope.generator(3, start, _FORMS.index(form), *linear)
    cell = with_more_units(cell, units, generator, _STEEPNESS[start % 3], kinked)
    return model.replaced(cell=cell.resized(model.cell.hidden_size, UNITS))


def _integrating(cell: StateSpace, rows: int) -> StateSpace:
    """With the first state, the slowest, as a pure sum. A free pole ends a little off 1."""
    order, weights = cell.hidden_size, cell.linear.weights.copy()
    if abs(1 - np.linalg.eigvals(weights[:order, :order])).min() * rows > _TIME_CONSTANTS:
        raise InputError("the plant does not integrate")
    if order > 2 * (len(weights) - order) + 1:
        raise InputError("spare states would drift too")
    weights[:order, 0] = np.arange(order) == 0
    # Fast output terms hardly show in free run, yet hide the speed from an observer.
    weights[order:, order:] = 0
    sees, rates = np.arange(len(cell.sees)) > 0, cell.rates * (np.arange(len(weights)) < order)
    return replace(cell, linear=Layer(weights, cell.linear.bias), sees=sees, rates=rates)


def _is_servo(form: str, scope: Scope) -> bool:
    """Under feedback, an integrating plant's other models fit the log but not the open loop."""
    return form == "integrating" and scope.diagnosis.feedback


def _grow(model: Model, scope: Scope, generator: np.random.Generator) -> Model | None:
    """The same function with twice the units."""
    cell = _cell(model)
    bare, units = cell.trimmed()[0], 2 * len(cell.units.bias)
    if units > scope.effort.most_units:
        return None
    repeated = None if bare.kinks is None else np.resize(bare.kinks, units)
    larger = with_more_units(bare, units - len(bare.units.bias), generator, kinks=repeated)
    return model.replaced(cell=larger.resized(cell.hidden_size, units))


def _stiffness(cell: StateSpace) -> Any:
    """Left free, the linear part turns unstable for the net to cancel, and the model blows up
    wherever the net saturates.
    """
    stiffness = usual_stiffness(cell)
    stiffness.linear.weights[:] = (
        _LINEAR_STIFFNESS / np.where(cell.rates, cell.rates, 1)[:, None] ** 2
    )
    return stiffness


def _cell(model: Model) -> StateSpace:
    assert isinstance(model.cell, StateSpace)
    return model.cell


FAMILIES = (
    Family(
        "state-space",
        _linear_structures,
        lambda structure, data, scope: scope.once(_linear, structure, data),
        fitted=True,
        linear=True,
    ),
    *(
        Family(
            f"state-space {form}",
            functools.partial(_network_structures, form),
            functools.partial(_network, form),
            _grow,
            favoured=functools.partial(_is_servo, form),
            stiffness=_stiffness,
        )
        for form in _FORMS
    ),
)
