"""The loss of a model on records, as a function of a flat point."""

import copy
import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float

from jaxsid.core.errors import InputError
from jaxsid.core.parallel import in_threads
from jaxsid.core.precision import (
    Held,
    cast,
    kernel,
    real_dtype,
    single_precision,
    working_precision,
)
from jaxsid.model.loops import runs_natively
from jaxsid.model.rollout import Horizon
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.solvers.sweep import Loss, Recursion, Sums, sweep
from jaxsid.solvers.tape import Plan, lay_out

# Accelerators need many lanes to be busy. On a CPU, lanes are threads, and worth it if long.
_ACCELERATOR_LANES, _CPU_LANES, _ROWS_PER_THREAD = 256, 2, 4000


class SoftSquare(eqx.Module):
    """The square of errors well below `scale`, and linear beyond it (the pseudo-Huber loss)."""

    scale: Float[Any, " outputs"]

    def __call__(self, errors: Float[Array, "rows outputs"]) -> Float[Array, "rows outputs"]:
        return 2 * errors**2 / (1 + (1 + (errors / self.scale[None, :]) ** 2) ** 0.5)


class Point(NamedTuple):
    """The trained leaves, flat, and the state that each chunk starts from."""

    parameters: Float[Any, " parameters"]
    starts: Float[Any, "lanes chunks state"]


class Objective:
    """Mean losses per output, for models of one structure on one set of records.

    The records are cut into chunks of about `chunk` rows. With `estimated`, the state at the start
    of each is part of the point; otherwise `warmup` measured rows set it. Objectives of the same
    `capacity` in rows share their programs. `fuse` asks for the optimiser's loop to be compiled
    too, which pays where many short records are fitted on a CPU.
    """

    @working_precision()
    def __init__(
        self,
        model: Model,
        data: Data,
        horizon: Horizon,
        *,
        warmup: int | None = None,
        estimated: bool = False,
        chunk: int | None = None,
        loss: Loss | None = None,
        sample_weights: Float[np.ndarray, " rows"] | None = None,
        capacity: int = 0,
        fuse: bool = False,
        mesh: Any = None,
    ) -> None:
        self.template = model.replaced(cell=model.cell.padded())
        cell = self.template.cell
        trainable = cell.trainable()
        masks = zip(jax.tree.leaves(trainable), jax.tree.leaves(cell), strict=True)
        shapes = tuple(np.shape(leaf) if np.any(mask) else None for mask, leaf in masks)
        if all(shape is None for shape in shapes):
            raise InputError("this cell has nothing to train")
        self.threaded = mesh is None and jax.default_backend() == "cpu"
        self.mesh = mesh
        lanes = _CPU_LANES if len(data) > _CPU_LANES * _ROWS_PER_THREAD else 1
        lanes = lanes if jax.default_backend() == "cpu" else _ACCELERATOR_LANES
        warmup = model.reach if estimated else model.warmup if warmup is None else warmup
        tape = lay_out(model, data, warmup, chunk, lanes, sample_weights, capacity)
        self.totals, self.starts = tape.totals, tape.starts
        brief = lanes == 1 and max(len(data), capacity) <= _CPU_LANES * _ROWS_PER_THREAD
        self.fused = fuse and brief and self.threaded and not single_precision()
        independent = horizon == 1 and not (cell.hidden_size or data.missing or estimated)
        # The tape supplies the input regressors, so their delays need not shape the program.
        frame = self.template.replaced(info=None, u_reach=0)
        steps = 1 if horizon == "free" else horizon
        native = self.threaded and steps == 1 and runs_natively(frame)
        free = np.bool_(horizon == "free")
        self.recursion = Recursion(frame, free, shapes, steps, independent, estimated, native)
        self.loss = loss or SoftSquare(np.full(len(model.outputs), np.inf))
        self.signals, self.plans = jax.device_put(cast(tape.signals)), tape.plans
        self.trainable = self.flat(trainable).astype(bool)
        self.decayed = self.flat(cell.decayed()) * self.trainable
        self.rounding = float(np.finfo(real_dtype()).eps)
        self._held: tuple[Any, list[Held]] = None, []

    def one_step(self) -> "Objective":
        """The same chunks with the measurements fed back, through the same compiled programs."""
        other = copy.copy(self)
        other.recursion, other._held = replace(self.recursion, free=np.False_), (None, [])
        return other

    @property
    def lanes(self) -> list[Held]:
        """For each lane, the arguments of `sweep` that stay the same from pass to pass."""
        if self._held[0] is not self.loss:
            plans = map(Plan._make, zip(*self.plans, strict=True))
            fixed = self.recursion, self.loss, self.signals
            self._held = self.loss, [Held((*fixed, plan)) for plan in plans]
        return self._held[1]

    def flat(self, tree: Any) -> Float[np.ndarray, " parameters"]:
        """The trained leaves of a tree like the cell, as one vector."""
        pairs = zip(jax.tree.leaves(tree), self.recursion.shapes, strict=True)
        parts = [np.broadcast_to(leaf, shape).ravel() for leaf, shape in pairs if shape is not None]
        return np.concatenate(parts).astype(float)

    def point(self, model: Model) -> Point:
        return Point(self.flat(model.cell.padded()), self.starts)

    def model(self, point: Point) -> Model:
        """The model at a point, still padded."""
        recursion = self.recursion
        cell = recursion.model(recursion.leaves(np.array(point.parameters, float))).cell
        return self.template.replaced(cell=cell)

    def sums(
        self,
        points: Sequence[Point],
        emphases: Sequence[np.ndarray] | None = None,
        carry_on: bool = False,
    ) -> list[Sums]:
        """A pass for each point, with the equations if the outputs' `emphases` are given.

        The losses are means. `by_chunk` and `entered` keep a leading axis of lanes.
        """
        flags = emphases is not None, np.bool_(carry_on)
        weights = [each / self.totals for each in emphases or [self.totals] * len(points)]
        if self.threaded:
            lanes = self.lanes

            def run(job: tuple[int, int]) -> Sums:
                point, lane = points[job[0]], job[1]
                moving = point.parameters, point.starts[lane], weights[job[0]]
                return Sums(*map(np.asarray, _sweep(lanes[lane], *moving, *flags)))

            done = in_threads(run, list(itertools.product(range(len(points)), range(len(lanes)))))
            results = [Sums(*zip(*(next(done) for _ in lanes), strict=True)) for _ in points]
        else:
            batch = [np.stack(part) for part in (*zip(*points, strict=True), weights)]
            shared = self.recursion, self.loss, self.signals, self.plans, flags
            stacked = across_starts(_sweep_lanes, shared, batch, self.mesh)
            results = [Sums(*parts) for parts in zip(*stacked, strict=True)]
        with np.errstate(all="ignore"):
            return [
                Sums(
                    sum(each.losses) / self.totals,
                    functools.reduce(np.add, each.products),
                    np.asarray(each.by_chunk),
                    np.asarray(each.entered),
                    sum(each.moments),
                )
                for each in results
            ]


