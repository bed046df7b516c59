"""`train`: fit any cell at any horizon."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxsid.core import limits
from jaxsid.core.errors import InputError, check_count
from jaxsid.core.precision import array_module, cast, traced
from jaxsid.core.progress import Progress, silent
from jaxsid.diagnose.faults import check_values
from jaxsid.fit.training.choice import most_typical, with_signs_of_stalling
from jaxsid.fit.training.job import Job
from jaxsid.fit.training.schedule import Run, run_stages
from jaxsid.model.ensemble import as_model
from jaxsid.model.held_out import held_out_errors
from jaxsid.model.info import Info
from jaxsid.model.prediction import resolve_warmup
from jaxsid.model.rollout import Horizon, check_horizon
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.model.time_step import without_time_step
from jaxsid.records.arrays import as_records
from jaxsid.records.data import Data, with_channels
from jaxsid.records.fingerprint import joined
from jaxsid.solvers.arma import noises_named
from jaxsid.solvers.control import least
from jaxsid.solvers.imputation import imputed, is_sparse
from jaxsid.solvers.least_squares import check_mesh
from jaxsid.solvers.losses import Loss, squared
from jaxsid.solvers.observer import Observer


def train(model: Any, data: Data, horizon: Horizon = "free", **options: Any) -> Model:
    """The model trained on its error at `horizon`. The options are those of `train_each`.

    Of a list of starts, it gives the result of least loss on `validation`. Without that, of those
    that the training loss cannot tell apart, it gives the one that behaves most like the others.
    """
    starts = model if isinstance(model, list | tuple) else [model]
    trained = train_each(starts, data, horizon, **options)
    losses = [each.info.details["loss"] for each in trained]
    if options.get("validation") or traced(losses):
        return least(trained, losses)
    return most_typical(trained, with_channels(data, trained[0].channels), horizon)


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
    disturbance: str | None = None,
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
      from `warmup` measured rows. By default the cell says; state-space ones do.
    - `disturbance`: "auto", "none", "ar", "arma" or "integrating" goes on to fit that filter and
      the dynamics together, on the prediction error, and gives the parameters' covariance. It is
      "auto" for a start that has a disturbance.
    - `mesh`: a `jax.sharding.Mesh` to spread the starts over.

    `info.details` of a result has its `loss` (on `validation`, if given) and `loss_history`. A
    start that still diverges has an infinite loss; if all do, that is an error, unless traced.
    """
    starts = _checked_starts(models)
    disturbed = any(getattr(as_model(model), "disturbance", None) for model in models)
    disturbance = disturbance or ("auto" if disturbed else None)
    data = with_channels(data, starts[0].channels)
    # The time step is an input only for as long as training takes.
    timed = len(data.inputs) > len(starts[0].inputs)
    starts = [start.with_time_step() for start in starts] if timed else starts
    horizon = _checked_horizon(horizon, data)
    iterations = (100 if optimiser is None else 1000) if iterations is None else iterations
    _check_options(iterations, patience, weight_decay, loss, optimiser, mesh)
    weights = _sample_weights(sample_weights, data)
    # Weights and other losses are the user's own way round wild outputs.
    if loss == "squared" and weights is None:
        check_values(data)
    if is_traced := traced(starts, data, weights, weight_decay):
        starts, data = cast((starts, data))
    if disturbance is not None:
        given = optimiser, validation, sample_weights, output_weights
        _check_disturbance(disturbance, is_traced or loss != "squared", *given)
    data, weights, held_out = _hold_out(data, weights, validation)
    starts = [_described(start, data) for start in starts]
    first = starts[0]
    is_flexible = data.inputs and (first.y_reach or first.cell.like_sized)
    job = Job(
        starts,
        [Observer(start, data) for start in starts],
        data,
        imputed(data, strict=True) if is_flexible and not is_traced and is_sparse(data) else None,
        held_out and held_out.aligned_to(first.channels),
        horizon,
        resolve_warmup(starts, warmup),
        first.cell.estimates_state if estimate_states is None else estimate_states,
        array_module(weights).concatenate(weights) if weights else None,
        _output_weights(output_weights, first, data),
        weight_decay,
        loss if callable(loss) else squared if loss == "squared" else None,
        optimiser,
        min(iterations, 2**30),
        min(patience, 2**30),
        progress,
        mesh,
    )
    plain = optimiser is None and mesh is None and not callable(loss)
    physical = first.continuous and plain and job.estimated and not is_traced
    if physical and not disturbed:
        from jaxsid.fit.physical.training import fitted  # Few calls need to load it.

        results = starts = [fitted(start, job, output_weights) for start in starts]
    else:
        results = starts if disturbed else _trained(job)
    if disturbance is not None:
        from jaxsid.fit.training.disturbed import with_disturbance  # Few calls need to load it.

        # Free-run training finds dynamics that whitening hides, but may settle on the drift.
        results = [
            with_disturbance([start, *[trained] * (trained is not start)], job, disturbance)
            for start, trained in zip(starts, results, strict=True)
        ]
    progress("training", iterations, iterations)
    return list(map(without_time_step, results)) if timed else results


def _trained(job: Job) -> list[Model]:
    runs = run_stages(job)
    if not traced(runs) and all(run.loss == np.inf for run in runs):
        raise InputError("the model diverges on these records, and training did not cure it")
    results = [_result(job, start, run) for start, run in zip(job.starts, runs, strict=True)]
    return results if traced(runs) else with_signs_of_stalling(results, job.iterations)


