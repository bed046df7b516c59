"""Signals against time."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxsid.analysis.intervals import predict_interval
from jaxsid.analysis.validity import outside_training
from jaxsid.model.ensemble import as_model
from jaxsid.model.prediction import predict
from jaxsid.model.rollout import Horizon, horizon_name
from jaxsid.plot.axes import GUIDE, MEASURED, MODEL, WARNING, grid, label, legend_above, time_label
from jaxsid.records.arrays import is_record_list
from jaxsid.records.data import Data, with_channels

# A longer record is drawn as the extremes of this many bins, which is about one to a pixel.
_BINS = 800


def data(data: Data, ax: Any = None) -> Any:
    """Each output, then each input, on its own axes. Several records lie end to end."""
    names = data.outputs + data.inputs
    panels, ax = grid(ax, len(names), sharex=True)
    signals = _joined([np.hstack([record.y, record.u]) for record in data.records])
    for panel, name, signal in zip(panels.flat, names, signals.T, strict=True):
        _line(panel, data, signal, color=MEASURED if name in data.outputs else MODEL)
        _mark_records(panel, data)
        label(panel, y=data.channels.label(name))
    panels[-1, 0].set_xlabel(time_label(data.sample_time))
    return ax


def fit(
    model: Any,
    data: Data,
    horizon: Horizon = "free",
    warmup: int | None = None,
    level: float | None = 0.9,
    ax: Any = None,
) -> Any:
    """Measured and predicted, an axes per output, marked where the data leave the training range.

    A model with held-out errors gets its interval at `level`, unless that is None.
    """
    model = as_model(model)
    data = with_channels(data, model.channels)
    bounds = []
    if level is not None and model.info.errors:
        predicted, *bounds = map(_joined, predict_interval(model, data, level, horizon, warmup))
    else:
        predicted = _joined(predict(model, data, horizon, warmup))
    outside = _joined(outside_training(model, data))[:, 0] if model.info.ranges else np.zeros(1)
    measured = _joined(data.y)
    panels, ax = grid(ax, len(model.outputs), sharex=True)
    for index, panel in enumerate(panels.flat):
        low, high = _view(measured[:, index])
        own, *band = (np.clip(s[:, index], low, high) for s in (predicted, *bounds))
        _line(panel, data, measured[:, index], color=GUIDE, linewidth=2, label="measured")
        inside = np.where(own == predicted[:, index], own, np.nan)
        _line(panel, data, inside, color=MODEL, label=horizon_name(horizon))
        if band and level:
            time, lower, upper = _binned(data, *band)
            style = {"color": MODEL, "alpha": 0.2, "linewidth": 0}
            panel.fill_between(time, lower, upper, label=f"{100 * level:g}% interval", **style)
        if (outside > 0).any():
            time, _, flagged = _binned(data, outside, outside)
            marks = time[flagged > 0]
            style = {"color": WARNING, "transform": panel.get_xaxis_transform()}
            panel.plot(marks, 0 * marks + 0.02, "|", label="outside training range", **style)
        _mark_records(panel, data)
        label(panel, y=model.channels.label(model.outputs[index]))
    legend_above(panels[0, 0])
    panels[-1, 0].set_xlabel(time_label(data.sample_time))
    return ax


def _joined(signal: Any) -> np.ndarray:
    """One table of all records, with a row of NaN after each so that no line joins them."""
    parts = signal if is_record_list(signal) else [signal]
    tables = [np.asarray(part, float).reshape(len(part), -1) for part in parts]
    return np.vstack([np.pad(t, ((0, 1), (0, 0)), constant_values=np.nan) for t in tables])


def _view(measured: np.ndarray) -> tuple[float, float]:
    """The values worth showing. A diverging run would flatten everything else."""
    low, high = np.fmin.reduce(measured), np.fmax.reduce(measured)
    return (low - (high - low), high + (high - low)) if high > low else (-1e100, 1e100)


def _binned(data: Data, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, ...]:
    """Times, and the least of `lower` and the greatest of `upper` from each to the next."""
    edges = np.arange(0, len(lower), 1 if len(lower) <= 2 * _BINS else -(-len(lower) // _BINS))
    time = edges * (data.sample_time or 1)
    return time, np.fmin.reduceat(lower, edges), np.fmax.reduceat(upper, edges)


def _line(axes: Axes, data: Data, signal: np.ndarray, **style: Any) -> None:
    time, least, greatest = _binned(data, signal, signal)
    if len(time) < len(signal):
        time, signal = np.repeat(time, 2), np.column_stack([least, greatest]).ravel()
    # A sample between two gaps has no line to lie on.
    missing = np.pad(np.isnan(signal), 1, constant_values=True)
    alone = np.flatnonzero(~missing[1:-1] & missing[:-2] & missing[2:]).tolist()
    dots = {"marker": ".", "markersize": 3, "markevery": alone} if alone else {}
    axes.plot(time, signal, **{"linewidth": 0.9, **dots, **style})


def _mark_records(axes: Axes, data: Data) -> None:
    ends = np.cumsum([len(record.y) + 1 for record in data.records[:-1]]) - 1
    for end in ends[:: 1 + len(ends) // _BINS]:
        axes.axvline(end * (data.sample_time or 1), color=GUIDE, linewidth=0.8, linestyle=":")
    axes.margins(x=0)
