"""The ensemble: for each output, the mean of the leading models of every fold.

Members count equally, since free weights would fit the noise of the held-out rows. They are taken
fold by fold, so a candidate that went wrong on one fold still lends its models from the others.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsid.fit.scope import Scope
from jaxsid.search import rules
from jaxsid.search.candidates import Candidate, Errors, Fit, overall, rmse
from jaxsid.search.choice import beats
from jaxsid.search.stability import Response, Stress


class Member(NamedTuple):
    """A candidate's fit on one fold."""

    candidate: Candidate
    fold: int

    @property
    def fit(self) -> Fit:
        return self.candidate.fits[self.fold]


class Mixture(NamedTuple):
    """`errors` are those of each fold's members on the rows that were held out from them."""

    members: list[Member]
    weights: Float[np.ndarray, "members outputs"]
    errors: Errors

    def weights_within(self, fold: int) -> Float[np.ndarray, "members outputs"]:
        own = self.weights * np.array([[member.fold == fold] for member in self.members])
        return own / own.sum(axis=0)


def mixture(
    pool: Sequence[Candidate], scope: Scope, stress: Stress, response: Callable[[Fit], Response]
) -> Mixture | None:
    """The largest within the user's limit that no other beats. `response` is to the stress test."""
    folds, outputs = pool[0].scores.shape
    most = int(np.clip(scope.effort.most_members / folds / outputs**0.5, 2, rules.MOST_PER_FOLD))

    def leaders(fold: int, output: int) -> list[Member]:
        """The fold's best safe models, no two from one start."""
        found: dict[str, Member] = {}
        for each in sorted(pool, key=lambda each: each.scores[fold, output]):
            if len(found) == most or not each.scores[fold, output] < np.inf:
                break
            if each.label not in found and stress.allows(response(each.fits[fold])):
                found[each.label] = Member(each, fold)
        return list(found.values())

    def agreeing(members: list[Member], output: int) -> list[Member]:
        """Held-out rows resemble the training rows, and so hide a member that extrapolates wildly.

        The stress test shows it. Each fold keeps a member.
        """
        if len(members) < rules.QUORUM or stress.bound is None:
            return members
        votes = np.array([response(member.fit)[:, output] for member in members])
        distances = np.abs(votes - np.median(votes, axis=0)).mean(axis=1)
        owners, usual = np.array([m.fold for m in members]), rules.DISSENT * np.median(distances)
        return [
            member
            for member, distance in zip(members, distances, strict=True)
            if distance <= max(usual, distances[owners == member.fold].min())
        ]

    ranked = [[leaders(fold, output) for fold in range(folds)] for output in range(outputs)]
    options = []
    for count in range(most * all(map(all, ranked)), 0, -1):
        chosen = [
            agreeing([member for each in own for member in each[:count]], output)
            for output, own in enumerate(ranked)
        ]
        members = list(dict.fromkeys(member for own in chosen for member in own))
        if members[1:] and sum(m.candidate.size for m in members) <= scope.most_parameters:
            weights = np.array([[(m in own) / len(own) for own in chosen] for m in members])
            options.append(Mixture(members, weights, _errors(chosen, folds)))
    least = min((each.errors for each in options), key=overall, default=np.zeros(0))
    return next((each for each in options if not beats(least, each.errors, rules.EVIDENCE)), None)


def hedged(mixed: Mixture, linear: Candidate, scope: Scope) -> Mixture:
    """With a share for a linear model, by how close it comes.

    It is what the others deviate from, and the least likely to go wrong on other inputs.
    """
    share = np.minimum(rmse(mixed.errors) / rmse(linear.errors), 1) ** rules.HEDGE_POWER / 2
    share = np.where(share < rules.LEAST_HEDGE, 0, share)
    weights = dict(zip(mixed.members, (1 - share) * mixed.weights, strict=True))
    for member in (Member(linear, fold) for fold in range(len(linear.fits) * share.any())):
        weights[member] = weights.get(member, 0) + share / len(linear.fits)
    if sum(member.candidate.size for member in weights) > scope.most_parameters:
        return mixed
    errors = (1 - share) * mixed.errors + share * linear.errors
    return Mixture(list(weights), np.array(list(weights.values())), errors)


def _errors(chosen: Sequence[Sequence[Member]], folds: int) -> Errors:
    def mean(members: Sequence[Member], output: int, fold: int) -> np.ndarray:
        return np.mean([m.fit.errors[:, output] for m in members if m.fold == fold], axis=0)

    return np.vstack(
        [
            np.column_stack([mean(own, output, fold) for output, own in enumerate(chosen)])
            for fold in range(folds)
        ]
    )
