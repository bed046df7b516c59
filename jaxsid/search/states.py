"""State-space candidates: linear ones, and networks that start from them."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from jaxsid.cells.mlp import Layer
from jaxsid.cells.state_space import StateSpace
from jaxsid.core.errors import InputError
from jaxsid.fit.networks import with_more_units
from jaxsid.model.info import Info
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.search.effort import Round
from jaxsid.search.entries import errors_of, overall
from jaxsid.search.folds import at_most
from jaxsid.search.lagged import Recipe, kinks
from jaxsid.search.refining import Refined, refine
from jaxsid.search.setting import Setting
from jaxsid.solvers.observer import state_statistics
from jaxsid.solvers.subspace import depths, stabilised, subspace, whitened

Form = Literal["full", "integrating", "affine", "wiener", "hammerstein"]

# Models are padded to these sizes, so that few programs are compiled.
_ORDERS, UNITS = (4, 6, 8, 12, 16), 8
_POLISH = Round(steps=8, decay=0, chunk=256, rows=4000)
_SAFE_POLE = 0.99
# A plant may integrate if its errors are slow, and the record spans few of its time constants.
_SLOW, _TIME_CONSTANTS = 3, 8
_STEEPNESS = (1.0, 0.5, 2.0)


def orders(setting: Setting) -> list[int]:
    outputs, effort = len(setting.data.outputs), setting.effort
    if not effort.wide:
        ladder = [1, 2, 4] if outputs <= 2 else [4, min(outputs + 2, 8)]
    elif outputs == 1:
        ladder = [1, 2, 3, 4, 6] + [5, 8] * (effort.starts > 3)
    else:
        ladder = [2, 4, outputs, outputs + 2, 2 * outputs, 8 if outputs > 2 else 3 * outputs]
    channels = outputs + len(setting.delays)
    most = min(_ORDERS[-1], max(len(setting.data) // (12 * channels), 1))
    return sorted({min(order, most) for order in ladder})


def linear_recipes(setting: Setting) -> Iterator[Recipe]:
    """One per order and delay. Each keeps its results, which the networks start from."""
    hedged = setting.early != setting.delays and len(setting.data.outputs) <= 2
    variants = [False, True] if hedged else [False]
    for order in orders(setting):
        for early in variants if setting.effort.wide and order > 2 else variants[:1]:
            if setting.table(0, 1, early).reach < setting.warmup:
                fit = functools.cache(functools.partial(_linear, setting, order, early))
                yield Recipe("linear", [f"linear state space {order}{' early' * early}"], fit)


def network_recipes(setting: Setting, linear: list[Recipe]) -> Iterator[Recipe]:
    """The most promising forms come first, since expensive data afford only the first few."""
    favoured: list[Form] = ["full", "integrating"] if setting.correlation > _SLOW else ["full"]
    wide = setting.effort.wide and setting.delays
    usual: list[Form] = [*favoured, "affine"] if wide else favoured
    every: list[Form] = [*usual, "wiener", "hammerstein"] if wide else usual
    for start in range(setting.effort.starts):
        for place, form in enumerate(usual if start % 3 else every):
            for index, recipe in enumerate(linear):
                fit = functools.partial(_with_net, setting, recipe, form, start, (place, index))
                name = f"{recipe.names[0].removeprefix('linear ')} {form} {start}"
                servo = form == "integrating" and setting.looped
                first = servo or (form in favoured and start == 0)
                yield Recipe("state-space", [name], fit, form=form, favoured=first)


def grown(model: Model, units: int, generator: np.random.Generator) -> Model:
    """The same function with `units` units in all."""
    cell = model.cell
    assert isinstance(cell, StateSpace)
    bare = cell.trimmed()[0]
    repeated = None if bare.kinks is None else np.resize(bare.kinks, units)
    larger = with_more_units(bare, units - len(bare.units.bias), generator, kinks=repeated)
    return model.replaced(cell=larger.resized(cell.hidden_size, units))


def _linear(setting: Setting, order: int, early: bool, data: Data) -> list[Model]:
    table = setting.table(0, 1, early)._replace(reaches=None)
    scaling, info, sample = Scaling.of(data), Info.of(data), at_most(data, 3 * _POLISH.rows)
    padded = next(size for size in _ORDERS if size >= order)
    horizon, tried = "free" if setting.delays else 1, []

    def error(result: Refined) -> float:
        return overall(errors_of(result.model, sample, setting))

    for depth in depths(sample, order)[:: 1 if setting.effort.wide else 2]:
        cell = subspace(sample, table.u, scaling, depth).realise(order).resized(padded, 0)
        model = Model(cell, table, scaling, info)
        tried.append(refine(model, model, data, _POLISH, horizon, setting))
    result = min(tried, key=error)
    cell = result.model.cell
    assert isinstance(cell, StateSpace)
    weights = cell.linear.weights.copy()
    if np.abs(np.linalg.eigvals(weights[:padded, :padded])).max() > 1:
        # Short chunks hide a slowly growing mode, from which no longer run recovers.
        weights[:padded, :padded] = stabilised(weights[:padded, :padded], _SAFE_POLE)
        model = result.model.replaced(cell=replace(cell, linear=Layer(weights, cell.linear.bias)))
        stable = refine(model, model, data, replace(_POLISH, chunk=None), horizon, setting)
        result = min(result, stable, key=error)
    model, _, moments, value = result
    assert isinstance(model.cell, StateSpace)
    if not np.isfinite(value + moments.sum()):
        return [model]
    mean, *squares = state_statistics(moments)
    leading = mean[:order], *(square[:order, :order] for square in squares)
    return [
        model.replaced(cell=whitened(model.cell.resized(order, 0), *leading).resized(padded, 0))
    ]


def _with_net(
    setting: Setting, linear: Recipe, form: Form, start: int, labels: tuple[int, ...], data: Data
) -> list[Model]:
    (model,) = linear.fit(data)
    assert isinstance(model.cell, StateSpace)
    cell = model.cell.trimmed()[0]
    order, room = cell.hidden_size, setting.most_parameters - cell.parameter_count
    is_state = np.arange(len(cell.sees)) < order
    if form == "integrating":
        cell = _integrating(cell, len(data))
    # Under feedback the input is nearly a function of the states, so no data tell their effects
    # apart, and a net that sees both goes wrong as soon as the loop is disturbed.
    if form == "affine" or (form == "integrating" and setting.looped and order > 1):
        cell = replace(cell, sees=cell.sees & is_state)
    if form == "wiener":
        cell = replace(cell, rates=cell.rates * (np.arange(len(cell.rates)) >= order))
    if form == "hammerstein":
        cell = replace(cell, sees=~is_state)
    units = UNITS // 2 if form in ("wiener", "hammerstein") or start % 3 == 1 else UNITS
    units = int(np.clip(room / (cell.sees.sum() + 1 + np.count_nonzero(cell.rates)), 1, units))
    generator = setting.generator(3, start, *labels)
    # Kinked starts blow up more often, which a lone start cannot afford.
    kinked = kinks(start, units) & (setting.effort.starts > 1)
    cell = with_more_units(cell, units, generator, _STEEPNESS[start % 3], kinked)
    return [model.replaced(cell=cell.resized(model.cell.hidden_size, UNITS))]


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
