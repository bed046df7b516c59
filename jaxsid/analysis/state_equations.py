"""Any model's free run as x(t+1) = f(x, u), y = h(x, u), with one flat state vector."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from jaxsid.cells.ode import ODE
from jaxsid.core.errors import InputError
from jaxsid.core.precision import kernel
from jaxsid.model.base import AbstractModel
from jaxsid.model.ensemble import Ensemble, as_model, weighted_members
from jaxsid.model.single import Model, State


class StateUnits(NamedTuple):
    """The state in the user's units is `offset + scale * state`. A black box's has no units."""

    names: tuple[str, ...]
    offset: Float[np.ndarray, " states"]
    scale: Float[np.ndarray, " states"]


def state_vector(model: Any, state: Any) -> Float[np.ndarray, " states"]:
    """A state from `initial_state` or `advance`, as the vector of `linearise` and `to_control`."""
    (_, offset, scale), x = state_units(as_model(model)), flattened(state)
    if len(x) != len(offset):
        raise InputError(f"this model's state has {len(offset)} entries, not {len(x)}")
    return offset + scale * x


def flattened(state: Any) -> Float[np.ndarray, " states"]:
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(state)], dtype=float)


def unflattened(model: AbstractModel, x: Float[Any, " states"]) -> Any:
    """The state that `flattened` made `x` from."""
    blanks = tuple(_blank_state(member, x.dtype) for member, _ in weighted_members(model))
    return ravel_pytree(blanks if isinstance(model, Ensemble) else blanks[0])[1](x)


def state_units(model: AbstractModel) -> StateUnits:
    """Member by member: past inputs, past outputs, both newest first, the hidden state, and
    the disturbance's mean and covariance.
    """
    entries = []
    for index, (member, _) in enumerate(weighted_members(model)):
        scaling = member.scaling
        owner = f"member {index}: " if isinstance(model, Ensemble) else ""
        for reach, *channels in (
            (member.u_reach, model.inputs, scaling.u_offset, scaling.u_scale),
            (member.y_reach, model.outputs, scaling.y_offset, scaling.y_scale),
        ):
            entries += [
                (f"{owner}{name}(t-{lag})", offset, scale)
                for lag in range(1, reach + 1)
                for name, offset, scale in zip(*channels, strict=True)
            ]
        if isinstance(cell := member.cell, ODE):
            entries += zip(
                (owner + name for name in cell.states), *cell.scales_of("states"), strict=True
            )
        else:
            entries += [(f"{owner}hidden {i}", 0, 1) for i in range(cell.hidden_size)]
        order = 0 if member.disturbance is None else member.disturbance.order
        for name, scale in zip(model.outputs, scaling.y_scale, strict=True):
            entries += [(f"{owner}{name} disturbance {i}", 0, scale) for i in range(order)]
        for name in model.outputs:
            entries += [(f"{owner}{name} covariance {i}", 0, 1) for i in range(order**2)]
    numbers = np.array([entry[1:] for entry in entries], float).reshape(-1, 2)
    return StateUnits(tuple(entry[0] for entry in entries), *numbers.T)


@kernel
def transition(
    model: AbstractModel, x: Float[Any, " states"], u: Float[Any, " inputs"]
) -> tuple[Float[Array, " states"], Float[Array, " outputs"]]:
    """The next state and the present output. The state is in the model's own, scaled, units."""
    state = unflattened(model, x)
    y = model.emit(state, u)
    return ravel_pytree(model.step(state, u, jnp.zeros_like(y), jnp.zeros(y.shape, bool)))[0], y


def _blank_state(model: Model, dtype: Any) -> State:
    return State(
        jnp.zeros((model.u_reach, len(model.scaling.u_scale)), dtype),
        jnp.zeros((model.y_reach, len(model.scaling.y_scale)), dtype),
        jnp.zeros(model.cell.hidden_size, dtype),
        None if model.disturbance is None else model.disturbance.unseen(dtype),
    )
