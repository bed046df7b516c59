"""The perceptron: teacher-forced at horizon 1 (TFFMLP), recurrent in free run (RFMLP)."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxsid.cells.base import Cell, Hidden, Outputs, RegressorVector


class Layer(eqx.Module):
    weights: Float[Any, "units inputs"]
    bias: Float[Any, " units"]

    def __call__(self, x: Float[Array, " inputs"]) -> Float[Array, " units"]:
        return self.weights @ x + self.bias


def activation(z: Float[Array, " units"], kinks: Bool[Any, " units"] | None) -> Array:
    """tanh z, and z·tanh z for the units with `kinks`.

    That is a square near zero and |z| further out, which suits products, dead zones and overflows.
    """
    return jnp.tanh(z) if kinks is None else jnp.tanh(z) * jnp.where(kinks, z, 1)


class MLP(Cell):
    """Hidden tanh layers and a linear output, with an optional linear path around them.

    `kinks` are those of the first layer's `activation`.
    """

    layers: tuple[Layer, ...]
    readout: Layer
    linear: Float[Any, "outputs regressors"] | None = None
    kinks: Bool[Any, " units"] | None = None

    def output(self, hidden: Hidden, x: RegressorVector) -> Outputs:
        signal = x
        for index, layer in enumerate(self.layers):
            signal = activation(layer(signal), None if index else self.kinks)
        y = self.readout(signal)
        return y if self.linear is None else y + self.linear @ x

    @property
    def like_sized(self) -> bool:
        return True

    @property
    def family(self) -> str:
        return "mlp"

    @property
    def structure(self) -> str:
        return describe_layers(self.layers)

    def decayed(self) -> Any:
        nothing = jax.tree.map(lambda _: False, self)
        return eqx.tree_at(
            lambda cell: [layer.weights for layer in (*cell.layers, cell.readout)],
            nothing,
            replace_fn=lambda _: True,
        )


def describe_layers(layers: tuple[Layer, ...]) -> str:
    return f"{'-'.join(str(len(layer.bias)) for layer in layers)} units"
