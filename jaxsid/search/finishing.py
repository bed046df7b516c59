"""The chosen entries, refitted on all the data, as a Pareto set."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxsid.errors import InputError
from jaxsid.model.base import AbstractModel
from jaxsid.model.ensemble import Ensemble
from jaxsid.model.held_out import pooled_errors
from jaxsid.model.info import Info
from jaxsid.model.pareto import ParetoSet
from jaxsid.model.single import Model
from jaxsid.parallel import in_threads
from jaxsid.search import choice
from jaxsid.search.entries import EXACT, Entry, Errors, errors_of, overall
from jaxsid.search.folds import at_most
from jaxsid.search.refining import refine
from jaxsid.search.safety import Trial
from jaxsid.search.setting import Setting

# A linear model vouches for an integrating plant only if it explains this much of the output.
_CREDIBLE = 0.7
# Models with fewer parameters than this end up alike whichever fold they come from.
_VARIABLE_SIZE = 25


class _Member(NamedTuple):
    """A final model, the models that stood for it on the folds, and their held-out errors."""

    model: AbstractModel
    by_fold: Sequence[AbstractModel]
    errors: Errors


def finish(setting: Setting, pool: Sequence[Entry], refit: bool) -> ParetoSet:
    linear = [e for e in pool if e.kind in ("arx", "linear") and e.error < _CREDIBLE]
    trial = Trial(setting, [e.models[0] for e in sorted(linear, key=lambda e: e.error)[:5]])

    @functools.cache
    def is_safe(entry: Entry) -> bool:
        # An exact model is the plant, however that behaves.
        return setting.unstable or entry.error < 2 * EXACT or all(map(trial.passes, entry.models))

    @functools.cache
    def final(job: tuple[Entry, int]) -> Model:
        return _final(*job, setting, trial, refit)

    entries = choice.front(pool, is_safe)
    if not entries:
        raise InputError("no model can be fitted within the limits given")
    blended = _blended(setting, pool, is_safe, final, trial, entries[-1])
    least = (blended or entries[-1]).errors
    best = next((entry for entry in entries if choice.within_noise(entry.errors, least)), None)
    entries = choice.thinned(entries, best, 8 if setting.effort.wide else 4)
    entries = [entry for entry in entries if entry.kind != "constant" or entry is best]
    singles = in_threads(lambda entry: entry.as_family(final((entry, 0))), entries)
    members = [_Member(m, e.models, e.errors) for m, e in zip(singles, entries, strict=True)]
    members += [blended] if blended else []
    chosen = members[entries.index(best) if best else -1]
    if any(e.kind == "constant" and overall(chosen.errors) > 0.97 * e.error for e in pool):
        hint = " Try a short horizon." * (setting.horizon == "free")
        setting.notes.append(f"No model predicts clearly better than a constant.{hint}")
    return _as_set(members, chosen, setting)


def _blended(
    setting: Setting,
    pool: Sequence[Entry],
    is_safe: Callable[[Entry], bool],
    final: Callable[[tuple[Entry, int]], Model],
    trial: Trial,
    rival: Entry,
) -> _Member | None:
    """The ensemble, if there is one that beats the best single model within the limits."""
    entries, weights = choice.blend(pool, is_safe)
    errors = np.einsum("mo,mro->ro", weights, [entry.errors for entry in entries])
    room = setting.most_parameters // sum(entry.size for entry in entries)
    if (
        len(entries) < 2
        or room < 1
        or not overall(errors) < rival.error
        or not setting.identifiable
    ):
        return None
    # Networks differ from fold to fold, and averaging over that is part of the gain.
    most = int(max(min(setting.effort.most_members // len(entries), len(setting.folds), room), 1))
    copies = [most if e.size > _VARIABLE_SIZE and not e.build else 1 for e in entries]
    jobs = [(e, rank) for e, count in zip(entries, copies, strict=True) for rank in range(count)]
    models = list(in_threads(final, jobs))
    shares = np.repeat(weights / np.array(copies)[:, None], copies, axis=0)
    shares = shares if setting.unstable else trial.without_dissenters(models, shares)
    members = [entry.as_family(model) for (entry, _), model in zip(jobs, models, strict=True)]
    by_fold = [Ensemble(each, weights) for each in zip(*(e.models for e in entries), strict=True)]
    return _Member(Ensemble(members, shares), by_fold, errors)


def _final(entry: Entry, rank: int, setting: Setting, trial: Trial, refit: bool) -> Model:
    """The entry's model of that rank among the folds, refitted unless that makes it worse."""
    plan = setting.adapted(replace(setting.effort.refit, decay=entry.decay))
    sample = at_most(setting.data, plan.rows)

    def error(model: Model) -> float:
        return overall(errors_of(model, sample, setting))

    errors = [error(model) for model in entry.models]
    fold = int(np.argsort(errors, kind="stable")[rank])
    model = entry.models[fold]
    if not refit:
        return model
    if entry.build:
        again = entry.build(sample)
    else:
        again = refine(model, entry.anchors[fold], sample, plan, entry.horizon, setting).model
    excused = setting.unstable or entry.error < 2 * EXACT
    sound = error(again) <= 1.05 * errors[fold] and (excused or trial.passes(again))
    return again if sound else model


def _as_set(members: Sequence[_Member], chosen: _Member, setting: Setting) -> ParetoSet:
    def dominated(member: _Member) -> bool:
        return any(
            other.model.parameter_count <= member.model.parameter_count
            and overall(other.errors) < overall(member.errors)
            for other in members
        )

    def finished(member: _Member) -> AbstractModel:
        folds = [(m, fold.held_out) for m, fold in zip(member.by_fold, setting.folds, strict=True)]
        errors = pooled_errors(folds, setting.warmup)
        return member.model.replaced(info=replace(info, errors=errors))

    # Refitting can change a sparse model's size, and so its place.
    kept = [member for member in members if member is chosen or not dominated(member)]
    kept.sort(key=lambda member: member.model.parameter_count)
    info = Info.of(setting.data, warmup=setting.warmup, notes=tuple(setting.notes))
    return ParetoSet(
        tuple(in_threads(finished, kept)),
        {"parameters": np.array([member.model.parameter_count for member in kept])},
        np.array([overall(member.errors) for member in kept]),
        [member is chosen for member in kept].index(True),
        setting.horizon,
        tuple(setting.notes),
    )
