"""Input/output records, with their channel names, units and sample time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax.core import Tracer
from jaxtyping import Float

from jaxsid.core import limits
from jaxsid.core.errors import InputError, listing

# Sample times that loggers round or jitter still count as the same within this ratio.
SAMPLE_TIME_TOLERANCE = 0.01


class Record(NamedTuple):
    """One unbroken experiment. NaN marks a missing sample."""

    u: Float[np.ndarray, "time inputs"]
    y: Float[np.ndarray, "time outputs"]


class Starts(NamedTuple):
    """When each record began, by its file's clock. Dates count in seconds from 1970."""

    times: tuple[float, ...]
    kind: Literal["elapsed", "wall", "universal"] = "elapsed"


@dataclass(frozen=True)
class Channels:
    """What the columns mean. `named` is false when the names were made up for bare arrays."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    units: Mapping[str, str] = field(default_factory=dict, hash=False)
    sample_time: float | None = None
    named: bool = True

    def label(self, name: str) -> str:
        """The name with its unit, for an axis or a table heading."""
        return f"{name} [{self.units[name]}]" if self.units.get(name) else name


def name_key(name: str) -> str:
    """The form in which channel names are compared: letter case and stray spaces do not count."""
    return " ".join(name.split()).casefold()


def find_channels(wanted: Sequence[str], present: Sequence[str], kind: str) -> list[int]:
    """The position in `present` of each wanted name. An exact match wins over a loose one."""
    positions = []
    for name in wanted:
        exact = [i for i, other in enumerate(present) if other == name]
        matches = exact or [i for i, o in enumerate(present) if name_key(o) == name_key(name)]
        if len(matches) != 1:
            problem = "more than one" if matches else "no"
            found = listing(present, near=name)
            raise InputError(f"there is {problem} {kind} named {name!r}; found {found}")
        positions += matches
    return positions


@jax.tree_util.register_pytree_node_class
class Data:
    """One or more records of the same channels.

    `u` and `y` are `(T,)` or `(T, channels)`, or lists of those for several records. `u` may be
    left out, for forecasting. NaN is a missing sample. Records never leak into each other.
    """

    records: tuple[Record, ...]
    channels: Channels
    starts: Starts | None = None

    def __init__(
        self,
        *,
        y: Any,
        u: Any = None,
        sample_time: float | None = None,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        units: Mapping[str, str] | None = None,
    ) -> None:
        ys = as_records(y, "y")
        us = [np.empty((len(part), 0)) for part in ys] if u is None else as_records(u, "u")
        _check_records(us, ys)
        if sample_time is not None and not 0 < sample_time < math.inf:
            raise InputError(f"sample_time must be a positive number, not {sample_time}")
        self.records = tuple(Record(*pair) for pair in zip(us, ys, strict=True))
        self.channels = Channels(
            _names(inputs if inputs is not None else _labels(u), us[0].shape[1], "u", "inputs"),
            _names(outputs if outputs is not None else _labels(y), ys[0].shape[1], "y", "outputs"),
            dict(units or {}),
            None if sample_time is None else float(sample_time),
            named=any(names is not None for names in (inputs, outputs, _labels(u), _labels(y))),
        )
        names = self.inputs + self.outputs
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"two channels are both named {repeated[0]!r}")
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

    def like_y(self, parts: Sequence[Any]) -> Any:
        """One `(T, outputs)` array per record, put in the form that `y` was given in."""
        shaped = [part[:, 0] if self._flat_y else part for part in parts]
        return shaped if self._listed else shaped[0]

    def __len__(self) -> int:
        return sum(len(record.y) for record in self.records)

    def __getitem__(self, rows: slice) -> "Data":
        """The same rows of every record."""
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise InputError("Data takes a slice of consecutive rows, such as data[:500]")
        return self._parts([rows] * len(self.records))

    def __repr__(self) -> str:
        parts = [
            f"{len(self)} samples in {len(self.records)} record{'s' * (len(self.records) > 1)}",
            f"inputs: {', '.join(self.inputs) or 'none'}",
            f"outputs: {', '.join(self.outputs)}",
        ]
        parts += [f"sample time: {self.sample_time:g}"] if self.sample_time else []
        parts += [f"missing: {self.missing}"] if self.missing else []
        return f"Data({'; '.join(parts)})"

    def tree_flatten(self) -> tuple[tuple[Record, ...], tuple[Any, ...]]:
        return self.records, (self.channels, self._listed, self._flat_u, self._flat_y)

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], records: Sequence[Record]) -> "Data":
        data = object.__new__(cls)
        data.records = tuple(records)
        data.channels, data._listed, data._flat_u, data._flat_y = static
        return data

    def with_records(self, records: Sequence[Record], channels: Channels | None = None) -> "Data":
        """Other records of the same channels, without a copy. Empty ones are dropped."""
        records = [record for record in records if len(record.y)]
        if not records:
            raise InputError("no samples are left")
        form = self._listed or len(records) > 1, self._flat_u, self._flat_y
        data = Data.tree_unflatten((channels or self.channels, *form), records)
        if self.starts and [len(r.y) for r in records] == [len(r.y) for r in self.records]:
            data.starts = self.starts
        return data

    def _parts(self, rows: Sequence[slice]) -> "Data":
        """Those rows of each record, still on its clock."""
        pairs = list(zip(self.records, rows, strict=True))
        data = self.with_records([Record(u[own], y[own]) for (u, y), own in pairs])
        if self.starts and self.sample_time:
            kept = zip(self.starts.times, (range(len(r.y))[own] for r, own in pairs), strict=True)
            times = tuple(start + own[0] * self.sample_time for start, own in kept if own)
            data.starts = self.starts._replace(times=times)
        return data

    def split(self, fraction: float = 0.75) -> tuple["Data", "Data"]:
        """The first `fraction` of every record, and the rest."""
        if not 0 < fraction < 1:
            raise InputError(f"the fraction to split at must lie between 0 and 1, not {fraction}")
        cuts = [round(len(record.y) * fraction) for record in self.records]
        return self._parts([np.s_[:cut] for cut in cuts]), self._parts([np.s_[c:] for c in cuts])

    def merge(self, *others: "Data") -> "Data":
        """These records followed by the others', whose channels are matched to ours."""
        merged = self
        for other in others:
            other = other.aligned_to(merged.channels)
            sample_time = merged.sample_time or other.sample_time
            channels = replace(merged.channels, sample_time=sample_time)
            ours, theirs = merged.starts, other.starts
            merged = merged.with_records(merged.records + other.records, channels)
            if ours and theirs and ours.kind == theirs.kind:
                merged.starts = ours._replace(times=ours.times + theirs.times)
        return merged

    def select(
        self, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None
    ) -> "Data":
        """Only the named channels, in that order."""
        us = find_channels(_listed(inputs, self.inputs), self.inputs, "input")
        ys = find_channels(_listed(outputs, self.outputs), self.outputs, "output")
        if not ys:
            raise InputError("at least one output is needed")
        if us == list(range(len(self.inputs))) and ys == list(range(len(self.outputs))):
            return self
        channels = replace(
            self.channels,
            inputs=tuple(self.inputs[i] for i in us),
            outputs=tuple(self.outputs[i] for i in ys),
        )
        return self.with_records([Record(u[:, us], y[:, ys]) for u, y in self.records], channels)

    def aligned_to(self, channels: Channels) -> "Data":
        """Our records with the given channels: by name if both sides have names, else in order."""
        ours, theirs = self.sample_time, channels.sample_time
        if ours and theirs and not math.isclose(ours, theirs, rel_tol=SAMPLE_TIME_TOLERANCE):
            raise InputError(f"the sample time is {ours:g}, but {theirs:g} is expected")
        wanted = channels.inputs + channels.outputs
        same_names = set(map(name_key, wanted)) <= set(map(name_key, self.inputs + self.outputs))
        if same_names or (self.channels.named and channels.named):
            aligned = self.select(channels.inputs, channels.outputs)
            for name, other in zip(aligned.inputs + aligned.outputs, wanted, strict=True):
                unit, expected = self.units.get(name), channels.units.get(other)
                if unit and expected and unit != expected:
                    raise InputError(f"{name!r} is in {unit}, but {expected} is expected")
            return aligned
        have = len(self.inputs), len(self.outputs)
        need = len(channels.inputs), len(channels.outputs)
        if have != need:
            raise InputError(
                f"the data have {have[0]} inputs and {have[1]} outputs, "
                f"but {need[0]} and {need[1]} are expected"
            )
        return self


