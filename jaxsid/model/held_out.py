"""The sizes of a model's errors on samples it was not fitted to, from which intervals are made."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsid.core.errors import InputError
from jaxsid.model.base import AbstractModel
from jaxsid.model.ensemble import as_model, leashed, weighted_members
from jaxsid.model.prediction import Stretch, member_blocks, resolve_warmup, stretches_of
from jaxsid.model.rollout import Horizon
from jaxsid.records.data import Data, Record, with_channels

LEVELS = (0.5, 0.68, 0.8, 0.9, 0.95, 0.99, 0.999)
HORIZONS = 32
# One length of piece keeps all k-step runs in the rollout's smallest program.
_PIECE_ROWS, _FREE_RUN_ROWS = 1024, 16384
# The growth of errors is read at these shares of a run.
_GROWTH_LAGS = np.geomspace(1 / 16, 1 / 2, 9)
_FIT_PIECES, _CALIBRATION_PIECES = 4, 32


class _Piece(NamedTuple):
    model: AbstractModel
    record: Record
    stretch: Stretch


def held_out_errors(model: Any, data: Data, warmup: int | None = None) -> dict[str, Any]:
    """The table for `info.errors`, from a bounded sample of data that the model has not seen.

    `half_widths[output][horizon][level]` bounds the error with the probabilities in `levels`, at
    horizons 1 to 32 and, last, in free run. `scales[output][horizon]` is the spread of an
    ensemble's members that widens a bound by √2. None marks a horizon that diverged. Past the
    `usual_age` of the runs, errors grow as the age to the power `growth[output]`. The table is
    empty if the data leave nothing to predict.
    """
    return pooled_errors([(model, data)], warmup)


def pooled_errors(
    folds: Sequence[tuple[Any, Data]], warmup: int | None = None, pieces: int = _FIT_PIECES
) -> dict[str, Any]:
    """`held_out_errors` over several pairs of a model and its own held-out data."""
    whole, cut = [], []
    for given, data in folds:
        model = as_model(given)
        lead = resolve_warmup([model], warmup)
        for record in with_channels(data, model.channels).records:
            for stretch in stretches_of(model, record, lead):
                end = min(stretch.end, stretch.begin + _FREE_RUN_ROWS)
                whole.append(_Piece(model, record, stretch._replace(end=end)))
                cut += _cut(model, record, stretch, lead)
    if not whole:
        return {}
    stepped = _errors(_spread_evenly(cut, pieces * _PIECE_ROWS), HORIZONS)
    free = _errors(_spread_evenly(whole, pieces * _FREE_RUN_ROWS // 2), "free")
    table = error_table(np.concatenate(stepped, axis=1), np.concatenate(free, axis=1))
    runs = [errors[:, 0] for errors, _ in free]
    growth = [_growth([run[:, output] for run in runs]) for output in range(runs[0].shape[1])]
    # The geometric mean of the ages in a run.
    return table and table | {"growth": growth, "usual_age": max(map(len, runs)) / math.e}


def error_table(
    stepped: Float[np.ndarray, "2 rows horizons outputs"],
    free: Float[np.ndarray, "2 free_rows 1 outputs"],
) -> dict[str, Any]:
    """The table from errors and spreads at horizons 1, 2, ... and in free run."""
    outputs = range(free.shape[-1])
    tables = [_output_table(stepped[..., output], free[..., output]) for output in outputs]
    if any(np.isnan(table).any() for table in tables):
        return {}
    stored = np.where(np.isfinite(tables), tables, np.array(None))
    return {
        "levels": list(LEVELS),
        "half_widths": stored[..., 1:].tolist(),
        "scales": stored[..., 0].tolist(),
    }


def calibrate(model: Any, data: Data, warmup: int | None = None) -> AbstractModel:
    """A copy of the model that gives intervals, sized by its errors on `data`.

    Use records that the model was not fitted to: errors on training data are too small.
    """
    model = as_model(model)
    errors = pooled_errors([(model, data)], warmup, _CALIBRATION_PIECES)
    if not errors:
        raise InputError("calibration needs measured samples of every output after the warm-up")
    return model.with_info(errors=errors)


def blocks_with_spread(
    model: AbstractModel, record: Record, stretch: Stretch, horizon: Horizon, every: bool = False
) -> Iterator[Float[np.ndarray, "2 rows horizons outputs"]]:
    """By block: the predictions, and the spread of the members' predictions."""
    for predictions in member_blocks(model, record, stretch, horizon, every):
        yield mean_and_spread(model, np.asarray(predictions, float))


@np.errstate(all="ignore")
def mean_and_spread(
    model: AbstractModel, predictions: Float[np.ndarray, "members *rows outputs"]
) -> Float[np.ndarray, "2 *rows outputs"]:
    """The members' weighted mean, and their weighted standard deviation."""
    weights = np.array([weight for _, weight in weighted_members(model)])
    predictions = leashed(predictions, weights, getattr(model, "leash", None))
    shares = abs(weights) / np.maximum(abs(weights).sum(axis=0), np.finfo(float).tiny)
    over_members = functools.partial(np.einsum, "mo,m...o->...o")
    variance = over_members(shares, (predictions - over_members(shares, predictions)) ** 2)
    return np.array([over_members(weights, predictions), np.sqrt(variance)])


