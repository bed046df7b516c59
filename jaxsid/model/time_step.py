"""A continuous-time model at other instants than its usual ones: the step is one more input."""

from dataclasses import replace

import numpy as np

from jaxsid.core.errors import InputError
from jaxsid.core.precision import array_module
from jaxsid.model.single import Model
from jaxsid.records.lags import Regressors, Taps
from jaxsid.records.times import TIME_STEP, UNEVEN


def input_taps(inputs: int, reach: int) -> Regressors:
    """Each input now and, if `reach` is 1, one sample ago."""
    channel, lag = np.indices((inputs, reach + 1), np.int32).reshape(2, -1)
    return Regressors(Taps(lag[:0], channel[:0]), Taps(lag, channel))


def with_time_step(model: Model) -> Model:
    if not model.continuous:
        raise InputError(UNEVEN)
    if TIME_STEP in model.inputs:
        return model
    own, count, usual = model.scaling, len(model.inputs), model.sample_time
    xp, ranges = array_module(own), model.info.ranges
    scaling = own._replace(
        u_offset=xp.append(own.u_offset, 0), u_scale=xp.append(own.u_scale, usual)
    )
    # No step is out of range.
    steps = (0.0, float(np.finfo(np.float32).max))
    ranges = (*ranges[:count], steps, *ranges[count:]) if _has_ranges(model) else ()
    return _with_inputs(model.replaced(scaling=scaling), (*model.inputs, TIME_STEP), ranges)


def without_time_step(model: Model) -> Model:
    if TIME_STEP not in model.inputs:
        return model
    own, count, ranges = model.scaling, len(model.inputs) - 1, model.info.ranges
    scaling = own._replace(u_offset=own.u_offset[:-1], u_scale=own.u_scale[:-1])
    ranges = (*ranges[:count], *ranges[count + 1 :]) if _has_ranges(model) else ()
    return _with_inputs(model.replaced(scaling=scaling), model.inputs[:-1], ranges)


def _has_ranges(model: Model) -> bool:
    return isinstance(model.info.ranges, tuple) and bool(model.info.ranges)


def _with_inputs(model: Model, inputs: tuple[str, ...], ranges: tuple) -> Model:
    channels = replace(model.channels, inputs=inputs)
    table = input_taps(len(inputs), model.u_reach)
    return model.replaced(regressors=table).with_info(channels=channels, ranges=ranges)
