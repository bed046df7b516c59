"""Levenberg-Marquardt: `init` and a pure `step`, which runs on the host or inside a program."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsid.core import limits
from jaxsid.core.parallel import in_threads
from jaxsid.core.precision import array_module, choose, kernel, to_numpy
from jaxsid.solvers.control import branch, loop
from jaxsid.solvers.gauss_newton import Cost, equations, solve
from jaxsid.solvers.objective import Objective, Passes, Point, across_starts
from jaxsid.solvers.sweep import Sums

_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-3, 1e-16, 1e8
# A start has converged once this many steps in a row each gain less than the tolerance.
_STALLS = 3


class State(NamedTuple):
    """One start's best point so far. Its `value` is NaN until the point has been evaluated."""

    point: Point
    sums: Sums
    metric: Float[Any, " parameters"]
    value: Float[Any, ""] = np.float64(np.nan)
    damping: Float[Any, ""] = np.float64(_FIRST_DAMPING)
    stalls: Int[Any, ""] = np.int32(0)

    @property
    def active(self) -> Bool[Any, ""]:
        return (self.stalls < _STALLS) & (self.value != np.inf)

    def restarted(self) -> "State":
        """The state for another loss."""
        return State(self.point, self.sums, self.metric)


def init(objective: Objective, point: Point) -> State:
    size = len(point.parameters)
    limits.check("parameters for Levenberg-Marquardt", size, "use an Optax optimiser")
    return State(point, objective.no_sums(point, False), np.zeros(size))


@np.errstate(all="ignore")
def step(
    objective: Objective | Passes,
    cost: Cost,
    state: State,
    moving: Any = True,
    tolerance: Any = 1e-6,
    carry_on: Any = np.False_,
) -> State:
    """The state after one accepted step, or converged. Only the `moving` parameters change.

    The first step only evaluates its point, so that a program holds each kind of pass once.
    """
    point, first = state.point, state.value != state.value
    emphasis = cost.emphasis(state.sums.losses)
    sums = branch(
        first, lambda: objective.no_sums(point, True), lambda: objective.sums(point, emphasis)
    )
    floor = None if objective.recursion.frame.cell.like_sized else state.metric
    system = equations(sums, point, cost, objective.trainable & moving, floor)

    def attempt(carry: tuple[State, Any]) -> tuple[State, Any]:
        state, growth = carry
        trial, promised = branch(
            first, lambda: (point, 0 * growth), lambda: solve(system, point, state.damping)
        )
        sums = objective.sums(trial, carry_on=carry_on)
        xp, value = array_module(sums), cost(sums.losses, trial)
        gain, reached = state.value - value, state._replace(point=trial, sums=sums, value=value)
        agreement = xp.where(promised > 0, xp.minimum(gain / promised, 1), 0)
        eased = state.damping * xp.maximum(1 / 5, 1 - (2 * agreement - 1) ** 3)
        accepted = reached._replace(
            damping=xp.maximum(eased, _LEAST_DAMPING),
            stalls=choose(cost.relative(gain, state.value) < tolerance, state.stalls + 1, none),
        )
        rejected = state._replace(
            damping=state.damping * growth,
            stalls=choose(state.damping < _MOST_DAMPING, state.stalls, none + _STALLS),
        )
        done = choose(first, reached, accepted), 0 * growth
        return choose(first | (gain > 0), done, (rejected, 2 * growth))

    none, begun = np.int32(0), (state._replace(metric=system.metric), np.float64(2))
    return loop(lambda carry: (carry[1] > 0) & carry[0].active, attempt, begun)[0]


def advance(
    objective: Objective,
    cost: Cost,
    states: Sequence[State],
    steps: int = 1,
    moving: Bool[Any, " parameters"] | None = None,
    tolerance: float = 1e-6,
    carry_on: bool = False,
) -> list[State]:
    """Each state after this many accepted steps, or once it has converged.

    The host takes the steps, with each pass spread over lanes. Where passes are brief, Python
    would take longer than they do, so a `fused` objective has the whole loop compiled.
    """
    # All numbers become arrays of fixed shapes, so that every use shares one program.
    parts = zip(cost.anchor, states[0].point, strict=True)
    anchor = Point(*(own + np.zeros(like.shape) for own, like in parts))
    cost = cost._replace(anchor=anchor, state_decay=cost.state_decay + np.float64(0))
    moving = objective.trainable if moving is None else moving
    request = cost, np.int32(steps), moving, np.float64(tolerance), np.bool_(carry_on)
    if objective.batch is not None:
        return [objective.batch(_steps, (objective.passes, *request), state) for state in states]
    if objective.fused:
        return [to_numpy(_compiled((objective.held, *request), state)) for state in states]
    if objective.mesh is not None or not (objective.threaded or len(states) == 1):
        return across_starts(_steps, (objective.passes, *request), states, objective.mesh)
    return list(in_threads(lambda state: _steps((objective, *request), state), states))


def begin(
    objective: Objective, cost: Cost, points: Sequence[Point], carry_on: bool = False
) -> list[State]:
    """The evaluated states at these points."""
    return advance(objective, cost, [init(objective, p) for p in points], 0, carry_on=carry_on)


def settle_states(objective: Objective, cost: Cost, points: Sequence[Point]) -> list[Point]:
    """Points whose estimated initial states suit their parameters, which do not move."""
    if not objective.recursion.estimated:
        return list(points)
    states = []
    for point, sums, *_ in begin(objective, cost, points, carry_on=True):
        starts = array_module(sums).where(abs(sums.entered) < 1e3, sums.entered, point.starts)
        # One step that gains little is enough to stop here.
        state = init(objective, point._replace(starts=starts))
        states.append(state._replace(stalls=np.int32(_STALLS - 1)))
    fixed = np.zeros(len(objective.trainable), bool)
    return [state.point for state in advance(objective, cost, states, 3, fixed, 1e-2)]


def _steps(shared: Any, state: State) -> State:
    objective, cost, steps, *options = shared
    return loop(
        lambda carry: (carry[1] > 0) & carry[0].active,
        lambda carry: (step(objective, cost, carry[0], *options), carry[1] - 1),
        (state, choose(state.value != state.value, steps + 1, steps)),
    )[0]


_compiled = kernel(_steps)
