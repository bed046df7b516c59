"""Records at another sample time, with a filter against aliasing."""

import math
from dataclasses import replace
from numbers import Integral

import numpy as np
from jaxtyping import Float

from jaxsid.data import Data, Record
from jaxsid.errors import InputError

# Past this, a new sample time is surely in the wrong unit, and would only fill the memory.
MOST_UPSAMPLING = 1000


def decimate(data: Data, factor: int) -> Data:
    """Every `factor`-th sample, after a low-pass filter that delays nothing.

    A new sample is missing if one of the samples that it stands for is.
    """
    if not isinstance(factor, Integral) or factor < 1:
        raise InputError(f"the factor to decimate by must be a whole number from 1, not {factor}")
    if factor >= max(len(record.y) for record in data.records):
        raise InputError(f"decimating by {factor} would leave a single sample")
    records = [Record(_thinned(u, factor), _thinned(y, factor)) for u, y in data.records]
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
    # First onto a grid as fine as the data, so that the filter sees everything that could alias.
    factor = max(1, math.ceil(sample_time / present - 0.01))
    records = []
    for record, instants in zip(data.records, times, strict=True):
        ticks = (instants - instants[0]) * (factor / sample_time)
        grid = np.arange(math.floor(ticks[-1] + 1e-6) + 1)
        position = np.interp(grid, ticks, np.arange(len(ticks)))
        records.append(Record(*(_thinned(_between(part, position), factor) for part in record)))
    return data.with_records(records, replace(data.channels, sample_time=float(sample_time)))


def _between(
    signals: Float[np.ndarray, "time channels"], position: Float[np.ndarray, " new"]
) -> Float[np.ndarray, "new channels"]:
    """The signals at fractional rows. A row that is hit ignores its neighbours, even NaN ones."""
    before, after = np.floor(position + 1e-6).astype(int), np.ceil(position - 1e-6).astype(int)
    return signals[before] + (position - before)[:, None] * (signals[after] - signals[before])


def _thinned(
    signals: Float[np.ndarray, "time channels"], factor: int
) -> Float[np.ndarray, "fewer channels"]:
    from scipy import ndimage, signal

    if factor == 1:
        return signals
    reach = 16 * factor
    # The stop band begins at the new Nyquist frequency.
    taps = signal.firwin(2 * reach + 1, 0.85 / factor, window=("kaiser", 7.0))  # type: ignore
    rows = np.arange(len(signals))
    thinned = np.full(signals[::factor].shape, np.nan)
    for channel, values in enumerate(signals.T):
        missing = np.isnan(values)
        if missing.all():
            continue
        bridged = np.interp(rows, rows[~missing], values[~missing])
        # An odd reflection continues offsets and slopes, so the ends do not ring.
        padded = np.pad(bridged - bridged[0], reach, mode="reflect", reflect_type="odd")
        smooth = signal.oaconvolve(padded, taps, mode="valid") + bridged[0]
        smooth[ndimage.maximum_filter1d(missing, factor)] = np.nan
        thinned[:, channel] = smooth[::factor]
    return thinned
