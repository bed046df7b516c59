"""Records cut into pieces that each run from a state of their own, and those runs."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsid.cells.ode import ODE, Scales
from jaxsid.cells.probing import PROBES, with_method
from jaxsid.core.errors import InputError
from jaxsid.core.precision import Held, jit_disabled, kernel, pad_axis, to_numpy
from jaxsid.model.loops import runs_natively, scan
from jaxsid.model.prediction import stretches
from jaxsid.model.single import Model
from jaxsid.records.data import Data, Record

_BLOCK_ROWS = 1024
# A state whose spread is this small a part of its size has stood still.
_STILL = 1e-7


class Run(NamedTuple):
    """For each row of the pieces: the state in physical units, and the scaled errors or NaN."""

    states: Float[np.ndarray, "rows states"]
    errors: Float[np.ndarray, "rows outputs"]


class Pieces(NamedTuple):
    """The records end to end, and each piece's first predicted row and its end."""

    data: Data
    signals: Record
    weights: Float[np.ndarray, " rows"] | None
    reach: int
    spans: Int[np.ndarray, "pieces 2"]

    @staticmethod
    def of(data: Data, reach: int, weights: Any = None) -> "Pieces":
        """A piece for each stretch with no missing input."""
        offsets = np.cumsum([0, *(len(record.y) for record in data.records)])
        spans = [
            (offset + own.begin, offset + own.end)
            for record, offset in zip(data.records, offsets, strict=False)
            for own in stretches(record, reach, 0)
        ]
        if not spans:
            raise InputError("too few rows: none has all the inputs")
        signals = Record(*map(np.vstack, zip(*data.records, strict=True)))
        weights = None if weights is None else weights / weights[weights > 0].mean()
        return Pieces(data, signals, weights, reach, np.array(spans))

    @property
    def lengths(self) -> Int[np.ndarray, " pieces"]:
        return self.spans[:, 1] - self.spans[:, 0]

    @property
    def firsts(self) -> Int[np.ndarray, " pieces"]:
        """Where each piece begins among the `rows`."""
        return np.cumsum(self.lengths) - self.lengths

    @property
    def rows(self) -> Int[np.ndarray, " rows"]:
        shifts = np.repeat(self.spans[:, 0] - self.firsts, self.lengths)
        return shifts + np.arange(len(shifts))

    def opening(self, whole: "Pieces") -> Bool[np.ndarray, " pieces"]:
        """Which pieces begin where one of those that they were cut from does."""
        return np.isin(self.spans[:, 0], whole.spans[:, 0])

    def from_origin(self, model: Model) -> Float[np.ndarray, "pieces states"]:
        """For each piece, the state that the model was guessed or last fitted to start from."""
        return np.tile(cell_of(model).scales_of("states").offset, (len(self.spans), 1))

    def cut(self, length: int, stride: int) -> "Pieces":
        """Pieces of `length` rows, one every `stride`. A short remainder joins the last."""
        spans = [
            (first, end if end - first < 1.5 * length else first + length)
            for begin, end in self.spans.tolist()
            for first in range(begin, max(end - length // 2, begin + 1), stride)
        ]
        return self._replace(spans=np.array(spans))

    def records(self) -> tuple[Data, Any]:
        """Each piece as a record, after a lead row if inputs are interpolated; and the weights."""
        parts = [slice(first - self.reach, end) for first, end in self.spans.tolist()]
        u, y = self.signals
        # That row is not scored, and must not hold a record up for want of an output.
        lead = np.zeros((self.reach, y.shape[1]))
        records = [Record(u[own], np.vstack([lead, y[own][self.reach :]])) for own in parts]
        weights = self.weights
        weights = None if weights is None else np.concatenate([weights[own] for own in parts])
        return self.data.with_records(records), weights

    @np.errstate(all="ignore")
    def run(
        self, model: Model, starts: Float[np.ndarray, "pieces states"], fed: bool = False
    ) -> Run:
        """From physical `starts`, in free run or with the measurements `fed` back."""
        rows, (offset, scale) = self.rows, cell_of(model).scales_of("states")
        u, y = model.scaling.scale_u(self.signals.u), model.scaling.scale_y(self.signals.y)
        x, y = model.regressors.gather(u, y, rows), y[rows]
        opens, given = np.zeros(len(rows), bool), np.zeros((len(rows), len(scale)))
        opens[self.firsts], given[self.firsts] = True, (starts - offset) / scale
        size = len(rows) if jit_disabled() else _BLOCK_ROWS
        # Padding starts from NaN, where the integration has nothing to do.
        columns = (x, 0), (y if fed else np.nan * y, np.nan), (opens, True), (given, np.nan)
        padded = [pad_axis(own, -(-len(rows) // size) * size, value=v) for own, v in columns]
        numerics, hidden, blocks = model.numerics(), given[0], []
        held, native = Held(numerics), runs_natively(numerics)
        for first in range(0, len(rows), size):
            hidden, block = _run(
                held, hidden, [own[first : first + size] for own in padded], native
            )
            blocks.append(to_numpy(block))
        states, predicted = np.split(np.vstack(blocks)[: len(rows)].astype(float), [len(scale)], 1)
        errors = np.where(np.isfinite(predicted), predicted, np.inf) - y
        if self.weights is not None:
            weights = self.weights[rows, None]
            errors = np.where(weights > 0, errors * np.sqrt(weights), np.nan)
        return Run(offset + scale * states, errors)


@kernel
def _run(model: Any, hidden: Array, rows: list[Array], native: bool) -> tuple[Array, Array]:
    def sample(hidden: Array, row: list[Array]) -> tuple[Array, Array]:
        x, y, opens, given = row
        hidden = jnp.where(opens, given, hidden)
        predicted, _, following = model.react(hidden, x, y, ~jnp.isnan(y))
        return following, jnp.concatenate([hidden, predicted])

    return scan(sample, hidden, rows, native)


def cell_of(model: Model) -> ODE:
    assert isinstance(model.cell, ODE)
    return model.cell


def adapted(model: Model, pieces: Pieces, run: Run, kept: Any = True, keep: bool = False) -> Model:
    """The same equations, with scales, probes, statistics and a method that suit the states met.

    Only the `kept` rows count. The hidden state's zero becomes the run's first state.
    """
    cell, kept = cell_of(model), kept & np.isfinite(run.states).all(axis=1)
    states, size = run.states[kept], cell.hidden_size
    if not len(states):
        return model
    spread, level = states.std(axis=0), abs(states).max(axis=0)
    spread = np.where(spread > _STILL * level, spread, np.where(level > 0, level, 1))
    pairs = zip((states[0], spread), cell.scales, strict=True)
    scales = Scales(*(np.r_[new, old[size:]] for new, old in pairs))
    scaled = (states - states[0]) / spread
    mean = scaled.mean(axis=0)
    # Another record may start where this one never went.
    covariance = (scaled - mean).T @ (scaled - mean) / len(scaled) + 0.01 * np.eye(size)
    gain = cell.statistics.gain * (cell.scales_of("states").scale / spread)[:, None]
    statistics = cell.statistics._replace(mean=mean, covariance=covariance, gain=gain)
    met = np.hstack([states, pieces.signals.u[pieces.rows[kept], : cell.rates.sizes[1]]])

    def picked(count: int) -> np.ndarray:
        return met[np.linspace(0, len(met) - 1, count).round().astype(int)]

    learned = cell.learned and cell.learned._replace(points=picked(len(cell.learned.points)))
    cell = replace(
        cell, scales=scales, statistics=statistics, probes=picked(PROBES), learned=learned
    )
    return model.replaced(cell=with_method(cell, keep))
