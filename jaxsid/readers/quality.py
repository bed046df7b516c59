"""Quality columns: which ones they are, which signal each speaks of, and the rows they mark."""

import re
from dataclasses import replace
from unicodedata import normalize

import numpy as np
import pandas as pd

from jaxsid.readers import clocks, tokens
from jaxsid.readers.table import Column, Table, is_text, mostly, without

_QUALITY = frozenset({"quality", "qual", "q", "qc", "opcquality", "good", "isgood", "questionable"})
_STATUS = frozenset({"status", "statuscode", "flag", "flags", "validity"})
_FILLERS = frozenset({"is", "opc", "data", "code", "tag", "row", "sample"})
_GOOD = re.compile(r"(?i)(good|ok|valid)([\W_].*)?|good(?-i:[A-Z])\w+")
_BAD = re.compile(r"(?i)(bad|uncertain|error|fault).*")
_VERDICT = re.compile(r"(?i)(good|bad|uncertain).*")
_OPC_GOOD, _OPC_UA_DOUBTFUL = 192, 2**30


def is_quality(column: Column) -> bool:
    return _bad_rows(column) is not None


def marked(signals: list[Column], table: Table) -> list[Column]:
    """The signals, with the rows that a quality column marks as bad."""
    found = {c: bad for c in without(table.columns, signals) if (bad := _bad_rows(c)) is not None}
    subjects = {column: _subjects(column, list(found), table) for column in found}

    def mark(signal: Column) -> Column:
        marks = [
            bad
            for column, bad in found.items()
            if len(bad) == len(signal.values) and not without([signal], subjects[column])
        ]
        if not marks:
            return signal
        return replace(signal, bad=np.any(marks, axis=0) & signal.values.notna().to_numpy())

    return [signal if signal.clock else mark(signal) for signal in signals]


def _subjects(quality: Column, qualities: list[Column], table: Table) -> list[Column]:
    """The column that it is named after, else its neighbour if there are several, else all."""
    columns = [column for column in table.columns if column.group == quality.group]
    others = without(columns, qualities)
    stem = tokens.words(quality.name) - _QUALITY - _STATUS - _FILLERS - tokens.words(quality.group)
    if not all(word.isdecimal() for word in stem):
        named = [column for column in others if stem <= tokens.words(column.name)]
        if exact := [c for c in named if tokens.words(tokens.split_unit(c.name)[0]) == stem]:
            return exact
        if named:
            return named
    places = [i for i, column in enumerate(columns) if column in qualities]
    if len(places) == 1:
        return others
    leads = places[0] == 0 or clocks.is_bookkeeping(columns[places[0] - 1], table)
    side = 1 if leads else -1
    place = columns.index(quality)
    while 0 <= place < len(columns) and columns[place] in qualities:
        place += side
    return columns[place : place + 1]


def _bad_rows(column: Column) -> np.ndarray | None:
    """Which rows a quality column marks as bad, or None if this is no such column."""
    words = tokens.words(column.name)
    is_named = bool(words & (_QUALITY | _STATUS))
    if not is_named and not (is_text(column) and mostly(column, _VERDICT)):
        return None
    codes, distinct = pd.factorize(column.values)
    if not 0 < len(distinct) <= 64:
        return None
    cells = [normalize("NFKC", str(cell)).strip() for cell in distinct]
    states = [tokens.STATES.get(cell.lower(), cell) for cell in cells]
    levels = np.asarray(pd.to_numeric(pd.Series(states), errors="coerce"), float)
    if not is_named and not any(map(_GOOD.fullmatch, cells)):
        return None  # a signal that was bad throughout
    if np.isnan(levels).any():
        bad = _bad_words(cells, strict=not words & _STATUS)
    else:
        bad = _bad_codes(levels, levels[np.bincount(codes[codes >= 0]).argmax()], words)
    # An empty cell has the code -1, and marks nothing.
    return None if bad is None else np.append(bad, False)[codes]


def _bad_words(cells: list[str], strict: bool) -> np.ndarray | None:
    """Under a heading such as `status`, other words are a plant's modes and alarms, not faults."""
    good = np.array([bool(_GOOD.fullmatch(cell)) or not cell for cell in cells])
    bad = np.array([bool(_BAD.fullmatch(cell)) or tokens.is_status(cell) for cell in cells])
    if not good.any():
        return bad if any(map(_VERDICT.fullmatch, cells)) else None
    return ~good if strict else bad


def _bad_codes(codes: np.ndarray, usual: float, words: frozenset[str]) -> np.ndarray | None:
    if (codes % 1).any() or (words & {"q"} and _OPC_GOOD not in codes):
        return None
    if _OPC_GOOD in codes and codes.min() >= 0 and codes.max() < 256:
        return codes < _OPC_GOOD
    if usual == 0 and np.abs(codes).max() >= _OPC_UA_DOUBTFUL:
        return np.abs(codes) >= _OPC_UA_DOUBTFUL
    if set(codes) <= {0, 1} and words & {"good", "isgood", "questionable"}:
        return codes == ("questionable" in words)
    # Historians disagree on whether 0 or 1 is good, but good is what they mostly log.
    if words & _QUALITY and usual in (0, 1, 100) and len(codes) <= 3:
        return codes != usual
    return None
