"""How a model answers its inputs: in time, in frequency and at rest."""

from typing import Any

import numpy as np

from jaxsid.analysis.arguments import finite_values
from jaxsid.analysis.linearisation import Linearisation, linearise
from jaxsid.analysis.responses import integrating
from jaxsid.analysis.spectra.estimate import frequency_estimate
from jaxsid.analysis.spectra.result import FrequencyEstimate
from jaxsid.analysis.static_curve import static_curve as find_static_curve
from jaxsid.core.errors import InputError
from jaxsid.model.covariance import has_covariance
from jaxsid.model.ensemble import as_model
from jaxsid.plot.axes import GUIDE, MEASURED, MODEL, WARNING, grid, label, legend_above, time_label
from jaxsid.records.data import Data, with_channels

_BAND_POINTS = 800


def step(
    model: Any,
    u: Any = None,
    y: Any = None,
    samples: int | None = None,
    ax: Any = None,
    level: float | None = 0.9,
) -> Any:
    """Unit step responses of a linearisation, or of a model's at `u` and `y`: outputs by inputs.

    A model that has a covariance gets its interval at `level`, unless that is None.
    """
    linear = _linear(model, u, y)
    channels = linear.channels
    response = linear.step_response(samples or _settling_samples(linear))
    time = np.arange(-1, len(response)) * (linear.sample_time or 1)
    banded = has_covariance(linear.origin.model)
    band = linear.step_interval(len(response), level) if level and banded else None
    panels, ax = grid(ax, *linear.D.shape, sharex=True)
    for (row, column), panel in np.ndenumerate(panels):
        panel.step(time, np.r_[0, response[:, row, column]], where="post", color=MODEL)
        if band:
            _shade(panel, time[1:], *(bound[:, row, column] for bound in band), step="post")
        label(
            panel,
            time_label(linear.sample_time) if row == len(panels) - 1 else "",
            f"change in\n{channels.label(channels.outputs[row])}" if column == 0 else "",
            f"unit step in {channels.label(channels.inputs[column])}" if row == 0 else "",
        )
    return ax


def frequency(
    model: Any,
    u: Any = None,
    y: Any = None,
    omega: Any = None,
    ax: Any = None,
    estimate: FrequencyEstimate | Data | None = None,
    level: float | None = 0.9,
) -> Any:
    """Bode plots, given as for `step`: a row of gains and one of phases for each output.

    An `estimate`, or that of some records, is drawn beside the model, or in its place if given as
    `model`. Its bars span two standard errors each way.
    """
    if isinstance(model, FrequencyEstimate | Data):
        linear = None
        estimate = frequency_estimate(model, omega) if isinstance(model, Data) else model
        channels = estimate.channels
    else:
        linear = _linear(model, u, y)
        channels = linear.channels
        if isinstance(estimate, FrequencyEstimate):
            estimate = estimate.aligned_to(channels)
        elif estimate is not None:
            estimate = frequency_estimate(with_channels(estimate, channels))
        omega = _usual_frequencies(linear, estimate) if omega is None else omega
    curves = _bode(linear, omega) if linear else ()
    unit = "unit of time" if channels.sample_time else "sample"
    panels, ax = grid(ax, 2 * len(channels.outputs), len(channels.inputs), sharex=True)
    if linear:
        _draw_model(panels, linear, finite_values(omega, "omega"), curves, level)
    if estimate is not None:
        _draw_estimate(panels, estimate, linear)
        legend_above(panels[0, -1])
    for (row, column), panel in np.ndenumerate(panels):
        output, is_phase = divmod(row, 2)
        quantity = "phase [°]" if is_phase else "gain [dB]"
        panel.set_xscale("log")
        label(
            panel,
            f"frequency [rad / {unit}]" if row == len(panels) - 1 else "",
            f"{channels.outputs[output]}\n{quantity}" if column == 0 else "",
            f"from {channels.inputs[column]}" if row == 0 else "",
        )
    return ax


def _usual_frequencies(linear: Linearisation, estimate: FrequencyEstimate | None) -> np.ndarray:
    step = linear.sample_time or 1
    lowest, highest = 0.3 / _settling_samples(linear) / step, 0.999 * np.pi / step
    if estimate is not None:
        # Beyond what the records show, a dead time's phase would dwarf the comparison.
        clear = estimate.omega[np.isfinite(estimate.phase).any(axis=(1, 2))]
        lowest = min(lowest, estimate.omega.min())
        highest = min(highest, 2 * clear.max()) if len(clear) else highest
    return np.geomspace(lowest, highest, 300)


def _bode(linear: Linearisation, omega: Any) -> tuple[np.ndarray, np.ndarray]:
    """The gains in decibels, and the phases in degrees."""
    phase, gain = linear.phase(omega), abs(linear.frequency_response(omega))
    phase[gain == 0] = gain[gain == 0] = np.nan
    return 20 * np.log10(gain), np.degrees(phase)


