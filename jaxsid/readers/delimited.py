"""Text tables: the first rows imply the options, and pandas reads the samples."""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib import NumpyVersion

from jaxsid.core import limits
from jaxsid.core.errors import InputError
from jaxsid.readers import packed, tokens
from jaxsid.readers.layout import HEAD_ROWS, Layout, Row, columns_of, find_layout, holds_values
from jaxsid.readers.table import Hints, Table, texts, warn

SPACES = " "
# A cell that shows a wrong separator: several numbers, or one that ends in a comma.
_TORN = re.compile(r"[-+.,\deE]+(,|( +[-+.,\deE]+)+)")
_HEAD_SIZE, _LONGEST_LINE = 2**19, 2**21
_MISSING_SPELLINGS = [
    "NaN",
    *(spell(cell) for cell in tokens.MISSING for spell in (str.lower, str.upper, str.title)),
]
# From 3.1, pandas rounds correctly by default, and deprecates the option.
_EXACT_FLOATS: dict[str, Any] = (
    {"float_precision": "round_trip"} if NumpyVersion(pd.__version__) < "3.1.0" else {}
)
ENCODING_ADVICE = "name its encoding, as in --encoding cp1252 or --encoding utf-16"


class _Text(io.TextIOWrapper):
    """A text file that remembers how it ended, which tells whether it was cut short."""

    ending = ""

    def read(self, size: int | None = -1, /) -> str:
        text = _without_nul(super().read(size))
        self.ending = (self.ending + text[-(2**16) :])[-(2**16) :]
        return text


def read_delimited(path: Path, hints: Hints) -> Table:
    with (
        packed.gunzipped(path) if path.suffix.lower() == ".gz" else open(path, "rb") as binary,
        _Text(binary, encoding=hints.encoding or "utf-8-sig") as file,
    ):
        return _read(file, hints)


def _head_lines(file: _Text) -> list[str]:
    """The first lines, and fewer of them if they are long."""
    lines, size = [], 0
    while len(lines) < HEAD_ROWS and (size < _HEAD_SIZE or len(lines) < 12):
        if not (line := file.readline(_LONGEST_LINE)):
            break
        if len(line) == _LONGEST_LINE:
            raise InputError(
                f"row {len(lines) + 1} has over {_LONGEST_LINE:,} characters; "
                "time must run down the rows"
            )
        lines.append(_without_nul(line).lstrip("\ufeff"))
        size += len(line)
    return lines


def _read(file: _Text, hints: Hints) -> Table:
    lines, decimal = _head_lines(file), hints.decimal
    separator = _separator(lines, decimal)
    rows = _cells(lines, separator)
    limits.check("columns in a file", max(map(len, rows), default=0), "time must run down the rows")
    if separator == SPACES:
        rows = [_joined_labels(row) for row in rows]
        samples = [row for row in rows if holds_values(row)] or [[]]
        for i, line in enumerate(lines[: len(rows)]):
            # Names of several words are told apart by the wider spaces between columns.
            names = re.split(r"\s{2,}|\t", line.strip())
            if len(rows[i]) > len(names) == len(samples[-1]) and all(map(tokens.is_word, names)):
                rows[i] = names
    layout = find_layout(rows, hints.header, hints.expected, aligned=separator == SPACES)
    head = rows[layout.start :]
    even = [row for row in head if len(row) == len(head[-1])]
    columns = [list(column) for column in zip(*even, strict=True)]
    mark = decimal or _decimal_mark(columns, separator) or "."
    width = max(map(len, [layout.names, *head]))
    frame = _samples(file, layout.start, separator, mark, width)
    is_open = not decimal and separator != "," and not _has_plain_fractions(frame.iloc[:HEAD_ROWS])
    if is_open and not _has_plain_fractions(frame) and _has_hundreds(frame):
        # A thousands mark may first appear far down, so all the cells must speak.
        cells = _samples(file, layout.start, separator, mark, width, dtype=object)
        distinct = [texts(column.drop_duplicates()).tolist() for _, column in cells.items()]
        if (shown := _decimal_mark(distinct, separator) or mark) != mark:
            mark = shown
            frame = _samples(file, layout.start, separator, mark, width)
    ending, may_be_short = file.ending, _may_have_short_rows(file, frame, layout.start, separator)
    frame = _without_ending(frame, ending, head, separator)
    _check_overflow(frame, layout)
    blank = _blank_rows(file, frame, layout.start, separator) if may_be_short else []
    frame = frame.drop(index=blank) if blank else frame
    inner = [row for row in blank if len(frame) and row > frame.index[0]]
    return Table(columns_of(frame, layout), bool(layout.names), decimal, mark, inner)


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise InputError(f"it holds zero bytes; if it is undamaged text, {ENCODING_ADVICE}")
    return text


