"""Tables in other shapes: a row per tag and time, several runs in one, or time running across."""

import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxsid.core import limits
from jaxsid.core.errors import DataWarning, InputError, listing
from jaxsid.readers import clocks, quality, roles
from jaxsid.readers.table import Clock, Column, Table, first_values, is_text, texts, warn, without
from jaxsid.readers.values import holds_numbers, holds_states
from jaxsid.records.channels import name_key

_TAG = re.compile(
    r"(tag|point|item|sensor|signal|channel|variable|var|parameter|metric|measurement|field|entity"
    r"|series|attribute)s?(name|id|index|path)?|name|key|topic"
)
_VALUE = re.compile(r"(tag|var|point|num(eric)?|float|real|raw)?(value|val|reading)|wert|state|v")
_UNIT = re.compile(r"(eng(ineering)?)?units?(ofmeasure(ment)?)?|uom")
_RUN = re.compile(r"(run|batch|experiment|exp|trial|episode|segment|test|cycle)(id|no|nr|number)?")


def _is(pattern: re.Pattern[str], column: Column) -> bool:
    return bool(pattern.fullmatch(re.sub(r"[\W_]", "", roles.bare(column.name))))


def _groups(codes: np.ndarray, count: int) -> list[np.ndarray]:
    """The positions of each code from 0 up, in order. A narrow type sorts in linear time."""
    order = np.argsort(codes.astype(np.min_scalar_type(-count - 1)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(codes + 1, minlength=count + 1))[:-1])[1:]


def check_direction(table: Table, wanted: roles.Picks) -> None:
    """Refuse a table that has a row for each signal and a column for each sample."""
    first, width = table.columns[0], len(table.columns)
    rows = max(len(column.values) for column in table.columns)
    names = texts(first.values) if is_text(first) and rows < width else pd.Series(dtype=object)
    labelled = names.is_unique and any(roles.is_expected(name, wanted) for name in names)
    if (labelled and len(names) == rows) or (width > limits.LIMITS["channels"] and rows <= 16):
        raise InputError(
            f"its {rows} row(s) and {width:,} columns look as if time runs across; "
            "transpose it, so that each sample is a row"
        )


def runs(
    table: Table, tags: Column | None, dayfirst: bool | None, untimed: bool
) -> Iterator[Table]:
    """A table for each run: by the outer levels of an index, or where the time starts again."""
    keys = [c for c in table.columns if c.is_key and not c.clock and c is not tags]
    named = [c for c in table.columns if _is(_RUN, c) and not c.group]
    if named and not keys and not untimed:
        found = without(clocks.candidates(table, []), named)
        rows = {len(column.values) for column in table.columns}
        if len(rows) == 1 and (clock := clocks.best_clock(found, table, dayfirst)):
            keys = [replace(c, is_key=True) for c in named if _restarts(c, clock)]
    if not keys:
        yield table
        return
    columns = [replace(c, is_key=not without([c], keys)) for c in table.columns]
    frame = pd.DataFrame(dict(enumerate(key.values for key in keys)))
    codes = frame.groupby(list(frame), sort=False, dropna=False).ngroup().to_numpy()
    for rows in _groups(codes, codes.max() + 1):
        yield replace(table, columns=[replace(c, values=c.values.iloc[rows]) for c in columns])


def _restarts(key: Column, clock: Clock) -> bool:
    steps = np.diff(clock.times)
    changes = np.diff(pd.factorize(key.values)[0]) != 0
    direction = np.sign(np.nansum(np.sign(steps)))
    return clock.kind != "count" and bool(np.any(steps[changes] * direction <= 0))


def find_tags(table: Table, wanted: roles.Picks, tag: str | int | None) -> Column | None:
    """The column that names each row's signal, if the table is a long one."""
    if tag is not None:
        if (column := roles.pick(table, tag)).values.isna().all():
            raise InputError(f"the column of tags {column.name!r} is empty")
        return column
    if any(column.group or column.clock for column in table.columns):
        return None
    value = next((c for c in table.columns if _is(_VALUE, c)), None)
    headings = {roles.bare(c.name) for c in table.columns if c is not value}
    names = {roles.bare(name) for name in wanted if isinstance(name, str)}
    if names & headings or (wanted and not names):
        return None
    if not wanted and any(map(roles.is_usual_output, headings)):
        return None
    labels = [c for c in table.columns if _is(_TAG, c) and c is not value]
    labels += [c for c in without(table.columns, labels) if is_text(c) and _holds_words(c)]
    for column in labels:
        cells = [str(cell).strip() for cell in column.values.dropna().unique()]
        if len(cells) <= min(limits.LIMITS["columns in a file"], len(column.values) / 2):
            keys = set(map(roles.bare, cells))
            if names & keys or (not wanted and any(map(roles.is_usual_output, keys))):
                return column
    # Without this, the tags' values would pass for one signal.
    named = [c for c in labels if value and _is(_TAG, c)]
    return next((c for c in named if 1 < c.values.nunique() <= len(c.values) / 2), None)


