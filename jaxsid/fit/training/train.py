"""`train`: fit any cell at any horizon."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import Float

from jaxsid.cells.state_space import StateSpace
from jaxsid.data import Data, as_records
from jaxsid.errors import InputError
from jaxsid.fit.training import levenberg
from jaxsid.fit.training.descent import descend
from jaxsid.fit.training.objective import Objective, Point, SoftSquare
from jaxsid.fit.training.observer import Observer
from jaxsid.fit.training.sweep import Loss
from jaxsid.model.ensemble import as_model
from jaxsid.model.held_out import held_out_errors
from jaxsid.model.prediction import resolve_warmup, run_records
from jaxsid.model.rollout import Horizon, check_horizon
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.precision import working_precision
from jaxsid.progress import Progress, silent

# Free-run training starts on chunks, which cannot drift far, and finishes on whole records.
_CHUNK_ROWS, _MOST_CHUNKS, _WHOLE_SHARE = 1024, 128, 0.25
_RESCUE_STEPS, _ROBUST_PERIOD = 10, 5


def train(model: Any, data: Data, horizon: Horizon = "free", **options: Any) -> Model:
    """The model trained on its error at `horizon`. Of a list of starts, the best result.

    The options are those of `train_each`.
    """
    starts = model if isinstance(model, list | tuple) else [model]
    trained = train_each(starts, data, horizon, **options)
    return min(trained, key=lambda each: each.info.details["loss"])


def train_each(
    models: Sequence[Any],
    data: Data,
    horizon: Horizon = "free",
    *,
    iterations: int | None = None,
    optimiser: Any = None,
    validation: Data | float | None = None,
    patience: int = 10,
    weight_decay: float = 0.0,
    sample_weights: Any = None,
    output_weights: Sequence[float] | None = None,
    loss: Literal["squared", "robust"] | Loss = "squared",
    estimate_states: bool | None = None,
    warmup: int | None = None,
    progress: Progress = silent,
    mesh: Any = None,
) -> list[Model]:
    """Train several starts of one structure at once. No result is worse than its start.

    The loss is the mean over samples and outputs of the squared error, in units of each output's
    standard deviation, plus `weight_decay` times the squares of the cell's `decayed` leaves.

    - `optimiser`: any Optax one (1,000 full-batch `iterations` by default), or None for
      Levenberg-Marquardt (100).
    - `validation`: records, or a fraction to hold out from the end of each. The model of least
      loss on them is returned, and training stops after `patience` checks without a gain.
    - `sample_weights` has a weight per sample, as `(T,)` or a list of those.
    - `loss`: "robust" grows linearly beyond the usual size of the errors. A function maps an
      array of errors, in the model's scaled units, to their losses.
    - `estimate_states`: whether each record's initial state is fitted too, instead of being set
      from `warmup` measured rows. By default it is for state-space models.
    - `mesh`: a `jax.sharding.Mesh` to spread the starts over.

    `info.details` of a result has its `loss` (on `validation`, if given) and `loss_history`.
    """
    starts = _checked_starts(models)
    first, horizon = starts[0], check_horizon(horizon)
    data = data.aligned_to(first.channels)
    iterations = (100 if optimiser is None else 1000) if iterations is None else iterations
    if iterations < 1 or not weight_decay >= 0:
        raise InputError("iterations must be at least 1, and weight_decay at least 0")
    if isinstance(loss, str) and loss not in ("squared", "robust"):
        raise InputError(f"the loss is 'squared', 'robust' or a function, not {loss!r}")
    weights = _sample_weights(sample_weights, data)
    if isinstance(validation, int | float):
        data, validation = data.split(1 - validation)
        weights = weights and [w[: len(r.y)] for w, r in zip(weights, data.records, strict=True)]
    is_state_space = isinstance(first.cell, StateSpace)
    job = _Job(
        first,
        data,
        horizon,
        resolve_warmup(starts, warmup),
        is_state_space if estimate_states is None else estimate_states,
        np.concatenate(weights) if weights else None,
        _output_weights(output_weights, first, data),
        weight_decay,
        loss,
        mesh,
    )
    held_out = validation and validation.aligned_to(first.channels)
    runs = [_Run(start, Observer(start, data)) for start in starts]
    if optimiser is None:
        rounds = _levenberg_rounds(job, runs, iterations)
    else:
        rounds = _descent_rounds(job, runs, optimiser, iterations)

    def check() -> None:
        for run in runs:
            steps = 5 if horizon == "free" else 0
            run.offer(run.observer.attach(run.latest, run.moments, steps), job, held_out)

    for done, ends_stage in rounds:
        progress("training", done, iterations)
        if held_out or ends_stage:
            check()
        if held_out and all(run.waited >= patience for run in runs):
            break
    progress("training", iterations, iterations)
    return [run.result(job, held_out) for run in runs]


@dataclass
class _Job:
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

    def problem(self, horizon: Horizon, chunk: int | None) -> tuple[Objective, levenberg.Cost]:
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
        return objective, levenberg.Cost(self.output_weights, self.weight_decay * objective.decayed)

    def errors(self, model: Model, data: Data) -> Float[np.ndarray, "rows outputs"]:
        """Scaled errors as a user would get them. NaN is unscored, and a diverged run infinite."""
        runs = run_records(model, data, self.horizon, self.warmup)
        parts = [
            np.where(run.predicted[:, None], np.nan_to_num(run.y, nan=np.inf) - record.y, np.nan)
            for run, record in zip(runs, data.records, strict=True)
        ]
        return np.concatenate(parts) / model.scaling.y_scale

    def rescale(self, model: Model) -> None:
        """Bend the robust loss where this model's errors stop being usual."""
        usual = 1.4826 * np.nanmedian(np.abs(self.errors(model, self.data)), axis=0)
        self.loss = SoftSquare(np.clip(1.5 * usual, 1e-9, 1e9))

    @np.errstate(all="ignore")
    def value(self, model: Model, held_out: Data | None) -> float:
        errors = self.errors(model, held_out or self.data)
        weights = ~np.isnan(errors) * 1.0
        if not held_out and self.sample_weights is not None:
            weights *= self.sample_weights[:, None]
        with working_precision():
            losses = np.asarray(self.loss(np.where(weights > 0, errors, 0)))
        value = self.output_weights @ ((weights * losses).sum(axis=0) / weights.sum(axis=0))
        if not held_out and self.weight_decay:
            pairs = zip(*map(jax.tree.leaves, (model.cell.decayed(), model.cell)), strict=True)
            value += self.weight_decay * sum(np.sum(m * leaf**2) for m, leaf in pairs if np.any(m))
        return float(np.nan_to_num(value, nan=np.inf, posinf=np.inf))


