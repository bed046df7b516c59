"""Bad samples: what a failed sensor or logger wrote, which the search treats as missing."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from jaxsid.core.errors import InputError
from jaxsid.core.parallel import one_blas_thread
from jaxsid.core.precision import array_module
from jaxsid.diagnose.codes import Codes, absurd
from jaxsid.diagnose.freezes import frozen_input, frozen_output, stalled
from jaxsid.diagnose.series import Indices, Log, stretches
from jaxsid.diagnose.spikes import input_spikes, output_spikes
from jaxsid.diagnose.suspects import outlying, suspects
from jaxsid.records.data import Data, Record

_MOST_SENTENCES, _MOST_STRETCHES = 6, 4
_EXCERPT = 20_000
_KINDS = ("", "spike", "code", "freeze", "repeat")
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
    log = Log.of(data)
    original, kinds = log._replace(table=log.table.copy()), np.zeros(log.table.shape, np.int8)

    def mark(kind: str, channel: int, rows: Indices) -> None:
        kinds[channel, rows] = _KINDS.index(kind)
        log.table[channel, rows] = np.nan

    # Each finding is hidden at once, so that it cannot mislead the next.
    for channel, rows in absurd(log):
        mark("code", channel, rows)
    codes = Codes(log, [suspects(log.series(channel)) for channel in range(len(log.table))])
    with one_blas_thread():
        for channel, rows in codes.in_outputs():
            mark("code", channel, rows)
        modelled, frozen = codes.without_far(log.inputs), np.zeros(log.table.shape, bool)
        for output in log.outputs:
            frozen[output, frozen_output(modelled, output)] = True
        for channel, repeats in enumerate(stalled(log, frozen)):
            mark("freeze", channel, np.flatnonzero(frozen[channel]))
            mark("repeat", channel, np.flatnonzero(repeats))
        modelled = codes.without_far(log.inputs)
        for output in log.outputs:
            mark("spike", output, output_spikes(log, modelled, output))
        for channel, rows in codes.in_inputs():
            mark("code", channel, rows)
        for index in log.inputs:
            mark("spike", index, input_spikes(log, index))
            mark("freeze", index, frozen_input(log, index))
    return _listed(data, original, kinds)


def _listed(data: Data, log: Log, kinds: np.ndarray) -> tuple[Fault, ...]:
    faults, starts = [], np.unique(log.start) if kinds.any() else []
    for channel in np.flatnonzero(kinds.any(axis=1)).tolist():
        series, name = log.series(channel), (data.inputs + data.outputs)[channel]
        own = kinds[channel, series.rows]
        other = (own != np.roll(own, 1)) | (
            (series.values != np.roll(series.values, 1)) & (own != _KINDS.index("spike"))
        )
        for first, end in zip(*stretches(own > 0, series.opens | other), strict=True):
            top, value, kind = series.rows[first], float(series.values[first]), _KINDS[own[first]]
            rows = int(top - log.start[top]), int(series.rows[end - 1] + 1 - log.start[top])
            record = int(np.searchsorted(starts, log.start[top]))
            kind = "dropout" if kind in ("code", "freeze") and value == 0 else kind
            faults.append(Fault(kind, name, record, *rows, value))
    return tuple(sorted(faults, key=lambda fault: fault.record))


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
    """Refuse records with an error code outside a channel's range, which would decide a fit.

    Other outliers pass. Unless a value stands apart, this is one quick pass over each channel.
    """
    if array_module(data) is not np:
        return
    sides = zip(*data.records, strict=True)
    tables = (np.asarray(own[0]) if len(own) == 1 else np.vstack(own) for own in sides)
    columns = [column for table in tables for column in table.T]
    found = [outlying(column) for column in columns]
    if not any(found):
        return
    lengths = np.array([len(record.y) for record in data.records])
    starts = lengths.cumsum() - lengths
    # Of a long log, the rows around a suspect's first appearance show as much as all of them.
    seen = {
        int((column == each.value).argmax())
        for column, own in zip(columns, found, strict=True)
        for each in own
    }
    for top in sorted({max(min(row - _EXCERPT // 2, len(data) - _EXCERPT), 0) for row in seen}):
        rows = np.arange(top, min(top + _EXCERPT, len(data)))
        log = Log.of_columns(
            [column[rows] for column in columns], np.isin(rows, starts), len(data.inputs)
        )
        codes = Codes(log, found)
        for channel, bad in chain(absurd(log), codes.in_outputs(), codes.in_inputs()):
            if len(bad):
                row = rows[bad[0]]
                record = np.searchsorted(starts, row, side="right") - 1
                where = f" of record {record + 1}" if len(starts) > 1 else ""
                raise InputError(
                    f"{(data.inputs + data.outputs)[channel]!r} is {columns[channel][row]:.10g} at "
                    f"row {row - starts[record]}{where}, which looks like an error code and would "
                    "ruin the fit; set such values to NaN, or fit jaxsid.diagnose(data).data, "
                    "in which they are missing"
                )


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