def _holds_words(column: Column) -> bool:
    return not holds_numbers(column) and not clocks.is_dated(column)


def pivoted(
    table: Table,
    tags: Column,
    value: str | int | None,
    time: Column | None,
    dayfirst: bool | None,
    use_quality: bool,
) -> Table:
    """A column for each tag, with its own clock."""
    clock = clocks.clock_of(time, table, dayfirst) if time else _clock(table, tags, dayfirst)
    values = _value_column(table, tags, clock) if value is None else roles.pick(table, value)
    if use_quality:
        (values,) = quality.marked([values], replace(table, columns=without(table.columns, [tags])))
    codes, distinct = pd.factorize(tags.values)
    limits.check("columns in a file", len(distinct), "each tag is one; check --tag")
    merged, names = _tag_names(distinct)
    codes = np.append(merged, -1)[codes]
    if len(lost := tags.values.index[(codes < 0) & values.values.notna().to_numpy()]):
        raise InputError(f"row {lost[0]} has a value but no {tags.name!r}; fill it in or remove it")
    units = next((c.values for c in table.columns if _is(_UNIT, c) and is_text(c)), None)
    columns = [
        Column(
            name,
            values.values.iloc[rows],
            "" if units is None or pd.isna(unit := units.iloc[rows[0]]) else str(unit).strip(),
            clock=clock.take(rows)._replace(shuffled=True),
            bad=None if values.bad is None else values.bad[rows],
        )
        for name, rows in zip(names, _groups(codes, len(names)), strict=True)
    ]
    return replace(table, columns=columns, named=True, skipped_rows=[])


def _clock(table: Table, tags: Column, dayfirst: bool | None) -> Clock:
    others = [tags, *(c for c in table.columns if _is(_VALUE, c))]
    clock = clocks.best_clock(clocks.candidates(table, others), table, dayfirst)
    if clock and clock.kind != "count":
        return clock
    # Numbers that only their even steps show to be time rise within one tag, not from row to row.
    rows = (tags.values == tags.values.value_counts().idxmax()).to_numpy(dtype=bool, na_value=False)
    free = without(table.columns, others)
    one = replace(table, columns=[replace(c, values=c.values.loc[rows]) for c in free])
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        clock = clocks.best_clock(clocks.candidates(one, []), one, dayfirst)
    if clock is None or clock.kind == "count":
        raise InputError(f"each row is a value of one {tags.name!r}; name their time with --time")
    return clocks.clock_of(roles.pick(table, clock.column.name), table, dayfirst)


def _tag_names(cells: Iterable[object]) -> tuple[np.ndarray, list[str]]:
    """Each spelling's tag, and the tags' names. Stray spaces do not count, and 7.0 is the tag 7."""
    spelled = pd.Series([str(c).strip().removesuffix(".0" * isinstance(c, float)) for c in cells])
    keys = spelled.str.normalize("NFKC").str.split().str.join(" ")
    names = spelled.loc[~keys.duplicated()]
    if len(alike := names.loc[names.str.casefold().duplicated(keep=False)]):
        warn(f"the tags {listing(alike.tolist())} differ only in letter case, and were kept apart")
    return pd.factorize(keys)[0], names.tolist()


def _value_column(table: Table, tags: Column, clock: Clock) -> Column:
    free = without(table.columns, [tags, clock.column])
    free = [column for column in free if len(first_values(column, 1))]
    named = [column for column in free if _is(_VALUE, column) and name_key(column.name) != "state"]
    found = named or [
        column
        for column in free
        if holds_numbers(column) or holds_states(column) or _is(_VALUE, column)
        if not quality.is_quality(column) and not clocks.is_bookkeeping(column, table)
    ]
    if len(found) != 1:
        raise InputError(
            f"each row is a value of one {tags.name!r}; say with --value which column holds it, "
            f"of {listing([column.name for column in found or free])}"
        )
    return found[0]
