"""Tables of monomials: the candidates, their values, and their expansion about another origin."""

import functools
import itertools
import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from jaxsid.cells.polynomial import monomials
from jaxsid.core import limits
from jaxsid.core.errors import check_count

Terms = Int[np.ndarray, "terms degree"]


class Monomials(NamedTuple):
    """The design whose features are the terms of a table."""

    terms: Int[Any, "terms degree"]

    def __call__(self, x: Float[Array, "rows regressors"]) -> Float[Array, "rows terms"]:
        return monomials(x.T, self.terms).T


def candidate_terms(regressors: int, degree: int) -> Terms:
    """Every monomial up to `degree`, lowest degree first: the constant, the regressors, ..."""
    limits.check("degrees of a polynomial", check_count(degree, "degree"))
    count = math.comb(regressors + degree, degree)
    limits.check(
        "candidate terms",
        count,
        f"degree {degree} in {regressors} regressors would need {8 * count / 2**20:,.0f} MiB "
        "for each row of data, so lower the degree or use fewer lags",
    )
    return _candidates(regressors, degree)


def expansion(
    terms: Terms, slopes: Float[np.ndarray, " regressors"], shifts: Float[np.ndarray, " regressors"]
) -> Float[np.ndarray, "terms terms"]:
    """Column j writes term j of `slopes * x + shifts` in the terms of x, for a full table."""
    whole, kept, rest, ways = _splits(terms.tobytes(), len(terms))
    of_slopes, of_shifts = monomials(np.array([slopes, shifts]).T, terms).T
    matrix = np.zeros((len(terms), len(terms)))
    matrix[kept, whole] = ways * of_slopes[kept] * of_shifts[rest]
    return matrix


@functools.lru_cache(16)
def _candidates(regressors: int, degree: int) -> Terms:
    rows = [
        term + (-1,) * (degree - size)
        for size in range(degree + 1)
        for term in itertools.combinations_with_replacement(range(regressors), size)
    ]
    terms = np.array(rows, np.int32)
    terms.flags.writeable = False
    return terms


@functools.lru_cache(16)
def _splits(table: bytes, count: int) -> Int[np.ndarray, "4 splits"]:
    """Each term as a product of two: the three indices, and the binomial coefficient."""
    padded = np.frombuffer(table, np.int32).reshape(count, -1).tolist()
    terms = [tuple(index for index in term if index >= 0) for term in padded]
    place = {term: index for index, term in enumerate(terms)}
    splits: dict[Any, dict[Any, int]] = {(): {((), ()): 1}}
    for term in terms[1:]:
        splits[term] = own = defaultdict(int)
        for (kept, rest), ways in splits[term[:-1]].items():
            own[kept + term[-1:], rest] += ways
            own[kept, rest + term[-1:]] += ways
    rows = [
        (place[term], place[kept], place[rest], ways)
        for term, own in splits.items()
        for (kept, rest), ways in own.items()
    ]
    return np.array(rows).T
