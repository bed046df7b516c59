"""Choosing terms: forward orthogonal regression, then pruning and swapping.

All of it is small algebra on the Gram rows of the chosen terms, so it runs on the host.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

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
    the output's where they cancel. A `loss` below `floor` cannot be told from zero.
    """

    columns: tuple[int, ...]
    inverse: Float[np.ndarray, "chosen chosen"]
    coordinates: Float[np.ndarray, "chosen all"]
    norms: Float[np.ndarray, " all"]
    correlations: Float[np.ndarray, " all"]
    size: float
    loss: float
    floor: float


class Stop(NamedTuple):
    """When to stop adding terms. `penalty` is a criterion's price of a term, in N log(loss)."""

    terms: int | None = None
    ratio: float | None = None
    penalty: float | None = None


class Stepwise:
    """The search for one output's terms among the `allowed` ones. `forced` ones always stay."""

    def __init__(
        self,
        regression: Regression,
        output: int,
        allowed: Bool[np.ndarray, " terms"],
        forced: Sequence[int] = (),
    ) -> None:
        self.regression, self.output, self.target = regression, output, regression.target(output)
        diagonal = regression.diagonal
        self.energy = float(diagonal[self.target])
        self.allowed = np.concatenate([allowed, np.zeros(len(diagonal) - len(allowed), bool)])
        self.floors = 10 * regression.rounding * diagonal
        self._usable_above = np.where(self.allowed, self.floors, np.inf)
        # Among columns that tie, the one of lowest degree comes first.
        self.preference = 1 - np.arange(len(diagonal)) * (1e-11 / len(diagonal))
        correlations = regression.products([self.target])[0]
        none = np.zeros((0, 0)), np.zeros((0, len(diagonal)))
        floor = max(regression.rounding * self.energy, 1e-300)
        self.start = Subset((), *none, diagonal, correlations, 0.0, max(self.energy, floor), floor)
        self.empty = self.start
        for column in forced:
            self.start = self.subset((*self.start.columns, column)) or self.start
        self.forced = len(self.start.columns)

    def subset(self, columns: tuple[int, ...], near: Subset | None = None) -> Subset | None:
        """The fit on these columns, or None if they are dependent to within rounding.

        It is quicker to find if the fit on all but the last of them is given as `near`.
        """
        if not columns:
            return self.empty
        regression, chosen = self.regression, np.array(columns)
        try:
            if near and near.columns == columns[:-1] and regression.factor is None:
                projection = regression.extend(near[1:5], columns[-1], self.target)
            else:
                projection = regression.project(list(columns), self.target)
        except np.linalg.LinAlgError:
            return None
        inverse, coordinates, norms, correlations = projection
        if not ((inverse**2).sum(axis=0) * self.floors[chosen]).max() < 1:
            return None
        size = float((coordinates[:, self.target] @ inverse) ** 2 @ regression.diagonal[chosen])
        floor = self.empty.floor + self.regression.rounding * size
        loss = max(float(norms[self.target]), floor)
        return Subset(columns, inverse, coordinates, norms, correlations, size, loss, floor)

    def select(self, stop: Stop, refine: bool = True, start: Subset | None = None) -> Subset:
        """Forward regression until `stop`, then pruning and swapping until neither helps."""
        subset = self._forward(start or self.start, stop)
        while refine:
            before = subset
            subset = self._prune(self._swap(subset), stop)
            if len(subset.columns) == len(before.columns):
                break
        return subset

    def criterion(self, subset: Subset, penalty: float) -> float:
        return self.regression.count * math.log(subset.loss) + penalty * len(subset.columns)

    def unresolved(self, subset: Subset, stop: Stop) -> bool:
        """Whether rounding, and not the data, may have decided which terms these are."""
        if subset.loss < _NEAR_FLOOR * subset.floor:
            exact = subset.loss <= subset.floor
            return not exact or self.regression.condition(subset.columns) > _TRUSTED_CONDITION
        if stop.ratio is None and stop.penalty is None and stop.terms is not None:
            return len(subset.columns) - self.forced < min(stop.terms, self.allowed.sum())
        return False

    def ratios(self, subset: Subset) -> Float[np.ndarray, " chosen"]:
        """The part of the output's squared norm that each term explains beyond those before it."""
        return subset.coordinates[:, self.target] ** 2 / (self.energy or 1.0)

    def ranked(self, subset: Subset) -> Subset:
        """The same terms, in the order in which forward regression would pick them."""
        places = [*subset.columns, self.target]
        left = subset.coordinates[:, places]
        order: list[int] = []
        for _ in subset.columns:
            norms = np.maximum((left[:, :-1] ** 2).sum(axis=0), 1e-300)
            gains = (left[:, -1] @ left[:, :-1]) ** 2 / norms
            gains[order] = -1
            order.append(int(gains.argmax()))
            direction = left[:, order[-1]]
            left = left - direction[:, None] * (direction @ left / (direction @ direction))
        return self.subset(tuple(places[index] for index in order)) or subset

    def _forward(self, subset: Subset, stop: Stop) -> Subset:
        most = stop.terms
        if stop.penalty is not None:
            # A criterion falls without bound as the terms near the rows in number.
            half = max(int(self.regression.count) // 2, 1)
            most = min(most or _MOST_TERMS_BY_CRITERION, half)
        best = subset
        while (most is None or len(subset.columns) - self.forced < most) and (
            subset.loss > subset.floor
        ):
            gains = self._gains(subset, subset.correlations, subset.norms)
            larger = self._best_move(subset, gains[None, :], lambda _, s=subset: s.columns)
            if larger is None:
                break
            first = len(subset.columns) == self.forced
            if stop.ratio is not None and self.ratios(larger)[-1] < stop.ratio and not first:
                break
            subset = larger
            penalty = stop.penalty
            if (
                not penalty
                or first
                or self.criterion(subset, penalty) < self.criterion(best, penalty)
            ):
                best = subset
            elif len(subset.columns) >= len(best.columns) + _PATIENCE:
                break
        return best

    def _swap(self, subset: Subset) -> Subset:
        """Exchange one term for another for as long as that lowers the loss."""
        while subset.loss > subset.floor and len(subset.columns) > self.forced:
            freed = self._freed(subset)
            lost = freed[:, self.target, None]
            gains = self._gains(subset, subset.correlations + freed * lost, subset.norms + freed**2)
            gains -= lost**2 + subset.floor + 1e-9 * subset.loss
            better = self._best_move(subset, gains, lambda i, s=subset: self._without(s, i))
            if better is None:
                break
            subset = better
        return subset

    def _prune(self, subset: Subset, stop: Stop) -> Subset:
        """Drop the cheapest term for as long as `stop` would not have let it in."""
        while len(subset.columns) > self.forced + 1:
            costs = self._freed(subset)[:, self.target] ** 2
            cheapest = int(costs.argmin())
            worth = max(
                subset.floor,
                (stop.ratio or 0) * self.energy,
                subset.loss * math.expm1((stop.penalty or 0) / self.regression.count),
            )
            smaller = costs[cheapest] < worth and self.subset(self._without(subset, cheapest))
            if not smaller:
                break
            subset = smaller
        return subset

    def _freed(self, subset: Subset) -> Float[np.ndarray, "droppable all"]:
        """Each column's coordinate along the direction that dropping a term would give back."""
        directions = subset.inverse[:, self.forced :]
        return (directions / np.linalg.norm(directions, axis=0)).T @ subset.coordinates

    def _without(self, subset: Subset, droppable: int) -> tuple[int, ...]:
        place = self.forced + droppable
        return subset.columns[:place] + subset.columns[place + 1 :]

    def _gains(self, subset: Subset, correlations: np.ndarray, norms: np.ndarray) -> np.ndarray:
        """The loss that each column would remove; 0 for one that is chosen, barred or dependent."""
        floors = self._usable_above.copy()
        floors.put(subset.columns, np.inf)
        return correlations**2 * self.preference / np.where(norms > floors, norms, np.inf)

    def _best_move(
        self, subset: Subset, gains: np.ndarray, kept: Callable[[int], tuple[int, ...]]
    ) -> Subset | None:
        """The subset `kept(i)` plus column j, for the greatest `gains[i, j]` that proves real."""
        for _ in range(_ATTEMPTS):
            row, column = divmod(int(gains.argmax()), gains.shape[1])
            if not gains[row, column] > 0:
                break
            self.regression.fetch([column], _by_gain(gains))
            moved = self.subset((*kept(row), column), subset)
            if moved and moved.loss < subset.loss:
                return moved
            gains[row, column] = 0
        return None


def _by_gain(gains: np.ndarray) -> Iterator[int]:
    """Columns from the most promising down, sorted only if they are asked for."""
    yield from np.argsort(-gains.max(axis=0))
