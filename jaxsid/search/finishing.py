"""The chosen entries, refitted on all the data, as a Pareto set."""

import functools
from collections.abc import Sequence
from dataclasses import replace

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
from jaxsid.search.entries import EXACT, Entry, errors_of, overall
from jaxsid.search.folds import at_most
from jaxsid.search.refining import refine
from jaxsid.search.safety import Trial
from jaxsid.search.setting import Setting

# A linear model vouches for an integrating plant only if it explains this much of the output.
_CREDIBLE = 0.7


def finish(setting: Setting, pool: Sequence[Entry], refit: bool) -> ParetoSet:
    linear = [e for e in pool if e.lineage.split()[0] in ("arx", "linear") and e.error < _CREDIBLE]
    trial = Trial(setting, min(linear, key=lambda e: e.error).models[0] if linear else None)

    @functools.cache
    def is_safe(entry: Entry) -> bool:
        # An exact model is the plant, however that behaves.
        return entry.error < 2 * EXACT or all(map(trial.passes, entry.models))

    entries = choice.front(pool, is_safe)
    if not entries:
        raise InputError("no model can be fitted within the limits given")
    best = next(e for e in entries if choice.within_noise(e.errors, entries[-1].errors))
    entries = choice.thinned(entries, best, 8 if setting.effort.wide else 4)
    if len(entries) > 1 and entries[0].lineage == "constant" and entries[0] is not best:
        entries = entries[1:]
    blended, weights = choice.blend(pool, is_safe)
    blend_errors = np.einsum("mo,mro->ro", weights, [entry.errors for entry in blended])
    # Networks differ from fold to fold, and averaging over that is part of the gain.
    copies = int(np.clip(setting.effort.most_members // len(blended), 1, len(setting.folds)))
    counts = [copies if entry.size > 40 and not entry.build else 1 for entry in blended]
    size = sum(count * entry.size for count, entry in zip(counts, blended, strict=True))
    if (
        len(blended) < 2
        or size > setting.most_parameters
        or overall(blend_errors) >= entries[-1].error
    ):
        blended, counts = [], []

    wanted = dict.fromkeys(entries, 1) | dict(zip(blended, counts, strict=True))
    jobs = [(entry, rank) for entry, count in wanted.items() for rank in range(count)]
    jobs.sort(key=lambda job: -job[0].size)
    finals = dict(
        zip(jobs, in_threads(lambda job: _final(*job, setting, trial, refit), jobs), strict=True)
    )
    members: list[AbstractModel] = [finals[entry, 0] for entry in entries]
    by_fold: list[Sequence[AbstractModel]] = [entry.models for entry in entries]
    errors, best_index = [entry.error for entry in entries], entries.index(best)
    if blended:
        parts = [
            (finals[e, r], w / c)
            for e, w, c in zip(blended, weights, counts, strict=True)
            for r in range(c)
        ]
        ensemble = Ensemble(*zip(*parts, strict=True))
        if ensemble.parameter_count > members[-1].parameter_count or len(members) == 1:
            members.append(ensemble)
            by_fold.append(
                [Ensemble(each, weights) for each in zip(*(e.models for e in blended), strict=True)]
            )
            errors.append(overall(blend_errors))
            if not choice.within_noise(best.errors, blend_errors):
                best_index = len(members) - 1
    if best.lineage == "constant" and best_index == 0 or errors[best_index] > 0.97 * pool[0].error:
        setting.notes.append(
            "No model predicts the held-out samples clearly better than a constant."
        )
    return _as_set(members, by_fold, errors, best_index, setting)


def _final(entry: Entry, rank: int, setting: Setting, trial: Trial, refit: bool) -> Model:
    """The entry's model of that rank among the folds, refitted unless that makes it worse."""
    plan = setting.adapted(replace(setting.effort.refit, decay=entry.decay))
    sample = at_most(setting.data, plan.rows)

    def error(model: Model) -> float:
        return overall(errors_of(model, sample, setting))

    errors = [error(model) for model in entry.models]
    fold = int(np.argsort(errors, kind="stable")[rank])
    model = entry.models[fold]
    if refit:
        data = (
            setting.data
            if len(setting.folds[0].train) < len(setting.data)
            else setting.folds[0].train
        )
        if entry.build:
            again = entry.build(at_most(data, plan.rows))
        else:
            again = refine(model, entry.anchors[fold], data, plan, entry.horizon, setting).model
        exact = entry.error < 2 * EXACT
        if error(again) <= 1.05 * errors[fold] and (exact or trial.passes(again)):
            model = again
    return entry.as_family(model)


def _as_set(
    members: Sequence[AbstractModel],
    by_fold: Sequence[Sequence[AbstractModel]],
    errors: Sequence[float],
    best_index: int,
    setting: Setting,
) -> ParetoSet:
    held_out = [fold.held_out for fold in setting.folds]
    info = Info.of(setting.data, warmup=setting.warmup, notes=tuple(setting.notes))
    tables = in_threads(
        lambda own: pooled_errors(list(zip(own, held_out, strict=True)), setting.warmup), by_fold
    )
    members = [
        m.replaced(info=replace(info, errors=t)) for m, t in zip(members, tables, strict=True)
    ]
    # Refitting can change a sparse model's size, and so its place.
    sizes = np.array([member.parameter_count for member in members])
    order = [
        index
        for index in np.argsort(sizes, kind="stable").tolist()
        if index == best_index
        or not np.any((sizes <= sizes[index]) & (np.array(errors) < errors[index]))
    ]
    return ParetoSet(
        tuple(members[index] for index in order),
        {"parameters": sizes[order]},
        np.array(errors)[order],
        order.index(best_index),
        setting.horizon,
        tuple(setting.notes),
    )
