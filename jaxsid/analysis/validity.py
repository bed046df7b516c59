"""How far a model can be trusted: how many steps ahead, and over which values."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxsid.analysis.arguments import finite_number
from jaxsid.core import limits
from jaxsid.core.errors import InputError, check_count
from jaxsid.core.tables import Table
from jaxsid.model.base import AbstractModel
from jaxsid.model.ensemble import as_model, weighted_members
from jaxsid.model.held_out import blocks_with_spread
from jaxsid.model.prediction import stretches_of
from jaxsid.model.scores import score
from jaxsid.records.arrays import is_record_list
from jaxsid.records.data import Data, with_channels

MARGIN = 0.05


class Span(NamedTuple):
    """The middle and half the width of each channel's range."""

    middle: Float[np.ndarray, " channels"]
    half: Float[np.ndarray, " channels"]


def error_by_horizon(model: Any, data: Data, longest: int = 32, warmup: int | None = None) -> Table:
    """Each output's RMSE at horizons 1 to `longest` and in free run, as `score` gives them."""
    longest = check_count(longest, "longest")
    limits.check("horizons at once", longest)
    model = as_model(model)
    data = with_channels(data, model.channels)
    free = score(model, data, "free", warmup)
    squares = np.zeros((longest, len(model.outputs)))
    for record in data.records:
        for stretch in stretches_of(model, record, free.warmup):
            row = stretch.begin
            for predicted, _ in blocks_with_spread(model, record, stretch, longest, every=True):
                measured = record.y[row : row + len(predicted), None]
                with np.errstate(over="ignore"):
                    errors = np.where(np.isfinite(predicted), predicted, np.inf) - measured
                    squares += np.nansum(errors**2, axis=0)
                row += len(predicted)
    rows = [(k, *rmse) for k, rmse in enumerate(np.sqrt(squares / free.samples).tolist(), 1)]
    headings = ("horizon", *(f"RMSE of {name}" for name in model.outputs))
    caption = f"after a warm-up of {free.warmup} samples"
    return Table(headings, [*rows, ("free", *free.rmse.tolist())], caption)


def outside_training(model: Any, data: Data, margin: float = MARGIN) -> Any:
    """A flag per sample: whether it, or a sample within the model's lags, is out of range.

    Out of range is beyond a channel's least or greatest training value by more than `margin` of
    the distance between them. Several records give a list.
    """
    model, margin = as_model(model), finite_number(margin, "margin")
    if not model.info.ranges:
        raise InputError("this model does not record the ranges that it was trained on")
    data = with_channels(data, model.channels)
    window = np.ones(1 + max(member.reach for member, _ in weighted_members(model)))
    tables = (np.hstack([u[:, : len(model.inputs)], y]) for u, y in data.records)
    beyond = [beyond_ranges(model, table, margin) for table in tables]
    flags = [np.convolve(rows.any(axis=1), window)[: len(rows)] > 0 for rows in beyond]
    return flags if is_record_list(data.y) else flags[0]


def beyond_ranges(
    model: AbstractModel, values: Float[np.ndarray, "*rows channels"], margin: float = MARGIN
) -> Bool[np.ndarray, "*rows channels"]:
    """Which values, inputs first, lie outside the training ranges. None do if those are unknown."""
    low, high = np.array(model.info.ranges or [(-np.inf, np.inf)]).T
    return (values < low - margin * (high - low)) | (values > high + margin * (high - low))


def training_spans(model: AbstractModel) -> tuple[Span, Span]:
    """The training ranges of the inputs and of the outputs. The scaling stands in for none."""
    scaling, count = weighted_members(model)[0][0].scaling, len(model.inputs)
    middle, half = (
        np.r_[scaling.u_offset, scaling.y_offset],
        np.r_[scaling.u_scale, scaling.y_scale],
    )
    if model.info.ranges:
        low, high = np.array(model.info.ranges).T
        middle, half = (low + high) / 2, np.where(high > low, (high - low) / 2, half)
    return Span(middle[:count], half[:count]), Span(middle[count:], half[count:])


def typical_gain(model: AbstractModel) -> Float[np.ndarray, "outputs inputs"]:
    """The gains at which each input's training range would span each output's."""
    inputs, outputs = training_spans(model)
    return outputs.half[:, None] / inputs.half
