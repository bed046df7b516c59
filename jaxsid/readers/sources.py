"""Each kind of file or data frame, as tables."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxsid.core.errors import InputError, require
from jaxsid.readers import labview, matlab, packed
from jaxsid.readers.delimited import ENCODING_ADVICE, read_delimited
from jaxsid.readers.table import Hints, Table
from jaxsid.readers.variables import columns_of, frame_columns
from jaxsid.readers.workbooks import read_workbook


def from_file(path: Path, hints: Hints) -> list[Table]:
    """The extension picks the reader. Any that is not known means text."""
    try:
        match path.suffix.lower():
            case ".xlsx" | ".xlsm" | ".xls":
                return [read_workbook(path, hints)]
            case ".parquet" | ".pq":
                require("pyarrow", "parquet")
                facts = require("pyarrow.parquet", "parquet").read_metadata(path)
                packed.check(path, 8 * facts.num_rows * facts.num_columns)
                return [from_frame(pd.read_parquet(path), hints.decimal)]
            case ".mat":
                return [Table(columns_of(matlab.variables(path)), decimal=hints.decimal)]
            case ".npz":
                packed.check_zip(path)
                with open(path, "rb") as file:
                    return [Table(columns_of(np.load(file, allow_pickle=False)))]
            case ".tdms":
                return [labview.read_tdms(path)]
            case ".ods" | ".zip" | ".npy" | ".h5" | ".json":
                raise InputError("save it as CSV, .xlsx, .parquet, .mat or .npz to have it read")
            case _ if labview.has_header(path):
                return labview.read_lvm(path, hints)
            case _:
                return [read_delimited(path, hints)]
    except (InputError, MemoryError, Warning):
        raise
    except UnicodeError as error:
        raise InputError(
            f"it is not {hints.encoding or 'UTF-8'} text; {ENCODING_ADVICE}"
        ) from error
    except Exception as error:  # the readers share no narrower class for a damaged file
        reason = getattr(error, "strerror", None) or str(error).strip()[:200]
        raise InputError(f"cannot read it: {reason}") from error


def from_frame(frame: Any, decimal: str | None) -> Table:
    """A pandas or Polars frame or series."""
    frame = frame.to_frame() if hasattr(frame, "to_frame") else frame
    if hasattr(frame, "get_columns"):
        frame = pd.DataFrame({series.name: series.to_numpy() for series in frame.get_columns()})
    if not isinstance(frame, pd.DataFrame):
        raise InputError(
            f"read takes a path or a data frame, not {type(frame).__name__}; "
            "arrays go to Data(u=..., y=...)"
        )
    return Table(frame_columns(frame), not isinstance(frame.columns, pd.RangeIndex), decimal)
