"""Frames, named arrays and nested structures as columns."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxsid.core import limits
from jaxsid.readers import clocks
from jaxsid.readers.table import Column, is_text, numbered


class Unreadable(NamedTuple):
    """A variable that is refused only once it is needed. `problem` follows its name."""

    problem: str


def frame_columns(frame: pd.DataFrame) -> list[Column]:
    """The index goes last, so that it does not change the columns' positions."""
    limits.check("columns in a file", frame.shape[1], "time must run down the rows")
    named = not isinstance(frame.columns, pd.RangeIndex)
    columns = [
        numbered(str(name).strip() if named else f"column{i}", values)
        for i, (name, values) in enumerate(frame.items(), 1)
    ]
    if isinstance(frame.index, pd.RangeIndex) and not frame.index.name:
        return columns
    levels = []
    for level in map(frame.index.get_level_values, range(frame.index.nlevels)):
        default = "t" if level.dtype.kind == "f" else f"index{len(levels) or ''}"
        levels.append(numbered(str(level.name or default), level))
    timed = [c for c in levels if clocks.is_dated(c) or clocks.is_time_name(c.name)]
    inner = max(timed, key=lambda c: c.values.nunique(), default=levels[-1])
    # The other levels tell runs apart, unless they are the date and the time of one clock.
    if len(levels) > 1 and len(timed) == len(levels):
        return columns + levels
    levels = [replace(level, is_key=level is not inner) for level in levels]
    return columns + [level for level in levels if level.is_key or level.name not in frame.columns]


def columns_of(variables: Mapping[str, Any]) -> list[Column]:
    """Numbers come first, so that positions do not depend on the notes between them."""
    return sorted(_columns(variables, ""), key=lambda c: bool(c.problem) or is_text(c))


def _columns(variables: Mapping[str, Any], group: str) -> Iterator[Column]:
    """Scalars and vectors by name, a matrix `u` as `u1`, `u2`..., a structure's fields as `s.u`."""
    for name, value in variables.items():
        name = group + name
        if isinstance(value, Mapping):
            yield from _columns(value, f"{name}.")
        elif isinstance(value, pd.Series):
            yield numbered(name, value, group=group)
        elif isinstance(value, Unreadable):
            yield Column(name, pd.Series(dtype=float), group=group, problem=value.problem)
        else:
            yield from _array_columns(name, np.atleast_1d(np.squeeze(value)), group)


def _array_columns(name: str, array: np.ndarray, group: str) -> Iterator[Column]:
    if array.dtype.names and array.ndim == 1:
        yield from _columns({field: array[field] for field in array.dtype.names}, f"{name}.")
        return
    if array.dtype.kind in "biufcmM":
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
    else:
        array = array.astype(str).astype(object)
    if array.ndim == 1:
        yield numbered(name, array, group=group)
    elif array.ndim == 2 and min(array.shape) <= limits.LIMITS["channels"]:
        channels = array.T if len(array) >= array.shape[1] else array
        yield from (numbered(f"{name}{i}", c, group=group) for i, c in enumerate(channels, 1))
    else:
        problem = f"has the shape {array.shape}; save the signals as vectors or a narrow matrix"
        yield Column(name, pd.Series(dtype=float), group=group, problem=problem)
