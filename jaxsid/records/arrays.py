"""The arrays, lists and frames that users give, as checked tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.core import Tracer
from jaxtyping import Float

from jaxsid.core import limits
from jaxsid.core.errors import InputError


def is_record_list(signal: Any) -> bool:
    """Whether `signal` is several records. A list of plain numbers is one record."""
    return isinstance(signal, list | tuple) and len(signal) > 0 and _is_array(signal[0])


def _is_array(value: Any) -> bool:
    return isinstance(value, list | tuple) or np.ndim(value) > 0


def as_records(signal: Any, name: str) -> list[Float[np.ndarray, "time channels"]]:
    """A signal as a list of float64 tables, one per record, copied from the caller's."""
    records = []
    for part in signal if is_record_list(signal) else [signal]:
        if isinstance(part, Tracer):
            records.append((part[:, None] if part.ndim == 1 else part).astype(float))
            continue
        table = _numbers(part, name)
        if np.ma.isMaskedArray(part):
            table[np.ma.getmaskarray(part)] = np.nan
        if table.ndim not in (1, 2):
            raise InputError(f"{name} must have shape (T,) or (T, channels), not {table.shape}")
        table = table[:, None] if table.ndim == 1 else table
        if np.isinf(table).any():
            row = np.argwhere(np.isinf(table))[0, 0]
            raise InputError(f"{name} is infinite at sample {row}; use NaN for a missing sample")
        records.append(table)
    return records


def _numbers(part: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(part)
        if array.dtype == object and hasattr(part, "iloc"):  # pandas has its own missing value
            array = np.where(part.isna(), np.nan, array)
        if array.dtype.kind not in "cmM":
            return np.array(array, dtype=float, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}") from error
    if array.dtype.kind == "c":
        raise InputError(f"{name} is complex; give its real and imaginary parts as channels")
    raise InputError(f"{name} must hold numbers, not {array.dtype}; times go in time=")


def check_shapes(us: Sequence[np.ndarray], ys: Sequence[np.ndarray]) -> None:
    if len(us) != len(ys):
        raise InputError(
            f"u has {len(us)} records and y has {len(ys)}; a list of lists is several records, "
            "so give one record of several channels as an array"
        )
    for index, (u, y) in enumerate(zip(us, ys, strict=True)):
        where = f" in record {index + 1}" if len(ys) > 1 else ""
        if len(u) != len(y):
            raise InputError(f"u has {len(u)} samples and y has {len(y)}{where}")
        if y.size == 0:
            raise InputError(f"y holds no samples{where}")
        if (u.shape[1], y.shape[1]) != (us[0].shape[1], ys[0].shape[1]):
            raise InputError(f"the number of channels{where} differs from that in record 1")
    limits.check("channels", us[0].shape[1] + ys[0].shape[1], "time must run down the rows")


def column_names(signal: Any) -> list[str] | None:
    """The column names that a data frame or a series brings along."""
    parts = signal if is_record_list(signal) else [signal]
    found = [list(getattr(part, "columns", [getattr(part, "name", None)])) for part in parts]
    named = [own for own in found if own and all(isinstance(each, str) and each for each in own)]
    if other := next((own for own in named if own != named[0]), None):
        raise InputError(f"the records' columns differ: {named[0]} in one and {other} in another")
    return named[0] if named else None
