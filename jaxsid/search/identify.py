"""`identify`: from records to a Pareto set across families, with nothing to tune."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Literal

from jax.sharding import Mesh

from jaxsid.core.errors import InputError, check_count
from jaxsid.core.parallel import one_blas_thread
from jaxsid.core.progress import Progress, silent
from jaxsid.fit.arx import CONSTANT
from jaxsid.fit.effort import EFFORTS, Effort
from jaxsid.fit.family import Family, built_in, of_starts
from jaxsid.fit.scope import Scope, scope_of
from jaxsid.model.pareto import ParetoSet
from jaxsid.model.rollout import Horizon, check_horizon
from jaxsid.model.scaling import channel_values
from jaxsid.model.single import Model
from jaxsid.records.data import Data, check_data
from jaxsid.records.lags import Lags
from jaxsid.search import rules
from jaxsid.search.candidates import Candidate
from jaxsid.search.checkpoint import Checkpoint
from jaxsid.search.finishing import finish
from jaxsid.search.folds import Fold, make_folds, prepared
from jaxsid.search.halving import halving
from jaxsid.search.screening import on_all_folds, screen, shortlisted
from jaxsid.solvers.least_squares import check_mesh


def identify(
    data: Data,
    *,
    effort: Literal["quick", "normal", "thorough"] = "normal",
    families: Sequence[str | Family] | None = None,
    lags: Lags | None = None,
    max_parameters: int | None = None,
    cells: Sequence[Model | Callable[[Data, int], Model]] = (),
    validation: Data | None = None,
    horizon: Horizon = "free",
    warmup: int | None = None,
    direct: bool | None = None,
    repair: bool = True,
    rails: bool = True,
    key: Any = 0,
    checkpoint: str | PathLike[str] | None = None,
    progress: Progress = silent,
    mesh: Mesh | None = None,
) -> ParetoSet:
    """Search delays, orders and families, and return the models that trade size against error.

    - `families` lists names, such as "arx", "linear" or "all", and your own `Family` values.
      `cells` adds untrained starts, such as one from `ode`, or functions `(data, seed) -> Model`.
    - `lags` are the most that a model may see, `warmup` the most history that it may need, and
      `max_parameters` the largest that it may be.
    - Models are judged at `horizon`, on blocks held out from `data` or else on `validation`.
    - `direct`, `repair` and `rails` are as in `diagnose`.
    - With a `checkpoint` file, the same call goes on from where it was stopped.
    - The devices of a `mesh` share the training of candidates and folds.

    Ctrl-C returns the best found so far. The set's `notes` say what deserves a look.
    """
    if effort not in EFFORTS:
        raise InputError(f"the effort is one of {', '.join(EFFORTS)}, not {effort!r}")
    searched = _families(families, cells, EFFORTS[effort])
    for name, value in (("warmup", warmup), ("max_parameters", max_parameters)):
        if value is not None:
            check_count(value, name)
    check_mesh(mesh)
    _check_rows(check_data(data))
    validation = None if validation is None else prepared(validation, data, repair)
    options = lags, check_horizon(horizon), warmup, direct
    budget = EFFORTS[effort], max_parameters or math.inf
    progress("diagnosing", 0, 1)
    scope = scope_of(data, *options, validation, *budget, key, repair=repair, rails=rails)
    everything = [family.name for family in searched], options, budget, scope.seed, repair, rails
    store = Checkpoint(checkpoint, [data, validation or data], everything)
    if not scope.diagnosis.identifiable:
        # Only the one-step error of a small linear model has a chance of describing the plant.
        scope = replace(scope, horizon=1, longest=2)
        searched = [family for family in searched if family.linear] or searched
    wanted = max(scope.warmup, *(family.warmup(scope) for family in searched))
    scope = replace(scope, warmup=min(wanted, warmup or wanted), mesh=mesh)
    return search([CONSTANT, *searched], scope, make_folds(scope, validation), store, progress)


def search(
    families: Sequence[Family],
    scope: Scope,
    folds: Sequence[Fold],
    store: Checkpoint,
    progress: Progress,
) -> ParetoSet:
    """Screen, train and finish. Ctrl-C finishes with what there is."""
    pool: list[Candidate] = []
    with one_blas_thread():
        try:
            screened = list(screen(families, scope, folds[0], progress))
            if all(each.family is CONSTANT and not each.exact for each in screened):
                raise InputError(
                    "none of these families can be fitted: raise max_parameters, or give every "
                    "output the same lags, as rbf, rmlp and state-space need"
                )
            pool.extend(on_all_folds(shortlisted(screened, scope), scope, folds))
            starts = [each for each in screened if not (each.family.fitted or each.final)]
            rounds = halving(tuple(pool), starts, scope, folds, store, progress)
            with contextlib.closing(rounds) as trained:
                pool.extend(trained)
            progress("refitting", 0, 1)
            return finish(pool, scope, folds)
        except KeyboardInterrupt:
            if len(pool) < 2:
                raise
            return finish(pool, scope, folds, interrupted=True)


def _families(given: Any, cells: Sequence[Any], effort: Effort) -> list[Family]:
    listed = ["all"] if given is None else [given] if isinstance(given, str | Family) else given
    found = [
        family
        for each in listed
        for family in ([each] if isinstance(each, Family) else built_in(each, effort.skipped))
    ]
    found += [of_starts(f"cell {index}", make) for index, make in enumerate(cells)]
    if not found:
        raise InputError("there is nothing to search: name a family, or give a cell")
    return list(dict.fromkeys(found))


def _check_rows(data: Data) -> None:
    if (present := min(map(len, channel_values(data)))) < rules.FEWEST_SAMPLES:
        raise InputError(
            f"too few rows: a search needs {rules.FEWEST_SAMPLES} samples of each channel, "
            f"but there are {present}"
        )
