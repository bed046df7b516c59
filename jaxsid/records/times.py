"""The instants of samples that need not be evenly spaced."""

import datetime
import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxsid.core.errors import InputError
from jaxsid.core.precision import array_module
from jaxsid.records.arrays import as_records, is_record_list

Instants = Float[np.ndarray, " time"]

# Sample times that loggers round or jitter still count as the same within this ratio.
SAMPLE_TIME_TOLERANCE = 0.01
# The input through which a continuous-time model learns how far off the next sample is.
TIME_STEP = "(time step)"
_MOMENTS = datetime.date | datetime.timedelta
UNEVEN = (
    "these samples are uneven in time, which only a continuous-time model from jaxsid.ode takes; "
    "make them even with jaxsid.resample(data, sample_time)"
)


class Starts(NamedTuple):
    """When each record began, by its file's clock. Dates count in seconds from 1970.

    `unit` is "s", or empty where the file does not show what its times are in.
    """

    times: tuple[float, ...]
    kind: Literal["elapsed", "wall", "universal"] = "elapsed"
    unit: str = ""


def as_step(step: Any, name: str) -> float:
    """A positive number, or a duration in seconds."""
    value = np.asarray(step).squeeze()[()] if isinstance(step, np.ndarray | jax.Array) else step
    if isinstance(value, np.timedelta64 | datetime.timedelta):
        value = value / np.timedelta64(1, "s")
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise InputError(f"{name} must be a positive number, not {str(step)[:40]}")
    return float(value)


def as_times(time: Any, lengths: Sequence[int]) -> tuple[Instants, ...]:
    """Rising numbers for each record. Dates count in seconds from a record's first."""
    parts = as_records(
        [_seconds(own) for own in (time if is_record_list(time) else [time])], "time"
    )
    if len(parts) != len(lengths):
        raise InputError(f"time has {len(parts)} records and y has {len(lengths)}")
    for index, (own, length) in enumerate(zip(parts, lengths, strict=True)):
        where = f" in record {index + 1}" * (len(parts) > 1)
        if own.shape != (length, 1):
            raise InputError(f"time has {own.size} values and y has {length} samples{where}")
        if array_module(own) is not np:
            continue
        if np.isnan(own).any():
            raise InputError(f"time is missing at sample {np.isnan(own).argmax()}{where}")
        if (back := np.diff(own[:, 0]) <= 0).any():
            raise InputError(f"time must rise, but does not at sample {back.argmax() + 1}{where}")
    return tuple(own[:, 0] for own in parts)


def _seconds(time: Any) -> Any:
    if array_module(time) is not np:
        return time
    values = np.asarray(time)
    if values.dtype == object and values.size and isinstance(values.flat[0], _MOMENTS):
        values = np.array([(each - values.flat[0]).total_seconds() for each in values.flat])
    elif values.dtype.kind in "Mm" and values.size:
        values = (values - values.flat[0]) / np.timedelta64(1, "s")
    return np.atleast_1d(values)


def common_step(times: Sequence[Instants]) -> float | None:
    """The sample time, if every instant lies on its record's grid but for rounding."""
    if array_module(times) is not np or not (count := sum(len(own) - 1 for own in times)):
        return None
    step = float(f"{sum(own[-1] - own[0] for own in times) / count:.12g}")
    strays = (abs(own - own[0] - step * np.arange(len(own))).max() for own in times)
    return step if max(strays) <= SAMPLE_TIME_TOLERANCE * step else None
