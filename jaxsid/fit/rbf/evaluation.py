"""The weights and objectives of a whole population of masks."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxsid import evolve
from jaxsid.core.precision import pad_axis, platform
from jaxsid.evolve import arrays
from jaxsid.fit.rbf.problem import Problem, slots_of_each
from jaxsid.fit.rbf.solvers import Ridge

# Each size class compiles the solver once more. Larger batches outgrow a core's cache.
_CLASSES, _NARROWEST, _BATCH = 4, 8, 4

Solution = tuple[Float[Array, "*pop outputs slots"], Array, Array]


class Evaluate(eqx.Module):
    """A batched `evaluate` for `evolve.NSGA2`, whose info is the weights and the bias.

    With `by_size`, small networks are solved without the largest one's padding. That takes longer
    to compile, so it does not suit a single call.
    """

    solver: Callable
    objectives: Callable
    slots: int

    def __call__(
        self,
        keys: PRNGKeyArray,
        masks: Bool[Array, "pop candidates"],
        args: tuple[Problem, Any],
        by_size: bool = True,
    ) -> evolve.Evaluation:
        problem, extra = args

        def solve(key: PRNGKeyArray | None, rows: Array, active: Array) -> Solution:
            subset = problem.subset(rows, active)
            weights, bias = self.solver(key, problem, subset)
            return weights, bias, problem.mse(subset, weights, bias)

        def judge(rows: Array, active: Array, weights: Array, bias: Array, mse: Array) -> Array:
            cell = problem.cell(rows, active, weights, bias)
            return jnp.asarray(self.objectives(cell, mse, extra))

        rows, active = slots_of_each(masks, self.slots)
        # Other solvers' answers may depend on the padding, and an accelerator wants one batch.
        suits = isinstance(self.solver, Ridge) and platform() == "cpu"
        if by_size and suits and self.slots >= _CLASSES * _NARROWEST:
            solution = _in_size_classes(jax.vmap(lambda *own: solve(None, *own)), rows, active)
        else:
            solution = jax.vmap(solve)(keys, rows, active)
        return evolve.Evaluation(jax.vmap(judge)(rows, active, *solution), info=solution[:2])


def _in_size_classes(
    solve: Callable[[Array, Array], Solution],
    rows: Int[Array, "pop slots"],
    active: Bool[Array, "pop slots"],
) -> Solution:
    """`solve(rows, active)`, with each network cut to the narrowest of a few widths that holds it.

    Networks are solved in order of size, a batch at a time. A class's last batch runs over into
    larger networks, whose own class then replaces those answers.
    """
    count, slots = rows.shape
    sizes = active.sum(axis=1, dtype=jnp.int32)
    order = arrays.order_by(sizes)
    queue = pad_axis(rows[order], count + _BATCH), pad_axis(active[order], count + _BATCH)
    solution = jax.tree.map(jnp.zeros_like, jax.eval_shape(solve, *queue))

    def batch(width: int, first: Array, index: Array, solution: Solution) -> Solution:
        at = first + index * _BATCH
        own = (jax.lax.dynamic_slice_in_dim(part, at, _BATCH)[:, :width] for part in queue)
        weights, *others = solve(*own)
        write = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=at, axis=0)
        return jax.tree.map(write, solution, (pad_axis(weights, slots, axis=2), *others))

    first = jnp.int32(0)
    for width in (slots * (index + 1) // _CLASSES for index in range(_CLASSES)):
        end = (sizes <= width).sum(dtype=jnp.int32)
        batches, body = (end - first + _BATCH - 1) // _BATCH, functools.partial(batch, width, first)
        solution, first = jax.lax.fori_loop(jnp.int32(0), batches, body, solution), end
    return arrays.take(solution, arrays.unsort(jnp.arange(count, dtype=jnp.int32), order))