def _cut(model: AbstractModel, record: Record, stretch: Stretch, lead: int) -> list[_Piece]:
    """The stretch in pieces that each have their own warm-up."""
    parts = [
        Record(*(signal[begin - lead : min(begin + _PIECE_ROWS, stretch.end)] for signal in record))
        for begin in range(stretch.begin, stretch.end, _PIECE_ROWS)
    ]
    first = _Piece(model, record, stretch._replace(end=stretch.begin + len(parts[0].y) - lead))
    return [first] + [_Piece(model, p, s) for p in parts[1:] for s in stretches_of(model, p, lead)]


def _spread_evenly(pieces: Sequence[_Piece], rows: int) -> list[_Piece]:
    """Pieces from all over the data, of about `rows` rows in all."""
    # A short piece is padded, so it costs more than its length.
    length = max(np.mean([p.stretch.end - p.stretch.begin for p in pieces]), _PIECE_ROWS / 4)
    count = min(len(pieces), int(np.ceil(rows / length)))
    return [pieces[int((index + 0.5) * len(pieces) / count)] for index in range(count)]


def _errors(
    pieces: Sequence[_Piece], horizon: Horizon
) -> list[Float[np.ndarray, "2 rows horizons outputs"]]:
    """Errors and spreads. An error is NaN where a row says nothing about that horizon."""
    longest = max(piece.stretch.end - piece.stretch.begin for piece in pieces)
    parts = []
    for model, record, stretch in pieces:
        blocks = list(blocks_with_spread(model, record, stretch, horizon, horizon != "free"))
        predicted, spread = np.concatenate(blocks, axis=1)
        y = record.y[stretch.begin : stretch.end]
        rows = np.arange(len(y))[:, None]
        if horizon == "free":
            counts = (rows >= min(HORIZONS, longest // 2))[..., None]
        else:
            # A row is k steps ahead only if the sample k before it was measured, or set the state.
            origin = rows - np.arange(horizon)
            known = np.vstack([np.ones_like(y[:1], bool), ~np.isnan(y)])
            counts = (origin >= 0)[..., None] & known[np.maximum(origin, 0)]
        error = y[:, None] - np.where(np.isfinite(predicted), predicted, np.inf)
        parts.append(np.array([np.where(counts, error, np.nan), spread]))
    return parts


@np.errstate(all="ignore")
def _growth(runs: Sequence[Float[np.ndarray, " rows"]]) -> float:
    """The Hurst exponent: 0 for errors that have settled, 1/2 for a random walk, 1 for a ramp.

    It is half the slope, in logarithms, of the mean square change against the time that it took.
    """
    runs = [run[~np.isnan(run)] for run in runs]
    lags = np.unique((max(map(len, runs)) * _GROWTH_LAGS).astype(int))
    if len(lags := lags[lags > 0]) < 3:
        return 0.0
    changes = [np.concatenate([run[lag:] - run[:-lag] for run in runs]) for lag in lags]
    (spread, shared), _ = np.cov(np.log(lags), np.log([np.mean(each**2) for each in changes]))
    return float(np.clip(np.nan_to_num(shared / spread / 2), 0, 1))


def _output_table(
    stepped: Float[np.ndarray, "2 rows horizons"], free: Float[np.ndarray, "2 free_rows 1"]
) -> Float[np.ndarray, "horizons columns"]:
    """A row of `_bounds` per horizon. One without samples borrows from the next that has some."""
    table = np.array(
        [_bounds(*pair) for part in (stepped, free) for pair in part.transpose(2, 0, 1)]
    )
    filled = np.flatnonzero(~np.isnan(table[:, 0]))
    if len(filled) == 0:
        return table
    return table[filled[np.minimum(np.searchsorted(filled, range(len(table))), len(filled) - 1)]]


@np.errstate(all="ignore")
def _bounds(error: Float[np.ndarray, " rows"], spread: Float[np.ndarray, " rows"]) -> np.ndarray:
    """The scale of the spread, then a half-width for each level."""
    from scipy.special import ndtri, stdtrit

    present, levels = ~np.isnan(error), np.array(LEVELS)
    if not present.any():
        return np.full(1 + len(levels), np.nan)
    scale = np.sqrt(np.mean(error[present] ** 2 + spread[present] ** 2))
    if not np.isfinite(scale) or not error[present].any():
        return np.full(1 + len(levels), 0.0 if np.isfinite(scale) else np.inf)
    # Dividing out the widening here is what keeps the widened interval calibrated.
    scores = np.where(present, error / np.hypot(scale, spread), 0)
    independent = independent_samples(scores, int(present.sum()))
    # With few independent samples beyond a quantile, the record has not shown its tail. A normal
    # tail stands in, and Student's t allows for the error in its estimated size.
    normal, student = ndtri((1 + levels) / 2), stdtrit(independent, (1 + levels) / 2)
    trust = 1 - 1 / (1 + (independent * (1 - levels)) ** 2)
    seen = np.quantile(abs(scores[present]), levels) / normal
    size = trust * seen + (1 - trust) * np.sqrt(np.mean(scores[present] ** 2))
    return scale * np.concatenate([[1], np.maximum.accumulate(size * student)])


def independent_samples(series: Float[np.ndarray, " rows"], count: int) -> float:
    """How many independent samples would give the mean square as well as this series does."""
    power = abs(np.fft.rfft(series / abs(series).max(), 2 << len(series).bit_length())) ** 2
    # The squared autocorrelations of all lags sum to this; their sampling error doubles the sum.
    correlation = np.mean(power**2) / np.mean(power) ** 2
    return float(np.clip(2 * count / correlation, 1, count))
