"""The ARX cell."""

from typing import Any

import equinox as eqx
from jaxtyping import Float

from jaxsid.cells.base import Cell, Hidden, Outputs, RegressorVector


class Linear(Cell):
    """`weights @ x + bias`. Without an intercept the bias is not a parameter."""

    weights: Float[Any, "outputs regressors"]
    bias: Float[Any, " outputs"]
    intercept: bool = eqx.field(static=True, default=True)

    def output(self, hidden: Hidden, x: RegressorVector) -> Outputs:
        return self.weights @ x + self.bias

    @property
    def family(self) -> str:
        return "arx"

    def trainable(self) -> Any:
        return eqx.tree_at(lambda cell: (cell.weights, cell.bias), self, (True, self.intercept))
