"""Which columns are the inputs and which the outputs."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxsid.core.errors import InputError
from jaxsid.readers import timing
from jaxsid.readers.table import Column, Table, holds_numbers, without
from jaxsid.readers.tokens import split_unit
from jaxsid.records.data import Channels, find_channels, name_key

Picks = Sequence[str | int]
_INPUT = re.compile(r"(u|inputs?)[ _]?\d*")
_OUTPUT = re.compile(r"(y|outputs?)[ _]?\d*")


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


def _has(table: Table, name: str) -> bool:
    return any(name_key(name) in (name_key(c.name), _bare(c.name)) for c in table.columns)


def choose(
    table: Table, inputs: Picks | None, outputs: Picks | None, time: Column | None
) -> tuple[list[Column], list[Column]]:
    """The input and output columns. What is not given follows from the names, or is asked for."""
    us, ys = ([pick(table, name) for name in names or ()] for names in (inputs, outputs))
    free = without(table.columns, us + ys + ([time] if time else []))
    named_u = [_unit_apart(c) for c in free if _INPUT.fullmatch(_bare(c.name))]
    named_y = [_unit_apart(c) for c in free if _OUTPUT.fullmatch(_bare(c.name))]
    us, ys = named_u if inputs is None else us, named_y if outputs is None else ys
    if ys and (us or inputs is not None):
        return us, ys
    rest = [
        column
        for column in without(free, named_u + named_y)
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
