"""The chosen entries, refitted on all the data, as a Pareto set."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxsid.core.errors import InputError
from jaxsid.core.parallel import in_threads
from jaxsid.model.base import AbstractModel
from jaxsid.model.ensemble import Ensemble
from jaxsid.model.held_out import pooled_errors
from jaxsid.model.info import Info
from jaxsid.model.pareto import ParetoSet
from jaxsid.model.single import Model
from jaxsid.search import choice
from jaxsid.search.committee import Committee, Seat, committee
from jaxsid.search.entries import EXACT, LINEAR, Entry, Errors, overall
from jaxsid.search.folds import at_most
from jaxsid.search.refining import refine
from jaxsid.search.safety import Trial
from jaxsid.search.setting import Setting

# A linear model vouches for an integrating plant only if it explains this much of the output.
_CREDIBLE = 0.7
# Models with fewer parameters than this end up alike whichever fold they come from.
_VARIABLE_SIZE = 25
_REFIT_SLACK = 0.05


class _Member(NamedTuple):
    """A final model, the models that stood for it on the folds, and their held-out errors."""

    model: AbstractModel
    by_fold: Sequence[AbstractModel]
    errors: Errors


def finish(setting: Setting, pool: Sequence[Entry], refit: bool) -> ParetoSet:
    linear = [e for e in pool if e.kind in LINEAR and e.error < _CREDIBLE]
    trial = Trial(setting, [e.models[0] for e in sorted(linear, key=lambda e: e.error)[:5]])

    def is_safe(entry: Entry) -> bool:
        # An exact model is the plant, however that behaves.
        return entry.error < 2 * EXACT or all(map(trial.passes, entry.models))

    def best_seat(entry: Entry) -> Seat:
        return Seat(entry, int(np.argmin([np.log(trial.fit(m)).sum() for m in entry.models])))

    entries = choice.front(pool, is_safe)
    if not entries:
        raise InputError("no model can be fitted within the limits given")
    rival = entries[-1]
    combines = setting.identifiable and rival.error > 2 * EXACT
    board = committee(setting, pool, trial, rival.errors) if combines else None
    least = board.errors if board else rival.errors
    best = _simplest(choice.front([e for e in pool if e.is_linear], is_safe), entries, least)
    if best and best not in entries:
        entries = choice.front([e for e in pool if not choice.dominates(e, best)], is_safe)
    entries = choice.thinned(entries, best, 8 if setting.effort.wide else 4)
    entries = [entry for entry in entries if entry.kind != "constant" or entry is best]
    singles = [best_seat(entry) for entry in entries]
    # Networks differ from fold to fold, and averaging over that is part of the gain.
    seats = [
        seat if seat.entry.size > _VARIABLE_SIZE and seat.entry.round else best_seat(seat.entry)
        for seat in (board.seats if board else [])
    ]
    jobs = list(dict.fromkeys(singles + seats))
    done = in_threads(lambda seat: _final(seat, setting, trial, refit), jobs)
    finals = {seat: seat.entry.as_family(model) for seat, model in zip(jobs, done, strict=True)}
    members = [_Member(finals[seat], seat.entry.models, seat.entry.errors) for seat in singles]
    members += [_ensemble(board, seats, finals)] if board else []
    chosen = members[entries.index(best) if best else -1]
    if any(e.kind == "constant" and overall(chosen.errors) > 0.97 * e.error for e in pool):
        hint = " Try a short horizon." * (setting.horizon == "free")
        setting.notes.append(f"No model predicts clearly better than a constant.{hint}")
    return _as_set(members, chosen, setting)


def _simplest(linear: Sequence[Entry], entries: Sequence[Entry], least: Errors) -> Entry | None:
    """The smallest that is as good as `least`. A linear one is simpler whatever its size."""
    # The best of hundreds of nonlinear candidates leads by about two standard errors by luck.
    if linear and choice.within_noise(linear[-1].errors, least, widths=2):
        entries, least = linear, linear[-1].errors
    return next((entry for entry in entries if choice.within_noise(entry.errors, least)), None)


def _ensemble(board: Committee, seats: Sequence[Seat], finals: dict[Seat, Model]) -> _Member:
    """`seats` stand in for the committee's own, and one that repeats adds up its weights."""
    distinct = list(dict.fromkeys(seats))
    weights = np.array([[own == seat for own in seats] for seat in distinct]) @ board.weights
    judged = [entry.models[fold] for entry, fold in board.seats]
    folds = range(len(seats[0].entry.models))
    by_fold = [Ensemble(judged, board.weights_within(fold)) for fold in folds]
    models = [finals[seat] for seat in distinct]
    return _Member(Ensemble(models, weights) if models[1:] else models[0], by_fold, board.errors)


def _final(seat: Seat, setting: Setting, trial: Trial, refit: bool) -> Model:
    """The seat's model, refitted on all the data unless that makes it worse."""
    entry, fold = seat
    model = entry.models[fold]
    if not refit:
        return model
    sample = at_most(setting.data, setting.effort.refit_rows)
    if entry.round is None:
        again = entry.build(sample)
    else:
        plan = replace(entry.round, steps=setting.effort.refit_steps, rows=len(sample))
        if len(setting.folds) > 1:
            # On short records, chunks and few steps are part of what kept a model smooth.
            plan = replace(plan, steps=min(plan.steps, entry.round.steps // 3))
        else:
            plan = setting.adapted(replace(plan, chunk=None))
        again = refine(model, entry.anchors[fold], sample, plan, entry.horizon, setting).model
    with np.errstate(all="ignore"):
        no_worse = np.log(trial.fit(again) / trial.fit(model)).mean() <= _REFIT_SLACK
    return again if no_worse and (entry.error < 2 * EXACT or trial.passes(again)) else model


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
