"""One self-contained HTML page about a model, for a reader who has no Python."""

import base64
import contextlib
import io
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from html import escape
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from jaxsid import plot
from jaxsid.analysis.equations import equation
from jaxsid.analysis.linearisation import linearise
from jaxsid.analysis.spectra.estimate import frequency_estimate
from jaxsid.analysis.verdict import LEVEL, Verdict, judge
from jaxsid.core.atomic import StrPath, check_writable, write_atomically
from jaxsid.core.errors import DataWarning, DivergenceWarning, InputError
from jaxsid.model.base import AbstractModel
from jaxsid.model.ensemble import as_model
from jaxsid.model.pareto import ParetoSet
from jaxsid.model.rollout import Horizon, check_horizon
from jaxsid.plot.axes import figure_size
from jaxsid.plot.judgement import residual_grid
from jaxsid.records.data import Data, with_channels

_MOST_PANELS, _MOST_PROPAGATED = 18, 60
_CLOSE_UP_ROWS, _ESTIMATE_ROWS = 400, 8192
_HEAD = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff;
       max-width: 56rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }
h1 { font-size: 1.5rem; } h2 { font-size: 1.2rem; margin-top: 2rem; }
.verdict { border-left: .4rem solid; padding: .1rem 1.2rem; }
.verdict h2 { margin-top: 1rem; }
.good { border-color: #1a7f37; background: #eefaf0; }
.fair { border-color: #bf8700; background: #fff8e1; }
.poor { border-color: #cf222e; background: #fff0f0; }
img { width: 100%; } div { overflow-x: auto; }
table { border-collapse: collapse; margin: 1rem 0; font-size: .9rem; }
caption { text-align: left; color: #555; }
th, td { text-align: left; padding: .2rem 1rem .2rem 0; border-bottom: 1px solid #ddd; }
pre { white-space: pre-wrap; background: #f5f5f5; padding: 1rem; }
</style>"""


def write_report(
    model: Any, data: Data, path: StrPath, horizon: Horizon | None = None, warmup: int | None = None
) -> None:
    """Write the verdict on a model or a Pareto set's best, and the evidence for it, to `path`.

    It is judged at `horizon`: by default a set's own, else free run. Without inputs, one step
    takes the place of that free run.
    """
    check_writable(path)
    front, model = model, as_model(model)
    data = with_channels(data, model.channels)
    if horizon is None:
        horizon = front.horizon if isinstance(front, ParetoSet) else "free"
        if horizon == "free" and not model.inputs:
            horizon = 1
    with warnings.catch_warnings():
        # The page tells of divergence and extrapolation, and the browser supplies the glyphs.
        warnings.simplefilter("ignore", DivergenceWarning)
        warnings.simplefilter("ignore", DataWarning)
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        verdict = judge(model, data, check_horizon(horizon), warmup)
        title = f"Model of {', '.join(model.outputs)}"
        parts = [
            *(_HEAD, _tag("title", title), "</head><body>", _tag("h1", title)),
            *_verdict(verdict),
            *(_front(front) if isinstance(front, ParetoSet) else ()),
            *_fit(model, data, verdict),
            *_residuals(verdict),
            *(_behaviour(model, data) if model.inputs else ()),
            *_description(model),
            "</body></html>\n",
        ]
    with write_atomically(path) as file:
        file.write("\n".join(parts).encode())


def _verdict(verdict: Verdict) -> Iterator[str]:
    yield f'<section class="verdict {verdict.grade}">{_tag("h2", verdict.headline)}<ul>'
    yield from (_tag("li", finding) for finding in verdict.findings)
    yield "</ul></section>"


def _front(front: ParetoSet) -> Iterator[str]:
    yield _tag("h2", "Size against accuracy")
    yield _tag("p", "The models that the search kept. The rest of this page is about the best.")
    yield _picture(partial(plot.pareto, front), "Held-out error against size")
    yield front._repr_html_()


def _fit(model: AbstractModel, data: Data, verdict: Verdict) -> Iterator[str]:
    judged, outputs = verdict.scores[0], len(model.outputs)
    draw = partial(plot.fit, model, horizon=judged.horizon, warmup=judged.warmup, level=LEVEL)
    count = len(data.records)
    yield _tag("h2", "Fit")
    yield _tag(
        "p",
        f"On {len(data):,} samples in {count} record{'s' * (count > 1)}. A fit of 100% is perfect, "
        "and 0% is no better than the mean. RMSE is the typical error, in the output's own unit.",
    )
    yield _picture(partial(draw, data), "Measured and predicted outputs", outputs)
    rows = judged.warmup + _CLOSE_UP_ROWS
    if len(data) > 4 * rows:
        # The opening rows may hold nothing to predict, and then there is no close-up.
        with contextlib.suppress(InputError):
            opening = data.with_records(data.records[:1])[:rows]
            close_up = _picture(partial(draw, opening), "The opening samples", outputs)
            yield _tag("p", f"The first {len(opening)} samples, close up:") + close_up
    yield from (result._repr_html_() for result in verdict.scores)
    yield _tag("p", "How the error grows when the model must look further ahead:")
    draw = partial(plot.horizons, model, data, warmup=judged.warmup)
    yield _picture(draw, "Error against horizon", outputs)


def _residuals(verdict: Verdict) -> Iterator[str]:
    if verdict.residuals is None:
        return
    tests = verdict.residuals.tests
    yield _tag("h2", "Residuals")
    yield _tag(
        "p",
        "A residual is a one-step error. If the model has caught all that can be predicted, its "
        "residuals correlate with nothing, and the bars stay between the dashed lines. Bars at "
        "negative lags show feedback in the experiment and do not count against the model.",
    )
    if len(tests) > _MOST_PANELS:
        yield _tag("p", f"{_MOST_PANELS} of the {len(tests)} tests are drawn, failures first.")
        tests = tuple(sorted(tests, key=lambda test: test.passed)[:_MOST_PANELS])
    draw = partial(plot.residuals, replace(verdict.residuals, tests=tests))
    yield _picture(draw, "Residual correlations", *residual_grid(len(tests)))
    yield verdict.residuals._repr_html_()


def _behaviour(model: AbstractModel, data: Data) -> Iterator[str]:
    outputs, inputs = len(model.outputs), len(model.inputs)
    yield _tag("h2", "Behaviour near rest")
    try:
        linear = linearise(model)
    except InputError:
        yield _tag("p", "No point of rest was found at the middle of the training ranges.")
        return
    yield linear._repr_html_()
    if outputs * inputs <= _MOST_PANELS and inputs <= 4:
        # An interval linearises the model again for each of its parameters.
        level = LEVEL if model.parameter_count <= _MOST_PROPAGATED else None
        yield _tag(
            "p",
            "The response to small changes about that point, scaled to a step of 1. "
            f"Any shading is the model's {LEVEL:.0%} interval.",
        )
        yield _picture(partial(plot.step, linear, level=level), "Step responses", outputs, inputs)
        draw = partial(plot.frequency, linear, level=level)
        # The records may be too short to show a response by themselves.
        with contextlib.suppress(InputError):
            draw = partial(
                draw, estimate=frequency_estimate(data[: _ESTIMATE_ROWS // len(data.records)])
            )
            yield _tag(
                "p",
                "The response to sines. The dots are what the records show with no model, where "
                "they show anything. For a nonlinear plant they are an average over the records.",
            )
        yield _picture(draw, "Frequency responses", 2 * outputs, inputs)
        yield _tag("p", "Where the model comes to rest, with any other inputs at mid-range:")
        for name in model.inputs:
            yield _picture(partial(plot.static_curve, model, name), "Static curve", outputs)


def _description(model: AbstractModel) -> Iterator[str]:
    yield _tag("h2", "The model")
    yield model._repr_html_()
    # Only ARX and polynomial models have an equation short enough to read.
    with contextlib.suppress(InputError):
        yield _tag("pre", equation(model))


def _picture(draw: Callable[..., Any], description: str, rows: int = 1, columns: int = 1) -> str:
    figure = Figure(figure_size(rows, columns), layout="constrained")
    draw(ax=figure.subplots(rows, columns))
    svg = io.BytesIO()
    # Text stays text, in any script, and a fixed salt makes the same page each time.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "jaxsid"}):
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    source = base64.b64encode(svg.getvalue()).decode()
    return f'<img alt="{description}" src="data:image/svg+xml;base64,{source}">'


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"
