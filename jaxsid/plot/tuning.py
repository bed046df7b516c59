"""What tuned loops do in time."""

from typing import Any

import numpy as np

from jaxsid.analysis.tuning.result import Tuning
from jaxsid.core.errors import InputError
from jaxsid.plot.axes import GUIDE, MODEL, grid, label, time_label


def closed_loop(tuning: Tuning, output: str | None = None, ax: Any = None) -> Any:
    """Every loop's output and input, after a setpoint step (left) and a load step in one loop.

    That loop is the one of `output`, by default the first.
    """
    if not isinstance(tuning, Tuning):
        raise InputError(f"the result of tune_pid is expected, not {type(tuning).__name__}")
    point, wiring = tuning.point, tuning.wiring
    stepped, channels = tuning[output] if output else tuning.loops[0], point.channels
    columns = {
        f"setpoint step in {stepped.output}": tuning.setpoint_response(stepped.output),
        f"load step on {stepped.input}": tuning.load_response(stepped.output),
    }
    panels, ax = grid(ax, 2 * len(tuning.loops), 2, sharex="col")
    for column, (title, response) in zip(panels.T, columns.items(), strict=True):
        time = np.r_[-0.05 * response.time[-1], response.time]
        for upper, lower, y, u in zip(column[::2], column[1::2], *wiring[:2], strict=True):
            setpoint = point.y[y], response.setpoint[y], response.setpoint[y]
            upper.step([time[0], 0, time[-1]], setpoint, "--", where="post", color=GUIDE)
            upper.step(time, np.r_[point.y[y], response.y[:, y]], where="post", color=MODEL)
            lower.step(time, np.r_[point.u[u], response.u[:, u]], where="post", color=MODEL)
            label(upper, y=channels.label(channels.outputs[y]), title=title * (upper is column[0]))
            label(lower, y=channels.label(channels.inputs[u]))
        column[-1].set_xlabel(time_label(point.sample_time))
    return ax
