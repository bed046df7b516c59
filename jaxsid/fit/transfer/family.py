"""Box-Jenkins models for the search, where a plant has more dynamics than its process model."""

import numpy as np

from jaxsid.core.parallel import one_blas_thread
from jaxsid.fit.family import Family
from jaxsid.fit.linear_models import refit_steps
from jaxsid.fit.scope import Scope
from jaxsid.fit.transfer import transfer_of
from jaxsid.fit.transfer.growth import grown
from jaxsid.fit.transfer.polynomials import Polynomials
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.solvers.estimate import Estimate
from jaxsid.solvers.prediction_error import minimise, polished, with_best_start
from jaxsid.solvers.process.forms import form_of, sources
from jaxsid.solvers.series import output_series
from jaxsid.solvers.standard_errors import uncertainty_after_choice

# The sensitivities that one output may take, in a brief search and in a wide one.
_BUDGETS = 120, 600


@np.errstate(all="ignore")
def _pilot(scope: Scope) -> tuple[list[Estimate], Model] | None:
    """None unless a path has gained a pole. Polynomials hold no integrator."""
    sketch = (
        scope.diagnosis.sketch if scope.given is None and scope.diagnosis.identifiable else None
    )
    if sketch is None or any(("slope", 0) in values for values in sketch.values):
        return None
    earliest = [min(scope.delays.get(index, 1), 1) for index in range(len(scope.data.inputs))]
    budget = _BUDGETS[scope.effort.wide]
    with one_blas_thread():
        pairs = zip(output_series(sketch.sample, sketch.scaling), sketch.values, strict=True)
        estimates = [grown(series, values, earliest, budget) for series, values in pairs]
    poles = sum(form_of(values, j).order for values in sketch.values for j in sources(values))
    if sum(len(path.denominator) - 1 for each in estimates for path in each.paths) == poles:
        return None
    return estimates, transfer_of(sketch.sample, sketch.scaling, estimates, None)


@np.errstate(all="ignore")
def _start(_: None, data: Data, scope: Scope) -> Model:
    pilot, estimates = scope.once(_pilot), []
    assert pilot is not None
    scaling, (steps, final) = pilot[1].scaling, refit_steps(data, scope)
    with one_blas_thread():
        for series, whole in zip(output_series(data, scaling), pilot[0], strict=True):
            assert isinstance(whole.meaning, Polynomials)
            start = Estimate(series, whole.meaning, whole.values, 0)
            estimate = minimise(with_best_start(start, whole.meaning.reach, 1), iterations=steps)
            estimates.append(polished(estimate, 0.01, steps) if final else estimate)
        spreads = [uncertainty_after_choice(each) for each in estimates] if final else None
        return transfer_of(data, scaling, estimates, spreads)


FAMILIES = (
    Family(
        "transfer",
        lambda scope: [None] if scope.once(_pilot) else [],
        _start,
        fitted=True,
        linear=True,
        warmup=lambda scope: pilot[1].warmup if (pilot := scope.once(_pilot)) else 0,
    ),
)