def _split(lines: Iterable[str], separator: str) -> Iterator[Row]:
    if separator == SPACES:
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _cells(lines: Iterable[str], separator: str) -> list[Row]:
    return [[cell.strip() for cell in row] for row in _split(lines, separator)]


def _joined_labels(row: Row) -> Row:
    """Mend what splitting at spaces tears apart in a header: `# u` and `level [m]`."""
    joined: Row = []
    for cell in row:
        is_unit = cell.startswith(("[", "(")) and joined and not joined[-1].endswith(("]", ")"))
        if is_unit or (len(joined) == 1 and not joined[0].strip("#%/")):
            joined[-1] += f" {cell}"
        else:
            joined.append(cell)
    return joined


def _separator(lines: list[str], decimal: str | None) -> str:
    """The separator of the last lines, which lie below any title. Commas may be decimal marks."""
    last = [line for line in lines if re.search(r"\d", line) and not tokens.is_comment(line)][-9:]
    last = [line if len(line) < 5000 else line[:5000].replace('"', "") for line in last]
    by_spaces = [row for row in _cells(last, SPACES) if holds_values(row)]
    split = {
        mark: [row for row in _cells(last, mark) if len(row) > 1 and holds_values(row)]
        for mark in ";|\t,"
    }
    if decimal == "," and '"' not in "".join(last):
        del split[","]
    if len(set(map(len, split["\t"]))) > 1 and len(set(map(len, by_spaces))) == 1:
        del split["\t"]  # as many tabs as it takes to align the columns
    most = max(map(len, [by_spaces, *split.values()]))
    for mark, rows in split.items():
        torn = any(
            _TORN.fullmatch(c) and not tokens.MOMENT.fullmatch(c) for row in rows for c in row
        )
        if rows and 2 * len(rows) >= most and (mark in ";|" or not torn):
            return mark
    # A single column is read as tab-separated, which keeps a name of several words whole.
    return SPACES if 2 * sum(len(row) > 1 for row in by_spaces) > len(by_spaces) else "\t"


def _decimal_mark(columns: list[Row], separator: str) -> str:
    if separator == ",":
        return "."  # a column of quoted decimal commas is settled when it is converted
    usual = ".," if separator == ";" else "."
    usual = "" if any(map(tokens.mixes_sizes, columns)) else usual
    return tokens.decimal_mark((cell for column in columns for cell in column), usual)


def _floats(frame: pd.DataFrame) -> Iterator[np.ndarray]:
    """The sizes of the numbers that pandas read with a decimal mark, by column."""
    for _, column in frame.items():
        if column.dtype == object:
            column = column.loc[column.map(lambda cell: isinstance(cell, float))].astype(float)
        if column.dtype.kind == "f":
            yield np.abs(column.dropna().to_numpy())


def _has_plain_fractions(frame: pd.DataFrame) -> bool:
    """Whether some number, such as 0.5 or 1.2345, cannot have been thousands."""
    fractions = (sizes[sizes != np.floor(sizes)] for sizes in _floats(frame))
    return any(((f < 1) | (f >= 1000) | (f.round(3) != f)).any() for f in fractions)


def _has_hundreds(frame: pd.DataFrame) -> bool:
    return any(((s >= 100) & (s < 1000) & (s == np.floor(s))).any() for s in _floats(frame))


def _rewind(file: _Text, start: int, separator: str) -> None:
    file.seek(0)
    for _ in islice(_split(file, separator), start):
        pass


