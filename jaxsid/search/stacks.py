"""The errors of many models of one shape, from one vectorised program."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxsid.core.errors import InputError
from jaxsid.core.precision import Held, kernel, pad_axis
from jaxsid.fit.scope import Scope
from jaxsid.model.prediction import stretches_of
from jaxsid.model.rollout import Horizon, rollout
from jaxsid.model.single import Model, State
from jaxsid.records.data import Data

_BLOCK_ROWS = 128


@np.errstate(all="ignore")
def stack_errors(
    frame: Model, cells: Any, data: Data, scope: Scope, horizon: Horizon | None = None
) -> Float[np.ndarray, "cells rows outputs"]:
    """As `errors_of`, for each of the stacked `cells` in the place of `frame`'s."""
    bare = frame.replaced(cell=None, info=None)
    horizon, held, parts = horizon or scope.horizon, Held((bare, cells)), []
    longest = max(len(record.y) for record in data.records)
    free = horizon == "free" or horizon >= longest
    for record in data.records:
        for first, begin, end in stretches_of(frame, record, scope.warmup):
            past = slice(first, begin)
            slots = _start(held, record.u[past], record.y[past], 1 if free else horizon)
            for row in range(begin, end, _BLOCK_ROWS):
                u, y = (signal[row : min(row + _BLOCK_ROWS, end)] for signal in record)
                seen = pad_axis(y * np.nan if free else y, _BLOCK_ROWS)
                slots, block = _run(held, slots, pad_axis(u, _BLOCK_ROWS), seen)
                predicted = np.asarray(block)[:, : len(y), 0]
                parts.append(np.where(np.isfinite(predicted), predicted, np.inf) - y)
    errors = np.concatenate(parts, axis=1) / scope.spread if parts else np.full((1, 1, 1), np.nan)
    if np.isnan(errors[0]).all(axis=0).any():
        raise InputError("too few rows: the held-out samples leave an output nothing to score")
    return errors


@kernel
def _start(stack: Any, u: Any, y: Any, slots: Any) -> State:
    frame, cells = stack
    states = jax.vmap(lambda cell: frame.replaced(cell=cell).start(u, y))(cells)
    return jax.tree.map(lambda leaf: leaf[:, None].repeat(slots, axis=1), states)


@kernel
def _run(stack: Any, slots: State, u: Array, y: Array) -> tuple[State, Array]:
    frame, cells = stack
    return jax.vmap(lambda cell, own: rollout(frame.replaced(cell=cell), own, u, y))(cells, slots)
