"""`read`: files and data frames as `Data`. pandas loads on the first call, not on import."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jaxsid.core.errors import InputError
from jaxsid.records import resampling
from jaxsid.records.channels import Channels
from jaxsid.records.data import Data
from jaxsid.records.times import as_step

Columns = str | int | Sequence[str | int]


def read(
    source: Any,
    *,
    inputs: Columns | None = None,
    outputs: Columns | None = None,
    sample_time: float | None = None,
    time: str | int | Literal[False] | None = None,
    like: Any = None,
    outputs_optional: bool = False,
    resample: float | None = None,
    decimate: int | None = None,
    uneven: bool | None = None,
    header: int | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    encoding: str | None = None,
    tag: str | int | None = None,
    value: str | int | None = None,
    quality: bool = True,
) -> Data:
    """Read a path, a pandas or Polars frame, or a list of those as several records.

    Args:
        inputs, outputs: Column names, or integer positions from 1. Columns named `u`, `u1`,
            `input`, `y`, `y1`, `output` and so on need neither. `inputs=[]` means forecasting.
        sample_time: For a source without a time column.
        time: The time column, if its name does not show it. `False` or "none" ignores it.
        like: A model, `Data` or `Channels`, whose channels and sample time the source must have.
        outputs_optional: With `like`, outputs may be empty or absent, and are then all NaN.
        resample: A new sample time. Uneven time is accepted with it.
        decimate: Keep every n-th sample, after an anti-alias filter.
        uneven: Keep the time of each sample, however uneven, for a model from `ode`. It is the
            default if `like` is such a model, or has uneven samples.
        header: The row of names, counted from 1, or 0 for none.
        sheet: The name of a workbook's sheet.
        decimal: The decimal mark, "." or ",".
        dayfirst: Whether 01/02/2024 is the first of February.
        encoding: That of a text file, if it is not UTF-8.
        tag, value: The columns of a long table that name each row's signal and hold its value,
            if their names and the names that you ask for do not show them.
        quality: Whether the samples that a quality column marks as bad are missing.
    """
    from jaxsid.readers import pairing, records, reshaping, roles, sources
    from jaxsid.readers.quality import marked
    from jaxsid.readers.table import Column, Hints, Table, reporting_on

    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal is '.' or ',', not {decimal!r}")
    if header is not None and not (isinstance(header, int | np.integer) and header >= 0):
        raise InputError(f"--header is a row number from 1, or 0 for no header, not {header!r}")
    sample_time = None if sample_time is None else as_step(sample_time, "sample_time")
    resample = None if resample is None else as_step(resample, "the sample time to resample to")
    channels = getattr(like, "channels", like)
    if channels is not None and not isinstance(channels, Channels):
        raise InputError(f"like must be a model, Data or Channels, not {type(like).__name__}")
    if uneven and (resample or decimate):
        raise InputError(
            "uneven keeps the samples as they are, so it takes no resample or decimate"
        )
    continuous = bool(channels and (channels.continuous or getattr(like, "uneven", False)))
    if uneven is None:
        uneven = continuous and not (resample or decimate or sample_time)
    inputs, outputs = _listed(inputs), _listed(outputs)
    wanted = [*(inputs or ()), *(outputs or ())]
    wanted += [*channels.inputs, *channels.outputs] if channels else []
    hints = Hints(partial(roles.is_expected, wanted=wanted), header, sheet, decimal, encoding)
    untimed = time is False or time == "none"

    def read_table(table: Table) -> list[Data]:
        tags = reshaping.find_tags(table, wanted, tag)
        place = table.columns.index(tags) if tags else None
        runs = reshaping.runs(table, tags, dayfirst, untimed)
        return [read_run(run, None if place is None else run.columns[place]) for run in runs]

    def read_run(table: Table, tags: Column | None) -> Data:
        timer = None if time is None or untimed else roles.pick(table, time)
        if tags:
            table, timer = reshaping.pivoted(table, tags, value, timer, dayfirst, quality), None
        if channels:
            us, ys = roles.choose_like(table, channels, inputs, outputs, timer, outputs_optional)
        else:
            us, ys = roles.choose(table, inputs, outputs, timer)
        signals = marked(us + ys, table) if quality else us + ys
        found = [None] * len(signals)
        if not untimed:
            found = pairing.clocks_of(signals, table, timer, dayfirst)
        us, ys = signals[: len(us)], signals[len(us) :]
        options = sample_time, resample, outputs_optional, uneven
        data = records.to_data(table, us, ys, found, *options)
        data = data if decimate is None else resampling.decimate(data, decimate)
        if channels:
            return data.matched_to(channels) if continuous else data.aligned_to(channels)
        return data.with_records(data.records, replace(data.channels, named=table.named))

    def read_one(item: Any) -> Data:
        if isinstance(item, str | os.PathLike):
            tables = sources.from_file(Path(os.path.expanduser(item)), hints)
        else:
            tables = [sources.from_frame(item, decimal)]
        if not any(len(c.values) or c.problem for table in tables for c in table.columns):
            raise InputError("it holds no samples")
        reshaping.check_direction(tables[0], wanted)
        first, *others = (part for table in tables for part in read_table(table))
        data = first.merge(*others)
        _check_measured(data, outputs_optional)
        return data

    items = list(source) if isinstance(source, list | tuple) else [source]
    merged = None
    for number, item in enumerate(items, 1):
        frame_name = f"frame {number}: " if len(items) > 1 else ""
        with reporting_on(f"{item}: " if isinstance(item, str | os.PathLike) else frame_name):
            data = read_one(item)
            merged = data if merged is None else merged.merge(data)
    if merged is None:
        raise InputError("there is nothing to read: the list of sources is empty")
    return merged


def _listed(columns: Columns | None) -> list[str | int] | None:
    if isinstance(columns, Iterable) and not isinstance(columns, str):
        return list(columns)
    return None if columns is None else [] if columns == "" else [columns]


def _check_measured(data: Data, outputs_optional: bool) -> None:
    needed = data.inputs + (() if outputs_optional else data.outputs)
    channels = zip(*([*u.T, *y.T] for u, y in data.records), strict=True)
    for name, parts in zip(needed, channels, strict=False):
        if all(np.isnan(part[0]) and np.isnan(part).all() for part in parts):
            raise InputError(f"column {name!r} holds no samples")
