"""Moving-average noise terms by extended least squares: past errors serve as further inputs."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from jaxsid.model.prediction import run_records
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.records.data import Data, Record
from jaxsid.records.lags import Regressors, Taps

Errors = Sequence[Float[np.ndarray, "time outputs"]]

_ROUNDS = 20
# Rounds end when the log of the loss moves by less than this.
_SETTLED = 1e-5


def extended_least_squares(
    model: Model, data: Data, refit: Callable[[Errors], Model], price: float
) -> Model:
    """Refit on the last model's one-step errors until the loss settles; return the best model.

    `price` is what a term costs, in N log(loss), when rounds differ in their number of terms.
    """
    best, least, last = model, np.inf, np.inf
    for _ in range(_ROUNDS):
        runs = run_records(model, data, 1, model.history)
        errors = [record.y - run.y for record, run in zip(data.records, runs, strict=True)]
        errors = [np.where(np.isnan(part), 0, part) for part in errors]
        loss = np.log(sum((part**2).sum(axis=0) for part in errors) + 1e-300).sum()
        cost = len(data) * loss + price * model.parameter_count
        if cost < least:
            best, least = model, cost
        if not np.isfinite(loss) or abs(loss - last) < _SETTLED:
            break
        model, last = refit(errors), loss
    return best


def with_error_inputs(
    data: Data, table: Regressors, errors: Errors, lags: int
) -> tuple[Data, Regressors]:
    """Errors appended to the inputs, and their lags to the table. Each reaches its own output."""
    outputs = len(data.outputs)
    records = [Record(np.hstack([u, e]), y) for (u, y), e in zip(data.records, errors, strict=True)]
    channels = replace(data.channels, inputs=data.inputs + data.outputs)
    own = np.repeat(np.arange(outputs), lags)
    taps = Taps(
        np.concatenate([table.u.lag, np.tile(np.arange(1, lags + 1), outputs)]),
        np.concatenate([table.u.channel, len(data.inputs) + own]),
    )
    reaches = np.hstack([table.allowed(outputs), own[None, :] == np.arange(outputs)[:, None]])
    return data.with_records(records, channels), Regressors(table.y, taps, reaches)


def with_error_scales(scaling: Scaling) -> Scaling:
    """The scaling of `with_error_inputs`: errors are in their outputs' scale, with no offset."""
    return scaling._replace(
        u_offset=np.concatenate([scaling.u_offset, np.zeros_like(scaling.y_offset)]),
        u_scale=np.concatenate([scaling.u_scale, scaling.y_scale]),
    )
