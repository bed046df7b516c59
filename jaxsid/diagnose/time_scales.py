"""How fast the outputs follow the inputs, how long they remember, and whether they run away."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxsid.cells.linear import determinant_roots
from jaxsid.core.errors import InputError
from jaxsid.diagnose.delays import delayed_rows
from jaxsid.model.scaling import Scaling
from jaxsid.records.data import Data
from jaxsid.records.excerpts import at_most
from jaxsid.solvers.arma import DISTURBANCES
from jaxsid.solvers.estimate import Values
from jaxsid.solvers.process.forms import LONGEST_DELAY, Paths, Rules, form_of, path_values, sources
from jaxsid.solvers.process.search import searched
from jaxsid.solvers.series import output_series

_LONGEST_FORECAST, _AUTOREGRESSION_ORDER, _ROWS_PER_COEFFICIENT = 32, 20, 20
# More would take minutes.
_MOST_PATHS = 64
_SKETCH_ROWS = 12_000
# The sensitivities that an output's search may take, and so many more for each input. That is twice
# what a process needs. On other plants every change of form helps a little, and none enough.
_BUDGET, _BUDGET_PER_INPUT = 100, 250


class Path(NamedTuple):
    """How an output follows an input, in samples. `lag` is infinite if it integrates."""

    size: float
    dead_time: float
    lag: float


class Sketch(NamedTuple):
    """Each output's `values` in a process model of a `sample` of the records, in this `scaling`."""

    sample: Data
    scaling: Scaling
    values: Sequence[Values]


@np.errstate(all="ignore")
def sketched(data: Data, direct: Sequence[bool], longest: int) -> Sketch | None:
    """The likeliest process model that a brief search finds. Its noise absorbs drift."""
    if not 0 < len(data.inputs) * len(data.outputs) <= _MOST_PATHS:
        return None
    sample, scaling = at_most(data, _SKETCH_ROWS), Scaling.of(data)
    try:
        outputs = output_series(sample, scaling)
    except InputError:
        return None
    longest = min(longest, sample.longest // 6, LONGEST_DELAY)
    rules = [Rules((-float(own), float(longest))) for own in direct]
    budget = _BUDGET + _BUDGET_PER_INPUT * len(rules)
    found = [searched(s, Paths(rules, s.longest), DISTURBANCES["auto"], budget) for s in outputs]
    return Sketch(sample, scaling, [each.values for each in found])


def paths_of(sketch: Sketch) -> dict[tuple[int, int], Path]:
    """By input and output."""
    found = {}
    for output, values in enumerate(sketch.values):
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
        variance = np.var(rows[:, -1] - rows[:, :-1] @ weights)
        misses = variance * np.cumsum(response[order - 1 :] ** 2)
        horizons.append(np.sum(misses < own.var() / 2))
    return max(int(np.median(horizons)), 1)


def largest_pole(data: Data, delays: Mapping[int, int]) -> float:
    """The size of the largest pole, as the lesser of what ARX models of two orders give."""
    outputs, sizes = len(data.outputs), []
    for order in (2, 4):
        table, x, y = delayed_rows(data, delays, order, order)
        if len(y) < 10 * table.size:
            return 0.0
        weights = np.linalg.lstsq(x, y)[0][: order * outputs]
        a = np.dstack([np.eye(outputs), np.zeros((outputs, outputs, order))])
        a[:, table.y.channel, table.y.lag] = -weights.T
        sizes.append(abs(determinant_roots(a)).max(initial=0))
    return float(min(sizes))
