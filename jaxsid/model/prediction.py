"""Predictions for whole records, and simulation from a given history."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxsid.core import limits
from jaxsid.core.errors import DivergenceWarning, InputError
from jaxsid.core.precision import array_module, cast, traced
from jaxsid.model.base import AbstractModel, signal_table
from jaxsid.model.ensemble import as_model, combined, weighted_members
from jaxsid.model.rollout import Horizon, check_horizon, run_blocks
from jaxsid.records.data import Data, Record, with_channels
from jaxsid.records.times import as_times

_LONGEST_HISTORY = 8192


class Stretch(NamedTuple):
    """Rows `first` to `begin` of a record set the state; rows `begin` to `end` are predicted."""

    first: int
    begin: int
    end: int


class Divergence(NamedTuple):
    """Where a run first left the finite numbers. Both count from 0."""

    record: int
    sample: int

    def __str__(self) -> str:
        return f"diverged at sample {self.sample} of record {self.record} (both from 0)"


class Run(NamedTuple):
    """A record's predictions, and which of its rows they are predictions for."""

    y: Float[Any, "time outputs"]
    predicted: Bool[np.ndarray, " time"]


def predict(model: Any, data: Data, horizon: Horizon = "free", warmup: int | None = None) -> Any:
    """Predictions shaped like `data.y`, row t beside y(t), in the user's units.

    At horizon k, row t uses measured outputs up to t - k; free run uses none after the first
    `warmup` rows. Those rows set the state and repeat the measurements. After a missing input
    the model starts afresh, with another warm-up. Columns are the model's outputs, in the order
    that `data` has them. A diverged run gives a `DivergenceWarning` that says where.
    """
    model = as_model(model)
    aligned = with_channels(data, model.channels)
    runs = run_records(model, aligned, horizon, resolve_warmup([model], warmup))
    warn_of_divergence(runs)
    return as_given([run.y for run in runs], aligned, data)


def simulate(model: Any, u: Any, history: Any = None, time: Any = None) -> Any:
    """The free-run response to `u`, continuing where `history` ends.

    `history` is a `Data` of one record, or "zeros" for all past samples at zero. For a model
    without inputs, `u` is the number of samples. The result is `(T,)` for one output unless `u`
    is a table, and else `(T, outputs)`.

    For a continuous-time model, `time` has the instants of those samples, counted from the
    history's last. By default they follow at the history's sample time, or else the model's.
    """
    model = as_model(model)
    u, flat = input_table(model, u)
    if len(u) == 0:
        raise InputError("there are no samples to simulate")
    if array_module(u) is np and not np.isfinite(u).all():
        raise InputError(f"u is missing or infinite at sample {np.argwhere(~np.isfinite(u))[0, 0]}")
    past = past_of(model, history)
    if time is not None or past.u.shape[1] > u.shape[1]:
        past, u = _with_time_steps(model, history, past, u, time)
    xp = array_module(u, past)
    unmeasured = np.full((len(u), len(model.outputs)), np.nan)
    record = Record(xp.concatenate([past.u, u]), xp.concatenate([past.y, unmeasured]))
    y = _run_stretch(model, record, Stretch(0, len(past.y), len(record.y)), "free")
    warn_of_divergence([Run(y, np.ones(len(y), bool))])
    return y[:, 0] if flat and len(model.outputs) == 1 else y


def input_table(model: AbstractModel, u: Any) -> tuple[Float[Any, "time inputs"], bool]:
    """What `simulate` takes, as a table in the model's order, and whether it was no table."""
    if isinstance(u, int | np.integer) and not model.inputs and u >= 0:
        limits.check_size(f"a run of {u:,} samples", int(u), 4 * len(model.outputs))
        u, flat = np.empty((u, 0)), True
    else:
        if model.channels.named and hasattr(u, "columns"):
            u = Data(u=u, y=np.zeros(np.shape(u)[0]), outputs=["\0"]).select(model.inputs).u
        flat = np.ndim(u) == 1
    return signal_table(u, len(model.inputs), "u"), flat


def as_given(parts: Sequence[Any], aligned: Data, given: Data) -> Any:
    """A table per record of `aligned`'s outputs, in the form and column order of `given.y`."""
    order = np.argsort([given.outputs.index(name) for name in aligned.outputs])
    return aligned.like_y([part[:, order] for part in parts])


def resolve_warmup(models: Sequence[AbstractModel], warmup: int | None) -> int:
    """The warm-up that these models share."""
    if warmup is None:
        return max(model.warmup for model in models)
    if not isinstance(warmup, int | np.integer):
        raise InputError(f"the warm-up is a whole number of samples, not {warmup!r}")
    for model in models:
        model.check_history(warmup)
    return int(warmup)


def stretches(
    record: Record, warmup: int, history: int, needs_outputs: bool = True
) -> list[Stretch]:
    """The parts of a record that can be run: unbroken inputs, and a start for every output."""
    if array_module(record) is not np:
        return [Stretch(0, warmup, len(record.y))] if len(record.y) > warmup else []
    complete = np.concatenate([[False], ~np.isnan(record.u).any(axis=1), [False]])
    found = []
    for first, end in np.flatnonzero(complete[1:] != complete[:-1]).reshape(-1, 2).tolist():
        begin = first + warmup
        if needs_outputs and history and np.isnan(record.y[first]).any():
            present = ~np.isnan(record.y[first:end])
            if not present.any(axis=0).all():
                continue
            first += int(present.argmax(axis=0).max())
            begin = max(begin, first + history)
        if begin < end:
            found.append(Stretch(first, begin, end))
    return found


