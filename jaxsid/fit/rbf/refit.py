"""The weights of chosen centres, fitted again to every row in bounded memory."""

import numpy as np

from jaxsid.cells.rbf import RBF, gaussian_basis
from jaxsid.core.progress import Progress
from jaxsid.fit.rbf.problem import Problem, reduced
from jaxsid.fit.rbf.solvers import ridge_cells
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.solvers.least_squares import BLOCK_ROWS, blocks


def refitted(
    masks: np.ndarray, problem: Problem, slots: int, frame: Model, data: Data, progress: Progress
) -> RBF:
    """The stack of networks with these masks of `problem`'s centres, fitted to all of `data`."""
    used = masks.any(axis=0)
    centres, widths = problem.centres[used], problem.widths[:1]
    # What the search found affine is taken out first, so that wide Gaussians keep their digits.
    kept = np.r_[used, np.ones(len(problem.variances), bool)]
    known = np.vstack([problem.offsets[kept], problem.slopes[kept].T])
    total = -(-sum(max(len(y) - frame.reach, 0) for _, y in data.records) // BLOCK_ROWS)
    products = np.zeros((sum(known.shape),) * 2)
    for done, block in enumerate(blocks(data, frame.regressors, frame.scaling), 1):
        x, y = (np.asarray(part)[np.asarray(block.weight) > 0] for part in block[:2])
        affine = np.column_stack([np.ones(len(x)), x])
        rest = np.hstack([gaussian_basis(x, centres, widths), y]) - affine @ known
        columns = np.hstack([affine, rest])
        products += columns.T @ columns
        progress("refitting on all rows", done, total)
    size = 1 + centres.shape[1] * bool(problem.slopes.any())
    rows, across = products[0, 0], products[:size, len(known) :]
    known[:size] += (more := np.linalg.lstsq(products[:size, :size], across, rcond=1e-12)[0])
    moments = (products[len(known) :, len(known) :] - across.T @ more) / rows
    whole = reduced(centres, widths, moments, known[0], known[1:], rows, problem.ridge)
    return ridge_cells(whole, masks[:, used], slots)
