"""Records as the prediction-error method takes them."""

import numpy as np

from jaxsid.core.errors import InputError
from jaxsid.model.scaling import Scaling
from jaxsid.records.data import Data, Record
from jaxsid.records.gaps import interpolated
from jaxsid.solvers.filters import Series

# A gap in the inputs of up to this many rows is bridged. A longer one ends the record.
_BRIDGED = 5
_FEWEST_SAMPLES = 10


def output_series(data: Data, scaling: Scaling) -> list[Series]:
    """Each output with the inputs, in scaled units."""
    pieces = []
    for (u, y), (bridged, _) in zip(data.records, interpolated(data).records, strict=True):
        complete = np.flatnonzero(~np.isnan(u).any(axis=1))
        for rows in np.split(complete, np.flatnonzero(np.diff(complete) > _BRIDGED + 1) + 1):
            if len(rows):
                span = slice(rows[0], rows[-1] + 1)
                pieces.append(Record(scaling.scale_u(bridged[span]), scaling.scale_y(y[span])))
    found = []
    for output, name in enumerate(data.outputs):
        counts = [int((~np.isnan(piece.y[:, output])).sum()) for piece in pieces]
        if sum(counts) < _FEWEST_SAMPLES:
            raise InputError(
                f"too few rows: {name!r} has {sum(counts)} measured samples with all inputs, "
                f"and {_FEWEST_SAMPLES} are needed"
            )
        found.append(Series([p for p, count in zip(pieces, counts, strict=True) if count], output))
    return found
