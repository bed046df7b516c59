"""Levenberg-Marquardt steps for several starts in lockstep."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg.lapack import dposv  # pyright: ignore[reportAttributeAccessIssue]

from jaxsid import limits
from jaxsid.fit.training.objective import Objective, Point
from jaxsid.fit.training.sweep import Sums

_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-3, 1e-16, 1e8
# A start has converged once this many steps in a row each gain less than the tolerance.
_STALLS = 3
# The errors are nearly linear in the initial states, which so need less damping.
_STATE_DAMPING = 1e-2


@dataclass(frozen=True)
class Cost:
    """The outputs' mean losses, weighted and summed, plus weight decay towards `anchor`.

    If `logarithmic`, their logarithms are summed instead: each output then counts by its relative
    error, and decay fades as the fit improves. `state_decay` acts on estimated initial states.
    """

    weights: Float[np.ndarray, " outputs"]
    decay: Float[np.ndarray, " parameters"]
    logarithmic: bool = False
    anchor: Point = field(default=Point(0.0, 0.0))
    state_decay: float = 0.0

    def __call__(self, losses: np.ndarray, point: Point) -> float:
        if not np.isfinite(losses).all():
            return np.inf
        terms = np.log(losses + 1e-30) if self.logarithmic else losses
        with np.errstate(over="ignore"):
            moved, shifted = (
                (now - then) ** 2 for now, then in zip(point, self.anchor, strict=True)
            )
            return float(
                self.weights @ terms + self.decay @ moved + self.state_decay * shifted.sum()
            )

    def emphasis(self, losses: np.ndarray) -> Float[np.ndarray, " outputs"]:
        """The cost's derivative by each output's loss."""
        return self.weights / (losses + 1e-30) if self.logarithmic else self.weights

    def relative(self, gain: float, value: float) -> float:
        return gain / (self.weights.sum() if self.logarithmic else abs(value) + 1e-300)


@dataclass
class Attempt:
    """One start's best point so far."""

    point: Point
    sums: Sums
    value: float
    damping: float = _FIRST_DAMPING
    stalls: int = 0
    history: list[float] = field(default_factory=list)

    @property
    def active(self) -> bool:
        return self.stalls < _STALLS and self.value < np.inf


def begin(objective: Objective, cost: Cost, points: Sequence[Point]) -> list[Attempt]:
    limits.check(
        "parameters for Levenberg-Marquardt", len(objective.trainable), "use an Optax optimiser"
    )
    pairs = zip(points, objective.sums(points), strict=True)
    return [Attempt(point, sums, cost(sums.losses, point)) for point, sums in pairs]


def settle_states(objective: Objective, cost: Cost, points: Sequence[Point]) -> list[Point]:
    """Points whose estimated initial states suit their parameters, which do not move."""
    if not objective.recursion.estimated:
        return list(points)
    carried = [
        Point(point.parameters, np.where(np.abs(sums.entered) < 1e3, sums.entered, point.starts))
        for point, sums in zip(points, objective.sums(points, carry_on=True), strict=True)
    ]
    attempts = begin(objective, cost, carried)
    for _ in range(3):
        step(objective, cost, attempts, moving=np.zeros_like(objective.trainable), tolerance=1e-2)
        for attempt in attempts:
            attempt.stalls *= _STALLS
    return [attempt.point for attempt in attempts]


