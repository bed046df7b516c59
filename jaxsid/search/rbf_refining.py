"""The leading RBF networks, trained on at the search's horizon with their centres and widths."""

import threading
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxsid.core.parallel import in_threads
from jaxsid.core.precision import cast, working_precision
from jaxsid.core.progress import Progress
from jaxsid.fit.effort import Rung
from jaxsid.fit.rbf.refit import stiffness
from jaxsid.fit.refining import refine
from jaxsid.fit.scope import Scope
from jaxsid.model.prediction import record_errors
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.search.candidates import errors_of, overall
from jaxsid.search.checkpoint import Checkpoint
from jaxsid.search.folds import Fold
from jaxsid.search.rbf_members import Member
from jaxsid.search.refit import safer
from jaxsid.search.stability import Stress

# The best network of up to each size moves its centres and widths. Larger ones have too many.
_MOVING_SIZES = 8, 16
# The decay falls, so a network passes from its start to flexible, and held-out rows pick a point.
_RUNGS = (
    Rung(10, 100, None, 4000),
    Rung(10, 20, None, 4000),
    Rung(12, 4, None, 6000),
    Rung(20, 0.8, None, 8000),
    Rung(40, 0.1, None, 12_000),
)
_PATIENCE, _REFIT_STEPS, _REFIT_ROWS = 2, 12, 30_000


def refined_members(
    members: Sequence[Member],
    objectives: Callable,
    scope: Scope,
    fold: Fold,
    store: Checkpoint,
    progress: Progress,
) -> Generator[Member, None, None]:
    """Those leaders, trained, whose held-out error has fallen."""
    ranked = sorted((each for each in members if each.error < np.inf), key=lambda each: each.error)
    small = (next((m for m in ranked if 0 < m.size <= most), None) for most in _MOVING_SIZES)
    jobs = [(each, True) for each in {id(each): each for each in small if each}.values()]
    jobs += [(each, False) for each in ranked[:1]]
    stress, stop = Stress.of(scope, []), threading.Event()

    def improved(job: tuple[Member, bool]) -> Member | None:
        leader, moves = job
        cell: Any = leader.judged.cell
        model = anchor = leader.judged.replaced(cell=cell.adapting(moves))
        pulls = stiffness(cell.padded().adapting(moves))

        def trained(model: Model, data: Data, rung: Rung) -> Model:
            label = f"{leader.size} centres, error {leader.error:.5g}, {moves} {rung} {len(data)}"
            if stored := store.get(label, model):
                return stored[0]
            model = refine(model, data, rung, scope, anchor, lambda _: pulls, stop=stop).model
            if not stop.is_set():
                store.put(label, model, None)
            return model

        best, best_rung, waited = leader, None, 0
        for rung in _RUNGS:
            model = trained(model, fold.train, rung)
            errors, waited = errors_of(model, fold.judged, scope), waited + 1
            if overall(errors) < best.error:
                best = Member(model, model, leader.objectives, errors, overall(errors))
                best_rung, waited = rung, 0
            if waited > _PATIENCE or stop.is_set():
                break
        if best_rung is None:
            return None
        last = replace(best_rung, steps=_REFIT_STEPS, rows=_REFIT_ROWS)
        final = safer(best.judged, trained(best.judged, scope.data, last), scope, stress)
        values = _objectives(objectives, best.judged, fold.sample, scope)
        return best._replace(refitted=final.trimmed(), objectives=values)

    try:
        progress("refining the leaders", 0, len(jobs))
        for done, member in enumerate(in_threads(improved, jobs), 1):
            yield from [member] if member else []
            store.save()
            progress("refining the leaders", done, len(jobs))
    finally:
        stop.set()
        store.save()


def _objectives(objectives: Callable, model: Model, data: Data, scope: Scope) -> np.ndarray:
    errors = record_errors(model, data, 1, scope.warmup) / model.scaling.y_scale
    with working_precision():
        given = jax.device_put(cast((model.cell, np.nanmean(errors**2, axis=0))))
        return np.asarray(objectives(*given, None))
