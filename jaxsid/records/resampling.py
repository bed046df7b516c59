"""Records at another sample time, with a filter against aliasing."""

import math
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from jaxsid.core import limits
from jaxsid.core.errors import InputError, check_count
from jaxsid.records.data import Data, Record, check_data
from jaxsid.records.gaps import bridged
from jaxsid.records.times import SAMPLE_TIME_TOLERANCE, Instants, as_step

Signals = Float[np.ndarray, "time channels"]

# Past this, a new sample time is surely in the wrong unit.
MOST_UPSAMPLING = 1000
# A step of more than this many sample times is a break in the log.
LONGEST_STEP = 5
# A sample within this fraction of a step of an instant counts as taken at that instant.
JITTER = 0.1
_BLOCK = 2**18


def decimate(data: Data, factor: int) -> Data:
    """Every `factor`-th sample, after a low-pass filter that delays nothing.

    A new sample is missing if one of the samples that it stands for is. A sparse channel, such as
    lab values, keeps its samples instead, and the count starts at a row that meets them.
    """
    factor = check_count(factor, "decimate")
    if factor >= check_data(data).longest:
        raise InputError(f"decimating by {factor} would leave a single sample")
    rows = [np.arange(float(len(record.y))) for record in data.records]
    parts = [_resampled(*pair, factor, []) for pair in zip(data.records, rows, strict=True)]
    return _at_rate(data, parts, data.sample_time and data.sample_time * factor, data.sample_time)


def resample(data: Data, sample_time: float) -> Data:
    """The records at a new sample time: interpolated linearly, and filtered if it is longer."""
    if check_data(data, uneven=True).sample_time is None and not data.uneven:
        raise InputError("resampling needs the present sample time (--sample-time or --time)")
    step = as_step(sample_time, "the sample time to resample to")
    return resample_from(data, data.elapsed(), step, hold=data.uneven)


def resample_from(data: Data, times: list[Instants], step: float, hold: bool) -> Data:
    """Like `resample`, for samples taken at any rising `times`, one array per record.

    With `hold`, the inputs that are logged on change keep their value until the next row.
    """
    spans = [instants[-1] - instants[0] for instants in times]
    check_grid(spans, step, len(data.inputs + data.outputs), len(data))
    parts = []
    for record, instants in zip(data.records, times, strict=True):
        held = [i for i, u in enumerate(record.u.T) if hold and _is_stepped(instants, u, step)]
        parts.append(_resampled(record, instants - instants[0], step, held))
    return _at_rate(data, parts, step, 1.0)


def _at_rate(
    data: Data, parts: list[tuple[Record, float]], sample_time: float | None, unit: float | None
) -> Data:
    """Each new record comes with how much later it begins, in this `unit` of the clock."""
    records, leads = zip(*parts, strict=True)
    other = data.with_records(records, replace(data.channels, sample_time=sample_time))
    if data.starts and len(other.records) == len(records):
        times = np.add(data.starts.times, (unit or 0) * np.array(leads))
        other.starts = data.starts._replace(times=tuple(times.tolist()))
    return other


def check_grid(spans: list[float], step: float, channels: int, rows: int) -> None:
    """Refuse a `step` that does not suit records of these durations, measured in `rows` rows."""
    if step > max(spans):
        raise InputError(f"cannot resample to {step:g}: no record lasts over {max(spans):g}")
    if sum(spans) > MOST_UPSAMPLING * step * rows:
        raise InputError(
            f"a sample time of {step:g} would make up more than {MOST_UPSAMPLING} samples for "
            "each measured one; check the unit of --resample"
        )
    made_up = (math.floor(sum(spans) / step) - rows) * channels
    limits.check("samples made up by resampling", made_up, f"give a --resample above {step:g}")


def grid(start: float, end: float, step: float) -> Instants:
    return start + np.arange(math.floor((end - start) / step + 1e-6) + 1) * step


def _resampled(
    record: Record, times: Instants, step: float, held: list[int]
) -> tuple[Record, float]:
    """The new record, and the time at which it begins."""
    signals, inputs = np.hstack(record), record.u.shape[1]
    new = grid(0, times[-1], step)
    result = dense_at(new, step, times, signals)
    present = ~np.isnan(signals)
    sparse = [
        channel
        for channel in np.flatnonzero(~present.all(axis=0) & present.any(axis=0))
        if channel not in held and _is_lost(times[present[:, channel]], result[:, channel], step)
    ]
    if start := _common_phase([times[present[:, channel]] for channel in sparse], step):
        new = grid(start, times[-1], step)
        result = dense_at(new, step, times, signals)
    for channel in sparse:
        rows = present[:, channel]
        result[:, channel] = sparse_at(new, step, times[rows], signals[rows, channel])
    if held:
        result[:, held] = dense_at(new, step, times, signals[:, held], hold=True)
    return Record(np.ascontiguousarray(result[:, :inputs]), result[:, inputs:].copy()), start


