"""`information`: how well records determine a trained model's parameters."""

from typing import Any

import numpy as np
from jaxtyping import Float

from jaxsid.core import limits
from jaxsid.core.errors import InputError
from jaxsid.model.ensemble import as_model
from jaxsid.model.rollout import Horizon, check_horizon
from jaxsid.model.single import Model
from jaxsid.records.data import Data, with_channels
from jaxsid.solvers import levenberg
from jaxsid.solvers.gauss_newton import Cost, solution
from jaxsid.solvers.objective import Objective


def information(
    model: Any, data: Data, horizon: Horizon = "free"
) -> Float[np.ndarray, "parameters parameters"]:
    """JᵀJ over the errors' variance at `horizon`: for white errors, the inverse covariance.

    It is over the entries that the cell's `trainable` marks, leaf by leaf, in the cell's own units.
    Any disturbance is left out, and estimated initial states are allowed for.
    """
    model = as_model(model).undisturbed()
    if not isinstance(model, Model):
        raise InputError("information takes a single model; give an ensemble's members one by one")
    data, horizon = with_channels(data, model.channels), check_horizon(horizon)
    limits.check("horizons at once", 1 if horizon == "free" else horizon)
    model = model.with_time_step() if data.uneven else model
    objective = Objective(model, data, horizon, estimated=model.cell.estimates_state)
    cost = Cost(objective.passes.totals, 0 * objective.decayed, logarithmic=True)
    points = levenberg.settle_states(objective, cost, [objective.point(model)])
    (state,) = levenberg.begin(objective, cost, points)
    if not state.active:
        raise InputError("the model diverges on these records")
    moved = np.ix_(objective.trainable, objective.trainable)
    return solution(objective, cost, state).information[moved]
