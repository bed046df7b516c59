"""One sample of a user's differential equations, with derivatives that work in both directions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

from jaxsid.cells import integrators
from jaxsid.cells.equation import Equation
from jaxsid.cells.integrators import Method, times, with_jacobian
from jaxsid.core.precision import platform

# The most steps in a sample of the usual length. An integration that needs more gives NaN.
MOST_STEPS = 2048

# From a flat vector to the arguments that it is part of.
Rebuild = Callable[[Array], Any]


class Integration(NamedTuple):
    """The usual `sample_time`, the `longest` step in time, and each step's `tolerance`."""

    sample_time: Float[Any, ""]
    longest: Float[Any, ""]
    tolerance: Float[Any, ""]


def derivative(rates: Equation, values: list[Array], learned: Any, x: Array, u: Array) -> Array:
    own = rates(x, u, values)
    return own if learned is None else own + learned(jnp.concatenate([x, u]))


class Sample(NamedTuple):
    """Its inputs at both ends, its length in usual ones, and all else that its rates depend on."""

    first: Array
    last: Array
    length: Array
    values: list[Array]
    learned: Any
    offset: Array
    scale: Array
    integration: Integration

    def field(self, rates: Equation, z: Array) -> Array:
        """The scaled states' rates, per sample. A last, extra state is the time within it."""
        size = len(self.scale)
        u = self.first + (self.last - self.first) * z[size] if len(z) > size else self.first
        pace = self.length * self.integration.sample_time / self.scale
        x = self.offset + self.scale * z[:size]
        own = derivative(rates, self.values, self.learned, x, u) * pace
        return jnp.append(own, 1) if len(z) > size else own

    def checked(self, field: Any, z: Array, method: Method) -> Array:
        sample_time, longest, tolerance = self.integration
        limits = longest / (self.length * sample_time), MOST_STEPS * jnp.maximum(self.length, 1)
        return integrators.adaptive(field, z, method, tolerance, *limits)


def integrated(rates: Equation, method: Method, steps: int | None, sample: Sample, z: Array) -> Any:
    """The state at the sample's end, after that many equal `steps` or, for None, checked ones."""

    def mean(given: tuple[Sample, Array]) -> Array:
        slopes = jax.jacfwd(partial(given[0].field, rates))(given[1])
        return integrators.mean_exponential(slopes, steps and steps.bit_length() - 1)

    def checked(given: tuple[Sample, Array]) -> Array:
        return given[0].checked(lambda z: _tamed(given[0].field(rates, z)), given[1], method)

    def variational(rebuild: Rebuild, point: Array) -> tuple[Array, Array]:
        """The same derivatives as of the steps themselves, for far less work with many weights."""

        def field(both: Array) -> Array:
            value, back = jax.vjp(lambda z, p: rebuild(p)[0].field(rates, z), both[:, 0], point)
            slopes = jax.vmap(back)(jnp.eye(len(z), dtype=z.dtype))
            by_state, direct = (jnp.where(jnp.isfinite(own), own, 0) for own in slopes)
            return jnp.column_stack([value, times(by_state, both[:, 1:]) + direct])

        first = jnp.column_stack(with_jacobian(lambda p: rebuild(p)[1], point))
        both = rebuild(point)[0].checked(field, first, method)
        return both[:, 0], both[:, 1:]

    if method == "exponential":
        # Rows then share this matrix and its derivatives, unless their inputs or lengths enter it.
        given = sample, jax.lax.stop_gradient(z)
        return z + times(mean(given) if steps else _reversible(mean, given), sample.field(rates, z))
    if steps:
        return integrators.fixed(lambda z: _tamed(sample.field(rates, z)), z, method, steps)
    if method == "stiff" and platform() == "cpu":
        # A few rows take many steps, and in one batch all the rows would take as many.
        return _reversible(checked, (sample, z), each=sequential_vmap)
    quicker = method == "explicit" and sample.learned is not None
    return _reversible(checked, (sample, z), variational if quicker else None)


def _reversible(
    function: Callable[[Any], Array], tree: Any, linearised: Any = None, each: Any = None
) -> Array:
    """`function(tree)`, which has a loop of unknown length, fit for `grad`.

    Such a loop has only forward derivatives. Its Jacobian, once formed, can be used both ways.
    `linearised(rebuild, point)` may give the value and that Jacobian, and `each` wraps them.
    """
    leaves, layout = jax.tree.flatten(tree)
    wrapped = jax.custom_jvp(lambda *arrays: function(jax.tree.unflatten(layout, arrays)))

    def forward(rebuild: Rebuild, point: Array) -> tuple[Array, Array]:
        return with_jacobian(lambda flat: function(rebuild(flat)), point)

    def rule(arrays: Sequence[Array], tangents: Sequence[Any]) -> tuple[Array, Array]:
        moving = [i for i, each in enumerate(tangents) if not isinstance(each, SymbolicZero)]
        ends = np.cumsum([arrays[i].size for i in moving])[:-1]

        def both(arrays: Sequence[Array]) -> Array:
            def rebuild(flat: Array) -> Any:
                parts = dict(zip(moving, jnp.split(flat, ends), strict=True))
                own = [parts[i].reshape(a.shape) if i in parts else a for i, a in enumerate(arrays)]
                return jax.tree.unflatten(layout, own)

            point = jnp.concatenate([arrays[i].ravel() for i in moving])
            value, jacobian = (linearised or forward)(rebuild, point)
            return jnp.concatenate([jacobian, value[..., None]], axis=-1)

        found = _reversible(each(both) if each else both, arrays)
        tangent, slopes = jnp.concatenate([tangents[i].ravel() for i in moving]), found[..., :-1]
        return found[..., -1], (slopes * jnp.broadcast_to(tangent, slopes.shape)).sum(-1)

    wrapped.defjvp(rule, symbolic_zeros=True)
    return wrapped(*map(jnp.asarray, leaves))


@jax.custom_jvp
def _tamed(rates: Array) -> Array:
    """The rates, with no slope where theirs is not finite, as an empty tank's square root has."""
    return rates


_tamed.defjvps(lambda slope, *_: jnp.where(jnp.isfinite(slope), slope, 0))