def check_data(data: Any) -> Data:
    if not isinstance(data, Data):
        raise InputError(f"a jaxsid.Data is expected, not {type(data).__name__}")
    return data


def with_channels(data: Any, channels: Channels) -> Data:
    """`data.aligned_to(channels)`, for an argument that may not be a `Data` at all."""
    return check_data(data).aligned_to(channels)


def interpolated(data: Data) -> Data:
    """Records with their gaps bridged by straight lines: good enough to find a start from."""
    if not data.missing:
        return data

    def bridged(signal: np.ndarray) -> np.ndarray:
        filled, rows = signal.copy(), np.arange(len(signal))
        for column in filled.T:
            if (present := ~np.isnan(column)).any():
                column[:] = np.interp(rows, rows[present], column[present])
        return filled

    return data.with_records([Record(*map(bridged, record)) for record in data.records])


def is_record_list(signal: Any) -> bool:
    """Whether `signal` is several records. A list of plain numbers is one record."""
    return isinstance(signal, list | tuple) and len(signal) > 0 and np.ndim(signal[0]) > 0


def as_records(signal: Any, name: str) -> list[Float[np.ndarray, "time channels"]]:
    """A signal as a list of float64 tables, one per record, copied from the caller's."""
    records = []
    for part in signal if is_record_list(signal) else [signal]:
        if isinstance(part, Tracer):
            records.append((part[:, None] if part.ndim == 1 else part).astype(float))
            continue
        if np.iscomplexobj(part):
            raise InputError(f"{name} is complex; give its real and imaginary parts as channels")
        try:
            table = np.array(part, dtype=float, order="C")
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must hold numbers: {error}") from error
        if np.ma.isMaskedArray(part):
            table[np.ma.getmaskarray(part)] = np.nan
        if table.ndim not in (1, 2):
            raise InputError(f"{name} must have shape (T,) or (T, channels), not {table.shape}")
        table = table[:, None] if table.ndim == 1 else table
        if np.isinf(table).any():
            row = np.argwhere(np.isinf(table))[0, 0]
            raise InputError(f"{name} is infinite at sample {row}; use NaN for a missing sample")
        records.append(table)
    return records


