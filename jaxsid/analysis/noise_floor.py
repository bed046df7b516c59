"""The part of each output that no model could have foretold."""

import numpy as np
from jaxtyping import Float

from jaxsid.core.parallel import one_blas_thread
from jaxsid.records.data import Data

# An error within this factor of the floor is at it, for all that the estimate can tell.
NEAR_FLOOR = 1.15
_PAST_ERRORS, _PAST_SIGNALS, _UNITS = 12, 3, 120
_MOST_ROWS, _ROWS_PER_REGRESSOR, _MOST_INPUTS = 6000, 6, 8


def noise_floor(
    data: Data, errors: Float[np.ndarray, "rows outputs"]
) -> Float[np.ndarray, " outputs"]:
    """The RMS of what is left of a model's errors, once all that came before has explained them.

    That is their own past, which takes out drift and missed dynamics, and random nonlinear
    functions of the last few samples. What these miss stays in, so it errs on the high side. It is
    NaN where the errors are too few or not finite.
    """
    u, y = (np.vstack(parts) for parts in zip(*data.records, strict=True))
    with one_blas_thread():
        pairs = zip(y.T, errors.T, strict=True)
        return np.array([_floor(u[:, :_MOST_INPUTS], *own) for own in pairs])


@np.errstate(all="ignore")
def _floor(u: np.ndarray, y: np.ndarray, errors: np.ndarray) -> float:
    scored = np.flatnonzero(~np.isnan(errors))
    y, errors = y[scored], errors[scored]
    own = min(_PAST_ERRORS, len(scored) // (2 * _ROWS_PER_REGRESSOR))
    if not own or not np.isfinite(errors**2).all():
        return np.nan
    at = np.arange(max(own, _PAST_SIGNALS), len(scored), 1 + len(scored) // _MOST_ROWS)[:, None]
    recent = np.arange(1, _PAST_SIGNALS + 1)
    # Not u(t): under feedback it has already answered the noise in y(t).
    inputs = u[scored[at] - recent].reshape(len(at), -1)
    signals = np.hstack([y[at - recent], inputs, (y + errors)[at]])
    signals = np.nan_to_num((signals - np.nanmean(signals, 0)) / np.nanstd(signals, 0), posinf=0)
    random = np.random.default_rng(0)
    units = min(_UNITS, len(at) // _ROWS_PER_REGRESSOR)
    weights = random.normal(size=(signals.shape[1], units)) / np.sqrt(2 * signals.shape[1])
    features = np.tanh(signals @ weights + random.normal(size=units))
    past = errors[at - np.arange(1, own + 1)] / (errors.std() or 1)
    design, target = np.hstack([past, features, np.ones_like(at)]), errors[at[:, 0]]
    solution, _, rank, _ = np.linalg.lstsq(design, target, rcond=1e-9)
    left = np.sum((target - design @ solution) ** 2) / max(len(at) - rank, 1)
    return float(np.sqrt(min(left, np.mean(errors**2))))
