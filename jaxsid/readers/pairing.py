"""Each signal with its own clock, in tables that hold several."""

import re
from collections import Counter
from functools import cache

import numpy as np

from jaxsid.readers import clocks, tokens
from jaxsid.readers.table import Clock, Column, Table, is_unnamed

_TIME_WORD = re.compile(r"(?i)time|date|stamp|zeit|epoch|clock|[\W_]ts$")
_SHORT_NAME = re.compile(r"t([_\dA-Z ].*)?")


def clocks_of(
    signals: list[Column], table: Table, time: Column | None, dayfirst: bool | None
) -> list[Clock | None]:
    """A clock for each signal. `time` is the user's choice, which cannot pair tags by row."""
    if any(signal.clock for signal in signals):
        return [signal.clock for signal in signals]
    found = clocks.candidates(table, signals)

    @cache
    def scope(group: str, rows: int) -> tuple[tuple[Column, ...], list[Column]]:
        columns = _in_scope(found, table, group, rows)
        return tuple(columns), _timers(columns, table)

    @cache
    def clock(columns: tuple[Column, ...], is_own: bool) -> Clock | None:
        best = clocks.best_clock(list(columns), table, dayfirst)
        if is_own and (best is None or best.kind == "count"):
            return clocks.clock_of(columns[0], table, dayfirst)
        return best

    choices = []
    for signal in signals:
        columns, timers = scope(signal.group, len(signal.values))
        own = _own(signal, timers, table)
        choices.append((own or columns, bool(own)))
    if time and len({columns for columns, _ in choices if columns}) < 2:
        return [clocks.clock_of(time, table, dayfirst)] * len(signals)
    paired = [clock(*choice) for choice in choices]
    return [paired[0] if _is_other_zone(paired[0], each) else each for each in paired]


def _in_scope(found: list[Column], table: Table, group: str, rows: int) -> list[Column]:
    """The candidates in a signal's structure, else in the nearest one around it."""
    fitting = [column for column in found if column.problem or len(column.values) == rows]
    around = [column for column in fitting if group.startswith(column.group)]
    for depth in sorted({column.group for column in around}, key=len, reverse=True):
        columns = [column for column in around if column.group == depth]
        if not group or any(
            clocks.is_bookkeeping(c, table) or _is_timer(c, table) for c in columns
        ):
            return columns
    # Another structure lends its clock only if it has no signals of its own.
    sizes = Counter(column.group for column in table.columns if len(column.values) == rows)
    return [column for column in fitting if sizes[column.group] == 1]


def _is_timer(column: Column, table: Table) -> bool:
    name = column.own_name
    # Some exports name only the column of values, and leave the heading of its times empty.
    unnamed = table.named and is_unnamed(column)
    named = _TIME_WORD.search(name) or _SHORT_NAME.fullmatch(name) or unnamed
    if clocks.is_dated(column):
        return column.values.iloc[:1000].nunique() > 1 or bool(named)
    timed = bool(named) or column.unit.lower() in tokens.SECONDS_IN
    return timed and clocks.is_monotonic(column, table)


def _timers(columns: list[Column], table: Table) -> list[Column]:
    """The clocks of one family. Beside `time`, a column of hours in service is not one."""
    timers = [column for column in columns if _is_timer(column, table)]
    if full := next((c for c in timers if _TIME_WORD.search(c.name)), None):
        # Beside a clock that is named in full, `t1` and `t2` may well be temperatures.
        timers = [
            c
            for c in timers
            if c.name == "t"
            or not _SHORT_NAME.fullmatch(c.name)
            or clocks.is_dated(c)
            or c.values.count() != full.values.count()
        ]
    if len(timers) < 2:
        return timers
    tags = set().union(*(tokens.words(c.name) for c in set(table.columns) - set(timers)))
    stems = [frozenset(w for w in tokens.words(c.name) - tags if not w.isdecimal()) for c in timers]
    merits = [(stems.count(stem), "column" not in stem, -len(stem)) for stem in stems]
    place = merits.index(max(merits))
    first, is_dated = timers[place], clocks.is_dated(timers[place])
    return [
        column
        for column, stem in zip(timers, stems, strict=True)
        if clocks.is_dated(column) == is_dated
        if is_dated or stem == stems[place] or column.values.count() != first.values.count()
    ]


def _own(signal: Column, timers: list[Column], table: Table) -> tuple[Column, ...]:
    """The clock columns that are named after the signal, or else stand beside it."""
    common = frozenset.intersection(*map(_words, timers)) if len(timers) > 1 else {"t", "time"}
    shared = {column: (_words(column) - common) & _words(signal) for column in timers}
    most = max(map(len, shared.values()), default=0)
    named = [column for column in timers if most and len(shared[column]) == most]
    by_word = named and not all(word.isdecimal() for word in shared[named[0]])
    blocks = _blocks(named if by_word else timers, table)
    if len(blocks) < 2:
        return tuple(named if by_word or len(timers) > 1 else ())
    place = next((i for i, c in enumerate(table.columns) if c.values is signal.values), 0)
    trailing = table.columns[-1] in timers and table.columns[0] not in timers
    if trailing:
        return blocks[min((i for i in blocks if i > place), default=max(blocks))]
    return blocks[max((i for i in blocks if i < place), default=min(blocks))]


def _words(column: Column) -> frozenset[str]:
    return tokens.words(column.own_name)


def _blocks(timers: list[Column], table: Table) -> dict[int, tuple[Column, ...]]:
    """Runs of adjacent clock columns, such as a date and a time, by the position of their first."""
    blocks, start, wanted = {}, None, set(timers)
    for place, column in enumerate(table.columns if len(timers) > 1 else ()):
        start = None if column not in wanted else place if start is None else start
        if start is not None:
            blocks[start] = (*blocks.get(start, ()), column)
    return blocks


def _is_other_zone(first: Clock | None, other: Clock | None) -> bool:
    """Whether `other` is the same clock under another name, as local time is beside UTC."""
    if first is None or other is None or first is other or first.column.group != other.column.group:
        return False
    zoned = (_words(first.column) ^ _words(other.column)) & {"utc", "gmt", "local", "lokal"}
    return bool(zoned) and np.array_equal(first.times, other.times, equal_nan=True)