@kernel
def _sweep(fixed: Any, *moving: Any) -> Sums:
    return sweep(*fixed, *moving)


def _sweep_lanes(shared: Any, own: Any) -> Sums:
    (recursion, loss, signals, plans, flags), (parameters, starts, emphasis) = shared, own

    def lane(plan: Any, start: Array) -> Sums:
        return sweep(recursion, loss, signals, plan, parameters, start, emphasis, *flags)

    return jax.vmap(lane)(plans, starts)


def across_starts(function: Any, shared: Any, batch: Any, mesh: Any) -> Any:
    """`function(shared, row)` for each row of `batch`, vectorised, and sharded over any mesh."""
    count = len(jax.tree.leaves(batch)[0])
    size = count if mesh is None else -(-count // mesh.size) * mesh.size
    filled = jax.tree.map(lambda leaf: np.asarray(leaf)[np.arange(size) % count], batch)
    return jax.tree.map(
        lambda leaf: np.asarray(leaf)[:count], _mapped(function, shared, filled, mesh)
    )


@kernel
def _mapped(function: Any, shared: Any, batch: Any, mesh: Any) -> Any:
    arrays, others = eqx.partition(shared, eqx.is_array)

    def local(arrays: Any, batch: Any) -> Any:
        results = jax.vmap(lambda row: function(eqx.combine(arrays, others), row))(batch)
        return results if mesh is None else jax.lax.all_gather(results, mesh.axis_names, tiled=True)

    if mesh is None:
        return local(arrays, batch)
    whole, split = jax.P(), jax.P(mesh.axis_names)
    sharded = jax.shard_map(
        local, mesh=mesh, in_specs=(whole, split), out_specs=whole, check_vma=False
    )
    return sharded(arrays, batch)
