"""Inputs for identification experiments. Each stays within `levels`.

Frequencies are in cycles per unit of `sample_time`, so by default in cycles per sample.
"""

import math
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from jaxsid.core import limits
from jaxsid.core.errors import InputError, check_count
from jaxsid.core.precision import host_generator

Signal = Float[np.ndarray, " time"]
Span = tuple[float, float]


def prbs(
    samples: int,
    *,
    hold: int = 1,
    order: int | None = None,
    levels: Span = (-1.0, 1.0),
    key: Any = 0,
) -> Signal:
    """A maximal-length binary sequence whose bits last `hold` samples.

    It repeats after `2**order - 1` bits; the default is the least order that does not repeat.
    `key` sets where in the period it starts.
    """
    from scipy.signal import max_len_seq

    bits = -(-check_samples(samples) // check_count(hold, "hold"))
    order = max(bits.bit_length(), 2) if order is None else check_count(order, "order")
    if not 2 <= order <= 32:
        raise InputError(f"order must lie between 2 and 32, not {order}")
    start = int(host_generator(key).integers(1, 2**order))
    sequence, _ = max_len_seq(order, [start >> bit & 1 for bit in range(order)], bits)
    return _between(2.0 * sequence.repeat(min(hold, samples))[:samples] - 1, levels)


def aprbs(
    samples: int, *, hold: tuple[int, int] = (1, 10), levels: Span = (-1.0, 1.0), key: Any = 0
) -> Signal:
    """Steps to uniformly drawn levels, each lasting from `hold[0]` to `hold[1]` samples.

    Two levels cannot reveal a nonlinearity; this amplitude-modulated form can.
    """
    if np.shape(hold) != (2,) or hold[0] > hold[1]:
        raise InputError(f"hold is (shortest, longest), not {hold}")
    shortest, longest = (min(check_count(length, "hold"), 2**32) for length in hold)
    steps = -(-check_samples(samples) // shortest)
    generator = host_generator(key)
    ends = generator.integers(shortest, longest + 1, steps).cumsum()
    heights = generator.uniform(-1, 1, steps)
    return _between(heights[ends.searchsorted(np.arange(samples), "right")], levels)


def multisine(
    samples: int,
    band: Span,
    *,
    period: int | None = None,
    phases: Literal["random", "schroeder"] = "random",
    odd: bool = False,
    levels: Span = (-1.0, 1.0),
    sample_time: float = 1.0,
    key: Any = 0,
) -> Signal:
    """Equal sines at every harmonic of `period` (by default `samples`) that lies in `band`.

    Schroeder's phases give more power within the same levels. With only `odd` harmonics, an even
    nonlinearity shows up alone at the even ones.
    """
    check_samples(samples)
    period = samples if period is None else check_samples(period, "period")
    low, high = _per_sample(band, sample_time)
    harmonics = np.arange(1, (period + 1) // 2, 2 if odd else 1)
    # The margin keeps a harmonic that lies on the band's edge but for rounding.
    harmonics = harmonics[(harmonics >= low * period - 1e-9) & (harmonics <= high * period + 1e-9)]
    count = len(harmonics)
    if count == 0:
        raise InputError(f"no harmonic of a period of {period} samples lies in the band {band}")
    if phases == "random":
        angles = host_generator(key).uniform(0, 2 * np.pi, count)
    elif phases == "schroeder":
        angles = -np.pi * np.arange(count) * np.arange(1, count + 1) / count
    else:
        raise InputError(f"phases are 'random' or 'schroeder', not {phases!r}")
    spectrum = np.zeros(period // 2 + 1, complex)
    spectrum[harmonics] = np.exp(1j * angles)
    wave = np.fft.irfft(spectrum, period)
    return _between(np.resize(wave / np.abs(wave).max(), samples), levels)


def chirp(
    samples: int,
    band: Span,
    *,
    logarithmic: bool = False,
    levels: Span = (-1.0, 1.0),
    sample_time: float = 1.0,
) -> Signal:
    """A sine that starts between the levels and sweeps from `band[0]` to `band[1]`."""
    t = np.arange(check_samples(samples))
    (first, last), duration = _per_sample(band, sample_time), max(samples - 1, 1)
    if logarithmic and not (first and last):
        raise InputError("a logarithmic sweep cannot start or end at frequency 0")
    if logarithmic and first != last:
        rate = math.log(last / first) / duration
        cycles = first * np.expm1(rate * t) / rate
    else:
        cycles = t * (first + (last - first) * t / (2 * duration))
    return _between(np.sin(2 * np.pi * cycles), levels)


def check_samples(samples: Any, name: str = "samples", itemsize: int = 40) -> int:
    """A count of samples, each of which takes `itemsize` bytes while it is made."""
    samples = check_count(samples, name)
    limits.check_size(f"a signal of {samples:,} samples", samples, itemsize=itemsize)
    return samples


def _per_sample(band: Span, sample_time: float) -> Span:
    if not 0 < sample_time < math.inf:
        raise InputError(f"sample_time must be a positive number, not {sample_time}")
    nyquist = 0.5 / sample_time
    if np.shape(band) != (2,) or not all(0 <= edge <= nyquist for edge in band):
        raise InputError(f"band is two values from 0 to the Nyquist limit {nyquist:g}, not {band}")
    return band[0] * sample_time, band[1] * sample_time


def _between(unit: Signal, levels: Span) -> Signal:
    """A signal within ±1, moved to within `levels`."""
    if np.shape(levels) != (2,) or not -math.inf < levels[0] < levels[1] < math.inf:
        raise InputError(f"levels is (low, high), both finite, not {levels}")
    low, high = levels
    return np.clip(low * (1 - unit) / 2 + high * (1 + unit) / 2, low, high)
