"""ARMA noise as named values: reflection coefficients, so that any values give a stable filter."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxsid.core.errors import InputError
from jaxsid.solvers.estimate import Key, Limits, Values

# A reflection coefficient is the tanh of its value. `walk` marks an integrator.
REFLECTION = Limits(-6.5, 6.5, 1.0)
NOISE_LIMITS = {"ar": REFLECTION, "ma": REFLECTION, "walk": Limits(1.0, 1.0)}


class Noise(NamedTuple):
    """The orders of an ARMA filter, and whether an integrator follows it."""

    ar: int
    ma: int
    walk: bool = False


# What each name lets a search choose from. It starts with the first.
DISTURBANCES = {
    "none": (Noise(0, 0),),
    "ar": (Noise(1, 0), Noise(2, 0), Noise(3, 0), Noise(4, 0)),
    "arma": (Noise(1, 1), Noise(2, 2)),
    "integrating": (Noise(0, 1, True), Noise(0, 0, True), Noise(1, 2, True)),
    "auto": (
        *(Noise(1, 1), Noise(0, 0), Noise(1, 0), Noise(0, 1, True)),
        *(Noise(2, 0), Noise(2, 2), Noise(1, 2, True)),
    ),
}


def noises_named(name: Any) -> tuple[Noise, ...]:
    if not isinstance(name, str) or name not in DISTURBANCES:
        raise InputError(f"the disturbance is one of {list(DISTURBANCES)}, not {name!r}")
    return DISTURBANCES[name]


def noise_of(values: Values) -> Noise:
    ar, ma, walk = (sum(name == own for name, _ in values) for own in ("ar", "ma", "walk"))
    return Noise(ar, ma, bool(walk))


def with_noise(values: Values, noise: Noise) -> dict[Key, float]:
    """`values` with noise of these orders, as like the present noise as can be."""
    old = noise_of(values)
    ar, ma = ([values[name, k] for k in range(n)] for name, n in (("ar", old.ar), ("ma", old.ma)))
    poles = [3.0] * old.walk + ar
    if not poles:
        poles, ma = [2.0], ma or [1.0]
    # A pole and a zero that cancel exactly could not be told which way to move.
    poles, ma = [*poles, 0.5, *[0.0] * noise.ar][noise.walk :], [*ma, 0.4, *[0.0] * noise.ma]
    kept = {key: value for key, value in values.items() if key[0] not in NOISE_LIMITS}
    kept |= {("ar", k): poles[k] for k in range(noise.ar)}
    kept |= {("ma", k): ma[k] for k in range(noise.ma)}
    return kept | ({("walk", 0): 1.0} if noise.walk else {})


def noise_polynomials(values: Values) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The AR and MA coefficients, after the leading 1."""
    ar, ma = (reflections(values, name) for name in ("ar", "ma"))
    return stable_polynomial([1.0] * (("walk", 0) in values) + ar), stable_polynomial(ma)


def reflections(values: Values, name: str) -> list[float]:
    found: list[float] = []
    while (key := (name, len(found))) in values:
        found.append(math.tanh(values[key]))
    return found


def mirrored(coefficients: Iterable[float]) -> np.ndarray:
    """The coefficients after the leading 1, with each root outside the unit circle put inside."""
    roots = np.roots([1, *coefficients])
    return np.atleast_1d(np.poly(roots / np.maximum(abs(roots), 1) ** 2).real)[1:]


def stable_polynomial(reflections: Iterable[float]) -> tuple[float, ...]:
    """The coefficients after the leading 1, by Levinson's recursion. A first of 1 integrates."""
    coefficients: list[float] = []
    for k in reflections:
        pairs = zip(coefficients, reversed(coefficients), strict=True)
        coefficients = [*(a - k * b for a, b in pairs), -k]
    return tuple(coefficients)
