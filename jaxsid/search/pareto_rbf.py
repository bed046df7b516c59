"""`fit_pareto_rbf`: from records to a Pareto set of RBF models, by the method of Kondo et al."""

import hashlib
import math
from dataclasses import fields, replace
from numbers import Real
from os import PathLike
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxsid import evolve
from jaxsid.core import limits
from jaxsid.core.errors import InputError, check_count
from jaxsid.core.parallel import one_blas_thread
from jaxsid.core.precision import host_generator, to_numpy
from jaxsid.core.progress import Progress, silent
from jaxsid.diagnose.faults import check_values
from jaxsid.fit.rbf.greedy import cell_at, check_shared_lags
from jaxsid.fit.rbf.leaders import leading_families
from jaxsid.fit.rbf.problem import make_problem
from jaxsid.fit.rbf.refit import refitted
from jaxsid.fit.rbf.rows import Rows, likeliest_ridge
from jaxsid.fit.rbf.search import OBJECTIVE_NAMES, Evolution, Search, kondo_objectives
from jaxsid.fit.rbf.solvers import Ridge, ridge_cells
from jaxsid.fit.scope import scope_of
from jaxsid.model.info import Info
from jaxsid.model.pareto import ParetoSet
from jaxsid.model.rollout import Horizon, check_horizon
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.records.data import Data, check_data
from jaxsid.records.excerpts import at_most
from jaxsid.records.lags import Lags
from jaxsid.search import rules
from jaxsid.search.checkpoint import Checkpoint
from jaxsid.search.folds import make_folds, prepared
from jaxsid.search.rbf_members import Member, Refined, evolved_members, pareto_set, rehearse
from jaxsid.search.rbf_refining import refined
from jaxsid.search.rbf_tuning import tables_for, tuned
from jaxsid.solvers.least_squares import check_rows

