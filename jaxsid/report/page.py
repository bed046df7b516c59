"""One self-contained HTML page about a model, for a reader who has no Python."""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import replace
from html import escape
from importlib.resources import files
from typing import Any

import numpy as np
from matplotlib.ticker import LogLocator

from jaxsid import plot
from jaxsid.analysis.equations import equation
from jaxsid.analysis.parameters import parameters
from jaxsid.analysis.words import counted, in_words, listed
from jaxsid.core.atomic import StrPath, check_writable, write_atomically
from jaxsid.core.errors import DataWarning, DivergenceWarning, InputError
from jaxsid.core.parallel import one_blas_thread
from jaxsid.core.tables import Table
from jaxsid.model.base import AbstractModel
from jaxsid.model.covariance import has_covariance
from jaxsid.model.pareto import ParetoSet
from jaxsid.model.rollout import Horizon, horizon_name
from jaxsid.plot.axes import FAULT, GUIDE, MODEL, WARNING, label
from jaxsid.records.data import Data
from jaxsid.report import responses
from jaxsid.report.gains import LEVEL
from jaxsid.report.markup import group, new_axes, picture, table_of, tag
from jaxsid.report.review import Review
from jaxsid.report.verdict import Verdict, judge
from jaxsid.report.wording import number

_MOST_TESTS, _MOST_STRIPS, _MOST_CLOSE_UPS, _CLOSE_UP_ROWS = 6, 24, 4, 300
_SIGNS = {"good": "✓", "fair": "!", "poor": "✗", "note": "·"}
_HEAD = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">"""


def write_report(
    model: Any,
    data: Data,
    path: StrPath,
    horizon: Horizon | None = None,
    warmup: int | None = None,
    *,
    repair: bool = True,
    direct: bool | None = None,
) -> Verdict:
    """Write the verdict on a model or a Pareto set's best, and the evidence for it, to `path`.

    It is judged at `horizon`: by default a set's own, else free run. Without inputs, one step
    takes the place of that free run. `repair` and `direct` are as in `diagnose`. The verdict is
    also returned, with its `grade` ("good", "fair" or "poor"), `headline` and `checks`.
    """
    check_writable(path)
    with warnings.catch_warnings(), one_blas_thread():
        # The page tells of divergence and extrapolation, and the browser supplies the glyphs.
        warnings.simplefilter("ignore", DivergenceWarning)
        warnings.simplefilter("ignore", DataWarning)
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        review = Review.of(model, data, horizon, warmup, repair=repair, direct=direct)
        verdict, model = judge(review), review.model
        title, style = f"Model of {listed(model.outputs, 6)}", files("jaxsid.report") / "style.css"
        parts = [
            *(_HEAD, tag("title", title), f"<style>{style.read_text()}</style></head><body>"),
            *(tag("h1", title), tag("p", _introduction(review))),
            *_verdict(verdict),
            *_fit(review),
            *(responses.sections(review) if model.inputs else ()),
            *_diagnosis(review),
            *_errors(review),
            *(_front(review.front) if review.front else ()),
            *_description(model),
            "</body></html>\n",
        ]
    with write_atomically(path) as file:
        file.write("\n".join(parts).encode())
    return verdict


def _introduction(review: Review) -> str:
    data = review.data
    rows = f"{counted(len(data), 'sample')} in {counted(len(data.records), 'record')}"
    return f"This is {in_words(review.model)}. It is judged here on {rows}."


def _verdict(verdict: Verdict) -> Iterator[str]:
    yield f'<section class="verdict {verdict.grade}">{tag("h2", verdict.headline)}<dl>'
    for topic, grade, text, _ in verdict.checks:
        yield f'<dt class="{grade}"><span>{_SIGNS[grade]}</span>{topic}</dt>{tag("dd", text)}'
    yield "</dl></section>"


def _fit(review: Review) -> Iterator[str]:
    data, judged = review.given, review.scores[0]
    yield tag("h2", "Fit")
    yield _scores(review)
    yield from _strips(review, data)
    rows = judged.warmup + _CLOSE_UP_ROWS
    if _is_crowded(review.data) and len(data.inputs + data.outputs) <= _MOST_CLOSE_UPS:
        opening = data[:rows]
        times = opening.times and opening.times[:1]
        first = opening.with_records(opening.records[:1], times=times)
        first.starts = opening.starts and opening.starts._replace(times=opening.starts.times[:1])
        # The opening rows may hold nothing to predict, and then there is no close-up.
        with contextlib.suppress(InputError):
            yield tag("h3", f"The first {len(first)} samples") + "".join(_strips(review, first))


def _is_crowded(data: Data) -> bool:
    """Whether an output turns so often that a picture of all of it is a blur."""
    y = np.vstack([record.y for record in data.records])
    apart = len(y) // 200
    if len(y) <= 3 * _CLOSE_UP_ROWS:
        return False
    changes = np.nansum((y[apart:] - y[:-apart]) ** 2, axis=0)
    return bool((changes > 0.5 * np.nansum((y - np.nanmean(y, axis=0)) ** 2, axis=0)).any())


