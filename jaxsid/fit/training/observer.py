"""A state-space model's observer and prior, which free-run training leaves behind."""

from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Float

from jaxsid.cells.state_space import Prior, StateSpace
from jaxsid.data import Data
from jaxsid.fit.training import levenberg
from jaxsid.fit.training.objective import Objective
from jaxsid.model.single import Model

_ROWS = 4000
# A new record may start further out than the training records went.
_PRIOR_WIDENING = 2.0


class Observer:
    """Fits the gain to one-step errors, for successive versions of one model on the same data."""

    def __init__(self, model: Model, data: Data, capacity: int = 0) -> None:
        self.objective = None
        if isinstance(model.cell, StateSpace):
            head = data[: max(_ROWS // len(data.records), 10 * model.history)]
            head = data if head.missing else head
            self.objective = Objective(
                model, head, 1, estimated=True, capacity=capacity or len(data)
            )
            self.gain, self.starts = model.cell.gain, self.objective.starts

    def attach(
        self, model: Model, moments: Float[np.ndarray, "hidden hidden"], steps: int = 5
    ) -> Model:
        """The model with its gain refined by `steps` steps, and a prior from its states' moments."""
        cell, objective = model.cell, self.objective
        if objective is None or not isinstance(cell, StateSpace):
            return model
        outputs = len(model.outputs)
        cost = levenberg.Cost(np.ones(outputs), np.zeros(len(objective.trainable)), True)
        gains = [self.gain, 0 * self.gain] if steps else [cell.gain]
        points = [objective.point(model.replaced(cell=replace(cell, gain=gain))) for gain in gains]
        points = [point._replace(starts=self.starts) for point in points]
        attempt = min(levenberg.begin(objective, cost, points), key=lambda each: each.value)
        only_gain = replace(jax.tree.map(np.zeros_like, cell), gain=np.full_like(cell.gain, steps))
        for _ in range(steps or 2):
            levenberg.step(
                objective, cost, [attempt], objective.flat(only_gain) > 0, tolerance=3e-3
            )
        if attempt.value == np.inf or not np.isfinite(moments).all():
            return model
        tuned = objective.model(attempt.point).cell
        assert isinstance(tuned, StateSpace)
        self.gain, self.starts = tuned.gain, attempt.point.starts
        mean, covariance, _ = state_statistics(moments)
        covariance = _PRIOR_WIDENING * covariance
        noise = np.maximum(attempt.sums.losses, 100 * objective.rounding)
        return model.replaced(cell=replace(tuned, prior=Prior(mean, covariance, noise)))


def state_statistics(moments: Float[np.ndarray, "hidden hidden"]) -> tuple[np.ndarray, ...]:
    """From a pass's moments: the state's mean and covariance, and the mean square of its change."""
    moments, size = np.asarray(moments, float) / moments[-1, -1], len(moments) // 2
    mean = moments[-1, :size]
    return mean, moments[:size, :size] - np.outer(mean, mean), moments[size:-1, size:-1]
