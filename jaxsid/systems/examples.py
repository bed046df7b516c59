"""Named plants, each with an input and a noise that suit it."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxsid.core.errors import InputError
from jaxsid.core.precision import host_generator
from jaxsid.records.data import Data
from jaxsid.records.times import Starts
from jaxsid.systems import plants
from jaxsid.systems.papers import KONDO_NOISE, check_noise, chong_plant, kondo_records
from jaxsid.systems.plants import filtered, lag, resonant, run
from jaxsid.systems.signals import Signal, Span, aprbs, check_samples

_LOOP_NOISE = 0.03


class Draws:
    """The random signals of one record. None of them depends on the level of noise."""

    def __init__(self, samples: int, key: Any) -> None:
        self.samples, self.generator = samples, host_generator(key)

    def seed(self) -> int:
        return int(self.generator.integers(2**32))

    def steps(self, hold: tuple[int, int] = (1, 12), levels: Span = (-1, 1)) -> Signal:
        return aprbs(self.samples, hold=hold, levels=levels, key=self.seed())

    def white(self) -> Signal:
        return self.generator.standard_normal(self.samples)

    def coloured(self) -> Signal:
        """Slow noise of unit variance."""
        return filtered([np.sqrt(1 - 0.95**2)], [1, -0.95], self.white())

    def spiky(self) -> Signal:
        """White noise in which one sample in a hundred is 50 to 150 deviations off."""
        white, hit = self.white(), self.generator.random(self.samples) < 0.01
        return np.where(hit, np.sign(white) * self.generator.uniform(50, 150, self.samples), white)


Recipe = Callable[[Draws, float], Data]


class Example(NamedTuple):
    """A plant's description, its default noise, and the function that makes a record of it."""

    description: str
    noise: float
    recipe: Recipe


def example(name: str, samples: int = 1000, key: Any = 0, noise: float | None = None) -> Data:
    """A record of one of the plants in `EXAMPLES`, from rest.

    `noise` is a standard deviation, on outputs of order 1; the default is the plant's own. With
    `noise=0`, the same key gives the same input and the plant's clean response to it.
    """
    if name not in EXAMPLES:
        raise InputError(f"there is no example named {name!r}; there are {', '.join(EXAMPLES)}")
    noise = EXAMPLES[name].noise if noise is None else noise
    check_noise(noise)
    samples = check_samples(samples, itemsize=plants.BYTES_PER_SAMPLE)
    return EXAMPLES[name].recipe(Draws(samples, key), noise)


def _open_loop(
    plant: Callable[[Signal], Signal],
    hold: tuple[int, int] = (1, 12),
    levels: Span = (-1, 1),
    source: Callable[[Draws], Signal] = Draws.white,
) -> Recipe:
    """Random steps in, and noise from `source` added to what comes out."""

    def recipe(draws: Draws, noise: float) -> Data:
        u = draws.steps(hold, levels)
        return Data(u=u, y=plant(u) + noise * source(draws))

    return recipe


def _kondo(system: Literal[7, 9], draws: Draws, noise: float) -> Data:
    return kondo_records(system, draws.samples, noise=noise, key=draws.seed())


def _closed_loop(setpoint_range: float, draws: Draws, noise: float) -> Data:
    setpoint, disturbance = setpoint_range * draws.steps((20, 60)), draws.coloured()
    # Noise is what moves the input, so the clean output answers that of the default noise.
    u = run(plants.pi_control, setpoint, (noise or _LOOP_NOISE) * disturbance)
    return Data(u=u, y=lag(u, 0.9) + noise * disturbance)


def _mimo(draws: Draws, noise: float) -> Data:
    u = np.stack([draws.steps(), draws.steps()], axis=1)
    y = run(plants.coupled, *u.T) + noise * np.stack([draws.white(), draws.white()], axis=1)
    return Data(
        u=u * [2e3, 1e-4] + [5e3, 3e-4],
        y=y * [5, 2e4] + [350, 4e5],
        inputs=["power", "flow"],
        outputs=["temperature", "pressure"],
        units={"power": "W", "flow": "m3/s", "temperature": "K", "pressure": "Pa"},
        sample_time=2.0,
    )


