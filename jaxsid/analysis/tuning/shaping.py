"""The settings of one loop: the most integral action that keeps its Nyquist curve clear of -1.

For given times, the gains that put one frequency inside a circle are an interval between the
roots of a quadratic. So only the two times are searched for, and the gain is exact.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Complex, Float

from jaxsid.analysis.tuning.plant import ARC, Plant, Uncertain, is_stable
from jaxsid.analysis.tuning.settings import Ideal

# Derivative over integral time. Past 0.238 the zeros are complex, and there is no series form.
_RATIOS = (0, 0.005, 0.01, 0.02, 0.05, 0.1, 0.16, 0.23)
# The least distance from -1 that the model's uncertainty may leave, as a share of the model's own.
_MARGIN_KEPT = 0.7


class Demands(NamedTuple):
    """The highest peak `sensitivity`, and the most output jitter per unit of sensor noise."""

    sensitivity: float
    noise_gain: float = np.inf

    @property
    def worst_sensitivity(self) -> float:
        return self.sensitivity / _MARGIN_KEPT

    @property
    def joint_sensitivity(self) -> float:
        """Several loops pass errors to each other, so the matrix may peak twice as far over 1."""
        return 2 * self.sensitivity - 1


def shaped(
    plant: Plant, path: Uncertain, derivative: bool, demands: Demands, unstable: np.ndarray
) -> Ideal | None:
    """The best settings for a path with these `unstable` poles, or None if none will do."""
    sign = np.sign(path.response[0].real * np.prod(1 - unstable).real)
    variants = sign * np.vstack([path.response, *([path.rim()] if len(path.spread) else [])])
    peaks = np.r_[demands.sensitivity, [demands.worst_sensitivity] * (len(variants) - 1)]

    def best_gain(log_time: float, ratio: float) -> float:
        unit = Ideal(1.0, np.exp(log_time), ratio * np.exp(log_time)).parallel
        loops = variants * unit.response(plant.logs, plant.tick)
        ceiling = demands.noise_gain / unit.noise_gain(plant.tick)
        for low, high in _allowed_gains(loops[:, ARC:], peaks, ceiling):
            if is_stable(1 + (low + high) / 2 * loops[0], len(unstable)):
                return high
        return 0.0

    found = []
    for ratio in _RATIOS if derivative else _RATIOS[:1]:
        times = np.arange(np.log(0.1), np.log(0.1 / plant.logs[0].real), 0.35) + np.log(plant.tick)
        for _ in range(4):
            gains = np.array([best_gain(time, ratio) for time in times])
            best = np.argmax(gains / np.exp(times))
            gain, time = float(gains[best]), float(np.exp(times[best]))
            times = times[best] + (times[1] - times[0]) * np.linspace(-1, 1, 7)
        found.append(Ideal(float(sign) * gain, time, ratio * time))
    most = max(abs(each.parallel.ki) for each in found)
    # The least derivative action that gains all that there is to gain.
    return next(each for each in found if abs(each.parallel.ki) >= 0.98 * most) if most else None


def _allowed_gains(
    loops: Complex[Any, "variants points"],
    peaks: Float[np.ndarray, " variants"],
    ceiling: float,
) -> list[tuple[float, float]]:
    """The ranges of gain, highest first, in which neither S nor T passes its variant's peak."""
    peaks, size = peaks[:, None], loops.real**2 + loops.imag**2 + np.finfo(float).tiny
    reach = 1 - 1 / peaks**2
    gap = loops.real**2 - size * reach
    meets = (gap > 0) & (loops.real < 0)
    # |1 + k L| = 1 / peak at k = reach / far and far / size; |T| = peak at those over `reach`.
    far = np.where(meets, np.sqrt(np.abs(gap)) - loops.real, np.nan)
    lows, highs = np.fmin.reduce(reach / far), np.fmax.reduce(far / size / reach)
    order = np.argsort(lows)[: np.count_nonzero(meets.any(axis=0))]
    starts = np.r_[0, np.maximum.accumulate(highs[order])]
    ends = np.minimum(np.r_[lows[order], np.inf], ceiling)
    return [(a, b) for a, b in zip(starts[::-1], ends[::-1], strict=True) if a < b < np.inf]
