"""Plants as plain recursions that yield one output per input, from rest.

Python floats compile nothing and do a million samples in about a second.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

# A sample takes about this much memory as Python floats, over all of a plant's signals.
BYTES_PER_SAMPLE = 200

Samples = Iterable[float]
Response = Iterator[float]


def run(plant: Callable[..., Iterable[Any]], *signals: Any) -> np.ndarray:
    """The plant's whole response to arrays."""
    return np.array(list(plant(*(np.asarray(signal, float).tolist() for signal in signals))))


def filtered(b: Sequence[float], a: Sequence[float], u: np.ndarray) -> np.ndarray:
    """The response of B/A, both in powers of the delay. A is monic and at most of order 2.

    SciPy's `lfilter` takes longer to import than this takes to run.
    """
    _, a1, a2 = [*a, 0.0, 0.0][:3]

    def poles(v: Samples) -> Response:
        y1 = y2 = 0.0
        for now in v:
            y1, y2 = now - a1 * y1 - a2 * y2, y1
            yield y1

    return run(poles, np.convolve(u, b)[: len(u)])


def resonant(u: np.ndarray) -> np.ndarray:
    """A damped second-order lag of unit gain."""
    return filtered([0, 0.12, 0.08], [1, -1.5, 0.7], u)


def lag(u: np.ndarray, pole: float, delay: int = 1) -> np.ndarray:
    """A first-order lag of unit gain."""
    return filtered([0] * delay + [1 - pole], [1, -pole], u)


def wiener_hammerstein(u: np.ndarray) -> np.ndarray:
    v = resonant(u)
    return lag(np.tanh(2 * v) + 0.3 * v**2, 0.6)


def polynomial(u: Samples) -> Response:
    y1 = y2 = u1 = u2 = 0.0
    for now in u:
        y1, y2 = 0.5 * y1 - 0.2 * y2 + 0.8 * u1 + 0.3 * u2**2 - 0.2 * y1 * u1, y1
        u1, u2 = now, u1
        yield y1


def friction(force: Samples) -> Response:
    """The position of a mass on a very weak spring, with viscous and Coulomb friction."""
    position = speed = 0.0
    for now in force:
        yield position
        free = 0.8 * speed + 0.2 * (now - 0.05 * position)
        speed = math.copysign(max(abs(free) - 0.04, 0.0), free)
        position += 0.1 * speed


def backlash(u: Samples) -> Response:
    """The position of a valve whose linkage has a play of ±0.25."""
    position = 0.0
    for now in u:
        position = min(max(position, now - 0.25), now + 0.25)
        yield position


def tanks(inflow: Samples) -> Response:
    """The level in the lower of two tanks that drain by Torricelli's law and overflow at 2."""
    upper = lower = 0.0
    for now in inflow:
        yield lower
        between = 0.1 * math.sqrt(upper)
        upper = min(max(upper + 0.1 * now - between, 0.0), 2.0)
        lower = min(max(lower + between - 0.09 * math.sqrt(lower), 0.0), 2.0)


def duffing(force: Samples) -> Response:
    """x'' + 0.3 x' + x + 0.5 x³ = force, sampled every 0.5, by ten leapfrog steps a sample."""
    x = v = 0.0
    for now in force:
        yield x
        for _ in range(10):
            x += 0.025 * v
            v += 0.05 * (now - 0.3 * v - x - 0.5 * x * x * x)
            x += 0.025 * v


def coupled(u1: Samples, u2: Samples) -> Iterator[tuple[float, float]]:
    """Two outputs that drive each other, each through a nonlinearity."""
    y1 = y2 = 0.0
    for a, b in zip(u1, u2, strict=True):
        yield y1, y2
        y1, y2 = (
            0.8 * y1 + 0.3 * a + 0.15 * math.tanh(2 * y2) * b,
            0.7 * y2 + 0.3 * b * (1 + 0.5 * a) - 0.2 * math.sin(y1),
        )


def pi_control(setpoint: Samples, disturbance: Samples) -> Response:
    """What a PI controller sends to `lag(u, 0.9)` when it measures that plus the disturbance."""
    state = integral = 0.0
    for wanted, added in zip(setpoint, disturbance, strict=True):
        error = wanted - state - added
        integral += 0.3 * error
        u = 2 * error + integral
        yield u
        state = 0.9 * state + 0.1 * u
