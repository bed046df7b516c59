"""The form in which hundreds of networks run at once."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxsid.cells.base import Cell, Hidden, Outputs, RegressorVector
from jaxsid.cells.rbf import RBF


class Compact(Cell):
    """`RBF` with one width for all centres, kept axis by axis for a CPU to vectorise."""

    centres: tuple[Float[Any, " centres"], ...]
    scale: Float[Any, " regressors"]
    weights: Float[Any, "outputs centres"]
    affine: Float[Any, "outputs terms"]

    @staticmethod
    def stack_of(cells: RBF) -> "Compact":
        scale = 0.5**0.5 / cells.widths[:, 0]
        affine = np.concatenate([cells.bias[..., None], np.asarray(cells.linear)], axis=2)
        by_axis = np.moveaxis(cells.centres * scale[:, None], 2, 0).copy()
        return Compact(tuple(by_axis), scale, cells.weights, affine)

    def output(self, hidden: Hidden, x: RegressorVector) -> Outputs:
        distances = sum(
            (own - row) ** 2 for own, row in zip(x * self.scale, self.centres, strict=True)
        )
        gaussians = (self.weights * jnp.exp(-distances)[None]).sum(axis=1)
        return gaussians + self.affine[:, 0] + (self.affine[:, 1:] * x[None]).sum(axis=1)
