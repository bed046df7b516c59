"""The sample time that rising times give, and where they have gaps."""

import numpy as np

from jaxsid.readers.ordering import IGNORE
from jaxsid.readers.table import Clock
from jaxsid.records.resampling import LONGEST_STEP

KEEP = " (for jaxsid.ode, read(uneven=True) keeps the times)"


def sampling(clock: Clock, resample: float | None) -> tuple[float | None, np.ndarray]:
    """The sample time, and the positions at which a gap starts a new record.

    Uneven time is an error, unless it will be resampled; it then has no sample time.
    """
    steps = np.diff(clock.times)
    if not len(steps):
        return None, np.array([], int)
    usual, gaps, uneven = _judged(steps)
    if resample:
        breaks = np.flatnonzero(gaps) + 1
        longest = np.max(clock.times[np.r_[breaks - 1, -1]] - clock.times[np.r_[0, breaks]])
        # Bursts that are each shorter than the new step are no records.
        if uneven.any() or (len(breaks) and longest < resample):
            return None, np.flatnonzero(steps > LONGEST_STEP * max(long_step(steps), resample)) + 1
    advice = f"resample with --resample {usual:.3g}, {IGNORE}{KEEP}"
    clock.refuse_step(
        uneven, f"makes the time uneven, where the usual step is {usual:.6g}; {advice}"
    )
    return _rounded_mean(steps[~gaps], int(gaps.sum()) + 1), np.flatnonzero(gaps) + 1


def even_step(times: np.ndarray) -> float | None:
    """The sample time, if the times are even but for jitter and an occasional gap."""
    steps = np.diff(times)
    if not len(steps):
        return None
    _, gaps, uneven = _judged(steps)
    if uneven.any() or 4 * gaps.sum() > len(steps):
        return None
    return _rounded_mean(steps[~gaps], int(gaps.sum()) + 1)


def long_step(steps: np.ndarray) -> float:
    """A step that is long for this log, and still ordinary."""
    return float(np.quantile(steps, 0.9, method="lower")) if len(steps) else 0.0


def _judged(steps: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    usual = float(np.quantile(steps, 0.5, method="lower"))
    gaps = steps > 1.5 * usual
    return usual, gaps, _uneven(steps / usual, gaps)


def _uneven(steps: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Which steps, relative to the usual one, are neither jitter nor an occasional gap."""
    off = np.abs(steps - 1) > 0.3
    if off.sum() > max(2, len(steps) / 4):
        return off
    # Jitter averages out over a few samples; a change of rate does not.
    window = 20
    total = np.cumsum(np.where(gaps, 0.0, steps - 1))
    drifts = np.zeros(len(steps), bool)
    drifts[:-window] = np.abs(total[window:] - total[:-window]) > 0.15 * window
    run = np.cumsum(gaps)
    drifts[1:-4] |= run[5:] - run[:-5] == 5
    return drifts | (steps < 0.5)


def _rounded_mean(steps: np.ndarray, records: int) -> float:
    """The mean step, with no more digits than the jitter at the ends of the records leaves."""
    mean = float(steps.mean())
    doubt = max(float(np.ptp(steps)) * records / len(steps), 1e-13 * mean)
    roundings = (float(f"{mean:.{digits}g}") for digits in range(1, 18))
    return next(value for value in roundings if abs(value - mean) <= min(doubt, 0.005 * mean))
