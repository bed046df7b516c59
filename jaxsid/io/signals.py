"""Which columns are the inputs and outputs, and their samples as records."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxsid import resampling
from jaxsid.data import SAMPLE_TIME_TOLERANCE, Channels, Data, find_channels, name_key
from jaxsid.errors import InputError
from jaxsid.io import timing
from jaxsid.io.cells import split_unit
from jaxsid.io.table import Column, Table, holds_numbers, numbers, refuse, warn

Picks = Sequence[str | int]
_INPUT = re.compile(r"(u|inputs?)[ _]?\d*")
_OUTPUT = re.compile(r"(y|outputs?)[ _]?\d*")
_SAMPLE_TIME = re.compile(r"ts|dt|sampl(e|ing)[ _]?(time|period)")
_TOTAL = r"(?i)\s*(grand |sub)?(totals?|sum|summe|gesamt|mean|average|avg)\b"


def _bare(name: str) -> str:
    return name_key(split_unit(name)[0])


def is_expected(heading: str, wanted: Picks) -> bool:
    """Whether a cell is a name that we look for, which marks its row as the header."""
    key = _bare(heading)
    usual = _INPUT.fullmatch(key) or _OUTPUT.fullmatch(key) or timing.is_time_name(heading)
    return bool(usual) or key in (_bare(str(name)) for name in wanted)


def pick(table: Table, wanted: str | int) -> Column:
    """A column by its heading, by that without its unit, or by its position from 1."""
    name, headings = str(wanted), [column.name for column in table.columns]
    if name_key(name) not in map(name_key, headings):
        if name.strip().isdecimal():
            if not 1 <= int(name) <= len(headings):
                raise InputError(f"there is no column {name}; they count from 1 to {len(headings)}")
            return table.columns[int(name) - 1]
        if name_key(name) in map(_bare, headings):
            bare = [split_unit(heading)[0] for heading in headings]
            return _unit_apart(table.columns[find_channels([name], bare, "column")[0]])
    return table.columns[find_channels([name], headings, "column")[0]]


def _unit_apart(column: Column) -> Column:
    name, unit = split_unit(column.name)
    return Column(name, column.values, column.unit or unit)


def _without(columns: Sequence[Column], taken: Sequence[Column]) -> list[Column]:
    return [c for c in columns if all(c.values is not other.values for other in taken)]


def _has(table: Table, name: str) -> bool:
    return any(name_key(name) in (name_key(c.name), _bare(c.name)) for c in table.columns)


def choose(
    table: Table, inputs: Picks | None, outputs: Picks | None, time: Column | None
) -> tuple[list[Column], list[Column]]:
    """The input and output columns. What is not given follows from the names, or is asked for."""
    us, ys = ([pick(table, name) for name in names or ()] for names in (inputs, outputs))
    free = _without(table.columns, us + ys + ([time] if time else []))
    named_u = [_unit_apart(c) for c in free if _INPUT.fullmatch(_bare(c.name))]
    named_y = [_unit_apart(c) for c in free if _OUTPUT.fullmatch(_bare(c.name))]
    us, ys = named_u if inputs is None else us, named_y if outputs is None else ys
    if ys and (us or inputs is not None):
        return us, ys
    rest = [
        column
        for column in _without(free, named_u + named_y)
        if column.values.count() > 1 and holds_numbers(column)
        if not timing.is_bookkeeping(column, table)
    ]
    if ys and not rest:
        return [], ys
    # One signal is left for the one open role. A ramp may be a counter, so it is not taken.
    if len(rest) == 1:
        if outputs and not timing.rises(rest[0], table):
            return rest, ys
        if outputs is None and not ys and (not us or (inputs and not timing.rises(rest[0], table))):
            return us, rest
    listed = ", ".join(repr(column.name) for column in table.columns) or "none"
    raise InputError(
        f"cannot tell the inputs and outputs among the columns {listed}; give their names or "
        "positions with --inputs and --outputs (an empty --inputs means that there are none)"
    )


def choose_like(
    table: Table,
    like: Channels,
    inputs: Picks | None,
    outputs: Picks | None,
    time: Column | None,
    outputs_optional: bool,
) -> tuple[list[Column], list[Column]]:
    """The columns for a model's channels, under its names. Picks stand for them in order."""
    needed = like.inputs + (() if outputs_optional else like.outputs)
    by_name = (like.named and table.named) or all(_has(table, name) for name in needed)
    if not by_name and not outputs_optional:
        try:
            us, ys = choose(table, inputs, outputs, time)
        except InputError as error:
            if not table.named or inputs is not None or outputs is not None:
                raise
            absent = next(name for name in needed if not _has(table, name))
            raise InputError(f"there is no column named {absent!r}, and {error}") from error
    else:
        us = [pick(table, name) for name in (like.inputs if inputs is None else inputs)]
        longest = max((column.values for column in us or table.columns), key=len)
        empty = Column("", pd.Series(np.nan, longest.index))
        ys = [
            empty
            if outputs is None and outputs_optional and not _has(table, str(name))
            else pick(table, name)
            for name in (like.outputs if outputs is None else outputs)
        ]
    return _renamed(us, like.inputs, "inputs"), _renamed(ys, like.outputs, "outputs")


