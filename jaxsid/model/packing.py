"""Numbers that travel through `jit` and `vmap` with a model, out of every optimiser's reach.

Optimisers take all floating leaves, and weight decay moves them even where the gradient is zero.
Static values would be safe, but fits that differ in one neither stack nor share a trace. So in a
flattened model, what does not train is held as the bits of its numbers.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import UInt32

from jaxsid.core.precision import array_module, real_dtype


class Packed(NamedTuple):
    """Each number as a float32 in one word and, unless it never was one, a float64 in two."""

    bits: UInt32[Any, "*shape 3"]


def pack(leaf: Any) -> Any:
    """A floating array as `Packed`, and anything else as it is."""
    if not (eqx.is_array(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating)):
        return leaf
    xp = array_module(leaf)
    column = xp.array(leaf)[..., None]
    with np.errstate(over="ignore"):
        narrow = column.astype(np.float32).view(np.uint32)
    wide = column.view(np.uint32) if leaf.dtype == np.float64 else xp.tile(0 * narrow, 2)
    return Packed(xp.concatenate([narrow, wide], axis=-1))


def unpacked(tree: Any) -> Any:
    """`tree` with its numbers back. What a `tree_map` put in their place, such as None, stays."""

    def is_packed(node: Any) -> bool:
        return isinstance(node, Packed)

    if not any(map(is_packed, jax.tree.leaves(tree, is_packed))):
        return tree
    return jax.tree.map(lambda n: _numbers(n.bits) if is_packed(n) else n, tree, is_leaf=is_packed)


def _numbers(bits: Any) -> Any:
    if not (eqx.is_array(bits) and bits.dtype == np.uint32 and bits.shape[-1:] == (3,)):
        return bits
    xp = array_module(bits)
    bits = xp.asarray(bits)
    narrow = bits[..., 0].view(np.float32)
    if xp is not np and real_dtype() == np.float32:
        return narrow
    wide = xp.array(bits[..., 1:], order="C" if xp is np else "K").view(np.float64)[..., 0]
    return xp.where(wide == 0, narrow.astype(np.float64), wide)
