"""The recurrent multilayer perceptron of Chong and Parlos (their equations 12 and 13).

With only inputs among its regressors it is the plain RMLP. With past outputs too, it is the
TFRMLP at horizon 1 and the GRRMLP in free run.
"""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Float

from jaxsid.cells.base import Cell, Hidden, Outputs, RegressorVector
from jaxsid.cells.mlp import Layer, describe_layers


class RMLP(Cell):
    """Each hidden unit also sees the last values of all the units of its own layer.

    `links[i]` has layer i's recurrent weights on its diagonal and its cross-talk weights off it.
    The hidden state is the last values of all hidden units.
    """

    layers: tuple[Layer, ...]
    links: tuple[Float[Any, "units units"], ...]
    readout: Layer

    def output(self, hidden: Hidden, x: RegressorVector) -> Outputs:
        return self.readout(self._activations(hidden, x)[-1])

    def advance(self, hidden: Hidden, x: RegressorVector, error: Outputs) -> Hidden:
        return jnp.concatenate(self._activations(hidden, x))

    @property
    def hidden_size(self) -> int:
        return sum(len(links) for links in self.links)

    @property
    def like_sized(self) -> bool:
        return True

    @property
    def family(self) -> str:
        return "rmlp"

    @property
    def structure(self) -> str:
        return describe_layers(self.layers)

    def _activations(self, hidden: Hidden, x: RegressorVector) -> list[Hidden]:
        signals, first = [x], 0
        for layer, links in zip(self.layers, self.links, strict=True):
            last = hidden[first : first + len(links)]
            signals.append(jnp.tanh(layer(signals[-1]) + links @ last))
            first += len(links)
        return signals[1:]
