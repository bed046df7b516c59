"""Process models for the search. The diagnosis has their structure, which each fold refits."""

import numpy as np

from jaxsid.core.errors import InputError
from jaxsid.core.parallel import one_blas_thread
from jaxsid.fit.family import Family
from jaxsid.fit.linear_models import refit_steps
from jaxsid.fit.process.cell import process_of
from jaxsid.fit.process.options import path_rules
from jaxsid.fit.scope import Scope
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.solvers.prediction_error import polished
from jaxsid.solvers.process.forms import LONGEST_DELAY, Paths
from jaxsid.solvers.process.search import refitted
from jaxsid.solvers.series import output_series


@np.errstate(all="ignore")
def _refitted(data: Data, scope: Scope, steps: int, final: bool = False) -> Model:
    sketch, estimates = scope.diagnosis.sketch, []
    assert sketch is not None
    direct = [scope.delays.get(index) == 0 for index in range(len(data.inputs))]
    # A model reaches two samples past its dead time, and needs one more to settle.
    longest = min(max(scope.most_history - 3, 0), LONGEST_DELAY)
    rules = path_rules(data, sketch.scaling, direct, {}, {}, longest)
    with one_blas_thread():
        for output, series in enumerate(output_series(data, sketch.scaling)):
            meaning = Paths(rules[output], series.longest)
            estimate = refitted(series, meaning, sketch.values[output], steps)
            estimates.append(polished(estimate, 0.01, steps) if final else estimate)
        return process_of(data, sketch.scaling, estimates, errors=final)


def _pilot(scope: Scope) -> Model | None:
    if scope.given is not None or scope.diagnosis.sketch is None:
        return None
    try:
        return _refitted(scope.diagnosis.sketch.sample, scope, 0)
    except InputError:
        return None


def _start(_: None, data: Data, scope: Scope) -> Model:
    return _refitted(data, scope, *refit_steps(data, scope))


FAMILIES = (
    Family(
        "process",
        lambda scope: [None] if scope.once(_pilot) else [],
        _start,
        fitted=True,
        linear=True,
        warmup=lambda scope: pilot.warmup if (pilot := scope.once(_pilot)) else 0,
    ),
)
