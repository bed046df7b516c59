"""What the pictures share: their axes, colours and labels."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxsid.core.errors import InputError
from jaxsid.core.tables import printable_lines

MEASURED, MODEL, WARNING, GUIDE = "#444444", "#0072b2", "#d55e00", "#999999"
FAULT = "#a23b8c"
# Channel names are text, never mathematics.
_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def grid(ax: Any, rows: int, columns: int = 1, **sharing: Any) -> tuple[np.ndarray, Any]:
    """The caller's axes or new ones: as a `(rows, columns)` array, and in the form to return."""
    if ax is None:
        from matplotlib import pyplot

        inches = max(9, 2.8 * columns), max(3.2, 0.6 + 2.1 * rows)
        _, ax = pyplot.subplots(rows, columns, figsize=inches, layout="constrained", **sharing)
    if np.size(ax) != rows * columns:
        raise InputError(f"this picture needs {rows} by {columns} axes, but ax has {np.size(ax)}")
    return np.reshape(ax, (rows, columns)), ax


def label(axes: Axes, x: str = "", y: str = "", title: str = "") -> None:
    # A control character in a name would make an SVG that no browser draws.
    x, y, title = (printable_lines(text) for text in (x, y, title))
    axes.set_xlabel(x, **_LITERAL)
    axes.set_ylabel(y, **_LITERAL)
    axes.set_title(title, loc="left", fontsize="medium", **_LITERAL)
    axes.grid(alpha=0.25)


def legend_above(axes: Axes) -> None:
    """A legend in the title's line, where it hides no data."""
    place: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0}
    axes.legend(ncols=4, frameon=False, fontsize="small", columnspacing=1, **place)


def time_label(sample_time: float | None) -> str:
    return "time" if sample_time else "sample"
