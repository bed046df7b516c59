"""The chosen candidates, refitted on all the data, as a Pareto set."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxsid.core.errors import InputError
from jaxsid.core.parallel import in_threads
from jaxsid.fit.arx import CONSTANT
from jaxsid.fit.refining import refine, with_observer
from jaxsid.fit.scope import Scope
from jaxsid.model.base import AbstractModel
from jaxsid.model.held_out import pooled_errors
from jaxsid.model.info import Info
from jaxsid.model.pareto import ParetoSet
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.records.excerpts import at_most
from jaxsid.search import choice, rules
from jaxsid.search.candidates import Candidate, rmse
from jaxsid.search.ensembles import Member, Mixture, hedged, mixture
from jaxsid.search.folds import Fold
from jaxsid.search.halving import adapted
from jaxsid.search.refit import error_on_all_rows, errors_on_all_rows, safer
from jaxsid.search.screening import start_of
from jaxsid.search.stability import Stress


class _Final(NamedTuple):
    """A final model, the models that stood for it on the folds, and their held-out error."""

    model: AbstractModel
    by_fold: Sequence[AbstractModel]
    error: float


def finish(
    pool: Sequence[Candidate], scope: Scope, folds: Sequence[Fold], interrupted: bool = False
) -> ParetoSet:
    """An `interrupted` search is not refitted."""
    linear = [each for each in pool if each.family.linear]
    stress = Stress.of(scope, [(each.error, each.fits[0].model) for each in linear])
    front, best, mixed = _chosen(pool, scope, stress)
    sample = at_most(scope.data, scope.effort.refit_rows)

    def final(job: tuple[Member, bool]) -> Model:
        member, refit = job
        candidate, model = member.candidate, member.fit.model
        if refit and not interrupted:
            again = _refitted(member, sample, scope)
            model = again if candidate.final else safer(model, again, scope, stress)
        if model is member.fit.model or candidate.rung is None:
            model = with_observer(model, at_most(sample, rules.SCREENING_ROWS), scope)
        return candidate.family.finish(model)

    singles = [(_best_fit(each, scope), True) for each in front]
    # Between them several folds' members have seen every row, and a refit would make them alike.
    members = [(member, not folds[1:]) for member in mixed.members] if mixed else []
    jobs = list(dict.fromkeys(singles + members))
    models = dict(zip(jobs, in_threads(final, jobs), strict=True))
    finals = [
        _Final(models[single], [fit.model for fit in each.fits], each.error)
        for single, each in zip(singles, front, strict=True)
    ]
    if mixed:
        parts = map(mixed.within, range(len(folds)))
        by_fold = [own.of_models([m.fit.model for m in own.members], scope) for own in parts]
        own = [models[member] for member in members]
        error = mixed.error
        if not folds[1:]:
            mixed = mixed.reweighted(np.array([rmse(errors_on_all_rows(m, scope)) for m in own]))
        finals.append(_Final(mixed.of_models(own, scope), by_fold, error))
    chosen, notes = finals[front.index(best) if best else -1], scope.notes
    if interrupted:
        notes += ("The search was interrupted; these are the best found until then.",)
    if any(c.family is CONSTANT and chosen.error > rules.WORTHWHILE * c.error for c in pool):
        hint = " Try a short horizon." * (scope.horizon == "free")
        notes += (f"No model predicts clearly better than a constant.{hint}",)
    return _as_set(finals, chosen, scope, folds, notes)


def _chosen(
    pool: Sequence[Candidate], scope: Scope, stress: Stress
) -> tuple[list[Candidate], Candidate | None, Mixture | None]:
    """The front, its best member or None for the ensemble, and any ensemble."""
    passes = functools.cache(lambda fit: stress.passes(fit.model))

    def is_safe(candidate: Candidate) -> bool:
        # An exact model is the plant, however that behaves, and so are the user's own equations.
        return candidate.exact or candidate.physical or all(map(passes, candidate.fits))

    front = choice.front(pool, is_safe)
    if not front:
        raise InputError("no model can be fitted within the limits given")
    linear = choice.front([each for each in pool if each.family.linear], is_safe)
    combines = scope.diagnosis.identifiable and not front[-1].exact
    plain = mixture(pool, scope, passes) if combines else None
    mixtures = [*(hedged(plain, each, scope) for each in linear[-1:]), plain] if plain else []
    mixed = next((each for each in mixtures if each.error < rules.LUCK * front[-1].error), None)
    # A model of the disturbance too is not led astray by drift or feedback, so it goes first.
    trusted = [each for each in pool if each.final and is_safe(each)]
    trusted.sort(key=lambda each: not each.physical)
    rivals = [each.errors for each in (*mixtures, *front[::-1])]
    best = choice.first_unbeaten(trusted + linear + front, rivals)
    best = best or (None if mixed else front[-1])
    # Whatever would dominate a single best does so by luck, and stays out of the set.
    if best and best not in front:
        front = choice.front([each for each in pool if not choice.dominates(each, best)], is_safe)
    if best and mixed and mixed.error >= front[-1].error:
        mixed = None
    front = choice.thinned(front, best, 8 if scope.effort.wide else 4)
    return [each for each in front if each.family is not CONSTANT or each is best], best, mixed


def _best_fit(candidate: Candidate, scope: Scope) -> Member:
    errors = [error_on_all_rows(fit.model, scope) for fit in candidate.fits]
    return Member(candidate, int(np.argmin(errors)))


def _refitted(member: Member, data: Data, scope: Scope) -> Model:
    candidate, fit = member.candidate, member.fit
    if candidate.rung is None:
        return start_of(candidate.family, candidate.structure, data, scope)
    rung = replace(candidate.rung, steps=scope.effort.refit_steps, rows=len(data), observed=True)
    if candidate.fits[1:]:
        # On short records, chunks and few steps are part of what kept a model smooth.
        rung = replace(rung, steps=min(rung.steps, candidate.rung.steps // 3))
    else:
        rung = adapted(replace(rung, chunk=None), scope)
    return refine(fit.model, data, rung, scope, fit.anchor, candidate.family.stiffness).model


def _as_set(
    finals: Sequence[_Final],
    chosen: _Final,
    scope: Scope,
    folds: Sequence[Fold],
    notes: tuple[str, ...],
) -> ParetoSet:
    def dominated(final: _Final) -> bool:
        size = final.model.parameter_count
        return any(f.model.parameter_count <= size and f.error < final.error for f in finals)

    def with_info(final: _Final) -> AbstractModel:
        pairs = [(model, fold.held_out) for model, fold in zip(final.by_fold, folds, strict=True)]
        errors, details = pooled_errors(pairs, scope.warmup), final.model.info.details
        return final.model.replaced(info=replace(info, errors=errors, details=details))

    # Refitting can change a sparse model's size, and so its place.
    kept = [final for final in finals if final is chosen or not dominated(final)]
    kept.sort(key=lambda final: final.model.parameter_count)
    info = Info.of(scope.data, warmup=scope.warmup, notes=notes)
    return ParetoSet(
        tuple(in_threads(with_info, kept)),
        {"parameters": np.array([final.model.parameter_count for final in kept])},
        np.array([final.error for final in kept]),
        [final is chosen for final in kept].index(True),
        scope.horizon,
        notes,
    )
