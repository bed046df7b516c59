"""Choosing terms: forward orthogonal regression, then pruning and swapping.

All of it is small algebra on the Gram rows of the chosen terms, so it runs on the host. Under a
trace the same moves act on a fixed number of places, of which -1 marks the empty ones.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsid.core.precision import at_top_level, choose
from jaxsid.solvers.control import branch, loop
from jaxsid.solvers.regression import Regression

# Forward regression goes this many terms past the best value of a criterion before it stops.
_PATIENCE = 4
_MOST_TERMS_BY_CRITERION = 100
# Rounding can make a useless move look best; so many of the next best are tried as well.
_ATTEMPTS = 64
# A loss this near its floor is in doubt, unless it is at the floor with well-conditioned terms.
_NEAR_FLOOR, _TRUSTED_CONDITION = 1e3, 1e4


class Subset(NamedTuple):
    """Chosen columns, and what is left of every column once they are projected out.

    With L the Cholesky factor of their Gram matrix, `inverse` is L⁻¹ and `coordinates` holds all
    columns in their orthonormal basis. `norms` are the squared norms left, and `correlations` the
    products with the residual. `size` sums the squared norms of the weighted terms, which exceeds
    the output's where they cancel. A `loss` below `floor` cannot be told from zero; it is infinite
    if the columns are dependent to within rounding. `terms` counts them.
    """

    columns: Int[Any, " chosen"]
    inverse: Float[Any, "chosen chosen"]
    coordinates: Float[Any, "chosen all"]
    norms: Float[Any, " all"]
    correlations: Float[Any, " all"]
    size: Any
    loss: Any
    floor: Any
    terms: Any


class Stop(NamedTuple):
    """When to stop adding terms. `penalty` is a criterion's price of a term, in N log(loss)."""

    terms: int | None = None
    ratio: float | None = None
    penalty: Any = None

    @property
    def exactly(self) -> int:
        """The number of terms, if nothing else decides it, and else 0."""
        return (self.terms or 0) if self.ratio is None and self.penalty is None else 0


