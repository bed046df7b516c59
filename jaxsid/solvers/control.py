"""Control flow that is Python's on NumPy arrays and JAX's on traced ones.

With `array_module` and `choose`, it lets one solver run on the host and inside a program.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np
from jax.core import Tracer
from jax.custom_batching import sequential_vmap
from jaxtyping import Bool

from jaxsid.core.precision import array_module, cast, choose, platform, traced

T = TypeVar("T")


def loop(goes_on: Callable[[T], Bool[Any, ""]], body: Callable[[T], T], state: T) -> T:
    """`lax.while_loop`. Counters in `state` must be NumPy's, since Python's are static."""
    is_traced = traced(state)
    while not is_traced and not isinstance(going := goes_on(state), Tracer):
        if not going:
            return state
        state = body(state)
    arrays, others = eqx.partition(cast(state), eqx.is_array)
    arrays = jax.lax.while_loop(
        lambda arrays: goes_on(eqx.combine(arrays, others)),
        lambda arrays: cast(eqx.filter(body(eqx.combine(arrays, others)), eqx.is_array)),
        arrays,
    )
    return eqx.combine(arrays, others)


def branch(condition: Bool[Any, ""], when_true: Callable[[], T], when_false: Callable[[], T]) -> T:
    if not isinstance(condition, Tracer):
        return when_true() if condition else when_false()
    return jax.lax.cond(condition, lambda: cast(when_true()), lambda: cast(when_false()))


def least(items: Sequence[T], values: Sequence[Any]) -> T:
    """The first item of least value."""
    pairs = zip(values, items, strict=True)
    return functools.reduce(lambda a, b: choose(b[0] < a[0], b, a), pairs)[1]


def unbatched(function: Callable[..., T]) -> Callable[..., T]:
    """`function`, which calls LAPACK, in a loop where `vmap` would batch it on a CPU.

    A batched call waits for XLA's own threads, so several at once deadlock.
    """

    def call(*arrays: Any) -> T:
        batchable = array_module(arrays) is np or platform() != "cpu"
        return (function if batchable else sequential_vmap(function))(*arrays)

    return call
