"""Full-batch descent with an Optax optimiser: `init` and a pure `step`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsid.core.precision import bucket, choose, kernel
from jaxsid.solvers.gauss_newton import Cost
from jaxsid.solvers.layout import Plan
from jaxsid.solvers.objective import Objective, Passes, Point, across_starts
from jaxsid.solvers.sweep import Recursion, block_losses


class State(NamedTuple):
    """One start's best point and its cost, where the optimiser is, and a factor on its steps."""

    point: Point
    value: Float[Any, ""]
    latest: Point
    memory: Any
    stride: Float[Any, ""]

    @property
    def active(self) -> Any:
        return np.True_

    def restarted(self) -> "State":
        """The state for another loss."""
        return self._replace(value=np.float64(np.inf))


@kernel
def init(recursion: Recursion, optimiser: Any, point: Point) -> State:
    one = jnp.ones((), point.parameters.dtype)
    return State(point, np.inf * one, point, optimiser.init(_as_tree(recursion, point)), one)


def step(passes: Passes, cost: Cost, optimiser: Any, state: State) -> tuple[State, Array]:
    """The next state, and the cost where this step began."""
    import optax

    recursion, trainable, (best, least, point, memory, stride) = *passes[:2], state

    def value_of(point: Point) -> Array:
        parameters = jnp.where(trainable, point.parameters, jax.lax.stop_gradient(point.parameters))
        starts = point.starts if recursion.estimated else jax.lax.stop_gradient(point.starts)
        lanes = jax.vmap(lambda *own: _lane_losses(passes, parameters, *own))(passes.plans, starts)
        return cost(lanes.sum(axis=0) / passes.totals, Point(parameters, starts))

    value, gradient = jax.value_and_grad(value_of)(point)
    sound = jnp.isfinite(value + sum(leaf.sum() for leaf in gradient))
    best, least = choose(sound & (value < least), (point, value), (best, least))
    here, slope = (_as_tree(recursion, each) for each in (point, gradient))
    extras = {"value": value, "grad": slope, "value_fn": lambda at: value_of(_as_point(at))}
    optimiser = optax.with_extra_args_support(optimiser)
    # Optax mixes types, whatever strictness the caller keeps for their own code.
    with jax.numpy_dtype_promotion("standard"):
        changes, memory = optimiser.update(slope, memory, here, **extras)
    updates = _as_point(changes)
    moved = Point(
        point.parameters + jnp.where(trainable, stride * updates.parameters, 0),
        point.starts + stride * updates.starts * float(recursion.estimated),
    )
    # After a step that diverges, go on from the best point with shorter steps.
    back = State(best, least, best, optimiser.init(_as_tree(recursion, best)), stride / 2)
    return choose(sound, (State(best, least, moved, memory, stride), value), (back, least))


def advance(
    objective: Objective, cost: Cost, optimiser: Any, states: Sequence[State], steps: Any, most: int
) -> list[tuple[State, Float[Any, " most"]]]:
    """Each state after `steps` of at `most` so many, and the cost at each, with NaN after them."""
    # Reverse mode needs a fixed count of blocks. Rounding it up a little shares programs.
    plans = objective.passes.plans
    count = int(plans.count.max())
    blocks = count + -count % bucket(count // 8, 1)
    passes = objective.passes._replace(
        recursion=replace(objective.recursion, native=False),
        plans=Plan._make([*(part[:, :blocks] for part in plans[:-1]), plans.count]),
    )
    return across_starts(_steps, (passes, cost, optimiser, steps, most), states, objective.mesh)


def _steps(shared: Any, state: State) -> Any:
    *problem, steps, most = shared

    def recorded(index: Array, carry: Any) -> Any:
        state, value = step(*problem, carry[0])  # pyright: ignore[reportCallIssue]
        return state, carry[1].at[index].set(value)

    return jax.lax.fori_loop(0, steps, recorded, (state, jnp.full(most, np.nan, state.value.dtype)))


def _as_tree(recursion: Recursion, point: Point) -> Any:
    """What an optimiser sees, so it can tell leaves apart: the cell's trained ones, and states."""
    supply = iter(recursion.leaves(point.parameters))
    leaves = [None if shape is None else next(supply) for shape in recursion.shapes]
    return jax.tree.unflatten(jax.tree.structure(recursion.frame.cell), leaves), point.starts


def _as_point(tree: Any) -> Point:
    cell, starts = tree
    return Point(jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(cell)]), starts)


def _lane_losses(passes: Passes, parameters: Array, plan: Plan, starts: Array) -> Array:
    recursion = passes.recursion
    leaves = recursion.leaves(parameters)

    @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
    def run(slots: Array, columns: tuple[Array, ...]) -> tuple[Array, Array]:
        block = Plan._make([*columns, plan.count])
        rows = recursion.rows(passes.signals, block)
        # Padding, whose `end` is 0, starts afresh so that it cannot drift off to infinity.
        slots = jnp.where(block.opens | (block.end == 0), starts[block.chunk][None], slots)
        slots, (_, errors) = recursion.simulate(leaves, slots, rows)
        return slots, block_losses(passes.loss, errors, rows)

    slots = jnp.zeros((recursion.steps, starts.shape[1]), starts.dtype)
    return jax.lax.scan(run, slots, tuple(plan[:-1]))[1].sum(axis=0)
