"""One rung of training for one model: a pure function, so that its result can be stored."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxsid.cells.base import ObservedCell
from jaxsid.fit.effort import Rung
from jaxsid.fit.scope import Scope
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.records.excerpts import at_most
from jaxsid.solvers import levenberg
from jaxsid.solvers.gauss_newton import Cost
from jaxsid.solvers.objective import Batch, Objective
from jaxsid.solvers.observer import Observer, with_old_gain

_OBSERVER_STEPS = 3
# Training has converged once steps gain less than this in twice the log-likelihood.
_NEGLIGIBLE = 0.2
# A compiled loop cannot be interrupted, so it takes this many steps at a time.
_FUSED_STEPS = 20
_STATE_DECAY, _PINNED = 5.0, 1e12
# Up to this horizon, training one step ahead serves.
_SHORT_HORIZON = 3


class Refined(NamedTuple):
    """`states` are the chunks' estimated initial states, and `value` the cost reached."""

    model: Model
    states: Any
    moments: Any
    value: float


def refine(
    model: Model,
    data: Data,
    rung: Rung,
    scope: Scope,
    anchor: Model | None = None,
    stiffness: Callable[[Any], Any] | None = None,
    states: Any = None,
    stop: threading.Event | None = None,
    batch: Batch | None = None,
) -> Refined:
    """Train on the outputs' log errors, with weight decay towards `anchor`.

    Any `states` come from a rung on the same chunks.
    """
    data = at_most(data, rung.rows)
    free = bool(scope.delays) and (scope.horizon == "free" or scope.horizon > _SHORT_HORIZON)
    capacity = min(len(scope.data), scope.effort.refit_rows * 5 // 4) * 9 // 8
    objective = Objective(
        model,
        data,
        "free" if free else 1,
        warmup=model.reach + min(scope.warmup - model.reach, 20) * bool(model.cell.hidden_size),
        estimated=model.cell.estimates_state,
        chunk=rung.chunk and max(rung.chunk, len(data) // (15 if capacity < 8000 else 120)),
        capacity=capacity,
        fuse=True,
        batch=batch,
    )
    outputs, point = np.ones(len(model.outputs)), objective.point(model)
    if states is None or not objective.recursion.estimated:
        unweighted = Cost(outputs, 0 * objective.decayed, logarithmic=True)
        (point,) = levenberg.settle_states(objective.one_step(), unweighted, [point])
    else:
        point = point._replace(starts=states)
    pulls = objective.flat(stiffness(objective.template.cell)) if stiffness else objective.decayed
    independent = len(data) / rung.correlation
    cost = Cost(
        outputs,
        rung.decay / independent * pulls,
        logarithmic=True,
        anchor=objective.point(anchor or model)._replace(starts=point.starts),
        # A free state for every short chunk would fit the errors, with unstable modes if need be.
        state_decay=_PINNED if rung.chunk and free else _STATE_DECAY / independent,
    )
    attempt, tolerance = levenberg.init(objective, point), _NEGLIGIBLE / len(data)
    burst = _FUSED_STEPS if objective.fused or batch else 1
    for done in range(0, max(rung.steps, 1), burst):
        steps = min(burst, rung.steps - done)
        (attempt,) = levenberg.advance(objective, cost, [attempt], steps, tolerance=tolerance)
        if not attempt.active or (stop is not None and stop.is_set()):
            break
    trained, moments = objective.model(attempt.point), attempt.sums.moments
    if rung.observed:
        observer = Observer(trained, data, capacity, fuse=True, batch=batch)
        trained = observer.attach(trained, moments, _OBSERVER_STEPS * free)
    else:
        trained = with_old_gain(trained, moments, attempt.sums.losses)
    return Refined(trained, attempt.point.starts, moments, float(attempt.value))


def with_observer(model: Model, data: Data, scope: Scope) -> Model:
    """The model with any observer fitted, and otherwise as it is."""
    if not isinstance(model.cell, ObservedCell):
        return model
    return refine(model, data, Rung(0, 0, None, len(data), observed=True), scope).model
