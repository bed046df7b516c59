"""Packed bits and orderings: the array work that ranking and variation share."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Integer, PyTree, UInt32

WORD = 32

# Up to this many rows, comparing all pairs beats XLA's sort on CPU.
_ALL_PAIRS = 512


def word_count(bits: int) -> int:
    """How many words hold this many bits."""
    return -(-bits // WORD)


def in_words(values: Array, padding: float = 0) -> Array:
    """Fold the last axis into (32, words), filled up with `padding`.

    Element i becomes bit `i // words` of word `i % words`, so that packing runs along whole rows.
    """
    *batch, size = values.shape
    width = word_count(size)
    ends = [(0, 0, 0)] * len(batch) + [(0, width * WORD - size, 0)]
    padded = jax.lax.pad(values, np.array(padding, values.dtype), ends)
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


def packed_identity(size: int) -> UInt32[Array, "words size"]:
    """The identity matrix with each column packed."""
    width = np.uint32(word_count(size))
    word, row = (jax.lax.broadcasted_iota(jnp.uint32, (int(width), size), axis) for axis in (0, 1))
    return (row % width == word).astype(jnp.uint32) << (row // width)


def count_bits(packed: UInt32[Array, "..."], axis: int = -1) -> Int[Array, "..."]:
    """The number of set bits along an axis of words."""
    return jax.lax.population_count(packed).astype(jnp.int32).sum(axis, dtype=jnp.int32)


def order_by(*keys: Array) -> UInt32[Array, " n"]:
    """The stable order of rows by the first key, then the second, and so on. No key holds NaN.

    Unsigned, since indexing by signed numbers compiles a wrap-around for the negative ones.
    """
    index = _index(keys[0])
    if len(index) > _ALL_PAIRS:
        return jax.lax.sort((*keys, index), num_keys=len(keys), is_stable=True)[-1]
    return unsort(index, places(*keys))


def places(*keys: Array) -> UInt32[Array, " n"]:
    """Where each row comes in the `order_by` these keys."""
    if len(keys[0]) > _ALL_PAIRS:
        return unsort(_index(keys[0]), order_by(*keys))
    return _counted(_ahead(keys))


def places_within(group: Array, *keys: Array) -> UInt32[Array, " n"]:
    """The same, among the rows of one `group` alone."""
    if len(group) > _ALL_PAIRS:
        return places(group, *keys) - span_of_equals(group)[0]
    return _counted(pairs(jax.lax.eq, group) & _ahead(keys))


def _index(values: Array) -> UInt32[Array, " n"]:
    return jax.lax.iota(jnp.uint32, len(values))


def _ahead(keys: Sequence[Array]) -> Bool[Array, "n n"]:
    ahead = _earlier(keys[0])
    for key in reversed(keys):
        ahead = pairs(jax.lax.lt, key) | (pairs(jax.lax.eq, key) & ahead)
    return ahead


def _earlier(values: Array) -> Bool[Array, "n n"]:
    return pairs(jax.lax.lt, _index(values))


def pairs(relation: Callable, values: Array) -> Array:
    """Entry [i, j] is `relation(values[i], values[j])`."""
    return relation(values[:, None], values[None])


def _counted(others: Bool[Array, "n n"]) -> UInt32[Array, " n"]:
    # XLA sums floats with a library's vectorised routine, which it need not compile.
    return others.astype(jnp.float32).sum(axis=0).astype(jnp.uint32)


def unsort(values: Array, order: Integer[Array, " n"]) -> Array:
    """Put values that were taken in `order` back in their rows."""
    return values.at[order].set(values, unique_indices=True, mode="promise_in_bounds")


def repeats(columns: Sequence[Array]) -> Bool[Array, " n"]:
    """Which rows equal an earlier row in every column."""
    if len(columns[0]) <= _ALL_PAIRS:
        same = (pairs(jax.lax.eq, column) for column in columns)
        return _counted(functools.reduce(jax.lax.bitwise_and, same, _earlier(columns[0]))) > 0
    order = order_by(*columns)
    same = jnp.stack([column[order][1:] == column[order][:-1] for column in columns]).all(axis=0)
    return unsort(jnp.pad(same, (1, 0)), order)


def span_of_equals(values: Array) -> tuple[UInt32[Array, " n"], UInt32[Array, " n"]]:
    """For each value, the first and last places that its equals take once sorted."""
    if len(values) <= _ALL_PAIRS:
        below, above = (_counted(pairs(each, values)) for each in (jax.lax.lt, jax.lax.gt))
        return below, len(values) - 1 - above
    ordered = jnp.sort(values)
    first, end = (jnp.searchsorted(ordered, values, side) for side in ("left", "right"))
    return first.astype(jnp.uint32), end.astype(jnp.uint32) - 1


def stored(values: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`values`, worked out once and laid out row by row. The first is not NaN.

    On a CPU, XLA would fuse their arithmetic and transposition into each of a consumer's pairs.
    It does not fuse across a branch.
    """
    flat = values.ravel()
    return jax.lax.cond(jnp.isnan(flat[0]), jax.lax.neg, lambda same: same, flat).reshape(
        values.shape
    )


def take(tree: PyTree, rows: Array | np.ndarray) -> PyTree:
    """The given rows of every leaf. None is negative."""
    rows = rows.astype(np.uint32)
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def row_count(tree: PyTree) -> int:
    """The length of the leading axis that all leaves share."""
    return len(jax.tree.leaves(tree)[0])
