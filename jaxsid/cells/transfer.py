"""Discrete transfer functions, each with its own denominator."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Float, Int

from jaxsid.cells.base import Cell, Hidden, Outputs, RegressorVector


class Transfer(Cell):
    """Per output, `A(q) (y - bias) = Σ B(q) / F(q) u`, summed over the inputs.

    `a` and `f` lack their leading 1, and `b[..., k]` multiplies the regressor `tap[..., k]`.
    A coefficient of exactly zero is padding, and does not train. An output's state is its own past
    and then that of each B/F, newest first; `spread` is the covariance of that state.
    """

    a: Float[Any, "outputs na"]
    b: Float[Any, "outputs inputs nb"]
    f: Float[Any, "outputs inputs nf"]
    bias: Float[Any, " outputs"]
    tap: Int[Any, "outputs inputs nb"]
    spread: Float[Any, "outputs states states"]

    def output(self, hidden: Hidden, x: RegressorVector) -> Outputs:
        return self._sample(hidden, x)[1]

    def advance(self, hidden: Hidden, x: RegressorVector, error: Outputs) -> Hidden:
        return self._sample(hidden, x)[0]

    def belief(self, x: RegressorVector) -> tuple[Hidden, Float[Array, "hidden hidden"]]:
        size = self.hidden_size
        return jnp.zeros(size, x.dtype), block_diag(*self.spread).reshape(size, size)

    @property
    def hidden_size(self) -> int:
        return self.a.size + self.f.size

    @property
    def settling(self) -> int:
        return 1

    @property
    def estimates_state(self) -> bool:
        return True

    @property
    def family(self) -> str:
        return "transfer"

    @property
    def structure(self) -> str:
        orders = {name: getattr(self, name).shape[-1] for name in "abf"}
        return " ".join(f"n{name}={order}" for name, order in orders.items() if order)

    def trainable(self) -> Any:
        return eqx.tree_at(
            lambda cell: (cell.a, cell.b, cell.f, cell.bias),
            self.decayed(),
            (self.a != 0, self.b != 0, self.f != 0, True),
        )

    def decayed(self) -> Any:
        return jax.tree.map(lambda _: False, self)

    def _sample(self, hidden: Hidden, x: RegressorVector) -> tuple[Hidden, Outputs]:
        (outputs, na), nf = self.a.shape, self.f.shape[-1]
        own, parts = jnp.split(hidden.reshape(self.spread.shape[:2]), [na], axis=1)
        parts = parts.reshape(self.f.shape)
        new = (self.b * x[self.tap]).sum(axis=2) - (self.f * parts).sum(axis=2)
        total = new.sum(axis=1) - (self.a * own).sum(axis=1)
        own = jnp.concatenate([total[:, None], own], axis=1)[:, :na]
        parts = jnp.concatenate([new[..., None], parts], axis=2)[..., :nf]
        following = jnp.concatenate([own, parts.reshape(outputs, self.f[0].size)], axis=1)
        return following.ravel(), total + self.bias
