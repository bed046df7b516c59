"""Successive halving: every round trains longer, and so affords fewer candidates."""

import functools
import itertools
import logging
import threading
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxsid.cells.state_space import StateSpace
from jaxsid.core.parallel import in_threads
from jaxsid.search import states
from jaxsid.search.checkpoint import Checkpoint
from jaxsid.search.effort import Round, step_work
from jaxsid.search.entries import EXACT, Entry, judge
from jaxsid.search.folds import at_most
from jaxsid.search.refining import refine
from jaxsid.search.setting import Setting

_LOG = logging.getLogger("jaxsid")
# Settling the initial states and the observer costs about this many steps a round.
_OVERHEAD_STEPS = 6
_PATIENCE, _ROWS_PER_PARAMETER = 2, 15


@dataclass(eq=False)
class _Runner:
    latest: Entry
    horizon: Any
    least: float = np.inf
    trend: float = 1.0
    waited: int = 0
    starts: Sequence[Any] = ()
    layout: Any = None

    @property
    def outlook(self) -> float:
        """Its best `promise`, discounted if it is still falling."""
        return self.least * self.trend**0.5


def race(setting: Setting, pool: list[Entry], checkpoint: Checkpoint) -> Generator[int, None, None]:
    """Add each trained version of a candidate to the pool, yielding the work done so far."""
    effort, stop = setting.effort, threading.Event()
    field, spent = _starters(setting, pool), 0.0
    try:
        for number, plan in enumerate(effort.rounds):
            if not field or min(entry.error for entry in pool) < 2 * EXACT:
                return
            plan = setting.adapted(plan)
            shares = [2] + [1] * (len(effort.rounds) - 1)
            allowance = (effort.work - spent) * shares[number] / sum(shares[number:])
            if number >= 3:
                _grow(field[:2], setting, number)
            field, plan, works = _afford(field, plan, allowance, setting)
            jobs = [(runner, fold) for runner in field for fold in range(len(setting.folds))]
            advance = functools.partial(_advance, plan, number, setting, checkpoint, stop)
            results = in_threads(advance, jobs)
            for runner, work in zip(field, works, strict=True):
                _record(runner, list(itertools.islice(results, len(setting.folds))), plan)
                pool.append(runner.latest)
                _LOG.debug("round %d: %s: %.5g", number, runner.latest.lineage, runner.latest.error)
                spent += work
                yield int(spent)
            checkpoint.save()
            field = _survivors(field, number)
    finally:
        stop.set()
        checkpoint.save()


def _starters(setting: Setting, pool: Sequence[Entry]) -> list[_Runner]:
    """The kinds take turns, so that a tight budget still tries each."""
    kinds: dict[str, list[Entry]] = {}
    for entry in pool:
        if entry.kind != "constant":
            kinds.setdefault(entry.kind, []).append(entry)
    for kind, count in (
        ("arx", 3),
        ("polynomial", 2 + 2 * setting.effort.starts),
        ("rbf", 2),
        ("linear", 4),
    ):
        kinds[kind] = _promising(kinds.get(kind, []), count)
    networks = kinds.pop("state-space", [])
    # Within the first starts, the orders that do best as linear models go first.
    first = sorted(
        (e for e in networks if e.favoured),
        key=lambda e: e.error,
    )
    networks = first + [entry for entry in networks if entry not in first]
    queues = [networks[::2], kinds.pop("polynomial"), networks[1::2], *kinds.values()]
    entries = [entry for turn in itertools.zip_longest(*queues) for entry in turn if entry]
    short = not setting.delays or (setting.horizon != "free" and setting.horizon <= 3)
    return [_Runner(entry, 1 if short else "free") for entry in entries]


def _promising(entries: Sequence[Entry], count: int) -> list[Entry]:
    """By turns the most accurate, and the most accurate of those clearly smaller than the last."""
    ranked = sorted(entries, key=lambda entry: entry.error)
    smaller = ranked[:1]
    for entry in ranked:
        if entry.size < 0.7 * smaller[-1].size:
            smaller.append(entry)
    turns = itertools.chain(*itertools.zip_longest(ranked, smaller))
    return [entry for entry in dict.fromkeys(turns) if entry][:count]


