"""Sample-by-sample loops that run at native speed on a CPU."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata

from jaxsid.model.single import Model

# Larger operations become library calls, which a native loop cannot hold.
_LARGEST_ARRAY = 1024


def runs_natively(model: Model) -> bool:
    """Whether the model's step is known to be small, plain arithmetic on a CPU."""
    sizes = [np.size(leaf) for leaf in jax.tree.leaves((model.cell, model.regressors))]
    channels = len(model.scaling.u_scale) + len(model.scaling.y_scale)
    return (
        jax.default_backend() == "cpu"
        and jax.__version_info__ < (0, 12)
        and type(model.cell).__module__.startswith("jaxsid.")
        and model.regressors.reaches is None
        and max(*sizes, model.reach * channels) <= _LARGEST_ARRAY
    )


def scan(step: Callable[[Any, Any], Any], carry: Any, rows: Any, native: bool) -> Any:
    """`lax.scan`; if `native`, compiled to one function. Never ask for that under `vmap`.

    XLA's CPU runtime dispatches each operation of a loop's body on its own, which costs several
    times the arithmetic of a small model. Before JAX 0.12 it must be asked to do better.
    """
    if not native:
        return jax.lax.scan(step, carry, rows)
    with set_xla_metadata(xla_cpu_small_call="true", inlineable="false"):
        return jax.jit(lambda carry, rows: jax.lax.scan(step, carry, rows))(carry, rows)
