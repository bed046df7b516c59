"""Packed bits and orderings: the array work that ranking and variation share."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Integer, PyTree, UInt32

WORD = 32

# Up to this many rows, comparing all pairs beats XLA's sort on CPU, and a byte counts them.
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


def order_by(*keys: Array) -> UInt32[Array, " n"]:
    """The stable order of rows by the first key, then the second, and so on. No key holds NaN.

    Unsigned, since indexing by signed numbers compiles a wrap-around for the negative ones.
    """
    index = jnp.arange(len(keys[0]), dtype=jnp.uint32)
    if len(index) > _ALL_PAIRS:
        return jax.lax.sort((*keys, index), num_keys=len(keys), is_stable=True)[-1]
    return unsort(index, places(*keys))


def places(*keys: Array) -> UInt32[Array, " n"]:
    """Where each row comes in the `order_by` these keys."""
    index = jnp.arange(len(keys[0]), dtype=jnp.uint32)
    if len(index) > _ALL_PAIRS:
        return unsort(index, order_by(*keys))
    ahead = _pairs(jnp.less, index)
    for key in reversed(keys):
        ahead = _pairs(jnp.less, key) | (_pairs(jnp.equal, key) & ahead)
    return _counted(ahead)


def _pairs(relation: Callable, values: Array) -> Bool[Array, "n n"]:
    return relation(values[:, None], values[None])


def _counted(others: Bool[Array, "n n"]) -> UInt32[Array, " n"]:
    return others.sum(axis=0, dtype=jnp.uint8).astype(jnp.uint32)


def unsort(values: Array, order: Integer[Array, " n"]) -> Array:
    """Put values that were taken in `order` back in their rows."""
    return jnp.zeros_like(values).at[order].set(values, unique_indices=True)


def repeats(columns: Sequence[Array]) -> Bool[Array, " n"]:
    """Which rows equal an earlier row in every column."""
    if (size := len(columns[0])) <= _ALL_PAIRS:
        same = (_pairs(jnp.equal, column) for column in columns)
        return functools.reduce(jnp.logical_and, same, _pairs(jnp.less, jnp.arange(size))).any(0)
    order = order_by(*columns)
    same = jnp.stack([column[order][1:] == column[order][:-1] for column in columns]).all(axis=0)
    return unsort(jnp.pad(same, (1, 0)), order)


def span_of_equals(values: Array) -> tuple[UInt32[Array, " n"], UInt32[Array, " n"]]:
    """For each value, the first and last places that its equals take once sorted."""
    if len(values) <= _ALL_PAIRS:
        below, above = (_counted(_pairs(each, values)) for each in (jnp.less, jnp.greater))
        return below, len(values) - 1 - above
    ordered = jnp.sort(values)
    first, end = (jnp.searchsorted(ordered, values, side) for side in ("left", "right"))
    return first.astype(jnp.uint32), end.astype(jnp.uint32) - 1


def take(tree: PyTree, rows: Array) -> PyTree:
    """The given rows of every leaf."""
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def row_count(tree: PyTree) -> int:
    """The length of the leading axis that all leaves share."""
    return len(jax.tree.leaves(tree)[0])
