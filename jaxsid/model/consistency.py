"""Whether the parts of a model, an ensemble or a set fit together. Nothing here compiles."""

import functools
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxsid.cells.base import Cell
from jaxsid.core import limits
from jaxsid.core.errors import InputError
from jaxsid.core.precision import cast, real_dtype, working_precision
from jaxsid.model.disturbance import Disturbance
from jaxsid.model.ensemble import Ensemble
from jaxsid.model.info import Info
from jaxsid.model.pareto import ParetoSet
from jaxsid.model.rollout import check_horizon
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.records.channels import Channels
from jaxsid.records.lags import Regressors, Taps


def check_consistent(value: Any) -> None:
    """Raise unless `value` can be shown and run. A broken cell raises whatever it raises."""
    if isinstance(value, ParetoSet):
        _check_set(value)
    elif isinstance(value, Ensemble):
        _check_ensemble(value)
    elif isinstance(value, Model):
        _check_model(value)
    else:
        raise InputError(f"a model or a Pareto set is expected, not {type(value).__name__}")
    repr(value)


def _check_set(front: ParetoSet) -> None:
    _check_members(front.members, Model | Ensemble)
    columns = [*front.objectives.values(), front.errors]
    columns += [] if front.fitted_weights is None else [front.fitted_weights]
    _expect(all(_is_array(column, "iuf", len(front)) for column in columns), "the objectives")
    _expect(front.objectives and _is_text([*front.objectives]), "the objectives' names")
    _expect(_is_count(front.best_index) and front.best_index < len(front), "the best member")
    _expect(_is_text(front.notes), "the notes")
    check_horizon(front.horizon)


def _check_ensemble(ensemble: Ensemble) -> None:
    _check_info(ensemble.info)
    _check_members(ensemble.members, Model)
    _expect(_names(ensemble) == _names(ensemble.members[0]), "the members' channels")
    shape = len(ensemble.members), len(ensemble.outputs)
    _expect(_is_array(ensemble.weights, "f", *shape), "the ensemble's weights")
    leash = ensemble.leash
    _expect(leash is None or _is_array(leash, "f", shape[1]), "the ensemble's leash")


def _check_members(members: Any, kind: Any) -> None:
    _expect(isinstance(members, tuple) and members, "the members")
    for member in members:
        _expect(isinstance(member, kind), "the members")
        check_consistent(member)
        _expect(_names(member) == _names(members[0]), "the members' channels")


def _check_model(model: Model) -> None:
    _check_info(model.info)
    inputs, outputs = len(model.inputs), len(model.outputs)
    scaling, table = model.scaling, model.regressors
    _expect(isinstance(scaling, Scaling), "the scaling")
    for part, count in zip(scaling, (inputs, inputs, outputs, outputs), strict=True):
        _expect(_is_array(part, "iuf", count) and np.isfinite(part).all(), "the scaling")
    _expect(np.all(scaling.u_scale) and np.all(scaling.y_scale), "the scaling")
    _expect(isinstance(table, Regressors), "the lags")
    _check_taps(table.u, inputs, 0, model.u_reach)
    _check_taps(table.y, outputs, 1, model.y_reach)
    limits.check("regressors", table.size)
    _expect(table.reaches is None or _is_array(table.reaches, "b", outputs, table.size), "the lags")
    if (rails := model.rails) is not None:
        _expect(_is_array(rails, "f", 2, outputs) and (rails[0] < rails[1]).all(), "the rails")
    if model.disturbance is not None:
        _check_disturbance(model.disturbance, outputs)
    _expect(isinstance(model.cell, Cell), "the cell")
    # The padded cell is the one that runs, and a set's members share a few traces of it.
    check_cell(model.cell.padded(), table.size, outputs)
    # This follows the cell's own indices into the regressors.
    model.trimmed()


def _check_disturbance(noise: Any, outputs: int) -> None:
    _expect(isinstance(noise, Disturbance), "the disturbance")
    for part, axes in ((noise.variance, 0), (noise.ar, 1), (noise.ma, 1), (noise.spread, 2)):
        shaped = _is_array(part, "f", outputs, *[noise.order] * axes)
        _expect(shaped and np.isfinite(part).all(), "the disturbance")


def _check_taps(taps: Any, channels: int, least: int, reach: Any) -> None:
    _expect(isinstance(taps, Taps) and _is_count(reach), "the lags")
    limits.check("samples of lag", reach)
    for part, low, high in ((taps.lag, least, reach), (taps.channel, 0, channels - 1)):
        _expect(_is_array(part, "i", len(taps.lag)), "the lags")
        _expect(((low <= part) & (part <= high)).all(), "the lags")


@working_precision()
def check_cell(cell: Cell, regressors: int, outputs: int) -> None:
    _expect(_is_count(cell.hidden_size) and _is_count(cell.settling), "the cell's state")
    hidden, x, y = (
        jax.ShapeDtypeStruct((size,), real_dtype())
        for size in (cell.hidden_size, regressors, outputs)
    )
    arrays, rest = eqx.partition(cast(cell), eqx.is_array)
    leaves, layout = jax.tree.flatten(rest)
    output, state = _one_sample.eval_shape(tuple(leaves), layout, arrays, hidden, x, y)
    for what, found, wanted in (("output", output, y), ("advance", state, hidden)):
        if found.shape != wanted.shape:
            name = type(cell).__name__
            raise InputError(f"{name}.{what} gives shape {found.shape}, not {wanted.shape}")


@functools.partial(jax.jit, static_argnums=(0, 1))
def _one_sample(leaves: Any, layout: Any, arrays: Any, hidden: Any, x: Any, error: Any) -> Any:
    cell = eqx.combine(arrays, jax.tree.unflatten(layout, leaves))
    return cell.output(hidden, x), cell.advance(hidden, x, error)


def _check_info(info: Any) -> None:
    _expect(isinstance(info, Info) and isinstance(info.channels, Channels), "the channels")
    channels = info.channels
    _expect(_is_text(channels.inputs) and _is_text(channels.outputs), "the channels")
    names = channels.inputs + channels.outputs
    _expect(channels.outputs and len(set(names)) == len(names), "the channels")
    _expect(_is_text([*channels.units.keys(), *channels.units.values()]), "the units")
    _expect(channels.sample_time is None or 0 < channels.sample_time < math.inf, "the sample time")
    ranges = np.array(info.ranges)
    _expect(info.ranges == () or _is_array(ranges, "iuf", len(names), 2), "the ranges")
    _expect(_is_count(info.warmup), "the warm-up")
    _expect(_is_text(info.notes), "the notes")
    hashes = [type(each) is int and 0 <= each < 2**63 for each in info.fingerprint]
    _expect(isinstance(info.fingerprint, tuple) and all(hashes), "the fingerprint")
    _expect(isinstance(info.errors, Mapping) and isinstance(info.details, dict), "the details")


def _names(model: Any) -> tuple[Sequence[str], Sequence[str]]:
    return model.inputs, model.outputs


def _is_array(value: Any, kinds: str, *shape: int) -> bool:
    return eqx.is_array(value) and value.dtype.kind in kinds and value.shape == shape


def _is_count(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and 0 <= int(value) < 2**31


def _is_text(values: Any) -> bool:
    return isinstance(values, tuple | list) and all(isinstance(value, str) for value in values)


def _expect(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"something is wrong with {what}")
