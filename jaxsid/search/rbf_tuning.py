"""The lags, width, ridge and linear part for `fit_pareto_rbf`, by how greedy networks do."""

import functools
import itertools
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from jaxsid.core.errors import InputError
from jaxsid.core.parallel import in_threads
from jaxsid.core.precision import pad_axis
from jaxsid.core.progress import Progress
from jaxsid.fit.rbf.greedy import cell_at, greedy_cells, largest_poles
from jaxsid.fit.rbf.problem import make_problem
from jaxsid.fit.rbf.rows import Rows, likeliest_ridge
from jaxsid.fit.scope import Scope
from jaxsid.model.info import Info
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.records.lags import Regressors, Taps
from jaxsid.search.folds import Fold
from jaxsid.search.stacks import overall_each, stack_errors

_ORDERS = (1, 1), (2, 1), (2, 2), (3, 2), (3, 3), (4, 4), (6, 6), (9, 9), (1, 4), (3, 16), (0, 16)
_MOST_REGRESSORS, _ROWS_PER_REGRESSOR = 48, 8
_ROWS, _CANDIDATES, _SLOTS = 4096, 192, 48
_RIDGES = np.array([0.1, 3, 100])
_SIZE_SHARES = np.array([1 / 16, 1 / 4, 1 / 2, 1])
# Each stage varies one field of the best choice so far.
_SHAPES = (("width", (0.35, 0.8, 5.0)), ("fading", (0.25, 1.0)), ("balance", (0.3, 3.0)))
_FINALISTS = 4
# The least that an axis counts. Widths stay finite, so that training can still move them.
_FAINTEST = 1e-3
# Far from the centres only the linear part acts. If that is unstable, the error counts this much.
_UNSTABLE = 1.1


class Choice(NamedTuple):
    """A table, and how Gaussians see its regressors.

    `width` is a multiple of the regressors' spread, and `ridge` of the likeliest ridge. Each older
    sample of a channel counts `fading` times the one before, and inputs count `balance` times
    outputs. So a long memory can serve the linear part without diluting the Gaussians.
    """

    table: int
    width: float = 2.0
    fading: float = 0.6
    balance: float = 1.0
    linear: bool = True
    ridge: float = 1.0

    def widths(self, table: Regressors, rows: Rows, given: float | None) -> np.ndarray:
        """A width for each regressor: the user's, if one is `given`."""
        if given is not None:
            return np.full(table.size, float(given))
        relevance = np.concatenate(
            [self.fading ** _ages(table.y), self.balance * self.fading ** _ages(table.u)]
        )
        relevance = np.maximum(relevance, _FAINTEST)
        return self.width * rows.spread(relevance) / relevance


def _ages(taps: Taps) -> np.ndarray:
    """How many newer samples of its channel each tap has."""
    return np.arange(len(taps.channel)) - np.searchsorted(taps.channel, taps.channel)


def tables_for(scope: Scope) -> list[Regressors]:
    """The user's lags, or orders from low to high, from each input's delay and from before it."""
    if scope.given is not None:
        return [scope.given]
    orders = scope.distinct((na, nb, early) for early in (False, True) for na, nb in _ORDERS)
    tables = [scope.lags(*each) for each in orders] or [scope.lags(1, 1)]
    most = max(min(_MOST_REGRESSORS, len(scope.data) // _ROWS_PER_REGRESSOR), tables[0].size)
    return [table for table in tables if table.size <= most]


def tuned(
    tables: Sequence[Regressors],
    scope: Scope,
    fold: Fold,
    scaling: Scaling,
    slots: int,
    width: float | None,
    ridge: float | None,
    linear: bool | None,
    progress: Progress,
) -> Choice:
    """Every table, then each setting that is None in turn, then the best few tables again."""
    best = Choice(0, linear=linear is not False)
    if len(tables) == 1 and None not in (width, ridge, linear):
        return best
    count = min(_CANDIDATES, len(fold.train))
    slots = min(slots, _SLOTS, count)
    reaches = {"y_reach": max(t.y.reach for t in tables), "u_reach": max(t.u.reach for t in tables)}

    @functools.cache
    def trial(choice: Choice) -> tuple[float, float]:
        """The least held-out error of a few sizes and ridges, and the ridge that it had."""
        table = tables[choice.table]
        try:
            rows = Rows.of(fold.train, table, scaling, _ROWS)
        except InputError:
            return np.inf, 1.0
        common, places = _in_common_shape(table, tables)
        x, widths = np.zeros((len(rows.x), len(places))), np.full(len(places), np.inf)
        x[:, places], widths[places] = rows.x, choice.widths(table, rows, width)
        rows = Rows(x, rows.y)
        centres = rows.candidates(count, scope.generator(5))
        problem = make_problem(*rows, centres, widths[None], linear=choice.linear)
        ridges = _RIDGES * likeliest_ridge(problem, slots) if ridge is None else np.array([ridge])
        sizes = np.ceil(slots * _SIZE_SHARES).astype(int)
        cells = greedy_cells(problem, ridges.tolist(), sizes.tolist())
        frame = Model(cell_at(cells, 0), common, scaling, Info(scope.data.channels))
        frame = frame.replaced(**reaches)
        errors = overall_each(stack_errors(frame, cells, fold.judged, scope))
        errors *= np.where(largest_poles(cells, common.y) > 1, _UNSTABLE, 1)
        # On few held-out samples, a larger table must win clearly.
        handicap = 1 + table.size / len(fold.held_out)
        return min(errors) * handicap, float(_RIDGES[np.argmin(errors) // len(sizes)])

    stages = [[{name: value} for value in values] for name, values in _SHAPES if width is None]
    bounded = [{"linear": False}, {"linear": False, "width": 1.0, "fading": 1.0}]
    bounded = bounded[: (linear is None) * (1 + (width is None))]
    total = len(tables) + sum(map(len, [*stages, bounded])) + min(len(tables), _FINALISTS)
    done = itertools.count(1)

    def ranked(changes: list[dict[str, Any]]) -> list[Choice]:
        choices = [best._replace(**change) for change in changes]
        for _ in in_threads(trial, choices):
            progress("choosing lags and width", next(done), total)
        return sorted(choices, key=trial)

    finalists = ranked([{"table": index} for index in range(len(tables))])[:_FINALISTS]
    best = finalists[0]
    for changes in [*stages, [{"table": choice.table} for choice in finalists], bounded]:
        best = min([best, *ranked(changes)], key=trial)
    return best._replace(ridge=trial(best)[1])


def _in_common_shape(
    table: Regressors, tables: Sequence[Regressors]
) -> tuple[Regressors, np.ndarray]:
    """The table in the shape that holds them all, and which of its regressors are real.

    The others get infinite width and no slope, so all trials share one compiled program.
    """
    sides, places = [], []
    for side, newest in ((attrgetter("y"), 1), (attrgetter("u"), 0)):
        taps, count = side(table), max(len(side(other).lag) for other in tables)
        sides.append(Taps(pad_axis(taps.lag, count, value=newest), pad_axis(taps.channel, count)))
        places.append(np.arange(count) < len(taps.lag))
    return Regressors(*sides), np.concatenate(places)
