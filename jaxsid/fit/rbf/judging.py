"""Errors of a whole stack of networks in one program, and which networks can be trusted."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsid.cells.linear import Linear
from jaxsid.cells.rbf import RBF
from jaxsid.core.errors import InputError
from jaxsid.core.precision import kernel, pad_axis, to_numpy
from jaxsid.fit.rbf.rows import excerpt
from jaxsid.model.prediction import stretches
from jaxsid.model.rollout import Horizon, rollout
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model, State
from jaxsid.records.data import Data, Record
from jaxsid.records.lags import Regressors

_BLOCK_ROWS = 128
# Past this many states, eigenvalues cost more than the search; the runs alone then judge.
_LARGEST_COMPANION = 64


def hold_out(data: Data, validation: Data | float, lead: int) -> tuple[Data, Data]:
    """The records to fit on, and those to judge on: `validation`, or that share of each record.

    A record's end comes with `lead` more rows to start from. A share of 0 holds nothing out.
    """
    if isinstance(validation, Data):
        return data, validation.aligned_to(data.channels)
    if validation == 0:
        return data, data
    heads, ends = [], []
    for u, y in data.records:
        cut = round(len(y) * (1 - validation))
        first = max(cut - lead, 0)
        heads.append(Record(u[:cut], y[:cut]))
        ends.append(Record(u[first:], y[first:]))
    return data.with_records(heads), data.with_records(ends)


def frame_of(table: Regressors, scaling: Scaling) -> Model:
    """A model whose cell is yet to be put in."""
    return Model(Linear(None, None), table, scaling).replaced(info=None)


class Course(NamedTuple):
    """Stretches of records end to end, for networks to run through without a restart.

    Each stretch opens with measured rows, which flush the one before out of the window. `seen`
    is NaN where a network feeds back its own output, and `target` where a row is not scored.
    """

    u: Float[np.ndarray, "time inputs"]
    seen: Float[np.ndarray, "time outputs"]
    target: Float[np.ndarray, "time outputs"]
    slots: int

    @staticmethod
    def of(data: Data, lead: int, horizon: Horizon, rows: int, name: str) -> "Course":
        """A course of about `rows` rows at most. `name` says in an error what the data are."""
        parts = [
            Record(record.u[begin - lead : end], record.y[begin - lead : end])
            for record in excerpt(data, rows, max(rows // 4, 4 * lead), lead).records
            for _, begin, end in stretches(record, lead, lead)
        ]
        longest = max((len(y) - lead for _, y in parts), default=0)
        # Most of a k-step run that short is a free run from the warm-up anyway.
        slots = 0 if horizon == "free" or 2 * horizon > longest + 1 else horizon
        seen, target = [y.copy() for _, y in parts], [y.copy() for _, y in parts]
        for measured, scored in zip(seen, target, strict=True):
            measured[len(measured) if slots else lead :] = np.nan
            scored[: lead + max(slots - 1, 0)] = np.nan
        if not parts or np.isnan(np.concatenate(target)).all(axis=0).any():
            raise InputError(
                f"too few rows: {name} leave nothing to score after {lead} samples of history"
            )
        inputs = [u for u, _ in parts]
        return Course(*map(np.concatenate, (inputs, seen, target)), slots=max(slots, 1))

    def residuals(self, frame: Model, cells: RBF) -> Float[np.ndarray, "cells time outputs"]:
        """Scaled errors of the stacked `cells`, each in `frame`'s place; 0 where not scored."""
        stack = (len(cells.bias), self.slots)
        shapes = (frame.u_reach, self.u.shape[1]), (frame.y_reach, self.seen.shape[1]), (0,)
        state = State(*(np.zeros(stack + shape) for shape in shapes))
        runs = []
        for first in range(0, len(self.u), _BLOCK_ROWS):
            rows = slice(first, first + _BLOCK_ROWS)
            u, seen = pad_axis(self.u[rows], _BLOCK_ROWS), pad_axis(self.seen[rows], _BLOCK_ROWS)
            state, predicted = _run_stack(frame, cells, state, u, seen)
            runs.append(predicted)
        predicted = np.concatenate(to_numpy(runs), axis=1)[:, : len(self.u), 0]
        with np.errstate(all="ignore"):
            errors = (predicted - self.target) / frame.scaling.y_scale
        return np.where(np.isnan(self.target), 0, errors)

    def errors(self, residuals: np.ndarray, spread: np.ndarray) -> Float[np.ndarray, " cells"]:
        """RMSE over `spread`, as a geometric mean over outputs; infinite for a diverged run."""
        with np.errstate(all="ignore"):
            rmse = np.sqrt((residuals**2).sum(axis=1) / (~np.isnan(self.target)).sum(axis=0))
            errors = np.exp(np.log(np.maximum(rmse / spread, 1e-15)).mean(axis=1))
        return np.where(np.isfinite(errors), errors, np.inf)


@kernel
def _run_stack(frame: Model, cells: RBF, states: State, u: Array, y: Array) -> tuple[State, Array]:
    def run(cell: RBF, state: State) -> tuple[State, Array]:
        return rollout(frame.replaced(cell=cell), state, u, y)

    return jax.vmap(run)(cells, states)


def runs_away(frame: Model, cells: RBF, samples: int) -> Bool[np.ndarray, " cells"]:
    """Whose linear part, all that acts far from the centres, doubles a state within `samples`."""
    taps, outputs = frame.regressors.y, cells.bias.shape[1]
    linear = np.nan_to_num(np.asarray(cells.linear, float)[:, :, : len(taps.lag)])
    size = taps.reach * outputs
    if not 0 < size <= _LARGEST_COMPANION:
        return np.zeros(len(linear), bool)
    companion = np.tile(np.eye(size, k=-outputs), (len(linear), 1, 1))
    companion[:, :outputs] = linear @ np.eye(size)[(taps.lag - 1) * outputs + taps.channel]
    return np.abs(np.linalg.eigvals(companion)).max(axis=1) > 2 ** (1 / samples)


def risk(held_out: np.ndarray, whole: np.ndarray, unstable: np.ndarray) -> np.ndarray:
    """The held-out error, raised for networks whose good score there may be luck.

    Those are the ones that do far worse, or worse than the mean, over the longer run through all
    of the data, and the ones that would run away outside it.
    """
    return np.maximum(held_out, np.where(whole > 1, whole, whole / 2)) * np.where(unstable, 2, 1)
