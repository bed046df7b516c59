"""Outputs that run into a hard limit, as a full tank or a sensor at the end of its range does."""

import numpy as np
from jaxtyping import Float

from jaxsid.data import Data

_FEWEST_ARRIVALS, _SHORTEST_STAY = 2, 3
# A coarse sensor repeats every reading, so a rail must stand out from the readings next to it.
_PILE_UP, _NEIGHBOURS = 3, 3


def find_rails(data: Data) -> Float[np.ndarray, "2 outputs"] | None:
    """Each output's least and greatest value where that is a rail, and else ∓infinity."""
    outputs = range(len(data.outputs))
    rails = np.array([[sign * _ceiling(data, i, sign) for i in outputs] for sign in (-1, 1)])
    return rails if np.isfinite(rails).any() else None


def _ceiling(data: Data, output: int, sign: int) -> float:
    """The largest of `sign * y`, if y keeps arriving there and staying while the inputs move."""
    signals = [sign * record.y[:, output] for record in data.records]
    values = np.concatenate(signals)
    top = np.nanmax(values)
    if np.count_nonzero(values == top) < _FEWEST_ARRIVALS * _SHORTEST_STAY:
        return np.inf
    counts = np.unique(values[~np.isnan(values)], return_counts=True)[1]
    if len(counts) <= _NEIGHBOURS or counts[-1] < _PILE_UP * counts[-1 - _NEIGHBOURS : -1].max():
        return np.inf
    arrivals = 0
    for y, record in zip(signals, data.records, strict=True):
        stays = np.flatnonzero(np.diff(y == top, prepend=False, append=False)).reshape(-1, 2)
        first, end = stays[(stays[:, 0] > 1) & (stays[:, 1] - stays[:, 0] >= _SHORTEST_STAY)].T
        # An output that only settles creeps up, one reading at a time, under a steady input.
        moves = np.append(0, np.cumsum((np.diff(record.u, axis=0) != 0).any(axis=1)))
        pushed = (moves[end - 1] > moves[first]) | (not record.u.size)
        arrivals += np.count_nonzero(pushed & (y[first - 1] > y[first - 2]))
    return top if arrivals >= _FEWEST_ARRIVALS else np.inf
