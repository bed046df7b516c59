"""One style for the papers' figures and tables, which are written to `figures/`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

FOLDER = Path(__file__).parents[1] / "figures"

# Dashes, markers and lightness tell the series apart without their colours.
OBSERVED: dict[str, Any] = {"color": "#b0b0b0", "linewidth": 3}
COLOURS, MARKERS = ("#000000", "#0072b2", "#d55e00"), "os^"
LINES: list[dict[str, Any]] = [
    {"color": colour, "linestyle": dashes, "linewidth": width}
    for colour, dashes, width in zip(COLOURS, ("-", "--", ":"), (1.2, 1.4, 1.9), strict=True)
]
_STYLE: Any = {"font.size": 9, "axes.grid": True, "grid.alpha": 0.25, "axes.axisbelow": True}


def panels(title: str, rows: int = 1, columns: int = 1, height: float = 2.6, **sharing: Any) -> Any:
    """A figure and its axes, as a flat array. `height` is a row's, in inches."""
    matplotlib.rcParams.update(_STYLE)
    figure = Figure(figsize=(8, 0.8 + height * rows), layout="constrained")
    figure.suptitle(title)
    return figure, np.ravel(figure.subplots(rows, columns, **sharing))


def save_figure(name: str, figure: Figure) -> None:
    """Write the figure, with the legend of its first axes below it."""
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(
        handles,
        labels,
        loc="outside lower center",
        ncols=4 if len("".join(labels)) < 90 else 2,
        frameon=False,
    )
    figure.savefig(_path(f"{name}.png"), dpi=100, metadata={"Software": None})


def save_table(
    name: str, caption: str, headings: Sequence[str], rows: Sequence[Sequence[Any]]
) -> None:
    """Write and print a Markdown table."""
    lines = [headings, ["---"] * len(headings), *rows]
    table = "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
    _path(f"{name}.md").write_text(f"{caption}\n\n{table}", encoding="utf-8")
    print(f"{caption}\n\n{table}")


def number(value: float) -> str:
    """Three significant digits. Errors at the level of rounding differ between machines."""
    if not np.isfinite(value):
        return "diverges"
    if abs(value) < 1e-20:
        return "0"
    return f"{value:#.3g}".rstrip(".") if 1e-3 <= abs(value) < 1e3 else f"{value:.1e}"


def spread(values: Any) -> str:
    """The median and, of several values, the least and greatest."""
    middle, low, high = (number(of(values)) for of in (np.median, np.min, np.max))
    return middle if low == high else f"{middle} ({low} to {high})"


def _path(name: str) -> Path:
    FOLDER.mkdir(exist_ok=True)
    print(f"writing {FOLDER.name}/{name}")
    return FOLDER / name
