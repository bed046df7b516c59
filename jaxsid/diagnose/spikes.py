"""Isolated sensor spikes, which the search treats as missing samples."""

import numpy as np
from jaxtyping import Bool, Float
from numpy.lib.stride_tricks import sliding_window_view

from jaxsid.records.data import Data, Record, interpolated

_SIDE, _FIT_ROWS = 3, 20_000
# A spike is this many usual misses from what its neighbours imply, and plain to see.
_MISSES, _VISIBLE = 8.0, 0.15
_MOST_SPIKES = 0.05


def without_spikes(data: Data) -> tuple[Data, int]:
    """The records with the outputs' spikes set to NaN, and how many there were."""
    records, count = [], 0
    for record, (u, y) in zip(data.records, interpolated(data).records, strict=True):
        if len(y) >= 20 * _SIDE * (1 + u.shape[1]) and np.isfinite(u.sum() + y.sum()):
            spikes = np.column_stack([_spikes(u, column) for column in y.T]) & ~np.isnan(record.y)
            record = (
                Record(record.u, np.where(spikes, np.nan, record.y)) if spikes.any() else record
            )
            count += int(spikes.sum())
        records.append(record)
    return data.with_records(records), count


def _spikes(
    u: Float[np.ndarray, "time inputs"], y: Float[np.ndarray, " time"]
) -> Bool[np.ndarray, " time"]:
    """Samples that neither their neighbours' median nor a regression on them explains."""
    median = np.median(_windows(y, 2), axis=1)
    standing_out = np.abs(y - median) > _VISIBLE * median.std()
    # At the ends, a slope looks like a spike.
    ends = np.r_[:_SIDE, -_SIDE:0]
    standing_out[ends] &= np.abs(y - median)[ends] > 3 * median.std()
    suspects = np.flatnonzero(standing_out)
    spikes = np.zeros(len(y), bool)
    if not len(suspects):
        return spikes
    sample = np.arange(0, len(y), -(-len(y) // _FIT_ROWS))
    repaired, inputs = (
        y - y.mean(),
        _windows((u - u.mean(axis=0)) / (u.std(axis=0) + 1e-300), _SIDE),
    )

    def around(rows: np.ndarray) -> np.ndarray:
        others = np.delete(_windows(repaired, _SIDE)[rows], _SIDE, axis=1)
        near = inputs[rows].reshape(len(rows), -1)
        return np.column_stack([others, near, near**2, np.ones(len(rows))])

    # The grossest go first: until they are repaired, they bend the regression.
    gross = np.abs(y - median) > 5 * np.median(np.abs(np.diff(y))) + median.std()
    repaired[gross] = median[gross] - y.mean()
    for _ in range(3):
        design = around(sample)
        weights = np.linalg.lstsq(design, repaired[sample], rcond=1e-10)[0]
        misses = np.abs(repaired[sample] - design @ weights)
        # The bulk's tail, not its middle: a nonlinear plant misses by more where it moves fast.
        usual = np.quantile(misses, 0.9) / 1.645
        miss = np.zeros(len(y))
        miss[suspects] = y[suspects] - y.mean() - around(suspects) @ weights
        agreed = miss * np.sign(y - median) > np.maximum(_MISSES * usual, np.abs(y - median) / 2)
        spikes = standing_out & agreed
        repaired = np.where(spikes, median, y) - y.mean()
    return spikes & (spikes.mean() <= _MOST_SPIKES)


def _windows(signal: np.ndarray, side: int) -> np.ndarray:
    padded = np.pad(signal, [(side, side)] + [(0, 0)] * (signal.ndim - 1), mode="reflect")
    return sliding_window_view(padded, 2 * side + 1, axis=0)
