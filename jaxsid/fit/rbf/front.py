"""From records to a Pareto set of RBF models."""

import math
from dataclasses import fields
from numbers import Real
from types import MappingProxyType
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxsid import evolve
from jaxsid.core import limits
from jaxsid.core.errors import InputError, check_count
from jaxsid.core.precision import host_generator
from jaxsid.core.progress import Progress, silent
from jaxsid.fit.checks import regressors_for
from jaxsid.fit.rbf.calibration import error_tables
from jaxsid.fit.rbf.greedy import check_shared_lags, unstacked
from jaxsid.fit.rbf.judging import Course, frame_of, hold_out, risk, runs_away
from jaxsid.fit.rbf.refit import refitted, safer
from jaxsid.fit.rbf.rows import Rows, likeliest_ridge
from jaxsid.fit.rbf.search import (
    OBJECTIVE_NAMES,
    Search,
    kondo_objectives,
    search_centres,
)
from jaxsid.fit.rbf.solvers import UNDX, Ridge
from jaxsid.fit.rbf.structures import lag_choices
from jaxsid.fit.rbf.tuning import Tuner
from jaxsid.model.info import Info
from jaxsid.model.pareto import ParetoSet, leaders, simplex_weights
from jaxsid.model.rollout import Horizon, check_horizon
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.records.data import Data, check_data
from jaxsid.records.lags import Lags, Regressors
from jaxsid.solvers.least_squares import check_rows

# `fit_pareto_rbf(data, lags, width=σ, generations=5, **KONDO)` is the paper's configuration.
KONDO = MappingProxyType(
    {
        "population": 50,
        "candidates": None,
        "max_centres": None,
        "solver": UNDX(),
        "rank": evolve.fonseca_rank,
        "crossover_rate": 0.7,
        "mutation_rate": 0.1,
        "greedy": False,
        "density": 0.5,
        "spares": 0.0,
        "ridge": 0.0,
        "linear": False,
        "scale": False,
        "validation": 0,
    }
)

_HELD_OUT_SHARE = 0.25
_SEARCH_ROWS, _TUNING_RUN, _JUDGING_RUN = 16_384, 2048, 4096


def fit_pareto_rbf(
    data: Data,
    lags: Lags | None = None,
    *,
    key: Any = 0,
    population: int = 200,
    generations: int = 50,
    candidates: int | None = 500,
    max_centres: int | None = 48,
    width: float | None = None,
    ridge: float | None = None,
    linear: bool | None = None,
    scale: bool = True,
    direct: bool = False,
    validation: Data | float | None = None,
    horizon: Horizon = "free",
    warmup: int | None = None,
    progress: Progress = silent,
    mesh: Mesh | None = None,
    **settings: Any,
) -> ParetoSet:
    """RBF networks that trade the number of centres, the error and the size of the weights.

    `lags`, `width` (σ, in scaled units), `ridge` and `linear` are chosen on held-out samples when
    not given; chosen lags include u(t) only if `direct`. `validation` is other records, or the
    share of each record's end to hold out: a quarter by default, and 0 to judge on the training
    rows. `candidates` of None makes every row a candidate. `settings` are the other fields of
    `Search`.
    """
    search = _search(population, generations, max_centres, settings)
    horizon = check_horizon(horizon)
    _check_options(data, candidates, width, ridge, validation, warmup)
    standard = Scaling.of(data)
    scaling = standard if scale else Scaling.identity(len(data.inputs), len(data.outputs))
    spread = standard.y_scale / scaling.y_scale
    tables = _tables(data, lags, standard, warmup, direct)
    validation = _HELD_OUT_SHARE if validation is None else validation
    fitting, _ = hold_out(data, validation, 0)

    def courses(lead: int, rows: int) -> tuple[Course, Course]:
        _, held_out = hold_out(data, validation, lead)
        return (
            Course.of(held_out, lead, horizon, rows, "the held-out samples (see validation)"),
            Course.of(data, lead, horizon, rows, "the records"),
        )

    tuning_courses = courses(max(table.reach for table in tables), _TUNING_RUN)
    most = search.slots(candidates or len(data))
    tuner = Tuner(
        fitting, tables, scaling, spread, *tuning_courses, most, width, ridge, linear, key
    )
    choice = tuner.choose(progress)
    table = tables[choice.table]

    rows = Rows.of(fitting, table, scaling, _SEARCH_ROWS)
    check_rows(len(rows.x), 2 + table.size * choice.linear)
    centres = rows.candidates(candidates or len(rows.x), host_generator(key))
    slots = search.slots(len(centres))
    limits.check("entries of Gram matrices", population * slots**2, "lower max_centres")
    widths = choice.widths(table, rows, width)
    problem = rows.problem(centres, widths[None], choice.linear, len(rows.x))
    ridge = choice.ridge * likeliest_ridge(problem, slots) if ridge is None else ridge
    problem = problem._replace(ridge=np.asarray(ridge, float))
    found = search_centres(key, problem, search, mesh=mesh, progress=progress)

    # Every individual runs, so that the shapes do not depend on the size of the front.
    frame, searched = frame_of(table, scaling), found.cells(problem)
    ends, whole = courses(table.reach, _JUDGING_RUN)
    residuals = ends.residuals(frame, searched)
    errors = ends.errors(residuals, spread)
    cells, overall = searched, whole.errors(whole.residuals(frame, searched), spread)
    if isinstance(search.solver, Ridge) and len(data) > min(len(fitting), _SEARCH_ROWS):
        others = refitted(searched, found.front, frame, data, ridge, progress)
        cells, overall = safer(searched, overall, others, frame, whole, spread)
    risks = risk(errors, overall, runs_away(frame, cells, len(whole.u)))

    kept = np.flatnonzero(found.front & np.isfinite(risks))
    if len(kept) == 0:
        raise InputError("every network diverges on these data; linear=False keeps them bounded")
    sizes = found.masks.sum(axis=1)
    kept = kept[np.lexsort((errors[kept], sizes[kept]))]
    best = int(risks[kept].argmin())
    details = {"width": float(widths.min()), "ridge": float(ridge), "candidates": len(centres)}
    info = Info.of(data, warmup=warmup or 0, details=details)
    members = [Model(unstacked(cells, index), table, scaling, info) for index in kept]
    if validation != 0:
        # The networks from before the refit are the ones that have not seen these samples.
        printed = leaders(sizes[kept], errors[kept], best)
        _, held_out = hold_out(data, validation, table.reach)
        measured = error_tables(frame, searched, kept, printed, held_out)
        members = [m.with_info(errors=own) for m, own in zip(members, measured, strict=True)]
    return ParetoSet(
        tuple(members),
        {"centres": sizes[kept]} | _named(found.objectives[kept], search),
        errors[kept],
        best,
        horizon,
        _notes(int(found.front.sum()) - len(kept), validation == 0, errors[kept], best),
        simplex_weights((residuals[kept] / spread).reshape(len(kept), -1).T),
    )


