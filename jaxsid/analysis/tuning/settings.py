"""One PID controller, in the three forms that control systems ask for."""

import math
from typing import Any, NamedTuple

import numpy as np

# The derivative's filter is this many times quicker than the derivative time.
FILTER_RATIO = 10


class Parallel(NamedTuple):
    """`kp + ki / s + kd s / (filter_time s + 1)`."""

    kp: Any
    ki: Any
    kd: Any
    filter_time: Any

    def response(self, logs: Any, tick: float) -> Any:
        """At values of log z, when it runs every `tick` with backward differences for s."""
        s = -np.expm1(-logs) / tick
        return self.kp + self.ki / s + self.kd * s / (self.filter_time * s + 1)

    def noise_gain(self, tick: float) -> Any:
        """The jitter of the output per unit of white noise in the measurement."""
        memory, kick = (part / (self.filter_time + tick) for part in (self.filter_time, self.kd))
        first = self.kp + self.ki * tick + kick
        return np.sqrt(first**2 + kick**2 * (1 - memory) / (1 + memory))


class Ideal(NamedTuple):
    """`gain (1 + 1 / (integral_time s) + derivative_time s / (filter_time s + 1))`."""

    gain: Any
    integral_time: Any
    derivative_time: Any

    @property
    def filter_time(self) -> Any:
        return self.derivative_time / FILTER_RATIO

    @property
    def parallel(self) -> Parallel:
        gain, integral, derivative = self
        return Parallel(gain, gain / integral, gain * derivative, self.filter_time)

    @property
    def series(self) -> "Series":
        gain, integral, derivative = self
        # The two times are those of the controller's zeros.
        total, product = integral + self.filter_time, integral * (derivative + self.filter_time)
        slow = (total + math.sqrt(total**2 - 4 * product)) / 2
        return Series(gain * slow / integral, slow, product / slow, self.filter_time)


class Series(NamedTuple):
    """`gain (1 + 1 / (integral_time s)) (derivative_time s + 1) / (filter_time s + 1)`."""

    gain: float
    integral_time: float
    derivative_time: float
    filter_time: float
