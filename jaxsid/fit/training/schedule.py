"""The order of work in `train`: stages, and the rounds after which models are judged."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxsid.fit.training.job import Job, Trainee
from jaxsid.model.rollout import Horizon
from jaxsid.solvers import levenberg
from jaxsid.solvers.descent import descend
from jaxsid.solvers.objective import Point

# Free-run training starts on chunks, which cannot drift far, and finishes on whole records.
_CHUNK_ROWS, _MOST_CHUNKS, _WHOLE_SHARE = 1024, 128, 0.25
_RESCUE_STEPS, _ROBUST_PERIOD = 10, 5


def levenberg_rounds(job: Job, runs: list[Trainee], iterations: int) -> Iterator[tuple[int, bool]]:
    """Update the runs step by step, yielding the steps done and whether a stage has ended."""

    def begin(horizon: Horizon, chunk: int | None) -> tuple[Any, ...]:
        objective, cost = job.problem(horizon, chunk)
        points = levenberg.settle_states(objective, cost, [objective.point(r.latest) for r in runs])
        return objective, cost, levenberg.begin(objective, cost, points)

    def stage(begun: tuple[Any, ...], until: int) -> Iterator[tuple[int, bool]]:
        nonlocal done
        objective, cost, attempts = begun
        while done < until and any(attempt.active for attempt in attempts):
            if job.robust and done % _ROBUST_PERIOD == 0:
                job.rescale(runs[np.argmin([attempt.value for attempt in attempts])].latest)
                objective.loss = job.loss
                attempts = levenberg.begin(objective, cost, [each.point for each in attempts])
            attempts = levenberg.advance(objective, cost, attempts)
            done += 1
            for run, attempt in zip(runs, attempts, strict=True):
                run.latest, run.moments = objective.model(attempt.point), attempt.sums.moments
                run.history.append(float(attempt.value))
            yield done, done == until or not any(attempt.active for attempt in attempts)

    done, longest = 0, max(len(record.y) for record in job.data.records)
    chunk = max(_CHUNK_ROWS, len(job.data) // _MOST_CHUNKS)
    if job.horizon != "free":
        yield from stage(begin(job.horizon, chunk if longest > 8 * chunk else None), iterations)
        return
    if longest > 2 * chunk and (chunked := int(iterations * (1 - _WHOLE_SHARE))):
        yield from stage(begin("free", chunk), chunked)
    # A start that diverges has no gradient, but shorter runs of it have.
    rescues: list[tuple[Horizon, int | None]] = [("free", max(64, chunk // 16)), (1, None)]
    whole = begin("free", None)
    for horizon, rows in rescues:
        if all(attempt.active for attempt in whole[2]):
            break
        yield from stage(begin(horizon, rows), done + _RESCUE_STEPS)
        whole = begin("free", None)
    yield from stage(whole, max(iterations, done + 1))


def descent_rounds(
    job: Job, runs: list[Trainee], optimiser: Any, iterations: int
) -> Iterator[tuple[int, bool]]:
    if job.robust:
        job.rescale(job.model)
    objective, cost = job.problem(job.horizon, None)
    points: list[Point] = [objective.point(run.latest) for run in runs]
    rounds = descend(objective, cost, points, optimiser, iterations)
    for count, (best, values) in enumerate(rounds, 1):
        for run, point, own in zip(runs, best, values, strict=True):
            run.latest = objective.model(point)
            run.history += own.tolist()
            if run.observer.objective:
                run.moments = objective.sums([point])[0].moments
        done = len(runs[0].history)
        if job.robust and count % _ROBUST_PERIOD == 0 and done < iterations:
            job.rescale(runs[np.argmin(values.min(axis=1))].latest)
            objective.loss = job.loss
        yield done, done == iterations
