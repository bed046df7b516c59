"""The inner products of a table of terms, from which any subset's fit follows without the data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float

from jaxsid.data import Data
from jaxsid.errors import InputError
from jaxsid.fit.least_squares import block_rows, blocks, gram, solve_triangle, triangle
from jaxsid.fit.terms import Monomials, Terms, expansion
from jaxsid.lags import Regressors
from jaxsid.model.scaling import Scaling
from jaxsid.precision import bucket, pad_axis, single_precision

# With more terms than this, rows of the Gram matrix are streamed as they are needed.
_WHOLE_GRAM_TERMS = 2048
_ROWS_PER_PASS = 32
# Features of one block: 64 MiB.
_BLOCK_ENTRIES = 2**23
# The normal equations serve while they keep ten digits; past that, QR takes another pass.
_GRAM_CONDITION = 1e6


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
        groups = [(j,) for j in every] if len(every) > 1 and data.missing else [every]
        return [Rows(data, table, scaling, group, mesh) for group in groups]

    def reduce(self, method: Any, terms: Terms, **options: Any) -> tuple[np.ndarray, float]:
        """One pass of `gram` or `triangle` over these terms."""
        size = block_rows(self.data, self.table)
        while size * len(terms) > _BLOCK_ENTRIES and len(terms) > _WHOLE_GRAM_TERMS:
            size //= 2
        stream = blocks(self.data, self.table, self.scaling, self.outputs, size)
        result, count = method(Monomials(terms), stream, self.mesh, **options)
        if not np.isfinite(result).all():
            raise InputError("the terms overflow on these data: lower the degree or drop outliers")
        return result, count


class Regression:
    """Inner products among [terms, outputs] on some rows, in float64 on the host.

    `rounding` is the part of a column's squared norm below which they say nothing.
    """

    def __init__(self, rows: Rows, terms: Terms, whole: bool = False) -> None:
        self.rows, self.terms = rows, terms
        self.matrix: np.ndarray | None = None
        self.factor: np.ndarray | None = None
        self._streamed: dict[int, np.ndarray] = {}
        if len(terms) > _WHOLE_GRAM_TERMS and not whole:
            self.fetch(range(len(terms), len(terms) + len(rows.outputs)))
            return
        if single_precision():
            self.factor, self.count = rows.reduce(triangle, terms)
            precise = self.factor.astype(float)
            self.matrix = precise.T @ precise
            self.rounding = float(10 * np.finfo(self.factor.dtype).eps) ** 2
        else:
            self.matrix, self.count = rows.reduce(gram, terms)
            self.rounding = 20 * float(np.finfo(float).eps)
        self.diagonal = np.diagonal(self.matrix)

    def target(self, output: int) -> int:
        """The column of an output."""
        return len(self.terms) + self.rows.outputs.index(output)

    def fetch(self, columns: Any, likely: Any = ()) -> None:
        """Make rows of the Gram matrix ready. A pass with room to spare takes `likely` ones too."""
        if self.matrix is not None:
            return
        wanted = [int(column) for column in columns if column not in self._streamed]
        if not wanted:
            return
        size = bucket(len(wanted), _ROWS_PER_PASS)
        for column in map(int, likely):
            if len(wanted) == size:
                break
            wanted += [column] * (column not in self._streamed and column not in wanted)
        batch = pad_axis(np.array(wanted), size)
        found, self.count = self.rows.reduce(gram, self.terms, columns=batch)
        self.rounding = 20 * float(np.finfo(found.dtype).eps)
        self.diagonal = found[-1].astype(float)
        self._streamed.update(zip(wanted, found.astype(float), strict=False))

    def products(self, columns: Sequence[int]) -> Float[np.ndarray, "columns all"]:
        """Rows of the Gram matrix."""
        if self.matrix is not None:
            return self.matrix[list(columns)]
        self.fetch(columns)
        return np.array([self._streamed[column] for column in columns])

    def rescaled(self, scaling: Scaling) -> "Regression":
        """The same for another scaling of the channels, with no new pass if the matrix is whole."""
        rows, old = replace(self.rows, scaling=scaling), self.rows.scaling
        if self.matrix is None:
            return Regression(rows, self.terms)
        slopes = old.u_scale / scaling.u_scale, old.y_scale / scaling.y_scale
        shifts = scaling.scale_u(old.u_offset), scaling.scale_y(old.y_offset)
        count, outputs = len(self.terms), list(rows.outputs)
        change = np.diag(np.concatenate([np.zeros(count), slopes[1][outputs]]))
        change[0, count:] = shifts[1][outputs]
        per_regressor = (rows.table.per_regressor(*pair) for pair in (slopes, shifts))
        change[:count, :count] = expansion(self.terms, *per_regressor)
        other = object.__new__(Regression)
        vars(other).update(vars(self), rows=rows, matrix=change.T @ self.matrix @ change)
        other.diagonal = np.diagonal(other.matrix)
        if self.factor is not None:
            other.factor = (self.factor @ change).astype(self.factor.dtype)
        return other

    def solve(self, subsets: Sequence[tuple[int, Sequence[int]]]) -> list[np.ndarray]:
        """Least-squares coefficients for each (output, columns), in at most one more pass."""
        found = [self._solve_gram(output, list(columns)) for output, columns in subsets]
        hard = [index for index, solution in enumerate(found) if solution is None]
        if hard:
            used, factor = np.arange(len(self.terms)), self.factor
            features = len(used)
            if factor is None:
                used = np.unique(np.concatenate([subsets[index][1] for index in hard]))
                features = bucket(len(used), 16) if len(used) <= 64 else len(used)
                table = pad_axis(self.terms[used], features, value=-1)
                factor = self.rows.reduce(triangle, table)[0]
            for index in hard:
                output, columns = subsets[index]
                solution = solve_triangle(factor, features, np.searchsorted(used, columns))
                found[index] = solution[:, self.rows.outputs.index(output)]
        return [np.asarray(solution) for solution in found]

    def _solve_gram(self, output: int, columns: list[int]) -> np.ndarray | None:
        """None if the normal equations would lose too many digits."""
        if not columns:
            return np.zeros(0)
        norms = np.sqrt(self.diagonal[columns])
        if not (norms > 0).all() or self.rounding > 1e-9:
            return None
        products = self.products(columns) / norms[:, None]
        matrix = products[:, columns] / norms
        values = np.linalg.eigvalsh(matrix)
        if values[0] * _GRAM_CONDITION < values[-1]:
            return None
        return np.linalg.solve(matrix, products[:, self.target(output)]) / norms
