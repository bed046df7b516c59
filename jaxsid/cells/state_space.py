"""A linear state-space model plus a network, with an observer."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsid.cells.base import Cell, Hidden, Outputs, RegressorVector
from jaxsid.cells.mlp import Layer

# While the state is uncertain a linearisation is too, so the filter trusts each sample less.
_UNDERWEIGHTING = 0.1


class Prior(eqx.Module):
    """What the filter assumes before the warm-up: the states' spread and the one-step errors'."""

    mean: Float[Any, " states"]
    covariance: Float[Any, "states states"]
    noise: Float[Any, " outputs"]


class StateSpace(Cell):
    """`x⁺ = Ax + Bu + net(x, u) + K·error` and `y = Cx + Du + net(x, u)`, with u the regressors.

    `linear.weights` is [[A, B], [C, D]]. Both equations share the net's hidden `units`. Its
    outputs are multiplied by `rates`, the typical size of each equation's change in one sample,
    so that its weights are of like size at any sample rate.
    """

    linear: Layer
    units: Layer
    readout: Float[Any, "equations units"]
    gain: Float[Any, "states outputs"]
    rates: Float[Any, " equations"]
    prior: Prior

    def output(self, hidden: Hidden, x: RegressorVector) -> Outputs:
        return self._equations(hidden, x)[self.hidden_size :]

    def advance(self, hidden: Hidden, x: RegressorVector, error: Outputs) -> Hidden:
        return self.react(hidden, x, lambda _: error)[1]

    def react(
        self, hidden: Hidden, x: RegressorVector, error_of: Callable[[Outputs], Outputs]
    ) -> tuple[Outputs, Hidden]:
        following, predicted = jnp.split(self._equations(hidden, x), [self.hidden_size])
        return predicted, following + self.gain @ error_of(predicted)

    def estimate(
        self, x: Float[Array, "time regressors"], y: Float[Array, "time outputs"]
    ) -> Hidden:
        """An extended Kalman filter from the prior. Its gain settles to the observer's."""
        order, noise = self.hidden_size, self.prior.noise
        caution = _UNDERWEIGHTING if self.readout.size else 0.0

        def correct(belief: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[Any, None]:
            (shift, covariance), (slope, error, variance, measured) = belief, row
            spread = covariance @ slope
            total = (1 + caution) * jnp.abs((slope * spread).sum()) + variance
            gain = jnp.where(measured, spread / total, 0)
            shift = shift + gain * (error - (slope * shift).sum())
            return (shift, covariance - gain[:, None] * spread[None, :]), None

        def sample(belief: tuple[Array, Array], row: tuple[Array, Array]) -> tuple[Any, None]:
            (state, covariance), (x, y) = belief, row
            measured = ~jnp.isnan(y)
            values = self._equations(state, x)
            slopes = jax.jacfwd(self._equations)(state, x)
            error = jnp.where(measured, y, values[order:]) - values[order:]
            # One output at a time needs no matrix inverse.
            rows = slopes[order:], error, noise, measured
            (shift, covariance), _ = jax.lax.scan(correct, (0 * state, covariance), rows)
            used = jnp.where(measured[None, :], self.gain, 0)
            transition, unused = slopes[:order] - used @ slopes[order:], self.gain - used
            covariance = transition @ covariance @ transition.T
            covariance = (covariance + covariance.T) / 2 + (unused * noise[None, :]) @ unused.T
            values = self._equations(state + shift, x)
            error = jnp.where(measured, y, values[order:]) - values[order:]
            return (values[:order] + self.gain @ error, covariance), None

        return jax.lax.scan(sample, (self.prior.mean, self.prior.covariance), (x, y))[0][0]

    @property
    def hidden_size(self) -> int:
        return len(self.gain)

    @property
    def settling(self) -> int:
        return -(-self.hidden_size // self.gain.shape[1])

    @property
    def family(self) -> str:
        return "state-space"

    @property
    def structure(self) -> str:
        units = len(self.units.bias)
        states = f"{self.hidden_size} state{'s' * (self.hidden_size > 1)}"
        return f"{states}, {units} units" if units else f"{states}, linear"

    def trainable(self) -> Any:
        return self._mask(lambda c: [*jax.tree.leaves((c.linear, c.units)), c.readout, c.gain])

    def decayed(self) -> Any:
        return self._mask(lambda cell: [cell.units.weights, cell.readout])

    def _mask(self, where: Any) -> Any:
        nothing = jax.tree.map(lambda leaf: np.zeros(leaf.shape, bool), self)
        return eqx.tree_at(where, nothing, replace_fn=np.logical_not)

    def _equations(self, state: Hidden, x: RegressorVector) -> Float[Array, " equations"]:
        both = jnp.concatenate([state, x])
        if not self.readout.size:
            return self.linear(both)
        return self.linear(both) + self.rates * (self.readout @ jnp.tanh(self.units(both)))