def _draw_model(
    panels: np.ndarray, linear: Linearisation, omega: np.ndarray, curves: Any, level: float | None
) -> None:
    bands = None
    if level and has_covariance(linear.origin.model):
        with np.errstate(divide="ignore"):
            gains = 20 * np.log10(linear.frequency_interval(omega, level))
        bands = gains, np.degrees(linear.frequency_interval(omega, level, phase=True))
    for (row, source), panel in np.ndenumerate(panels):
        output, kind = divmod(row, 2)
        panel.plot(omega, curves[kind][:, output, source], color=MODEL, label="model", zorder=3)
        if bands:
            _shade(panel, omega, *bands[kind][:, :, output, source])


def _draw_estimate(
    panels: np.ndarray, estimate: FrequencyEstimate, linear: Linearisation | None
) -> None:
    """Only where the response is clearly not zero, since elsewhere it has no phase and no floor."""
    style = {"fmt": ".", "markersize": 4, "color": MEASURED, "ecolor": GUIDE, "elinewidth": 0.8}
    modelled = None if linear is None else _bode(linear, estimate.omega)[1]
    for output, source in np.ndindex(estimate.response.shape[1:]):
        clear = np.flatnonzero(np.isfinite(estimate.phase[:, output, source]))
        path, omega = (clear, output, source), estimate.omega[clear]
        gain, phase = abs(estimate.response[path]), np.degrees(estimate.phase[path])
        share = 2 * estimate.error[path] / gain
        if modelled is not None and len(clear):
            # One shift for the whole curve, so that a wrong dead time still shows.
            phase += 360 * np.round(np.nan_to_num(modelled[path] - phase)[omega.argmin()] / 360)
        bars = abs(20 * np.log10([np.maximum(1 - share, 0.1), 1 + share]))
        of_gain, of_phase = panels[2 * output : 2 * output + 2, source]
        of_gain.errorbar(omega, 20 * np.log10(gain), bars, label="records", **style)
        of_phase.errorbar(omega, phase, np.degrees(np.arcsin(share)), **style)


def static_curve(
    model: Any, input: str | None = None, values: Any = None, u: Any = None, ax: Any = None
) -> Any:
    """Each output at rest against one input, with unstable equilibria as crosses."""
    channels = as_model(model).channels
    curve = find_static_curve(model, input, values, u)
    panels, ax = grid(ax, len(channels.outputs), sharex=True)
    for panel, name, y in zip(panels.flat, channels.outputs, curve.y.T, strict=True):
        panel.plot(curve.u, np.where(curve.stable, y, np.nan), ".-", color=MODEL, label="stable")
        if (unstable := ~curve.stable & np.isfinite(y)).any():
            panel.plot(curve.u[unstable], y[unstable], "x", color=WARNING, label="not stable")
        if np.isnan(y).all():
            panel.text(0.5, 0.5, "does not come to rest", ha="center", transform=panel.transAxes)
        below = channels.label(curve.input) if name == channels.outputs[-1] else ""
        label(panel, below, f"{channels.label(name)}\nat rest")
    legend_above(panels[0, 0])
    return ax


def _shade(panel: Any, x: np.ndarray, *band: np.ndarray, **style: Any) -> None:
    """A curve's interval, cut off where it would flatten the curve."""
    curve = band[0][np.isfinite(band[0])]
    if len(curve):
        room = np.ptp(curve) / 2 or abs(curve[0]) or 1
        lower, upper = np.clip(band[1:], curve.min() - room, curve.max() + room)
        rows = slice(None, None, 1 + len(x) // _BAND_POINTS)
        panel.fill_between(x[rows], lower[rows], upper[rows], color=MODEL, alpha=0.2, lw=0, **style)


def _linear(model: Any, u: Any, y: Any) -> Linearisation:
    linear = (model if isinstance(model, Linearisation) else linearise(model, u, y)).sampled
    if not linear.channels.inputs:
        raise InputError("a model without inputs has no step or frequency response")
    return linear


def _settling_samples(linear: Linearisation) -> int:
    """Five of the slowest time constants, after the longest delay. An integrator has none."""
    stored = abs(linear.poles) <= 1e-3
    rates = abs(np.log(abs(linear.poles[~stored & ~integrating(linear.poles)])))
    slowest = rates[rates > 1e-6].min(initial=np.inf)
    samples = np.clip(5 / slowest, 20, 20_000) + stored.sum()
    # An unstable run is soon all that the picture shows.
    growth = np.log(abs(linear.poles).max(initial=1))
    return int(min(samples, stored.sum() + max(20, 5 / growth)) if growth > 1e-6 else samples)
