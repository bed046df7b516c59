"""How large a model's one-step errors are, as far as its fit has left word."""

from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from jaxsid.cells.ode import ODE
from jaxsid.cells.state_space import StateSpace
from jaxsid.model.base import AbstractModel
from jaxsid.model.single import Model

_LEVEL = 0.9


def one_step_variance(model: AbstractModel) -> Float[Any, " outputs"] | None:
    """In the user's units: that of the disturbance's innovations, or else of held-out errors."""
    if isinstance(model, Model) and model.disturbance is not None:
        return model.disturbance.variance * model.scaling.y_scale**2
    if errors := model.info.errors:
        widths = np.array(errors["half_widths"], float)[:, 0, errors["levels"].index(_LEVEL)]
        if np.isfinite(widths).all():
            return (widths / ndtri((1 + _LEVEL) / 2)) ** 2
    if isinstance(model, Model) and "loss" in model.info.details:
        # Training has fitted an observer to these.
        cell, unit = model.cell, model.scaling.y_scale**2
        if isinstance(cell, StateSpace | ODE):
            return (cell.statistics if isinstance(cell, ODE) else cell.prior).noise * unit
    stored = model.info.details.get("innovation_variance")
    return np.array(stored) if isinstance(stored, list) else stored
