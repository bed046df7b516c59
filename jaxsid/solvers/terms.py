"""Tables of monomials: the candidates, their values, and their expansion about another origin."""

import itertools
import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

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
    check_count(degree, "degree")
    limits.check("degrees of a polynomial", degree)
    count = math.comb(regressors + degree, degree)
    limits.check(
        "candidate terms",
        count,
        f"degree {degree} in {regressors} regressors would need {8 * count / 2**20:,.0f} MiB "
        "for each row of data, so lower the degree or use fewer lags",
    )
    rows = [
        term + (-1,) * (degree - size)
        for size in range(degree + 1)
        for term in itertools.combinations_with_replacement(range(regressors), size)
    ]
    return np.array(rows, np.int32)


def built_from(terms: Terms, regressors: Bool[np.ndarray, " regressors"]) -> Bool[np.ndarray, " n"]:
    """Which terms use only the marked regressors."""
    return np.logical_and.reduce(np.append(regressors, True)[terms], axis=1)


def expansion(
    terms: Terms, slopes: Float[np.ndarray, " regressors"], shifts: Float[np.ndarray, " regressors"]
) -> Float[np.ndarray, "terms terms"]:
    """Column j writes term j of `slopes * x + shifts` in the terms of x, for a full table."""
    factors = [tuple(index for index in term if index >= 0) for term in terms.tolist()]
    place = {term: index for index, term in enumerate(factors)}
    slope, shift = slopes.tolist(), shifts.tolist()
    expanded: dict[tuple[int, ...], dict[tuple[int, ...], float]] = {(): {(): 1.0}}
    matrix = np.zeros((len(terms), len(terms)))
    for column, term in enumerate(factors):
        if term:
            last, parts = term[-1], defaultdict(float)
            for part, weight in expanded[term[:-1]].items():
                parts[part] += weight * shift[last]
                parts[(*part, last)] += weight * slope[last]
            expanded[term] = parts
        for part, weight in expanded[term].items():
            matrix[place[part], column] = weight
    return matrix
