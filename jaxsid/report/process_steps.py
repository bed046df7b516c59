"""A process model's step responses in closed form, each on its own time scale.

Through a linearisation, their bands would take minutes on a large plant with long dead times.
"""

import numpy as np
from jaxtyping import Float

from jaxsid.model.covariance import deviations, standard_errors
from jaxsid.model.quantities import ProcessPath
from jaxsid.model.single import Model
from jaxsid.plot.axes import MODEL
from jaxsid.report.gains import Z_SCORE, paths_of, settling_time

_POINTS = 150
# Parts the two poles of a critically damped path, by too little to see.
_SPLIT = 1e-7


def step_of(path: ProcessPath, time: Float[np.ndarray, " time"]) -> Float[np.ndarray, " time"]:
    since = np.maximum(time - path.dead_time, 0)
    response = since + path.zero * (since > 0) if path.integrates else 1.0 * (since > 0)
    if path.lag:
        square = path.lag**2 * path.ratio * (1 + _SPLIT)
        poles = np.roots([square, path.lag, 1]).astype(complex)[:, None]
        residues = (path.zero * poles + 1) / (poles * (2 * square * poles + path.lag))
        modes = residues * np.expm1(poles * since) / (poles if path.integrates else 1)
        response = modes.sum(axis=0).real + since * path.integrates
    return path.gain * response


def draw_steps(model: Model, panels: np.ndarray) -> None:
    """On axes of outputs by inputs."""
    tick = model.sample_time or 1
    ends = [max(1.2 * settling_time(path), 10 * tick) for path in paths_of(model).values()]
    times = np.linspace(0, ends, _POINTS).T

    def steps(each: Model) -> np.ndarray:
        return np.array(list(map(step_of, paths_of(each).values(), times)))

    responses = steps(model)
    halves = Z_SCORE * standard_errors(*deviations(model, steps, abs(responses).max()))
    for axes, time, response, half in zip(panels.flat, times, responses, halves, strict=True):
        axes.plot(time, response, color=MODEL)
        # An interval with no bounds would flatten the curve.
        half = np.minimum(half, np.ptp(response))
        axes.fill_between(time, response - half, response + half, color=MODEL, alpha=0.2, lw=0)
