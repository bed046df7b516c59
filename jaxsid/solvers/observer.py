"""A state-space model's observer and prior, which free-run training leaves behind."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Float
from scipy.linalg import solve_discrete_are

from jaxsid.cells.state_space import Prior, StateSpace
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.solvers import levenberg
from jaxsid.solvers.gauss_newton import Cost
from jaxsid.solvers.objective import Objective

_ROWS, _SETTLING_ROWS, _RESCUE_STEPS = 2000, 30, 5
# A new record may start further out than the training records went.
_PRIOR_WIDENING = 2.0
# Process noise, as a part of the states' motion, over measurement noise.
_NOISE_RATIOS = (1.0, 1e4, 1e9)


class Observer:
    """Fits the gain to one-step errors, for successive versions of one model on the same data."""

    def __init__(self, model: Model, data: Data, capacity: int = 0, fuse: bool = False) -> None:
        self.objective = None
        if isinstance(model.cell, StateSpace):
            head = data[: max(_ROWS // len(data.records), 10 * model.history)]
            head = data if head.missing > len(head) // 2 else head
            # The first rows tell of the unknown initial state, not of the gain.
            rows = [np.arange(len(record.y)) - model.reach for record in head.records]
            weights = np.concatenate([own >= min(_SETTLING_ROWS, len(own) // 4) for own in rows])
            self.objective = Objective(
                model,
                head,
                1,
                estimated=True,
                sample_weights=weights.astype(float),
                capacity=capacity or len(data),
                fuse=fuse,
            )

    def attach(
        self, model: Model, moments: Float[np.ndarray, "hidden hidden"], steps: int = 5
    ) -> Model:
        """The model with a prior from its states' moments and, unless `steps` is 0, a new gain."""
        cell, objective = model.cell, self.objective
        if objective is None or not isinstance(cell, StateSpace) or not np.isfinite(moments).all():
            return model
        # A gain that was trained with the rest can be unstable, unnoticed on a short record.
        steps = steps or _RESCUE_STEPS * (not _is_steady(cell))
        mean, covariance, _ = state_statistics(moments)
        cost = Cost(
            np.ones(len(model.outputs)), 0 * objective.decayed, logarithmic=True, state_decay=1e-3
        )
        gains = [cell.gain, 0 * cell.gain, *_kalman_gains(cell)] if steps else [cell.gain]
        cells = [replace(cell, gain=gain) for gain in gains]
        cells = [each for each in cells if not steps or _is_steady(each)]
        points = [objective.point(model.replaced(cell=each)) for each in cells]
        first = min(levenberg.begin(objective, cost, points), key=lambda each: each.value)
        only_gain = replace(jax.tree.map(np.zeros_like, cell), gain=np.full_like(cell.gain, steps))
        moving = objective.flat(only_gain) > 0
        (attempt,) = levenberg.advance(objective, cost, [first], steps or 2, moving, 3e-3)
        if attempt.value == np.inf:
            return model
        tuned, untuned = (objective.model(each.point).cell for each in (attempt, first))
        assert isinstance(tuned, StateSpace) and isinstance(untuned, StateSpace)
        noise = np.maximum(attempt.sums.losses, 100 * objective.rounding)
        prior = Prior(mean, _PRIOR_WIDENING * covariance, noise)
        return model.replaced(cell=replace(tuned if _is_steady(tuned) else untuned, prior=prior))


def state_statistics(moments: Float[np.ndarray, "hidden hidden"]) -> tuple[np.ndarray, ...]:
    """From a pass's moments: the state's mean and covariance, and the mean square of its change."""
    moments, size = np.asarray(moments, float) / moments[-1, -1], len(moments) // 2
    mean = moments[-1, :size]
    return mean, moments[:size, :size] - np.outer(mean, mean), moments[size:-1, size:-1]


def _kalman_gains(cell: StateSpace) -> Iterator[Float[np.ndarray, "states outputs"]]:
    """Gains decades apart, for the cell linearised over states of about unit size."""
    order, units = cell.hidden_size, cell.units
    width = np.sqrt(1 + np.pi / 2 * (units.weights**2).sum(axis=1))
    level = np.tanh(units.bias / width)
    slopes = np.where(False if cell.kinks is None else cell.kinks, level, (1 - level**2) / width)
    net = cell.rates[:, None] * (cell.readout * slopes) @ units.weights
    a, c = np.split((cell.linear.weights + net)[:, :order], [order])
    motion = np.where(cell.rates[:order] > 0, cell.rates[:order], np.abs(1 - np.diagonal(a)))
    motion = motion * a.any(axis=1)
    # Noise may move every state, or only the fastest, as a force moves speed and not position.
    shapes = motion, motion * (motion == motion.max())
    for ratio, shape in itertools.product(_NOISE_RATIOS, shapes):
        with contextlib.suppress(ValueError, np.linalg.LinAlgError):
            process = ratio * np.diag(shape**2)
            spread = solve_discrete_are(a.T, c.T, process, np.eye(len(c)), balanced=False)
            yield np.linalg.solve(c @ spread @ c.T + np.eye(len(c)), c @ spread @ a.T).T


def _is_steady(cell: StateSpace) -> bool:
    """Far from the data tanh units saturate, so the gain must not destabilise the linear part."""
    a, c = np.split(cell.linear.weights[:, : cell.hidden_size], [cell.hidden_size])
    with_gain, without = (np.abs(np.linalg.eigvals(each)).max() for each in (a - cell.gain @ c, a))
    return bool(with_gain <= max(without, 1))
