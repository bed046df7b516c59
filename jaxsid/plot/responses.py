"""How a model answers its inputs: in time, in frequency and at rest."""

from typing import Any

import numpy as np

from jaxsid.analysis import linearisation
from jaxsid.analysis.equilibrium import finite_values
from jaxsid.analysis.linearisation import Linearisation, linearise
from jaxsid.analysis.responses import integrating, unwrapped_phase
from jaxsid.core.errors import InputError
from jaxsid.model.ensemble import as_model
from jaxsid.plot.axes import MODEL, WARNING, grid, label, legend_above, time_label


def step(
    model: Any, u: Any = None, y: Any = None, samples: int | None = None, ax: Any = None
) -> Any:
    """Unit step responses of a linearisation, or of a model's at `u` and `y`: outputs by inputs."""
    linear = _linear(model, u, y)
    channels = linear.channels
    response = linear.step_response(samples or _settling_samples(linear))
    time = np.arange(-1, len(response)) * (linear.sample_time or 1)
    panels, ax = grid(ax, *linear.D.shape, sharex=True)
    for (row, column), panel in np.ndenumerate(panels):
        panel.step(time, np.r_[0, response[:, row, column]], where="post", color=MODEL)
        label(
            panel,
            time_label(linear.sample_time) if row == len(panels) - 1 else "",
            f"change in\n{channels.label(channels.outputs[row])}" if column == 0 else "",
            f"unit step in {channels.label(channels.inputs[column])}" if row == 0 else "",
        )
    return ax


def frequency(model: Any, u: Any = None, y: Any = None, omega: Any = None, ax: Any = None) -> Any:
    """Bode plots, given as for `step`: a row of gains and one of phases for each output."""
    linear = _linear(model, u, y)
    channels = linear.channels
    if omega is None:
        lowest = 0.3 / _settling_samples(linear)
        omega = np.geomspace(lowest, 0.999 * np.pi, 300) / (linear.sample_time or 1)
    omega = finite_values(omega, "omega")
    if not (len(omega) and omega.min() > 0):
        raise InputError("a Bode plot has a logarithmic axis, so omega takes positive frequencies")
    gain = abs(linear.frequency_response(omega))
    phase = unwrapped_phase(linear.transfer, linear.poles, omega * (linear.sample_time or 1))
    phase[gain == 0] = gain[gain == 0] = np.nan
    curves = 20 * np.log10(gain), np.degrees(phase)
    unit = "unit of time" if linear.sample_time else "sample"
    panels, ax = grid(ax, 2 * len(channels.outputs), len(channels.inputs), sharex=True)
    for (row, column), panel in np.ndenumerate(panels):
        output, is_phase = divmod(row, 2)
        quantity = "phase [°]" if is_phase else "gain [dB]"
        panel.semilogx(omega, curves[is_phase][:, output, column], color=MODEL)
        label(
            panel,
            f"frequency [rad / {unit}]" if row == len(panels) - 1 else "",
            f"{channels.outputs[output]}\n{quantity}" if column == 0 else "",
            f"from {channels.inputs[column]}" if row == 0 else "",
        )
    return ax


def static_curve(
    model: Any, input: str | None = None, values: Any = None, u: Any = None, ax: Any = None
) -> Any:
    """Each output at rest against one input, with unstable equilibria as crosses."""
    channels = as_model(model).channels
    curve = linearisation.static_curve(model, input, values, u)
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


def _linear(model: Any, u: Any, y: Any) -> Linearisation:
    linear = model if isinstance(model, Linearisation) else linearise(model, u, y)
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
