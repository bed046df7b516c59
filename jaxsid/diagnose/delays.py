"""Which inputs matter, and after what delay."""

from collections.abc import Mapping

import numpy as np

from jaxsid.diagnose.series import LONGEST_DELAY
from jaxsid.model.scaling import Scaling
from jaxsid.records.data import Data
from jaxsid.records.lags import Lags, Regressors
from jaxsid.solvers.arx_losses import ArxLosses
from jaxsid.solvers.least_squares import complete_rows

_MOST_COLUMNS = 1000
_WINDOW, _ORDER, _USUAL_LAGS = 5, 4, 20


def find_delays(data: Data, earliest: dict[int, int], longest: int) -> dict[int, int]:
    """The first lag at which each input acts, for those of the inputs in `earliest` that do.

    Each input's square is tried beside it, since a linear test alone is blind to an even effect.
    """
    inputs, outputs, usual = list(earliest), len(data.outputs), len(data) // len(data.records)
    affordable = min(usual // 6, _MOST_COLUMNS // (2 * len(inputs)), LONGEST_DELAY + _WINDOW)
    reach = max(min(affordable, longest), 1)
    window = int(np.clip(len(data) // (20 * len(inputs)), 1, min(_WINDOW, reach)))
    order = int(np.clip(len(data) // (20 * outputs), 1, min(_ORDER, reach)))
    mean = np.nanmean(np.vstack([record.u for record in data.records]), axis=0)
    both = [np.hstack([d, d**2]) for r in data.records for d in [(r.u - mean)[:, inputs]]]
    table = Lags(na=order, nb=reach + 1, nk=0).regressors(2 * len(inputs), outputs)
    losses = ArxLosses(Data(u=both, y=[record.y for record in data.records]), table)
    owner, rows = table.u.channel % len(inputs), losses.rows.min()

    def cost(first: np.ndarray, last: np.ndarray) -> np.ndarray:
        """Twice the negative log-likelihood per output, for stacks of lag spans."""
        of_u = (table.u.lag >= first[..., owner]) & (table.u.lag <= last[..., owner])
        of_y = np.ones((*of_u.shape[:-1], len(table.y.lag)), bool)
        return rows * np.log(losses(np.concatenate([of_y, of_u], axis=-1)[..., None, :]))

    def matters(rise: np.ndarray, lags: int) -> bool:
        return bool(rise.max() > (2 * lags + 2) * np.log(rows) / 2 + 4)

    first = np.array(list(earliest.values()))
    for place in list(range(len(inputs))) * min(len(inputs), 2):
        trials = np.tile(first, (max(reach - window + 2 - earliest[inputs[place]], 1), 1))
        trials[:, place] = earliest[inputs[place]] + np.arange(len(trials))
        costs = cost(trials, trials + window - 1)
        best = costs.sum(axis=1).argmin()
        # The best of many windows is a little better by luck, and smooth inputs blur the rest.
        gain = costs[0] - costs[best]
        first = trials[best if matters(gain / 2, window) and gain.max() > 0.05 * rows else 0]
    last, delays = first + window - 1, {}
    for place, index in enumerate(inputs):
        whole = np.where(np.arange(len(inputs)) == place, earliest[index], first)
        trials = np.tile(first, (last[place] + 2 - whole[place], 1))
        trials[:, place] = np.arange(whole[place], last[place] + 2)
        costs = cost(trials, np.broadcast_to(last, trials.shape))
        lost = [matters(own - costs[0], dropped) for dropped, own in enumerate(costs)]
        # An earlier lag may matter a little: only a clear absence of effect makes a delay.
        # Among hundreds of lags, one would show that much by luck.
        clear = np.log(rows) + 4 + 2 * np.log(max(len(trials) / _USUAL_LAGS, 1))
        sharp = [rise.max() > clear for rise in np.diff(costs, axis=0)]
        if any(lost):
            dropped = min(lost.index(True) - 1, [*sharp, True].index(True))
            delays[index] = int(trials[dropped, place])
    doubtful = {index: earliest[index] for index in inputs if index not in delays}
    if not delays or not doubtful:
        return delays or doubtful
    return delays | _acting_in_products(data, doubtful, delays, order)


def delayed_rows(
    data: Data, delays: Mapping[int, int], na: int, nb: int
) -> tuple[Regressors, np.ndarray, np.ndarray]:
    """An ARX table for the inputs in `delays`, its rows ending in a 1, and the outputs."""
    inputs = len(data.inputs)
    spans = [range(delays[i], delays[i] + nb) if i in delays else () for i in range(inputs)]
    table = Lags(na=na, u=spans).regressors(inputs, len(data.outputs))
    x, y = complete_rows(data, table, Scaling.of(data))
    return table, np.column_stack([x, np.ones(len(x))]), y


def _acting_in_products(
    data: Data, doubtful: dict[int, int], delays: dict[int, int], order: int
) -> dict[int, int]:
    """The inputs that show no effect alone, but do when multiplied by another signal."""
    first = doubtful | delays
    count = 1 if len(first) > 16 else 3
    table, x, y = delayed_rows(data, first, min(order, count), count)
    owners = np.concatenate([np.full(len(table.y.lag), -1), table.u.channel, [-1]])
    known = x[:, ~np.isin(owners, list(doubtful))]
    errors = y - known @ np.linalg.lstsq(known, y)[0]

    def acts(index: int) -> bool:
        """Whether one of its products follows the errors better than luck allows the best one."""
        terms = np.hstack([column[:, None] * errors for column in x[:, owners == index].T])
        scores = (x.T @ terms) ** 2 / (x.T**2 @ terms**2 + 1e-300)
        return bool(scores.max() > np.log(len(x) + 1) + 2 * np.log(scores.size))

    return {index: lag for index, lag in doubtful.items() if acts(index)}
