"""The loss of a model on records, as a function of a flat point."""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxsid.core.errors import InputError
from jaxsid.core.parallel import in_threads
from jaxsid.core.precision import (
    Held,
    array_module,
    cast,
    kernel,
    platform,
    real_dtype,
    single_precision,
    to_numpy,
    traced,
    working_precision,
)
from jaxsid.model.loops import runs_natively
from jaxsid.model.rollout import Horizon, over_slots
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.solvers.layout import Plan, Signals, lay_out
from jaxsid.solvers.losses import Loss, squared
from jaxsid.solvers.sweep import Recursion, Sums, sweep

# Accelerators need many lanes to be busy. On a CPU, lanes are threads, and worth it if long.
_ACCELERATOR_LANES, _CPU_LANES, _ROWS_PER_THREAD = 256, 2, 4000

# Calls a function on some arguments, in one program with other threads' like calls.
Batch = Callable[..., Any]


class Point(NamedTuple):
    """The trained leaves, flat, and the state that each chunk starts from."""

    parameters: Float[Any, " parameters"]
    starts: Float[Any, "lanes chunks state"]


class Passes(NamedTuple):
    """An objective as a program takes it."""

    recursion: Recursion
    trainable: Bool[Any, " parameters"]
    loss: Loss
    signals: Signals
    plans: Plan
    totals: Float[Any, " outputs"]

    def sums(self, point: Point, emphasis: Any = None, carry_on: Any = np.False_) -> Sums:
        """One pass, with the equations if the outputs' `emphasis` is given.

        The losses are means. `by_chunk` and `entered` keep a leading axis of lanes.
        """
        weights = (1 if emphasis is None else emphasis) / self.totals
        fixed, rest = (self.recursion, self.loss, self.signals), (emphasis is not None, carry_on)

        def lane(plan: Plan, starts: Any) -> Sums:
            return sweep(*fixed, plan, point.parameters, starts, weights, *rest)

        losses, products, by_chunk, entered, moments = over_slots(lane, self.plans, point.starts)
        return Sums(losses.sum(0) / self.totals, products.sum(0), by_chunk, entered, moments.sum(0))

    def no_sums(self, point: Point, differentiate: bool) -> Sums:
        return self.recursion.no_sums(*point, differentiate)


