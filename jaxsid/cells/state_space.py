"""A linear state-space model plus a network, with an observer."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsid.cells.base import Hidden, ObservedCell, Outputs, RegressorVector
from jaxsid.cells.mlp import Layer, activation
from jaxsid.core.precision import array_module, pad_axis

# While the state is uncertain a linearisation is too, so the filter trusts each sample less.
_UNDERWEIGHTING = 0.1
# A new record may start further out than the training records went.
_PRIOR_WIDENING = 2.0
# Process noise, as a part of the states' motion, over measurement noise.
_NOISE_RATIOS = (1.0, 1e4, 1e9)


class Prior(eqx.Module):
    """What the filter assumes before the warm-up: the states' spread and the one-step errors'."""

    mean: Float[Any, " states"]
    covariance: Float[Any, "states states"]
    noise: Float[Any, " outputs"]


class StateSpace(ObservedCell):
    """`x⁺ = Ax + Bu + net(x, u) + K·error` and `y = Cx + Du + net(x, u)`, with u the regressors.

    `linear.weights` is [[A, B], [C, D]]. Both equations share the net's hidden `units`. Its
    outputs are multiplied by `rates`, the typical size of each equation's change in one sample,
    so that its weights are of like size at any sample rate. A rate of 0 shuts the net out of an
    equation, and `sees` says which of the states and regressors enter it: a net in the output
    equation alone makes a Wiener model, one on the regressors alone a Hammerstein model, and
    one on the states alone an input-affine model. `kinks` are those of the net's `activation`.
    A model that `integrates` exactly stays so in training, and keeps its output equation.

    A state or unit whose weights are all zero is padding. Its gradient is zero too, so it stays so.
    """

    linear: Layer
    units: Layer
    readout: Float[Any, "equations units"]
    gain: Float[Any, "states outputs"]
    rates: Float[Any, " equations"]
    sees: Bool[Any, " arguments"]
    prior: Prior
    kinks: Bool[Any, " units"] | None = None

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
        return self.estimate_railed(x, y, jnp.zeros_like(y))

    def estimate_railed(
        self,
        x: Float[Array, "time regressors"],
        y: Float[Array, "time outputs"],
        side: Float[Array, "time outputs"],
    ) -> Hidden:
        """An extended Kalman filter from the prior. Its gain settles to the observer's.

        A sample at a rail says only that the output is there or beyond. It pushes a state that
        falls short, and makes none more certain.
        """
        order, noise = self.hidden_size, self.prior.noise
        caution = _UNDERWEIGHTING if self.readout.size else 0.0

        def correct(belief: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[Any, None]:
            (shift, covariance), (slope, error, variance, measured, side) = belief, row
            spread = covariance @ slope
            total = (1 + caution) * jnp.abs((slope * spread).sum()) + variance
            gain = jnp.where(measured, spread / total, 0)
            shift = shift + gain * _short_of(side, error - (slope * shift).sum())
            gain = jnp.where(side == 0, gain, 0)
            return (shift, covariance - gain[:, None] * spread[None, :]), None

        def sample(belief: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[Any, None]:
            (state, covariance), (x, y, side) = belief, row
            measured = ~jnp.isnan(y)
            values = self._equations(state, x)
            slopes = jax.jacfwd(self._equations)(state, x)
            error = jnp.where(measured, y, values[order:]) - values[order:]
            # One output at a time needs no matrix inverse.
            rows = slopes[order:], error, noise, measured, side
            (shift, covariance), _ = jax.lax.scan(correct, (0 * state, covariance), rows)
            used = jnp.where((measured & (side == 0))[None, :], self.gain, 0)
            transition, unused = slopes[:order] - used @ slopes[order:], self.gain - used
            covariance = transition @ covariance @ transition.T
            covariance = (covariance + covariance.T) / 2 + (unused * noise[None, :]) @ unused.T
            values = self._equations(state + shift, x)
            error = jnp.where(measured, y, values[order:]) - values[order:]
            return (values[:order] + self.gain @ _short_of(side, error), covariance), None

        return jax.lax.scan(sample, (self.prior.mean, self.prior.covariance), (x, y, side))[0][0]

    @property
    def hidden_size(self) -> int:
        return len(self.gain)

    @property
    def settling(self) -> int:
        return 1

    @property
    def like_sized(self) -> bool:
        return True

    @property
    def family(self) -> str:
        return "state-space"

    @property
    def structure(self) -> str:
        units = len(self.units.bias)
        states = f"{self.hidden_size} state{'s' * (self.hidden_size > 1)}"
        if not units:
            return f"{states}, linear"
        order = self.hidden_size
        kinds = {
            " (Wiener)": not self.rates[:order].any(),
            " (Hammerstein)": not self.sees[:order].any(),
            " (integrating)": self.integrates,
            " (input-affine)": self.sees[order:].size and not self.sees[order:].any(),
        }
        return f"{states}, {units} units{next((name for name in kinds if kinds[name]), '')}"

    @property
    def integrates(self) -> Bool[Any, ""]:
        """Whether the first state is a pure sum that no state equation depends on."""
        column = self.linear.weights[: self.hidden_size, 0]
        return ~self.sees[0] & (column[0] == 1) & (column[1:] == 0).all()

    def trainable(self) -> Any:
        rows, columns = np.indices(self.linear.weights.shape)
        held = self.integrates & ((columns == 0) | (rows >= self.hidden_size))
        net = self.decayed()
        return replace(
            net, linear=Layer(~held, True), units=Layer(net.units.weights, True), gain=True
        )

    def decayed(self) -> Any:
        xp = array_module(self.sees, self.rates)
        return replace(
            jax.tree.map(lambda _: False, self),
            units=Layer(xp.broadcast_to(self.sees[None, :], self.units.weights.shape), False),
            readout=xp.broadcast_to((self.rates != 0)[:, None], self.readout.shape),
        )

    def correcting(self) -> Any:
        return replace(jax.tree.map(lambda _: False, self), gain=True)

    def observers(self) -> Iterator[Self]:
        gains = itertools.chain([self.gain, 0 * self.gain], self._kalman_gains())
        return (cell for gain in gains if (cell := replace(self, gain=gain)).is_steady)

    @property
    def is_steady(self) -> Bool[Any, ""]:
        """Whether the gain makes the cell no less stable, far from the data.

        There tanh units are flat, and kinked ones have a slope of ±1 that depends on the side.
        """
        xp, order = array_module(self), self.hidden_size
        weights, slopes = self.units.weights[:, :order], self.linear.weights[None, :, :order]
        if self.kinks is not None:
            sides = xp.where(self.kinks[None, :], xp.sign(weights.T), 0)
            net = xp.einsum("e,eu,du,us->des", self.rates, self.readout, sides, weights)
            slopes = xp.concatenate([slopes, slopes + net, slopes - net])
        a, c = xp.split(slopes, [order], axis=1)
        both = xp.stack([a - self.gain[None] @ c, a])
        with_gain, without = abs(xp.linalg.eigvals(both)).max(axis=2)
        return (with_gain <= xp.maximum(without, 1)).all()

    def with_prior(self, mean: Any, covariance: Any, noise: Any) -> Self:
        return replace(self, prior=Prior(mean, _PRIOR_WIDENING * covariance, noise))

    def resized(self, order: int, units: int) -> Self:
        """With padding added after the states and the units, or the last of them cut off."""
        old = self.hidden_size

        def states(array: Any, *axes: int) -> Any:
            for axis in axes:
                own, rest = np.split(array, [old], axis)
                own = pad_axis(own, max(order, old), axis).take(range(order), axis)
                array = np.concatenate([own, rest], axis)
            return array

        def net(array: Any, axis: int) -> Any:
            return pad_axis(array, max(units, array.shape[axis]), axis).take(range(units), axis)

        return replace(
            self,
            linear=Layer(states(self.linear.weights, 0, 1), states(self.linear.bias, 0)),
            units=Layer(net(states(self.units.weights, 1), 0), net(self.units.bias, 0)),
            readout=net(states(self.readout, 0), 1),
            kinks=None if self.kinks is None or not units else net(self.kinks, 0),
            gain=states(self.gain, 0),
            rates=states(self.rates, 0),
            sees=states(self.sees, 0),
            prior=Prior(
                states(self.prior.mean, 0), states(self.prior.covariance, 0, 1), self.prior.noise
            ),
        )

    def trimmed(self) -> tuple[Self, None]:
        arguments = np.vstack([self.linear.weights, self.units.weights])[:, : self.hidden_size]
        used = (
            arguments.any(axis=0),
            np.column_stack([self.units.weights, self.readout.T]).any(axis=1),
        )
        order, units = (int(np.flatnonzero(each).max(initial=-1)) + 1 for each in used)
        return self.resized(max(order, 1), units), None

    def _kalman_gains(self) -> Iterator[Float[np.ndarray, "states outputs"]]:
        """Gains decades apart, for the cell linearised over states of about unit size."""
        from scipy.linalg import solve_discrete_are

        order, units, rates = self.hidden_size, self.units, self.rates
        width = np.sqrt(1 + np.pi / 2 * (units.weights**2).sum(axis=1))
        level, kinks = np.tanh(units.bias / width), False if self.kinks is None else self.kinks
        slopes = np.where(kinks, level, (1 - level**2) / width)
        net = rates[:, None] * (self.readout * slopes) @ units.weights
        a, c = np.split((self.linear.weights + net)[:, :order], [order])
        motion = np.where(rates[:order] > 0, rates[:order], np.abs(1 - np.diagonal(a)))
        motion = motion * a.any(axis=1)
        # Noise may move every state, or only the fastest, as a force moves speed and not position.
        shapes = motion, motion * (motion == motion.max())
        for ratio, shape in itertools.product(_NOISE_RATIOS, shapes):
            with contextlib.suppress(ValueError, np.linalg.LinAlgError):
                process = ratio * np.diag(shape**2)
                spread = solve_discrete_are(a.T, c.T, process, np.eye(len(c)), balanced=False)
                yield np.linalg.solve(c @ spread @ c.T + np.eye(len(c)), c @ spread @ a.T).T

    def _equations(self, state: Hidden, x: RegressorVector) -> Float[Array, " equations"]:
        both = jnp.concatenate([state, x])
        if not self.readout.size:
            return self.linear(both)
        net = self.readout @ activation(self.units(both), self.kinks)
        return self.linear(both) + self.rates * net


def _short_of(side: Array, error: Array) -> Array:
    """The error, but 0 where the sample is at a rail and the prediction beyond it."""
    return jnp.where(side * error < 0, 0, error)
