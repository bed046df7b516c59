"""Whether a model that was fitted again on all the rows replaces the one that was judged."""

from typing import Any

import numpy as np

from jaxsid.fit.scope import Scope
from jaxsid.model.single import Model
from jaxsid.records.excerpts import at_most
from jaxsid.search import rules
from jaxsid.search.candidates import Errors, errors_of, overall
from jaxsid.search.stability import Stress


def errors_on_all_rows(model: Model, scope: Scope) -> Errors:
    return errors_of(model, at_most(scope.data, scope.effort.refit_rows), scope)


def error_on_all_rows(model: Model, scope: Scope) -> float:
    return overall(errors_on_all_rows(model, scope))


def no_worse(before: Any, after: Any) -> Any:
    return after <= np.exp(rules.REFIT_SLACK) * before


def safer(judged: Model, refitted: Model, scope: Scope, stress: Stress) -> Model:
    """Nothing is held out from a refit, so it must run as well as before and stay as stable."""
    if not no_worse(*(error_on_all_rows(model, scope) for model in (judged, refitted))):
        return judged
    return refitted if stress.passes(refitted) or not stress.passes(judged) else judged
