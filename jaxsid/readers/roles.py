"""Which columns are the inputs and which the outputs."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd

from jaxsid.core.errors import InputError, listing
from jaxsid.readers import clocks, quality
from jaxsid.readers.table import Column, Table, is_unnamed, warn, without
from jaxsid.readers.tokens import is_status, split_unit
from jaxsid.readers.values import holds_numbers, holds_states
from jaxsid.records.channels import Channels, find_channels, name_key

Picks = Sequence[str | int]
_INPUT = re.compile(r"(u|inputs?)[ _]?\d*")
_OUTPUT = re.compile(r"(y|outputs?)[ _]?\d*")
_REMARK = re.compile(r"(comment|note|remark|description|annotation|event|label|unit)s?")


class NameOrPosition(str):
    """A number typed on the command line, where nothing shows which of the two it is."""


@lru_cache(maxsize=2**16)
def bare(name: str) -> str:
    return name_key(split_unit(name)[0])


def is_usual_output(name: str) -> bool:
    return bool(_OUTPUT.fullmatch(bare(name)))


def is_expected(heading: str, wanted: Picks) -> bool:
    """Whether a cell is a name that we look for, which marks its row as the header."""
    key = bare(heading)
    usual = _INPUT.fullmatch(key) or _OUTPUT.fullmatch(key) or clocks.is_time_name(heading)
    return bool(usual) or key in (bare(name) for name in wanted if isinstance(name, str))


def pick(table: Table, wanted: str | int) -> Column:
    """A column by its heading, by that without its unit, or by its position from 1."""
    name, headings = str(wanted), [column.name for column in table.columns]
    is_heading = isinstance(wanted, str) and name_key(name) in map(name_key, headings)
    if not is_heading and (not isinstance(wanted, str) or name.strip().isdecimal()):
        if not name.strip().isdecimal() or not 1 <= int(name) <= len(headings):
            raise InputError(f"there is no column {name}; they count from 1 to {len(headings)}")
        return table.columns[int(name) - 1]
    if not is_heading and name_key(name) in map(bare, headings):
        stems = [split_unit(heading)[0] for heading in headings]
        return _unit_apart(table.columns[find_channels([name], stems, "column")[0]])
    place = find_channels([name], headings, "column")[0]
    if isinstance(wanted, NameOrPosition) and int(name) - 1 in set(range(len(headings))) - {place}:
        raise InputError(
            f"{name} may be the column named {name!r}, at position {place + 1}, or the one at "
            f"position {name}, named {headings[int(name) - 1]!r}; "
            f"write name={name} or position={name}"
        )
    return table.columns[place]


def _unit_apart(column: Column) -> Column:
    name, unit = split_unit(column.name)
    return replace(column, name=name, unit=column.unit or unit)


def _has(table: Table, name: str) -> bool:
    key = name_key(name)
    return any(key in (bare(c.name), name_key(c.name)) for c in table.columns)


def choose(
    table: Table, inputs: Picks | None, outputs: Picks | None, time: Column | None
) -> tuple[list[Column], list[Column]]:
    """The input and output columns. What is not given follows from the names, or is asked for."""
    us, ys = ([pick(table, name) for name in names or ()] for names in (inputs, outputs))
    free = without(table.columns, us + ys + ([time] if time else []))
    named_u = [_unit_apart(c) for c in free if _INPUT.fullmatch(bare(c.name))]
    named_y = [_unit_apart(c) for c in free if _OUTPUT.fullmatch(bare(c.name))]
    us, ys = named_u if inputs is None else us, named_y if outputs is None else ys
    if ys and (us or inputs is not None):
        return us, ys
    others = [
        column
        for column in without(free, named_u + named_y)
        if not clocks.is_bookkeeping(column, table) and not quality.is_quality(column)
    ]
    rest = [column for column in others if _is_signal(column)]
    unread = [c for c in without(others, rest) if _may_be_signal(c)] if inputs is None else []
    # One signal is left for the one open role. A ramp may be a counter, so it is not taken.
    if len(rest) == 1 and outputs and not clocks.rises(rest[0], table):
        if unread:
            warn(f"{_account(unread)}; {rest[0].name!r} was taken as the only input (see --inputs)")
        return rest, ys
    needs_output = len(rest) == 1 and outputs is None and not ys
    if needs_output and (not us or (inputs and not clocks.rises(rest[0], table))):
        ys, rest = rest, []
    if ys and not rest and not unread:
        return us, ys
    if not ys and not rest and any(column.problem for column in others):
        raise InputError(_account([column for column in others if column.problem]))
    if ys and not rest:
        raise InputError(
            f"{_account(unread)}; correct it if it is an input, or give an empty --inputs to "
            "forecast without one"
        )
    raise InputError(
        "cannot tell the inputs and outputs among the columns "
        f"{listing([column.name for column in table.columns])}; give their names or "
        "positions with --inputs and --outputs (an empty --inputs means that there are none)"
    )


def _is_signal(column: Column) -> bool:
    if holds_states(column):
        return column.values.nunique() > 1
    return holds_numbers(column) and column.values.count() > (0 if column.clock else 1)


def _may_be_signal(column: Column) -> bool:
    """Whether a column that cannot be read could be an input, and is no label or remark."""
    if column.problem or _REMARK.fullmatch(bare(column.name)):
        return bool(column.problem)
    if not column.values.count():
        return len(column.values) > 1 and not is_unnamed(column)
    cells = [str(cell).strip() for cell in column.values.dropna().unique()]
    is_label = len(cells) == 1 and not holds_states(column) and not is_status(cells[0])
    return column.values.count() > 1 and not is_label


def _account(unread: list[Column]) -> str:
    first = unread[0]
    cells = first.values.dropna()
    held = f"holds {str(cells.iloc[0])[:30]!r} and the like" if len(cells) else "is empty"
    more = f" (and {len(unread) - 1} more cannot be read)" if len(unread) > 1 else ""
    return f"column {first.name!r} {first.problem or f'{held}, which is no signal'}{more}"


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
        longest = max(us or table.columns, key=lambda column: len(column.values))
        nothing = pd.Series(np.nan, longest.values.index)
        empty = Column("", nothing, group=longest.group, clock=longest.clock)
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
