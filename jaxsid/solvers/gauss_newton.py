"""The cost that training minimises, and its damped Gauss-Newton equations.

All of it runs on NumPy arrays and, inside a compiled loop, on traced ones.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg.lapack import dposv  # pyright: ignore[reportAttributeAccessIssue]

from jaxsid.core.precision import array_module
from jaxsid.solvers.control import unbatched
from jaxsid.solvers.objective import Objective, Point
from jaxsid.solvers.solution import Solution
from jaxsid.solvers.sweep import Sums

# The errors are nearly linear in the initial states, which so need less damping.
_STATE_DAMPING = 1e-2
# A parameter stays damped by this part of its last metric, lest it run off as its effect fades.
_REMEMBERED = 0.5


class Cost(NamedTuple):
    """The outputs' mean losses, weighted and summed, plus weight decay towards `anchor`.

    If `logarithmic`, their logarithms are summed instead: each output then counts by its relative
    error, and decay fades as the fit improves. `state_decay` acts on estimated initial states.
    """

    weights: Float[Any, " outputs"]
    decay: Float[Any, " parameters"]
    logarithmic: bool = False
    anchor: Point = Point(0.0, 0.0)
    state_decay: Any = 0.0

    @np.errstate(all="ignore")
    def __call__(self, losses: Float[Any, " outputs"], point: Point) -> Float[Any, ""]:
        xp = array_module(losses)
        terms = xp.log(losses + 1e-30) if self.logarithmic else losses
        moved, shifted = ((now - then) ** 2 for now, then in zip(point, self.anchor, strict=True))
        value = self.weights @ terms + self.decay @ moved + self.state_decay * shifted.sum()
        return xp.where(xp.isfinite(value), value, np.inf)

    def emphasis(self, losses: Float[Any, " outputs"]) -> Float[Any, " outputs"]:
        """The cost's derivative by each output's loss."""
        return self.weights / (losses + 1e-30) if self.logarithmic else self.weights

    def relative(self, gain: Any, value: Any) -> Any:
        return gain / (self.weights.sum() if self.logarithmic else abs(value) + 1e-300)


class Equations(NamedTuple):
    """The parameters' equations, each chunk's `own` for its initial state, and their coupling.

    What does not move has the equation 1·change = 0. `metric` says how strongly each is damped.
    """

    matrix: Float[Any, "parameters parameters"]
    gradient: Float[Any, " parameters"]
    metric: Float[Any, " parameters"]
    own: Float[Any, "chunks estimated estimated"]
    coupling: Float[Any, "chunks estimated parameters"]
    own_gradient: Float[Any, "chunks estimated"]
    own_metric: Float[Any, "chunks estimated"]


@np.errstate(all="ignore")
def equations(
    sums: Sums, point: Point, cost: Cost, moving: Bool[Any, " parameters"], last_metric: Any = None
) -> Equations:
    """Given the `last_metric`, each unknown is damped by its own effect, so units do not matter."""
    xp, known = array_module(sums), len(point.parameters)
    rounding = float(np.finfo(sums.products.dtype).eps)
    products, by_chunk = (xp.asarray(part, float) for part in (sums.products, sums.by_chunk))
    pull = cost.decay * (point.parameters - cost.anchor.parameters)
    diagonal = xp.diagonal(products)[:known]
    felt = moving & ((diagonal != 0) | (pull != 0))
    diagonal = diagonal + cost.decay
    matrix = xp.where(felt[:, None] & felt[None, :], products[:known, :known], 0)
    matrix += xp.diag(xp.where(felt, cost.decay + 10 * rounding * diagonal, 1))

    estimated = by_chunk.shape[-2]
    by_chunk = by_chunk.reshape(point.starts.shape[0] * point.starts.shape[1], *by_chunk.shape[2:])
    used = (by_chunk[..., known:-1] != 0).any(axis=(1, 2))[:, None]
    shifted = (point.starts - cost.anchor.starts).reshape(len(used), -1)[:, :estimated]
    ridge = xp.where(used, cost.state_decay, 1)[..., None] * xp.eye(estimated)[None]
    own = by_chunk[..., known:-1] + ridge
    sizes = xp.diagonal(own, axis1=1, axis2=2)
    metric, own_metric = _metric(diagonal, felt), 0 * sizes + sizes.sum(axis=1, keepdims=True)
    if last_metric is not None:
        metric = xp.where(felt, xp.fmax(diagonal, _REMEMBERED * last_metric), 0)
        own_metric = xp.where(sizes > 0, sizes, own_metric)
    return Equations(
        matrix,
        xp.where(felt, products[:known, -1] + pull, 0),
        metric,
        own,
        xp.where(felt[None, None, :], by_chunk[..., :known], 0),
        xp.where(used, by_chunk[..., -1] + cost.state_decay * shifted, 0),
        own_metric,
    )


@np.errstate(all="ignore")
def solve(system: Equations, point: Point, damping: Any) -> tuple[Point, Float[Any, ""]]:
    """The next point, and the gain that the linearisation promises there.

    Each chunk's initial state is eliminated by its Schur complement.
    """
    xp, added = array_module(system), damping * system.metric
    matrix = system.matrix + xp.diag(added)
    if not system.own.size:
        change = _solve_definite(matrix, -system.gradient)
        promised = change @ (added * change - system.gradient)
        return Point(point.parameters + change, point.starts), promised
    # A host can skip the padding, which may be most of the chunks.
    used = np.flatnonzero(system.own_gradient.any(axis=1)) if xp is np else slice(None)
    eliminated, removed = _eliminated(system, used, damping)
    change = _solve_definite(matrix - removed[:, :-1], removed[:, -1] - system.gradient)
    shift = -(eliminated[..., :-1] @ change + eliminated[..., -1])
    promised = (
        change @ (added * change - system.gradient) - (shift * system.own_gradient[used]).sum()
    )
    if xp is np:
        shift, own_shift = np.zeros(system.own_gradient.shape), shift
        shift[used] = own_shift
    starts = point.starts + shift.reshape(point.starts.shape)
    return Point(point.parameters + change, starts), promised


def solution(objective: Objective, cost: Cost, state: Any) -> Solution:
    """What a solver's state has come to. Its information takes two more passes."""

    def information() -> Float[Any, "parameters parameters"]:
        losses = objective.sums(state.point).losses
        sums = objective.sums(state.point, cost.emphasis(losses))
        system = equations(sums, state.point, cost, objective.trainable, 0.0)
        xp, felt = array_module(sums), system.metric > 0
        matrix = system.matrix - _eliminated(system, slice(None), 0)[1][:, :-1]
        variance = cost.emphasis(losses) @ losses / objective.passes.totals.sum()
        return xp.where(felt[:, None] & felt[None, :], matrix, 0) / variance

    return Solution(objective.model(state.point), state, information)


