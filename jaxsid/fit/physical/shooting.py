"""Levenberg-Marquardt on a physical model's free run: from one state, or by multiple shooting.

A long run of an oscillating or unstable plant is lost by a small error in a parameter, so its
error has many false minima. Short pieces with states of their own have few. Fitting ever longer
ones leads to the minimum of the longest that the plant allows.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsid.core.errors import InputError
from jaxsid.core.precision import bucket, pad_axis
from jaxsid.core.progress import Progress
from jaxsid.fit.physical.errors import is_white
from jaxsid.fit.physical.pieces import Pieces, Run, adapted, cell_of
from jaxsid.model.rollout import Horizon
from jaxsid.model.single import Model
from jaxsid.solvers import levenberg
from jaxsid.solvers.gauss_newton import Cost, solution
from jaxsid.solvers.losses import Loss, squared
from jaxsid.solvers.objective import Objective, Point
from jaxsid.solvers.solution import Solution

_SHORTEST, _GROWTH, _MOST_PIECES, _SAMPLES_PER_STATE = 8, 4, 48, 3
# On the way, the guess holds against this many independent samples as a prior of e^±2 would.
_GUIDANCE = 1 / (50 * 2**2)
_ROUGH, _ROUGH_STEPS, _STATE_STEPS = 1e-3, 30, 4
# A run that magnifies an error in its first state more than this is too long for the plant.
_MOST_AMPLIFICATION = 30.0
# Pieces fit better than one run merely by having more states, but not by this much in the log.
_PIECES_ADVANTAGE = 0.5


class Aim(NamedTuple):
    """What is minimised. Each output counts by the logarithm of its loss, times its weight.

    `correlation` is the number of errors that say as much as one independent error would. A fit
    ends with a step that gains less than `tolerance`.
    """

    output_weights: Float[np.ndarray, " outputs"]
    weight_decay: float
    iterations: int
    progress: Progress
    loss: Loss = squared
    correlation: float = 1.0
    tolerance: float = 1e-6


class Shot(NamedTuple):
    """A fit to some pieces: the model, its run, and its cost without any guidance."""

    model: Model
    pieces: Pieces
    run: Run
    value: float
    objective: Objective
    solution: Solution
    history: list[float]

    @property
    def starts(self) -> Float[np.ndarray, "pieces states"]:
        return self.run.states[self.pieces.firsts]

    @property
    def is_tame(self) -> bool:
        return _is_tame(self.objective, self.solution.state.point)

    def rescaled(self, keep: bool = False) -> Model:
        return adapted(self.model, self.pieces, self.run, keep=keep)


def shoot(
    model: Model,
    pieces: Pieces,
    starts: Float[np.ndarray, "pieces states"],
    aim: Aim,
    guide: Model | None = None,
    limited: bool = False,
) -> Shot | None:
    """The fit from these physical states, or None if that run diverges or, if `limited`, amplifies.

    With a `guide`, it is a rough one on the way, held near that model's parameters.
    """
    (data, weights), (offset, scale) = pieces.records(), cell_of(model).scales_of("states")
    capacity = len(pieces.signals.y) * 9 // 8
    objective = Objective(
        model,
        data,
        "free",
        estimated=True,
        loss=aim.loss,
        sample_weights=weights,
        capacity=capacity,
    )
    chunks = objective.passes.plans.opens.sum(axis=1)
    slots = bucket(int(chunks.max()), 128, 8)
    lanes = np.split((starts - offset) / scale, np.cumsum(chunks)[:-1])
    point = Point(objective.flat(model.cell), np.stack([pad_axis(own, slots) for own in lanes]))
    cost = _cost(objective, model, point, aim, guide)
    if limited and not _is_tame(objective, point):
        return None
    (state,) = levenberg.begin(objective, cost, [point])
    if guide is not None:
        held = np.zeros(len(point.parameters), bool)
        (state,) = levenberg.advance(objective, cost, [_hasty(state)], _STATE_STEPS, held, 1e-2)
        state = levenberg.State(*state[:4])
    history: list[float] = []
    while state.active and len(history) < min(aim.iterations, _ROUGH_STEPS if guide else 2**30):
        (state,) = levenberg.advance(
            objective, cost, [_hasty(state)], tolerance=_ROUGH if guide else aim.tolerance
        )
        history.append(float(cost.weights @ state.sums.losses))
        aim.progress("training", 0 if guide else len(history), aim.iterations)
    if state.value == np.inf:
        return None
    fitted = objective.model(state.point)
    found = [own[:count] for own, count in zip(state.point.starts, chunks, strict=True)]
    run = pieces.run(fitted, offset + scale * np.vstack(found))
    value = float(cost.weights @ np.log(state.sums.losses + 1e-30))
    return Shot(fitted, pieces, run, value, objective, solution(objective, cost, state), history)


def polished(shot: Shot, aim: Aim) -> Shot:
    """The fit taken on to its minimum, with no guidance."""
    again = shoot(shot.rescaled(), shot.pieces, shot.starts, aim)
    return again._replace(history=shot.history + again.history) if again else shot


def _hasty(state: levenberg.State) -> levenberg.State:
    """Near a minimum the steps converge quickly, so one that gains nothing is enough to stop."""
    return state._replace(stalls=np.maximum(state.stalls, np.int32(2 * (state.damping < 1e-2))))


def _cost(objective: Objective, model: Model, point: Point, aim: Aim, guide: Model | None) -> Cost:
    """Twice the negative log posterior, per sample."""
    counts = objective.passes.totals * aim.output_weights
    samples = objective.passes.totals.sum()
    cell = cell_of(model)
    decay = objective.flat(cell.priors()) * aim.correlation / samples
    decay = decay + aim.weight_decay * objective.decayed
    if guide is None:
        return Cost(counts / counts.sum(), decay, logarithmic=True)
    pull = _GUIDANCE * (objective.decayed == 0)
    centre = objective.flat(replace(cell, raw=cell_of(guide).raw)) * pull / (pull + decay + 1e-300)
    anchor = Point(centre, point.starts)
    return Cost(counts / counts.sum(), decay + pull, True, anchor, 0.1 / samples)


@np.errstate(all="ignore")
def _is_tame(objective: Objective, point: Point) -> bool:
    """Whether the outputs change moderately with the state that a piece starts from."""
    own = objective.sums(point, np.ones(objective.recursion.outputs)).by_chunk
    return bool(np.einsum("lcii->", own[..., len(point.parameters) : -1]) < _MOST_AMPLIFICATION**2)


def rough_fit(start: Model, whole: Pieces, aim: Aim, horizon: Horizon) -> Shot:
    """One run per record if that leaves only noise, and else the better of that and of pieces."""
    is_free = horizon == "free"
    direct = shoot(start, whole, whole.from_origin(start), aim, start) if is_free else None
    if direct and is_white(direct.run.errors):
        return direct
    gradual = _lengthening(start, whole, aim, horizon)
    if direct is None or gradual is None:
        if shot := direct or gradual:
            return shot
        raise InputError(
            "the equations give NaN or diverge within a few samples of these records, at the "
            "guesses; check their signs, the bounds, and the unit of time"
        )
    margin = _PIECES_ADVANTAGE * (len(gradual.starts) > len(whole.spans))
    return direct if direct.value < gradual.value + margin and direct.is_tame else gradual


def _lengthening(model: Model, whole: Pieces, aim: Aim, horizon: Horizon) -> Shot | None:
    """The rough fit to the longest pieces that plant and horizon allow, by way of shorter ones."""
    measured = (~np.isnan(whole.signals.y[whole.rows])).sum() / len(whole.rows)
    shortest = bucket(int(_SAMPLES_PER_STATE * cell_of(model).hidden_size / measured), _SHORTEST)
    longest = max(int(whole.lengths.max()) if horizon == "free" else horizon, shortest)
    lengths = [shortest]
    while lengths[-1] < longest:
        lengths.append(min(lengths[-1] * _GROWTH, longest))
    # Short pieces are many, so a sample of them serves, unless they turn out to be the last.
    stride = bucket(len(whole.rows) // _MOST_PIECES, shortest, _GROWTH)
    shot, done = _climbed(model, whole, aim, lengths, stride)
    if shot and len(shot.pieces.rows) < len(whole.rows):
        shot = _climbed(shot.rescaled(), whole, aim, lengths[:done], 0)[0]
    return shot


def _climbed(
    model: Model, whole: Pieces, aim: Aim, lengths: list[int], stride: int
) -> tuple[Shot | None, int]:
    """The last fit, and how many of the `lengths` it took."""
    guide, shot, done = model, None, 0
    known = np.tile(cell_of(model).scales_of("states").offset, (len(whole.signals.y), 1))
    for count, length in enumerate(lengths, 1):
        pieces = whole.cut(length, max(length, stride))
        try:
            longer = shoot(model, pieces, known[pieces.spans[:, 0]], aim, guide, shot is not None)
        except InputError:  # A sparse output has no sample in these pieces.
            longer = None
        if longer is not None:
            shot, model, done = longer, longer.rescaled(), count
            known[pieces.rows] = longer.run.states
        elif shot is not None:
            break
    return shot, done
