"""Plants with known parameters. SciPy integrates them, so the records owe nothing to jaxsid's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.integrate import odeint

import jaxsid


class Plant(NamedTuple):
    """`rates(x, u, p)` gives a list, from arithmetic and the functions of the module `xp`.

    The first states are measured, with `noise`. `inputs(generator, time)` draws an experiment.
    """

    rates: Callable[..., list[Any]]
    truth: dict[str, float]
    state: list[float]
    noise: list[float]
    step: float
    uneven: bool
    inputs: Callable[[np.random.Generator, np.ndarray], np.ndarray]

    def run(self, p: dict[str, float], x: Any, time: np.ndarray, u: np.ndarray) -> np.ndarray:
        states = [np.array(x, float)]
        for span, held in zip(np.c_[time[:-1], time[1:]], u, strict=False):
            arguments = lambda x, _, held=held: self.rates(x, held, p, np)  # noqa: E731
            states.append(
                odeint(arguments, states[-1], span, rtol=1e-10, atol=1e-12, mxstep=10**5)[-1]
            )
        return np.array(states)[:, : len(self.noise)]

    def record(self, seed: int, rows: int) -> jaxsid.Data:
        generator = np.random.default_rng(seed)
        steps = generator.lognormal(-0.18, 0.6, rows) if self.uneven else np.ones(rows)
        time = self.step * np.cumsum(steps)
        u = self.inputs(generator, time)
        y = self.run(self.truth, self.state, time, u)
        return jaxsid.Data(u=u, y=y + self.noise * generator.standard_normal(y.shape), time=time)

    def guesses(self, seed: int) -> dict[str, float]:
        """Each three times too large or too small."""
        signs = np.random.default_rng([1, seed]).choice([-1.0, 1.0], len(self.truth))
        return {n: v * 3**sign for (n, v), sign in zip(self.truth.items(), signs, strict=True)}

    def start(self, data: jaxsid.Data, guesses: dict[str, Any], **options: Any) -> jaxsid.Model:
        def rates(x: Any, u: Any, p: Any) -> Any:
            return jnp.array(self.rates(x, u, p, jnp))

        return jaxsid.ode(data, rates, state=self.state, parameters=guesses, **options)


def _levels(generator: np.random.Generator, rows: int, hold: int, low: float, high: float) -> Any:
    return generator.uniform(low, high, rows // hold + 1).repeat(hold)[:rows]


def _house(x: Any, u: Any, p: Any, xp: Any) -> list[Any]:
    """The room, and a wall with a resistance on each side. Inputs: outdoors, and the heater."""
    inward = (x[1] - x[0]) / p["R_in"]
    return [(inward + u[1]) / p["C_room"], ((u[0] - x[1]) / p["R_out"] - inward) / p["C_wall"]]


def _weather(generator: np.random.Generator, time: np.ndarray) -> np.ndarray:
    outdoors = 5 + 5 * np.sin(2 * np.pi * time / 86400) + _levels(generator, len(time), 200, -4, 4)
    return np.c_[outdoors, _levels(generator, len(time), 20, 0, 2500)]


def _reactor(x: Any, u: Any, p: Any, xp: Any) -> list[Any]:
    """Robertson's reactions in a tank that is fed at the rate u. Its radical lives under 1 ms."""
    a, c, b = x
    split, recombined, paired = p["k1"] * a, p["k2"] * b * c, p["k3"] * b**2
    return [
        u[0] * (1 - a) - split + recombined,
        paired - u[0] * c,
        split - recombined - paired - u[0] * b,
    ]


def _duffing(x: Any, u: Any, p: Any, xp: Any) -> list[Any]:
    return [x[1], (u[0] - p["c"] * x[1] - p["k"] * x[0] - p["k3"] * x[0] ** 3) / p["m"]]


HOUSE = Plant(
    _house,
    {"R_in": 2e-3, "R_out": 1e-2, "C_room": 2.5e6, "C_wall": 2e7},
    [20.0, 17.0],
    [0.1],
    600.0,
    True,
    _weather,
)
REACTOR = Plant(
    _reactor,
    {"k1": 0.04, "k2": 1e4, "k3": 3e7},
    [0.9, 0.1, 2e-5],
    [2e-3, 2e-3, 2e-7],
    2.0,
    False,
    lambda generator, time: 10 ** _levels(generator, len(time), 50, -3, -1)[:, None],
)
DUFFING = Plant(
    _duffing,
    {"m": 2.0, "c": 0.1, "k": 8.0, "k3": 5.0},
    [0.0, 0.0],
    [0.02],
    0.2,
    False,
    lambda generator, time: _levels(generator, len(time), 4, -2, 2)[:, None],
)
