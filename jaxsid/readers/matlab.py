"""MAT-files as nested variables. SciPy reads plain ones, and mat-io objects and version 7.3."""

import struct
import warnings
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxsid.core import limits
from jaxsid.core.errors import InputError, require
from jaxsid.readers import packed
from jaxsid.readers.variables import Unreadable, frame_columns

_HEADER, _COMPRESSED = 128, 15
_CELLS = "is a table of cells; save its columns as vectors, or use writecell"
_ADVICE = {
    "iddata": "u = z.u; y = z.y; Ts = z.Ts; save run.mat u y Ts, for each experiment",
    "timeseries": "t = ts.Time; y = ts.Data; save run.mat t y",
    "table": "writetable(T, 'run.csv')",
    "timetable": "writetimetable(T, 'run.csv')",
}


def variables(path: Path) -> dict[str, Any]:
    """The variables by name, or the fields of a structure or table that is the only one."""
    with warnings.catch_warnings(action="ignore"):  # of formats and zones, which we do not need
        found = _loaded(path)
    found = {name: _plain(v) for name, v in found.items() if not name.startswith("__")}
    only = next(iter(found.values())) if len(found) == 1 else None
    return only if isinstance(only, dict) else found


def _loaded(path: Path) -> dict[str, Any]:
    from scipy.io import loadmat, matlab

    with open(path, "rb") as file:
        version = matlab.matfile_version(file)[0]
        if version == 2:
            return _with_matio(path, is_hdf=True)
        if version == 1:
            packed.check(path, _unpacked_size(file))
        file.seek(0)
        found = loadmat(file)
    if "__function_workspace__" not in found:
        return found
    try:
        return _with_matio(path, is_hdf=False)
    except InputError as missing:
        # Its plain variables may be all that is needed. SciPy files every object under "None".
        objects = [v for v in found.values() if isinstance(v, matlab.MatlabOpaque)]
        if any(_class_of(value) in ("datetime", "duration") for value in objects):
            raise
        plain = {k: v for k, v in found.items() if not isinstance(v, matlab.MatlabOpaque)}
        unread = Unreadable(f"is a MATLAB object; {missing}")
        if len(plain) == sum(name.startswith("__") for name in plain):
            raise
        return plain | {_text(value.flat[0][0]): unread for value in objects}


def _with_matio(path: Path, is_hdf: bool) -> dict[str, Any]:
    # Importing mat-io sets this option for the whole program; the context puts the user's back.
    with pd.option_context("future.infer_string", True):
        matio = require("matio", "matlab")
    if is_hdf:
        sizes = []
        with require("h5py", "matlab").File(path) as file:
            file.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
        packed.check(path, sum(sizes))
    return matio.load_from_mat(path)


def _unpacked_size(file: Any) -> int:
    """The sum of the sizes that the variables state, each in its first eight bytes."""
    file.seek(_HEADER - 2)
    form, size = "<II" if file.read(2) == b"IM" else ">II", 0
    while len(tag := file.read(8)) == 8:
        kind, length = struct.unpack(form, tag)
        end = file.tell() + length
        if kind == _COMPRESSED:
            length = struct.unpack(form, zlib.decompressobj().decompress(file.read(4096), 8))[1]
        size += length
        file.seek(end)
    return size


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(np.squeeze(value))


def _class_of(value: Any) -> str:
    from scipy.io import matlab

    if isinstance(value, matlab.MatlabOpaque):
        return _text(value.flat[0][2])
    return getattr(value, "classname", None) or ""


def _plain(value: Any) -> Any:
    """Structures and tables as dicts, and cells of text or numbers as arrays."""
    from scipy import sparse

    if isinstance(value, Unreadable):
        return value
    if isinstance(value, pd.DataFrame):
        return {column.name: column.values for column in frame_columns(value)}
    if sparse.issparse(value):
        if value.shape[0] * value.shape[1] > limits.LIMITS["bytes unpacked"] // 8:
            return Unreadable(f"is a sparse array of shape {value.shape}; save it as a full one")
        return value.toarray()
    if kind := _class_of(value):
        return _object(kind, value)
    if isinstance(value, dict):
        return Unreadable("is a MATLAB object that cannot be read; save it as CSV or as arrays")
    array = np.asarray(value)
    if array.dtype.names:
        structures = [_fields(item) for item in array.flat]
        numbered = {str(number): fields for number, fields in enumerate(structures, 1)}
        return structures[0] if len(structures) == 1 else numbered
    if array.dtype.kind != "O":
        return array
    cells = [_plain(cell) for cell in array.flat]
    if all(isinstance(cell, np.ndarray) and cell.size <= 1 for cell in cells):
        items = pd.Series([cell.item() if cell.size else None for cell in cells])
        return items if max(array.shape, default=1) == array.size else Unreadable(_CELLS)
    return cells[0] if len(cells) == 1 else {str(n): cell for n, cell in enumerate(cells, 1)}


def _fields(structure: Any) -> dict[str, Any]:
    return {name: _plain(structure[name]) for name in structure.dtype.names}


def _properties(value: Any) -> dict[str, Any]:
    """An object's properties. A name such as `Data_` stands for the one that MATLAB shows."""
    stored = getattr(value, "properties", None)
    if not isinstance(stored, dict):
        names = getattr(getattr(value, "dtype", None), "names", None) or ()
        stored = {name: value.flat[0][name] for name in names if value.size == 1}
    return stored | {name[:-1]: field for name, field in stored.items() if name.endswith("_")}


def _arrays(properties: dict[str, Any], **names: str) -> dict[str, np.ndarray]:
    """Those of the named properties that are arrays and not empty, under new names."""
    found = {new: _plain(properties[name]) for new, name in names.items() if name in properties}
    arrays = {n: np.asarray(v) for n, v in found.items() if isinstance(v, np.ndarray | pd.Series)}
    return {name: array for name, array in arrays.items() if array.size}


def _object(kind: str, value: Any) -> Any:
    """The signals of an iddata or a timeseries, if its properties are laid out as we know them."""
    stored = _properties(value)
    if kind == "iddata" and "freq" not in str(stored.get("Domain")).lower():
        fields = _arrays(stored, u="InputData", y="OutputData", Ts="Ts", t="SamplingInstants")
        if "y" in fields:
            return fields
    if kind == "timeseries":
        fields = _arrays(stored, y="Data", t="Time")
        even = _arrays(_properties(stored.get("TimeInfo")), start="Start", step="Increment")
        if set(fields) == {"y"} and len(even) == 2:
            fields["t"] = even["start"] + even["step"] * np.arange(max(fields["y"].shape))
        if len(fields) == 2:
            return fields
    advice = _ADVICE.get(kind, "its numbers as plain arrays")
    return Unreadable(f"is a MATLAB {kind} that cannot be read; save it otherwise: {advice}")