def _afford(
    field: list[_Runner], plan: Round, allowance: float, setting: Setting
) -> tuple[list[_Runner], Round, list[float]]:
    """The leading runners that the allowance pays for, with fewer steps if not even two."""
    trains = [at_most(fold.train, plan.rows) for fold in setting.folds]
    each = np.array(
        [sum(step_work(runner.latest.models[0], t) for t in trains) for runner in field]
    )
    steps = int(np.clip(allowance / each[:2].sum() - _OVERHEAD_STEPS, 5, plan.steps))
    works = each * (steps + _OVERHEAD_STEPS)
    count = max(2, int(np.sum(np.cumsum(works) <= allowance)))
    return field[:count], replace(plan, steps=steps), works[:count].tolist()


def _advance(
    plan: Round,
    number: int,
    setting: Setting,
    checkpoint: Checkpoint,
    stop: threading.Event,
    job: tuple[_Runner, int],
) -> tuple[Any, ...]:
    runner, fold = job
    entry, train = runner.latest, setting.folds[fold].train
    label, model = f"{number} {fold} {entry.lineage}", entry.models[fold]
    if (stored := checkpoint.get(label, model)) is None:
        same_chunks = runner.layout == _layout(plan, setting)
        starts = runner.starts[fold] if same_chunks else None
        stored = refine(
            model, entry.anchors[fold], train, plan, runner.horizon, setting, starts, stop
        )[:2]
        if not stop.is_set():
            checkpoint.put(label, *stored)
    return *stored, *judge(stored[0], fold, setting), _layout(plan, setting)


def _layout(plan: Round, setting: Setting) -> Any:
    return plan.chunk, [len(at_most(fold.train, plan.rows)) for fold in setting.folds]


def _record(runner: _Runner, results: Sequence[tuple[Any, ...]], plan: Round) -> None:
    models, runner.starts, errors, fitted, layouts = zip(*results, strict=True)
    last, runner.layout = runner.latest, layouts[0]
    runner.latest = replace(
        last,
        models=models,
        by_fold=errors,
        fitted=fitted,
        round=plan,
        horizon=runner.horizon,
    )
    error, before = runner.latest.promise, min(runner.least, last.promise)
    runner.trend = min(error / before, 1) if 0 < before < np.inf else 1
    runner.waited = 0 if error < 0.998 * runner.least else runner.waited + 1
    runner.least = min(runner.least, error)


def _survivors(field: Sequence[_Runner], number: int) -> list[_Runner]:
    alive = [runner for runner in field if runner.waited < _PATIENCE and runner.least < np.inf]
    ranked = sorted(alive, key=lambda runner: runner.outlook)
    if number >= 2:
        return [runner for runner in ranked if runner.outlook < 3 * ranked[0].least]
    # Early errors say little across kinds, so the leader of each goes on.
    leaders = {(r.latest.kind, r.latest.form): r for r in reversed(ranked)}.values()
    # An integrator's first errors are mostly drift, and say nothing at all.
    spared = [r for r in ranked if r in leaders or (not number and r.latest.form == "integrating")]
    order = list(dict.fromkeys([*ranked[:3], *spared, *ranked]))
    return order[: max(len(field) * 3 // 5, 4)]


def _grow(leaders: Sequence[_Runner], setting: Setting, number: int) -> None:
    """Double the units of leading networks that are still gaining and have rows to spare."""
    rows = len(setting.folds[0].train) * len(setting.spread)
    for place, runner in enumerate(leaders):
        entry = runner.latest
        cell = entry.models[0].cell
        if not isinstance(cell, StateSpace) or not cell.readout.size or runner.waited:
            continue
        units, most = (
            2 * len(cell.units.bias),
            min(rows / _ROWS_PER_PARAMETER, setting.most_parameters),
        )
        if units > setting.effort.most_units or (units > 2 * states.UNITS and number < 5):
            continue
        models, anchors = (
            [states.grown(model, units, setting.generator(4, number, place)) for model in each]
            for each in (entry.models, entry.anchors)
        )
        larger = replace(entry, models=models, anchors=anchors)
        runner.latest = larger if larger.size <= most else entry
