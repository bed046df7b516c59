"""Which candidates train next: who enters, who goes on from a rung, and who grows."""

import collections
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxsid.fit.arx import CONSTANT
from jaxsid.fit.family import Family
from jaxsid.fit.scope import Scope
from jaxsid.search import rules
from jaxsid.search.candidates import Candidate
from jaxsid.search.choice import dominates
from jaxsid.search.folds import Fold


def entrants(
    fitted: Sequence[Candidate], starts: Sequence[Candidate], scope: Scope
) -> list[Candidate]:
    """The families take turns, so that a tight budget still tries each."""
    queues = []
    trainable = (c for c in (*fitted, *starts) if c.family is not CONSTANT and not c.final)
    for family, group in itertools.groupby(trainable, lambda each: each.family):
        own = sorted(group, key=lambda each: each.error if family.fitted else each.score)
        if family.fitted:
            places = [sum(dominates(other, each) for other in own) for each in own]
        else:
            # Random starts of one structure have the same error, and wait until each has had one.
            places = [
                sum(math.isclose(o.error, c.error) for o in own[:i]) for i, c in enumerate(own)
            ]
        queue = [own[index] for index in np.argsort(places, kind="stable")]
        queues.append(queue[: scope.effort.shortlist] if family.fitted else queue)
    queues.sort(key=lambda own: own[0].family.fitted)
    turns = [each for turn in itertools.zip_longest(*queues) for each in turn if each]
    favoured = [each for each in turns if each.family.favoured(scope)]
    # On one trajectory the held-out rows repeat the rest, so they cannot expose a wrong structure.
    alone = favoured and scope.diagnosis.one_trajectory
    return favoured if alone else list(dict.fromkeys(favoured + turns))


def qualified(tried: Sequence[Candidate]) -> list[Candidate]:
    """The starts by how they did in the trial. A family's later ones count as a little worse."""
    seen: collections.Counter[Family] = collections.Counter()
    costs = {}
    for each in sorted((each for each in tried if each.score < np.inf), key=lambda c: c.score):
        costs[each.parent] = each.score * rules.CROWDING ** seen[each.family]
        seen[each.family] += 1
    return sorted(costs, key=costs.__getitem__)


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
    growing = field[:2] if number >= rules.FIRST_GROWTH_RUNG else []
    larger = {each: _grown(each, scope, folds, number) for each in growing}
    return [larger.get(each) or each for each in field if larger.get(each) or not _stalled(each)]


def _stalled(candidate: Candidate) -> bool:
    scores = _scores(candidate)
    before, recent = scores[: -rules.PATIENCE], scores[-rules.PATIENCE :]
    return bool(before) and not min(recent) < rules.PROGRESS * min(before)


def _scores(candidate: Candidate) -> list[float]:
    """Its score after each rung so far."""
    return [*_scores(candidate.parent), candidate.score] if candidate.parent else []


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
