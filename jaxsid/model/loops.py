"""Sample-by-sample loops that run at native speed on a CPU."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import jaxprs_in_params

from jaxsid.cells.base import Cell
from jaxsid.cells.integrators import times
from jaxsid.core.precision import cast, platform, working_precision
from jaxsid.model.single import Model

# Larger operations become library calls, which a native loop cannot hold.
_LARGEST_ARRAY = 1024
_PLAIN = {
    *("add", "add_any", "sub", "mul", "div", "neg", "abs", "sign", "max", "min", "clamp", "square"),
    *("exp", "expm1", "log", "log1p", "tanh", "logistic", "sin", "cos", "sqrt", "rsqrt", "pow"),
    *("integer_pow", "lt", "le", "gt", "ge", "eq", "ne", "and", "or", "not", "select_n", "iota"),
    *("broadcast_in_dim", "reshape", "squeeze", "slice", "dynamic_slice", "gather", "pad", "rev"),
    *("concatenate", "split", "stack", "unstack", "transpose", "reduce_sum", "dot_general"),
    *("convert_element_type", "stop_gradient", "custom_jvp_call", "jit", "while", "scan"),
    *("is_finite", "reduce_max", "reduce_and", "ceil", "exp2", "reduce_or"),
}


def runs_natively(model: Model) -> bool:
    """Whether the model's step is known to be small, plain arithmetic on a CPU."""
    sizes = [np.size(leaf) for leaf in jax.tree.leaves((model.cell, model.regressors))]
    channels = len(model.scaling.u_scale) + len(model.scaling.y_scale)
    ours = type(model.cell).__module__.startswith("jaxsid.cells.")
    return (
        _has_native_loops()
        and model.regressors.reaches is None
        and max(*sizes, model.reach * channels) <= _LARGEST_ARRAY
        and ((ours and not model.continuous) or _is_plain(model))
    )


@working_precision()
def _is_plain(model: Model) -> bool:
    """Ours are known to be plain; a user's code is traced, once for each structure, to find out."""
    arrays, others = eqx.partition(model.cell, eqx.is_array)
    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), cast(arrays))
    leaves, structure = jax.tree.flatten(eqx.combine(shapes, others))
    return _traces_plainly(structure, tuple(leaves), model.regressors.size)


@functools.lru_cache(256)
def _traces_plainly(structure: Any, leaves: tuple[Any, ...], regressors: int) -> bool:
    def step(cell: Cell) -> Any:
        return cell.react(jnp.zeros(cell.hidden_size), jnp.zeros(regressors), lambda own: own)

    return is_native(step, jax.tree.unflatten(structure, leaves))


def is_native(step: Callable[..., Any], *arguments: Any) -> bool:
    """Whether a native loop can hold this step, here and on arguments of these shapes."""

    def plain(jaxpr: Any) -> bool:
        return all(
            each.primitive.name in _PLAIN
            and not (each.primitive.name == "dot_general" and _is_matrix(each.outvars[0].aval))
            and all(value.aval.size <= _LARGEST_ARRAY for value in (*each.invars, *each.outvars))
            and all(map(plain, jaxprs_in_params(each.params)))
            for each in jaxpr.eqns
        )

    return _has_native_loops() and plain(eqx.filter_make_jaxpr(step)(*arguments)[0].jaxpr)


def _is_matrix(result: Any) -> bool:
    """A product that gives one is a library call too."""
    return sum(length > 1 for length in result.shape) > 1


def _has_native_loops() -> bool:
    return platform() == "cpu" and jax.__version_info__ < (0, 12)


def product(left: Any, right: Any) -> Any:
    """The matrix product: fused while it is small enough for a native loop."""
    return times(left, right) if left.size * right.shape[1] <= _LARGEST_ARRAY else left @ right


def scan(step: Callable[[Any, Any], Any], carry: Any, rows: Any, native: bool) -> Any:
    """`lax.scan`; if `native`, compiled to one function. Never ask for that under `vmap`.

    XLA's CPU runtime dispatches each operation of a loop's body on its own, which costs several
    times the arithmetic of a small model. Before JAX 0.12 it must be asked to do better.
    """
    if not native:
        return jax.lax.scan(step, carry, rows)
    with set_xla_metadata(xla_cpu_small_call="true", inlineable="false"):
        return jax.jit(lambda carry, rows: jax.lax.scan(step, carry, rows))(carry, rows)
