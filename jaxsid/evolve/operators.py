"""Crossover, mutation and repair of arrays of genes.

Genes lie along the last axis. Leading axes are free, so one key serves one child or a whole
population. UNDX makes one pair of children.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from jaxsid.core.errors import InputError
from jaxsid.evolve import arrays, draws

Genes = Float[Array, "*batch genes"]
Mask = Bool[Array, "*batch genes"]


def _like(values: ArrayLike, genes: Array) -> Array:
    return jnp.broadcast_to(jnp.asarray(values, genes.dtype), genes.shape)


def _power(base: Array, exponent: float | Array) -> Array:
    """For a base from 0 up. On a CPU, `**` is slow but for whole powers."""
    if isinstance(exponent, int | float) and float(exponent).is_integer():
        return base ** int(exponent)
    return jnp.exp(exponent * jnp.log(base))


def uniform_crossover(key: PRNGKeyArray, mother: Array, father: Array) -> Array:
    """Take each gene, of any dtype, from either parent with equal chance."""
    return jnp.where(draws.words(key, mother.shape) >> 31 == 0, mother, father)


def bit_flip(key: PRNGKeyArray, mask: Mask, rate: float | Array) -> Mask:
    """Flip each bit with probability `rate`."""
    return mask ^ draws.chance(key, mask.shape, rate)


def limit_count(key: PRNGKeyArray, mask: Mask, most: int | Array) -> Mask:
    """Where more than `most` bits are set, keep `most` of them, every subset equally likely."""
    if isinstance(most, int) and most < 0:
        raise InputError(f"a mask cannot be limited to {most} set bits")

    # Quickselect on packed words. A coin per bit splits the undecided ones: if the heads fit in
    # the room left they are all kept, and otherwise the tails are all dropped.
    def undecided(carry: tuple[Array, ...]) -> Array:
        _, _, pool, room = carry
        return ((room > 0) & (arrays.count_bits(pool) > room)).any()

    def halve(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        turn, kept, pool, room = carry
        heads = pool & draws.words(key, pool.shape, stream=turn)
        count = arrays.count_bits(heads)
        fit = count <= room
        kept = jnp.where(fit[..., None], kept | heads, kept)
        pool = jnp.where(fit[..., None], pool ^ heads, heads)
        return turn + 1, kept, pool, jnp.where(fit, room - count, room)

    pool = arrays.pack(mask)
    start = jnp.int32(0), jnp.zeros_like(pool), pool, jnp.full(mask.shape[:-1], most, jnp.int32)
    _, kept, pool, room = jax.lax.while_loop(undecided, halve, start)
    return arrays.unpack(jnp.where(room[..., None] > 0, kept | pool, kept), mask.shape[-1])


def sbx(
    key: PRNGKeyArray,
    mother: Genes,
    father: Genes,
    lower: ArrayLike = -jnp.inf,
    upper: ArrayLike = jnp.inf,
    eta: float | Array = 15.0,
) -> Genes:
    """Simulated binary crossover within bounds. A larger `eta` stays closer to the parents.

    Half of the genes are crossed, landing near either parent; the rest are the mother's.
    """
    lower, upper = _like(lower, mother), _like(upper, mother)
    u, side, crossed = draws.uniform(key, (3, *mother.shape), mother.dtype)
    middle, half_gap = (mother + father) / 2, jnp.abs(mother - father) / 2
    room = jnp.where(side < 0.5, middle - lower, upper - middle)
    # The spread's distribution is cut off where the child would leave the bounds.
    u = u * (2 - _power(jnp.where(half_gap < room, half_gap / room, 1), eta + 1))
    spread = _power(jnp.where(u <= 1, u, 1 / (2 - u)), 1 / (eta + 1))
    child = middle + jnp.where(side < 0.5, -spread, spread) * half_gap
    return jnp.clip(jnp.where(crossed < 0.5, child, mother), lower, upper)


def polynomial_mutation(
    key: PRNGKeyArray,
    genes: Genes,
    lower: ArrayLike,
    upper: ArrayLike,
    rate: float | Array,
    eta: float | Array = 20.0,
) -> Genes:
    """Move each gene with probability `rate`, within bounds. A larger `eta` takes smaller steps.

    Steps scale with the width of the bounds, or with `1 + abs(gene)` where that is infinite.
    """
    lower, upper = _like(lower, genes), _like(upper, genes)
    u, side = draws.uniform(key, (2, *genes.shape), genes.dtype)
    width = jnp.where(jnp.isfinite(upper - lower), upper - lower, 1 + jnp.abs(genes))
    room = jnp.where(side < 0.5, genes - lower, upper - genes) / jnp.where(width > 0, width, 1)
    step = 1 - _power(u + (1 - u) * _power(1 - jnp.clip(room, 0, 1), eta + 1), 1 / (eta + 1))
    # Close to a bound, that formula rounds to no step at all. This is its limit there.
    step = jnp.where((eta + 1) * room < 1e-2, (1 - u) * room, step)
    moved = jnp.clip(genes + jnp.where(side < 0.5, -step, step) * width, lower, upper)
    return jnp.where(draws.chance(key, genes.shape, rate, stream=1), moved, genes)


def undx(
    key: PRNGKeyArray,
    first: Float[Array, " n"],
    second: Float[Array, " n"],
    third: Float[Array, " n"],
    active: Bool[Array, " n"] | None = None,
) -> Float[Array, "2 n"]:
    """Unimodal normal distribution crossover: two children, mirrored in the parents' midpoint.

    They are `(first + second) / 2 ± (xi d + D z)`, with `d = second - first`, `D` the distance of
    `third` from that line, `xi ~ N(0, 0.5²)`, and `z` normal and orthogonal to `d` with deviation
    `0.35 / sqrt(n)`. Only `active` coordinates count, in `n` too; the others come back as zero.
    """
    live = jnp.ones(first.shape, bool) if active is None else active
    noise = draws.normal(key, (len(first) + 1,), first.dtype)
    first, second, third, z = (jnp.where(live, v, 0) for v in (first, second, third, noise[1:]))
    d = second - first
    squared_length = (d * d).sum()

    def across(v: Array) -> Array:
        return v - d * ((v * d).sum() / jnp.where(squared_length > 0, squared_length, 1))

    n = jnp.maximum(live.sum(), 1).astype(first.dtype)
    deviation = 0.35 * jnp.sqrt((across(third - first) ** 2).sum() / n)
    offset = 0.5 * noise[0] * d + deviation * across(z)
    middle = (first + second) / 2
    return jnp.stack([middle + offset, middle - offset])
