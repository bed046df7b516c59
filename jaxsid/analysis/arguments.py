"""What users give to an analysis, checked and put in one form."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from jaxsid.core import limits
from jaxsid.core.errors import InputError
from jaxsid.model.base import AbstractModel
from jaxsid.model.ensemble import as_model
from jaxsid.model.single import Model
from jaxsid.model.time_step import without_time_step


def at_usual_step(model: Any) -> AbstractModel:
    """`as_model`, less any input that `with_time_step` added."""
    model = as_model(model)
    return without_time_step(model) if isinstance(model, Model) else model


def check_level(level: Any) -> None:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise InputError(f"the level is a probability between 0 and 1, such as 0.9, not {level!r}")


def z_score(level: float) -> float:
    """How many standard errors each way hold a normal error with probability `level`."""
    check_level(level)
    return float(ndtri((1 + level) / 2))


def operating_values(given: Any, names: tuple[str, ...], symbol: str) -> np.ndarray:
    """One number per channel, NaN where none is given, from a number, a list or a mapping."""
    # A row of a data frame is no Mapping, and need not be in the model's order.
    if isinstance(given, Mapping) or (hasattr(given, "keys") and set(given.keys()) & set(names)):
        given = dict(given)
        if unknown := [name for name in given if name not in names]:
            raise InputError(f"{symbol} has no channel {unknown[0]!r}; it has {list(names)}")
        given = [given.get(name) for name in names]
    values = _vector([None] * len(names) if given is None else given, symbol)
    if len(values) != len(names) or np.isinf(values).any():
        raise InputError(f"{symbol} takes {len(names)} finite values, not {given!r}")
    return values


def finite_values(given: Any, name: str) -> Float[np.ndarray, " values"]:
    """A number, or an array of any shape, as a vector."""
    values = _vector(given, name)
    if not np.isfinite(values).all():
        raise InputError(f"{name} must be finite")
    return values


def finite_number(given: Any, name: str) -> float:
    if len(values := finite_values(given, name)) != 1:
        raise InputError(f"{name} is one number, not {len(values)}")
    return float(values[0])


def _vector(given: Any, name: str) -> Float[np.ndarray, " values"]:
    # A range or a broadcast array may be far larger than the memory that it takes.
    count = len(given) if isinstance(given, range) else getattr(given, "size", 0)
    limits.check_size(f"a result for {count:,} values", count, itemsize=32)
    try:
        return np.array(given, float).reshape(-1)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from error
