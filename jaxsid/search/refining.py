"""One round of training for one model: a pure function, so that its result can be stored."""

import threading
from typing import Any, NamedTuple

import numpy as np

from jaxsid.cells.state_space import StateSpace
from jaxsid.data import Data
from jaxsid.fit.training import levenberg
from jaxsid.fit.training.objective import Objective
from jaxsid.fit.training.observer import Observer
from jaxsid.model.single import Model
from jaxsid.search.effort import Round
from jaxsid.search.folds import at_most
from jaxsid.search.setting import Setting

_TOLERANCE, _OBSERVER_STEPS = 2e-5, 3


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
    observe: bool = True,
) -> Refined:
    """Train on the sum of the outputs' log errors. `starts` come from a round on the same chunks."""
    data = at_most(data, plan.rows)
    capacity = min(len(setting.data), setting.effort.refit.rows * 5 // 4) * 9 // 8
    objective = Objective(
        model,
        data,
        horizon,
        warmup=model.reach + min(setting.warmup - model.reach, 20) * bool(model.cell.hidden_size),
        estimated=isinstance(model.cell, StateSpace),
        chunk=plan.chunk and max(plan.chunk, len(data) // (15 if capacity < 8000 else 120)),
        capacity=capacity,
    )
    cost = levenberg.Cost(
        np.ones(len(model.outputs)),
        plan.decay / len(data) * objective.decayed,
        logarithmic=True,
        anchor=objective.point(anchor).parameters,
    )
    point = objective.point(model)
    if starts is None or not objective.recursion.estimated:
        (point,) = levenberg.settle_states(objective, cost, [point])
    else:
        point = point._replace(starts=starts)
    (attempt,) = levenberg.begin(objective, cost, [point])
    for _ in range(plan.steps):
        if stop is not None and stop.is_set():
            break
        levenberg.step(objective, cost, [attempt], tolerance=_TOLERANCE)
    trained, moments = objective.model(attempt.point), attempt.sums.moments
    if observe:
        steps = _OBSERVER_STEPS * (horizon == "free")
        trained = Observer(trained, data, capacity).attach(trained, moments, steps)
    return Refined(trained, attempt.point.starts, moments, attempt.value)
