"""What `train` was asked for, and how it judges the models that it passes."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxsid.core.errors import InputError
from jaxsid.core.precision import working_precision
from jaxsid.model.held_out import held_out_errors
from jaxsid.model.prediction import record_errors
from jaxsid.model.rollout import Horizon
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.solvers.gauss_newton import Cost
from jaxsid.solvers.objective import Objective, SoftSquare
from jaxsid.solvers.observer import Observer


@dataclass
class Job:
    model: Model
    data: Data
    horizon: Horizon
    warmup: int
    estimated: bool
    sample_weights: Float[np.ndarray, " rows"] | None
    output_weights: Float[np.ndarray, " outputs"]
    weight_decay: float
    loss: Any
    mesh: Any

    def __post_init__(self) -> None:
        self.robust = isinstance(self.loss, str) and self.loss == "robust"
        if isinstance(self.loss, str):
            self.loss = SoftSquare(np.full(len(self.model.outputs), np.inf))

    def problem(self, horizon: Horizon, chunk: int | None) -> tuple[Objective, Cost]:
        objective = Objective(
            self.model,
            self.data,
            horizon,
            warmup=self.warmup,
            estimated=self.estimated,
            chunk=chunk,
            loss=self.loss,
            sample_weights=self.sample_weights,
            mesh=self.mesh,
        )
        return objective, Cost(self.output_weights, self.weight_decay * objective.decayed)

    def errors(self, model: Model, data: Data) -> Float[np.ndarray, "rows outputs"]:
        return record_errors(model, data, self.horizon, self.warmup) / model.scaling.y_scale

    def rescale(self, model: Model) -> None:
        """Bend the robust loss where this model's errors stop being usual."""
        usual = 1.4826 * np.nanmedian(np.abs(self.errors(model, self.data)), axis=0)
        self.loss = SoftSquare(np.clip(1.5 * usual, 1e-9, 1e9))

    @np.errstate(all="ignore")
    def value(self, model: Model, held_out: Data | None) -> float:
        errors = self.errors(model, held_out or self.data)
        if np.isinf(errors).any():
            return np.inf
        weights = ~np.isnan(errors) * 1.0
        if not held_out and self.sample_weights is not None:
            weights *= self.sample_weights[:, None]
        with working_precision():
            losses = np.asarray(self.loss(np.where(weights > 0, errors, 0)))
        if not weights.sum(axis=0).all():
            raise InputError("an output has no measured samples after the warm-up to judge on")
        value = self.output_weights @ ((weights * losses).sum(axis=0) / weights.sum(axis=0))
        if not held_out and self.weight_decay:
            pairs = zip(*map(jax.tree.leaves, (model.cell.decayed(), model.cell)), strict=True)
            value += self.weight_decay * sum(np.sum(m * leaf**2) for m, leaf in pairs if np.any(m))
        return float(value) if np.isfinite(value) else np.inf


@dataclass
class Trainee:
    """One start: where training has got to, and the best model that it has passed."""

    start: Model
    observer: Observer
    moments: Any = None
    waited: int = 0
    history: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.latest = self.best = self.start
        self._judged: tuple[Any, float] = (None, np.inf)

    def least(self, job: Job, held_out: Data | None) -> float:
        if self._judged[0] is not job.loss:
            self._judged = job.loss, job.value(self.best, held_out)
        return self._judged[1]

    def offer(self, model: Model, job: Job, held_out: Data | None) -> None:
        value = job.value(model, held_out)
        self.waited += 1
        if value < self.least(job, held_out):
            self.best, self._judged, self.waited = model, (job.loss, value), 0

    def result(self, job: Job, held_out: Data | None) -> Model:
        # What an earlier fit reported describes other parameters.
        details = {"loss": self.least(job, held_out), "loss_history": self.history}
        model = self.best.trimmed().with_info(
            warmup=job.warmup, details=details, errors={}, notes=()
        )
        return model.with_info(errors=held_out_errors(model, held_out)) if held_out else model
