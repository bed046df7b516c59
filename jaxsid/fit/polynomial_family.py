"""Polynomial NARX models for the search."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from jaxsid.cells.polynomial import Polynomial
from jaxsid.core.precision import bucket, pad_axis
from jaxsid.fit.family import Family
from jaxsid.fit.polynomial import polynomial_path
from jaxsid.fit.scope import Scope
from jaxsid.model.single import Model
from jaxsid.records.data import Data

_SIZES, _HIGHEST_DEGREE = (3, 5, 8, 12, 18, 25, 32), 5
Orders = tuple[int, int, bool]


def orders_within(scope: Scope, pairs: list[tuple[int, int]]) -> list[Orders]:
    """The distinct tables of these orders. The longer ones also look before the delay found."""
    return scope.distinct((min(a, scope.longest), min(b, scope.longest), b >= 5) for a, b in pairs)


def in_shared_shape(model: Model, scope: Scope) -> Model:
    """The same polynomial over the search's widest table, so that all share their programs."""
    cell, channels = model.cell, scope.data.channels
    assert isinstance(cell, Polynomial)
    widest = scope.lags(scope.longest, max(scope.longest, 7), early=True)
    names = widest.names(channels)
    places = np.array([*map(names.index, model.regressors.names(channels)), -1], np.int32)
    size = bucket(cell.terms.shape[1], _SIZES[-1])
    terms = pad_axis(pad_axis(places[cell.terms], _HIGHEST_DEGREE, 2, -1), size, 1, -1)
    coefficients, active = (pad_axis(part, size, 1) for part in (cell.coefficients, cell.active))
    cell = replace(
        cell, terms=terms, coefficients=coefficients, active=active, regressor_count=widest.size
    )
    return Model(cell, widest, model.scaling, model.info)


def _sizes(scope: Scope) -> list[int]:
    sizes = [size for size in _SIZES if size <= max(len(scope.data) // 12, _SIZES[0])]
    return sizes if scope.effort.wide else sizes[1::2] or sizes


def _structures(scope: Scope) -> Iterator[tuple[Orders, int, int]]:
    """Orders, degree and number of terms."""
    wide, paths = scope.effort.wide, []
    pairs = [(2, 2), (3, 3), (5, 5)] + [(1, 1), (scope.longest,) * 2] * wide
    for orders in orders_within(scope, pairs):
        size = scope.lags(*orders).size
        degrees = (2, 3, _HIGHEST_DEGREE) if wide and size < 6 else (2, 3)
        degrees = [d for d in degrees if math.comb(size + d, d) <= (2100 if wide else 400)]
        paths += [(orders, degree) for degree in (degrees if wide else degrees[-1:])]
    return ((*path, size) for size in _sizes(scope) for path in paths)


def _path(orders: Orders, degree: int, data: Data, scope: Scope) -> dict[int, Model]:
    sizes = _sizes(scope)
    return dict(zip(sizes, polynomial_path(data, scope.lags(*orders), degree, sizes), strict=True))


def _start(structure: tuple[Orders, int, int], data: Data, scope: Scope) -> Model:
    orders, degree, size = structure
    return in_shared_shape(scope.once(_path, orders, degree, data)[size], scope)


FAMILIES = (Family("polynomial", _structures, _start, fitted=True),)
