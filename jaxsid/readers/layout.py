"""Where the samples start among a table's first rows, and which rows name them."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import pandas as pd

from jaxsid.core.errors import InputError
from jaxsid.readers import preamble, tokens
from jaxsid.readers.table import Column

HEAD_ROWS = 500
Row = list[str]


class Layout(NamedTuple):
    """`start` counts the rows above the samples. Without a header, `names` is empty."""

    start: int
    names: Row
    units: Row
    step: float | None = None


def holds_values(row: Row) -> bool:
    return any(map(tokens.is_value, row)) and not tokens.is_comment(row[0])


def find_layout(
    rows: Sequence[Row], header: int | None, expected: Callable[[str], bool], aligned: bool = False
) -> Layout:
    """Find the block of samples. `expected` knows likely names; `aligned` cells are never empty."""
    layout = _names_and_start(rows, header, expected, aligned)
    return layout._replace(step=layout.step or preamble.stated_step(rows[: layout.start]))


def _names_and_start(
    rows: Sequence[Row], header: int | None, expected: Callable[[str], bool], aligned: bool
) -> Layout:
    if header:
        if header >= len(rows):
            raise InputError(f"there are no samples below row {header} (--header)")
        return _below_header(rows, header - 1)
    samples = [row for row in rows if holds_values(row)][-5:]
    if not samples:
        raise InputError(f"no samples were found in the first {HEAD_ROWS} rows")
    numeric = {i for row in samples for i, cell in enumerate(row) if tokens.is_value(cell)}
    full = (i for i, row in enumerate(rows) if _is_sample(row, numeric))
    first = next(full, rows.index(samples[0]))

    def fits(row: Row) -> bool:
        labels = _labels(row)
        if any(map(tokens.is_value, labels)):
            return False
        if aligned and len(labels) != max(map(len, samples)):
            return False
        words = sum(bool(labels[i]) for i in numeric if i < len(labels))
        # An index column has no name, whereas a title leaves the cells after it empty.
        wide = 2 * (words + (labels[:1] == [""])) > len(numeric)
        return any(map(tokens.is_word, labels)) and (wide or any(map(expected, labels)))

    candidates = [i for i in range(first) if fits(rows[i])][-3:]
    if not any(any(map(expected, _labels(rows[i]))) for i in candidates):
        # Metadata can look like samples, which the names that we expect further down disprove.
        below = range(first, rows.index(samples[-1]))
        named = [i for i in below if fits(rows[i]) and sum(map(expected, _labels(rows[i]))) > 1]
        candidates = named[:1] or candidates
    if header is None:
        best = _best_header(rows, candidates, expected) if candidates else first
        is_nameless = not candidates or _is_units(rows[best])
        if best and is_nameless and _numbers_its_channels(rows[best - 1], rows[first]):
            return _below_header(rows, best - 1)
        if candidates:
            return _below_header(rows, best)
    # A damaged first sample belongs to the block, where it is reported, and not to the title.
    while first and len(rows[first - 1]) >= len(rows[first]) and _may_be_sample(rows[first - 1]):
        first -= 1
    if header is None and _numbers_its_columns(rows[first:]):
        raise InputError(
            f"row {first + 1} may be column numbers or a sample; "
            f"give --header {first + 1}, or --header 0 if there is no header"
        )
    return Layout(first, [], [])


def columns_of(frame: pd.DataFrame, layout: Layout) -> list[Column]:
    """The frame's columns with their names. Empty ones at either side need a name to stay."""
    values = [column for _, column in frame.items()]
    filled = [i for i, c in enumerate(values) if len(c) and (pd.notna(c.iat[0]) or c.count())]
    names, units = dict(enumerate(layout.names)), dict(enumerate(layout.units))
    kept = filled + [i for i, name in names.items() if name and i < frame.shape[1]]
    return [
        Column(names.get(i) or f"column{position}", values[i], units.get(i, ""), step=layout.step)
        for position, i in enumerate(range(min(kept, default=0), max(kept, default=-1) + 1), 1)
    ]


