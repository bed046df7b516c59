"""The ensemble: for each output, a weighted mean of the leading models of every fold.

Weights fall with a power of each member's score, since free ones would fit the noise of the
held-out rows. Members are taken fold by fold, so a candidate that went wrong on one fold still
lends its models from the others.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsid.fit.scope import Scope
from jaxsid.model.ensemble import Ensemble, leashed_mean
from jaxsid.model.single import Model
from jaxsid.search import rules
from jaxsid.search.candidates import Candidate, Errors, Fit, overall, rmse
from jaxsid.search.choice import beats

Weights = Float[np.ndarray, "members outputs"]


class Member(NamedTuple):
    """A candidate's fit on one fold."""

    candidate: Candidate
    fold: int

    @property
    def fit(self) -> Fit:
        return self.candidate.fits[self.fold]


@dataclass(frozen=True, eq=False)
class Mixture:
    members: list[Member]
    weights: Weights

    @property
    def size(self) -> int:
        return sum(member.candidate.size for member in self.members)

    @property
    def leash(self) -> Float[np.ndarray, " outputs"] | None:
        """A few of the members' typical errors. A mean of linear models is left linear."""
        if all(member.candidate.family.linear for member in self.members):
            return None
        errors = np.log([member.candidate.typical_errors for member in self.members])
        return rules.LEASH * np.exp((self.weights * errors).sum(axis=0))

    @functools.cached_property
    def errors(self) -> Errors:
        """Those of each fold's members, on the rows that were held out from them."""
        parts, leash = [], self.leash
        for fold in range(len(self.members[0].candidate.fits)):
            own = self.within(fold)
            errors = np.array([member.fit.errors for member in own.members])
            unscored = np.isnan(errors).any(axis=0)
            parts.append(np.where(unscored, np.nan, leashed_mean(errors, own.weights, leash)))
        return np.vstack(parts)

    @property
    def error(self) -> float:
        return overall(self.errors)

    def within(self, fold: int) -> "Mixture":
        places = [place for place, member in enumerate(self.members) if member.fold == fold]
        weights = self.weights[places]
        return Mixture([self.members[place] for place in places], weights / weights.sum(axis=0))

    def reweighted(self, found: Float[np.ndarray, "members outputs"]) -> "Mixture":
        """For final models with these RMSEs on the whole records, which no fold has run through."""
        judged = np.array([member.candidate.on_all_rows[member.fold] for member in self.members])
        weights = self.weights * np.maximum((judged / found) ** 2, np.finfo(float).eps)
        return Mixture(self.members, weights / weights.sum(axis=0))

    def of_models(self, models: Sequence[Model], scope: Scope) -> Ensemble:
        leash = self.leash
        return Ensemble(models, self.weights, None if leash is None else leash * scope.spread)


def mixture(
    pool: Sequence[Candidate], scope: Scope, is_safe: Callable[[Fit], bool]
) -> Mixture | None:
    """Of the largest within the user's limit, the most evenly weighted that no other beats."""
    folds, outputs = pool[0].scores.shape
    most = int(np.clip(scope.effort.most_members / folds / outputs**0.5, 2, rules.MOST_PER_FOLD))

    def leaders(fold: int, output: int) -> list[Member]:
        """The fold's best safe models, no two from one start."""
        found: dict[str, Member] = {}
        for each in sorted(pool, key=lambda each: each.scores[fold, output]):
            if len(found) == most or not each.scores[fold, output] < np.inf:
                break
            if each.label not in found and is_safe(each.fits[fold]):
                found[each.label] = Member(each, fold)
        return list(found.values())

    ranked = [[leaders(fold, output) for fold in range(folds)] for output in range(outputs)]
    for count in range(most * all(map(all, ranked)), 0, -1):
        options = [_weighted(ranked, count, power) for power in rules.WEIGHT_POWERS]
        options = [m for m in options if m.members[1:] and m.size <= scope.most_parameters]
        if errors := [each.errors for each in options]:
            least = min(errors, key=overall)
            return options[[beats(least, own, rules.EVIDENCE) for own in errors].index(False)]
    return None


def hedged(mixed: Mixture, linear: Candidate, scope: Scope) -> Mixture:
    """With a share for a linear model, by how close it comes.

    It is what the others deviate from, and the least likely to go wrong on other inputs.
    """
    share = np.minimum(rmse(mixed.errors) / rmse(linear.errors), 1) ** rules.HEDGE_POWER / 2
    share = np.where(share < rules.LEAST_WEIGHT, 0, share)
    weights = dict(zip(mixed.members, (1 - share) * mixed.weights, strict=True))
    for member in (Member(linear, fold) for fold in range(len(linear.fits) * share.any())):
        weights[member] = weights.get(member, 0) + share / len(linear.fits)
    both = Mixture(list(weights), np.array(list(weights.values())))
    return both if both.size <= scope.most_parameters else mixed


def _weighted(ranked: Sequence[Sequence[Sequence[Member]]], count: int, power: float) -> Mixture:
    """From up to `count` leaders of each output and fold. Every fold keeps its first."""
    weights: dict[Member, np.ndarray] = {}
    for output, by_fold in enumerate(ranked):
        members = [member for own in by_fold for member in own[:count]]
        scores = np.array([m.candidate.scores[m.fold, output] for m in members])
        for member, weight in zip(members, (scores.min() / scores) ** power, strict=True):
            if weight >= rules.LEAST_WEIGHT or member is by_fold[member.fold][0]:
                weights.setdefault(member, np.zeros(len(ranked)))[output] = weight
    table = np.array(list(weights.values()))
    return Mixture(list(weights), table / table.sum(axis=0))
