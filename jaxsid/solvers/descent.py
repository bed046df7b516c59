"""Full-batch steps of an Optax optimiser, for several starts at once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxsid.core.precision import bucket, choose, kernel
from jaxsid.solvers.gauss_newton import Cost
from jaxsid.solvers.objective import Objective, Point, across_starts
from jaxsid.solvers.sweep import Loss, Recursion, block_losses
from jaxsid.solvers.tape import Plan, Signals

_ROUNDS = 50


class _Descent(NamedTuple):
    """One start: where it is, the optimiser's state, its best point, and a factor on its steps."""

    point: Point
    memory: Any
    best: Point
    least: Any
    stride: Any


def descend(
    objective: Objective, cost: Cost, points: Sequence[Point], optimiser: Any, iterations: int
) -> Iterator[tuple[list[Point], np.ndarray]]:
    """In rounds: each start's best point so far, and the cost at each of the round's steps."""
    # Reverse mode needs a fixed count of blocks. Rounding it up a little shares programs.
    count = int(objective.plans.count.max())
    blocks = count + -count % bucket(count // 8, 1)
    plans = Plan._make(
        [*(part[:, :blocks] for part in objective.plans[:-1]), objective.plans.count]
    )
    recursion, loss = replace(objective.recursion, native=False), objective.loss
    weighting = cost.weights / objective.totals, cost.decay, objective.trainable
    batch = Point(*map(np.stack, zip(*points, strict=True)))
    state = _first_state(optimiser, recursion, batch)
    length = -(-iterations // _ROUNDS)
    for done in range(0, iterations, length):
        count = min(length, iterations - done)
        if objective.loss is not loss:
            # The least cost so far was measured with another loss.
            loss, state = objective.loss, state._replace(least=np.full(len(points), np.inf))
        problem = recursion, loss, objective.signals, plans
        shared = problem, weighting, optimiser, np.int32(count), length
        state, values = across_starts(_steps, shared, state, objective.mesh)
        yield [Point(*parts) for parts in zip(*state.best, strict=True)], values[:, :count]


@kernel
def _first_state(optimiser: Any, recursion: Recursion, batch: Point) -> _Descent:
    infinite = jnp.full(len(batch.parameters), jnp.inf, batch.parameters.dtype)
    memory = jax.vmap(lambda point: optimiser.init(_as_tree(recursion, point)))(batch)
    return _Descent(batch, memory, batch, infinite, jnp.ones_like(infinite))


def _as_tree(recursion: Recursion, point: Point) -> Any:
    """What an optimiser sees, so it can tell leaves apart: the cell's trained ones, and states."""
    supply = iter(recursion.leaves(point.parameters))
    leaves = [None if shape is None else next(supply) for shape in recursion.shapes]
    return jax.tree.unflatten(jax.tree.structure(recursion.frame.cell), leaves), point.starts


def _as_point(tree: Any) -> Point:
    cell, starts = tree
    return Point(jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(cell)]), starts)


def _steps(shared: Any, state: Any) -> Any:
    import optax

    problem, (weights, decay, trainable), optimiser, count, length = shared
    optimiser: Any = optax.with_extra_args_support(optimiser)

    def value_of(point: Point) -> Array:
        parameters = jnp.where(trainable, point.parameters, jax.lax.stop_gradient(point.parameters))
        recursion, loss, signals, plans = problem
        starts = point.starts if recursion.estimated else jax.lax.stop_gradient(point.starts)
        lane = jax.vmap(lambda *own: _lane_losses(recursion, loss, signals, parameters, *own))
        return weights @ lane(plans, starts).sum(axis=0) + decay @ parameters**2

    def step(index: Array, carry: Any) -> Any:
        (point, memory, best, least, stride), values = carry
        value, gradient = jax.value_and_grad(value_of)(point)
        sound = jnp.isfinite(value + sum(leaf.sum() for leaf in gradient))
        best, least = choose(sound & (value < least), (point, value), (best, least))
        here, slope = (_as_tree(problem[0], each) for each in (point, gradient))
        extras = {"value": value, "grad": slope, "value_fn": lambda at: value_of(_as_point(at))}
        # Optax mixes types, whatever strictness the caller keeps for their own code.
        with jax.numpy_dtype_promotion("standard"):
            changes, remembered = optimiser.update(slope, memory, here, **extras)
        updates = _as_point(changes)
        moved = Point(
            point.parameters + jnp.where(trainable, stride * updates.parameters, 0),
            point.starts + stride * updates.starts * float(problem[0].estimated),
        )
        # After a step that diverges, go on from the best point with shorter steps.
        onward = _Descent(moved, remembered, best, least, stride)
        back = _Descent(best, optimiser.init(_as_tree(problem[0], best)), best, least, stride / 2)
        return choose(sound, onward, back), values.at[index].set(jnp.where(sound, value, least))

    return jax.lax.fori_loop(0, count, step, (state, jnp.zeros(length, weights.dtype)))


def _lane_losses(
    recursion: Recursion, loss: Loss, signals: Signals, parameters: Array, plan: Plan, starts: Array
) -> Array:
    leaves = recursion.leaves(parameters)

    @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
    def run(slots: Array, columns: tuple[Array, ...]) -> tuple[Array, Array]:
        block = Plan._make([*columns, plan.count])
        rows = recursion.rows(signals, block)
        # Padding, whose `end` is 0, starts afresh so that it cannot drift off to infinity.
        slots = jnp.where(block.opens | (block.end == 0), starts[block.chunk][None], slots)
        slots, (_, errors) = recursion.simulate(leaves, slots, rows)
        return slots, block_losses(loss, errors, rows)

    slots = jnp.zeros((recursion.steps, starts.shape[1]), starts.dtype)
    return jax.lax.scan(run, slots, tuple(plan[:-1]))[1].sum(axis=0)
