"""The leading RBF networks, trained and averaged by the rules of `identify`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxsid.core.errors import InputError
from jaxsid.core.precision import cast, working_precision
from jaxsid.core.progress import Progress
from jaxsid.fit.family import Family
from jaxsid.fit.networks import network_lags
from jaxsid.fit.scope import Scope
from jaxsid.model.ensemble import weighted_members
from jaxsid.model.prediction import record_errors
from jaxsid.records.data import Data
from jaxsid.records.excerpts import at_most
from jaxsid.search import rules
from jaxsid.search.checkpoint import Checkpoint
from jaxsid.search.folds import make_folds
from jaxsid.search.identify import search
from jaxsid.search.rbf_members import Refined

# Of the work of `identify`, which has more families to tell apart.
_WORK_SHARE = 0.6


def refined(
    families: Sequence[Family],
    objectives: Callable,
    reach: int,
    scope: Scope,
    validation: Data | float | None,
    store: Checkpoint,
    progress: Progress,
) -> Refined | None:
    """The most accurate outcome of training these `families`, or None if none is stable."""
    effort = replace(scope.effort, work=_WORK_SHARE * scope.effort.work)
    scope = replace(scope, warmup=max(reach, network_lags(scope).reach), effort=effort)
    try:
        found = search(families, scope, make_folds(scope, validation), store, progress)
    except InputError:
        return None
    model = found.select()
    parts: list[Any] = weighted_members(model)
    values = [_objectives(objectives, member, scope) for member, _ in parts]
    return Refined(
        model,
        sum(member.cell.centre_count for member, _ in parts),
        np.average(values, axis=0, weights=[weights.mean() for _, weights in parts]),
        found.errors.min(),
        found.notes,
    )


def _objectives(objectives: Callable, model: Any, scope: Scope) -> np.ndarray:
    errors = record_errors(model, at_most(scope.data, rules.SCREENING_ROWS), 1, scope.warmup)
    mse = np.nanmean((errors / model.scaling.y_scale) ** 2, axis=0)
    with working_precision():
        return np.asarray(objectives(*jax.device_put(cast((model.cell.padded(), mse))), None))
