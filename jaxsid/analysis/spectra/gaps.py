"""Missing samples: long gaps part a record, and short ones get their likeliest values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from numpy.lib.stride_tricks import sliding_window_view

Values = Float[np.ndarray, " time"]

_LONGEST_FILLED = 10


def unbroken(missing: Bool[np.ndarray, "time channels"]) -> list[slice]:
    """The stretches between long gaps in any channel. Each starts and ends with a full row."""
    rows = np.flatnonzero(~missing.any(axis=1))
    parts = np.split(rows, np.flatnonzero(np.diff(rows) > _LONGEST_FILLED + 1) + 1)
    return [slice(part[0], part[-1] + 1) for part in parts if len(part) > 1]


def whitener(signals: Sequence[Values], order: int) -> Float[np.ndarray, " lags"]:
    """The filter that leaves of these signals only what their last samples do not predict."""
    order = min(order, max(map(len, signals)) // 4)
    centred = [each - np.nanmean(each) for each in signals if len(each) > order]
    windows = np.vstack([sliding_window_view(each, order + 1)[:, ::-1] for each in centred])
    windows = windows[~np.isnan(windows).any(axis=1)]
    if order > 1 and len(windows) < 10 * order:
        return whitener(signals, order // 2)
    gram = windows.T @ windows
    return np.r_[1, -np.linalg.lstsq(gram[1:, 1:], gram[1:, 0], rcond=1e-12)[0]]


def filled(signals: Sequence[Values]) -> list[Values]:
    """Each missing sample as its neighbours predict it, which biases no regression on them."""
    if not any(np.isnan(each).any() for each in signals):
        return list(signals)
    taps, result = whitener(signals, 8), []
    for signal in signals:
        missing, level = np.isnan(signal), np.nanmean(signal)
        start = np.where(missing, 0, signal - level)
        errors = np.convolve(start, taps)[: len(start)]
        result.append(level + start + correction(missing, taps, errors))
    return result


def correction(missing: Bool[np.ndarray, " time"], taps: np.ndarray, errors: Values) -> Values:
    """The change in the missing samples that least leaves of `errors`, the filtered signal."""
    change, rows = np.zeros(len(missing)), np.flatnonzero(missing)
    if len(rows):
        from scipy import sparse
        from scipy.sparse.linalg import spsolve

        shape, lags = (len(missing), len(missing)), range(min(len(taps), len(missing)))
        offsets: Any = [-lag for lag in lags]
        effect = sparse.diags_array(list(taps[lags]), offsets=offsets, shape=shape)
        effect = effect.tocsc()[:, rows]
        change[rows] = -spsolve((effect.T @ effect).tocsc(), effect.T @ errors)
    return change
