"""Random numbers for the operators, expanded from a JAX key by an integer hash.

A Threefry draw is a loop on CPU: slow to compile, and slow to run once per gene. A generation
makes one such draw; the rest is a keyed hash of a counter, which fuses into its consumer.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

Shape = tuple[int, ...]


def mix(word: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """MurmurHash3's finaliser: a bijection in which every input bit reaches every output bit."""
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return word ^ (word >> 16)


def words(key: PRNGKeyArray, shape: Shape, stream: int | Array = 0) -> UInt32[Array, "..."]:
    """Random 32-bit words. Each `stream` of a key is a separate sequence."""
    seed = jax.random.key_data(key)
    salt = (jnp.asarray(stream).astype(jnp.uint32) + 1) * np.uint32(0x9E3779B9)
    counter = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    return mix(mix(counter ^ (seed[0] + salt)) + (seed[1] ^ mix(salt)))


def as_key(seed: UInt32[Array, "*shape 2"]) -> PRNGKeyArray:
    """The JAX key that holds these words."""
    return jax.random.wrap_key_data(seed, impl="threefry2x32")


def split(key: PRNGKeyArray, count: int) -> PRNGKeyArray:
    """`count` ordinary JAX keys."""
    return as_key(words(key, (count, 2), stream=-2))


def uniform(
    key: PRNGKeyArray, shape: Shape, dtype: DTypeLike, stream: int = 0
) -> Float[Array, "..."]:
    """Uniform on the open interval (0, 1), with the same values in float32 and float64."""
    steps = (words(key, shape, stream) >> 9).astype(jnp.int32).astype(jnp.float32)
    return ((steps + 0.5) * 2.0**-23).astype(dtype)


def normal(
    key: PRNGKeyArray, shape: Shape, dtype: DTypeLike, stream: int = 0
) -> Float[Array, "..."]:
    """Standard normal values."""
    centred = 2 * uniform(key, shape, jnp.float32, stream) - 1
    return (math.sqrt(2) * jax.lax.erf_inv(centred)).astype(dtype)


def integers(key: PRNGKeyArray, shape: Shape, below: int, stream: int = 0) -> Int[Array, "..."]:
    """Integers from 0 to `below - 1`."""
    return (words(key, shape, stream) % np.uint32(below)).astype(jnp.int32)


def chance(key: PRNGKeyArray, shape: Shape, rate: float | Array, stream: int = 0) -> Array:
    """True with probability `rate`."""
    return uniform(key, shape, jnp.float32, stream) < jnp.asarray(rate, jnp.float32)