def step(
    objective: Objective,
    cost: Cost,
    attempts: Sequence[Attempt],
    moving: Bool[np.ndarray, " parameters"] | None = None,
    tolerance: float = 1e-6,
) -> None:
    """Advance each active attempt by one accepted step. One that diverges or loses is rejected."""
    moving = objective.trainable if moving is None else moving
    waiting = [index for index, attempt in enumerate(attempts) if attempt.active]
    if not waiting:
        return

    def batch(indices: list[int]) -> list[int]:
        # A vectorised program is compiled for one number of starts.
        return (
            indices
            if objective.threaded
            else [*indices, *indices[:1] * len(attempts)][: len(attempts)]
        )

    chosen = [attempts[index] for index in batch(waiting)]
    sums = objective.sums([a.point for a in chosen], [cost.emphasis(a.sums.losses) for a in chosen])
    systems = {
        index: _System(own, attempts[index].point, cost, moving, objective.rounding)
        for index, own in zip(waiting, sums, strict=False)
    }
    growth = 2.0
    while waiting:
        trials = {index: systems[index].solve(attempts[index].damping) for index in waiting}
        results = objective.sums([trials[index][0] for index in batch(waiting)])
        for index, result in zip(list(waiting), results, strict=False):
            attempt, (point, promised) = attempts[index], trials[index]
            value = cost(result.losses, point)
            gain = attempt.value - value
            if gain > 0:
                agreement = min(gain / promised, 1) if promised > 0 else 0
                attempt.damping *= max(1 / 5, 1 - (2 * agreement - 1) ** 3)
                attempt.damping = max(attempt.damping, _LEAST_DAMPING)
                stalled = cost.relative(gain, attempt.value) < tolerance
                attempt.stalls = attempt.stalls + 1 if stalled else 0
                attempt.point, attempt.sums, attempt.value = point, result, value
            elif attempt.damping < _MOST_DAMPING:
                attempt.damping *= growth
                continue
            else:
                attempt.stalls, attempt.damping = _STALLS, _FIRST_DAMPING
            attempt.history.append(attempt.value)
            waiting.remove(index)
        growth *= 2


class _System:
    """Gauss-Newton equations. Each chunk's initial state is eliminated by its Schur complement."""

    @np.errstate(all="ignore")
    def __init__(
        self, sums: Sums, point: Point, cost: Cost, moving: np.ndarray, rounding: float
    ) -> None:
        known, pull = (
            len(point.parameters),
            cost.decay * (point.parameters - cost.anchor.parameters),
        )
        felt = (np.diagonal(sums.products)[:known] != 0) | (pull != 0)
        self.point, self.moving = point, np.flatnonzero(moving & felt)
        rows = sums.products[self.moving].astype(float, copy=False)
        self.matrix = rows[:, self.moving] + np.diag(cost.decay[self.moving])
        self.gradient = rows[:, -1] + pull[self.moving]
        self.chunks = sums.by_chunk[..., known:-1].any(axis=(2, 3))
        own = sums.by_chunk[self.chunks].astype(float, copy=False)
        self.coupling, self.own_gradient = own[..., self.moving], own[..., -1]
        self.own = own[..., known:-1] + cost.state_decay * np.eye(own.shape[1])
        if own.size:
            self.own_gradient += cost.state_decay * (point.starts - cost.anchor.starts)[self.chunks]
        diagonal = np.diagonal(self.matrix)
        self.metric = _metric(diagonal)
        self.floor = 10 * rounding * diagonal
        self.own_metric = np.einsum("cii->c", self.own)[:, None, None] * np.eye(own.shape[1])

    @np.errstate(all="ignore")
    def solve(self, damping: float) -> tuple[Point, float]:
        """The next point, and the gain that the linearisation promises there."""
        added = damping * self.metric + self.floor
        matrix, gradient = self.matrix + np.diag(added), self.gradient
        eliminated: Any = None
        promised = 0.0
        if self.own.size:
            own = self.own + (_STATE_DAMPING * damping + 1e-13) * self.own_metric
            both = np.concatenate([self.coupling, self.own_gradient[..., None]], axis=2)
            eliminated = np.linalg.solve(own, both) if np.isfinite(own).all() else np.nan * both
            removed = np.tensordot(self.coupling, eliminated, ([0, 1], [0, 1]))
            matrix, gradient = matrix - removed[:, :-1], gradient - removed[:, -1]
        change = np.zeros(len(gradient))
        if len(change):
            _, change, failed = dposv(matrix, -gradient, overwrite_a=True)
            change = np.nan * change if failed else change
        parameters, starts = self.point.parameters.copy(), self.point.starts.copy()
        parameters[self.moving] += change
        if eliminated is not None:
            shift = -eliminated @ np.append(change, 1)
            starts[self.chunks] += shift
            promised -= (shift * self.own_gradient).sum()
        return Point(parameters, starts), promised + change @ (added * change - self.gradient)


def _metric(diagonal: np.ndarray) -> np.ndarray:
    """How strongly each parameter is damped.

    Damping all alike crawls when sensitivities span decades, and damping each by its own lets
    idle weights run away. The geometric mean of the two did best.
    """
    typical = np.median(diagonal) if len(diagonal) else 1.0
    return np.sqrt(typical * np.maximum(diagonal, typical))
