"""Straight lines across missing samples: good enough to find a start from, or to filter."""

import numpy as np
from jaxtyping import Bool, Float

from jaxsid.records.data import Data, Record


def bridged(
    values: Float[np.ndarray, " time"], hidden: Bool[np.ndarray, " time"]
) -> Float[np.ndarray, " time"]:
    """The values with lines in place of the hidden ones, or as they are if none is left."""
    if hidden.all() or not hidden.any():
        return values
    filled = values.copy()
    filled[hidden] = np.interp(np.flatnonzero(hidden), np.flatnonzero(~hidden), values[~hidden])
    return filled


def interpolated(data: Data) -> Data:
    """The records with their gaps bridged. A channel that a record lacks stays missing."""

    def whole(signals: np.ndarray) -> np.ndarray:
        filled = signals.copy()
        for column in filled.T:
            column[:] = bridged(column, np.isnan(column))
        return filled

    if not data.missing:
        return data
    return data.with_records([Record(*map(whole, record)) for record in data.records])
