"""What process models and transfer functions share around the prediction-error solver."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from jaxsid.cells.base import Cell
from jaxsid.fit.scope import Scope
from jaxsid.model.covariance import numbers, with_covariance
from jaxsid.model.disturbance import Disturbance
from jaxsid.model.info import Info
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.model.warmup import SETTLING_ROWS
from jaxsid.records.data import Data
from jaxsid.records.lags import Lags, Regressors
from jaxsid.solvers.estimate import Estimate, Values
from jaxsid.solvers.standard_errors import Uncertainty

_WARMUP_SAMPLES = 3
_NUDGE = 1e-7
# From the fit of all rows, a fold's is a step or two away.
_FOLD_STEPS, _FINAL_STEPS = 2, 5


def refit_steps(data: Data, scope: Scope) -> tuple[int, bool]:
    """The steps that a search's refit takes on these records, and whether it is the final one."""
    final = len(data) >= min(len(scope.data), scope.effort.refit_rows / 2)
    return _FINAL_STEPS if final else _FOLD_STEPS, final


def assembled(
    data: Data,
    scaling: Scaling,
    lags: Lags | Regressors,
    estimates: Sequence[Estimate],
    cell_of: Callable[[int, Values], Cell],
    spreads: Sequence[Uncertainty] | None,
) -> Model:
    """The model of each output's estimate, with how well it fits and any covariance.

    `cell_of(output, values)` is the cell with these values in place of that output's own.
    """
    noises = [estimate.noise for estimate in estimates]
    variances = [estimate.variance for estimate in estimates]
    disturbance = Disturbance.of([ar for ar, _ in noises], [ma for _, ma in noises], variances)
    details = {
        "innovation_variance": (variances * scaling.y_scale**2).tolist(),
        "samples_scored": [estimate.samples for estimate in estimates],
    }
    model = Model(cell_of(0, estimates[0].values), lags, scaling, disturbance=disturbance)
    model = model.replaced(
        info=Info.of(data, warmup=_warmup(model, estimates), details=details),
    )
    if spreads is None:
        return model

    def nudged(output: int, values: Values) -> np.ndarray:
        tables = disturbance.ar.copy(), disturbance.ma.copy()
        for table, own in zip(tables, estimates[output].meaning.noise(values), strict=True):
            table[output, : len(own)] = own
        noise = Disturbance(*tables, disturbance.variance, disturbance.spread)
        return numbers(model.replaced(cell=cell_of(output, values), disturbance=noise))

    # The outputs' innovations are taken to be independent of each other.
    factors, blinds, base = [], [], numbers(model)
    for output, estimate in enumerate(estimates):
        values, (factor, blind) = estimate.values, spreads[output]
        moved = [nudged(output, values | {key: values[key] + _NUDGE}) for key in estimate.free]
        slopes = (np.array(moved) - base) / _NUDGE
        factors.append(factor @ slopes)
        blinds.append(blind @ slopes)
    return with_covariance(model, np.vstack(factors), np.vstack(blinds))


def _warmup(model: Model, estimates: Sequence[Estimate]) -> int:
    """Enough rows beyond the dead time to hold a few measurements of every output."""
    spacing = max(each.series.rows / each.series.measured.sum() for each in estimates)
    rows = max(SETTLING_ROWS, math.ceil(_WARMUP_SAMPLES * spacing))
    return model.reach + min(rows, max(estimates[0].series.longest // 8, 1))
