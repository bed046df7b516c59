"""Whether a log may have been taken under feedback, and whether it excites the plant.

With a controller in the loop, u(t) is a function of y(t). A model with a direct term then learns
that function backwards, and scores perfectly. No statistic tells the two readings apart in every
case, so a direct term is admitted only on evidence that the input was chosen without looking.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsid.model.scaling import Scaling
from jaxsid.records.data import Data
from jaxsid.records.lags import Lags
from jaxsid.solvers.least_squares import complete_rows

_MEMORY, _CONTROLLER_ORDER = 10, 3
# The share of an input's surprise that past outputs may explain in an open loop.
_HARMLESS = 0.05
# With less than this share of its surprise left once y(t) is known, an input is a function of it.
_DETERMINED, _GOVERNED = 0.02, 0.002
_RANK = 1e-10


class Excitation(NamedTuple):
    """`determined`: the outputs alone fix the input. `poor`: it is one step or one sine."""

    open_loop: bool
    determined: bool
    poor: bool


def excitation(data: Data, index: int) -> Excitation:
    """What records without gaps say of input `index`."""
    signals, outputs = [record.u[:, index] for record in data.records], len(data.outputs)
    memory = int(np.clip(len(data) // (10 * (outputs + 1) * len(data.records)), 1, _MEMORY))
    order = min(_CONTROLLER_ORDER, memory)
    table = Lags(na=memory, nb=memory + 1, nk=0).regressors(outputs, 1)
    swapped = Data(u=[record.y for record in data.records], y=signals)
    x, target = complete_rows(swapped, table, Scaling.of(swapped))
    u = target[:, 0]

    def known(own: int, first: int = 1, last: int = 0) -> Float[np.ndarray, "rows columns"]:
        """`own` samples of the input's past, and those lags of the outputs."""
        of_outputs = (table.u.lag >= first) & (table.u.lag <= last)
        return np.column_stack(
            [x[:, np.concatenate([table.y.lag <= own, of_outputs])], np.ones(len(x))]
        )

    def left(*lags: int) -> float:
        columns = known(*lags)
        return float(np.mean((u - columns @ np.linalg.lstsq(columns, u, _RANK)[0]) ** 2))

    def chance(parameters: int) -> float:
        return float(np.exp(-(parameters + 4 * np.sqrt(2 * parameters)) / len(u)))

    changes = np.abs(u - x[:, 0])
    moves = changes[changes > 0.02]
    # A controller behind a coarse converter holds its output too, but then moves it by one step.
    held = 0 < len(moves) < 0.6 * len(u) and np.median(moves) > 0.4
    white = left(memory) > 0.95 * chance(memory)
    # A moving setpoint hides a controller from the whole record, but not between its steps.
    with_present, without = (np.column_stack([known(order, first, order), u]) for first in (0, 1))
    pieces = np.array_split(np.arange(len(u)), max(len(u) // (2 * with_present.shape[1] + 2), 1))
    pieces = pieces[:: len(pieces) // 100 + 1]
    shares = _unexplained_in(pieces, with_present) / _unexplained_in(pieces, without)
    governed = np.quantile(shares, 0.25) < _GOVERNED
    foreseen = left(memory, 1, memory) < (1 - _HARMLESS) * chance(memory * outputs) * left(memory)
    determined = left(order, 0, order) < _DETERMINED * left(order, 1, order)
    open_loop = bool(held or white or not (governed or determined or foreseen))
    poor = left(min(2, memory)) < 1e-12 or np.count_nonzero(changes) < 2
    return Excitation(open_loop, determined and not open_loop, bool(poor))


def _unexplained_in(pieces: list[np.ndarray], table: np.ndarray) -> Float[np.ndarray, " pieces"]:
    """The mean square that the other columns leave of the last, in each piece of the rows."""
    stack = np.zeros((len(pieces), len(pieces[0]), table.shape[1]))
    for padded, rows in zip(stack, pieces, strict=True):
        padded[: len(rows)] = table[rows]
    basis, sizes, _ = np.linalg.svd(stack[..., :-1], full_matrices=False)
    basis *= (sizes > _RANK * sizes[:, :1])[:, None]
    left = stack[..., -1:] - basis @ (basis.mT @ stack[..., -1:])
    return (left**2).sum(axis=(1, 2)) / list(map(len, pieces)) + 1e-20
