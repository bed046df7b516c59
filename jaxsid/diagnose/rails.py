"""Outputs that run into a hard limit, as a full tank or a sensor at the end of its range does."""

from collections.abc import Mapping

import numpy as np

from jaxsid.records.data import Data

_FEWEST_ARRIVALS, _SHORTEST_STAY = 2, 3
# A coarse sensor repeats every reading, so a rail must stand out from the readings next to it.
_PILE_UP, _NEIGHBOURS = 3, 3
# An input's move counts from this part of its range, and if it had a sample's time to show.
_PUSH, _TIME_TO_SHOW = 0.1, 1


def find_rails(data: Data, delays: Mapping[int, int]) -> dict[int, tuple[float, float]]:
    """For each output with a rail, its least and greatest value; ∓infinity on a side with none.

    `delays` has the first lag of each input that acts.
    """
    bounds = {
        output: (-_ceiling(data, delays, output, -1), _ceiling(data, delays, output, 1))
        for output in range(len(data.outputs))
    }
    return {output: own for output, own in bounds.items() if np.isfinite(own).any()}


def _ceiling(data: Data, delays: Mapping[int, int], output: int, sign: int) -> float:
    """The largest of `sign * y`, if y keeps arriving there and staying while the inputs move."""
    signals = [sign * record.y[:, output] for record in data.records]
    values = np.concatenate(signals)
    top = np.nanmax(values)
    if np.count_nonzero(values == top) < _FEWEST_ARRIVALS * _SHORTEST_STAY:
        return np.inf
    counts = np.unique(values[~np.isnan(values)], return_counts=True)[1]
    if len(counts) <= _NEIGHBOURS or counts[-1] < _PILE_UP * counts[-1 - _NEIGHBOURS : -1].max():
        return np.inf
    inputs = np.vstack([record.u for record in data.records])
    pushes = _PUSH * (np.nanmax(inputs, axis=0) - np.nanmin(inputs, axis=0))

    def is_pushed(u: np.ndarray, first: int, end: int) -> bool:
        """Under steady inputs, an output that stays has only settled."""
        felt = {
            index: u[max(first - lag, 0) : max(end - lag - _TIME_TO_SHOW, 0), index]
            for index, lag in delays.items()
        }
        return not delays or any(len(own) and np.ptp(own) > pushes[i] for i, own in felt.items())

    arrivals = 0
    for y, record in zip(signals, data.records, strict=True):
        stays = np.flatnonzero(np.diff(y == top, prepend=False, append=False)).reshape(-1, 2)
        for first, end in stays[(stays[:, 0] > 1) & (np.diff(stays)[:, 0] >= _SHORTEST_STAY)]:
            arrivals += y[first - 1] > y[first - 2] and is_pushed(record.u, first, end)
            if arrivals >= _FEWEST_ARRIVALS:
                return float(top)
    return np.inf
