"""The order of work in `train`: stages, and the rounds after which models are judged."""

import functools
import operator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxsid.cells.base import Cell
from jaxsid.core.precision import array_module, choose, traced
from jaxsid.fit.training.job import Job
from jaxsid.model.rollout import Horizon
from jaxsid.solvers import descent, levenberg
from jaxsid.solvers.control import branch, least, loop
from jaxsid.solvers.gauss_newton import Cost
from jaxsid.solvers.objective import Objective

# Free-run training starts on chunks, which cannot drift far, and finishes on whole records.
_CHUNK_ROWS, _MOST_CHUNKS, _WHOLE_SHARE = 1024, 128, 0.25
_RESCUE_STEPS, _OBSERVER_STEPS, _OPTAX_ROUNDS, _GUIDED_PART = 10, 5, 50, 5
# The errors are sized after this many rounds, and the loss follows a change by this factor.
_RESIZING_PERIOD, _RESIZED = 5, 1.05
# The first damping of a network that explains nothing yet.
_CAUTION = 100.0
# A network with more loss than this is untrained. Over this share of the steps, its weight decay
# then falls from that of a unit normal prior to this part of it.
_UNTRAINED, _ANNEALED_SHARE, _FADED = 0.25, 0.3, 1e-4


class Run(NamedTuple):
    """One start: where it has got to, the best cell that it has passed, and that cell's loss."""

    latest: Cell
    best: Cell
    loss: Float[Any, ""]
    waited: Int[Any, ""]
    history: Float[Any, " steps"]


class Training(NamedTuple):
    runs: list[Run]
    done: Int[Any, ""]
    usual: Float[Any, " outputs"]
    annealed_steps: Int[Any, ""]


