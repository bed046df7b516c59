"""Bounded samples of the records, and the ridge that suits them."""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsid.core.errors import InputError
from jaxsid.fit.rbf.problem import Problem
from jaxsid.model.scaling import Scaling
from jaxsid.records.data import Data
from jaxsid.records.excerpts import at_most
from jaxsid.records.lags import Regressors
from jaxsid.solvers.least_squares import complete_rows

# The ridges tried for the evidence, as multiples of the Gram matrix's largest eigenvalue.
_RIDGES = np.logspace(-12, 1, 53)
_PIECES = 64


class Rows(NamedTuple):
    """Complete rows of the one-step regression, scaled."""

    x: Float[np.ndarray, "rows regressors"]
    y: Float[np.ndarray, "rows outputs"]

    @staticmethod
    def of(data: Data, table: Regressors, scaling: Scaling, most: int) -> "Rows":
        """At most `most` rows. With many gaps, more of the records is read to find them."""
        for read in (most * 8**step for step in itertools.count()):
            part = at_most(data, read + _PIECES * table.reach, _PIECES)
            x, y = complete_rows(part, table, scaling)
            if part is data or len(y) >= most // 4:
                break
        if len(y) < 2:
            raise InputError("too few rows: fewer than 2 have all of their lagged samples present")
        thinned = np.linspace(0, len(x) - 1, min(len(x), most)).astype(int)
        return Rows(x[thinned], y[thinned])

    def spread(self, relevance: np.ndarray | float = 1.0) -> float:
        """The root mean square distance of the rows from their mean, with the axes so weighted."""
        return float(np.sqrt((self.x.var(axis=0) * relevance**2).sum())) or 1.0

    def candidates(self, count: int, generator: np.random.Generator) -> np.ndarray:
        """Up to `count` distinct rows, drawn at random and left in their order."""
        distinct = np.unique(self.x @ generator.normal(size=self.x.shape[1]), return_index=True)[1]
        return self.x[np.sort(generator.permutation(np.sort(distinct))[:count])]


def likeliest_ridge(problem: Problem, slots: int) -> float:
    """The ridge of greatest marginal likelihood with all candidates, carried over to `slots`.

    Nothing is selected on the way, so noise that a chosen network would interpolate counts as
    noise. Fewer centres need larger weights for the same function, hence a smaller ridge.
    """
    some = slice(None, None, -(-len(problem.gram) // 256))
    values, vectors = np.linalg.eigh(np.asarray(problem.gram, float)[some, some])
    rounding = 50 * np.finfo(problem.gram.dtype).eps
    values, rows = np.maximum(values, 0), float(problem.row_count)
    ridges = np.maximum(_RIDGES, rounding) * (values[-1] or 1.0)
    projections = (problem.correlations[:, some] @ vectors) ** 2
    left = problem.variances - (1 / (values + ridges[:, None])) @ projections.T
    left = np.maximum(left, rounding * problem.variances + np.finfo(float).tiny)
    freedom = max(rows - 1 - problem.slopes.any(axis=0).sum(), 1)
    cost = freedom * np.log(left).mean(axis=1) + np.log1p(values / ridges[:, None]).sum(axis=1)
    return float(rows * ridges[cost.argmin()] * min(slots / len(values), 1))
