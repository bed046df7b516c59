"""Prediction intervals from a model's held-out errors."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtri

from jaxsid.analysis.arguments import check_level
from jaxsid.analysis.validity import MARGIN
from jaxsid.core.errors import InputError
from jaxsid.model.base import AbstractModel
from jaxsid.model.ensemble import as_model, weighted_members
from jaxsid.model.held_out import HORIZONS, blocks_with_spread, mean_and_spread
from jaxsid.model.prediction import (
    Run,
    as_given,
    input_table,
    past_of,
    resolve_warmup,
    simulate,
    stretches_of,
    warn_of_divergence,
)
from jaxsid.model.rollout import Horizon, check_horizon
from jaxsid.records.data import Data, with_channels

# The distance to a range is only the least by which a plant has shifted.
_SHIFT_MARGIN = 1.5


class Interval(NamedTuple):
    """Predictions, and the bounds within which measurements are expected. All have one shape."""

    y: Any
    lower: Any
    upper: Any


def predict_interval(
    model: Any,
    data: Data,
    level: float = 0.9,
    horizon: Horizon = "free",
    warmup: int | None = None,
) -> Interval:
    """What `predict` gives, with bounds that hold each measurement with probability `level`.

    Each row takes the errors of the horizon that it really has: shorter early in a run, longer
    after missing outputs. Warm-up rows repeat the measurements, with bounds of no width.
    """
    model = _calibrated(model, level)
    aligned, horizon = with_channels(data, model.channels), check_horizon(horizon)
    warmup = resolve_warmup([model], warmup)
    intervals, runs = [], []
    for record in aligned.records:
        interval, predicted = np.array([record.y] * 3), np.zeros(len(record.y), bool)
        for stretch in stretches_of(model, record, warmup):
            rows = slice(stretch.begin, stretch.end)
            blocks = list(blocks_with_spread(model, record, stretch, horizon))
            y, spread = np.concatenate(blocks, axis=1)[:, :, 0]
            ages, excess = _ages(record.y[rows], horizon), _excess(model, record.u)[rows]
            past = record.y[stretch.first : stretch.begin]
            unknown = _extrapolation(model, y, excess) + _displacement(model, past)
            interval[:, rows] = _around(model, y, spread, unknown, ages, level)
            predicted[rows] = True
        intervals.append(interval)
        runs.append(Run(interval[0], predicted))
    if not any(run.predicted.any() for run in runs):
        raise InputError(f"nothing is left to predict after a warm-up of {warmup} samples")
    warn_of_divergence(runs)
    return Interval(*(as_given(parts, aligned, data) for parts in zip(*intervals, strict=True)))


def simulate_interval(
    model: Any, u: Any, history: Any = None, level: float = 0.9, time: Any = None
) -> Interval:
    """What `simulate` gives, with bounds that hold each measurement with probability `level`."""
    model = _calibrated(model, level)
    members = [member.with_info(warmup=model.warmup) for member, _ in weighted_members(model)]
    runs = np.array([simulate(member, u, history, time) for member in members], float)
    y, spread = mean_and_spread(model, runs.reshape(*runs.shape[:2], -1))
    unknown = _extrapolation(model, y, _excess(model, input_table(model, u)[0]))
    unknown = unknown + _displacement(model, past_of(model, history).y)
    interval = _around(model, y, spread, unknown, _ages(y, "free"), level)
    return Interval(*interval.reshape(3, *runs.shape[1:]))


def _calibrated(model: Any, level: float) -> AbstractModel:
    model = as_model(model)
    check_level(level)
    if not model.info.errors:
        raise InputError(
            "this model has no held-out errors to make intervals from; get them with "
            "jaxsid.calibrate(model, data), on data that the model was not fitted to"
        )
    return model


def _ages(
    y: Float[np.ndarray, "time outputs"], horizon: Horizon
) -> Int[np.ndarray, "time outputs"]:
    """How many samples back lies the newest measurement that each prediction has used."""
    rows = np.arange(len(y))[:, None]
    used = np.full(y.shape, -1)
    if horizon != "free":
        used[horizon:] = np.maximum.accumulate(np.where(np.isnan(y), -1, rows))[:-horizon]
    return rows - used


@np.errstate(all="ignore")
def _excess(
    model: AbstractModel, u: Float[np.ndarray, "time inputs"]
) -> Float[np.ndarray, "time 1"]:
    """How far past their training ranges the inputs are or lately were, in widths of those."""
    if not model.info.ranges:
        return np.zeros((len(u), 1))
    u = u[:, : len(model.inputs)]
    low, high = np.array(model.info.ranges)[: u.shape[1]].T
    beyond = np.fmax.reduce(np.maximum(low - u, u - high) / (high - low), axis=1, initial=0)
    fading = np.arange(len(u)) / max(model.warmup, HORIZONS)
    peaks = np.maximum.accumulate(np.log(np.clip(beyond - MARGIN, 0, 1e100)) + fading)
    return np.exp(peaks - fading)[:, None]


def _extrapolation(model: AbstractModel, y: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """Out there the plant may level off or carry on, whatever the model does. The bound grows as a
    square at first, as a series' remainder does, and spans both from half a width on.
    """
    if not excess.any():
        return np.zeros_like(y)
    low, high = np.array(model.info.ranges)[len(model.inputs) :].T
    overshoot = np.maximum(np.maximum(low - y, y - high), 0)
    return np.minimum(2 * excess, 1) * (overshoot + 2 * excess * (high - low))


def _displacement(model: AbstractModel, past: Float[np.ndarray, "time outputs"]) -> Any:
    """How far outside their training ranges the outputs start. Its cause, such as a colder day,
    may last or fade, and the records could not show which.
    """
    if not model.info.ranges or not len(past):
        return 0.0
    low, high = np.array(model.info.ranges)[len(model.inputs) :].T
    beyond = np.fmin.reduce(np.maximum(low - past, past - high), axis=0)
    return np.where(beyond > MARGIN * (high - low), _SHIFT_MARGIN * beyond, 0)


@np.errstate(all="ignore")
def _around(
    model: AbstractModel,
    y: np.ndarray,
    spread: np.ndarray,
    unknown: np.ndarray,
    ages: np.ndarray,
    level: float,
) -> Float[np.ndarray, "3 time outputs"]:
    errors = model.info.errors
    # Quantiles over those of a normal change slowly with the level, so they interpolate well.
    knots, normal = ndtri((1 + np.array(errors["levels"])) / 2), ndtri((1 + level) / 2)
    widths = np.empty_like(y)
    aged = np.maximum(ages / errors.get("usual_age", np.inf), 1) ** np.array(
        errors.get("growth", 0)
    )
    for output, table in enumerate(np.array(errors["half_widths"], float)):
        at_level = np.array([normal * np.interp(normal, knots, row / knots) for row in table])
        scale = _at_ages(np.array(errors["scales"][output], float), ages[:, output])
        widening = np.hypot(1, np.where(scale > 0, spread[:, output] / scale, 0))
        usual = _at_ages(at_level, ages[:, output])
        # A short horizon gives an unknown response less time to show, as it does the known errors.
        shown = np.fmin(usual / at_level[-1], 1)
        widths[:, output] = usual * widening * aged[:, output] + shown * unknown[:, output]
    known = np.isfinite(widths) & np.isfinite(y)
    return np.array([y, np.where(known, y - widths, -np.inf), np.where(known, y + widths, np.inf)])


def _at_ages(
    sizes: Float[np.ndarray, " horizons"], ages: Int[np.ndarray, " time"]
) -> Float[np.ndarray, " time"]:
    """Sizes for horizons 1 to k and then free run, looked up at any horizon."""
    last, (longest, free) = len(sizes) - 1, sizes[-2:]
    # Past the table, the variance settles to that of free run as a first-order system's does.
    remaining = 1 - (longest / free) ** 2 if longest < free else 0.0
    settling = free * np.sqrt(1 - remaining ** (ages / last))
    return np.where(ages <= last, sizes[np.minimum(ages, last) - 1], settling)
