"""One round of training for one model: a pure function, so that its result can be stored."""

import threading
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxsid.cells.state_space import StateSpace
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.search.effort import Round
from jaxsid.search.folds import at_most
from jaxsid.search.setting import Setting
from jaxsid.solvers import levenberg
from jaxsid.solvers.gauss_newton import Cost
from jaxsid.solvers.objective import Objective
from jaxsid.solvers.observer import Observer

_TOLERANCE, _OBSERVER_STEPS = 2e-5, 3
# A compiled loop cannot be interrupted, so it takes this many steps at a time.
_FUSED_STEPS = 20
_STATE_DECAY, _PINNED, _LINEAR_DECAY = 5.0, 1e12, 10.0


class Refined(NamedTuple):
    """`starts` are the estimated initial states, and `value` the cost reached."""

    model: Model
    starts: Any
    moments: Any
    value: float


def refine(
    model: Model,
    anchor: Model,
    data: Data,
    plan: Round,
    horizon: Any,
    setting: Setting,
    starts: Any = None,
    stop: threading.Event | None = None,
) -> Refined:
    """Train on the outputs' log errors. Any `starts` come from a round on the same chunks."""
    data = at_most(data, plan.rows)
    capacity = min(len(setting.data), setting.effort.refit_rows * 5 // 4) * 9 // 8
    objective = Objective(
        model,
        data,
        horizon,
        warmup=model.reach + min(setting.warmup - model.reach, 20) * bool(model.cell.hidden_size),
        estimated=isinstance(model.cell, StateSpace),
        chunk=plan.chunk and max(plan.chunk, len(data) // (15 if capacity < 8000 else 120)),
        capacity=capacity,
        fuse=True,
    )
    outputs, point = np.ones(len(model.outputs)), objective.point(model)
    if starts is None or not objective.recursion.estimated:
        unweighted = Cost(outputs, 0 * objective.decayed, logarithmic=True)
        (point,) = levenberg.settle_states(objective.one_step(), unweighted, [point])
    else:
        point = point._replace(starts=starts)
    # Correlated errors carry less evidence than their number suggests.
    independent = len(data) / setting.correlation
    cost = Cost(
        outputs,
        plan.decay / independent * _stiffness(objective),
        logarithmic=True,
        anchor=objective.point(anchor)._replace(starts=point.starts),
        # A free state for every short chunk would fit the errors, with unstable modes if need be.
        state_decay=_PINNED if plan.chunk and horizon == "free" else _STATE_DECAY / independent,
    )
    (attempt,) = levenberg.begin(objective, cost, [point])
    burst = _FUSED_STEPS if objective.fused else 1
    for done in range(0, plan.steps, burst):
        if not attempt.active or (stop is not None and stop.is_set()):
            break
        steps = min(burst, plan.steps - done)
        (attempt,) = levenberg.advance(objective, cost, [attempt], steps, tolerance=_TOLERANCE)
    trained, moments = objective.model(attempt.point), attempt.sums.moments
    steps = _OBSERVER_STEPS * (horizon == "free")
    trained = Observer(trained, data, capacity, fuse=True).attach(trained, moments, steps)
    return Refined(trained, attempt.point.starts, moments, float(attempt.value))


def _stiffness(objective: Objective) -> Float[np.ndarray, " parameters"]:
    """How strongly each parameter is drawn to its anchor.

    Left free, a state-space model's linear part turns unstable for the net to cancel, and the
    model blows up wherever the net saturates.
    """
    cell = objective.template.cell
    if not isinstance(cell, StateSpace) or not cell.readout.size:
        return objective.decayed
    stiffness = jax.tree.map(lambda leaf: np.zeros(leaf.shape), cell)
    stiffness.linear.weights[:] = _LINEAR_DECAY / np.where(cell.rates, cell.rates, 1)[:, None] ** 2
    return objective.decayed + objective.flat(stiffness)
