"""The extended Kalman filter of one model, in its scaled units.

A model is in innovations form: the one-step error that moves its output also moves its state and
its disturbance, so the error's variance is the only noise level there is. Where an output is
measured the error follows from the state, and where it is not, it is noise.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Bool, Float

from jaxsid.analysis.online.adaptation import Adaptation, Recent
from jaxsid.cells.integrators import with_jacobian
from jaxsid.cells.state_space import StateSpace
from jaxsid.core.precision import cast
from jaxsid.model.disturbance import Disturbance
from jaxsid.model.loops import product
from jaxsid.model.single import Model, State, tap
from jaxsid.model.warmup import filtered_belief


class Estimate(NamedTuple):
    """Known past `inputs`; a belief in past outputs, hidden state, disturbance and parameters."""

    inputs: Float[Any, "past inputs"]
    mean: Float[Any, " size"]
    covariance: Float[Any, "size size"]
    noise: Float[Any, " outputs"]
    recent: Recent | None


@dataclass(frozen=True)
class Kalman:
    model: Model
    adaptation: Adaptation | None

    @property
    def states(self) -> int:
        return self._ends[-1]

    @property
    def size(self) -> int:
        return self.states + (len(self.adaptation.entries) if self.adaptation else 0)

    @property
    def shapes(self) -> Estimate:
        """That of each array of an estimate."""
        model, size = self.model, self.size
        outputs, inputs = (len(model.outputs),), (model.u_reach, len(model.inputs))
        recent = Recent(model.regressors.u.lag.shape, (), outputs, outputs)
        return Estimate(inputs, (size,), (size, size), outputs, recent if self._forgets else None)

    @property
    def _numerics(self) -> Model:
        return cast(self.model.replaced(info=None))

    @property
    def _forgets(self) -> bool:
        return self.adaptation is not None and self.adaptation.forgetting < 1

    @property
    def _ends(self) -> list[int]:
        model, outputs = self.model, len(self.model.outputs)
        order = 0 if model.disturbance is None else model.disturbance.order
        sizes = model.y_reach * outputs, model.cell.hidden_size, order * outputs
        return np.cumsum(sizes).tolist()

    def start(self, u: Array, y: Array, variance: Float[Array, " outputs"]) -> Estimate:
        """From the model's own warm-up, given the one-step errors' variance in the user's units."""
        model = self._numerics
        # A smaller variance would be lost in the rounding of the prior's.
        noise = jnp.maximum(
            variance / model.scaling.y_scale**2, float(np.finfo(y.dtype).eps) ** 0.6
        )
        state, covariance = _warmed_up(model, u, y, noise)
        drift = [] if state.disturbance is None else [state.disturbance.mean.ravel()]
        mean, recent = jnp.concatenate([state.y.ravel(), state.hidden, *drift]), None
        if self.adaptation:
            mean = jnp.concatenate([mean, jnp.asarray(self.adaptation.values, y.dtype)])
            covariance = block_diag(covariance, self.adaptation.prior(noise))
        if self._forgets:
            last = model.scaling.scale_u(u[-1:]) if len(u) else jnp.zeros((1, u.shape[1]), y.dtype)
            taps = tap(jnp.concatenate([last, state.u]), model.regressors.u, 0)
            recent = Recent(taps, jnp.zeros((), y.dtype), 0 * noise, jnp.ones_like(noise))
        return Estimate(state.u, mean, covariance, noise, recent)

    def step(self, estimate: Estimate, u: Array, y: Array) -> tuple[Estimate, Array, Array]:
        """The next estimate, and the prediction that preceded `y` with its variance."""
        inputs, mean, covariance, noise, recent = estimate
        model, states, adaptation = self._numerics, self.states, self.adaptation
        y, scaling = model.scaling.scale_y(y), model.scaling
        expected, slopes = with_jacobian(lambda z: self._expected(model, inputs, z, u), mean)
        variance = noise + jnp.maximum((product(slopes, covariance) * slopes).sum(axis=1), 0)
        measured = jnp.isfinite(y) & ~model.railed_alike(y, expected)
        y = jnp.where(measured, y, expected)
        shift, posterior = _corrected(covariance, slopes, y - expected, noise, measured)
        if adaptation and recent:
            taps = tap(jnp.concatenate([scaling.scale_u(u)[None], inputs]), model.regressors.u, 0)
            innovation = (y - expected) / jnp.sqrt(variance)
            recent, learns = adaptation.watched(recent, taps, innovation, measured)
            # Schmidt's filter: parameters that are held still count as uncertain.
            adapted = np.arange(self.size) >= states
            shift = jnp.where(adapted & ~learns, 0, shift)
            posterior = jnp.where(np.outer(adapted, adapted) & ~learns, covariance, posterior)
            growth = adaptation.forgotten(posterior[states:, states:], recent)
            posterior += jnp.pad(jnp.where(learns & measured.any(), growth, 0), (states, 0))
        mean = mean + shift
        if adaptation and np.isfinite(adaptation.bounds).any():
            low, high = np.pad(adaptation.bounds, ((0, 0), (states, 0)), constant_values=np.nan)
            low, high = jnp.asarray([low, high], mean.dtype)
            mean = jnp.where(mean < low, low, jnp.where(mean > high, high, mean))

        def following(point: Array) -> tuple[Array, tuple[Array, Array]]:
            z, shocks = jnp.split(point, [self.size])
            later, past = self._following(model, inputs, z, u, y, measured, shocks)
            return later, (later, past)

        point = jnp.concatenate([mean, jnp.zeros_like(y)])
        moves, (later, inputs) = jax.jacfwd(following, has_aux=True)(point)
        moves, driven = jnp.split(moves, [self.size], axis=1)
        shared = product(moves, posterior)
        own = product(shared, moves.T) + product(driven * noise[None, :], driven.T)
        covariance = jnp.block(
            [[own, shared[:, states:]], [shared[:, states:].T, posterior[states:, states:]]]
        )
        mean = jnp.concatenate([later, mean[states:]])
        estimate = Estimate(inputs, mean, (covariance + covariance.T) / 2, noise, recent)
        return estimate, scaling.unscale_y(model.railed(expected)), variance * scaling.y_scale**2

    def _apart(self, model: Model, inputs: Array, z: Array) -> tuple[Model, State, Array]:
        past, hidden, drift, values = jnp.split(z, self._ends)
        model = self.adaptation.placed(model, values) if self.adaptation else model
        outputs = len(self.model.outputs)
        state = State(inputs, past.reshape(model.y_reach, outputs), hidden)
        return model, state, drift.reshape(outputs, len(drift) // outputs)

    def _expected(self, model: Model, inputs: Array, z: Array, u: Array) -> Array:
        """The output before the sensor's rails, so that a sample inside them can pull it back."""
        model, state, drift = self._apart(model, inputs, z)
        if model.disturbance is None:
            return model.scaling.scale_y(model.replaced(rails=None).emit(state, u))
        return model.scaling.scale_y(model.emit(state, u)) + model.disturbance.expected(drift)

    def _following(
        self,
        model: Model,
        inputs: Array,
        z: Array,
        u: Array,
        y: Array,
        measured: Array,
        shocks: Array,
    ) -> tuple[Array, Array]:
        expected = self._expected(model, inputs, z, u)
        model, state, drift = self._apart(model, inputs, z)
        if (noise := model.disturbance) is not None:
            error = jnp.where(measured, y - expected, shocks)
            drift = noise.drifted(drift) + (noise.ma - noise.ar) * error[:, None]
        fed_back = model.scaling.unscale_y(jnp.where(measured, y, model.railed(expected) + shocks))
        later = model.undisturbed().step(state, u, fed_back, jnp.full(y.shape, noise is None))
        return jnp.concatenate([later.y.ravel(), later.hidden, drift.ravel()]), later.u


def _corrected(
    covariance: Array, slopes: Array, errors: Array, noise: Array, measured: Bool[Array, " outputs"]
) -> tuple[Array, Array]:
    """The change of the mean, and the new covariance. One output at a time needs no inverse."""

    def one(belief: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[Any, None]:
        (shift, covariance), (slope, error, noise, measured) = belief, row
        shared = (covariance * slope[None, :]).sum(axis=1)
        gain = jnp.where(measured, shared / (noise + jnp.maximum((shared * slope).sum(), 0)), 0)
        shift += gain * (error - (slope * shift).sum())
        return (shift, covariance - gain[:, None] * shared[None, :]), None

    first = jnp.zeros(len(covariance), errors.dtype), covariance
    return jax.lax.scan(one, first, (slopes, errors, noise, measured), unroll=len(errors) <= 4)[0]


def _warmed_up(model: Model, u: Array, y: Array, noise: Array) -> tuple[State, Array]:
    """The model's own first state, and what the same rows leave of its prior's covariance."""
    window, _, belief = model.opening(u, y)
    if model.disturbance is not None:
        return filtered_belief(model, window, belief, u[model.reach :], y[model.reach :])
    if isinstance(model.cell, StateSpace):
        belief = model.cell.prior.mean, model.cell.prior.covariance
    state = model.start(u, y)
    if belief is None:
        return state, jnp.zeros((state.y.size + state.hidden.size,) * 2, y.dtype)
    nothing = jnp.zeros((len(noise), 0), y.dtype)
    white = model.replaced(disturbance=Disturbance(nothing, nothing, noise, nothing[..., None]))
    return state, filtered_belief(white, window, belief, u[model.reach :], y[model.reach :])[1]
