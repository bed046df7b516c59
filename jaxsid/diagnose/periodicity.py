"""Inputs that repeat. Holding out one period of them would test on what was trained on."""

from typing import NamedTuple

import numpy as np

from jaxsid.records.data import Record

# A controller that follows one trajectory again and again repeats itself only roughly.
_SHORTEST_PERIOD, _REPEAT_TOLERANCE, _PERIOD_ROWS = 400, 0.05, 2**18
_COPY, _TRACKING = 1e-4, 0.1


class Periodicity(NamedTuple):
    """Of one record. Rows from `distinct` on are exact copies of earlier ones.

    It is `tracked` if the outputs repeat far more exactly than the inputs, as under a controller.
    """

    period: int | None
    distinct: int
    tracked: bool = False


def periodicity(record: Record) -> Periodicity:
    rows, period = len(record.y), _period(record.u)
    if period is None:
        return Periodicity(None, rows)
    changes = [(s[period:] - s[:-period]) / (np.nanstd(s, axis=0) + 1e-300) for s in record]
    copied = np.all([(np.abs(each) <= _COPY).all(axis=1) for each in changes], axis=0)
    end = period + int(np.flatnonzero(~copied).max(initial=-1)) + 1
    of_u, of_y = (np.nanstd(each, axis=0).max() for each in changes)
    return Periodicity(period, min(end + -end % period, rows), bool(of_y < _TRACKING * of_u))


def _period(u: np.ndarray) -> int | None:
    u = u[:_PERIOD_ROWS]
    rows = len(u)
    if rows < 2 * _SHORTEST_PERIOD or not u.size:
        return None
    u = np.nan_to_num(u - np.nanmean(u, axis=0))
    u = u / np.where(u.any(axis=0), u.std(axis=0), 1)
    products = np.fft.irfft((abs(np.fft.rfft(u, 2 * rows, axis=0)) ** 2).sum(axis=1))[:rows]
    energy = np.cumsum((u**2).sum(axis=1))
    overlap = energy[::-1] + energy[-1] - np.concatenate([[0], energy[:-1]])
    mismatch = (1 - 2 * products / np.maximum(overlap, 1e-300))[: rows // 2 + 1]
    # A smooth input resembles itself at short lags without repeating.
    repeats = (mismatch < _REPEAT_TOLERANCE**2) & (np.maximum.accumulate(mismatch) > 0.5)
    if not repeats.any() or (first := int(repeats.argmax())) < _SHORTEST_PERIOD:
        return None
    return first + int(mismatch[first : first + first // 4].argmin())
