"""Which precision a computation runs in, and how it is compiled.

Untraced calls run in float64 and hand back NumPy arrays, whatever JAX's own setting is. Under a
caller's `jit`, `vmap` or `grad` the caller's precision holds. Nothing is set at import.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer, eval_context
from jax.extend.core import get_opaque_trace_state

P = ParamSpec("P")
T = TypeVar("T")

with eval_context():
    _NO_TRANSFORMATION = get_opaque_trace_state()


def traced(*trees: Any) -> bool:
    """Whether we are under a JAX transformation."""
    if _at_top_level():
        return False
    # Closed-over arguments do not reveal a `jit`; a fresh operation does, at some cost.
    leaves = [*jax.tree.leaves(trees), jax.device_put(np.False_)]
    return any(isinstance(leaf, Tracer) for leaf in leaves)


def _at_top_level() -> bool:
    return get_opaque_trace_state() == _NO_TRANSFORMATION


def single_precision() -> bool:
    """Whether fits take the float32 route: on a TPU, or with JAXSID_PRECISION=float32."""
    return os.environ.get("JAXSID_PRECISION") == "float32" or jax.default_backend() == "tpu"


@contextlib.contextmanager
def working_precision(*trees: Any) -> Iterator[None]:
    """The precision for work on `trees`. It is per thread; `@working_precision()` also works."""
    width = contextlib.nullcontext() if traced(trees) else jax.enable_x64(not single_precision())
    # GPUs default to TF32, which keeps three digits.
    with width, jax.default_matmul_precision("highest"):
        yield


def real_dtype() -> np.dtype:
    """The floating type in force."""
    return np.dtype(jax.dtypes.canonicalize_dtype(float))


def cast(tree: T) -> T:
    """`tree` with its floating leaves in the type in force and its integer ones in int32.

    NumPy leaves are copied: JAX remembers an array that a `jit` closed over, with the precision
    of that time.
    """
    dtypes = {"f": real_dtype(), "i": np.int32}

    def convert(leaf: Any) -> Any:
        if not eqx.is_array(leaf) or not isinstance(leaf.dtype, np.dtype):
            return leaf
        dtype = dtypes.get(leaf.dtype.kind, leaf.dtype)
        if isinstance(leaf, np.ndarray) or not isinstance(leaf, jax.Array):
            return np.array(leaf, dtype)
        return leaf if leaf.dtype == dtype else leaf.astype(dtype)

    return jax.tree.map(convert, tree)


def to_numpy(tree: T) -> T:
    """`tree` with its concrete device arrays as NumPy arrays."""

    def convert(leaf: Any) -> Any:
        concrete = isinstance(leaf, jax.Array) and not isinstance(leaf, Tracer)
        return np.array(leaf) if concrete else leaf

    return jax.tree.map(convert, tree)


def kernel(function: Callable[P, T]) -> Callable[P, T]:
    """Compile `function`, to run in the working precision. Its results stay on the device.

    Arrays are traced and every other argument is static, so pass a changing number as an array.
    """

    def rebuilt(static: Any, arrays: list[Any]) -> T:
        structure, others = static
        leaves = [
            other if array is None else array for array, other in zip(arrays, others, strict=True)
        ]
        args, kwargs = jax.tree.unflatten(structure, leaves)
        return function(*args, **kwargs)  # pyright: ignore[reportCallIssue]

    rebuilt.__name__ = function.__name__
    compiled = jax.jit(rebuilt, static_argnums=0)

    # Training makes thousands of short calls, so the arguments are flattened only once.
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        leaves, structure = jax.tree.flatten((args, kwargs))
        arrays = [leaf if eqx.is_array(leaf) else None for leaf in leaves]
        others = tuple(
            leaf if array is None else None for array, leaf in zip(arrays, leaves, strict=True)
        )
        with working_precision(arrays):
            return compiled((structure, others), cast(arrays))

    return call


def bucket(size: int, smallest: int = 8, ratio: int = 2) -> int:
    """The first of `smallest`, `smallest * ratio`, ... that holds `size`, so sizes share code."""
    while smallest < size:
        smallest *= ratio
    return smallest


def pad_axis(array: Any, size: int, axis: int = 0, value: float = 0) -> Any:
    """`array` lengthened to `size` along `axis`."""
    xp, shape = array_module(array), list(array.shape)
    shape[axis] = size - shape[axis]
    return xp.concatenate([array, xp.full(shape, value, array.dtype)], axis)


def array_module(*trees: Any) -> Any:
    """`jax.numpy` for tracers, else NumPy, whose bookkeeping operations compile nothing."""
    leaves = () if _at_top_level() else jax.tree.leaves(trees)
    return jnp if any(isinstance(leaf, Tracer) for leaf in leaves) else np


def as_key(key: Any) -> jax.Array:
    """A JAX random key from a key or an integer seed."""
    return jax.random.key(key) if isinstance(key, int | np.integer) else key


def host_generator(key: Any) -> np.random.Generator:
    """A NumPy generator seeded by a key or a seed, for draws too small to be worth compiling."""
    if isinstance(key, int | np.integer):
        return np.random.default_rng([0, int(key) % 2**32])
    return np.random.default_rng(np.asarray(jax.random.key_data(key)).tolist())