@dataclass
class _Run:
    """One start: where training has got to, and the best model that it has passed."""

    start: Model
    observer: Observer
    moments: Any = None
    waited: int = 0
    history: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.latest = self.best = self.start
        self._judged: tuple[Any, float] = (None, np.inf)

    def least(self, job: _Job, held_out: Data | None) -> float:
        if self._judged[0] is not job.loss:
            self._judged = job.loss, job.value(self.best, held_out)
        return self._judged[1]

    def offer(self, model: Model, job: _Job, held_out: Data | None) -> None:
        value = job.value(model, held_out)
        self.waited += 1
        if value < self.least(job, held_out):
            self.best, self._judged, self.waited = model, (job.loss, value), 0

    def result(self, job: _Job, held_out: Data | None) -> Model:
        # What an earlier fit reported describes other parameters.
        details = {"loss": self.least(job, held_out), "loss_history": self.history}
        model = self.best.trimmed().with_info(
            warmup=job.warmup, details=details, errors={}, notes=()
        )
        if details["loss"] == np.inf:
            raise InputError("the model diverges on these records, and training did not cure it")
        return model.with_info(errors=held_out_errors(model, held_out)) if held_out else model


def _levenberg_rounds(job: _Job, runs: list[_Run], iterations: int) -> Iterator[tuple[int, bool]]:
    """Update the runs step by step, yielding the steps done and whether a stage has ended."""

    def begin(horizon: Horizon, chunk: int | None) -> tuple[Any, ...]:
        objective, cost = job.problem(horizon, chunk)
        points = levenberg.settle_states(objective, cost, [objective.point(r.latest) for r in runs])
        return objective, cost, levenberg.begin(objective, cost, points)

    def stage(horizon: Horizon, chunk: int | None, until: int) -> Iterator[tuple[int, bool]]:
        nonlocal done
        objective, cost, attempts = begin(horizon, chunk)
        while done < until and any(attempt.active for attempt in attempts):
            if job.robust and done % _ROBUST_PERIOD == 0:
                job.rescale(runs[np.argmin([attempt.value for attempt in attempts])].latest)
                objective.loss = job.loss
                attempts = levenberg.begin(objective, cost, [each.point for each in attempts])
            levenberg.step(objective, cost, attempts)
            done += 1
            for run, attempt in zip(runs, attempts, strict=True):
                run.latest, run.moments = objective.model(attempt.point), attempt.sums.moments
                run.history.append(attempt.value)
            yield done, done == until or not any(attempt.active for attempt in attempts)

    done, longest = 0, max(len(record.y) for record in job.data.records)
    chunk = max(_CHUNK_ROWS, len(job.data) // _MOST_CHUNKS)
    if job.horizon != "free":
        yield from stage(job.horizon, chunk if longest > 8 * chunk else None, iterations)
        return
    if longest > 2 * chunk:
        yield from stage("free", chunk, int(iterations * (1 - _WHOLE_SHARE)))
    # A start that diverges has no gradient, but shorter runs of it have.
    for horizon, rows in (("free", max(64, chunk // 16)), (1, None)):
        if all(attempt.active for attempt in begin("free", None)[2]):
            break
        yield from stage(horizon, rows, done + _RESCUE_STEPS)
    yield from stage("free", None, max(iterations, done + 1))


def _descent_rounds(
    job: _Job, runs: list[_Run], optimiser: Any, iterations: int
) -> Iterator[tuple[int, bool]]:
    if job.robust:
        job.rescale(job.model)
    objective, cost = job.problem(job.horizon, None)
    points: list[Point] = [objective.point(run.latest) for run in runs]
    for best, values in descend(objective, cost, points, optimiser, iterations):
        for run, point, own in zip(runs, best, values, strict=True):
            run.latest = objective.model(point)
            run.history += own.tolist()
            if run.observer.objective:
                run.moments = objective.sums([point])[0].moments
        yield len(runs[0].history), len(runs[0].history) == iterations


def _checked_starts(models: Sequence[Any]) -> list[Model]:
    starts = [as_model(model) for model in models]
    singles = [start for start in starts if isinstance(start, Model)]
    if not singles or len(singles) < len(starts):
        raise InputError("train takes single models; train an ensemble's members one by one")

    def fixed_part(model: Model) -> tuple[Any, list[np.ndarray]]:
        numerics = model.numerics()
        masks = jax.tree.leaves(numerics.cell.trainable())
        pairs = zip(masks, jax.tree.leaves(numerics.cell), strict=True)
        parts = [np.shape(leaf) if np.any(mask) else leaf for mask, leaf in pairs]
        return jax.tree.structure(numerics), parts + jax.tree.leaves(
            (model.regressors, model.scaling)
        )

    (structure, parts), *others = map(fixed_part, singles)
    if any(s != structure or not all(map(np.array_equal, p, parts)) for s, p in others):
        raise InputError("starts that train at once must differ only in their trainable values")
    return singles


def _sample_weights(given: Any, data: Data) -> list[np.ndarray] | None:
    if given is None:
        return None
    parts = as_records(given, "sample_weights")
    if [part.shape for part in parts] != [(len(record.y), 1) for record in data.records]:
        raise InputError("sample_weights needs one weight for each sample of each record")
    if not all((part >= 0).all() for part in parts):
        raise InputError("sample_weights must be numbers from 0 up")
    return [part[:, 0] for part in parts]


def _output_weights(given: Any, model: Model, data: Data) -> Float[np.ndarray, " outputs"]:
    count = len(model.outputs)
    weights = np.ones(count) if given is None else np.array(given, float)
    if weights.shape != (count,) or not (weights >= 0).all() or not 0 < weights.sum() < np.inf:
        raise InputError(f"output_weights needs {count} numbers from 0 up, not all zero")
    return weights / weights.sum() * (model.scaling.y_scale / Scaling.of(data).y_scale) ** 2
