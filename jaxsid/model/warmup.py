"""The warm-up of a model that runs free: what of the measurements is state, and what disturbance.

One extended Kalman filter estimates both. A slow transient and a drift look alike over a few rows,
so what the rows cannot decide is shared out by how large each usually is.
"""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Float

from jaxsid.model.disturbance import Disturbance

if TYPE_CHECKING:
    from jaxsid.model.single import Model, State

# The usual warm-up, beyond a model's lags: enough to tell its state from the noise.
SETTLING_ROWS = 20
# The scaled variance of the measurements, for a model that does not say.
USUAL_NOISE = 1e-3


def filtered_belief(
    model: "Model",
    state: "State",
    belief: Any,
    u: Float[Array, "time inputs"],
    y: Float[Array, "time outputs"],
) -> tuple["State", Float[Array, "size size"]]:
    """The state after these rows, from one that holds the samples before them, and the covariance
    of its past outputs, hidden state and disturbance.

    `belief` is the mean and covariance of the hidden state, or None if the cell has no idea.
    """
    outputs, dtype = y.shape[1], state.y.dtype
    nothing = jnp.zeros((outputs, 0), dtype)
    white = Disturbance(nothing, nothing, jnp.full(outputs, USUAL_NOISE, dtype), nothing[..., None])
    noise = white if model.disturbance is None else model.disturbance
    # A smaller variance would be lost in the rounding of the prior's.
    variance = jnp.maximum(noise.variance, float(np.finfo(dtype).eps) ** 0.6)
    hidden, spread = belief or (state.hidden, jnp.eye(len(state.hidden), dtype=dtype))
    mean, parts = ravel_pytree((state.y, hidden, noise.unseen(dtype).mean))
    # Past outputs start as measured, so they are off by noise and by a disturbance that they share.
    shared = jnp.tile(jnp.eye(outputs, dtype=dtype), (len(state.y), len(state.y)))
    covariance = block_diag(
        shared + jnp.diag(jnp.tile(4 * variance, len(state.y))),
        spread,
        *([noise.spread[i] * variance[i] for i in range(outputs)] if noise.order else []),
    )
    free, size = model.undisturbed(), len(mean)
    # A clipped output has no slope, so could never bring back a state that lies beyond a rail.
    unrailed = free.replaced(rails=None)

    def sample(carry: Any, row: tuple[Array, Array]) -> tuple[Any, None]:
        (past_u, mean, covariance, seen), (u, y) = carry, row
        y = model.scaling.scale_y(y)

        def following(point: Array) -> tuple[Array, tuple[Array, Array]]:
            """The next state and this sample's outputs, from the state and the innovations."""
            (past_y, hidden, drift), shocks = parts(point[:size]), point[size:]
            now = state._replace(u=past_u, y=past_y, hidden=hidden)
            later = free.step(now, u, jnp.zeros_like(y), jnp.zeros(outputs, bool))
            made = model.scaling.scale_y(unrailed.emit(now, u)) + noise.expected(drift) + shocks
            drift = noise.drifted(drift) + (noise.ma - noise.ar) * shocks[:, None]
            joint = ravel_pytree((later.y, later.hidden, drift, made))[0]
            return joint, (joint, later.u)

        slopes, (joint, past_u) = jax.jacfwd(following, has_aux=True)(jnp.pad(mean, (0, outputs)))
        covariance = slopes @ block_diag(covariance, jnp.diag(variance)) @ slopes.T
        measured = ~jnp.isnan(y) & ~model.railed_alike(y, joint[size:])
        picks = jnp.eye(outputs, size + outputs, size, dtype)
        rows = picks, jnp.where(measured, y, 0), measured, model.railed_alike(y, y), variance
        (joint, covariance), _ = jax.lax.scan(_conditioned, (joint, covariance), rows)
        covariance = (covariance + covariance.T)[:size, :size] / 2
        return (past_u, joint[:size], covariance, noise.advance(seen, 0 * variance, measured)), None

    first = state.u, mean, covariance, noise.unseen(dtype)
    (past_u, mean, covariance, seen), _ = jax.lax.scan(sample, first, (u, y))
    past_y, hidden, drift = parts(mean)
    own = None if model.disturbance is None else seen._replace(mean=drift)
    return state._replace(u=past_u, y=past_y, hidden=hidden, disturbance=own), covariance


def _conditioned(belief: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[Any, None]:
    """The belief once the entry that `pick` marks is known. One at a time needs no inverse.

    A value at a rail is only a bound: it pushes a mean that falls short, and settles nothing.
    """
    (mean, covariance), (pick, value, measured, railed, least) = belief, row
    shared = covariance @ pick
    gain = jnp.where(measured, shared / jnp.maximum(shared @ pick, least), 0)
    learned = jnp.where(railed, 0, gain)[:, None] * shared[None, :]
    return (mean + gain * (value - mean @ pick), covariance - learned), None
