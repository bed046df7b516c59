"""The loss of many ARX structures from one pass over the data."""

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Bool, Float

from jaxsid.model.scaling import Scaling
from jaxsid.records.data import Data
from jaxsid.records.lags import Regressors
from jaxsid.solvers.regression import Regression, Rows
from jaxsid.solvers.terms import candidate_terms

# Structures are solved in batches of this many matrix entries.
_BATCH_ENTRIES = 2**20
# Inner products are float64 on the host, however they were gathered.
_RIDGE, _FLOOR = 1e-14, 1e-13


class ArxLosses:
    """The one-step loss of any subset of `table`, all on the same rows, after one pass.

    With `validation`, coefficients come from `data` and losses from `validation`. `rows` counts
    the rows of `data` that each output is fitted on.
    """

    def __init__(
        self,
        data: Data,
        table: Regressors,
        intercept: bool = True,
        validation: Data | None = None,
        mesh: Mesh | None = None,
    ) -> None:
        scaling, terms = Scaling.of(data, centre=intercept), candidate_terms(table.size, 1)

        def per_output(data: Data) -> list[Regression]:
            groups = [Regression(rows, terms) for rows in Rows.grouped(data, table, scaling, mesh)]
            return [group for group in groups for _ in group.rows.outputs]

        self._fitted = self._judged = per_output(data)
        if validation is not None:
            self._judged = per_output(validation.aligned_to(data.channels))
        self._intercept, self._units = bool(intercept), scaling.y_scale**2
        self.rows = np.array([regression.count for regression in self._fitted])

    def __call__(
        self, used: Bool[np.ndarray, "*structures outputs regressors"], fitted: bool = False
    ) -> Float[np.ndarray, "*structures outputs"]:
        """Mean squared errors in the user's units; with `fitted`, on `data` in any case.

        The outputs axis of `used` may have length 1. Exact fits all get the same tiny loss.
        """
        used = np.atleast_2d(np.asarray(used, bool))
        shape = (*used.shape[:-2], len(self.rows))
        each = shape[-1], used.shape[-1]
        flat = np.broadcast_to(used, (*shape[:-1], *each)).reshape(-1, *each)
        constant = np.full((len(flat), 1), self._intercept)
        judges = self._fitted if fitted else self._judged
        losses = [
            _losses(fit, judge, output, np.hstack([constant, flat[:, output]]))
            for output, (fit, judge) in enumerate(zip(self._fitted, judges, strict=True))
        ]
        return (np.array(losses).T * self._units).reshape(shape)


def _losses(fit: Regression, judge: Regression, output: int, used: np.ndarray) -> np.ndarray:
    """Scaled mean squared errors. Structures of one size are solved together."""
    assert fit.matrix is not None and judge.matrix is not None
    target, judged = fit.target(output), judge.target(output)
    # The ridge settles dependent columns, such as a constant input's.
    matrix = fit.matrix + np.diag(_RIDGE * np.maximum(fit.diagonal, fit.count))
    losses, sizes = np.empty(len(used)), used.sum(axis=1)
    for size in np.unique(sizes):
        members = np.flatnonzero(sizes == size)
        step = max(_BATCH_ENTRIES // (size + 1) ** 2, 1)
        for batch in np.split(members, range(step, len(members), step)):
            columns = np.nonzero(used[batch])[1].reshape(len(batch), size, 1)
            square = columns, columns.mT
            weights = np.linalg.solve(matrix[square], matrix[columns, target])
            change = judge.matrix[square] @ weights - 2 * judge.matrix[columns, judged]
            losses[batch] = judge.diagonal[judged] + (weights * change).sum(axis=(1, 2))
    return np.maximum(losses / judge.count, max(_FLOOR, 10 * fit.rounding))