def _is_lost(measured: Instants, result: Float[np.ndarray, " new"], step: float) -> bool:
    """Whether missing neighbours took over a tenth of a channel's measurements with them."""
    nearest = np.minimum(np.rint(measured / step).astype(int), len(result) - 1)
    return bool(np.isnan(result[nearest]).mean() > 0.1)


def _common_phase(channels: list[Instants], step: float) -> float:
    """Where to start so that most samples of a sparse channel fall on the new instants."""
    for times in sorted(channels, key=len, reverse=True):
        phases = np.round(times / step % 1, 5) % 1
        distinct, first, counts = np.unique(phases, return_index=True, return_counts=True)
        if 2 * counts.max() > len(times) > 1:
            return float(times[first[counts.argmax()]] % step) if distinct[counts.argmax()] else 0.0
    return 0.0


def _is_stepped(times: Instants, values: Float[np.ndarray, " time"], step: float) -> bool:
    """Whether an input mostly stands still, or has rows so far apart that each marks a change."""
    return 2 * np.sum(values[1:] == values[:-1]) > len(values) or not _is_denser(times, 1.5 * step)


def _is_denser(times: Instants, step: float) -> bool:
    """Whether samples are closer than `step` most of the time, whatever bursts and breaks."""
    steps = np.minimum(np.diff(times), LONGEST_STEP * step)
    return bool(2 * steps[(1 + SAMPLE_TIME_TOLERANCE) * steps < step].sum() > steps.sum())


def dense_at(
    new: Instants, step: float, times: Instants, signals: Signals, hold: bool = False
) -> Signals:
    """The signals at instants `step` apart, filtered if they are denser. NaN spreads by a step."""
    span = times[-1] - times[0]
    if span >= step and _is_denser(times, step):
        # The filter needs even time, and as fine as the data, to see everything that could alias.
        count = min(round(span / np.median(np.diff(times))), 8 * len(times))
        even = np.linspace(times[0], times[-1], max(count, round(2 * span / step)) + 1)
        if len(times) != count + 1 or np.ptp(np.diff(times)) > 1e-6 * span / count:
            signals, times = _at(even, times, signals, hold), even
        signals, hold = _low_pass(signals, step * (len(times) - 1) / span), False
    return _at(new, times, signals, hold)


def sparse_at(
    new: Instants, step: float, times: Instants, values: Float[np.ndarray, " time"]
) -> Float[np.ndarray, " new"]:
    """Measurements at the instants nearest to them, and NaN at instants that have none."""
    if not len(times):
        return np.full(len(new), np.nan)
    after = np.minimum(np.searchsorted(times, new), len(times) - 1)
    before = np.maximum(after - 1, 0)
    nearest = np.where(new - times[before] <= times[after] - new, before, after)
    offset = (times[nearest] - new) / step
    width = np.where(new <= times[after], times[after] - times[before], 0) / step
    if _is_denser(times, step):
        result = dense_at(new, step, times, values[:, None])[:, 0]
    else:
        # Only a close neighbour tells the slope along which to move a sample to its instant.
        moved = (np.abs(offset) > JITTER) & (width < 4 + JITTER)
        result = np.where(moved, np.interp(new, times, values), values[nearest])
    covered = (np.abs(offset + 1e-6) <= 0.5) | ((width > 0) & (width <= 1.5))
    return np.where(covered, result, np.nan)


def _at(new: Instants, times: Instants, signals: Signals, hold: bool) -> Signals:
    """Linear interpolation, in which a sample that is hit ignores its neighbours, even NaN ones."""
    result, rows = np.empty((len(new), signals.shape[1])), np.arange(float(len(times)))
    # In blocks, so that the temporaries stay small beside the result.
    for start in range(0, len(new), _BLOCK):
        position = np.interp(new[start : start + _BLOCK], times, rows)
        before = np.floor(position + 1e-6).astype(int)
        after = before if hold else np.ceil(position - 1e-6).astype(int)
        slope = signals[after] - signals[before]
        result[start : start + _BLOCK] = signals[before] + (position - before)[:, None] * slope
    return result


def _low_pass(signals: Signals, factor: float) -> Signals:
    """The signals without what a sample time `factor` times as long could not hold."""
    from scipy import ndimage, signal

    reach = round(16 * factor)
    # The stop band begins at the new Nyquist frequency.
    taps = signal.firwin(2 * reach + 1, 0.85 / factor, window=("kaiser", 7.0))  # type: ignore
    filtered = np.full(signals.shape, np.nan)
    for channel, values in enumerate(signals.T):
        missing = np.isnan(values)
        if missing.all():
            continue
        whole = bridged(values, missing)
        # An odd reflection continues offsets and slopes, so the ends do not ring.
        padded = np.pad(whole - whole[0], reach, mode="reflect", reflect_type="odd")
        smooth = signal.oaconvolve(padded, taps, mode="valid") + whole[0]
        smooth[ndimage.maximum_filter1d(missing, round(factor))] = np.nan
        filtered[:, channel] = smooth
    return filtered