def _eliminated(system: Equations, chunks: Any, damping: Any) -> tuple[Any, Any]:
    """The chunks' own equations solved, and what that takes from the [matrix, gradient]."""
    xp, columns = array_module(system), len(system.matrix) + 1
    own, coupling, gradient, metric = (part[chunks] for part in system[3:])
    own = own + (_STATE_DAMPING * damping + 1e-13) * metric[..., None] * xp.eye(own.shape[1])[None]
    both = xp.concatenate([coupling, gradient[..., None]], axis=2)
    solved = _solve_each(own, both) if own.size else both
    return solved, coupling.reshape(-1, columns - 1).T @ solved.reshape(-1, columns)


def _solve_definite(matrix: Any, right: Any) -> Any:
    """By Cholesky; NaN if the matrix is not positive definite."""
    if array_module(matrix) is np:
        _, solution, failed = dposv(matrix, right, overwrite_a=True)
        return np.nan * solution if failed else solution
    return unbatched(_cholesky_solve)(matrix, right)


def _cholesky_solve(matrix: Any, right: Any) -> Any:
    factor = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((factor, True), right)


def _solve_each(matrices: Float[Any, "chunks n n"], rights: Float[Any, "chunks n m"]) -> Any:
    """For small positive definite matrices.

    Compiled code inverts them by Gauss-Jordan elimination, as LAPACK must be `unbatched`.
    """
    if array_module(matrices) is np:
        return np.linalg.solve(matrices, rights) if np.isfinite(matrices).all() else np.nan * rights
    size = matrices.shape[1]

    def eliminate(index: Any, table: Any) -> Any:
        row = table[:, index, None, :] / table[:, index, index][:, None, None]
        is_pivot = (jnp.arange(size, dtype=index.dtype) == index)[None, :, None]
        return jnp.where(is_pivot, row, table - table[:, :, index, None] * row)

    table = jnp.concatenate([matrices, jnp.broadcast_to(jnp.eye(size), matrices.shape)], axis=2)
    return jax.lax.fori_loop(0, size, eliminate, table)[..., size:] @ rights


def _metric(diagonal: Any, felt: Any) -> Any:
    """Damping all parameters alike crawls when sensitivities span decades, and damping each by its
    own lets a network's idle weights run away. The geometric mean of the two did best.
    """
    xp = array_module(diagonal)
    median = xp.sort(xp.where(felt, diagonal, np.inf))[felt.sum() // 2]
    return xp.where(felt, xp.sqrt(median * xp.maximum(diagonal, median)), 0)
