"""The inner products of a table of terms, from which any subset's fit follows without the data."""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float
from scipy.linalg.lapack import dposv, dpotrf, dsyev, dtrtri  # pyright: ignore

from jaxsid.core import limits
from jaxsid.core.errors import InputError
from jaxsid.core.precision import array_module, bucket, pad_axis, single_precision, traced
from jaxsid.model.scaling import Scaling
from jaxsid.records.data import Data
from jaxsid.records.lags import Regressors
from jaxsid.solvers.control import unbatched
from jaxsid.solvers.least_squares import (
    BLOCK_ROWS,
    Block,
    block_rows,
    blocks,
    gram,
    place_for,
    solve_triangle,
    triangle,
)
from jaxsid.solvers.moments import gram_by_moments
from jaxsid.solvers.terms import Monomials, Terms, expansion

# Up to this condition number the normal equations keep ten digits.
_WELL_CONDITIONED = 1e6
# Up to this one they keep seven, which serves where the data are noisy.
_FAIRLY_CONDITIONED, _NOISY = 1e9, 1e-8
# With more terms than this, rows of the Gram matrix are streamed as they are needed.
_WHOLE_GRAM_TERMS = 2048
_ROWS_PER_PASS = 32
_FEWEST_TERMS_FOR_MOMENTS = 64
# The features that a kernel holds at once: 32 MiB.
_BLOCK_ENTRIES = 2**22


@dataclass(frozen=True)
class Rows:
    """The one-step regression of some outputs, which can be streamed as often as needed."""

    data: Data
    table: Regressors
    scaling: Scaling
    outputs: tuple[int, ...]
    mesh: Mesh | None = None

    @staticmethod
    def grouped(data: Data, table: Regressors, scaling: Scaling, mesh: Any) -> list["Rows"]:
        """All outputs together or, lest one's gaps cost the others rows, each on its own."""
        every = tuple(range(len(data.outputs)))
        apart = len(every) > 1 and (traced(data) or data.missing)
        groups = [(j,) for j in every] if apart else [every]
        return [Rows(data, table, scaling, group, mesh) for group in groups]

    def gram(self, terms: Terms, columns: Any = None) -> tuple[np.ndarray, float]:
        size, degree = self.table.size, terms.shape[1]
        full = degree > 1 and _FEWEST_TERMS_FOR_MOMENTS <= len(terms) == math.comb(
            size + degree, size
        )
        if full and columns is None and block_rows(self.data, self.table) > BLOCK_ROWS:
            return gram_by_moments(self._stream(terms), size, degree, len(self.outputs), self.mesh)
        place = place_for(self.data, self.mesh)
        return gram(Monomials(terms), self._stream(terms), place, columns)

    def triangle(self, terms: Terms) -> tuple[np.ndarray, float]:
        return triangle(Monomials(terms), self._stream(terms), place_for(self.data, self.mesh))

    def _stream(self, terms: Terms) -> Iterator[Block]:
        size = block_rows(self.data, self.table)
        while min(size, BLOCK_ROWS) * len(terms) > _BLOCK_ENTRIES:
            size //= 2
        return blocks(self.data, self.table, self.scaling, self.outputs, size)