def _scores(review: Review) -> str:
    model, judged, rival = review.model, review.scores[0], review.rival
    columns = {"fit %": judged.fit.round(1), "error": judged.rmse}
    columns |= {"linear model": rival.rmse} if rival else {}
    columns |= {"noise floor": review.floor}
    columns |= {horizon_name(other.horizon): other.rmse for other in review.scores[1:]}
    rows = [
        (model.channels.label(name), *(number(v) if np.isfinite(v) else "—" for v in values))
        for name, *values in zip(model.outputs, *columns.values(), strict=True)
    ]
    note = (
        f"The error is the RMSE in {judged.caption}, in the output's unit. The columns after it "
        "are errors too. A fit of 100% is perfect, and 0% is no better than the mean."
    )
    return table_of(Table(("output", *columns), rows)) + tag("p", note)


def _strips(review: Review, data: Data) -> Iterator[str]:
    model, judged = review.model, review.scores[0]
    inputs = len(model.outputs + model.inputs) <= _MOST_STRIPS
    names = model.outputs + model.inputs * inputs
    faults = [
        replace(fault, end=min(fault.end, len(data.records[fault.record].y)))
        for fault in (review.diagnosis.faults if review.diagnosis else ())
        if fault.record < len(data.records) and fault.first < len(data.records[fault.record].y)
    ]
    panels = new_axes(len(names))[:, 0]
    plot.fit(model, data, judged.horizon, judged.warmup, LEVEL, panels, inputs, faults)
    drawn = {name for axes in panels for name in axes.get_legend_handles_labels()[1]}
    key = {
        "measured": ("━", GUIDE),
        horizon_name(judged.horizon): ("━", MODEL),
        f"{100 * LEVEL:g}% interval": ("▇", f"{MODEL}44"),
        "outside training range": ("|", WARNING),
        "bad sample": ("×", FAULT),
    }
    yield group(
        "key",
        (
            f'<span><span style="color: {colour}">{sign}</span> {escape(name)}</span> '
            for name, (sign, colour) in key.items()
            if name in drawn
        ),
    )
    strips = []
    for name, axes in list(zip(names, panels, strict=True))[:_MOST_STRIPS]:
        label(axes, axes.get_xlabel())
        kind, height = ("Output", 1.5) if name in model.outputs else ("Input", 0.7)
        strips.append(picture(axes, f"{kind}: {model.channels.label(name)}", height, wide=True))
    yield group("strips", strips)


def _diagnosis(review: Review) -> Iterator[str]:
    if review.diagnosis:
        yield tag("h2", "What the records show")
        rows = review.diagnosis.table().rows
        yield f"<dl>{''.join(tag('dt', t.capitalize()) + tag('dd', text) for t, text in rows)}</dl>"


def _errors(review: Review) -> Iterator[str]:
    model = review.model
    yield tag("h2", "Errors")
    yield tag("p", "The RMSE as the model must look further ahead. Free run is dashed.")
    panels = new_axes(len(model.outputs))[:, 0]
    plot.horizons(model, review.sample, warmup=review.scores[0].warmup, ax=panels)
    tiles = []
    for name, axes in list(zip(model.outputs, panels, strict=True))[:_MOST_STRIPS]:
        label(axes, "samples ahead")
        tiles.append(picture(axes, model.channels.label(name), 1.2))
    yield group("tiles", tiles)
    if not (residuals := review.residuals):
        return
    tests = sorted(residuals.tests, key=lambda t: -abs(t.values[t.worst]) / t.limit[t.worst])
    failed, shown = sum(not test.passed for test in tests), tuple(tests[:_MOST_TESTS])
    yield tag(
        "p",
        "A residual e is a one-step error, and u is an input. If the model has caught all that "
        "can be predicted, e correlates with nothing, and the bars stay between the dashed lines. "
        "Bars at negative lags show feedback in the experiment, and do not count. "
        f"Of {len(tests)} tests, {failed or 'none'} fail{'s' * (failed < 2)}. The worst come first"
        + f", and {len(shown)} are drawn" * (len(shown) < len(tests))
        + ".",
    )
    panels = plot.residuals(replace(residuals, tests=shown), ax=new_axes(len(shown))[:, 0])
    captions = [
        f"{_SIGNS['good' if test.passed else 'poor']} {test.name}: "
        + " and ".join(filter(None, (test.output, test.input)))
        for test in shown
    ]
    yield group("tiles", (picture(*own, 1.2) for own in zip(panels, captions, strict=True)))


def _front(front: ParetoSet) -> Iterator[str]:
    yield tag("h2", "Size against accuracy")
    yield tag("p", "The models that the search kept. This page is about the best, which is ringed.")
    axes = plot.pareto(front, ax=new_axes(1)[0, 0])
    label(axes, axes.get_xlabel())
    if axes.get_xscale() == "log":
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    yield group("tiles", [picture(axes, "Held-out error")])
    yield table_of(replace(front.abridged(), caption=""))


def _description(model: AbstractModel) -> Iterator[str]:
    yield tag("h2", "The model")
    summary = model.summary()
    # A process model's standard errors stand above, as intervals.
    yield table_of(replace(summary, rows=[row for row in summary.rows if row[0]]))
    if model.family in ("ode", "transfer") and has_covariance(model):
        yield table_of(parameters(model).table())
    # Only ARX and polynomial models have an equation short enough to read.
    with contextlib.suppress(InputError):
        yield tag("pre", equation(model))
