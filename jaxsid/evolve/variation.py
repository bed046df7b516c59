"""Making children from genomes of any pytree shape, and telling new genomes from known ones."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree, UInt32

from jaxsid.core.errors import InputError
from jaxsid.evolve import arrays, draws, operators

Bounds = tuple[PyTree, PyTree]

_REAL_MUTATIONS = 0.75
# The share of its floats that an exchanging child takes from its father.
_EXCHANGED = 0.25


def spread_bounds(bounds: Bounds | None, genomes: PyTree, xp: Any = jnp) -> Bounds:
    """Lower and upper bounds as two pytrees like `genomes`, with a value for every gene."""

    def fill(bound: Any, leaf: Array) -> Array:
        dtype = leaf.dtype if jnp.issubdtype(leaf.dtype, jnp.floating) else jnp.float32
        return xp.broadcast_to(xp.asarray(bound, dtype), leaf.shape[1:])

    def spread(side: PyTree) -> PyTree:
        if eqx.is_array_like(side):
            return jax.tree.map(lambda leaf: fill(side, leaf), genomes)
        return jax.tree.map(lambda leaf, bound: fill(bound, leaf), genomes, side)

    try:
        lower, upper = (-math.inf, math.inf) if bounds is None else bounds
        return spread(lower), spread(upper)
    except (ValueError, TypeError) as error:
        raise InputError(f"bounds must be (lower, upper), shaped like a genome: {error}") from error


def clip(genomes: PyTree, bounds: Bounds) -> PyTree:
    """Move every numeric gene inside its bounds."""

    def clip_leaf(leaf: Array, lower: Array, upper: Array) -> Array:
        if leaf.dtype == bool:
            return leaf
        if jnp.issubdtype(leaf.dtype, jnp.integer):
            lower, upper = jnp.ceil(lower).astype(leaf.dtype), jnp.floor(upper).astype(leaf.dtype)
        return jnp.clip(leaf, lower[None], upper[None])

    return jax.tree.map(clip_leaf, genomes, *bounds)


class Variation(eqx.Module):
    """The standard operators, chosen for each leaf of a genome by its dtype.

    Booleans get uniform crossover and bit flips, floats SBX and polynomial mutation, and integers
    uniform crossover and a polynomial mutation of at least one unit. SBX shifts every gene that it
    crosses off any narrow optimum, so a share `exchange_rate` of the crossed children take some of
    the father's floats as they are.

    `crossover_rate` is per child. `mutation_rate` is per gene. By default it is one over the number
    of genes, and a little less for floats, since late in a search most mutations spoil the child.
    """

    crossover_rate: float | Array = 0.9
    mutation_rate: float | Array | None = None
    crossover_eta: float | Array = 2.0
    mutation_eta: float | Array = 20.0
    exchange_rate: float | Array = 0.5

    def __check_init__(self) -> None:
        for name in ("crossover_rate", "mutation_rate", "exchange_rate"):
            rate = getattr(self, name)
            if isinstance(rate, int | float) and not 0 <= rate <= 1:
                raise InputError(f"{name} is a probability, so it cannot be {rate}")

    def __call__(
        self, key: PRNGKeyArray, mothers: PyTree, fathers: PyTree, bounds: Bounds, args: Any = None
    ) -> PyTree:
        leaves, structure = jax.tree.flatten(mothers)
        genes = sum(math.prod(leaf.shape[1:]) for leaf in leaves)
        rate = 1 / max(genes, 2) if self.mutation_rate is None else self.mutation_rate
        real_rate = _REAL_MUTATIONS * rate if self.mutation_rate is None else rate
        crossing = jnp.asarray(self.crossover_rate, jnp.float32)
        lots = draws.uniform(key, (len(leaves[0]),), jnp.float32)

        def child(key: Array, mother: Array, father: Array, lower: Array, upper: Array) -> Array:
            parts = mother, father, lower[None], upper[None], lots.reshape(-1, *[1] * lower.ndim)
            if mother.dtype == bool:
                return varied(key, *parts)
            # A CPU vectorises one long row of genes, but not rows of a few dozen that it gathers
            # as it goes. Only a branch keeps XLA from fusing the reshaping back in.
            flat = [jnp.broadcast_to(part, mother.shape).ravel() for part in parts]
            row = jax.lax.cond(lots[0] > 0, lambda: varied(key, *flat), lambda: flat[0])
            return row.reshape(mother.shape)

        def varied(key: Array, *genes: Array) -> Array:
            mother, father, lower, upper, lot = genes
            cross, mutate = draws.split(key, 2)
            is_real = jnp.issubdtype(mother.dtype, jnp.floating)
            if is_real:
                blended = operators.sbx(cross, mother, father, lower, upper, self.crossover_eta)
                taken = draws.chance(cross, mother.shape, _EXCHANGED, stream=1)
                exchanged = jnp.where(taken, father, mother)
                mixed = jnp.where(lot < self.exchange_rate * crossing, exchanged, blended)
            else:
                mixed = operators.uniform_crossover(cross, mother, father)
            mixed = jnp.where(lot < crossing, mixed, mother)
            if mother.dtype == bool:
                return operators.bit_flip(mutate, mixed, rate)
            real = mixed.astype(lower.dtype)
            moved = operators.polynomial_mutation(
                mutate, real, lower, upper, real_rate if is_real else rate, self.mutation_eta
            )
            if is_real:
                return moved
            step = jnp.sign(moved - real) * jnp.ceil(jnp.abs(moved - real))
            return mixed + step.astype(jnp.int32).astype(mixed.dtype)

        keys = jax.tree.unflatten(structure, list(draws.split(key, len(leaves))))
        return jax.tree.map(child, keys, mothers, fathers, *bounds)


class MaxCount(eqx.Module):
    """A repair that leaves at most `most` bits set along the last axis of each boolean leaf."""

    most: int | Array

    def __call__(self, key: PRNGKeyArray, genomes: PyTree, args: Any = None) -> PyTree:
        leaves, structure = jax.tree.flatten(genomes)
        repaired = [
            operators.limit_count(own, leaf, self.most)
            if leaf.dtype == bool and leaf.ndim > 1
            else leaf
            for own, leaf in zip(draws.split(key, len(leaves)), leaves, strict=True)
        ]
        return jax.tree.unflatten(structure, repaired)


def fingerprints(genomes: PyTree) -> UInt32[Array, " pop"]:
    """A hash of each genome. A collision only makes a new child give way to a spare one."""
    total = jnp.zeros(arrays.row_count(genomes), jnp.uint32)
    for leaf in jax.tree.leaves(genomes):
        genes = leaf.reshape(len(leaf), -1)
        if genes.dtype == bool:
            words = arrays.pack(genes)
        elif genes.dtype.itemsize < 4:
            words = genes.astype(jnp.float32).view(jnp.uint32)
        else:
            words = genes.view(jnp.uint32)
        salt = draws.mix(jnp.arange(1, words.shape[1] + 1, dtype=jnp.uint32))
        total = draws.mix(total) + draws.mix(words + salt[None]).sum(axis=1, dtype=jnp.uint32)
    return total
