"""Inputs that carry no information of their own."""

import itertools

import numpy as np

from jaxsid.core.precision import array_module
from jaxsid.records.data import Data

_SCREEN_ROWS = 4096


def uninformative_inputs(data: Data) -> dict[int, str]:
    """Each input that is constant, or a copy of an earlier one in other units, with a message."""
    found = {}
    if array_module(data) is not np:
        return found
    u = data.records[0].u if len(data.records) == 1 else np.vstack([r.u for r in data.records])
    for index, name in enumerate(data.inputs):
        if not np.fmax.reduce(u[:, index]) > np.fmin.reduce(u[:, index]):
            found[index] = f"input {name!r} is constant, so its effect cannot be identified"
    for a, b in itertools.combinations(range(len(data.inputs)), 2):
        if a in found or b in found:
            continue
        # A glance at the first rows clears nearly every pair.
        if all(_collinear(u[:rows, a], u[:rows, b]) for rows in (_SCREEN_ROWS, None)):
            found[b] = (
                f"input {data.inputs[b]!r} duplicates {data.inputs[a]!r}, "
                "so their effects cannot be told apart"
            )
    return found


def _collinear(a: np.ndarray, b: np.ndarray) -> bool:
    both = ~np.isnan(a + b)
    if not both.any():
        return False
    a, b = a[both] - a[both].mean(), b[both] - b[both].mean()
    return bool((a @ b) ** 2 >= (1 - 1e-12) * (a @ a) * (b @ b))