def stretches_of(model: AbstractModel, record: Record, warmup: int) -> list[Stretch]:
    """The parts of a record that this model predicts."""
    return stretches(record, warmup, model.history, feeds_back(model))


def feeds_back(model: AbstractModel) -> bool:
    """Whether the model needs measured outputs to start."""
    return _has_disturbance(model) or any(
        member.y_reach or member.cell.hidden_size for member, _ in weighted_members(model)
    )


def run_records(model: AbstractModel, data: Data, horizon: Horizon, warmup: int) -> list[Run]:
    """One run per record of data that already have the model's channels."""
    horizon = check_horizon(horizon)
    runs = []
    for record in data.records:
        parts, predicted, done = [], np.zeros(len(record.y), bool), 0
        for stretch in stretches_of(model, record, warmup):
            parts += [record.y[done : stretch.begin], _run_stretch(model, record, stretch, horizon)]
            predicted[stretch.begin : stretch.end], done = True, stretch.end
        parts.append(record.y[done:])
        xp = array_module(parts)
        runs.append(Run(xp.concatenate(parts if xp is np else cast(parts)), predicted))
    if not any(run.predicted.any() for run in runs):
        raise InputError(
            f"nothing is left to predict after a warm-up of {warmup} samples: the model needs "
            "that many rows with inputs and measured outputs, and then at least one more"
        )
    return runs


@np.errstate(over="ignore")
def record_errors(
    model: AbstractModel, data: Data, horizon: Horizon, warmup: int
) -> Float[np.ndarray, "rows outputs"]:
    """Predicted minus measured, records end to end. NaN is unscored, and infinity diverged."""
    runs = run_records(model, data, horizon, warmup)
    xp = array_module(runs, data)
    y, measured = (xp.vstack([each.y for each in parts]) for parts in (runs, data.records))
    predicted = np.concatenate([run.predicted for run in runs])
    return xp.where(predicted[:, None], xp.where(xp.isfinite(y), y, np.inf) - measured, np.nan)


def first_divergence(runs: Sequence[Run]) -> Divergence | None:
    for index, run in enumerate(runs):
        lost = run.predicted & ~np.isfinite(run.y).all(axis=1)
        if lost.any():
            return Divergence(index, int(lost.argmax()))
    return None


def warn_of_divergence(runs: Sequence[Run]) -> None:
    if not traced(runs) and (where := first_divergence(runs)):
        warnings.warn(f"the run {where}", DivergenceWarning, stacklevel=3)


def member_blocks(
    model: AbstractModel, record: Record, stretch: Stretch, horizon: Horizon, every: bool = False
) -> Iterator[Float[Any, "members rows horizons outputs"]]:
    """Members feed back their own outputs, so they run apart and share compiled programs."""
    u, y = (signal[stretch.first : stretch.end] for signal in record)
    warmup = stretch.begin - stretch.first
    runs = [run_blocks(m, u, y, warmup, horizon, every) for m, _ in weighted_members(model)]
    return (array_module(blocks).stack(blocks) for blocks in zip(*runs, strict=True))


def _run_stretch(model: AbstractModel, record: Record, stretch: Stretch, horizon: Horizon) -> Any:
    blocks = [combined(model, each) for each in member_blocks(model, record, stretch, horizon)]
    return array_module(blocks).concatenate(blocks)[:, 0]


def _with_time_steps(
    model: AbstractModel, history: Any, past: Record, u: Any, time: Any
) -> tuple[Record, Any]:
    """The history and the inputs, each with the time to the next sample as a last column."""
    if not model.continuous:
        raise InputError(
            f"a model of family {model.family} runs at its sample time, so it takes no time"
        )
    xp = array_module(past, u, time)
    usual = getattr(history, "sample_time", None) or model.sample_time or 1.0
    time = usual * np.arange(1, len(u) + 1) if time is None else as_times(time, [len(u)])[0]
    if array_module(time) is np and time[0] <= 0:
        raise InputError("time counts from the history's last sample, so it must begin above 0")
    count = u.shape[1]
    before = past.u[:-1, count] if past.u.shape[1] > count else np.full(len(past.u) - 1, usual)
    past = past._replace(u=xp.column_stack([past.u[:, :count], xp.append(before, time[0])]))
    return past, xp.column_stack([u, xp.append(xp.diff(time), usual)])


def _has_disturbance(model: AbstractModel) -> bool:
    return any(member.disturbance is not None for member, _ in weighted_members(model))


def past_of(model: AbstractModel, history: Any) -> Record:
    if isinstance(history, str) and history == "zeros":
        return Record(*(np.zeros((model.warmup, len(c))) for c in (model.inputs, model.outputs)))
    if not isinstance(history, Data):
        raise InputError("simulate needs a start: history=Data(u=..., y=...) or history='zeros'")
    if len(history.records) > 1:
        raise InputError(f"the history must be one record, not {len(history.records)}")
    record = history.aligned_to(model.channels).records[0]
    # Every new length would compile again, and older samples help only to tell a drift from a
    # slow transient.
    rows = model.warmup
    while _has_disturbance(model) and 4 * rows <= min(len(record.y), _LONGEST_HISTORY):
        if array_module(record) is np and np.isnan(record.u[-4 * rows :]).any():
            break
        rows *= 4
    past = Record(*(signal[max(len(signal) - rows, 0) :] for signal in record))
    model.check_history(len(past.y))
    checkable = array_module(past) is np and len(past.y) > 0
    if checkable and (np.isnan(past.u).any() or np.isnan(past.y).all(axis=0).any()):
        raise InputError(f"the last {len(past.y)} samples of the history have missing values")
    return past