def _renamed(columns: list[Column], names: Sequence[str], kind: str) -> list[Column]:
    if len(columns) != len(names):
        raise InputError(
            f"{len(columns)} {kind} were taken, but {len(names)} are expected: {names}"
        )
    found = [column.name for column in columns]
    if sorted(map(name_key, found)) == sorted(map(name_key, names)):
        columns = [columns[i] for i in find_channels(names, found, "column")]
    return [replace(column, name=name) for column, name in zip(columns, names, strict=True)]


def find_clock(table: Table, signals: list[Column], dayfirst: bool | None) -> timing.Clock | None:
    rows = len(signals[0].values)
    free = [c for c in _without(table.columns, signals) if len(c.values) == rows]
    return timing.find_clock(table, [c for c in free if not _states_step(c)], dayfirst)


def _states_step(column: Column) -> bool:
    """Whether this is a `Ts` with a single value, as MATLAB users save beside their signals."""
    values = column.values
    if not _SAMPLE_TIME.fullmatch(name_key(column.name)) or values.dtype.kind not in "iuf":
        return False
    return values.nunique() == 1 and bool(values.max() > 0)


def to_data(
    table: Table,
    us: list[Column],
    ys: list[Column],
    clock: timing.Clock | None,
    sample_time: float | None,
    resample: float | None,
    outputs_optional: bool,
) -> Data:
    """The chosen columns as records, split at the gaps in time."""
    signals = us + ys
    _check_columns(signals + ([clock.column] if clock else []))
    _check_labels(table)
    samples = np.column_stack([numbers(column, table) for column in signals])
    for column, missing in zip(signals, np.isnan(samples.T), strict=True):
        if missing.all() and (column in us or not outputs_optional):
            raise InputError(f"column {column.name!r} holds no samples")
    _check_sums(samples, signals[0])

    step = next((float(c.values.max()) for c in table.columns if _states_step(c)), None)
    breaks, timed = np.array([], int), clock is not None and not clock.is_counter
    if clock:
        clock, samples = _without_untimed_rows(clock, samples)
        measured, breaks = timing.sampling(clock, resample if timed else None)
        step = measured if timed else step
    elif table.skipped_rows:
        warn(
            f"{len(table.skipped_rows)} blank row(s) skipped, from row {table.skipped_rows[0]}; "
            "if they stand for lost samples or a new experiment, write NaN in their cells"
        )
    if timed and step and sample_time and abs(step / sample_time - 1) > SAMPLE_TIME_TOLERANCE:
        raise InputError(
            f"the time steps by {step:g}, not by --sample-time {sample_time:g}; "
            "leave that out, change the rate with --resample, or give --time none"
        )

    parts = np.split(samples, breaks)
    u, y = [part[:, : len(us)] for part in parts], [part[:, len(us) :] for part in parts]
    data = Data(
        u=u if len(breaks) else u[0],
        y=y if len(breaks) else y[0],
        sample_time=step if sample_time is None else sample_time,
        inputs=[column.name for column in us],
        outputs=[column.name for column in ys],
        units={column.name: column.unit for column in signals if column.unit},
    )
    if clock and len(breaks):
        row = clock.column.values.index[breaks[0]]
        warn(f"gaps in {clock.column.name!r}, from row {row}, make {len(parts)} records")
    if resample is None:
        return data
    if clock and timed:
        return resampling.resample_from(data, np.split(clock.times, breaks), resample)
    return resampling.resample(data, resample)


def _check_columns(columns: list[Column]) -> None:
    for column in columns:
        if len(column.values) != len(columns[0].values):
            raise InputError(
                f"{columns[0].name!r} has {len(columns[0].values)} samples "
                f"and {column.name!r} has {len(column.values)}"
            )
    names = [column.name for column in columns]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"the name {twice[0]!r} is taken twice; each channel needs its own")


def _check_labels(table: Table) -> None:
    """A totals row may carry its label in a column that is not read."""
    for column in table.columns:
        if column.values.dtype.kind == "O":
            last = column.values.iloc[-50:].astype(str)
            # A word that recurs is a logger's mode, not a label.
            labels = last.str.match(_TOTAL, na=False) & ~last.duplicated(keep=False)
            refuse(column, labels.iloc[1:].iloc[-5:], "marks a totals row; remove it")


def _check_sums(samples: np.ndarray, column: Column) -> None:
    """A totals row with no label shows in its numbers."""
    above, last = samples[:-1], samples[-1]
    if len(above) < 5 or np.isnan(last).all():
        return
    sums = np.array([np.nansum(channel) for channel in above.T])
    if (np.isclose(last, sums, rtol=1e-5, atol=0) | np.isnan(last)).all() and (
        np.abs(last) > 2 * np.abs(np.nan_to_num(above)).max(axis=0)
    ).any():
        raise InputError(
            f"row {column.values.index[-1]} holds the totals of the columns; remove it"
        )


def _without_untimed_rows(
    clock: timing.Clock, samples: np.ndarray
) -> tuple[timing.Clock, np.ndarray]:
    """Empty rows go, since the time tells whether a sample was lost there."""
    untimed, column = np.isnan(clock.times), clock.column
    if not untimed.any():
        return clock, samples
    if len(rows := column.values.index[untimed & ~np.isnan(samples).all(axis=1)]):
        raise InputError(
            f"row {rows[0]}, column {column.name!r} is empty; fill it in or remove the row, "
            "or ignore the time column with --time none"
        )
    column = replace(column, values=column.values.loc[~untimed])
    return clock._replace(column=column, times=clock.times[~untimed]), samples[~untimed]