def _samples(
    file: _Text, start: int, separator: str, decimal: str, width: int, dtype: Any = None
) -> pd.DataFrame:
    _rewind(file, start, separator)
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                file,
                sep=r"\s+" if separator == SPACES else separator,
                decimal=decimal,
                names=range(width),
                index_col=False,
                dtype=dtype,
                skipinitialspace=True,
                skip_blank_lines=False,
                na_values=_MISSING_SPELLINGS,
                keep_default_na=False,
                **_EXACT_FLOATS,
            )
    except pd.errors.ParserError as error:
        if found := re.search(r"line (\d+), saw (\d+)", str(error)):
            row = start + int(found[1])
            raise InputError(f"row {row} has {found[2]} cells, more than those above") from error
        raise
    frame.index = pd.RangeIndex(start + 1, start + 1 + len(frame))
    return frame


def _without_ending(
    frame: pd.DataFrame, ending: str, head: list[Row], separator: str
) -> pd.DataFrame:
    """Drop the empty rows and comments below the samples, and a last row that was cut short."""
    lines = ending.removesuffix("\n").split("\n")
    end, blanks = len(frame), " \t" + separator
    while end and lines and (not lines[-1].strip(blanks) or tokens.is_comment(lines[-1])):
        lines.pop()
        end -= 1
    if end == len(frame) and len(lines) > 2 and not ending.endswith("\n"):
        above, last = (_cells([line], separator)[0] for line in lines[-2:])
        decimals = {_decimals(row[-1]) for row in head[:-1] if row}
        fixed_format = len(head) > 10 and len(decimals) == 1
        if len(last) < len(above) or (
            fixed_format and last[-1] and _decimals(last[-1]) < max(decimals)
        ):
            warn(
                f"row {frame.index[-1]}, the last, looks cut short and was left out: {lines[-1]!r}"
            )
            end -= 1
    return frame.iloc[:end]


def _decimals(cell: str) -> int:
    """How many characters a number has from its decimal mark on."""
    return len(cell.lstrip("+-0123456789")) if tokens.NUMBER.fullmatch(cell) else 0


def _check_overflow(frame: pd.DataFrame, layout: Layout) -> None:
    """A number beyond the header's last name means that cells have shifted."""
    named = max((i + 1 for i, name in enumerate(layout.names) if name), default=frame.shape[1])
    for i in range(named, frame.shape[1]):
        for row, cell in frame.iloc[:, i].dropna().iloc[:HEAD_ROWS].items():
            if tokens.is_value(str(cell).strip()):
                raise InputError(
                    f"row {row} has more cells than the header has names ({named}); name every "
                    "column, and put numbers with commas in quotes (see --decimal and --header)"
                )


def _may_have_short_rows(file: _Text, frame: pd.DataFrame, start: int, separator: str) -> bool:
    """Counting the separators is quicker than splitting the rows, unless quotes may hide some."""
    if not frame.iloc[:, -1].hasnans:
        return False
    _rewind(file, start, separator)
    chunks = iter(lambda: file.read(2**20), "")
    count = sum(np.nan if '"' in chunk else chunk.count(separator) for chunk in chunks)
    return separator == SPACES or count != len(frame) * (frame.shape[1] - 1)


def _blank_rows(file: _Text, frame: pd.DataFrame, start: int, separator: str) -> list[int]:
    """The blank lines, which pandas pads like short rows. In a single column they are samples."""
    absent = frame.isna().to_numpy()
    filled = np.flatnonzero(~absent.all(axis=0))
    if not absent[:, filled[-1:]].any() or frame.shape[1] == 1:
        return []
    _rewind(file, start, separator)
    lengths = np.fromiter(map(len, _split(file, separator)), int, count=len(frame))
    blank = (lengths <= 1) & absent.all(axis=1)
    short = frame.index[(lengths <= filled[-1]) & ~blank]
    if len(short) and separator == SPACES:
        raise InputError(f"row {short[0]} lacks a cell; write NaN where a sample is missing")
    if len(short):
        warn(f"{len(short)} short row(s), from row {short[0]}: their last cells count as missing")
    return list(frame.index[blank])