def _is_sample(row: Row, numeric: set[int]) -> bool:
    found = [row[i] for i in numeric if i < len(row)]
    mostly_values = 2 * sum(map(tokens.is_value, found)) > len(numeric)
    return mostly_values and holds_values(row) and not any(map(tokens.is_word, found))


def _may_be_sample(row: Row) -> bool:
    return holds_values(row) or _is_lost(row)


def _is_lost(row: Row) -> bool:
    """Whether the row is a sample that has no value at all."""
    return any(row) and all(tokens.is_missing(cell) or tokens.is_status(cell) for cell in row)


def _is_units(row: Row) -> bool:
    labels = [cell for cell in _labels(row) if cell and not tokens.is_value(cell)]
    return 2 * sum(map(tokens.is_unit, labels)) >= len(labels)


def _labels(row: Row) -> Row:
    """The row without the comment sign that NumPy and MATLAB users put before a header."""
    if not row or not tokens.is_comment(row[0]):
        return row
    return [row[0].lstrip("#%/ "), *row[1:]]


def _best_header(
    rows: Sequence[Row], candidates: list[int], expected: Callable[[str], bool]
) -> int:
    """The row with the most expected names, else the lowest one that is not a row of units."""

    def merit(index: int) -> tuple[int, bool, bool, int]:
        labels = [cell for cell in _labels(rows[index]) if cell]
        units = index - 1 in candidates and _is_units(rows[index])
        remark = tokens.is_comment(rows[index][0]) and not units
        return sum(map(expected, labels)), not units, not remark, index

    return max(candidates, key=merit)


def _below_header(rows: Sequence[Row], header: int) -> Layout:
    names = [tokens.unprotect(name) for name in _labels(rows[header])]
    start, units, step = header + 1, [], None
    for index in range(header + 1, len(rows)):
        row = rows[index]
        if index == header + 1 and (settings := preamble.settings_among_units(names, row)):
            step = preamble.stated_step([[names[i], row[i]] for i in settings])
            names, row = names[: settings[0]], row[: settings[0]]
        # "1" is the unit of a pure number.
        is_units = sum(map(tokens.is_unit, row)) and not holds_values([c for c in row if c != "1"])
        if _is_lost(row) and re.search("[A-Za-z]", "".join(row)):  # dashes only underline
            break
        if holds_values(row) and not (is_units and index == header + 1):
            break
        if any(map(tokens.is_word, row)):
            start = index + 1
            if index == header + 1 and (is_units or not tokens.is_comment(row[0])):
                labels = row if row[0] == "%" else _labels(row)
                units = [re.sub(r"^[\[(](.*)[\])]$", r"\1", cell).strip() for cell in labels]
    return Layout(start, names, ["" if unit in ("-", "1") else unit for unit in units], step)


def _numbers_its_channels(row: Row, sample: Row) -> bool:
    """Whether the row is an oscilloscope's header: a name for the time, then 1, 2 and so on."""
    first, *others = [cell for cell in row if cell] or [""]
    numbers = [int(cell) for cell in others if re.fullmatch("[0-9]{1,2}", cell)]
    counts = len(others) + 1 == len([cell for cell in sample if cell]) and len(numbers) > 0
    in_order = numbers == sorted(set(numbers)) and len(numbers) == sum(map(tokens.is_value, others))
    return counts and in_order and bool(re.match(r"(?i)(t|x|time|sec\w*|sample)(\W|_|$)", first))


def _numbers_its_columns(rows: Sequence[Row]) -> bool:
    """Whether the first row is the 0, 1, 2... that pandas writes above unnamed columns."""
    labels = [cell for cell in rows[0] if cell]
    counts = labels == [str(i) for i in range(len(labels))]
    return counts and len(rows) > 1 and all("." in cell for cell in rows[1][-len(labels) :])