def _heater(draws: Draws, noise: float) -> Data:
    """A gain of 0.8, lags of 60 s and 15 s, and a dead time of 20 s."""
    holds = draws.generator.integers(70, 130, draws.samples // 70 + 1)
    levels = (-1) ** np.arange(len(holds)) * draws.generator.integers(4, 9, len(holds))
    u = np.r_[np.zeros(40), np.repeat(levels, holds)][: draws.samples]
    slow, fast = lag(u, np.exp(-5 / 60), 5), lag(u, np.exp(-5 / 15), 5)
    drift = filtered([np.sqrt(1 - 0.995**2)], [1, -0.995], draws.white())
    data = Data(
        u=45 + u,
        y=70 + 0.8 * (4 * slow - fast) / 3 + 4 * noise * (draws.white() + 4 * drift),
        inputs=["valve"],
        outputs=["temperature"],
        units={"valve": "%", "temperature": "°C"},
        sample_time=5.0,
    )
    data.starts = Starts((0.0,), unit="s")
    return data


def _irrelevant_input(draws: Draws, noise: float) -> Data:
    u = np.stack([draws.steps(), draws.steps()], axis=1)
    return Data(u=u, y=resonant(u[:, 0] + 0.5 * u[:, 0] ** 2) + noise * draws.white())


def _saturating(u: Signal) -> Signal:
    return np.tanh(1.5 * resonant(u))


EXAMPLES: dict[str, Example] = {
    "narendra": Example(
        "system (7) of Kondo et al., with noise in the recursion", KONDO_NOISE, partial(_kondo, 7)
    ),
    "kondo-9": Example(
        "system (9) of Kondo et al., with noise in the recursion", KONDO_NOISE, partial(_kondo, 9)
    ),
    "chong": Example(
        "the cubic plant of Chong and Parlos, with a direct term",
        0.0,
        _open_loop(chong_plant, (1, 20), (0, 1)),
    ),
    "linear": Example("a resonant second-order lag", 0.03, _open_loop(resonant)),
    "polynomial": Example(
        "five terms of degree up to 2", 0.0, _open_loop(partial(run, plants.polynomial), (1, 4))
    ),
    "dead-zone": Example(
        "the linear plant behind a dead zone of ±0.3",
        0.01,
        _open_loop(lambda u: resonant(u - u.clip(-0.3, 0.3))),
    ),
    "saturation": Example(
        "the linear plant, read by a sensor that clips at ±0.5",
        0.01,
        _open_loop(lambda u: resonant(u).clip(-0.5, 0.5)),
    ),
    "friction": Example(
        "the position of a nearly free mass with Coulomb friction",
        0.005,
        _open_loop(partial(run, plants.friction), (3, 20)),
    ),
    "hysteresis": Example(
        "a valve with backlash, then a lag",
        0.01,
        _open_loop(lambda u: lag(run(plants.backlash, u), 0.7)),
    ),
    "dead-time": Example(
        "a curved gain, a dead time of 30 samples and a lag",
        0.02,
        _open_loop(lambda u: lag(u + 0.4 * u**2, 0.8, delay=30)),
    ),
    "coloured-noise": Example(
        "the linear plant through tanh, with a slow disturbance",
        0.1,
        _open_loop(_saturating, source=Draws.coloured),
    ),
    "output-noise": Example(
        "the linear plant through tanh, with a noisy sensor", 0.2, _open_loop(_saturating)
    ),
    "outliers": Example(
        "the linear plant through tanh, with spikes in 1% of the samples",
        0.02,
        _open_loop(_saturating, source=Draws.spiky),
    ),
    "pi-constant": Example(
        "a lag under PI control at a constant setpoint: too little excitation",
        _LOOP_NOISE,
        partial(_closed_loop, 0.0),
    ),
    "pi-moving": Example(
        "the same loop with a moving setpoint", _LOOP_NOISE, partial(_closed_loop, 1.0)
    ),
    "mimo": Example("two coupled outputs and two inputs, in very different units", 0.02, _mimo),
    "heater": Example("a step test of a steam heater, under a slow disturbance", 0.03, _heater),
    "irrelevant-input": Example(
        "a curved gain on u1, then the linear plant; u2 does nothing", 0.03, _irrelevant_input
    ),
    "wiener-hammerstein": Example(
        "the linear plant, a lopsided saturation and a lag",
        0.01,
        _open_loop(plants.wiener_hammerstein),
    ),
    "tanks": Example(
        "two tanks in series that can overflow",
        0.01,
        _open_loop(partial(run, plants.tanks), (10, 60), (0.2, 1.6)),
    ),
    "duffing": Example(
        "a mass on a hardening spring", 0.01, _open_loop(partial(run, plants.duffing), (1, 8))
    ),
}
