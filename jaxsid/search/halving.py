"""Successive halving: every rung trains longer, and so affords fewer candidates."""

import functools
import itertools
import logging
import math
import threading
from collections.abc import Generator, Sequence
from dataclasses import replace

import numpy as np

from jaxsid.core.parallel import in_threads
from jaxsid.core.progress import Progress
from jaxsid.fit.arx import CONSTANT
from jaxsid.fit.effort import Rung, step_work
from jaxsid.fit.refining import refine
from jaxsid.fit.scope import Scope
from jaxsid.records.excerpts import at_most
from jaxsid.search import rules
from jaxsid.search.candidates import Candidate, Errors, Fit
from jaxsid.search.checkpoint import Checkpoint
from jaxsid.search.choice import dominates, leaves_nothing
from jaxsid.search.folds import Fold

_LOG = logging.getLogger("jaxsid")


def halving(
    screened: Sequence[Candidate],
    scope: Scope,
    folds: Sequence[Fold],
    checkpoint: Checkpoint,
    progress: Progress,
) -> Generator[Candidate, None, None]:
    """Every trained version of a candidate, as it is finished."""
    effort, stop, spent = scope.effort, threading.Event(), 0.0
    leader, field = min(screened, key=lambda each: each.error), _entrants(screened, scope)
    correlation = _correlation_time(leader.errors) / rules.USUAL_CORRELATION
    correlation = float(np.clip(correlation, 1, rules.MOST_CORRELATION))
    shares = [2] + [1] * (len(effort.rungs) - 1)
    try:
        for number, usual in enumerate(effort.rungs):
            field = _going_on(field, scope, folds, number)
            if not field or leader.exact:
                return
            rung = adapted(replace(usual, correlation=correlation), scope)
            allowance = (effort.work - spent) * shares[number] / sum(shares[number:])
            rung, works = _afforded(field, rung, allowance, folds)
            jobs = itertools.product(field[: len(works)], range(len(folds)))
            train = functools.partial(_train, rung, scope, folds, checkpoint, stop)
            fits, trained = in_threads(train, jobs), []
            for parent, work in zip(field, works, strict=False):
                own = tuple(itertools.islice(fits, len(folds)))
                trained.append(replace(parent, fits=own, rung=rung, parent=parent))
                _LOG.debug("rung %d: %s: %.5g", number, parent.label, trained[-1].error)
                yield trained[-1]
                spent += work
                progress("training", int(spent), int(max(effort.work, spent)))
            checkpoint.save()
            if any(leaves_nothing(each, trained) for each in screened if each.final):
                return
            leader, field = min(trained, key=lambda each: each.error), _survivors(trained, number)
    finally:
        stop.set()
        checkpoint.save()


def adapted(rung: Rung, scope: Scope) -> Rung:
    """A slow plant needs longer runs to show itself, and a fixed horizon only short ones."""
    slowness = max(rung.correlation / rules.SLOW, 1)
    chunk = rung.chunk and int(rung.chunk * slowness)
    if scope.horizon != "free":
        chunk = max(4 * scope.horizon, 64)
    return replace(rung, chunk=chunk, rows=min(int(rung.rows * slowness), scope.effort.refit_rows))


def _correlation_time(errors: Errors) -> float:
    """How many of these errors say as much as one independent error, for the typical output."""
    filled = np.nan_to_num(errors, posinf=0, neginf=0)
    products = np.fft.irfft(abs(np.fft.rfft(filled, 2 * len(filled), axis=0)) ** 2, axis=0)
    correlations = products[: len(filled)] / (products[0] + 1e-300)
    times = 2 * (correlations * np.cumprod(correlations > 0, axis=0)).sum(axis=0) - 1
    return float(np.median(times))


def _entrants(screened: Sequence[Candidate], scope: Scope) -> list[Candidate]:
    """The families take turns, so that a tight budget still tries each."""
    queues = []
    trainable = (each for each in screened if each.family is not CONSTANT and not each.final)
    for family, group in itertools.groupby(trainable, lambda each: each.family):
        own = sorted(group, key=lambda each: each.error)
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
    return sorted(turns, key=lambda each: not each.family.favoured(scope))


def _afforded(
    field: Sequence[Candidate], rung: Rung, allowance: float, folds: Sequence[Fold]
) -> tuple[Rung, list[float]]:
    """The work of each leading candidate that the allowance pays for. Two always go on, with fewer
    steps if need be.
    """
    trains = [at_most(fold.train, rung.rows) for fold in folds]
    each = np.array([sum(step_work(c.fits[0].model, data) for data in trains) for c in field])
    steps = int(np.clip(allowance / each[:2].sum() - rules.OVERHEAD_STEPS, 5, rung.steps))
    works = each * (steps + rules.OVERHEAD_STEPS)
    count = max(2, int(np.sum(np.cumsum(works) <= allowance)))
    return replace(rung, steps=steps), works[:count].tolist()


def _train(
    rung: Rung,
    scope: Scope,
    folds: Sequence[Fold],
    checkpoint: Checkpoint,
    stop: threading.Event,
    job: tuple[Candidate, int],
) -> Fit:
    candidate, index = job
    fit, fold = candidate.fits[index], folds[index]

    def chunks(rung: Rung | None) -> object:
        return rung and (rung.chunk, len(at_most(fold.train, rung.rows)))

    label = checkpoint.label(candidate, index, rung)
    if (result := checkpoint.get(label, fit.model)) is None:
        states = fit.states if chunks(candidate.rung) == chunks(rung) else None
        pull = fit.anchor, candidate.family.stiffness
        result = refine(fit.model, fold.train, rung, scope, *pull, states, stop)[:2]
        if not stop.is_set():
            checkpoint.put(label, *result)
    return Fit.of(result[0], fold, scope, fit.anchor, result[1])


def _scores(candidate: Candidate) -> list[float]:
    """Its score after each rung so far."""
    return [*_scores(candidate.parent), candidate.score] if candidate.parent else []


def _stalled(candidate: Candidate) -> bool:
    scores = _scores(candidate)
    before, recent = scores[: -rules.PATIENCE], scores[-rules.PATIENCE :]
    return bool(before) and not min(recent) < rules.PROGRESS * min(before)


def _going_on(
    field: Sequence[Candidate], scope: Scope, folds: Sequence[Fold], number: int
) -> list[Candidate]:
    """The leaders grown, where they can be, and the others unless they have stalled."""
    growing = field[:2] if number >= rules.FIRST_GROWTH_RUNG else []
    larger = {each: _grown(each, scope, folds, number) for each in growing}
    return [larger.get(each) or each for each in field if larger.get(each) or not _stalled(each)]


def _survivors(trained: Sequence[Candidate], number: int) -> list[Candidate]:
    ranked = sorted((each for each in trained if each.score < np.inf), key=lambda each: each.score)
    if number >= rules.FIRST_FAIR_RUNG:
        return [each for each in ranked if each.score < rules.BEHIND * ranked[0].score]
    leaders = {each.family: each for each in reversed(ranked)}.values()
    spared = (each for each in ranked if each in leaders)
    order = dict.fromkeys([*ranked[:3], *spared, *ranked])
    return list(order)[: max(int(rules.KEPT * len(trained)), 4)]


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
