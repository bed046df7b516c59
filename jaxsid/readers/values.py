"""A column's cells as numbers: decimal marks, switches and status words."""

import re

import numpy as np
import pandas as pd

from jaxsid.core.errors import InputError, listing
from jaxsid.readers import tokens
from jaxsid.readers.table import Column, Table, is_text, mostly, refuse, texts, warn

_NUMERIC = re.compile(rf"{tokens.NUMBER.pattern}|=.+")
_PLAIN = r"-?[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?"
_STATE = re.compile("|".join(tokens.STATES), re.IGNORECASE)


def holds_numbers(column: Column) -> bool:
    return mostly(column, _NUMERIC) if is_text(column) else column.values.dtype.kind in "biuf"


def holds_states(column: Column) -> bool:
    """Whether it is a switch in words, such as ON and OFF."""
    return is_text(column) and mostly(column, _STATE)


def samples_of(column: Column, table: Table) -> np.ndarray:
    """A signal's numbers, with a note of the samples that a status or a quality takes away."""
    if column.bad is not None and column.bad.any():
        rows = column.values.index[column.bad]
        warn(
            f"{column.name!r} has bad quality in {len(rows)} row(s), from row {rows[0]}; "
            "they count as missing (see --no-quality)"
        )
        column = Column(column.name, column.values.mask(column.bad))
    samples = numbers(column, table)
    if is_text(column) and len(words := texts(column.values.loc[np.isnan(samples)])):
        found = listing(list(words.unique()), most=4)
        warn(
            f"{column.name!r} holds {found} in {len(words)} row(s), "
            f"from row {words.index[0]}; they count as missing"
        )
    return samples


def numbers(column: Column, table: Table) -> np.ndarray:
    """The column as float64, with NaN for missing samples."""
    values = column.values
    if column.problem:
        raise InputError(f"{column.name!r} {column.problem}")
    if values.dtype.kind in "cmM":
        raise InputError(f"column {column.name!r} holds {values.dtype}, not real numbers")
    if values.dtype.kind not in "biuf":
        values = _parsed(column, table)
    result = values.to_numpy(dtype=float, na_value=np.nan)
    if (infinite := np.isinf(result)).any():
        advice = "is infinite; empty the cell if the sample is missing"
        refuse(column, pd.Series(infinite, values.index), advice)
    return result


def _parsed(column: Column, table: Table) -> pd.Series:
    """The slow way, for a column in which the reader met something other than plain numbers."""
    values = column.values
    is_arrow = getattr(values.dtype, "storage", None) == "pyarrow"
    if is_arrow:
        plain = values.str.fullmatch(_PLAIN, na=False).astype(bool)
    else:
        values = values.astype(object)
        plain = pd.Series(pd.to_numeric(values, errors="coerce")).notna()
    text = texts(values.loc[~plain])
    if (table.decimal or table.usual_decimal) != "." or any(map(_is_number, text.unique())):
        # Some numbers are spelled otherwise, so a point in the rest need not be a decimal mark.
        plain = values.map(lambda cell: isinstance(cell, int | float | np.number)).astype(bool)
        text = texts(values.loc[~plain])
    # NumPy and Arrow round correctly; pandas.to_numeric does not always.
    result = values.where(plain).astype("float64[pyarrow]" if is_arrow else float).astype(float)
    spelled = text.isin(list(filter(_is_number, text.unique())))
    digits, words = text.loc[spelled], text.loc[~spelled]
    result.loc[digits.index] = _spelled_numbers(column, digits, table)
    result.loc[words.index] = _words(column, words, result.dropna())
    return result


def _is_number(cell: str) -> bool:
    return bool(tokens.NUMBER.fullmatch(cell))


def _spelled_numbers(column: Column, text: pd.Series, table: Table) -> np.ndarray:
    codes, distinct = pd.factorize(text)
    # In a file with decimal commas, the point of 1.000 after 999 is no decimal mark.
    evident = "," if table.usual_decimal == "," and tokens.mixes_sizes(distinct) else None
    try:
        mark = table.decimal or evident or tokens.decimal_mark(distinct, table.usual_decimal) or "."
    except InputError as error:
        raise InputError(f"column {column.name!r}: {error}") from error
    groups = tokens.GROUP_MARKS + ".,".replace(mark, "")
    plain = str.maketrans({"−": "-", "d": "e", "D": "e", mark: "."} | dict.fromkeys(groups))
    whole = rf"[0-9]*|[1-9][0-9]{{0,2}}(?:[{groups}][0-9]{{3}})+"
    valid = re.compile(rf"(?i)[-+−]?(?:(?:{whole})(?:[{mark}][0-9]*)?(?:[de].+)?|inf.*)")
    wrong = text.isin([cell for cell in distinct if not valid.fullmatch(cell)])
    refuse(column, wrong, f"is not a number with the decimal mark {mark!r} (see --decimal)")
    return np.array([float(cell.translate(plain)) for cell in distinct])[codes]


def _words(column: Column, text: pd.Series, others: pd.Series) -> np.ndarray:
    """States as 0 and 1, and statuses as NaN. `others` are the numbers in the same column."""
    meanings, is_switch = {}, others.isin([0, 1]).all()
    for word, count in text.value_counts().items():
        word = str(word)
        if word.lower() in tokens.STATES:
            meanings |= {word: tokens.STATES[word.lower()]} if is_switch else {}
        # A word that recurs among numbers is a logger's status, where a single one may be a slip.
        elif tokens.is_status(word) or (
            count > 2
            and len(others) > len(text)
            and not re.search(r"\d|^=", word)
            and tokens.split_unit(word)[0] != tokens.split_unit(column.name)[0]
        ):
            meanings[word] = np.nan
    stray = text.loc[~text.isin(list(meanings))]
    formula = "is a formula with no saved value; open the file in a spreadsheet and save it"
    refuse(column, stray.str.startswith("="), formula)
    refuse(column, stray.notna(), "is not a number; correct it, or empty the cell if it is missing")
    return text.map(meanings).to_numpy(dtype=float)