def _check_records(us: Sequence[np.ndarray], ys: Sequence[np.ndarray]) -> None:
    if len(us) != len(ys):
        raise InputError(
            f"u has {len(us)} records and y has {len(ys)}; a list of lists is several records, "
            "so give one record of several channels as an array"
        )
    for index, (u, y) in enumerate(zip(us, ys, strict=True)):
        where = f" in record {index + 1}" if len(ys) > 1 else ""
        if len(u) != len(y):
            raise InputError(f"u has {len(u)} samples and y has {len(y)}{where}")
        if y.size == 0:
            raise InputError(f"y holds no samples{where}")
        if (u.shape[1], y.shape[1]) != (us[0].shape[1], ys[0].shape[1]):
            raise InputError(f"the number of channels{where} differs from that in record 1")
    limits.check("channels", us[0].shape[1] + ys[0].shape[1], "time must run down the rows")


def _labels(signal: Any) -> list[str] | None:
    """The column names that a data frame or a series brings along."""
    parts = signal if is_record_list(signal) else [signal]
    found = [list(getattr(part, "columns", [getattr(part, "name", None)])) for part in parts]
    named = [own for own in found if own and all(isinstance(each, str) and each for each in own)]
    if other := next((own for own in named if own != named[0]), None):
        raise InputError(f"the records' columns differ: {named[0]} in one and {other} in another")
    return named[0] if named else None


def _listed(names: Sequence[str] | None, default: Sequence[str]) -> Sequence[str]:
    return default if names is None else [names] if isinstance(names, str) else names


def _names(names: Sequence[str] | None, count: int, stem: str, kind: str) -> tuple[str, ...]:
    made_up = [stem] if count == 1 else [f"{stem}{i + 1}" for i in range(count)]
    chosen = tuple(map(str, _listed(names, made_up)))
    if len(chosen) != count:
        raise InputError(f"{len(chosen)} names were given for {count} {kind}")
    return chosen