class Stepwise:
    """The search for one output's terms among the `allowed` ones. `forced` ones always stay.

    A traced search needs to be told its number of `places`.
    """

    def __init__(
        self,
        regression: Regression,
        output: int,
        allowed: Bool[np.ndarray, " terms"],
        forced: Sequence[int] = (),
        places: int = 0,
    ) -> None:
        self.regression, self.output, self.target = regression, output, regression.target(output)
        self.xp = xp = regression.xp
        diagonal = regression.diagonal
        self.energy = xp.maximum(diagonal[self.target], 1e-30)
        self.allowed = np.concatenate([allowed, np.zeros(len(diagonal) - len(allowed), bool)])
        self.candidates = int(np.count_nonzero(allowed))
        self.floors = 10 * regression.rounding * diagonal
        self._usable_above = xp.where(self.allowed, self.floors, np.inf)
        # Among columns that tie, the one of lowest degree comes first.
        self.preference = 1 - np.arange(len(diagonal)) * (1e-11 / len(diagonal))
        none = xp.full(places, -1, np.int32), xp.eye(places), xp.zeros((places, len(diagonal)))
        sizes = 0 * self.energy, self.energy, regression.rounding * self.energy
        self.start = Subset(*none, diagonal, regression.row(self.target), *sizes, np.int32(0))
        self.empty = self.start
        for column in forced:
            self.start = self.or_else(np.append(self.start.columns, column), self.start)
        self.forced = len(self.start.columns) - places
        # The last result of forward regression from nothing, which `ranked` need not sort.
        self._in_order: Subset | None = None

    def subset(self, columns: Int[Any, " chosen"], near: Subset | None = None) -> Subset:
        """The fit on these columns, which is quicker if `near` is that on all but the last."""
        regression, xp = self.regression, self.xp
        if not len(columns):
            return self.empty
        try:
            if near and regression.factor is None:
                projection = regression.extend(near[1:5], columns[-1], self.target)
            else:
                projection = regression.project(columns, self.target)
        except np.linalg.LinAlgError:
            return self.empty._replace(loss=np.float64(np.inf))
        inverse, coordinates, norms, correlations = projection
        inflation = (inverse * inverse).sum(axis=0) * self.floors[columns]
        size = coordinates[:, self.target].dot(inverse) ** 2 @ regression.diagonal[columns]
        floor, terms = self.empty.floor + regression.rounding * size, np.int32(len(columns))
        if xp is not np:
            inflation, terms = xp.where(columns >= 0, inflation, 0), (columns >= 0).sum()
        loss = choose(inflation.max() < 1, xp.maximum(norms[self.target], floor), np.float64("inf"))
        return Subset(columns, inverse, coordinates, norms, correlations, size, loss, floor, terms)

    def or_else(self, columns: Int[Any, " chosen"], other: Subset) -> Subset:
        """The fit on these columns, or `other` if they are dependent."""
        found = self.subset(columns)
        return choose(found.loss < np.inf, found, other)

    def select(self, stop: Stop, refine: bool = True, start: Subset | None = None) -> Subset:
        """Forward regression until `stop`, then pruning and swapping until neither helps."""

        def refined(subset: Subset) -> tuple[Subset, Any]:
            swapped = _repeat(self._swap, subset, lambda s: s.terms > self.forced)
            pruned = _repeat(lambda s: self._prune(s, stop), swapped, lambda s: s.terms > least)
            return pruned, pruned.terms < subset.terms

        least, start = self.forced + 1, start or self.start
        subset = self._leap(start, stop) or self._forward(start, stop)
        self._in_order = subset if start is self.empty else None
        return _repeat(refined, subset) if refine else subset

    def criterion(self, subset: Subset, penalty: Any) -> Any:
        terms = subset.terms.astype(float)
        return self.regression.count * self.xp.log(subset.loss) + penalty * terms

    def unresolved(self, subset: Subset, stop: Stop) -> bool:
        """Whether rounding, and not the data, may have decided which terms these are."""
        if subset.loss < _NEAR_FLOOR * subset.floor:
            exact = subset.loss <= subset.floor
            return not exact or self.regression.condition(subset.columns) > _TRUSTED_CONDITION
        return subset.terms - self.forced < min(stop.exactly, self.candidates)

    def ratios(self, subset: Subset) -> Float[Any, " chosen"]:
        """The part of the output's squared norm that each term explains beyond those before it."""
        return subset.coordinates[:, self.target] ** 2 / self.energy

    def ranked(self, subset: Subset) -> Subset:
        """The same terms, in the order in which forward regression would pick them."""
        if subset is self._in_order:
            return subset
        left = subset.coordinates[:, [*subset.columns, self.target]]
        order: list[int] = []
        for _ in subset.columns:
            products = left.T.dot(left)
            gains = products[-1, :-1] ** 2 / np.maximum(products.diagonal()[:-1], 1e-300)
            gains[order] = -1
            order.append(int(gains.argmax()))
            shares = products[order[-1]] / products[order[-1], order[-1]]
            left -= left[:, order[-1], None] * shares
        return self.or_else(subset.columns[order], subset)

    def _leap(self, subset: Subset, stop: Stop) -> Subset | None:
        """`_forward` to a count of terms, checked only at the end. None if that is in doubt."""
        gram, target, known = self.regression.matrix, self.target, len(subset.columns)
        if gram is None or self.regression.factor is not None or not stop.exactly:
            return None
        coordinates = np.zeros((min(self.forced + stop.exactly, len(gram)), len(gram)))
        coordinates[:known], columns = subset.coordinates, subset.columns.tolist()
        norms, correlations = subset.norms.copy(), subset.correlations.copy()
        least, margin = self._usable_above, _NEAR_FLOOR * subset.floor
        norms[subset.columns] = np.inf
        for row in coordinates[known:]:
            norms[norms <= least] = np.inf
            gains = correlations * correlations * self.preference / norms
            if not gains[column := gains.argmax()] > margin:
                return None
            unexplained = gram[column] - coordinates[:, column].dot(coordinates)
            np.divide(unexplained, math.sqrt(norms[column]), row)
            norms -= row * row
            correlations -= row[target] * row
            norms[column] = np.inf
            columns.append(column)
        found = self.subset(np.array(columns))
        return found if _NEAR_FLOOR * found.floor < found.loss < np.inf else None

    def _forward(self, subset: Subset, stop: Stop) -> Subset:
        most, penalty = stop.terms or len(self.allowed), 0 if stop.penalty is None else stop.penalty
        if stop.penalty is not None:
            # A criterion falls without bound as the terms near the rows in number.
            half = self.xp.int32(self.regression.count / 2)
            most = self.xp.clip(half, 1, stop.terms or _MOST_TERMS_BY_CRITERION)

        def grown(pair: tuple[Subset, Subset]) -> tuple[Any, Any]:
            subset, best = pair
            gains = self._gains(subset, subset.correlations[None], subset.norms[None])
            larger, first = self._best_move(subset, gains), subset.terms == self.forced
            gain = subset.loss - larger.loss
            found = (gain > 0) & (first | (gain >= (stop.ratio or 0) * self.energy))
            lower = first | (self.criterion(larger, penalty) < self.criterion(best, penalty))
            best = choose(found & lower, larger, best)
            return (larger, best), found & (larger.terms < best.terms + _PATIENCE)

        def has_room(pair: tuple[Subset, Subset]) -> Any:
            return (pair[0].terms - self.forced < most) & (pair[0].loss > pair[0].floor)

        return _repeat(grown, (subset, subset), has_room)[1]

    def _swap(self, subset: Subset) -> tuple[Subset, Any]:
        """Exchange one term for another, if that lowers the loss."""
        freed = self._freed(subset)
        lost = freed[:, self.target, None]
        correlations = subset.correlations[None] + freed * lost
        gains = self._gains(subset, correlations, subset.norms[None] + freed**2)
        gains -= lost**2 + subset.floor + 1e-9 * subset.loss
        possible = (subset.columns[self.forced :, None] >= 0) & (subset.loss > subset.floor)
        better = self._best_move(subset, self.xp.where(possible, gains, 0), swaps=True)
        return better, better.loss < subset.loss

    def _prune(self, subset: Subset, stop: Stop) -> tuple[Subset, Any]:
        """Drop the cheapest term, if `stop` would not have let it in."""
        xp, penalty = self.xp, 0 if stop.penalty is None else stop.penalty
        lost = self._freed(subset)[:, self.target]
        costs = xp.where(subset.columns[self.forced :] >= 0, lost**2, np.inf)
        price = subset.loss * xp.expm1(penalty / self.regression.count)
        worth = xp.maximum(xp.maximum(subset.floor, price), (stop.ratio or 0) * self.energy)
        smaller = branch(
            costs[cheapest := costs.argmin()] < worth,
            lambda: self.or_else(self._without(subset.columns, cheapest), subset),
            lambda: subset,
        )
        return smaller, smaller.terms < subset.terms

    def _freed(self, subset: Subset) -> Float[Any, "droppable all"]:
        """Each column's coordinate along the direction that dropping a term would give back."""
        directions = subset.inverse[:, self.forced :].T
        return directions / (directions**2).sum(axis=1, keepdims=True) ** 0.5 @ subset.coordinates

    def _without(self, columns: Any, droppable: Any) -> Int[Any, " chosen"]:
        if self.xp is np:
            return columns[np.arange(len(columns)) != self.forced + droppable]
        rest = jnp.delete(columns, self.forced + droppable, assume_unique_indices=True)
        return jnp.append(rest, np.int32(-1))

    def _with(self, columns: Any, column: Any) -> Int[Any, " chosen"]:
        if self.xp is np:
            return np.concatenate([columns, [column]])
        return columns.at[(columns >= 0).sum()].set(column.astype(np.int32))

    def _gains(self, subset: Subset, correlations: Any, norms: Any) -> Float[Any, "moves all"]:
        """The loss that each column would remove; 0 for one that is chosen, barred or dependent."""
        # The last column, where -1 points, is an output and barred anyway.
        floors = _put(self._usable_above.copy(), subset.columns, np.inf)[None]
        return (
            correlations**2 * self.preference[None] / self.xp.where(norms > floors, norms, np.inf)
        )

    def _best_move(self, subset: Subset, gains: Any, swaps: bool = False) -> Subset:
        """Column j added, or swapped for term i, at the greatest `gains[i, j]` that proves real."""

        def attempt(carry: tuple[Subset, Any, Any]) -> tuple[Any, Any]:
            _, gains, attempts = carry
            row, column = divmod(gains.argmax(), gains.shape[1])
            self.regression.fetch([column], _by_gain(gains))
            kept = self._without(subset.columns, row) if swaps else subset.columns
            moved = self.subset(self._with(kept, column), None if swaps else subset)
            real, gains = moved.loss < subset.loss, _put(gains, (row, column), 0)
            return (choose(real, moved, subset), gains, attempts + 1), ~real

        begun = subset, gains, np.int32(0)
        return _repeat(attempt, begun, lambda c: (c[1].max() > 0) & (c[2] < _ATTEMPTS))[0]


def _repeat(move: Any, state: Any, allowed: Any = lambda _: True) -> Any:
    """`move` gives the next state, and whether to go on for as long as that is `allowed`."""
    going = np.True_
    if not at_top_level():
        return loop(lambda c: c[1] & allowed(c[0]), lambda c: move(c[0]), (state, going))[0]
    while going and allowed(state):
        state, going = move(state)
    return state


def _put(array: Any, index: Any, value: float) -> Any:
    if not isinstance(array, np.ndarray):
        return array.at[index].set(value)
    array[index] = value
    return array


def _by_gain(gains: np.ndarray) -> Iterator[int]:
    """Columns from the most promising down, sorted only if they are asked for."""
    yield from np.argsort(-gains.max(axis=0))
