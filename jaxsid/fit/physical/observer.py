"""What a fitted physical model needs beside its parameters, to set and to correct its state."""

import contextlib
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy.linalg import expm, solve_discrete_are

from jaxsid.cells.probing import scaled_slopes
from jaxsid.fit.physical.pieces import Pieces, cell_of
from jaxsid.fit.physical.shooting import Shot
from jaxsid.model.single import Model

# The states' own noise per sample, as parts of the errors' variance.
_AGITATIONS = 1e-6, 1e-4, 1e-2, 1.0, 1e2
_LEAST_NOISE = 1e-8


@np.errstate(all="ignore")
def with_observer(shot: Shot, whole: Pieces) -> Model:
    """With the Kalman gain, for the mean linearisation, that predicts best one step ahead."""
    model = shot.rescaled(keep=True)
    cell, noise = cell_of(model), np.maximum(np.nanmean(shot.run.errors**2, axis=0), _LEAST_NOISE)
    opening = np.isin(shot.pieces.spans[:, 0], whole.spans[:, 0])

    def with_gain(gain: np.ndarray) -> Model:
        statistics = cell.statistics._replace(noise=noise, gain=gain)
        return model.replaced(cell=replace(cell, statistics=statistics))

    def loss(model: Model) -> float:
        errors = whole.run(model, shot.starts[opening], fed=True).errors
        return float(np.nan_to_num(np.log(np.nanmean(errors**2, axis=0)).sum(), nan=np.inf))

    slopes = [own.mean(axis=0) for own in scaled_slopes(cell)]
    gains = [0 * cell.statistics.gain]
    for agitation in _AGITATIONS:
        with contextlib.suppress(ValueError, np.linalg.LinAlgError):  # It cannot see some state.
            a, c = expm(slopes[0] * cell.integration.sample_time), slopes[1]
            gains.append(_kalman_gain(a, c, agitation, noise / noise.mean()))
    best = min(map(with_gain, gains), key=loss)
    if len(shot.starts) == len(whole.spans):
        return best
    memory = min(cell.memory, int(np.median(shot.pieces.lengths)))
    return best.replaced(cell=replace(cell_of(best), memory=memory))


def _kalman_gain(
    a: np.ndarray, c: np.ndarray, agitation: float, noise: np.ndarray
) -> Float[np.ndarray, "states outputs"]:
    spread = solve_discrete_are(a.T, c.T, agitation * np.eye(len(a)), np.diag(noise))
    return np.linalg.solve(c @ spread @ c.T + np.diag(noise), c @ spread).T
