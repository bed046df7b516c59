"""LabVIEW's measurement files: lvm_read reads the text form, and npTDMS the binary one."""

from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxsid.core.errors import InputError, require
from jaxsid.readers.table import Clock, Column, Hints, Table, numbered


def read_tdms(path: Path) -> Table:
    """A channel is `group.channel` if there are several groups."""
    groups = [g for g in require("nptdms", "tdms").TdmsFile.read(path).groups() if g.channels()]
    channels = [(group, channel) for group in groups for channel in group.channels()]
    stamps = [c.properties["wf_start_time"] for _, c in channels if "wf_start_time" in c.properties]
    columns = []
    for group, channel in channels:
        prefix, facts = f"{group.name}." if len(groups) > 1 else "", channel.properties
        start = facts.get("wf_start_offset", 0.0)
        if "wf_start_time" in facts:
            start += (facts["wf_start_time"] - stamps[0]) / np.timedelta64(1, "s")
        unit, step = str(facts.get("unit_string", "")), facts.get("wf_increment")
        name = prefix + channel.name
        columns.append(numbered(name, channel[:], unit=unit, group=prefix, step=step, start=start))
    return Table(columns)


def has_header(path: Path) -> bool:
    """LabVIEW can leave the header out, and the file is then ordinary text."""
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        return b"LabVIEW Measurement" in file.read(32)


def read_lvm(path: Path, hints: Hints) -> list[Table]:
    """Segments that follow each other in time are one table."""
    import lvm_read

    with open(path, encoding=hints.encoding or "utf-8-sig") as file:
        separator = "," if file.readline().rstrip("\n").endswith(",") else "\t"
        # Old files do not state their decimal mark. Between tabs, a comma can be nothing else.
        default = ["Decimal_Separator\t,\n"] if separator == "\t" else []
        try:
            contents = lvm_read.read_lines(chain(default, file), separator)
        except UnicodeError:
            raise
        except (ValueError, SyntaxError, LookupError) as error:
            raise InputError("its LabVIEW header is damaged, or has no samples below it") from error
    segments = [contents[i] for i in range(contents["Segments"]) if "data" in contents[i]]
    segments = [segment for segment in segments if len(segment["data"])]
    runs: list[list[list[Column]]] = []
    for segment in segments:
        columns = _channels(segment)
        if runs and not _follows(runs[-1][-1], columns):
            # With absolute time, each segment counts from its own stamp.
            delay = (_stamp(segment) - _stamp(segments[0])).total_seconds()
            columns = [_on(c, c.values, _times(c) + delay) for c in columns]
        if not runs or not _follows(runs[-1][-1], columns):
            runs.append([])
        runs[-1].append(columns)
    return [Table([_joined(parts) for parts in zip(*run, strict=True)]) for run in runs]


def _channels(segment: dict[str, Any]) -> list[Column]:
    """The channels, each timed by the X_Value to its left, or else by its X0 and Delta_X."""
    names, table = segment["Channel names"], segment["data"]
    # The rows of the header have a cell for each column but the first X_Value.
    skipped = int(names[0] == "X_Value")
    columns, times = [], None
    for place, name in enumerate(names):
        values = table[:, place] if place < table.shape[1] else np.full(len(table), np.nan)

        def fact(key: str, default: Any, place: int = place - skipped) -> Any:
            cells = segment.get(key, [])
            return cells[place] if place < len(cells) and pd.notna(cells[place]) else default

        if name == "X_Value":
            times = None if np.isnan(values).all() else values
            columns.append(None)
        elif name != "Comment" or place < len(names) - 1:
            counted = fact("X0", 0.0) + fact("Delta_X", 1.0) * np.arange(len(values))
            # X_Value has six decimals, which is too few for a fast rate.
            exact = times is None or np.allclose(times, counted, rtol=0, atol=1e-6)
            column = Column(name, pd.Series(), fact("Y_Unit_Label", "").strip())
            columns.append(_on(column, values, counted if exact else times))
    # Each X_Value keeps its place, so that positions are those in the file.
    columns = columns if skipped else [None, *columns]
    return [
        column
        or replace(columns[i + 1], name="X_Value", is_key=True, values=_x_values(columns[i + 1]))
        for i, column in enumerate(columns)
    ]


def _x_values(column: Column) -> pd.Series:
    return numbered("", _times(column)).values


def _on(column: Column, values: Any, times: Any) -> Column:
    time = numbered("X_Value", times)
    clock = Clock(time, time.values.index, np.asarray(times))
    return replace(column, values=numbered("", values).values, clock=clock)


def _times(column: Column) -> np.ndarray:
    return column.clock.times if column.clock else np.empty(0)


def _follows(before: list[Column], after: list[Column]) -> bool:
    same = [c.name for c in before] == [c.name for c in after]
    return same and _times(after[0])[0] > np.nanmax(_times(before[0]))


def _stamp(segment: dict[str, Any]) -> Any:
    date, time = (segment.get(key, [""])[0] for key in ("Date", "Time"))
    return pd.Timestamp(f"{date or '2000/01/01'} {time.replace(',', '.')[:18]}")


def _joined(parts: tuple[Column, ...]) -> Column:
    values = np.concatenate([part.values for part in parts])
    return _on(parts[0], values, np.concatenate([_times(part) for part in parts]))
