"""`z' = field(z)` over one unit of time: a single sample of a continuous-time model.

A sample takes a step or two, so a general solver's set-up would cost many times its arithmetic.
These are plain arithmetic in one small loop, which compiles to native code and, with a fixed
number of steps, translates to C.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Vector = Float[Array, " states"]
Matrix = Float[Array, "states columns"]
Field = Callable[[Vector], Vector]
Method = Literal["exponential", "explicit", "stiff"]

# Dormand and Prince's 5(4) pair. The last row gives the solution.
_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
# Hairer and Wanner's RODAS, an L-stable Rosenbrock 4(3) pair: where each stage is evaluated, and
# how it is coupled to the earlier ones.
_GAMMA, _LAST = 0.25, (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895)
_POINTS = (
    (1.544,),
    (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817),
    _LAST,
    (*_LAST, 1),
)
_COUPLINGS = (
    (-5.6688,),
    (-2.430093356833875, -0.2063599157091915),
    (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616),
    (
        8.083246795921522,
        -7.981132988064893,
        -31.52159432874371,
        16.31930543123136,
        -6.058818238834054,
    ),
)
# Taylor's series to this order is exact to rounding for a matrix of this norm.
_TAYLOR_ORDER, _TAYLOR_NORM, _MOST_HALVINGS = 8, 1 / 8, 60
# A step this short a part of the sample meets no tolerance that a longer one could.
_SHORTEST = 1e-14
# A state that chatters about a jump, as in dry friction, needs ten times the steps for each digit.
# So past this many in a sample, a finer tolerance eases back to the usual one.
USUAL_TOLERANCE, _MANY_STEPS = 1e-5, 128


def adaptive(
    field: Field, z: Vector, method: Method, tolerance: Any, longest: Any, most: Any
) -> Any:
    """The end point, by steps of at most `longest` whose errors are within `tolerance`.

    It is NaN if `most` steps do not get there, and never a worse answer. Of a matrix `z`,
    only the first column is checked.
    """
    attempt, order = (_explicit, 5) if method == "explicit" else (_rosenbrock, 4)
    tolerance = jnp.maximum(tolerance, 20 * float(np.finfo(z.dtype).eps))

    def goes_on(carry: tuple[Array, ...]) -> Array:
        _, left, length, count = carry
        return (left > 0) & (length > _SHORTEST) & (count < most)

    def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        z, left, length, count = carry
        # Equal steps to the end, so that no sliver is left over.
        length = left / jnp.ceil(left / jnp.minimum(length, longest))
        new, error = attempt(field, z, length)
        shares = (abs(error) / (1 + abs(z))).reshape(len(z), -1)[:, 0]
        eased = jnp.minimum(tolerance * (count / _MANY_STEPS) ** 4, USUAL_TOLERANCE)
        excess = jax.lax.stop_gradient(shares.sum() / jnp.maximum(tolerance, eased))
        good = excess <= 1
        # Square roots are quicker than a power, and near enough for both orders.
        change = jnp.clip(0.85 * jax.lax.rsqrt(jnp.sqrt(excess + 1e-8)), 0.1, order)
        following = length * jnp.where(excess < np.inf, change, 0.01)
        return jnp.where(good, new, z), jnp.where(good, left - length, left), following, count + 1

    longest, tolerance = jax.lax.stop_gradient((longest, tolerance))
    one = jnp.ones((), z.dtype)
    first = jax.lax.stop_gradient(
        jnp.where(jnp.isfinite(z.reshape(len(z), -1)[:, 0].sum()), one, 0)
    )
    z, left, _, _ = jax.lax.while_loop(goes_on, step, (z, one, first, 0 * one))
    return jnp.where(left > 0, np.nan, z)


def fixed(field: Field, z: Vector, method: Method, steps: int) -> Vector:
    """The end point after that many equal steps."""
    attempt = _explicit if method == "explicit" else _rosenbrock
    return jax.lax.fori_loop(0, steps, lambda _, z: attempt(field, z, 1 / steps)[0], z)


def _explicit(field: Field, z: Vector, length: Any) -> tuple[Vector, Vector]:
    slopes, new = [field(z)], z
    for row in _STAGES:
        new = z + length * _combined(row, slopes)
        slopes.append(field(new))
    return new, length * _combined(_ERROR, slopes)


def _rosenbrock(field: Field, z: Vector, length: Any) -> tuple[Vector, Vector]:
    slope, jacobian = with_jacobian(field, z)
    solver = inverse(jnp.eye(len(z), dtype=z.dtype) - _GAMMA * length * jacobian) * _GAMMA
    stages, point = [times(solver, length * slope)], z
    for row, coupling in zip(_POINTS, _COUPLINGS, strict=True):
        point = z + _combined(row, stages)
        stages.append(times(solver, length * field(point) + _combined(coupling, stages)))
    return point + stages[-1], stages[-1]


def mean_exponential(jacobian: Matrix, halvings: int | None) -> Matrix:
    """The mean of exp(J t) for t from 0 to 1, by scaling and squaring.

    An affine field moves its state by exactly this times its present value.
    """
    count: Any = halvings
    if halvings is None:
        norm = jax.lax.stop_gradient(abs(jacobian).sum())
        count = jnp.clip(jnp.ceil(jnp.log(norm / _TAYLOR_NORM) / math.log(2)), 0, _MOST_HALVINGS)
    small = jacobian * 0.5**count
    identity = mean = jnp.eye(len(small), dtype=small.dtype)
    for power in range(_TAYLOR_ORDER + 1, 1, -1):
        mean = identity + times(small, mean) * (1 / power)

    def doubled(carry: tuple[Matrix, Matrix, Any]) -> tuple[Matrix, Matrix, Any]:
        """`change` is the exponential less the identity, which keeps a slow mode's digits."""
        mean, change, left = carry
        return mean + 0.5 * times(change, mean), 2 * change + times(change, change), left - 1

    first = mean, times(small, mean), count
    if halvings is None:
        return jax.lax.while_loop(lambda carry: carry[2] > 0, doubled, first)[0]
    return jax.lax.fori_loop(0, halvings, lambda _, carry: doubled(carry), first)[0]


def with_jacobian(function: Field, z: Vector) -> tuple[Vector, Matrix]:
    jacobian, value = jax.jacfwd(lambda z: (function(z),) * 2, has_aux=True)(z)
    return value, jacobian


def _combined(weights: Sequence[float], vectors: Sequence[Vector]) -> Vector:
    first, *others = (w * vector for w, vector in zip(weights, vectors, strict=True) if w)
    return sum(others, first)


def times(matrix: Matrix, other: Array) -> Array:
    """The matrix product as a fused sum, which for small ones beats a call to the library."""
    if other.ndim == 1:
        return (matrix * other[None]).sum(1)
    return (matrix[:, :, None] * other[None]).sum(1)


def inverse(matrix: Matrix) -> Matrix:
    """By Gauss-Jordan without pivoting: for a definite matrix, or a step that is checked."""
    size = len(matrix)
    for index in range(size):
        mark = np.arange(size) == index
        pivot = 1 / matrix[index, index]
        row = jnp.where(mark, 1, matrix[index]) * pivot
        rest = jnp.where(mark[None, :], 0, matrix) - matrix[:, index, None] * row[None, :]
        matrix = jnp.where(mark[:, None], row[None, :], rest)
    return matrix
