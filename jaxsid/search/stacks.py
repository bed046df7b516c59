"""The errors of many RBF networks of one width, from one vectorised program."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxsid.core.errors import InputError
from jaxsid.core.precision import Held, kernel, pad_axis
from jaxsid.fit.rbf.compact import Compact
from jaxsid.fit.scope import Scope
from jaxsid.model.prediction import stretches_of
from jaxsid.model.rollout import Horizon, rollout
from jaxsid.model.single import Model, State
from jaxsid.records.data import Data
from jaxsid.search.candidates import geometric_mean, rmse

_BLOCK_ROWS = 128


# No user's code runs here, so there is nothing to debug, and uncompiled it would take hours.
@jax.disable_jit(False)
@np.errstate(all="ignore")
def stack_errors(
    frame: Model, cells: Any, data: Data, scope: Scope, horizon: Horizon | None = None
) -> Float[np.ndarray, "cells rows outputs"]:
    """As `errors_of`, for each of the stacked `cells` in the place of `frame`'s."""
    bare = frame.replaced(cell=None, info=None)
    horizon, held, parts = horizon or scope.horizon, Held((bare, Compact.stack_of(cells))), []
    longest = max(len(record.y) for record in data.records)
    free = horizon == "free" or horizon >= longest
    for record in data.records:
        for first, begin, end in stretches_of(frame, record, scope.warmup):
            u, y = (signal[first:begin] for signal in record)
            if np.isnan(y).any():
                states = _start(held, u, y)
            else:
                state = frame.window(frame.scaling.scale_u(u), frame.scaling.scale_y(y))
                states = _repeated(state, len(cells.bias), axis=0)
            slots = _repeated(states, 1 if free else int(horizon), axis=1)
            for row in range(begin, end, _BLOCK_ROWS):
                u, y = (signal[row : min(row + _BLOCK_ROWS, end)] for signal in record)
                seen = pad_axis(y * np.nan if free else y, _BLOCK_ROWS)
                slots, block = _run(held, slots, pad_axis(u, _BLOCK_ROWS), seen)
                parts.append((block, y))
    parts = [np.asarray(block)[:, : len(y), 0] for block, y in parts], [y for _, y in parts]
    if not parts[1] or np.isnan(measured := np.vstack(parts[1])).all(axis=0).any():
        raise InputError("too few rows: the held-out samples leave an output nothing to score")
    predicted = np.concatenate(parts[0], axis=1)
    return (np.where(np.isfinite(predicted), predicted, np.inf) - measured) / scope.spread


def overall_each(errors: Float[np.ndarray, "cells rows outputs"]) -> Float[np.ndarray, " cells"]:
    return geometric_mean(rmse(errors.swapaxes(0, 1)).T)


def _repeated(state: State, count: int, axis: int) -> State:
    return jax.tree.map(lambda leaf: np.expand_dims(leaf, axis).repeat(count, axis), state)


@kernel
def _start(stack: Any, u: Any, y: Any) -> State:
    frame, cells = stack
    return jax.vmap(lambda cell: frame.replaced(cell=cell).start(u, y))(cells)


@kernel
def _run(stack: Any, slots: State, u: Array, y: Array) -> tuple[State, Array]:
    frame, cells = stack
    return jax.vmap(lambda cell, own: rollout(frame.replaced(cell=cell), own, u, y))(cells, slots)
