"""The plants and records of Kondo, Hatanaka and Uosaki, and of Chong and Parlos."""

import math
from typing import Any, Literal

import numpy as np

from jaxsid.core import limits
from jaxsid.core.errors import InputError, check_count
from jaxsid.core.precision import host_generator
from jaxsid.records.data import Data
from jaxsid.systems.plants import BYTES_PER_SAMPLE, Response, Samples, filtered, run
from jaxsid.systems.signals import Signal

KONDO_NOISE = math.sqrt(0.1)
# System (9) has left its basin for good once its output passes this.
_ESCAPE = 3.0
_MOST_SAMPLES_DRAWN = 10_000_000


def kondo_7(u: Samples, e: Samples) -> Response:
    y1 = y2 = y3 = u1 = u2 = 0.0
    for now, noise in zip(u, e, strict=True):
        y = (y1 * y2 * y3 * u2 * (y3 - 1) + u1) / (1 + y2 * y2 + y3 * y3) + noise
        yield y
        y1, y2, y3, u1, u2 = y, y1, y2, now, u1


def kondo_9(u: Samples, e: Samples) -> Response:
    """Stops short if the output escapes."""
    y1 = y2 = u1 = u2 = 0.0
    for now, noise in zip(u, e, strict=True):
        y = -0.5 * y2 + 0.7 * u1 * y1 + 0.6 * u2**2 + 0.2 * y1**3 - 0.7 * u2**2 * y2 + noise
        if abs(y) > _ESCAPE:
            return
        yield y
        y1, y2, u1, u2 = y, y1, now, u1


def kondo_records(
    system: Literal[7, 9] = 7,
    samples: int = 50,
    *,
    records: int = 1,
    noise: float = KONDO_NOISE,
    noise_in: Literal["recursion", "observation"] = "recursion",
    key: Any = 0,
) -> Data:
    """Records of the paper's system (7) or (9), from rest, with inputs uniform on [-1, 1].

    `noise` is a standard deviation; the default has variance 0.1. A record of system (9) is drawn
    again when its output passes ±3. `noise=0` gives the inputs that the default noise gets.
    """
    if system not in (7, 9):
        raise InputError(f"the paper has systems 7 and 9, not {system!r}")
    if noise_in not in ("recursion", "observation"):
        raise InputError(f"noise_in is 'recursion' or 'observation', not {noise_in!r}")
    plant, generator = kondo_7 if system == 7 else kondo_9, host_generator(key)
    samples, records = check_count(samples, "samples"), check_count(records, "records")
    # Each record's own arrays take as much memory as a few samples.
    job = f"a set of {records:,} by {samples:,} samples"
    limits.check_size(job, records, samples + 4, itemsize=BYTES_PER_SAMPLE)
    calm, inside = np.zeros(samples), noise_in == "recursion"
    check_noise(noise)

    def draw() -> tuple[Signal, Signal]:
        for _ in range(min(_MOST_SAMPLES_DRAWN // samples + 1, 10_000)):
            u, e = generator.uniform(-1, 1, samples), generator.standard_normal(samples)
            y = run(plant, u, (noise or KONDO_NOISE) * e if inside else calm)
            if len(y) == samples and inside and not noise:
                y = run(plant, u, calm)
            if len(y) == samples:
                return u, y if inside else y + noise * e
        raise InputError(
            f"system (9) diverged in every draw of {samples} samples; ask for fewer or less noise"
        )

    u, y = zip(*(draw() for _ in range(records)), strict=True)
    return Data(u=u, y=y) if records > 1 else Data(u=u[0], y=y[0])


def chong_plant(u: Any) -> Signal:
    """y(k) = 0.8 y(k-1) + u(k)³, from rest."""
    return filtered([1], [1, -0.8], np.asarray(u, float) ** 3)


def chong_training() -> Data:
    """The 620 training samples: rest, ten levels, ten rising ramps and ten falling ones."""
    k = np.arange(20)
    rising = [0.01, 0.02, 0.06, 0.125, 0.175, 0.2, 0.225, 0.25, 0.3, 0.45]
    falling = [0.01, 0.02, 0.06, 0.125, 0.175, 0.2, 0.225, 0.3, 0.375, 0.5]
    segments = [
        (np.arange(11) / 10).repeat(20),
        np.minimum(np.outer(rising, k), 1),
        np.maximum(1 - np.outer(falling, k), 0),
    ]
    u = np.concatenate(segments, axis=None)
    return Data(u=u, y=chong_plant(u))


def chong_test(name: Literal["sinusoid", "ramp", "noisy-ramp"], key: Any = 0) -> Data:
    """One of the three tests, from rest. In the noisy one, plant and model see the same input.

    The sinusoid's step and length and the ramp's corners are our assumptions.
    """
    if name == "sinusoid":
        u = 0.6 + 0.3 * np.sin(np.pi * np.arange(160) / 40)
    elif name in ("ramp", "noisy-ramp"):
        corners = [0, 20, 50, 70, 100, 120, 150, 170, 200]
        u = np.interp(np.arange(200), corners, [0, 0.5, 0.5, 1, 1, 0.5, 0.5, 0, 0])
        if name == "noisy-ramp":
            u += 0.1 * host_generator(key).standard_normal(len(u))
    else:
        raise InputError(f"the tests are 'sinusoid', 'ramp' and 'noisy-ramp', not {name!r}")
    return Data(u=u, y=chong_plant(u))


def check_noise(noise: float) -> None:
    if not 0 <= noise < math.inf:
        raise InputError(f"noise is a standard deviation, from 0 up, not {noise}")
