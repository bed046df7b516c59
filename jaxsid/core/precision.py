"""Which precision a computation runs in, and how it is compiled.

Untraced calls run in float64 and hand back NumPy arrays, whatever JAX's own setting is. Under a
caller's `jit`, `vmap` or `grad` the caller's precision holds. Nothing is set at import.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer, eval_context
from jax.extend.core import get_opaque_trace_state
from jaxtyping import Bool

from jaxsid.core import trace_cache
from jaxsid.core.errors import InputError

P = ParamSpec("P")
T = TypeVar("T")

with eval_context():
    _NO_TRANSFORMATION = get_opaque_trace_state()


def traced(*trees: Any) -> bool:
    """Whether we are under a JAX transformation."""
    if at_top_level():
        return False
    # Closed-over arguments do not reveal a `jit`; a fresh operation does, at some cost.
    leaves = [*jax.tree.leaves(trees), jax.device_put(np.False_)]
    return any(isinstance(leaf, Tracer) for leaf in leaves)


def at_top_level() -> bool:
    return get_opaque_trace_state() == _NO_TRANSFORMATION


def jit_disabled() -> bool:
    """Whether this thread is under `jax.disable_jit()`."""
    return jax.config.jax_disable_jit  # pyright: ignore[reportAttributeAccessIssue]


def platform() -> str:
    """The kind of device that this thread's work runs on, which `jax.default_device` may set."""
    device = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]
    return jax.default_backend() if device is None else getattr(device, "platform", device)


def single_precision() -> bool:
    """Whether fits take the float32 route: on a TPU, or with JAXSID_PRECISION=float32."""
    return os.environ.get("JAXSID_PRECISION") == "float32" or platform() == "tpu"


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
    real = real_dtype()
    return jax.tree.map(lambda leaf: _converted(leaf, real) if eqx.is_array(leaf) else leaf, tree)


def _converted(array: Any, real: np.dtype) -> Any:
    if not isinstance(array.dtype, np.dtype):
        return array
    kind = array.dtype.kind
    dtype = real if kind == "f" else np.int32 if kind == "i" else array.dtype
    if isinstance(array, np.ndarray | np.generic):
        return np.array(array, dtype)
    return array if array.dtype == dtype else array.astype(dtype)


def to_numpy(tree: T) -> T:
    """`tree` with its concrete device arrays as NumPy arrays."""

    def convert(leaf: Any) -> Any:
        concrete = isinstance(leaf, jax.Array) and not isinstance(leaf, Tracer)
        return np.array(leaf) if concrete else leaf

    return jax.tree.map(convert, tree)


class Held:
    """A kernel's argument that is taken apart, cast and sent to the device once for many calls."""

    @working_precision()
    def __init__(self, tree: Any) -> None:
        layout, arrays = _taken_apart(tree)
        self.layout, self.arrays = _shared_layout(layout), _sent(arrays)


def kernel(function: Callable[P, T]) -> Callable[P, T]:
    """Compile `function`, to run in the working precision. Its results stay on the device.

    Arrays are traced and every other argument is static, so pass a changing number as an array.
    """

    def rebuilt(layout: Any, arrays: list[Any]) -> T:
        args, kwargs = _put_together(layout, arrays)
        return function(*args, **kwargs)  # pyright: ignore[reportCallIssue]

    def stored(layout: Any, arrays: list[Any]) -> T:
        return trace_cache.traced_once(rebuilt, layout, arrays)

    for each in (rebuilt, stored):
        each.__name__, each.__module__ = function.__name__, function.__module__
    plain = jax.jit(rebuilt, static_argnums=0)

    @functools.cache
    def cached() -> Any:
        # A stored trace's results are committed to the device. Were that not said of every
        # argument, a program would compile again when it is fed them.
        device = jax.sharding.SingleDeviceSharding(jax.devices()[0])
        return jax.jit(stored, static_argnums=0, in_shardings=device)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        with working_precision(args, kwargs):
            layout, arrays = _taken_apart((args, kwargs))
            # Uncompiled, the function would meet NumPy arrays where it expects JAX's.
            if jit_disabled():
                return plain(layout, jax.device_put(arrays))
            return (cached() if at_top_level() and trace_cache.is_on() else plain)(layout, arrays)

    return call


@dataclass(frozen=True, eq=False)
class _Shared:
    """A layout that is compared by identity, which is far quicker than node by node."""

    layout: Any


_shared_layout = functools.lru_cache(1024)(_Shared)


def _sent(arrays: list[Any]) -> list[Any]:
    """On the device. A CPU takes small arrays from NumPy for less than sending them costs."""
    on_cpu = platform() == "cpu"
    return [a if a is None or (on_cpu and a.size < 1024) else jax.device_put(a) for a in arrays]


def _taken_apart(tree: Any) -> tuple[Any, list[Any]]:
    """All of a tree that is static, and its arrays as cast, with None for its other leaves."""
    leaves, structure = jax.tree.flatten(tree)
    real, others, arrays = real_dtype(), [], []
    for leaf in leaves:
        if isinstance(leaf, Held):
            other, array = leaf.layout, leaf.arrays
        else:
            other, array = (None, _converted(leaf, real)) if eqx.is_array(leaf) else (leaf, None)
        others.append(other)
        arrays.append(array)
    return (structure, tuple(others)), arrays


def _put_together(layout: Any, arrays: list[Any]) -> Any:
    def leaf(other: Any, array: Any) -> Any:
        if isinstance(other, _Shared):
            return _put_together(other.layout, array)
        return other if array is None else array

    structure, others = layout
    return jax.tree.unflatten(structure, list(map(leaf, others, arrays)))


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
    leaves = () if at_top_level() else jax.tree.leaves(trees)
    return jnp if any(isinstance(leaf, Tracer) for leaf in leaves) else np


def choose(condition: Bool[Any, ""], when_true: T, when_false: T) -> T:
    """One of two like trees, by a condition that may be traced."""
    if not isinstance(condition, Tracer):
        return when_true if condition else when_false
    pairs = cast((when_true, when_false))
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b) if eqx.is_array(a) else a, *pairs)


def as_key(key: Any) -> jax.Array:
    """A JAX random key from a key or an integer seed."""
    return jax.random.key(key) if np.ndim(key) == 0 and not _is_key(key) else key


def _is_key(value: Any) -> bool:
    return eqx.is_array(value) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def host_generator(key: Any) -> np.random.Generator:
    """A NumPy generator seeded by a key or a seed, for draws too small to be worth compiling."""
    if isinstance(key, int | np.integer):
        return np.random.default_rng([0, int(key) % 2**32])
    if not eqx.is_array(key):
        raise InputError(f"the key is a whole number or a JAX key, not {key!r}")
    with jax.ensure_compile_time_eval():
        return np.random.default_rng(np.asarray(jax.random.key_data(key)).tolist())
