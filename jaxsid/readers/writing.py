"""Columns of numbers as a CSV file."""

import gzip
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np

from jaxsid.core.atomic import StrPath, write_atomically
from jaxsid.core.errors import InputError
from jaxsid.readers.tokens import protect


def write_csv(path: StrPath, columns: Mapping[str, Any]) -> None:
    """Write one column per name, in full precision, with NaN as an empty cell.

    A name that a spreadsheet would run or convert gets a leading apostrophe, which `read` removes.
    A path that ends in `.gz` is compressed.
    """
    import pandas as pd

    if not hasattr(columns, "items"):
        raise InputError(f"the columns are a dictionary or a frame, not {type(columns).__name__}")
    columns = {name: np.asarray(values) for name, values in columns.items()}
    arrays = list(columns.values())
    if len({array.shape for array in arrays}) != 1 or arrays[0].ndim != 1:
        shapes = {name: array.shape for name, array in columns.items()}
        raise InputError(f"the columns must be vectors of one length, but are {shapes}")
    if any(array.dtype.kind not in "biuf" for array in arrays):
        raise InputError("the columns must hold real numbers")
    # float32 is widened, since its own shortest digits would read back as another float64.
    arrays = [array.astype(float) if array.dtype.kind == "f" else array for array in arrays]
    frame = pd.DataFrame(dict(enumerate(arrays)))
    with write_atomically(path) as target:
        compressed = str(path).lower().endswith(".gz")
        with gzip.GzipFile("", "wb", fileobj=target) if compressed else nullcontext(target) as file:
            file.write(f"{header_of(map(str, columns))}\n".encode())
            frame.to_csv(file, header=False, index=False, lineterminator="\n")


def header_of(names: Iterable[str]) -> str:
    """Quoted, a name stays one cell in a spreadsheet that splits at semicolons."""
    return ",".join('"' + protect(name).replace('"', '""') + '"' for name in names)
