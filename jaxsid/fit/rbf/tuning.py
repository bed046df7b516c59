"""Lags, width, ridge and linear part, chosen by how greedy networks do on held-out samples."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from jaxsid.core.errors import InputError
from jaxsid.core.precision import host_generator, pad_axis, to_numpy
from jaxsid.core.progress import Progress
from jaxsid.fit.rbf.greedy import greedy_cells
from jaxsid.fit.rbf.judging import Course, frame_of, risk, runs_away
from jaxsid.fit.rbf.rows import Rows, likeliest_ridge
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.records.lags import Regressors, Taps

_ROWS, _CANDIDATES, _SLOTS = 4096, 192, 48
_RIDGES = np.array([0.1, 3, 100])
_SIZE_SHARES = np.array([1 / 16, 1 / 4, 1 / 2, 1])
# Each stage varies one field of the best choice so far.
_SHAPES = (("width", (0.35, 0.8, 5.0)), ("fading", (0.25, 1.0)), ("balance", (0.3, 3.0)))
_FINALISTS = 4
# The least that an axis counts. Widths stay finite, so that training can still move them.
_FAINTEST = 1e-3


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


@dataclass(frozen=True)
class Tuner:
    """What all trials share. `width`, `ridge` and `linear` are the user's, or None to choose."""

    fitting: Data
    tables: Sequence[Regressors]
    scaling: Scaling
    spread: np.ndarray
    held_out: Course
    whole: Course
    slots: int
    width: float | None
    ridge: float | None
    linear: bool | None
    key: Any

    def choose(self, progress: Progress) -> Choice:
        """Every table, then each setting in turn, then the best few tables again."""
        best = Choice(0, linear=self.linear is not False)
        if len(self.tables) == 1 and None not in (self.width, self.ridge, self.linear):
            return best
        rows = self._rows()
        stages = [[{name: v} for v in values] for name, values in _SHAPES if self.width is None]
        bounded: list[dict[str, Any]] = []
        if self.linear is None:
            bounded.append({"linear": False})
            if self.width is None:
                bounded.append({"linear": False, "width": 1.0, "fading": 1.0})
        total = len(rows) + sum(map(len, [*stages, bounded])) + min(len(rows), _FINALISTS)
        results: dict[Choice, tuple[float, float]] = {}
        done = itertools.count(1)

        def risk_of(choice: Choice) -> float:
            return results[choice][0]

        def ranked(changes: list[dict[str, Any]]) -> list[Choice]:
            choices = [best._replace(**change) for change in changes]
            for choice in choices:
                if choice not in results:
                    results[choice] = self._trial(choice, rows)
                progress("choosing lags and width", next(done), total)
            return sorted(choices, key=risk_of)

        finalists = ranked([{"table": index} for index in rows])[:_FINALISTS]
        for changes in [*stages, [{"table": choice.table} for choice in finalists], bounded]:
            best = min(results, key=risk_of)
            ranked(changes)
        best = min(results, key=risk_of)
        return best._replace(ridge=results[best][1])

    def _rows(self) -> dict[int, Rows]:
        """The rows of each table that gaps leave enough of."""
        found = {}
        for index, table in enumerate(self.tables):
            try:
                rows = Rows.of(self.fitting, table, self.scaling, _ROWS)
            except InputError:
                if index == 0:
                    raise
                continue
            if index == 0 or len(rows.x) > 4 * table.size:
                found[index] = rows
        return found

    def _trial(self, choice: Choice, all_rows: dict[int, Rows]) -> tuple[float, float]:
        """The least risk among greedy networks of a few sizes and ridges, and the ridge it had."""
        table, rows = self.tables[choice.table], all_rows[choice.table]
        frame, places = self._frame(table)
        x, widths = np.zeros((len(rows.x), frame.regressors.size)), np.full(len(places), np.inf)
        x[:, places], widths[places] = rows.x, choice.widths(table, rows, self.width)
        rows, longest = Rows(x, rows.y), max(len(other.x) for other in all_rows.values())
        count = min(_CANDIDATES, longest)
        centres = np.resize(rows.candidates(count, host_generator(self.key)), (count, len(places)))
        problem = rows.problem(centres, widths[None], choice.linear, longest)
        slots = min(self.slots, _SLOTS, count)
        if self.ridge is None:
            ridges = _RIDGES * likeliest_ridge(problem, slots)
        else:
            ridges = np.array([self.ridge], float)
        sizes = np.ceil(slots * _SIZE_SHARES).astype(int)
        cells = to_numpy(greedy_cells(problem, ridges, sizes, slots))
        held_out, whole = (
            course.errors(course.residuals(frame, cells), self.spread)
            for course in (self.held_out, self.whole)
        )
        risks = risk(held_out, whole, runs_away(frame, cells, len(self.whole.u)))
        # On few held-out samples, a larger table must win clearly.
        handicap = 1 + table.size / len(self.held_out.u)
        return float(risks.min()) * handicap, float(_RIDGES[risks.argmin() // len(sizes)])

    def _frame(self, table: Regressors) -> tuple[Model, np.ndarray]:
        """A model of the one shape that holds every table, and which of its regressors are real.

        The others have infinite width and no slope, so all trials share their compiled programs.
        """
        sides, places = [], []
        for side, newest in ((attrgetter("y"), 1), (attrgetter("u"), 0)):
            taps, count = side(table), max(len(side(other).lag) for other in self.tables)
            sides.append(
                Taps(pad_axis(taps.lag, count, value=newest), pad_axis(taps.channel, count))
            )
            places.append(np.arange(count) < len(taps.lag))
        frame = frame_of(Regressors(*sides), self.scaling).replaced(
            y_reach=max(other.y.reach for other in self.tables),
            u_reach=max(other.u.reach for other in self.tables),
        )
        return frame, np.concatenate(places)