def _check_disturbance(kind: Any, unusual: bool, *options: Any) -> None:
    noises_named(kind)
    if unusual or any(option is not None for option in options):
        raise InputError(
            "a disturbance is fitted by maximum likelihood, so it cannot be traced and takes no "
            "optimiser, loss, weights or validation; model.undisturbed() trains with those"
        )


def _result(job: Job, start: Model, run: Run) -> Model:
    # What an earlier fit reported describes other parameters.
    model = start.replaced(cell=run.best).with_info(warmup=job.warmup, errors={}, notes=())
    if traced(run):
        details = {"loss": run.loss, "loss_history": run.history[: job.iterations]}
        # A program cannot refuse, and an untrained start must not pass for a fit.
        arrays, others = eqx.partition(run.best, eqx.is_inexact_array)
        arrays = jax.tree.map(lambda leaf: jnp.where(run.loss < np.inf, leaf, np.nan), arrays)
        return model.replaced(cell=eqx.combine(arrays, others)).with_info(details=details)
    details = {"loss": float(run.loss), "loss_history": run.history.tolist()}
    model = model.trimmed().with_info(details=details)
    return model.with_info(errors=held_out_errors(model, job.held_out)) if job.held_out else model


def _described(model: Model, data: Data) -> Model:
    """The model with the names, units and sample time that it lacks, and ranges to hold `data`."""
    own, seen = model.channels, Info.of(data)
    names = own if own.named else data.channels
    pairs = zip(names.inputs + names.outputs, data.inputs + data.outputs, strict=True)
    units = {name: data.units[other] for name, other in pairs if other in data.units}
    sample_time = own.sample_time or data.sample_time
    channels = replace(names, units={**units, **own.units}, sample_time=sample_time)
    xp = array_module(model.info.ranges, seen.ranges)
    both = xp.hstack([xp.array(each) for each in (model.info.ranges, seen.ranges) if len(each)])
    ranges = xp.stack([both.min(axis=1), both.max(axis=1)], axis=1)
    ranges = tuple(map(tuple, ranges.tolist())) if xp is np else ranges
    known = joined(model.info.fingerprint, seen.fingerprint)
    return model.with_info(channels=channels, ranges=ranges, fingerprint=known)


def _check_options(
    iterations: Any, patience: Any, weight_decay: float, loss: Any, optimiser: Any, mesh: Any
) -> None:
    check_count(iterations, "iterations")
    check_count(patience, "patience")
    if array_module(weight_decay) is np and not 0 <= weight_decay < np.inf:
        raise InputError(f"weight_decay is a number from 0 up, not {weight_decay!r}")
    if not callable(loss) and loss not in ("squared", "robust"):
        raise InputError(f"the loss is 'squared', 'robust' or a function, not {loss!r}")
    if optimiser is not None and not hasattr(optimiser, "init"):
        raise InputError(f"the optimiser is an Optax one, as optax.adam(0.01), not {optimiser!r}")
    check_mesh(mesh)


def _checked_horizon(given: Any, data: Data) -> Horizon:
    horizon = check_horizon(given)
    if horizon == "free" or horizon >= max(len(record.y) for record in data.records):
        return "free"
    limits.check("horizons at once", horizon, "train in free run instead")
    return horizon


def _hold_out(
    data: Data, weights: list[np.ndarray] | None, validation: Any
) -> tuple[Data, list[np.ndarray] | None, Data | None]:
    """The records to train on, their sample weights, and the records to judge on."""
    if validation is None or isinstance(validation, Data):
        return data, weights, validation
    if not isinstance(validation, int | float) or not 0 <= validation < 1:
        raise InputError(f"validation is a Data or a fraction below 1, not {validation!r}")
    if validation == 0:
        return data, weights, None
    if weights:
        weights = [each[: round(len(each) * (1 - validation))] for each in weights]
    kept, held_out = data.split(1 - validation)
    return kept, weights, held_out


def _checked_starts(models: Sequence[Any]) -> list[Model]:
    given = [as_model(model) for model in models]
    starts = [each.undisturbed() for each in given]
    singles = [start for start in starts if isinstance(start, Model)]
    if not singles or len(singles) < len(starts):
        raise InputError("train takes single models; train an ensemble's members one by one")

    def fixed_part(model: Model) -> tuple[Any, list[Any]]:
        numerics = model.numerics()
        masks = jax.tree.leaves(numerics.cell.trainable())
        pairs = zip(masks, jax.tree.leaves(numerics.cell), strict=True)
        parts = [np.shape(leaf) if np.any(mask) else leaf for mask, leaf in pairs]
        parts += jax.tree.leaves((model.regressors, model.scaling))
        return jax.tree.structure(numerics), parts

    if len(singles) == 1 or array_module(singles) is not np:
        return singles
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
    if array_module(parts) is np and not all((part >= 0).all() for part in parts):
        raise InputError("sample_weights must be numbers from 0 up")
    return [part[:, 0] for part in parts]


def _output_weights(given: Any, model: Model, data: Data) -> Float[Any, " outputs"]:
    count = len(model.outputs)
    weights = np.ones(count) if given is None else np.array(given, float)
    if weights.shape != (count,) or not (weights >= 0).all() or not 0 < weights.sum() < np.inf:
        raise InputError(f"output_weights needs {count} numbers from 0 up, not all zero")
    return weights / weights.sum() * (model.scaling.y_scale / Scaling.of(data).y_scale) ** 2