def run_stages(job: Job) -> list[Run]:
    data, iterations, is_traced = job.data, job.iterations, traced(job)
    usual = job.usual_error(job.starts[0]) if job.adapts else np.zeros(0)
    # A program needs its history's room beforehand, with some for the last round to spill into.
    history = np.full(2 * iterations * is_traced, np.nan)
    runs = [Run(m.cell, m.cell, job.value(m, usual), np.int32(0), history) for m in job.starts]
    is_untrained = job.starts[0].cell.like_sized & ~_any(run.loss < _UNTRAINED for run in runs)
    annealed = choose(is_untrained, np.int32(_ANNEALED_SHARE * iterations), np.int32(0))
    training = Training(runs, np.int32(0), usual, annealed)
    longest = max(len(record.y) for record in data.records)
    chunk = max(_CHUNK_ROWS, len(data) // _MOST_CHUNKS)
    if job.optimiser is None and (job.filled or (job.adapts and job.loss is not None)):
        # Far-apart samples and lopsided losses have many false minima. Squared errors, with
        # stand-ins between the samples, lead towards the true one.
        guided = _stage(job, training, job.horizon, None, iterations // _GUIDED_PART, guided=True)
        runs = [run._replace(latest=run.best, waited=np.int32(0)) for run in guided.runs]
        training = guided._replace(runs=runs)
    if job.optimiser is not None or job.horizon != "free":
        chunked = job.optimiser is None and longest > 8 * chunk
        return _stage(job, training, job.horizon, chunk if chunked else None, iterations).runs
    first = job.starts[0]
    if first.cell.hidden_size and first.y_reach and not job.estimated and (is_traced or annealed):
        # A warm-up feeds in measured outputs. A network that has only met its own may lean on them
        # to keep its hidden state stable, and then comes out of every warm-up in a wild state.
        forced = _stage(job, training, 1, None, annealed)
        training = forced._replace(runs=[run._replace(waited=np.int32(0)) for run in forced.runs])
    if longest > 2 * chunk and (early := int(iterations * (1 - _WHOLE_SHARE))):
        training = _stage(job, training, "free", chunk, early)
    # A start that diverges has no gradient, but shorter runs of it have.
    rescues: list[tuple[Horizon, int | None]] = [("free", max(64, chunk // 16)), (1, None)]
    for horizon, rows in [] if is_traced else rescues:
        if not job.held_out and all(run.loss < np.inf and not run.waited for run in training.runs):
            break
        objective, cost = job.problem("free", None)
        begun = levenberg.begin(objective, cost, _points(job, objective, cost, training.runs))
        if all(state.active for state in begun):
            break
        training = _stage(job, training, horizon, rows, training.done + _RESCUE_STEPS)
    until = iterations if is_traced else max(iterations, training.done + 1)
    return _stage(job, training, "free", None, until).runs


def _stage(
    job: Job,
    training: Training,
    horizon: Horizon,
    chunk: int | None,
    until: Any,
    guided: bool = False,
) -> Training:
    """Train until this many steps are done in all, every start has converged, or patience ends."""
    objective, cost = job.problem(horizon, chunk, guided)
    length = 1 if job.optimiser is None else -(-job.iterations // _OPTAX_ROUNDS)

    def goes_on(carry: tuple[Training, Any]) -> Any:
        (runs, done, *_), states = carry
        patient = _any(run.waited < job.patience for run in runs) | (not job.held_out)
        return (done < until) & _any(state.active for state in states) & patient

    def advance(carry: tuple[Training, Any]) -> tuple[Training, Any]:
        (runs, done, usual, annealed), states = carry
        own = objective if guided and job.loss else objective.with_loss(job.minimised(usual))
        steps = array_module(done).minimum(until - done, length)
        if job.optimiser is None:
            states = _annealed_step(own, cost, states, done, annealed, len(job.data))
            values = [state.value[None] for state in states]
        else:
            advanced = descent.advance(own, cost, job.optimiser, states, steps, length)
            states, values = map(list, zip(*advanced, strict=True))
        runs = [
            run._replace(history=_recorded(run.history, done, steps, each))
            for run, each in zip(runs, values, strict=True)
        ]
        training = Training(runs, done + steps, usual, annealed)
        if not traced(done):
            job.progress("training", min(int(training.done), job.iterations), job.iterations)
        if job.adapts:
            due = (training.done % (_RESIZING_PERIOD * length) == 0) & (training.done < until)
            due |= ~_any(state.active for state in states)
            best = least([state.point for state in states], [state.value for state in states])
            new = branch(due, lambda: job.usual_error(objective.model(best)), lambda: usual)
            resized = ((new > _RESIZED * usual) | (usual > _RESIZED * new)).any()
            anew = [_cautious(job, state.restarted(), state.value) for state in states]
            again = training._replace(usual=new), anew
            training, states = choose(resized, again, (training, states))
        return _judged(job, objective, training, states) if job.held_out else training, states

    points = _points(job, objective, cost, training.runs)
    if job.optimiser is None:
        pairs = zip(points, training.runs, strict=True)
        states = [_cautious(job, levenberg.init(objective, p), run.loss) for p, run in pairs]
    else:
        states = [descent.init(objective.recursion, job.optimiser, point) for point in points]
    training, states = loop(goes_on, advance, (training, states))
    return training if job.held_out else _judged(job, objective, training, states)


def _annealed_step(
    objective: Objective, cost: Cost, states: list[Any], done: Any, steps: Any, rows: int
) -> list[Any]:
    """A step, with extra decay in the first `steps`. Small weights keep the units in play until
    they have found what to model, where large ones settle in the first minimum that they meet.
    """
    xp = array_module(done, steps)

    def cost_at(step: Any) -> Cost:
        faded = _FADED ** (xp.asarray(step, float) / xp.asarray(xp.maximum(steps, 1), float))
        extra = xp.where(step < steps, faded / rows, 0)
        return cost._replace(decay=cost.decay + extra * objective.decayed)

    def revalued(state: levenberg.State) -> levenberg.State:
        value = cost_at(done + 1)(state.sums.losses, state.point)
        return choose(done < steps, state._replace(value=value, stalls=0 * state.stalls), state)

    return [revalued(state) for state in levenberg.advance(objective, cost_at(done), states)]


def _cautious(job: Job, state: levenberg.State, loss: Any) -> levenberg.State:
    """Far from a fit, Gauss-Newton steps saturate a network's units, which then never come back.

    So a network sets out down the gradient, the more so the more is left to explain.
    """
    if not job.starts[0].cell.like_sized:
        return state
    xp = array_module(loss)
    return state._replace(damping=xp.fmax(state.damping, _CAUTION * xp.fmin(loss, 1) ** 2))


def _points(job: Job, objective: Objective, cost: Cost, runs: list[Run]) -> list[Any]:
    points = [objective.point(job.starts[0].replaced(cell=run.latest)) for run in runs]
    return points if job.optimiser else levenberg.settle_states(objective, cost, points)


def _judged(job: Job, objective: Objective, training: Training, states: Any) -> Training:
    """Each run moved on to its state, which becomes its best if it beats that."""
    runs, steps = [], _OBSERVER_STEPS * (job.horizon == "free")
    for run, state, observer in zip(training.runs, states, job.observers, strict=True):
        latest = model = objective.model(state.point)
        if observer.objective:
            sums = objective.sums(state.point) if job.optimiser else state.sums
            model = observer.attach(latest, sums.moments, steps)
        if job.loss is None:
            run = run._replace(loss=job.value(model.replaced(cell=run.best), training.usual))
        better = Run(
            latest.cell, model.cell, job.value(model, training.usual), 0 * run.waited, None
        )
        worse = Run(latest.cell, run.best, run.loss, run.waited + 1, None)
        runs.append(choose(better.loss < run.loss, better, worse)._replace(history=run.history))
    return training._replace(runs=runs)


def _recorded(history: Any, done: Any, steps: Any, values: Any) -> Any:
    if traced(history, values):
        return jax.lax.dynamic_update_slice_in_dim(history, values, done, 0)
    return np.append(history, values[:steps])


def _any(flags: Any) -> Any:
    return functools.reduce(operator.or_, flags)