class Objective:
    """Mean losses per output, for models of one structure on one set of records.

    The records are cut into chunks of about `chunk` rows. With `estimated`, the state at the start
    of each is part of the point; otherwise `warmup` measured rows set it. Objectives of the same
    `capacity` in rows share their programs. `fuse` asks for the optimiser's loop to be compiled
    too, which pays where many short records are fitted on a CPU; under a trace it always is.
    With a `batch`, that loop runs vectorised with those of other objectives.
    """

    def __init__(
        self,
        model: Model,
        data: Data,
        horizon: Horizon,
        *,
        warmup: int | None = None,
        estimated: bool = False,
        chunk: int | None = None,
        loss: Loss = squared,
        sample_weights: Float[Any, " rows"] | None = None,
        stand_ins: tuple[Data, float] | None = None,
        capacity: int = 0,
        fuse: bool = False,
        mesh: Any = None,
        batch: Batch | None = None,
    ) -> None:
        self.traced = traced(model, data, sample_weights)
        self.template = self._padded(model)
        cell, trainable = self.template.cell, self.template.cell.trainable()
        shapes = tuple(
            np.shape(leaf) if array_module(mask) is not np or np.any(mask) else None
            for mask, leaf in zip(jax.tree.leaves(trainable), jax.tree.leaves(cell), strict=True)
        )
        if all(shape is None for shape in shapes):
            raise InputError("this cell has nothing to train")
        on_cpu = platform() == "cpu"
        self.mesh, self.batch = mesh, batch
        self.threaded = mesh is None and batch is None and on_cpu and not self.traced
        threads = len(data) > _CPU_LANES * _ROWS_PER_THREAD and not self.traced
        lanes = (_CPU_LANES if threads else 1) if on_cpu else _ACCELERATOR_LANES
        warmup = model.reach if estimated else model.warmup if warmup is None else warmup
        signals, plans, self.starts, totals = lay_out(
            model, data, warmup, chunk, lanes, sample_weights, capacity, stand_ins
        )
        brief = max(len(data), capacity) <= _CPU_LANES * _ROWS_PER_THREAD
        self.fused = self.traced or (fuse and brief and self.threaded and not single_precision())
        complete = array_module(data) is np and not data.missing
        independent = horizon == 1 and complete and not (cell.hidden_size or estimated)
        # The layout supplies the input regressors, so their delays need not shape the program.
        frame = self.template.replaced(info=None, u_reach=0)
        steps = 1 if horizon == "free" else horizon
        native = self.threaded and steps == 1 and runs_natively(frame)
        free = np.bool_(horizon == "free")
        self.recursion = Recursion(frame, free, shapes, steps, independent, estimated, native)
        self.trainable = self.flat(trainable) > 0
        self.decayed = self.flat(cell.decayed()) * self.flat(trainable)
        with working_precision(signals):
            self.rounding, signals = (
                float(np.finfo(real_dtype()).eps),
                jax.device_put(cast(signals)),
            )
        self._hold(Passes(self.recursion, self.trainable, loss, signals, plans, totals))

    def one_step(self) -> "Objective":
        """The same chunks with the measurements fed back, through the same compiled programs."""
        recursion = replace(self.recursion, free=np.False_)
        return copy.copy(self)._hold(self.passes._replace(recursion=recursion))

    def with_loss(self, loss: Loss) -> "Objective":
        same = loss is self.passes.loss
        return self if same else copy.copy(self)._hold(self.passes._replace(loss=loss))

    def flat(self, tree: Any) -> Float[Any, " parameters"]:
        """The trained leaves of a tree like the cell, as one vector."""
        xp, pairs = (
            array_module(tree),
            zip(jax.tree.leaves(tree), self.recursion.shapes, strict=True),
        )
        parts = [xp.broadcast_to(leaf, shape) for leaf, shape in pairs if shape is not None]
        return xp.concatenate([part.ravel().astype(float) for part in parts])

    def point(self, model: Model) -> Point:
        return Point(self.flat(self._padded(model).cell), self.starts)

    def model(self, point: Point) -> Model:
        """The model at a point, still padded."""
        leaves = self.recursion.leaves(array_module(point).array(point.parameters, float))
        return self.template.replaced(cell=self.recursion.model(leaves).cell)

    def no_sums(self, point: Point, differentiate: bool) -> Sums:
        return self.passes.no_sums(point, differentiate)

    @np.errstate(all="ignore")
    def sums(self, point: Point, emphasis: Any = None, carry_on: Any = np.False_) -> Sums:
        """`Passes.sums`, compiled. On a CPU each lane has a thread."""
        if not self.threaded or len(self._lanes) == 1:
            return to_numpy(_sums(self.held, point, emphasis, carry_on))

        def run(lane: int) -> Sums:
            own = Point(point.parameters, point.starts[lane, None])
            return to_numpy(_sums(self._lanes[lane], own, emphasis, carry_on))

        losses, products, by_chunk, entered, moments = zip(
            *in_threads(run, range(len(self._lanes))), strict=True
        )
        products = functools.reduce(np.add, products)
        return Sums(sum(losses), products, np.vstack(by_chunk), np.vstack(entered), sum(moments))

    def _padded(self, model: Model) -> Model:
        return model if self.traced else model.replaced(cell=model.cell.padded())

    def _hold(self, passes: Passes) -> "Objective":
        self.passes, self.recursion, count = passes, passes.recursion, len(passes.plans.count)
        parts = [Plan(*(part[lane, None] for part in passes.plans)) for lane in range(count)]
        self._lanes = [Held(passes._replace(plans=part)) for part in parts * self.threaded]
        self.held = self._lanes[0] if self._lanes else passes
        return self


@kernel
def _sums(passes: Any, *moving: Any) -> Sums:
    return passes.sums(*moving)


def across_starts(function: Any, shared: Any, states: Sequence[Any], mesh: Any) -> list[Any]:
    """`function(shared, state)` for each state, vectorised, and sharded over any mesh."""
    count, xp = len(states), array_module(states)
    size = count if mesh is None else -(-count // mesh.size) * mesh.size
    batch = jax.tree.map(
        lambda *leaves: xp.stack(leaves), *(states[i % count] for i in range(size))
    )
    results = to_numpy(_mapped(function, shared, batch, mesh))
    return [jax.tree.map(lambda leaf, i=index: leaf[i], results) for index in range(count)]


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
