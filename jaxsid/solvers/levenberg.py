"""Levenberg-Marquardt steps.

The host drives several starts in lockstep, with each pass spread over lanes. Where passes are
brief, Python would take longer than they do, so a `fused` objective has the whole loop compiled.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsid.core import limits
from jaxsid.core.precision import array_module, choose, kernel, to_numpy
from jaxsid.solvers.gauss_newton import Cost, equations, solve
from jaxsid.solvers.objective import Objective, Point
from jaxsid.solvers.sweep import Sums, sweep

_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-3, 1e-16, 1e8
# A start has converged once this many steps in a row each gain less than the tolerance.
_STALLS = 3


class Attempt(NamedTuple):
    """One start's best point so far. `failures` counts the trials since it was reached."""

    point: Point
    sums: Sums
    value: Float[Any, ""]
    damping: Float[Any, ""] = np.float64(_FIRST_DAMPING)
    stalls: Int[Any, ""] = np.int32(0)
    failures: Int[Any, ""] = np.int32(0)

    @property
    def active(self) -> Bool[Any, ""]:
        return (self.stalls < _STALLS) & (self.value < np.inf)


def begin(
    objective: Objective, cost: Cost, points: Sequence[Point], carry_on: bool = False
) -> list[Attempt]:
    limits.check(
        "parameters for Levenberg-Marquardt", len(objective.trainable), "use an Optax optimiser"
    )
    if objective.fused:
        return [_fused(objective, cost, point, _Request(carry_on=carry_on)) for point in points]
    pairs = zip(points, objective.sums(points, carry_on=carry_on), strict=True)
    return [Attempt(point, sums, cost(sums.losses, point)) for point, sums in pairs]


def settle_states(objective: Objective, cost: Cost, points: Sequence[Point]) -> list[Point]:
    """Points whose estimated initial states suit their parameters, which do not move."""
    if not objective.recursion.estimated:
        return list(points)
    carried = [
        Point(point.parameters, np.where(np.abs(sums.entered) < 1e3, sums.entered, point.starts))
        for point, sums, *_ in begin(objective, cost, points, carry_on=True)
    ]
    attempts, fixed = begin(objective, cost, carried), np.zeros_like(objective.trainable)
    # One step that gains little is enough to stop here.
    attempts = [attempt._replace(stalls=np.int32(_STALLS - 1)) for attempt in attempts]
    return [each.point for each in advance(objective, cost, attempts, 3, fixed, tolerance=1e-2)]


def advance(
    objective: Objective,
    cost: Cost,
    attempts: Sequence[Attempt],
    steps: int = 1,
    moving: Bool[np.ndarray, " parameters"] | None = None,
    tolerance: float = 1e-6,
) -> list[Attempt]:
    """Each attempt after this many accepted steps, or once it has converged."""
    moving = objective.trainable if moving is None else moving
    if objective.fused:
        return [
            _fused(
                objective, cost, a.point, _Request(steps, tolerance, a.damping, a.stalls), moving
            )
            for a in attempts
        ]
    attempts = list(attempts)

    def batch(indices: list[int]) -> list[int]:
        # A vectorised program is compiled for one number of starts.
        padded = [*indices, *indices[:1] * len(attempts)][: len(attempts)]
        return indices if objective.threaded else padded

    for _ in range(steps):
        if not (waiting := [index for index, attempt in enumerate(attempts) if attempt.active]):
            break
        chosen = [attempts[index] for index in batch(waiting)]
        emphases = [cost.emphasis(each.sums.losses) for each in chosen]
        passes = objective.sums([each.point for each in chosen], emphases)
        systems = {
            index: equations(sums, attempts[index].point, cost, moving, objective.rounding)
            for index, sums in zip(waiting, passes, strict=False)
        }
        while waiting:
            trials = {i: solve(systems[i], attempts[i].point, attempts[i].damping) for i in waiting}
            passes = objective.sums([trials[index][0] for index in batch(waiting)])
            for index, sums in zip(waiting, passes, strict=False):
                attempts[index] = _judged(attempts[index], *trials[index], sums, cost, tolerance)
            waiting = [i for i in waiting if attempts[i].failures and attempts[i].active]
    return attempts


