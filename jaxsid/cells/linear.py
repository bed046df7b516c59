"""The ARX cell."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Complex, Float

from jaxsid.cells.base import Cell, Hidden, Outputs, RegressorVector


class Linear(Cell):
    """`weights @ x + bias`. Without an intercept the bias is not a parameter."""

    weights: Float[Any, "outputs regressors"]
    bias: Float[Any, " outputs"]
    intercept: bool = eqx.field(static=True, default=True)

    def output(self, hidden: Hidden, x: RegressorVector) -> Outputs:
        return self.weights @ x + self.bias

    def on_host(self, x: Float[Any, "regressors rows"]) -> Float[Any, "outputs rows"]:
        return self.weights @ x + self.bias[:, None]

    @property
    def family(self) -> str:
        return "arx"

    def trainable(self) -> Any:
        return eqx.tree_at(lambda cell: (cell.weights, cell.bias), self, (True, self.intercept))


def determinant_roots(a: Float[np.ndarray, "outputs outputs powers"]) -> Complex[np.ndarray, " n"]:
    """The poles of `A(q) y = 0`, for an A in rising powers of q⁻¹ that starts with the identity."""
    # The state holds each output as far back as any equation looks at it.
    depths = [int(np.flatnonzero(a[:, j].any(axis=0)).max()) for j in range(len(a))]
    state = [(j, lag) for j, depth in enumerate(depths) for lag in range(1, depth + 1)]
    companion = np.eye(len(state), k=-1)
    for row, (output, lag) in enumerate(state):
        if lag == 1:
            companion[row] = [-a[output, j, back] for j, back in state]
    return np.linalg.eigvals(companion).astype(complex)
