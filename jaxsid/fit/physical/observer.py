"""What a fitted physical model needs beside its parameters, to set and to correct its state."""

import contextlib
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy.linalg import expm, solve_discrete_are

from jaxsid.cells.ode import MEMORY, StateStatistics
from jaxsid.cells.probing import scaled_slopes
from jaxsid.fit.physical.errors import is_white
from jaxsid.fit.physical.pieces import Pieces, cell_of
from jaxsid.fit.physical.shooting import Shot
from jaxsid.model.single import Model
from jaxsid.model.warmup import SETTLING_ROWS

# The states' own noise per sample, as parts of the errors' variance.
_AGITATIONS = 1e-6, 1e-4, 1e-2, 1.0, 1e2, 1e4
# White errors need no search. A slight gain is then worth this much of them, since it wears away
# whatever a warm-up has left wrong.
_SLIGHT, _WORTH = 1e-4, 0.02
_LEAST_NOISE = 1e-14


@np.errstate(all="ignore")
def with_observer(shot: Shot, whole: Pieces) -> tuple[Model, Float[np.ndarray, " outputs"]]:
    """The model with the Kalman gain, for its mean linearisation, that predicts best one step
    ahead; and the variance of those scaled errors.
    """
    model = shot.rescaled(keep=True)
    cell, starts = cell_of(model), shot.starts[shot.pieces.opening(whole)]
    sizes = np.maximum(np.nanmean(shot.run.errors**2, axis=0), _LEAST_NOISE)
    a, c = (own.mean(axis=0) for own in scaled_slopes(cell))
    gains, is_cut = [0 * cell.statistics.gain], len(shot.starts) > len(whole.spans)
    for agitation in [_SLIGHT] if is_white(shot.run.errors) and not is_cut else _AGITATIONS:
        with contextlib.suppress(ValueError, np.linalg.LinAlgError):  # It cannot see some state.
            moved = expm(a * cell.integration.sample_time)
            gains.append(_kalman_gain(moved, c, agitation, sizes / sizes.mean()))

    def one_step(gain: np.ndarray) -> StateStatistics:
        own = replace(cell, statistics=cell.statistics._replace(gain=gain))
        errors = whole.run(model.replaced(cell=own), starts, fed=True).errors
        return own.statistics._replace(noise=np.nanmean(errors**2, axis=0) + _LEAST_NOISE)

    best = min(
        map(one_step, gains), key=lambda own: np.log(own.noise).mean() - _WORTH * own.gain.any()
    )
    variance = np.where(best.noise < np.inf, best.noise, sizes)
    # Over a warm-up, errors that drift add up to more than those of one step.
    best = best._replace(noise=np.minimum(sizes, SETTLING_ROWS * variance))
    memory = min(MEMORY, int(np.median(shot.pieces.lengths))) if is_cut else MEMORY
    return model.replaced(cell=replace(cell, statistics=best, memory=memory)), variance


def _kalman_gain(
    a: np.ndarray, c: np.ndarray, agitation: float, noise: np.ndarray
) -> Float[np.ndarray, "states outputs"]:
    spread = solve_discrete_are(a.T, c.T, agitation * np.eye(len(a)), np.diag(noise))
    return np.linalg.solve(c @ spread @ c.T + np.diag(noise), c @ spread).T
