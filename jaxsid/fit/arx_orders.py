"""The search over ARX orders and delays."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float, Int

from jaxsid.core import limits
from jaxsid.core.errors import InputError, check_count
from jaxsid.core.tables import Table
from jaxsid.fit.checks import regressors_for
from jaxsid.fit.gaps import with_whole_rows
from jaxsid.records.data import Data, check_data
from jaxsid.records.lags import Lags
from jaxsid.solvers.arx_losses import ArxLosses
from jaxsid.solvers.least_squares import check_rows

_PRINTED_ROWS = 10


@dataclass(frozen=True, repr=False, eq=False)
class ArxOrders:
    """ARX structures, best first. Indexing gives their `Lags`.

    `loss` is the mean squared one-step error V on the fitted rows (for several outputs, the
    geometric mean), and `scores` holds "aic", "mdl" and, if there was such data, "validation".
    """

    orders: Sequence[tuple[Any, Any, Any]]
    parameters: Int[np.ndarray, " structures"]
    loss: Float[np.ndarray, " structures"]
    scores: dict[str, Float[np.ndarray, " structures"]]
    criterion: str

    @property
    def best(self) -> Lags:
        return self[0]

    def __len__(self) -> int:
        return len(self.orders)

    def __getitem__(self, index: int) -> Lags:
        return Lags(*self.orders[index])

    def table(self, rows: int | None = None) -> Table:
        """The first `rows` structures; by default all."""
        columns = [c[:rows].tolist() for c in (self.parameters, self.loss, *self.scores.values())]
        cells = [(*orders, *others) for orders, *others in zip(self.orders, *columns, strict=False)]
        caption = f"{len(cells)} of {len(self)} ARX structures, ranked by {self.criterion}"
        return Table(("na", "nb", "nk", "parameters", "loss", *self.scores), cells, caption)

    def __repr__(self) -> str:
        return repr(self.table(_PRINTED_ROWS))

    def _repr_html_(self) -> str:
        return self.table(_PRINTED_ROWS)._repr_html_()


def search_arx_orders(
    data: Data,
    na: Any = range(1, 11),
    nb: Any = range(1, 11),
    nk: Any = range(1, 11),
    *,
    validation: Data | None = None,
    criterion: Literal["validation", "aic", "mdl"] | None = None,
    intercept: bool = True,
    warmup: int | None = None,
    mesh: Mesh | None = None,
) -> ArxOrders:
    """Rank every combination of the listed orders and delays, from one pass over the data.

    An entry of a list is a number for all channels, or has one per channel. The default criterion
    is the loss on `validation` if that is given, and else MDL. Structures that reach past `warmup`,
    or have more than one parameter for every two rows, are left out.
    """
    criterion = criterion or ("mdl" if validation is None else "validation")
    if criterion not in ("validation", "aic", "mdl"):
        raise InputError(f"the criterion is 'validation', 'aic' or 'mdl', not {criterion!r}")
    for given in (data, data if validation is None else validation):
        check_data(given)
    if criterion == "validation" and validation is None:
        raise InputError("ranking by validation loss needs validation data")
    inputs, outputs = len(data.inputs), len(data.outputs)
    lists = Lags(na, nb, nk) if inputs else Lags(na, 0, 0)
    choices = [c if isinstance(c, tuple) else (c,) for c in (lists.na, lists.nb, lists.nk)]
    limits.check("ARX structures", len(choices[0]) * len(choices[1]) * len(choices[2]))
    kinds = ("na", outputs, "outputs"), ("nb", inputs, "inputs"), ("nk", inputs, "inputs")
    per_channel = [_per_channel(own, *kind) for own, kind in zip(choices, kinds, strict=True)]
    grid = np.indices([len(own) for own in choices]).reshape(3, -1)
    orders, counts, delays = (values[i] for values, i in zip(per_channel, grid, strict=True))

    last = np.where(counts > 0, delays + counts - 1, 0)
    reach = np.maximum(orders.max(axis=1), last.max(axis=1, initial=0))
    sizes = orders.sum(axis=1) + counts.sum(axis=1)
    kept = (sizes > 0) & (reach <= (np.inf if warmup is None else check_count(warmup, "warmup", 0)))
    if not kept.any():
        raise InputError("no structure is left: each has no regressors or reaches past the warm-up")
    spans = [range(delays[kept, i].min(), last[kept, i].max() + 1) for i in range(inputs)]
    table = regressors_for(data, Lags(na=orders[kept].max(axis=0), u=spans))
    data = with_whole_rows(data, table, selects=True)
    if validation is not None:
        validation = with_whole_rows(validation.aligned_to(data.channels), table, selects=True)
    losses = ArxLosses(data, table, intercept, validation, mesh)
    rows, parameters = losses.rows.min(), sizes + bool(intercept)
    check_rows(rows, int(parameters[kept].min()))
    kept &= parameters <= max(rows / 2, parameters[kept].min())

    offsets = table.u.lag - delays[kept][:, table.u.channel]
    of_u = (offsets >= 0) & (offsets < counts[kept][:, table.u.channel])
    used = np.hstack([table.y.lag <= orders[kept][:, table.y.channel], of_u])[:, None]
    d, loss = parameters[kept], _geometric_mean(losses(used, fitted=True))
    scores = {"aic": np.log(loss * (1 + 2 * d / rows)), "mdl": loss * (1 + d * np.log(rows) / rows)}
    if validation is not None:
        scores["validation"] = _geometric_mean(losses(used))
    rank = np.lexsort((d, scores[criterion]))
    listed = list(itertools.compress(itertools.product(*choices), kept))
    ranked = {name: values[rank] for name, values in scores.items()}
    return ArxOrders([listed[i] for i in rank], d[rank] * outputs, loss[rank], ranked, criterion)


def _per_channel(choices: tuple[Any, ...], name: str, channels: int, kind: str) -> np.ndarray:
    if not choices or any(entry is None for entry in choices):
        raise InputError(f"{name} lists nothing to search")
    for entry in choices:
        if np.array(entry, object).shape not in ((), (channels,)):
            raise InputError(
                f"an entry of {name} is one number or one for each of {channels} {kind}"
            )
    return np.array([np.broadcast_to(entry, channels) for entry in choices], int)


def _geometric_mean(losses: np.ndarray) -> np.ndarray:
    return np.exp(np.log(losses).mean(axis=-1))
