"""Lags, width, ridge and linear part, chosen by how greedy networks do on held-out samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxsid.data import Data
from jaxsid.errors import InputError
from jaxsid.fit.rbf.greedy import greedy_cells
from jaxsid.fit.rbf.judging import Course, frame_of, risk, runs_away
from jaxsid.fit.rbf.rows import Rows, likeliest_ridge
from jaxsid.lags import Regressors, Taps
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.precision import host_generator, pad_axis, to_numpy
from jaxsid.progress import Progress

_ROWS, _CANDIDATES, _SLOTS = 4096, 192, 48
_WIDTHS = (0.25, 0.5, 1.0, 2.0, 4.0)
_RIDGES = np.array([0.1, 3, 100])
_SIZE_SHARES = np.array([1 / 16, 1 / 4, 1 / 2, 1])
# How many of the best tables at the middle width go on to try the other widths.
_FINALISTS = 3


class Choice(NamedTuple):
    """`width` is a multiple of the rows' natural width, and `ridge` of the likeliest ridge."""

    table: int
    width: float = 1.0
    linear: bool = True
    ridge: float = 1.0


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
        """Every table at one width, then the best few at every width, then no linear part."""
        widths = _WIDTHS if self.width is None else (1.0,)
        start = Choice(0, linear=self.linear is not False)
        if len(self.tables) * len(widths) == 1 and None not in (self.ridge, self.linear):
            return start
        rows = self._rows()
        total = len(rows) + min(len(rows), _FINALISTS) * (len(widths) - 1)
        total += len(widths) * (self.linear is None)
        results: dict[Choice, tuple[float, float]] = {}

        def ranked(choices: list[Choice]) -> list[Choice]:
            for choice in choices:
                if choice not in results:
                    results[choice] = self._trial(choice, rows)
                    progress("choosing lags and width", len(results), total)
            return sorted(choices, key=lambda choice: results[choice][0])

        finalists = ranked([start._replace(table=index) for index in rows])[:_FINALISTS]
        best = ranked([choice._replace(width=w) for choice in finalists for w in widths])[0]
        if self.linear is None:
            best = ranked([best, *(best._replace(width=w, linear=False) for w in widths)])[0]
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
        frame, places = self._frame(self.tables[choice.table])
        rows = all_rows[choice.table]
        width = self.width or choice.width * rows.natural_width
        x, widths = np.zeros((len(rows.x), frame.regressors.size)), np.full(len(places), np.inf)
        x[:, places], widths[places] = rows.x, width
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
        return float(risks.min()), float(_RIDGES[risks.argmin() // len(sizes)])

    def _frame(self, table: Regressors) -> tuple[Model, np.ndarray]:
        """A model of the one shape that holds every table, and which of its regressors are real.

        The others have infinite width and no slope, so all trials share their compiled programs.
        """
        sides, places = [], []
        for side in (0, 1):
            taps, count = table[side], max(len(other[side].lag) for other in self.tables)
            sides.append(
                Taps(pad_axis(taps.lag, count, value=1 - side), pad_axis(taps.channel, count))
            )
            places.append(np.arange(count) < len(taps.lag))
        frame = frame_of(Regressors(*sides), self.scaling).replaced(
            y_reach=max(other.y.reach for other in self.tables),
            u_reach=max(other.u.reach for other in self.tables),
        )
        return frame, np.concatenate(places)
