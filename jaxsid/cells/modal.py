"""Many modes, in feedback with a small static network."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsid.cells.base import Cell, Hidden, Outputs, RegressorVector
from jaxsid.cells.mlp import Layer, activation

_LARGEST_POLE = 0.9999


class Modal(Cell):
    """`x⁺ = Ax + Bu + Ew` and `y = Cx + Du + Fw`, where `w = net(z)` and z is a few `taps` of x.

    A is block diagonal, so the size grows with the order and not with its square, as long as the
    nonlinearity is local, as a joint or a bearing is. A row (a, b) of `poles` is the pair a ± ib,
    or a ± b where its `signs` is 1 and not -1. Poles outside the unit circle are drawn in.

    `drive` holds B and `sensors` [C, D]. `forces` is [E; F], over the `rates` that make a unit
    force move each state alike. States have unit variance. A warm-up allows them only `spread`,
    which is less where the model leaves much unexplained.
    """

    poles: Float[Any, "modes 2"]
    signs: Float[Any, " modes"]
    drive: Layer
    sensors: Layer
    taps: Float[Any, "taps states"]
    units: Layer
    readout: Float[Any, "forces units"]
    forces: Float[Any, "equations forces"]
    rates: Float[Any, " equations"]
    spread: Float[Any, ""]

    def output(self, hidden: Hidden, x: RegressorVector) -> Outputs:
        return self.react(hidden, x, lambda own: own)[0]

    def advance(self, hidden: Hidden, x: RegressorVector, error: Outputs) -> Hidden:
        return self.react(hidden, x, lambda own: own)[1]

    def react(
        self, hidden: Hidden, x: RegressorVector, error_of: Callable[[Outputs], Outputs]
    ) -> tuple[Outputs, Hidden]:
        (first, second), (a, b) = jnp.split(hidden, 2), self.poles.T
        # Training would otherwise let an idle mode grow, and cancel that by the initial state.
        squared = a**2 + b**2 + (1 + self.signs) * jnp.abs(a * b)
        a, b = self.poles.T * jax.lax.rsqrt(jnp.maximum(squared / _LARGEST_POLE**2, 1))[None, :]
        turned = jnp.concatenate([a * first + self.signs * b * second, b * first + a * second])
        following, predicted = turned + self.drive(x), self.sensors(jnp.concatenate([hidden, x]))
        if not self.readout.size:
            return predicted, following
        w = self.readout @ activation(self.units(self.taps @ hidden), None)
        pushed, added = jnp.split(self.rates * (self.forces @ w), [len(hidden)])
        return predicted + added, following + pushed

    def belief(self, x: RegressorVector) -> tuple[Hidden, Float[Array, "hidden hidden"]]:
        size = self.hidden_size
        return jnp.zeros(size, x.dtype), self.spread * jnp.eye(size, dtype=x.dtype)

    @property
    def hidden_size(self) -> int:
        return 2 * len(self.poles)

    @property
    def settling(self) -> int:
        return 1

    @property
    def estimates_state(self) -> bool:
        return True

    @property
    def like_sized(self) -> bool:
        return True

    @property
    def family(self) -> str:
        return "modal"

    @property
    def structure(self) -> str:
        units = len(self.units.bias)
        return f"{len(self.poles)} modes, " + (f"{units} units" if units else "linear")

    def trainable(self) -> Any:
        return replace(super().trainable(), signs=False, rates=False, spread=False)

    def decayed(self) -> Any:
        nothing = jax.tree.map(lambda _: False, self)
        return replace(nothing, taps=True, units=Layer(True, False), readout=True, forces=True)
