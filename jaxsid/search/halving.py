"""Successive halving: every rung trains longer, and so affords fewer candidates."""

import functools
import itertools
import logging
import threading
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace

import numpy as np

from jaxsid.core.progress import Progress
from jaxsid.fit.effort import Rung, step_work
from jaxsid.fit.refining import refine
from jaxsid.fit.scope import Scope
from jaxsid.records.excerpts import at_most
from jaxsid.search import rules
from jaxsid.search.candidates import Candidate, Fit
from jaxsid.search.checkpoint import Checkpoint
from jaxsid.search.choice import leaves_nothing
from jaxsid.search.folds import Fold, correlation_time
from jaxsid.search.promotion import entrants, going_on, survivors
from jaxsid.search.screening import on_all_folds
from jaxsid.solvers.lockstep import in_lockstep
from jaxsid.solvers.objective import Batch

_LOG = logging.getLogger("jaxsid")


def halving(
    fitted: Sequence[Candidate],
    starts: Sequence[Candidate],
    scope: Scope,
    folds: Sequence[Fold],
    checkpoint: Checkpoint,
    progress: Progress,
) -> Generator[Candidate, None, None]:
    """Every trained version of a candidate, as it is finished. `starts` have one fold so far."""
    rungs, stop, spent = scope.effort.rungs, threading.Event(), 0.0
    work = scope.effort.work_for(len(scope.data))
    shares = [rules.FIRST_SHARE, *[1] * len(rungs[1:])]
    leader, field = min(fitted, key=lambda each: each.error), entrants(fitted, starts, scope)
    correlation = correlation_time(leader.errors) / rules.USUAL_CORRELATION
    correlation = float(np.clip(correlation, 1, rules.MOST_CORRELATION))
    linear, rivals = [each for each in fitted if each.family.linear], []
    try:
        for number, rung in enumerate(rungs):
            if not field or leader.exact:
                return
            rung = adapted(replace(rung, correlation=correlation, observed=not folds[1:]), scope)
            allowance = (work - spent) * shares[number] / sum(shares[number:])
            rung, count = _afforded(field, rung, allowance, folds)
            latest = []
            for each in _trained(field[:count], rung, scope, folds, checkpoint, stop):
                latest.append(each)
                yield each
                spent += _step_work(each, rung, folds) * (rung.steps + rules.OVERHEAD_STEPS)
                progress("training", int(spent), int(max(work, spent)))
            checkpoint.save()
            linear += [each for each in latest if each.family.linear]
            leader = min([leader, *latest], key=lambda each: each.error)
            # The first rung's decay hides what a network could learn.
            rivals += latest if number else []
            if rivals and any(leaves_nothing(each, rivals) for each in _simplest(linear)):
                return
            field = going_on(survivors(latest, number), scope, folds, number + 1)
    finally:
        stop.set()
        checkpoint.save()


def _trained(
    field: Sequence[Candidate],
    rung: Rung,
    scope: Scope,
    folds: Sequence[Fold],
    checkpoint: Checkpoint,
    stop: threading.Event,
) -> Iterator[Candidate]:
    parents = list(on_all_folds(field, scope, folds))
    train = functools.partial(_train, rung, scope, folds, checkpoint, stop)
    fits = in_lockstep(train, itertools.product(parents, range(len(folds))), scope.mesh)
    for parent in parents:
        own = tuple(itertools.islice(fits, len(folds)))
        candidate = replace(parent, fits=own, rung=_own(parent, rung), parent=parent)
        _LOG.debug("%s, decay %g: %.5g", parent.label, rung.decay, candidate.error)
        yield candidate


def _simplest(linear: Sequence[Candidate]) -> list[Candidate]:
    return [min(linear, key=lambda each: each.error), *(each for each in linear if each.final)]


def adapted(rung: Rung, scope: Scope) -> Rung:
    """A slow plant needs longer runs to show itself, and a fixed horizon only short ones."""
    slowness = max(rung.correlation / rules.SLOW, 1)
    chunk = rung.chunk and int(rung.chunk * slowness)
    if chunk and all(len(record.y) < 2.5 * chunk for record in scope.data.records):
        chunk = None
    if scope.horizon != "free":
        chunk = max(4 * scope.horizon, 64)
    return replace(rung, chunk=chunk, rows=min(int(rung.rows * slowness), scope.effort.refit_rows))


def _afforded(
    field: Sequence[Candidate], rung: Rung, allowance: float, folds: Sequence[Fold]
) -> tuple[Rung, int]:
    """How many leading candidates the allowance pays for. Two go on, if with fewer steps."""
    totals = itertools.accumulate(_step_work(candidate, rung, folds) for candidate in field)
    first = list(itertools.islice(totals, 2))
    steps = int(np.clip(allowance / first[-1] - rules.OVERHEAD_STEPS, 5, rung.steps))
    most = allowance / (steps + rules.OVERHEAD_STEPS)
    return replace(rung, steps=steps), 2 + len(list(itertools.takewhile(most.__ge__, totals)))


def _step_work(candidate: Candidate, rung: Rung, folds: Sequence[Fold]) -> float:
    data = at_most(folds[0].train, _own(candidate, rung).rows)
    return len(folds) * step_work(candidate.fits[0].model, data)


def _own(candidate: Candidate, rung: Rung) -> Rung:
    whole = replace(rung, chunk=None, rows=rules.UNCHUNKED_ROWS * rung.rows)
    return rung if candidate.family.chunked else whole


def _train(
    rung: Rung,
    scope: Scope,
    folds: Sequence[Fold],
    checkpoint: Checkpoint,
    stop: threading.Event,
    batch: Batch | None,
    job: tuple[Candidate, int],
) -> Fit:
    candidate, index = job
    fit, fold, rung = candidate.fits[index], folds[index], _own(candidate, rung)

    def chunks(rung: Rung | None) -> object:
        return rung and (rung.chunk, len(at_most(fold.train, rung.rows)))

    label = checkpoint.label(candidate, index, rung)
    if (result := checkpoint.get(label, fit.model)) is None:
        states = fit.states if chunks(candidate.rung) == chunks(rung) else None
        pull = fit.anchor, candidate.family.stiffness
        result = refine(fit.model, fold.train, rung, scope, *pull, states, stop, batch)[:2]
        if not stop.is_set():
            checkpoint.put(label, *result)
    return Fit.of(result[0], fold, scope, fit.anchor, result[1])