_HELD_OUT_SHARE, _SEARCH_ROWS = 0.25, 16_384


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
    repair: bool = True,
    validation: Data | float | None = None,
    horizon: Horizon = "free",
    warmup: int | None = None,
    refine: bool = False,
    checkpoint: str | PathLike[str] | None = None,
    progress: Progress = silent,
    mesh: Mesh | None = None,
    **settings: Any,
) -> ParetoSet:
    """RBF networks that trade the number of centres, the error and the size of the weights.

    `lags`, `width` (σ, in scaled units), `ridge` and `linear` are chosen on held-out samples when
    not given; chosen lags include u(t) only if `direct`. `validation` is other records, or the
    share of each record's end to hold out: a quarter by default, and 0 to judge on the training
    rows. `candidates` of None makes every row a candidate. `repair` is as in `diagnose`. `settings`
    are the other fields of `Search`.

    `refine` also trains the leading networks at `horizon`, centres and widths included. The result,
    a network or an ensemble, joins the set as its `best`. With a `checkpoint` file, the same call
    goes on from where it was stopped. Ctrl-C returns the best found so far.
    """
    if unknown := set(settings) - {field.name for field in fields(Search)}:
        raise InputError(f"fit_pareto_rbf has no option {min(unknown)!r}")
    search = Search(population, generations, max_centres, **settings)
    _check_options(data, candidates, width, ridge, validation, warmup)
    if not repair:
        check_values(data)
    other = prepared(validation, data, repair) if isinstance(validation, Data) else None
    options = check_horizon(horizon), warmup, direct if lags is None else None
    scope = scope_of(data, lags, *options, key=key, repair=repair, rails=refine)
    data, tables = scope.data, tables_for(scope)
    check_shared_lags(tables[0])
    # Without a hidden state, the lags are all the history that a model needs.
    scope = replace(scope, warmup=max(table.reach for table in tables))
    (fold,) = make_folds(scope, other or (_HELD_OUT_SHARE if validation is None else validation))
    if len(fold.judged) > 2 * rules.STACK_ROWS:
        sample = at_most(fold.held_out, rules.STACK_ROWS, pieces=4)
        fold = fold._replace(held_out=sample, judged=sample)
    scaling = Scaling.of(data) if scale else Scaling.identity(len(data.inputs), len(data.outputs))
    # Least squares needs whole rows. Networks are still judged on the true samples alone.
    fold = fold._replace(train=scope.filled(fold.train))
    chosen = search, candidates, width, ridge, linear, scale, repair, refine, scope.seed
    everything = lags, options, None if other else validation, _described(chosen)
    store = Checkpoint(checkpoint, [data, other or data], everything)
    most = search.slots(candidates or len(data))
    with one_blas_thread():
        choice = tuned(tables, scope, fold, scaling, most, width, ridge, linear, progress)
    table = tables[choice.table]

    rows = Rows.of(fold.train, table, scaling, _SEARCH_ROWS)
    check_rows(len(rows.x), 2 + table.size * choice.linear)
    centres = rows.candidates(candidates or len(rows.x), host_generator(key))
    slots = search.slots(len(centres))
    limits.check("entries of Gram matrices", population * slots**2, "lower max_centres")
    widths = choice.widths(table, rows, width)
    with one_blas_thread():
        problem = make_problem(*rows, centres, widths[None], linear=choice.linear)
        ridge = choice.ridge * likeliest_ridge(problem, slots) if ridge is None else ridge
        problem = problem._replace(ridge=np.asarray(ridge, float))
        details = {"width": float(widths.min()), "ridge": float(ridge), "candidates": len(centres)}
        info = Info.of(data, warmup=warmup or 0, details=details)
        evolution = Evolution(key, problem, search, mesh=mesh)
        empty = ridge_cells(problem, np.zeros((evolution.individuals, len(centres)), bool), slots)
        frame = Model(cell_at(empty, 0), table, scaling, info)
        rehearse(frame, empty, scope, fold)

        def judged(refits: bool) -> list[Member]:
            found, whole = evolution.population(), scope.filled(data)
            again = (
                refitted(found.masks, problem, slots, frame, whole, progress) if refits else None
            )
            return evolved_members(frame, found, found.cells(problem), again, scope, fold)

        def trained() -> Refined | None:
            ranked = [each.judged for each in sorted(members, key=lambda each: each.error)]
            families = leading_families(ranked, frame, slots, rivals=linear is not False)
            rest = scope, other or validation, store, progress
            return refined(families, search.objectives, table.reach, *rest)

        members: list[Member] = []
        names = OBJECTIVE_NAMES if search.objectives is kondo_objectives else None
        has_more_rows = len(data) > min(len(fold.train), _SEARCH_ROWS)
        shared = names, scope, fold, validation != 0
        try:
            _evolve(evolution, search.generations, store if checkpoint else None, frame, progress)
            members += judged(refits=isinstance(search.solver, Ridge) and has_more_rows)
            return pareto_set(members, trained() if refine else None, *shared)
        except KeyboardInterrupt:
            if evolution.state.objectives is None:
                raise
            return pareto_set(members or judged(refits=False), None, *shared, interrupted=True)


def _evolve(
    evolution: Evolution,
    generations: int,
    store: Checkpoint | None,
    frame: Model,
    progress: Progress,
) -> None:
    """Go on from any stored generation to the last, storing each tenth."""
    label = ""
    if store:
        # Named by the first generation's results, so that an edited function finds nothing.
        evolution.advance(0)
        results = np.asarray(evolution.state.objectives, np.float32)
        label = hashlib.sha256(results.tobytes()).hexdigest()
        if stored := store.get(label, frame):
            evolution.state = jax.tree.unflatten(jax.tree.structure(evolution.state), stored[1])

    def reached(state: evolve.State) -> None:
        evolution.state = jax.block_until_ready(state)
        if store:
            store.put(label, frame, to_numpy(jax.tree.leaves(state)))
            store.save()
        progress("evolving centres", int(state.generation), generations)

    evolution.advance(generations - max(int(evolution.state.generation), 0), reached)


def _described(settings: Any) -> list[Any]:
    """Functions go by their names, since their addresses differ between processes."""
    leaves = jax.tree.leaves(settings, is_leaf=lambda leaf: leaf is None)
    return [
        getattr(each, "__name__", type(each).__name__) if callable(each) else each
        for each in leaves
    ]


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
