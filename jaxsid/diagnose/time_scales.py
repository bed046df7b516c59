"""How fast the outputs follow the inputs, how long they remember, and whether they run away."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

from jaxsid.model.scaling import Scaling
from jaxsid.records.data import Data
from jaxsid.records.lags import Lags
from jaxsid.solvers.least_squares import complete_rows

_LONGEST_FORECAST, _AUTOREGRESSION_ORDER, _ROWS_PER_COEFFICIENT = 32, 20, 20
_TIME_CONSTANT_RATIO = 1.25


def time_constants(data: Data, delays: Mapping[int, int]) -> Float[np.ndarray, " outputs"]:
    """For each output, the first-order lag, in samples, through which the inputs explain it best.

    It is infinite if longer than the record shows, and NaN if it explains less than half.
    """
    u, y = max(data.records, key=lambda record: len(record.y))
    time, size = np.arange(len(y)), 2 << len(y).bit_length()
    felt = np.column_stack([u[np.maximum(time - lag, 0), i] - u[0, i] for i, lag in delays.items()])
    spectrum, y = np.fft.rfft(felt / (felt.std(axis=0) + 1e-300), size, axis=0), y - y.mean(axis=0)
    constants = np.exp(np.arange(-1, np.log(len(y)), np.log(_TIME_CONSTANT_RATIO)))

    def unexplained(constant: float) -> Float[np.ndarray, " outputs"]:
        fading = np.exp(-time / constant)
        lagged = np.fft.irfft(spectrum * np.fft.rfft(fading / fading.sum(), size)[:, None], axis=0)
        known = np.column_stack([lagged[: len(y)], fading, np.ones(len(y))])
        return (y - known @ np.linalg.lstsq(known, y)[0]).var(axis=0) / (y.var(axis=0) + 1e-300)

    shares = np.array([unexplained(constant) for constant in constants])
    best = constants[shares.argmin(axis=0)]
    return np.where(shares.min(axis=0) > 0.5, np.nan, np.where(best > len(y) / 2, np.inf, best))


def forecast_horizon(data: Data) -> int:
    """How far ahead an autoregression still explains half of the typical output's variance."""
    y = max(data.records, key=lambda record: len(record.y)).y
    order, horizons = int(np.clip(len(y) // _ROWS_PER_COEFFICIENT, 1, _AUTOREGRESSION_ORDER)), []
    for own in (y - y.mean(axis=0)).T:
        rows = sliding_window_view(own, order + 1)
        weights = np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0]
        response = np.eye(order)[-1]
        for _ in range(_LONGEST_FORECAST - 1):
            response = np.append(response, response[-order:] @ weights)
        misses = np.var(rows[:, -1] - rows[:, :-1] @ weights) * np.cumsum(
            response[order - 1 :] ** 2
        )
        horizons.append(np.sum(misses < own.var() / 2))
    return max(int(np.median(horizons)), 1)


def largest_pole(data: Data, delays: Mapping[int, int]) -> float:
    """The size of the largest pole, as the lesser of what ARX models of two orders give."""
    inputs, outputs, sizes = len(data.inputs), len(data.outputs), []
    for order in (2, 4):
        spans = [range(delays[i], delays[i] + order) if i in delays else () for i in range(inputs)]
        table = Lags(na=order, u=spans).regressors(inputs, outputs)
        x, y = complete_rows(data, table, Scaling.of(data))
        if len(y) < 10 * table.size:
            return 0.0
        weights = np.linalg.lstsq(np.column_stack([x, np.ones(len(x))]), y)[0][: order * outputs]
        companion = np.eye(order * outputs, k=-outputs)
        companion[:outputs, (table.y.lag - 1) * outputs + table.y.channel] = weights.T
        sizes.append(np.abs(np.linalg.eigvals(companion)).max())
    return float(min(sizes))
