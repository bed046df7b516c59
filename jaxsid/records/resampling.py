"""Records at another sample time, with a filter against aliasing."""

import math
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from jaxsid.core.errors import InputError, check_count
from jaxsid.records.data import SAMPLE_TIME_TOLERANCE, Data, Record

# Past this, a new sample time is surely in the wrong unit, and would only fill the memory.
MOST_UPSAMPLING = 1000


def decimate(data: Data, factor: int) -> Data:
    """Every `factor`-th sample, after a low-pass filter that delays nothing.

    A new sample is missing if one of the samples that it stands for is.
    """
    factor = check_count(factor, "decimate")
    if factor >= max(len(record.y) for record in data.records):
        raise InputError(f"decimating by {factor} would leave a single sample")
    records = [
        Record(*(_low_pass(part, factor)[::factor].copy() for part in record))
        for record in data.records
    ]
    sample_time = data.sample_time and data.sample_time * factor
    return data.with_records(records, replace(data.channels, sample_time=sample_time))


def resample(data: Data, sample_time: float) -> Data:
    """The records at a new sample time: interpolated linearly, and filtered if it is longer."""
    if data.sample_time is None:
        raise InputError("resampling needs the present sample time (--sample-time or --time)")
    times = [np.arange(len(record.y)) * data.sample_time for record in data.records]
    return resample_from(data, times, sample_time)


def resample_from(data: Data, times: list[np.ndarray], sample_time: float) -> Data:
    """Like `resample`, for samples taken at any rising `times`, one array per record."""
    if not 0 < sample_time < math.inf:
        raise InputError(f"the sample time to resample to must be positive, not {sample_time}")
    span = max(instants[-1] - instants[0] for instants in times)
    if sample_time > span:
        raise InputError(f"cannot resample to {sample_time:g}: no record lasts over {span:g}")
    present = float(np.median(np.concatenate([np.diff(instants) for instants in times])))
    if present > MOST_UPSAMPLING * sample_time:
        raise InputError(
            f"resampling from {present:g} to {sample_time:g} would make up more than "
            f"{MOST_UPSAMPLING} samples for each measured one; check the unit"
        )
    records = [
        Record(*(_resampled(part, instants - instants[0], present, sample_time) for part in record))
        for record, instants in zip(data.records, times, strict=True)
    ]
    return data.with_records(records, replace(data.channels, sample_time=float(sample_time)))


def _resampled(
    signals: Float[np.ndarray, "time channels"],
    times: Float[np.ndarray, " time"],
    present: float,
    sample_time: float,
) -> Float[np.ndarray, "new channels"]:
    span = times[-1]
    if sample_time > (1 + SAMPLE_TIME_TOLERANCE) * present and span >= sample_time:
        # The filter needs even time, and as fine as the data, to see everything that could alias.
        even = np.linspace(0, span, round(span / present) + 1)
        signals, times = _low_pass(_at(even, times, signals), sample_time / even[1]), even
    return _at(np.arange(math.floor(span / sample_time + 1e-6) + 1) * sample_time, times, signals)


def _at(
    new: Float[np.ndarray, " new"],
    times: Float[np.ndarray, " time"],
    signals: Float[np.ndarray, "time channels"],
) -> Float[np.ndarray, "new channels"]:
    """Linear interpolation, in which a sample that is hit ignores its neighbours, even NaN ones."""
    position = np.interp(new, times, np.arange(len(times)))
    before, after = np.floor(position + 1e-6).astype(int), np.ceil(position - 1e-6).astype(int)
    return signals[before] + (position - before)[:, None] * (signals[after] - signals[before])


def _low_pass(
    signals: Float[np.ndarray, "time channels"], factor: float
) -> Float[np.ndarray, "time channels"]:
    """The signals without what a sample time `factor` times as long could not hold."""
    from scipy import ndimage, signal

    if factor == 1:
        return signals
    reach = round(16 * factor)
    # The stop band begins at the new Nyquist frequency.
    taps = signal.firwin(2 * reach + 1, 0.85 / factor, window=("kaiser", 7.0))  # type: ignore
    rows = np.arange(len(signals))
    filtered = np.full(signals.shape, np.nan)
    for channel, values in enumerate(signals.T):
        missing = np.isnan(values)
        if missing.all():
            continue
        bridged = np.interp(rows, rows[~missing], values[~missing])
        # An odd reflection continues offsets and slopes, so the ends do not ring.
        padded = np.pad(bridged - bridged[0], reach, mode="reflect", reflect_type="odd")
        smooth = signal.oaconvolve(padded, taps, mode="valid") + bridged[0]
        smooth[ndimage.maximum_filter1d(missing, round(factor))] = np.nan
        filtered[:, channel] = smooth
    return filtered
