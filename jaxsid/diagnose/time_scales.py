"""How fast the outputs follow the inputs, how long they remember, and whether they run away."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxsid.core.errors import InputError
from jaxsid.model.scaling import Scaling
from jaxsid.records.data import Data
from jaxsid.records.lags import Lags
from jaxsid.solvers.arma import DISTURBANCES
from jaxsid.solvers.least_squares import complete_rows
from jaxsid.solvers.process.forms import Paths, Rules, form_of, path_values, sources
from jaxsid.solvers.process.search import searched
from jaxsid.solvers.series import output_series

_LONGEST_FORECAST, _AUTOREGRESSION_ORDER, _ROWS_PER_COEFFICIENT = 32, 20, 20
# More would take minutes.
_MOST_PATHS = 64


class Path(NamedTuple):
    """How an output follows an input, in samples. `lag` is infinite if it integrates."""

    size: float
    dead_time: float
    lag: float


@np.errstate(all="ignore")
def find_paths(data: Data, direct: Sequence[bool], longest: int) -> dict[tuple[int, int], Path]:
    """By input and output, the paths of the likeliest process model, whose noise absorbs drift."""
    if not 0 < len(data.inputs) * len(data.outputs) <= _MOST_PATHS:
        return {}
    try:
        outputs = output_series(data, Scaling.of(data))
    except InputError:
        return {}
    found, rules = {}, [Rules((-float(own), float(longest))) for own in direct]
    for output, series in enumerate(outputs):
        values = searched(series, Paths(rules, series.longest), DISTURBANCES["auto"]).values
        for source in sources(values):
            gain, log_lag, log_ratio, _, dead_time = path_values(values, source)
            # Two lags count as their sum, and a ringing pair by its period over 2π.
            lag = math.exp(log_lag + max(log_ratio, 0) / 2)
            integrates = form_of(values, source).integrator
            size = math.inf if integrates else abs(gain)
            found[source, output] = Path(size, dead_time, math.inf if integrates else lag)
    return found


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
