"""Signals against time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxsid.analysis.arguments import at_usual_step
from jaxsid.analysis.intervals import predict_interval
from jaxsid.analysis.validity import beyond_ranges, outside_training
from jaxsid.diagnose.faults import Fault, repaired
from jaxsid.model.prediction import predict
from jaxsid.model.rollout import Horizon, horizon_name
from jaxsid.plot.axes import FAULT, GUIDE, MEASURED, MODEL, WARNING, grid, label, legend_above
from jaxsid.plot.clock import edges, places, show_clock
from jaxsid.records.arrays import is_record_list
from jaxsid.records.channels import Channels
from jaxsid.records.data import Data, check_data

# A longer record is drawn as the extremes of this many bins, which is about one to a pixel.
_BINS = 800


def data(data: Data, ax: Any = None, faults: Sequence[Fault] = ()) -> Any:
    """Each output, then each input, on its own axes. Several records lie end to end.

    The samples of a diagnosis's `faults` are left out, and their places marked.
    """
    data = repaired(check_data(data, uneven=True), faults)
    names = data.outputs + data.inputs
    panels, ax = grid(ax, len(names), sharex=True)
    signals = _joined([np.hstack([record.y, record.u]) for record in data.records])
    for panel, name, signal in zip(panels.flat, names, signals.T, strict=True):
        _line(panel, data, signal, color=MEASURED if name in data.outputs else MODEL)
    _finish(panels, data, names, data.channels, faults)
    return ax


def fit(
    model: Any,
    data: Data,
    horizon: Horizon = "free",
    warmup: int | None = None,
    level: float | None = 0.9,
    ax: Any = None,
    inputs: bool = False,
    faults: Sequence[Fault] = (),
) -> Any:
    """Measured and predicted, an axes per output, marked where the data leave the training range.

    A model with held-out errors gets its interval at `level`, unless that is None. With `inputs`,
    each input has an axes under the outputs. `faults` are as in `data`.
    """
    model = at_usual_step(model)
    data = repaired(check_data(data, uneven=True), faults).matched_to(model.channels)
    bounds = []
    if level is not None and model.info.errors:
        predicted, *bounds = map(_joined, predict_interval(model, data, level, horizon, warmup))
    else:
        predicted = _joined(predict(model, data, horizon, warmup))
    u, y = (_joined(list(signals)) for signals in zip(*data.records, strict=True))
    names = model.outputs + model.inputs * inputs
    panels, ax = grid(ax, len(names), sharex=True)
    for index, panel in enumerate(panels.flat[: len(model.outputs)]):
        low, high = _view(y[:, index])
        own, *band = (np.clip(s[:, index], low, high) for s in (predicted, *bounds))
        _line(panel, data, y[:, index], color=GUIDE, linewidth=2, label="measured")
        inside = np.where(own == predicted[:, index], own, np.nan)
        _line(panel, data, inside, color=MODEL, label=horizon_name(horizon))
        if band and level:
            time, lower, upper = _binned(data, *band)
            style = {"color": MODEL, "alpha": 0.2, "linewidth": 0}
            panel.fill_between(time, lower, upper, label=f"{100 * level:g}% interval", **style)
    for panel, signal in zip(panels.flat[len(model.outputs) :], u.T, strict=False):
        _line(panel, data, signal, color=MEASURED)
    if model.info.ranges:
        anywhere = _joined(outside_training(model, data))
        flags = np.hstack([np.tile(anywhere, y.shape[1]), beyond_ranges(model, np.hstack([u, y]))])
        for panel, outside in zip(panels.flat, flags.T, strict=False):
            _mark(panel, data, outside, "|", 0.03, WARNING, "outside training range")
    _finish(panels, data, (data.outputs + data.inputs)[: len(names)], model.channels, faults)
    legend_above(panels[0, 0])
    return ax


def _finish(
    panels: np.ndarray, data: Data, names: Sequence[str], shown: Channels, faults: Sequence[Fault]
) -> None:
    """`names` are the panels' channels in the data, and `shown` has their labels."""
    firsts = np.cumsum([0, *(len(record.y) + 1 for record in data.records)])
    for panel, name, own in zip(panels.flat, names, shown.outputs + shown.inputs, strict=False):
        bad = np.zeros(firsts[-1])
        for fault in faults:
            if fault.channel == name:
                bad[firsts[fault.record] :][fault.first : fault.end] = 1
        _mark(panel, data, bad, "x", 0.95, FAULT, "bad sample")
        _mark_records(panel, data)
        clock = show_clock(panel, data)
        label(panel, clock if panel is panels[-1, 0] else "", shown.label(own))


def _mark(
    axes: Axes, data: Data, flags: np.ndarray, marker: str, height: float, colour: str, name: str
) -> None:
    if (flags > 0).any():
        time, _, flagged = _binned(data, flags, flags)
        marks = time[flagged > 0]
        style = {"color": colour, "markersize": 5, "transform": axes.get_xaxis_transform()}
        axes.plot(marks, np.full(len(marks), height), marker, label=name, **style)


def _joined(signal: Any) -> np.ndarray:
    """One table of all records, with a row of NaN after each so that no line joins them."""
    parts = signal if is_record_list(signal) else [signal]
    tables = [np.column_stack([part]).astype(float) for part in parts]
    return np.vstack([np.pad(t, ((0, 1), (0, 0)), constant_values=np.nan) for t in tables])


def _view(measured: np.ndarray) -> tuple[float, float]:
    """The values worth showing. A diverging run would flatten everything else."""
    low, high = np.fmin.reduce(measured), np.fmax.reduce(measured)
    return (low - (high - low), high + (high - low)) if high > low else (-1e100, 1e100)


def _binned(data: Data, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, ...]:
    """Times, and the least of `lower` and the greatest of `upper` from each to the next."""
    rows = np.arange(0, len(lower), 1 if len(lower) <= 2 * _BINS else -(-len(lower) // _BINS))
    return places(data)[rows], np.fmin.reduceat(lower, rows), np.fmax.reduceat(upper, rows)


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
    firsts = edges(data)[1:-1]
    for first in firsts[:: 1 + len(firsts) // _BINS]:
        axes.axvline(first, color=GUIDE, linewidth=0.8, linestyle=":")
    axes.set_xlim(0, places(data)[-2] or 1)
