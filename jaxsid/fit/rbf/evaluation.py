"""The weights and objectives of a whole population of masks."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxsid import evolve
from jaxsid.core.precision import pad_axis, platform
from jaxsid.evolve import arrays
from jaxsid.fit.rbf.problem import Problem, slots_of_each
from jaxsid.fit.rbf.solvers import Ridge, ridge_weights
from jaxsid.solvers.control import unbatched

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

        def solve(key: PRNGKeyArray, rows: Array, active: Array) -> Solution:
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
            weights = _in_size_classes(problem, rows, active)
            mse = jax.vmap(problem.ridge_mse)(rows, weights)
            solution = weights, problem.best_bias(rows, weights), mse
        else:
            solution = jax.vmap(solve)(keys, rows, active)
        return evolve.Evaluation(jax.vmap(judge)(rows, active, *solution), info=solution[:2])


@unbatched  # Under `vmap`, a switch would run all of its branches.
def _in_size_classes(
    problem: Problem, rows: Int[Array, "pop slots"], active: Bool[Array, "pop slots"]
) -> Float[Array, "pop outputs slots"]:
    """`Ridge`'s weights, in batches of like size, each cut to the narrowest width that holds it."""
    (count, slots), penalty = rows.shape, problem.penalty
    widths = [slots * (index + 1) // _CLASSES for index in range(_CLASSES)]

    def solve(width: int, rows: Array, active: Array) -> Array:
        subsets = jax.vmap(problem.subset)(rows[:, :width], active[:, :width])
        return pad_axis(jax.vmap(ridge_weights, (0, None))(subsets, penalty), slots, axis=2)

    def batch(own: tuple[Array, Array]) -> Array:
        too_narrow = own[1][-1, np.array(widths[:-1])].sum(dtype=jnp.int32)
        return jax.lax.switch(too_narrow, [functools.partial(solve, w) for w in widths], *own)

    places = arrays.places(active.sum(axis=1, dtype=jnp.float32))
    order = arrays.unsort(jnp.arange(count, dtype=jnp.uint32), places)
    order = jnp.pad(order, (0, -count % _BATCH), mode="edge")
    weights = jax.lax.map(batch, arrays.take((rows, active), order.reshape(-1, _BATCH)))
    return weights.reshape(-1, *weights.shape[2:])[places]
