"""The ensemble: for each output, the mean of the leading models of every fold.

Members count equally, since free weights would fit the noise of the held-out rows. They are taken
fold by fold, so a candidate that went wrong on one fold still lends its models from the others.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsid.search.choice import within_noise
from jaxsid.search.entries import Entry, Errors, overall
from jaxsid.search.safety import Trial
from jaxsid.search.setting import Setting

_CONTENDERS, _CONTENDING, _MOST_PER_FOLD = 120, 4.0, 8
# A member's error is within this ratio of the leader's, and it strays this much at most.
_CLOSE, _DISSENT, _QUORUM = 1.5, 1.25, 5
_TRUST_IN_FITS, _ALIKE = (1 / 3, 0), 1.04


class Seat(NamedTuple):
    entry: Entry
    fold: int


class Committee(NamedTuple):
    """`errors` are those of each fold's members on the rows that were held out from them."""

    seats: list[Seat]
    weights: Float[np.ndarray, "members outputs"]
    errors: Errors

    def weights_within(self, fold: int) -> Float[np.ndarray, "members outputs"]:
        own = self.weights * np.array([[seat.fold == fold] for seat in self.seats])
        return own / own.sum(axis=0)


def committee(
    setting: Setting, pool: Sequence[Entry], trial: Trial, rival: Errors
) -> Committee | None:
    """One that beats the `rival` single model, clearly if that can be done."""
    found = []
    for trust in _TRUST_IN_FITS:
        if board := _largest(setting, pool, trial, trust):
            if not within_noise(rival, board.errors):
                return board
            found.append(board)
    return next((board for board in found if overall(board.errors) < overall(rival)), None)


def _largest(
    setting: Setting, pool: Sequence[Entry], trial: Trial, trust: float
) -> Committee | None:
    """The largest within the limits whose error is within noise of the least."""
    folds, outputs = len(setting.folds), len(setting.spread)
    most = setting.effort.most_members / folds / np.sqrt(outputs)
    most = int(np.clip(most, 2, _MOST_PER_FOLD))
    ranked = [
        [_leaders(pool, fold, output, trust, trial, most) for fold in range(folds)]
        for output in range(outputs)
    ]
    if not all(leaders for own in ranked for leaders in own):
        return None
    options = [_seated(ranked, count, trial) for count in range(1, most + 1)]
    options = [
        each
        for each in options
        if len(each.seats) > 1
        and sum(seat.entry.size for seat in each.seats) <= setting.most_parameters
        and overall(each.errors) < np.inf
    ]
    if not options:
        return None
    least = min((each.errors for each in options), key=overall)
    return next(each for each in reversed(options) if within_noise(each.errors, least))


def _leaders(
    pool: Sequence[Entry], fold: int, output: int, trust: float, trial: Trial, most: int
) -> list[Seat]:
    """The fold's best safe models, no two from one start.

    The candidate's typical held-out error tells whether it carries over, and this model's error on
    all rows whether its fit went wrong. Its error on its own rows has the weight `trust`.
    """
    typical = np.array([entry.typical[output] for entry in pool])
    contenders = np.argsort(typical, kind="stable")[:_CONTENDERS]
    contenders = contenders[typical[contenders] < _CONTENDING * typical.min()]
    scores = [
        np.sqrt(entry.typical * trial.fit(entry.models[fold]))[output] ** (1 - trust)
        * entry.fitted[fold][output] ** trust
        for entry in (pool[index] for index in contenders)
    ]
    waiting = {pool[index]: score for index, score in zip(contenders, scores, strict=True)}
    seats: list[Seat] = []
    bound = np.inf
    while waiting and len(seats) < most:
        # Errors cancel better across kinds than within one.
        alike = Counter(seat.entry.kind for seat in seats)
        entry = min(waiting, key=lambda each: waiting[each] * _ALIKE ** alike[each.kind])
        score, new = waiting.pop(entry), all(entry.lineage != s.entry.lineage for s in seats)
        if new and score < bound and trial.passes(entry.models[fold]):
            seats.append(Seat(entry, fold))
            bound = min(bound, _CLOSE * score)
    return seats


def _seated(ranked: list[list[list[Seat]]], count: int, trial: Trial) -> Committee:
    """Of the first `count` leaders of each output and fold."""
    chosen = [
        _agreeing([seat for leaders in own for seat in leaders[:count]], output, trial)
        for output, own in enumerate(ranked)
    ]
    seats = list(dict.fromkeys(seat for own in chosen for seat in own))
    weights = np.array([[(seat in own) / len(own) for own in chosen] for seat in seats])
    errors = [
        np.column_stack(
            [
                np.mean([s.entry.by_fold[fold][:, output] for s in own if s.fold == fold], axis=0)
                for output, own in enumerate(chosen)
            ]
        )
        for fold in range(len(ranked[0]))
    ]
    return Committee(seats, weights, np.vstack(errors))


def _agreeing(seats: list[Seat], output: int, trial: Trial) -> list[Seat]:
    """Without those that stray far from the others on unseen inputs, but with one for each fold.

    Held-out rows resemble the training rows, and so hide a member that extrapolates wildly.
    """
    if len(seats) < _QUORUM or trial.waived:
        return seats
    votes = np.array([trial.response(entry.models[fold])[:, output] for entry, fold in seats])
    distances = np.abs(votes - np.median(votes, axis=0)).mean(axis=1)
    folds, usual = np.array([seat.fold for seat in seats]), _DISSENT * np.median(distances)
    return [
        seat
        for seat, distance in zip(seats, distances, strict=True)
        if distance <= max(usual, distances[folds == seat.fold].min())
    ]