def _search(population: int, generations: int, most: int | None, settings: Any) -> Search:
    if unknown := set(settings) - {field.name for field in fields(Search)}:
        raise InputError(f"fit_pareto_rbf has no option {min(unknown)!r}")
    return Search(population, generations, most, **settings)


def _check_options(
    data: Any, candidates: Any, width: Any, ridge: Any, validation: Any, warmup: Any
) -> None:
    check_data(data)
    if candidates is not None:
        check_count(candidates, "candidates", 1)
    limits.check("candidate centres", candidates or len(data), "give fewer candidates")
    if warmup is not None:
        check_count(warmup, "warmup", 0)
    if width is not None and not (isinstance(width, Real) and 0 < float(width) < math.inf):
        raise InputError(f"width must be a positive number, not {width!r}")
    if ridge is not None and not (isinstance(ridge, Real) and 0 <= float(ridge) < math.inf):
        raise InputError(f"ridge must be a number from 0 up, not {ridge!r}")
    is_share = isinstance(validation, Real) and 0 <= float(validation) < 1
    if not (validation is None or is_share or isinstance(validation, Data)):
        raise InputError(f"validation is a jaxsid.Data or a share below 1, not {validation!r}")


def _tables(
    data: Data, lags: Lags | None, scaling: Scaling, warmup: int | None, direct: bool
) -> list[Regressors]:
    choices = lag_choices(data, scaling, warmup, direct) if lags is None else [lags]
    check_shared_lags(regressors_for(data, choices[0], warmup))
    return [choice.regressors(len(data.inputs), len(data.outputs)) for choice in choices]


def _named(objectives: np.ndarray, search: Search) -> dict[str, np.ndarray]:
    if search.objectives is kondo_objectives:
        return dict(zip(OBJECTIVE_NAMES[1:], objectives.T[1:], strict=True))
    return {f"objective {index + 1}": values for index, values in enumerate(objectives.T)}


def _notes(diverged: int, in_sample: bool, errors: np.ndarray, best: int) -> tuple[str, ...]:
    notes = {
        f"Left out: {diverged} that diverged on the data.": diverged > 0,
        "Nothing was held out: the errors are those on the training records.": in_sample,
        "A lower held-out error was passed over: that network drifts over a longer run, or is "
        "unstable away from the data.": errors[best] > errors.min(),
    }
    return tuple(note for note, applies in notes.items() if applies)