class Regression:
    """Inner products among the columns [terms, outputs] of `count` rows, in float64 on the host.

    They are held as the whole Gram `matrix`, or as its rows streamed on demand when there are many
    terms. A `precise` one, as all are in float32 or under a trace, also has a `factor` from QR.
    `rounding` is the part of a column's squared norm below which they say nothing.
    """

    count: Any
    diagonal: Float[Any, " all"]
    rounding: float

    def __init__(self, rows: Rows, terms: Terms, precise: bool = False) -> None:
        self.rows, self.terms, self.xp = rows, terms, jnp if traced(rows.data) else np
        self.matrix: np.ndarray | None = None
        self.factor: np.ndarray | None = None
        self._streamed: dict[int, np.ndarray] = {}
        if len(terms) > _WHOLE_GRAM_TERMS and terms.shape[1] > 1 and self.xp is np:
            self.fetch(range(len(terms), len(terms) + len(rows.outputs)))
        elif precise or single_precision() or self.xp is not np:
            limits.check("entries of Gram matrices", len(terms) ** 2)
            factor, self.count = rows.triangle(terms)
            self._hold_factor(factor)
        else:
            matrix, self.count = rows.gram(terms)
            self.matrix, self.diagonal, self.rounding = matrix, matrix.diagonal(), _rounding(matrix)
        if self.xp is np and not np.isfinite(self.diagonal).all():
            raise InputError("the terms overflow on these data: lower the degree or drop outliers")

    def target(self, output: int) -> int:
        """The column of an output."""
        return len(self.terms) + self.rows.outputs.index(output)

    def fetch(self, columns: Iterable[int], likely: Iterable[int] = ()) -> None:
        """Make rows of the Gram matrix ready. A pass with room to spare takes `likely` ones too."""
        wanted = [] if self.matrix is not None else [c for c in columns if c not in self._streamed]
        if not wanted:
            return
        size = bucket(len(wanted), _ROWS_PER_PASS)
        for column in map(int, likely):
            if len(wanted) == size:
                break
            if column not in self._streamed and column not in wanted:
                wanted.append(column)
        found, self.count = self.rows.gram(self.terms, pad_axis(np.array(wanted), size))
        self.diagonal, self.rounding = found[-1].astype(float), _rounding(found)
        self._streamed.update(zip(wanted, found.astype(float), strict=False))

    def products(self, columns: Any) -> Float[np.ndarray, "columns all"]:
        """Rows of the Gram matrix."""
        if self.matrix is not None:
            return self.matrix.take(self.xp.asarray(columns, int), axis=0)
        self.fetch(columns)
        return np.array([self._streamed[column] for column in columns])

    def row(self, column: int) -> Float[np.ndarray, " all"]:
        return self.products([column])[0] if self.matrix is None else self.matrix[column]

    def project(self, chosen: Any, target: int) -> tuple[np.ndarray, ...]:
        """With LLᵀ the Gram matrix of the `chosen` columns: L⁻¹, every column's coordinates in
        their orthonormal basis, and the squared norm and product with `target` of what is left.
        """
        if self.factor is not None:
            basis, inverse = unbatched(_orthonormal)(self.factor[:, chosen], chosen >= 0)
            coordinates = basis.T @ self.factor
            left = self.factor - basis @ coordinates
            return inverse, coordinates, _squared_norms(left), left[:, target] @ left
        products = self.products([*chosen.tolist(), target])
        lower, failed = dpotrf(products[:-1].take(chosen, 1), lower=True)
        if failed:
            raise np.linalg.LinAlgError
        inverse = dtrtri(lower, lower=True)[0]
        coordinates = inverse @ products[:-1]
        correlations = products[-1] - coordinates[:, target] @ coordinates
        return inverse, coordinates, self.diagonal - _squared_norms(coordinates), correlations

    def extend(self, projection: Sequence[np.ndarray], column: int, target: int) -> tuple[Any, ...]:
        """`project` with one more column, by one step of Cholesky's factorisation."""
        inverse, coordinates, norms, correlations = projection
        root, known, size = math.sqrt(norms[column]), coordinates[:, column], len(inverse)
        row = (self.row(column) - known.dot(coordinates)) / root
        larger = np.zeros((size + 1, size + 1))
        larger[:size, :size] = inverse
        larger[size, :size], larger[size, size] = known.dot(inverse) / -root, 1 / root
        left = norms - row * row, correlations - row[target] * row
        return larger, np.concatenate([coordinates, row[None]]), *left

    def condition(self, columns: Any) -> float:
        """The condition number of these columns' Gram matrix, each scaled to unit norm."""
        norms = np.sqrt(self.diagonal[columns])
        if not norms.all():
            return math.inf
        gram = self.products(columns).take(columns, 1) / (norms[:, None] * norms)
        values = dsyev(gram, compute_v=False)[0]
        return values[-1] / values[0] if values[0] > 0 else math.inf

    def rescaled(self, scaling: Scaling) -> "Regression":
        """The same for another scaling of the channels, with no new pass if the matrix is whole."""
        rows, old = replace(self.rows, scaling=scaling), self.rows.scaling
        if self.matrix is None or self.xp is not np:
            return Regression(rows, self.terms)
        slopes = old.u_scale / scaling.u_scale, old.y_scale / scaling.y_scale
        shifts = scaling.scale_u(old.u_offset), scaling.scale_y(old.y_offset)
        count, change = len(self.terms), np.zeros(self.matrix.shape)
        for column, output in enumerate(rows.outputs, count):
            change[column, column], change[0, column] = slopes[1][output], shifts[1][output]
        per_regressor = (rows.table.per_regressor(*pair) for pair in (slopes, shifts))
        change[:count, :count] = expansion(self.terms, *per_regressor)
        other = copy.copy(self)
        other.rows = rows
        if self.factor is None:
            other.matrix = matrix = change.T @ self.matrix @ change
            other.diagonal = matrix.diagonal()
        else:
            other._hold_factor((self.factor @ change).astype(self._dtype))
        return other

    def solve(self, subsets: Sequence[tuple[int, Any]]) -> list[Any]:
        """Least-squares coefficients for each (output, columns), in at most one more pass."""
        found = [self._solve_gram(output, columns) for output, columns in subsets]
        hard = [index for index, solution in enumerate(found) if solution is None]
        if not hard:
            return found
        if self.factor is None:
            used = np.unique(np.concatenate([subsets[index][1] for index in hard]))
            features = bucket(len(used), 16) if len(used) <= 64 else len(used)
            factor = self.rows.triangle(pad_axis(self.terms[used], features, value=-1))[0]
            subsets = [(output, np.searchsorted(used, columns)) for output, columns in subsets]
        else:
            features, factor = len(self.terms), self.factor.astype(self._dtype)
        for index in hard:
            output, columns = subsets[index]
            solution = solve_triangle(factor, features, columns)
            found[index] = solution[:, self.rows.outputs.index(output)]
        return found

    def variance(self, output: int, columns: Any, coefficients: Any) -> Any:
        """That of the errors of these least-squares coefficients. A column of -1 is padding."""
        target, xp = self.target(output), self.xp
        energy, explained = self.diagonal[target], self.row(target)[columns] @ coefficients
        freedom = xp.maximum(self.count - (columns >= 0).sum(dtype=float), 1)
        return xp.maximum(energy - explained, self.rounding * energy) / freedom

    def _solve_gram(self, output: int, columns: Any) -> np.ndarray | None:
        """None where the normal equations would lose too many digits."""
        if not len(columns):
            return np.zeros(0)
        if self.factor is not None or single_precision():
            return None
        condition, target = self.condition(columns), self.target(output)
        if condition > _FAIRLY_CONDITIONED:
            return None
        products = self.products(columns)
        solution = dposv(products.take(columns, 1), products[:, target])[1]
        noisy = solution @ products[:, target] < (1 - _NOISY) * self.diagonal[target]
        return solution if noisy or condition <= _WELL_CONDITIONED else None

    def _hold_factor(self, factor: np.ndarray) -> None:
        self._dtype, self.factor = factor.dtype, factor.astype(float)
        self.matrix = matrix = self.factor.T @ self.factor
        self.diagonal = matrix.diagonal()
        # In float64 the data's own rounding, magnified by their offsets, is the larger error.
        self.rounding = max(10 * float(np.finfo(factor.dtype).eps), 1e-13) ** 2


def _orthonormal(columns: Any, used: Any) -> tuple[Any, Any]:
    """Q and the inverse of Rᵀ, with zeros and the identity for the unused columns at the end."""
    xp = array_module(columns)
    basis, upper = xp.linalg.qr(columns)
    upper = xp.where(used[None], upper, xp.eye(len(used)))
    return xp.where(used[None], basis, 0), xp.linalg.inv(upper.T)


def _rounding(products: np.ndarray) -> float:
    return 20 * float(np.finfo(products.dtype).eps)


def _squared_norms(matrix: np.ndarray) -> np.ndarray:
    return array_module(matrix).einsum("ij,ij->j", matrix, matrix)
