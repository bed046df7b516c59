"""Final weights for chosen centres, from every row of the data, by a streamed QR."""

from collections.abc import Iterator

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsid.cells.rbf import RBF, gaussian_basis
from jaxsid.core.precision import bucket, pad_axis
from jaxsid.core.progress import Progress
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.solvers.least_squares import BLOCK_ROWS, Block, blocks, triangle


class _Features(eqx.Module):
    centres: Float[Array, "centres regressors"]
    widths: Float[Array, "1 regressors"]

    def __call__(self, x: Float[Array, "rows regressors"]) -> Float[Array, "rows features"]:
        gaussians = gaussian_basis(x, self.centres, self.widths)
        return jnp.concatenate([jnp.ones_like(x[:, :1]), x, gaussians], axis=1)


def refitted(
    cells: RBF, wanted: np.ndarray, frame: Model, data: Data, ridge: float, progress: Progress
) -> RBF:
    """The stack with its `wanted` cells fitted to all of `data`. All centres share their widths."""
    used = cells.active & wanted[:, None]
    centres, columns = np.unique(cells.centres[used], axis=0, return_inverse=True)
    axes, outputs = centres.shape[1], cells.bias.shape[1]
    design = _Features(pad_axis(centres, bucket(len(centres), 64)), cells.widths[0, :1])
    size = BLOCK_ROWS * (8 if len(data) > 8 * BLOCK_ROWS * len(data.records) else 1)
    total = sum(len(range(frame.reach, len(y), size)) for _, y in data.records)

    def stream() -> Iterator[Block]:
        for done, block in enumerate(blocks(data, frame.regressors, frame.scaling, size=size)):
            yield block
            progress("refitting on all rows", done + 1, total)

    factor = triangle(design, stream())[0].astype(float)
    affine = 1 + axes * bool(np.any(cells.linear))
    weights, bias, linear = (np.array(a) for a in (cells.weights, cells.bias, cells.linear))
    owners = np.nonzero(used)[0]
    for index in np.flatnonzero(wanted):
        own = np.concatenate([np.arange(affine), 1 + axes + columns.ravel()[owners == index]])
        system = np.vstack([factor[:, own], np.sqrt(ridge) * np.eye(len(own))[affine:]])
        targets = pad_axis(factor[:, -outputs:], len(system))
        solution = np.linalg.lstsq(system, targets, rcond=1e-12)[0].T
        bias[index], linear[index, :, : affine - 1] = solution[:, 0], solution[:, 1:affine]
        weights[index][:, used[index]] = solution[:, affine:]
    return eqx.tree_at(lambda c: (c.weights, c.bias, c.linear), cells, (weights, bias, linear))
