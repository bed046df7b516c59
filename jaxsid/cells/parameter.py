"""Physical parameters, and the map to them from unbounded numbers of about unit size."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxsid.core.errors import InputError
from jaxsid.core.precision import array_module

# Without bounds, a parameter moves by ratios down to this part of its guess, and then through zero.
_LINEAR_PART = 0.1
_LARGEST_EXPONENT = 40.0
# A guess on a bound moves this far inside, in widths of the range or else in units.
_INSIDE = 1e-3


@dataclass(frozen=True)
class Parameter:
    """A guess at a physical parameter, in any units, and what else is known of it.

    `value` is a number or an array. It stays between `lower` and `upper`, or where it is if
    `fixed`. `prior` is the standard deviation of the guess, to be weighed against the records.
    `unit` is for tables.
    """

    value: Any
    _: KW_ONLY
    lower: Any = -math.inf
    upper: Any = math.inf
    unit: str = ""
    prior: Any = None
    fixed: bool = False


def physical(raw: Float[Any, "*sets parameters"], maps: Float[Any, "5 parameters"]) -> Any:
    """One formula for all: linear, exponential from a bound, logistic between two, or `sinh`."""
    xp, (base, slope, rising, falling, ceiling) = array_module(raw, maps), maps
    grown = xp.exp(xp.clip(raw, -_LARGEST_EXPONENT, _LARGEST_EXPONENT))
    return base + slope * raw + (rising * grown + falling / grown) / (1 + ceiling * grown)


def is_bounded(maps: Float[np.ndarray, "5 parameters"]) -> tuple[np.ndarray, np.ndarray]:
    """Which parameters have a lower bound, and which an upper."""
    _, _, rising, falling, ceiling = maps
    return (rising != 0) & (falling == 0), (ceiling != 0) | ((falling != 0) & (rising == 0))


def checked(given: Any) -> dict[str, Parameter]:
    """Each as a `Parameter` whose numbers are arrays of one shape."""
    if not isinstance(given, Mapping) or not given or not all(isinstance(n, str) for n in given):
        raise InputError("parameters is a dictionary from names to numbers or Parameter values")
    return {name: _checked(name, own) for name, own in given.items()}


def _checked(name: str, given: Any) -> Parameter:
    own = given if isinstance(given, Parameter) else Parameter(given)
    limits = (own.lower, -math.inf), (own.upper, math.inf), (own.prior, math.inf)
    try:
        value = np.array(own.value, float)
        lower, upper, prior = (
            np.full(value.shape, d if v is None else v, float) for v, d in limits
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"parameter {name!r} must hold numbers of one shape: {error}") from error
    for wrong, problem in (
        (~np.isfinite(value) | (value.size == 0), "needs a finite guess"),
        (~(lower < upper), "needs lower below upper; to hold it still, say fixed=True"),
        ((value < lower) | (value > upper), f"has the guess {own.value}, outside its bounds"),
        (~(prior > 0), "needs a positive standard deviation as its prior"),
    ):
        if wrong.any() or not value.size:
            raise InputError(f"parameter {name!r} {problem}")
    fixed, unit = bool(own.fixed), str(own.unit)
    return Parameter(value, lower=lower, upper=upper, unit=unit, prior=prior, fixed=fixed)


def mapped(parameter: Parameter) -> Float[np.ndarray, "6 entries"]:
    """For each entry of a checked one: `physical`'s five numbers, and its prior's raw precision."""
    columns = parameter.value, parameter.lower, parameter.upper, parameter.prior
    rows = zip(*(each.ravel().tolist() for each in columns), strict=True)
    return np.array([_mapped(parameter.fixed, *row) for row in rows]).T


def _mapped(fixed: bool, value: float, lower: float, upper: float, prior: float) -> list[float]:
    if fixed:
        return [value, 0, 0, 0, 0, 0]
    margin = _INSIDE * (upper - lower if upper - lower < math.inf else abs(value) or 1)
    value = lower + margin if value == lower else upper - margin if value == upper else value
    if upper - lower < math.inf:
        odds = (value - lower) / (upper - value)
        own, slope = [lower, 0, (upper - lower) * odds, 0, odds], (value - lower) / (1 + odds)
    elif lower > -math.inf:
        own, slope = [lower, 0, value - lower, 0, 0], value - lower
    elif upper < math.inf:
        own, slope = [upper, 0, 0, value - upper, 0], upper - value
    elif prior < math.inf:
        own, slope = [value, prior, 0, 0, 0], prior
    else:
        slope = math.hypot(value, _LINEAR_PART * value or 1)
        own = [0, 0, (value + slope) / 2, (value - slope) / 2, 0]
    return [*own, (slope / prior) ** 2]
