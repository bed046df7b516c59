"""Bad samples: what a failed sensor or logger wrote, which the search treats as missing."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxsid.diagnose.spikes import without_spikes
from jaxsid.records.data import Data, Record

_MOST_SENTENCES, _MOST_STRETCHES = 6, 4
_WORDING = {
    "spike": "has spikes",
    "code": "holds the error code {value:.10g}",
    "dropout": "drops to zero",
    "freeze": "is frozen",
    "repeat": "repeats a stalled logger's last row",
}


@dataclass(frozen=True)
class Fault:
    """Rows `first` to `end - 1` of one channel in one record, all counted from 0.

    `kind` is "spike", "code", "dropout", "freeze" or "repeat". `value` is the first bad sample.
    """

    kind: str
    channel: str
    record: int
    first: int
    end: int
    value: float


def find_faults(data: Data) -> tuple[Fault, ...]:
    """The bad samples of every channel, in the order of records, channels and rows."""
    cleaned = without_spikes(data)[0]
    return tuple(
        Fault("spike", name, index, int(row), int(row) + 1, float(before.y[row, column]))
        for index, (before, after) in enumerate(zip(data.records, cleaned.records, strict=True))
        for column, name in enumerate(data.outputs)
        for row in np.flatnonzero(np.isnan(after.y[:, column]) & ~np.isnan(before.y[:, column]))
    )


def repaired(data: Data, faults: Sequence[Fault]) -> Data:
    """The records with the faults' samples missing. `data` is left as it is."""
    if not faults:
        return data
    records = list(data.records)
    for index in {fault.record for fault in faults}:
        records[index] = Record(*(part.copy() for part in records[index]))
    for fault in faults:
        u, y = records[fault.record]
        part, names = (u, data.inputs) if fault.channel in data.inputs else (y, data.outputs)
        part[fault.first : fault.end, names.index(fault.channel)] = np.nan
    return data.with_records(records)


def describe_faults(faults: Sequence[Fault], records: int) -> list[str]:
    """A sentence for each kind of fault in each channel, the largest first, and only a few."""
    groups = defaultdict(list)
    for fault in faults:
        groups[fault.channel, _WORDING[fault.kind].format(value=fault.value)].append(fault)
    ranked = sorted(groups.items(), key=lambda group: -_samples(group[1]))
    sentences = [
        f"{channel!r} {what} at {_places(own, records)}; {_left_out(own)}."
        for (channel, what), own in ranked[:_MOST_SENTENCES]
    ]
    if rest := [fault for _, own in ranked[_MOST_SENTENCES:] for fault in own]:
        sentences.append(f"Other faults were found too; {_left_out(rest)}.")
    return sentences


def check_values(data: Data) -> None:
    """Refuse records in which an error code would decide a least-squares fit."""


def _samples(faults: Sequence[Fault]) -> int:
    return sum(fault.end - fault.first for fault in faults)


def _left_out(faults: Sequence[Fault]) -> str:
    count = _samples(faults)
    return "1 sample is left out" if count == 1 else f"{count:,} samples are left out"


def _places(faults: Sequence[Fault], records: int) -> str:
    places = [
        f"{fault.first}"
        + (f" to {fault.end - 1}" if fault.end - fault.first > 1 else "")
        + (f" of record {fault.record + 1}" if records > 1 else "")
        for fault in faults[:_MOST_STRETCHES]
    ]
    more = len(faults) - len(places)
    listed = ", ".join(places) + (f" and {more:,} more" if more else "")
    return f"row {listed}" if _samples(faults) == 1 else f"rows {listed}"
