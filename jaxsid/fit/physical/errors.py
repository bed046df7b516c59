"""How a run's scaled errors are correlated in time. NaN marks those that do not count."""

import numpy as np
from jaxtyping import Float

from jaxsid.solvers.standard_errors import colour_of

Errors = Float[np.ndarray, "rows outputs"]

# White errors are at least this unpredictable, and well below the outputs' own variance.
_UNPREDICTABLE, _EXPLAINED = 0.95, 0.5


def colours(errors: Errors) -> list[np.ndarray]:
    """For each output, the autoregression that its errors follow: just 1 if they are white."""
    columns = (column[~np.isnan(column)] for column in errors.T)
    return [colour_of(own / (own.std() or 1)) for own in columns]


def correlation(errors: Errors) -> float:
    """How many of these errors say as much about a slow effect as one independent error would."""
    sizes = [colour.sum() ** -2 for colour in colours(errors)]
    return float(np.clip(np.mean(sizes), 1, max(len(errors) / 10, 1)))


def is_white(errors: Errors) -> bool:
    """Whether they leave nothing for other parameters or other equations to explain."""
    small = (np.nanmean(errors**2, axis=0) < _EXPLAINED).all()
    return bool(small and all(colour[0] ** -2 > _UNPREDICTABLE for colour in colours(errors)))
