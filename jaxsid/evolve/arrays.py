"""Packed bits and orderings: the array work that ranking and variation share."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PyTree, UInt32

WORD = 32

# Up to this many rows, comparing all pairs is faster than XLA's sort on CPU.
_ALL_PAIRS = 256


def word_count(bits: int) -> int:
    """How many words hold this many bits."""
    return -(-bits // WORD)


def in_words(values: Array) -> Array:
    """Fold the last axis into (32, words), padded with zeros.

    Element i becomes bit `i // words` of word `i % words`, so that packing runs along whole rows.
    """
    *batch, size = values.shape
    width = word_count(size)
    padded = jnp.pad(values, [(0, 0)] * len(batch) + [(0, width * WORD - size)])
    return padded.reshape(*batch, WORD, width)


def join_bits(bits: Bool[Array, "..."], axis: int) -> UInt32[Array, "..."]:
    """Merge an axis of 32 flags into one word."""
    axis %= bits.ndim
    place = jax.lax.broadcasted_iota(jnp.uint32, bits.shape, axis)
    return jnp.bitwise_or.reduce(bits.astype(jnp.uint32) << place, axis=axis)


def pack(mask: Bool[Array, "*batch bits"]) -> UInt32[Array, "*batch words"]:
    """Store the last axis 32 flags to a word."""
    return join_bits(in_words(mask), axis=-2)


def unpack(packed: UInt32[Array, "*batch words"], size: int) -> Bool[Array, "*batch bits"]:
    """Undo `pack`."""
    *batch, width = packed.shape
    place = jax.lax.broadcasted_iota(jnp.uint32, (*batch, WORD, width), len(batch))
    bits = (packed[..., None, :] >> place) & 1
    return (bits == 1).reshape(*batch, WORD * width)[..., :size]


def count_bits(packed: UInt32[Array, "..."], axis: int = -1) -> Int[Array, "..."]:
    """The number of set bits along an axis of words."""
    return jax.lax.population_count(packed).astype(jnp.int32).sum(axis, dtype=jnp.int32)


def order_by(*keys: Array) -> Int[Array, " n"]:
    """The stable order of rows by the first key, then the second, and so on. No key holds NaN."""
    index = jnp.arange(len(keys[0]), dtype=jnp.int32)
    if len(index) > _ALL_PAIRS:
        return jax.lax.sort((*keys, index), num_keys=len(keys), is_stable=True)[-1]
    ahead = index[:, None] < index[None]
    for key in reversed(keys):
        ahead = (key[:, None] < key[None]) | ((key[:, None] == key[None]) & ahead)
    return unsort(index, ahead.sum(axis=0, dtype=jnp.int32))


def unsort(values: Array, order: Int[Array, " n"]) -> Array:
    """Put values that were taken in `order` back in their rows."""
    return jnp.zeros_like(values).at[order].set(values, unique_indices=True)


def repeats(columns: Sequence[Array]) -> Bool[Array, " n"]:
    """Which rows equal an earlier row in every column."""
    order = order_by(*columns)
    same = jnp.stack([column[order][1:] == column[order][:-1] for column in columns]).all(axis=0)
    return unsort(jnp.pad(same, (1, 0)), order)


def take(tree: PyTree, rows: Array) -> PyTree:
    """The given rows of every leaf."""
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def row_count(tree: PyTree) -> int:
    """The length of the leading axis that all leaves share."""
    return len(jax.tree.leaves(tree)[0])
