"""A cell's observer and prior, which free-run training leaves behind."""

from typing import Any

import numpy as np
from jaxtyping import Float

from jaxsid.cells.base import ObservedCell
from jaxsid.core.precision import array_module, choose, traced
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.solvers import levenberg
from jaxsid.solvers.control import least
from jaxsid.solvers.gauss_newton import Cost
from jaxsid.solvers.objective import Objective

_ROWS, _SETTLING_ROWS, _RESCUE_STEPS = 2000, 30, 5


class Observer:
    """Fits the gain to one-step errors, for successive versions of one model on the same data.

    `running` are the `Objective`'s options of how to run.
    """

    def __init__(self, model: Model, data: Data, capacity: int = 0, **running: Any) -> None:
        self.objective = None
        if isinstance(model.cell, ObservedCell):
            head = data[: max(_ROWS // len(data.records), 10 * model.history)]
            head = data if traced(data) or head.missing > len(head) // 2 else head
            # The first rows tell of the unknown initial state, not of the gain.
            rows = [np.arange(len(record.y)) - model.reach for record in head.records]
            weights = np.concatenate([own >= min(_SETTLING_ROWS, len(own) // 4) for own in rows])
            self.objective = Objective(
                model,
                head,
                1,
                estimated=True,
                sample_weights=weights.astype(float),
                capacity=capacity or len(data),
                **running,
            )

    def attach(self, model: Model, moments: Float[Any, "hidden hidden"], steps: int = 5) -> Model:
        """The model with a prior from its states' moments and, unless `steps` is 0, a new gain."""
        cell, objective, xp = model.cell, self.objective, array_module(model.cell, moments)
        if objective is None or not isinstance(cell, ObservedCell):
            return model
        if xp is np and not np.isfinite(moments).all():
            return model
        # A gain that was trained with the rest can be unstable, unnoticed on a short record.
        steps = steps or _RESCUE_STEPS * (xp is np and not cell.is_steady)
        cost = Cost(
            np.ones(len(model.outputs)), 0 * objective.decayed, logarithmic=True, state_decay=1e-3
        )
        cells = list(cell.observers()) if steps and xp is np else [cell]
        points = [objective.point(model.replaced(cell=each)) for each in cells]
        begun = levenberg.begin(objective, cost, points)
        first = least(begun, [state.value for state in begun])
        moving = steps * objective.flat(cell.correcting()) > 0
        (state,) = levenberg.advance(objective, cost, [first], steps or 2, moving, 3e-3)
        tuned, untuned = (objective.model(each.point).cell for each in (state, first))
        assert isinstance(tuned, ObservedCell) and isinstance(untuned, ObservedCell)
        noise = xp.maximum(state.sums.losses, 100 * objective.rounding)
        mean, covariance, _ = state_statistics(moments)
        observed = choose(tuned.is_steady, tuned, untuned).with_prior(mean, covariance, noise)
        return model.replaced(cell=choose(state.value < np.inf, observed, cell))


def with_old_gain(model: Model, moments: Float[Any, "hidden hidden"], noise: Any) -> Model:
    """The model with a new prior, and its gain if that is still steady. This fits nothing."""
    cell = model.cell
    if not isinstance(cell, ObservedCell) or not np.isfinite(moments.sum() + noise.sum()):
        return model
    mean, covariance, _ = state_statistics(moments)
    return model.replaced(cell=next(cell.observers()).with_prior(mean, covariance, noise + 1e-14))


def state_statistics(moments: Float[Any, "hidden hidden"]) -> tuple[Any, ...]:
    """From a pass's moments: the state's mean and covariance, and the mean square of its change."""
    xp, size = array_module(moments), len(moments) // 2
    moments = xp.asarray(moments, float) / moments[-1, -1]
    mean = moments[-1, :size]
    return mean, moments[:size, :size] - xp.outer(mean, mean), moments[size:-1, size:-1]