@np.errstate(all="ignore")
def _judged(
    attempt: Attempt, point: Point, promised: Any, sums: Sums, cost: Cost, tolerance: Any
) -> Attempt:
    """The attempt after a trial. One that diverges or loses is rejected, and damped more."""
    xp, value = array_module(sums), cost(sums.losses, point)
    gain = attempt.value - value
    agreement = xp.where(promised > 0, xp.minimum(gain / promised, 1), 0)
    eased = attempt.damping * xp.maximum(1 / 5, 1 - (2 * agreement - 1) ** 3)
    stalls = xp.where(cost.relative(gain, attempt.value) < tolerance, attempt.stalls + 1, 0)
    accepted = Attempt(point, sums, value, xp.maximum(eased, _LEAST_DAMPING), stalls)
    rejected = attempt._replace(
        damping=attempt.damping * 2 ** xp.asarray(attempt.failures + 1, float),
        stalls=xp.where(attempt.damping < _MOST_DAMPING, attempt.stalls, _STALLS),
        failures=attempt.failures + 1,
    )
    return choose(gain > 0, accepted, rejected)


class _Request(NamedTuple):
    """What a compiled loop is to do. With no steps, it only evaluates its point."""

    steps: Any = 0
    tolerance: Any = 0.0
    damping: Any = _FIRST_DAMPING
    stalls: Any = 0
    carry_on: Any = False


def _fused(
    objective: Objective, cost: Cost, point: Point, request: _Request, moving: Any = None
) -> Attempt:
    # All numbers become arrays of fixed shapes, so that every use shares one program.
    anchor = Point(*(own + 0 * like for own, like in zip(cost.anchor, point, strict=True)))
    cost = cost._replace(anchor=anchor, state_decay=np.float64(cost.state_decay))
    request = _Request._make(map(np.asarray, request))
    (lane,), moving = objective.lanes, objective.trainable if moving is None else moving
    return to_numpy(_loop(lane, objective.totals, cost, point, request, moving))


@kernel
def _loop(
    lane: Any,
    totals: Float[Any, " outputs"],
    cost: Cost,
    point: Point,
    request: _Request,
    moving: Bool[Any, " parameters"],
) -> Attempt:
    """The first turn only evaluates the point, so that each kind of pass is compiled once."""
    recursion, loss, signals, plan = lane
    steps, tolerance, damping, stalls, carry_on = request
    dtype = damping.dtype

    def run(point: Point, emphasis: Any, differentiate: bool, carry_on: Any) -> Sums:
        own = point.parameters, point.starts[0], emphasis
        sums = sweep(recursion, loss, signals, plan, *own, differentiate, carry_on)
        return sums._replace(
            losses=sums.losses / totals, by_chunk=sums.by_chunk[None], entered=sums.entered[None]
        )

    def linearised(attempt: Attempt) -> Any:
        sums = run(attempt.point, cost.emphasis(attempt.sums.losses) / totals, True, False)
        return equations(sums, attempt.point, cost, moving, float(jnp.finfo(dtype).eps))

    def turn(carry: tuple[Attempt, Any, Any]) -> tuple[Attempt, Any, Any]:
        attempt, kept, done = carry
        first = done < 0

        def proposed() -> Any:
            fresh = attempt.failures == 0
            system = jax.lax.cond(fresh, lambda: linearised(attempt), lambda: kept)
            return system, *solve(system, attempt.point, attempt.damping)

        def unmoved() -> Any:
            return kept, attempt.point, jnp.zeros((), dtype)

        kept, trial, promised = jax.lax.cond(first, unmoved, proposed)
        sums = run(trial, totals, False, carry_on)
        begun = attempt._replace(sums=sums, value=cost(sums.losses, trial))
        attempt = choose(first, begun, _judged(attempt, trial, promised, sums, cost, tolerance))
        return attempt, kept, jnp.where(attempt.failures == 0, done + 1, done)

    def goes_on(carry: tuple[Attempt, Any, Any]) -> Any:
        return (carry[2] < 0) | ((carry[2] < steps) & carry[0].active)

    def blank(differentiate: bool) -> Sums:
        sums = recursion.no_sums(point.parameters, point.starts[0], differentiate)
        return sums._replace(by_chunk=sums.by_chunk[None], entered=sums.entered[None])

    attempt = Attempt(point, blank(False), jnp.zeros((), dtype), damping, stalls)
    shapes = jax.eval_shape(lambda: equations(blank(True), point, cost, moving, 0.0))
    kept = jax.tree.map(jnp.zeros_like, shapes)
    return jax.lax.while_loop(goes_on, turn, (attempt, kept, np.int32(-1)))[0]
