"""The one recursion behind every horizon."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsid.cells.base import Cell
from jaxsid.core.errors import InputError
from jaxsid.core.precision import (
    Held,
    array_module,
    jit_disabled,
    kernel,
    pad_axis,
    platform,
    to_numpy,
    traced,
)
from jaxsid.model.base import first_state
from jaxsid.model.loops import runs_natively, scan
from jaxsid.model.single import Model

Horizon = int | Literal["free"]

# Records run in blocks of two sizes, so that all lengths share two programs.
_SHORT_BLOCK, _LONG_BLOCK = 1024, 16384
# NumPy's temporaries for this many rows stay in cache, and need no fresh pages.
_HOST_ROWS = 4096


def check_horizon(horizon: Any) -> Horizon:
    if isinstance(horizon, str) and horizon == "free":
        return "free"
    if isinstance(horizon, bool) or not isinstance(horizon, int | np.integer) or horizon < 1:
        raise InputError(f"the horizon is 'free' or a whole number from 1 up, not {horizon!r}")
    return int(horizon)


def horizon_name(horizon: Horizon) -> str:
    return {"free": "free run", 1: "one-step"}.get(horizon, f"{horizon}-step")


def shift_slots(slots: Any) -> Any:
    """The states that the slots advance from.

    Slot j has seen measurements up to j samples before slot 0, so the last of k slots predicts k
    steps ahead. Slot 0 carries on with the measurement; slot j continues slot j - 1 without it.
    """
    if len(jax.tree.leaves(slots)[0]) == 1:
        return slots  # Untouched, so that XLA sees that emitting and stepping share their work.
    return jax.tree.map(lambda leaf: jnp.concatenate([leaf[:1], leaf[:-1]]), slots)


def over_slots(function: Callable[..., Any], *arguments: Any) -> Any:
    """`vmap`, except that a lone slot runs unbatched, which compiles to a tighter loop."""
    if len(jax.tree.leaves(arguments)[0]) > 1:
        return jax.vmap(function)(*arguments)
    result = function(*jax.tree.map(lambda leaf: leaf[0], arguments))
    return jax.tree.map(lambda leaf: leaf[None], result)


@kernel
def rollout(
    model: Model,
    slots: Any,
    u: Float[Any, "time inputs"],
    y: Float[Any, "time outputs"],
    every: bool = False,
    native: bool = False,
) -> tuple[Any, Float[Array, "time horizons outputs"]]:
    """Run k stacked states through the rows. NaN in `y` is unmeasured, so all NaN is free run.

    Returns the k-step predictions or, with `every`, those of all horizons from 1 to k.
    """
    is_first = jnp.arange(len(slots.hidden))[:, None] == 0

    def sample(slots: Any, row: tuple[Array, Array]) -> tuple[Any, Array]:
        u, y = row
        emitting = slots if every else jax.tree.map(lambda leaf: leaf[-1:], slots)
        predicted = over_slots(lambda state: model.emit(state, u), emitting)
        measured = is_first & ~jnp.isnan(y)[None, :]
        advanced = over_slots(lambda s, m: model.step(s, u, y, m), shift_slots(slots), measured)
        return advanced, predicted

    return scan(sample, slots, (u, y), native)


@kernel
def _one_step(model: Model, u: Array, y: Array) -> Float[Array, "time horizons outputs"]:
    """With no hidden state and no gaps, rows are independent. The first `reach` are history."""
    scaling = model.scaling
    rows = jnp.arange(model.reach, len(y))
    x = model.regressors.gather(scaling.scale_u(u), scaling.scale_y(y), rows)
    return scaling.unscale_y(jax.vmap(model.respond, (None, 0))(jnp.zeros(0), x))[:, None]


def _suits_host(model: Model) -> bool:
    plain = model.rails is None and model.regressors.reaches is None and platform() == "cpu"
    on_host = all(not isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(model.cell))
    return plain and on_host and type(model.cell).on_host is not Cell.on_host


@np.errstate(all="ignore")
def _one_step_on_host(model: Model, u: np.ndarray, y: np.ndarray) -> np.ndarray:
    """`_one_step`, with each regressor a slice. XLA would gather them a number at a time."""
    scaling, table = model.scaling, model.regressors
    slices = [
        signal[model.reach - lag : len(y) - lag, channel]
        for taps, signal in ((table.y, scaling.scale_y(y)), (table.u, scaling.scale_u(u)))
        for lag, channel in zip(taps.lag.tolist(), taps.channel.tolist(), strict=True)
    ]
    predicted: Any = model.cell.on_host(np.reshape(slices, (table.size, len(y) - model.reach)))
    return scaling.unscale_y(predicted.T)[:, None]


def run_blocks(
    model: Model,
    u: Float[Any, "time inputs"],
    y: Float[Any, "time outputs"],
    warmup: int,
    horizon: Horizon,
    every: bool = False,
) -> Iterator[Float[Any, "rows horizons outputs"]]:
    """Predictions for the rows after `warmup` of a stretch with no missing input.

    The blocks' lengths do not depend on the model.
    """
    count = len(y) - warmup
    if u.shape[1] > len(model.scaling.u_scale):
        model = model.with_time_step()
    if not every and horizon != "free" and horizon >= count:
        horizon = "free"
    unpadded = traced(model, u, y) or jit_disabled()
    xp = array_module(u, y)
    stateless = model.cell.hidden_size == 0 and model.disturbance is None and xp is np
    independent = stateless and horizon == 1 and not np.isnan(y).any()
    size = count if unpadded else _LONG_BLOCK if count > _LONG_BLOCK // 2 else _SHORT_BLOCK
    if independent and not unpadded and _suits_host(model):
        for begin in range(warmup, len(y), size):
            end = min(begin + size, len(y))
            starts = range(begin, end, _HOST_ROWS)
            parts = (slice(t - model.reach, min(t + _HOST_ROWS, end)) for t in starts)
            yield np.concatenate([_one_step_on_host(model, u[rows], y[rows]) for rows in parts])
        return
    numerics = model.numerics()
    native = not unpadded and horizon in (1, "free") and runs_natively(numerics)

    def block(signal: Any, first: int, lead: int = 0) -> Any:
        part = signal[first - lead : first + size]
        return part if len(part) == size + lead else pad_axis(part, size + lead)

    held: Any = numerics if unpadded else Held(numerics)
    if independent:
        reach = model.reach
        for first in range(warmup, len(y), size):
            predicted = _one_step(held, block(u, first, reach), block(y, first, reach))
            yield to_numpy(predicted)[: len(y) - first]
        return
    # A full window is all that a stateless model needs, whatever the warm-up's length.
    past, steps = slice(warmup - model.reach, warmup), 1 if horizon == "free" else horizon
    if stateless and not np.isnan(y[past]).any():
        scaling = numerics.scaling
        state = model.window(scaling.scale_u(u[past]), scaling.scale_y(y[past]))
    else:
        state = to_numpy(first_state(held, u[:warmup], y[:warmup]))
    slots = jax.tree.map(lambda leaf: leaf[None].repeat(steps, axis=0), state)
    for first in range(warmup, len(y), size):
        seen = np.full((size, y.shape[1]), np.nan) if horizon == "free" else block(y, first)
        slots, predicted = rollout(held, slots, block(u, first), seen, every, native)
        yield to_numpy(predicted)[: len(y) - first]
