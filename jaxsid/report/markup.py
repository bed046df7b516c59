"""The report's HTML. Each picture is small and stands alone, so that the page can reflow.

Names stand beside the pictures as text, where they wrap.
"""

import base64
import io
from collections.abc import Iterable
from html import escape

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxsid.core.tables import Table

# In inches: a picture across the page, and one that fills a phone or a third of the page.
WIDE, NARROW = 9.0, 3.5
_LEFT, _RIGHT, _TOP, _BELOW_TICKS, _BELOW_LABEL = 0.78, 0.14, 0.16, 0.4, 0.18


def tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"


def group(kind: str, parts: Iterable[str]) -> str:
    return f'<div class="{kind}">{"".join(parts)}</div>'


def table_of(table: Table) -> str:
    return table._repr_html_()


def new_axes(figures: int, rows: int = 1) -> np.ndarray:
    """`(figures, rows)` axes, those of one figure above each other."""
    columns = [Figure().subplots(rows, sharex=True, squeeze=False)[:, 0] for _ in range(figures)]
    return np.array(columns).reshape(figures, rows)


def picture(axes: Axes, caption: str, height: float = 1.5, wide: bool = False) -> str:
    """The figure that `axes` is the lowest of. A `wide` one has a narrow form for phones."""
    image = f'<img alt="{escape(caption)}" src="{_svg(axes, WIDE if wide else NARROW, height)}">'
    if wide:
        narrow = _svg(axes, NARROW, height)
        source = f'<source media="screen and (max-width: 600px)" srcset="{narrow}">'
        image = f"<picture>{source}{image}</picture>"
    return f"<figure>{tag('figcaption', caption)}{image}</figure>"


def _svg(axes: Axes, width: float, height: float) -> str:
    figure, below = axes.figure, _BELOW_TICKS + _BELOW_LABEL * bool(axes.get_xlabel())
    assert isinstance(figure, Figure)
    for each in figure.axes:
        each.set_title("", loc="left")
        each.tick_params(labelsize=9)
        each.yaxis.get_offset_text().set_fontsize(9)
        if legend := each.get_legend():
            legend.remove()
    # Fixed margins line the pictures up, and take half the time of a layout engine.
    height += below + _TOP
    figure.set_size_inches(width, height)
    margins = _LEFT / width, below / height, 1 - _RIGHT / width, 1 - _TOP / height
    figure.subplots_adjust(*margins, hspace=0.12)
    svg = io.BytesIO()
    # Text stays text, in any script, and a fixed salt makes the same page each time.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "jaxsid"}):
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
