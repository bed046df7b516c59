"""Input/output records, with their channel names, units and sample time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxsid.core.errors import InputError
from jaxsid.core.precision import array_module
from jaxsid.records.arrays import as_records, check_shapes, column_names, is_record_list
from jaxsid.records.channels import (
    Channels,
    check_distinct,
    checked_names,
    find_channels,
    listed_names,
)
from jaxsid.records.times import (
    SAMPLE_TIME_TOLERANCE,
    TIME_STEP,
    UNEVEN,
    Starts,
    as_step,
    as_times,
    common_step,
)


class Record(NamedTuple):
    """One unbroken experiment. NaN marks a missing sample."""

    u: Float[np.ndarray, "time inputs"]
    y: Float[np.ndarray, "time outputs"]


@jax.tree_util.register_pytree_node_class
class Data:
    """One or more records of the same channels.

    `u` and `y` are `(T,)` or `(T, channels)`, or lists of those for several records. `u` may be
    left out, for forecasting. NaN is a missing sample. Records never leak into each other.
    `time`, in place of `sample_time`, has the instant of each sample; dates count in seconds.
    Only continuous-time models take uneven ones.
    """

    records: tuple[Record, ...]
    channels: Channels
    starts: Starts | None = None
    times: tuple[Float[np.ndarray, " time"], ...] | None = None

    def __init__(
        self,
        *,
        y: Any,
        u: Any = None,
        sample_time: float | None = None,
        time: Any = None,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        units: Mapping[str, str] | None = None,
    ) -> None:
        ys = as_records(y, "y")
        us = [np.empty((len(part), 0)) for part in ys] if u is None else as_records(u, "u")
        check_shapes(us, ys)
        sample_time = None if sample_time is None else as_step(sample_time, "sample_time")
        if not isinstance(units or {}, Mapping):
            raise InputError(f"units maps channels' names to units, as {{'y': 'm'}}, not {units!r}")
        if time is not None:
            if sample_time is not None:
                raise InputError("give time or sample_time, not both")
            times = as_times(time, [len(part) for part in ys])
            sample_time = common_step(times)
            self.times = None if sample_time else times
            if array_module(times) is np:
                self.starts = Starts(tuple(float(own[0]) for own in times))
        self.records = tuple(Record(*pair) for pair in zip(us, ys, strict=True))
        of_u, of_y = column_names(u), column_names(y)
        inputs, outputs = of_u if inputs is None else inputs, of_y if outputs is None else outputs
        self.channels = Channels(
            checked_names(inputs, us[0].shape[1], "u", "inputs"),
            checked_names(outputs, ys[0].shape[1], "y", "outputs"),
            dict(units or {}),
            sample_time,
            named=inputs is not None or outputs is not None,
        )
        check_distinct(self.inputs + self.outputs)
        self._listed = is_record_list(y)
        self._flat_y = np.ndim(y[0] if self._listed else y) == 1
        self._flat_u = u is not None and np.ndim(u[0] if is_record_list(u) else u) == 1

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.channels.inputs

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.channels.outputs

    @property
    def units(self) -> Mapping[str, str]:
        return self.channels.units

    @property
    def sample_time(self) -> float | None:
        return self.channels.sample_time

    @property
    def uneven(self) -> bool:
        """Whether the samples have times of their own, which no one sample time describes."""
        return self.times is not None or TIME_STEP in self.inputs

    @property
    def time(self) -> Any:
        """The instants of the samples: an array, or a list of them. Dates count from each start."""
        parts = self.times or self.elapsed()
        if self.starts and self.starts.kind == "elapsed" and not self.times:
            parts = [start + own for start, own in zip(self.starts.times, parts, strict=True)]
        return list(parts) if self._listed else parts[0]

    def elapsed(self) -> list[Float[np.ndarray, " time"]]:
        """For each record, the time since its first sample. With no sample time, in samples."""
        if TIME_STEP in self.inputs:
            return [np.cumsum(np.append(0, u[:-1, -1])) for u, _ in self.records]
        if self.times:
            return [own - own[0] for own in self.times]
        return [(self.sample_time or 1.0) * np.arange(len(record.y)) for record in self.records]

    @property
    def u(self) -> Any:
        """The inputs in the form they were given: an array, or a list of them."""
        parts = [r.u[:, 0] if self._flat_u and self.inputs else r.u for r in self.records]
        return parts if self._listed else parts[0]

    @property
    def y(self) -> Any:
        """The outputs in the form they were given: an array, or a list of them."""
        return self.like_y([record.y for record in self.records])

    @property
    def missing(self) -> int:
        """How many cells are missing, over all channels and records."""
        return sum(int(np.isnan(part).sum()) for record in self.records for part in record)

    @property
    def longest(self) -> int:
        """The rows of the longest record."""
        return max(len(record.y) for record in self.records)

    def like_y(self, parts: Sequence[Any]) -> Any:
        """One `(T, outputs)` array per record, put in the form that `y` was given in."""
        shaped = [part[:, 0] if self._flat_y else part for part in parts]
        return shaped if self._listed else shaped[0]

    def __len__(self) -> int:
        return sum(len(record.y) for record in self.records)

    def __getitem__(self, rows: slice) -> "Data":
        """The same rows of every record."""
        ends = (rows.start, rows.stop) if isinstance(rows, slice) else [""]
        if not all(isinstance(end, Integral | None) for end in ends) or rows.step not in (None, 1):
            raise InputError("Data takes a slice of consecutive rows, such as data[:500]")
        return self._parts([rows] * len(self.records))

    def __repr__(self) -> str:
        parts = [
            f"{len(self)} samples in {len(self.records)} record{'s' * (len(self.records) > 1)}",
            f"inputs: {', '.join(self.inputs) or 'none'}",
            f"outputs: {', '.join(self.outputs)}",
        ]
        parts += [f"sample time: {self.sample_time:g}"] if self.sample_time else []
        parts += ["uneven samples"] * self.uneven
        parts += [f"missing: {self.missing}"] if self.missing else []
        return f"Data({'; '.join(parts)})"

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        return (self.records, self.times), (self.channels, self._listed, self._flat_u, self._flat_y)

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], children: Sequence[Any]) -> "Data":
        data = object.__new__(cls)
        data.records, data.times = children
        data.channels, data._listed, data._flat_u, data._flat_y = static
        return data

    def with_records(
        self, records: Sequence[Record], channels: Channels | None = None, times: Any = None
    ) -> "Data":
        """Other records of the same channels, without a copy. Empty ones are dropped.

        Uneven samples keep their times if the records keep their lengths, and else need new ones.
        """
        channels = channels or self.channels
        if times is None and self.times and not channels.sample_time:
            times = self.times
            if [len(record.y) for record in records] != list(map(len, times)):
                raise InputError(UNEVEN)
        records = [record for record in records if len(record.y)]
        if not records:
            raise InputError("no samples are left")
        form = self._listed or len(records) > 1, self._flat_u, self._flat_y
        times = tuple(own for own in times if len(own)) if times else None
        data = Data.tree_unflatten((channels, *form), (tuple(records), times))
        if self.starts and [len(r.y) for r in records] == [len(r.y) for r in self.records]:
            data.starts = self.starts
        return data

    def _parts(self, rows: Sequence[slice]) -> "Data":
        """Those rows of each record, still on its clock."""
        pairs = list(zip(self.records, rows, strict=True))
        times = self.times and [all_[own] for all_, own in zip(self.times, rows, strict=True)]
        data = self.with_records([Record(u[own], y[own]) for (u, y), own in pairs], times=times)
        if self.starts and (self.sample_time or self.uneven):
            kept = zip(self.starts.times, self.elapsed(), rows, strict=True)
            firsts = (start + lead for start, since, own in kept for lead in since[own][:1])
            data.starts = self.starts._replace(times=tuple(map(float, firsts)))
        return data

    def split(self, fraction: float = 0.75) -> tuple["Data", "Data"]:
        """The first `fraction` of every record, and the rest."""
        if not (isinstance(fraction, Real) and 0 < float(fraction) < 1):
            raise InputError(f"the fraction to split at must lie between 0 and 1, not {fraction}")
        cuts = [round(len(record.y) * fraction) for record in self.records]
        return self._parts([np.s_[:cut] for cut in cuts]), self._parts([np.s_[c:] for c in cuts])

    def merge(self, *others: "Data") -> "Data":
        """These records followed by the others', whose channels are matched to ours."""
        merged = self
        for other in (check_data(each, uneven=True) for each in others):
            sample_time, times = merged.sample_time or other.sample_time, None
            if merged.times or other.times:
                if not all(each.times or each.sample_time for each in (merged, other)):
                    raise InputError("records without times cannot join those with uneven samples")
                times = [own for each in (merged, other) for own in each.times or each.elapsed()]
                sample_time, other = None, other.matched_to(merged.channels)
            else:
                other = other.aligned_to(merged.channels)
            channels = replace(merged.channels, sample_time=sample_time)
            ours, theirs = merged.starts, other.starts
            merged = merged.with_records(merged.records + other.records, channels, times)
            if ours and theirs and ours[1:] == theirs[1:]:
                merged.starts = ours._replace(times=ours.times + theirs.times)
        return merged

    def select(
        self, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None
    ) -> "Data":
        """Only the named channels, in that order."""
        us = find_channels(listed_names(inputs, self.inputs), self.inputs, "input")
        ys = find_channels(listed_names(outputs, self.outputs), self.outputs, "output")
        if not ys:
            raise InputError("at least one output is needed")
        check_distinct([self.inputs[i] for i in us] + [self.outputs[i] for i in ys])
        if us == list(range(len(self.inputs))) and ys == list(range(len(self.outputs))):
            return self
        channels = replace(
            self.channels,
            inputs=tuple(self.inputs[i] for i in us),
            outputs=tuple(self.outputs[i] for i in ys),
        )
        return self.with_records([Record(u[:, us], y[:, ys]) for u, y in self.records], channels)

    def aligned_to(self, channels: Channels) -> "Data":
        """Our records as a model of these channels takes them.

        For a `continuous` one, samples at other times than its own gain `TIME_STEP` as an input.
        """
        ours, theirs = self.sample_time, channels.sample_time
        if channels.continuous:
            inputs = tuple(name for name in channels.inputs if name != TIME_STEP)
            if TIME_STEP in self.inputs:
                return self.matched_to(replace(channels, inputs=(*inputs, TIME_STEP)))
            matched = self.matched_to(replace(channels, inputs=inputs))
            same = inputs == channels.inputs and math.isclose(ours or theirs or 1, theirs or 1)
            return matched if same and not self.times else matched.with_time_step(theirs)
        if self.uneven:
            raise InputError(UNEVEN)
        if ours and theirs and not math.isclose(ours, theirs, rel_tol=SAMPLE_TIME_TOLERANCE):
            raise InputError(f"the sample time is {ours:g}, but {theirs:g} is expected")
        return self.matched_to(channels)

    def with_time_step(self, usual: float | None) -> "Data":
        """With the time to the next sample as a last input, which every slice then keeps."""
        usual, xp, records = self.sample_time or usual or 1.0, array_module(self), []
        for index, (u, y) in enumerate(self.records):
            steps = xp.diff(self.times[index]) if self.times else np.full(len(y) - 1, usual)
            records.append(Record(xp.column_stack([u, xp.append(steps, usual)]), y))
        channels = replace(self.channels, inputs=(*self.inputs, TIME_STEP), sample_time=None)
        timed = self.with_records(records, channels, times=())
        timed._flat_u = False
        return timed

    def matched_to(self, channels: Channels) -> "Data":
        """Our records with the given channels: by name if both sides have names, else in order."""
        return self.select(*self.channels.matched_to(channels))


def check_data(data: Any, uneven: bool = False) -> Data:
    if not isinstance(data, Data):
        raise InputError(f"a jaxsid.Data is expected, not {type(data).__name__}")
    if data.uneven and not uneven:
        raise InputError(UNEVEN)
    return data


def with_channels(data: Any, channels: Channels) -> Data:
    """`data.aligned_to(channels)`, for an argument that may not be a `Data` at all."""
    return check_data(data, uneven=True).aligned_to(channels)
