"""Which trained starts fell short, and which to keep when no records were held out to say."""

from collections.abc import Sequence

import numpy as np

from jaxsid.model.prediction import record_errors, run_records
from jaxsid.model.rollout import Horizon
from jaxsid.model.single import Model
from jaxsid.records.data import Data, Record
from jaxsid.records.excerpts import at_most
from jaxsid.records.gaps import interpolated

# Errors are correlated in time, so the loss's standard error comes from this many blocks of rows.
_BLOCKS = 20
# It takes three to outvote one.
_QUORUM = 3
_ROWS = 2048
# A start has stalled at this many times the least loss. It was cut short if the last fifth of its
# steps lowered the loss by the second factor.
_STALLED, _FALLING = 30.0, 4.0


def with_signs_of_stalling(trained: Sequence[Model], iterations: int) -> list[Model]:
    """Each with a note if it fell short. Seen alone, a false minimum looks like a noise floor."""
    least = min(model.info.details["loss"] for model in trained)

    def notes(loss: float, loss_history: Sequence[float]) -> tuple[str, ...]:
        late = loss_history[-max(iterations // 5, 1) :] if len(loss_history) >= iterations else []
        if late and late[0] > _FALLING * late[-1]:
            return ("The loss was still falling fast at the last step; give more iterations.",)
        if loss > _STALLED * least > 0:
            return (
                f"Training stalled at a loss of {loss:.2g}; another start reached {least:.2g}.",
            )
        return ()

    return [model.with_info(notes=notes(**model.info.details)) for model in trained]


@np.errstate(all="ignore")
def most_typical(trained: Sequence[Model], data: Data, horizon: Horizon) -> Model:
    """Of the models within two standard errors of the least loss, that nearest to their median.

    Such models differ where the records say nothing, and the least loss has merely bent furthest
    to the noise. Each errs there in its own way, so their median on new inputs is a better guess.
    """
    ranked = sorted(trained, key=lambda model: model.info.details["loss"])
    if len(ranked) < _QUORUM or not data.inputs:
        return ranked[0]
    limit = ranked[0].info.details["loss"] * (1 + 2 * _relative_error(ranked[0], data, horizon))
    tied = [model for model in ranked if model.info.details["loss"] <= limit]
    if len(tied) < _QUORUM:
        return ranked[0]
    runs = _other_inputs(data, ranked[0].warmup)
    responses = np.array([_response(model, runs) for model in tied]) / ranked[0].scaling.y_scale
    distances = abs(responses - np.median(responses, axis=0)).mean(axis=(1, 2))
    return tied[int(np.nan_to_num(distances, nan=np.inf).argmin())]


def _relative_error(model: Model, data: Data, horizon: Horizon) -> float:
    """The standard error of the mean squared error, as a part of it."""
    errors = record_errors(model, data, horizon, model.warmup) / model.scaling.y_scale
    squares = np.nansum(errors**2, axis=1)[~np.isnan(errors).all(axis=1)]
    blocks = np.array([part.mean() for part in np.array_split(squares, min(_BLOCKS, len(squares)))])
    return float(blocks.std() / blocks.mean() / len(blocks) ** 0.5)


def _other_inputs(data: Data, warmup: int) -> Data:
    """The longest record's inputs backwards, mirrored, hurried and slowed, after its warm-up."""
    longest = max(interpolated(data).records, key=lambda record: len(record.y))
    u, y = at_most(data.with_records([longest]), _ROWS + warmup, pieces=1).records[0]
    rows, unseen = np.arange(len(u) - warmup), np.vstack([y[:warmup], np.nan * y[warmup:]])
    variants = u[::-1], u.min(axis=0) + u.max(axis=0) - u, u[::2], u.repeat(3, axis=0)
    inputs = (np.vstack([u[:warmup], each[rows % len(each)]]) for each in variants)
    return data.with_records([Record(each, unseen) for each in inputs])


def _response(model: Model, runs: Data) -> np.ndarray:
    y = np.vstack([run.y[run.predicted] for run in run_records(model, runs, "free", model.warmup)])
    return np.where(np.isnan(y), np.inf, y)
