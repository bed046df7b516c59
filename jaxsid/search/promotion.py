"""Which candidates train next: who enters, who goes on from a rung, and who grows."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxsid.fit.arx import CONSTANT
from jaxsid.fit.scope import Scope
from jaxsid.search import rules
from jaxsid.search.candidates import Candidate
from jaxsid.search.choice import dominates
from jaxsid.search.folds import Fold


def entrants(
    fitted: Sequence[Candidate], starts: Sequence[Candidate], scope: Scope
) -> list[Candidate]:
    """The families take turns, so that a tight budget still tries each.

    Ours get turns in proportion to the starts that they offer. Training adds little to a start
    that is a fit already, so those go last, but for the best of them and the best linear one.
    """
    queues, fits = [], []
    trainable = (c for c in (*fitted, *starts) if c.family is not CONSTANT and not c.final)
    for family, group in itertools.groupby(trainable, lambda each: each.family):
        if family.fitted:
            fits += _by_dominance(list(group))[: scope.effort.shortlist]
        else:
            queues.append(_varied(list(group)))
    longest = max(map(len, queues), default=0)
    turns = {
        each: place / (len(own) if each.family.built_in else longest)
        for own in queues
        for place, each in enumerate(own)
    }
    fits.sort(key=lambda each: each.score)
    turns |= dict.fromkeys(fits, 1.0)
    turns |= dict.fromkeys(fits[:1] + [each for each in fits if each.family.linear][:1], 0.0)
    order = sorted(turns, key=turns.__getitem__)
    favoured = [each for each in order if each.family.favoured(scope)]
    # On one trajectory the held-out rows repeat the rest, so they cannot expose a wrong structure.
    if favoured and scope.diagnosis.one_trajectory:
        order = [each for each in order if not each.family.built_in]
    return list(dict.fromkeys(favoured + order))


def _by_dominance(fits: Sequence[Candidate]) -> list[Candidate]:
    return sorted(fits, key=lambda each: (sum(dominates(c, each) for c in fits), each.error))


def _varied(starts: Sequence[Candidate]) -> list[Candidate]:
    """An order whose first few differ the most. Random starts of one structure share an error.

    Structures take turns, the most accurate with the most frugal, and so do their starts.
    """
    structures: dict[str, list[Candidate]] = {}
    for each in starts:
        structures.setdefault(f"{each.error:.9g}", []).append(each)
    orders = (
        sorted(structures.values(), key=lambda own: own[0].score * own[0].size ** power)
        for power in (rules.FRUGALITY, 0)
    )
    turns = dict.fromkeys(tuple(own) for pair in zip(*orders, strict=True) for own in pair)
    rotated = [own[i % len(own) :] + own[: i % len(own)] for i, own in enumerate(turns)]
    return [each for turn in itertools.zip_longest(*rotated) for each in turn if each]


def survivors(trained: Sequence[Candidate], number: int) -> list[Candidate]:
    ranked = sorted((each for each in trained if each.score < np.inf), key=lambda each: each.score)
    if number >= rules.FIRST_FAIR_RUNG:
        return [each for each in ranked if each.score < rules.BEHIND * ranked[0].score]
    leaders = {each.family: each for each in reversed(ranked)}.values()
    spared = (each for each in ranked if each in leaders)
    order = dict.fromkeys([*ranked[:3], *spared, *ranked])
    return list(order)[: max(int(rules.KEPT * len(trained)), 4)]


def going_on(
    field: Sequence[Candidate], scope: Scope, folds: Sequence[Fold], number: int
) -> list[Candidate]:
    """The leaders grown, where they can be, and the others unless they have stalled."""
    growing = field[:2] if rules.FIRST_GROWTH_RUNG <= number < len(scope.effort.rungs) else []
    larger = {each: _grown(each, scope, folds, number) for each in growing}
    return [larger.get(each) or each for each in field if larger.get(each) or not _stalled(each)]


def _stalled(candidate: Candidate) -> bool:
    scores = [each.score for each in _lineage(candidate)]
    before, recent = scores[: -rules.PATIENCE], scores[-rules.PATIENCE :]
    return bool(before) and not min(recent) < rules.PROGRESS * min(before)


def _lineage(candidate: Candidate) -> list[Candidate]:
    """The candidate after each rung so far."""
    return [*_lineage(candidate.parent), candidate] if candidate.parent else []


def _grown(
    candidate: Candidate, scope: Scope, folds: Sequence[Fold], number: int
) -> Candidate | None:
    """A larger version of the candidate, if its family has one and there are rows to spare."""
    if (grow := candidate.family.grow) is None:
        return None
    fits = []
    for fit in candidate.fits:
        pair = fit.model, fit.anchor
        model, anchor = (grow(each, scope, scope.generator(4, number)) for each in pair)
        if model is None or anchor is None:
            return None
        states = fit.states if model.cell.hidden_size == fit.model.cell.hidden_size else None
        fits.append(replace(fit, model=model, anchor=anchor, states=states))
    larger = replace(candidate, fits=tuple(fits))
    room = len(folds[0].train) * len(scope.spread) / rules.ROWS_PER_PARAMETER
    return larger if larger.size <= min(room, scope.most_parameters) else None
