"""The Gram matrix of a full table of monomials, from a fraction of its entries.

An entry is the sum of a monomial of twice the degree, and many entries share one. Sort its
factors and cut them in half: either the first half has only low variables, or the second has only
high ones. Two thin products therefore hold every entry.
"""

import functools
import math
from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from jaxsid.cells.polynomial import monomials
from jaxsid.solvers.least_squares import Block, fold
from jaxsid.solvers.terms import Terms, candidate_terms

Halves = tuple[tuple[Terms, Terms], ...]


def gram_by_moments(
    stream: Iterable[Block], regressors: int, degree: int, targets: int, mesh: Mesh | None
) -> tuple[Float[np.ndarray, "all all"], float]:
    """What `gram` gives for all the `candidate_terms` of this size."""
    halves, places = _plan(regressors, degree, targets)
    moments, weight = fold(_add_moments, halves, stream, mesh)
    return moments[places], weight


def _add_moments(halves: Halves, block: Block, total: Array | None) -> Array:
    variables = jnp.concatenate([block.x.T, block.y.T])
    products = [
        (monomials(variables, first) * block.weight[None, :]) @ monomials(variables, second).T
        for first, second in halves
    ]
    moments = jnp.concatenate([product.reshape(-1) for product in products])
    return moments if total is None else total + moments


@functools.lru_cache(maxsize=4)
def _plan(regressors: int, degree: int, targets: int) -> tuple[Halves, Int[np.ndarray, "all all"]]:
    """The two products' tables, and where each entry of the Gram matrix lies in their results."""
    terms = np.sort(candidate_terms(regressors, degree), axis=1)
    count, size = len(terms), len(terms) + targets

    def entries(cut: int) -> int:
        lows, highs = (
            math.comb(cut + degree, degree),
            math.comb(regressors - cut + degree - 1, degree),
        )
        return lows * count + (count - lows) * highs

    cut = min(range(regressors), key=entries)
    low, high = terms[:, -1] < cut, terms[:, 0] >= cut
    ys = np.full((targets, degree), -1, np.int32)
    ys[:, -1] = regressors + np.arange(targets)
    halves = (np.vstack([ys, terms[low]]), np.vstack([terms, ys])), (terms[~low], terms[high])

    # Where the products of each term, as a first half, start; and its column as a second half.
    starts = np.where(
        low,
        (targets + np.cumsum(low) - 1) * size,
        (targets + low.sum()) * size + (np.cumsum(~low) - 1) * high.sum(),
    )
    high_column = np.cumsum(high) - 1
    digits = (regressors + 1) ** np.arange(degree)
    order = np.argsort(terms @ digits)
    codes = (terms @ digits)[order]
    places = np.empty((size, size), np.int32)
    places[count:] = np.arange(targets * size).reshape(targets, size)
    for row, term in enumerate(terms):
        merged = np.sort(np.hstack([terms[row:], np.broadcast_to(term, terms[row:].shape)]), axis=1)
        first, second = order[np.searchsorted(codes, merged.reshape(-1, 2, degree) @ digits)].T
        found = starts[first] + np.where(low[first], second, high_column[second])
        places[row, row:] = places[row:, row] = np.concatenate([found, places[count:, row]])
    return halves, places
