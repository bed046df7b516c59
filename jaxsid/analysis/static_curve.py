"""Where a model's outputs come to rest, against one input."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxsid.analysis.arguments import at_usual_step, finite_values, operating_values
from jaxsid.analysis.equilibrium import find_equilibrium, near_rest, sees_integrator
from jaxsid.analysis.responses import integrating, marginal
from jaxsid.analysis.validity import training_spans
from jaxsid.core import limits
from jaxsid.core.errors import InputError
from jaxsid.records.channels import find_channels


class StaticCurve(NamedTuple):
    """The outputs at rest against one input. NaN where an output does not come to rest."""

    input: str
    u: Float[np.ndarray, " points"]
    y: Float[np.ndarray, "points outputs"]
    stable: Bool[np.ndarray, " points"]


def static_curve(
    model: Any, input: str | None = None, values: Any = None, u: Any = None
) -> StaticCurve:
    """The equilibria as one input, by default the first, takes `values`: its training range.

    The other inputs are held at `u`, or at the middle of their ranges. Beside an output that
    integrates, which is NaN, the others have the values that they settle to.
    """
    model = near_rest(at_usual_step(model))
    if not model.inputs:
        raise InputError("a model without inputs has no static curve")
    index = 0 if input is None else find_channels([str(input)], model.inputs, "input")[0]
    middle, half = training_spans(model)[0]
    held = operating_values(u, model.inputs, "u")
    held = np.where(np.isnan(held), middle, held)
    if values is None:
        values = middle[index] + half[index] * np.linspace(-1, 1, 41)
    values = finite_values(values, "the values of a static curve's input")
    # Each point is a search of its own, of a millisecond or more.
    limits.check_size(f"a static curve of {len(values):,} points", operations=len(values) * 10**6)
    y, stable = np.full((len(values), len(model.outputs)), np.nan), np.zeros(len(values), bool)
    for row, value in enumerate(values):
        held[index] = value
        rest = find_equilibrium(model, held, y[row])
        point = rest or find_equilibrium(model, held, y[row], drifting=True)
        if point is None:
            continue
        poles = np.linalg.eigvals(point.matrices[0])
        at_one = integrating(poles)
        adrift = sees_integrator(point)
        if not adrift.all():
            y[row] = np.where(adrift, np.nan, point.y)
            stable[row] = (abs(poles[~at_one]) < 1 - marginal()).all()
        elif rest:
            y[row] = point.y
    return StaticCurve(model.inputs[index], values, y, stable)
