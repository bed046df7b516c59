"""The report on each path: its gain, lags and dead time, and its responses."""

import contextlib
from collections.abc import Iterator
from itertools import product

import numpy as np

from jaxsid import plot
from jaxsid.analysis.equilibrium import is_linear
from jaxsid.analysis.linearisation import Linearisation
from jaxsid.analysis.spectra.estimate import frequency_estimate
from jaxsid.core.errors import InputError
from jaxsid.core.tables import Table
from jaxsid.model.covariance import deviations, standard_errors
from jaxsid.model.single import Model
from jaxsid.plot.axes import GUIDE, MODEL, label
from jaxsid.records.excerpts import at_most
from jaxsid.report.gains import LEVEL, Z_SCORE, Gain, paths_of
from jaxsid.report.markup import group, new_axes, picture, table_of, tag
from jaxsid.report.process_steps import draw_steps
from jaxsid.report.review import MOST_PATHS, Review
from jaxsid.report.wording import duration, number, per_time, quantity, time_unit, with_interval

_ESTIMATE_ROWS, _MOST_DOTS, _MOST_CURVES = 8192, 50, 18
# The frequency response's band costs this many times more than the response itself.
_MOST_BANDED = 60
_ORDER = "gain", "lag", "second lag", "time constant", "damping", "zero", "dead time"
_STANDING = {"confirmed": "✓ agrees", "undetermined": "! in doubt", "contradicted": "✗ wrong"}


def sections(review: Review) -> Iterator[str]:
    if process := review.process or review.witness:
        yield tag("h2", "Gains, lags and dead times")
        yield from _tables(review, process)
    yield tag("h2", "Responses")
    if not (linear := review.banded or review.linear):
        yield tag("p", "No point of rest was found at the middle of the training ranges.")
    elif linear.D.size > MOST_PATHS:
        yield table_of(linear.table())
    else:
        yield from _responses(review, linear)


def _tables(review: Review, process: Model) -> Iterator[str]:
    unit = time_unit(review.data)
    times = f"Times are in {unit}." if unit else "Times are in the unit of the records' clock."
    if process is review.model:
        yield tag("p", f"The model's own, with {LEVEL:.0%} intervals. {times}")
        yield table_of(_parameters(review, process))
    if review.gains:
        # A process model's gains already stand above.
        gains = [g for g in review.gains if process is not review.model or g.status != "confirmed"]
        rows = [_gain_row(review, gain) for gain in gains]
        caption = f"The model's gains, and what these records show, with {LEVEL:.0%} intervals"
        headings = "path", "check", "model", "records", "unit"
        if rows:
            yield table_of(Table(headings, rows, caption))
    if len(review.step_tests) > 1:
        yield table_of(_step_tests(review))
    if process is not review.model:
        yield tag(
            "p",
            "The model has no lags or dead times of its own to list. These are those of a linear "
            f"process model fitted to the records, with {LEVEL:.0%} intervals. {times}",
        )
        yield table_of(_parameters(review, process))


def _step_tests(review: Review) -> Table:
    rows = [
        (name, steps, quantity(size, review.model.channels, name, 2), duration(hold, review.data))
        for source, steps, size, hold in review.step_tests
        for name in [review.model.inputs[source]]
    ]
    caption = "Step tests that would settle the gains in doubt, one input at a time"
    return Table(("input", "steps", "up and down by", "each held for"), rows, caption)


def _gain_row(review: Review, gain: Gain) -> tuple[str, ...]:
    # An absent path holds rounding, far below what the records could show.
    modelled = 0.0 if abs(gain.modelled) < 1e-6 * gain.error < np.inf else gain.modelled
    return (
        *(_name(review, *gain[:2]), _STANDING[gain.status]),
        number(modelled).replace("inf", "integrates") + ", at rest" * gain.unsettled,
        with_interval(gain.shown, Z_SCORE * gain.error),
        _gain_unit(review, *gain[:2], gain.integrates),
    )


def _parameters(review: Review, process: Model) -> Table:
    paths = paths_of(process)

    def values(model: Model) -> np.ndarray:
        named = (own.named(paths[at].ratio > 0.25) for at, own in paths_of(model).items())
        return np.array([[each.get(name, 0.0) for name in _ORDER] for each in named])

    found, errors = values(process), standard_errors(*deviations(process, values, 0.0))
    listed = (found != 0) & (found[:, :1] != 0)
    listed[:, 0], listed[:, -1] = True, found[:, 0] != 0
    columns = np.flatnonzero(listed.any(axis=0))
    cells = np.where(listed, np.vectorize(with_interval)(found, Z_SCORE * errors), "")
    rows = [
        (_name(review, *at), *own[columns], _gain_unit(review, *at, path.integrates))
        for own, (at, path) in zip(cells, paths.items(), strict=True)
    ]
    headings = "path", *(_ORDER[k] for k in columns), "unit of gain" * any(r[-1] for r in rows)
    return Table(headings, rows)


def _name(review: Review, output: int, source: int) -> str:
    return f"{review.model.inputs[source]} → {review.model.outputs[output]}"


def _gain_unit(review: Review, output: int, source: int, integrates: bool) -> str:
    model = review.model
    y, u = (model.channels.units.get(n) for n in (model.outputs[output], model.inputs[source]))
    rate = f"a rate, per {per_time(review.data)}"
    return ", ".join([f"{y} per {u}"] * bool(y and u) + [rate] * integrates)


def _responses(review: Review, linear: Linearisation) -> Iterator[str]:
    (outputs, inputs), unit = linear.D.shape, time_unit(review.data)
    level, estimate = LEVEL if review.banded else None, None
    # The records may be too short to show a response by themselves.
    with contextlib.suppress(InputError):
        estimate = frequency_estimate(at_most(review.sample, _ESTIMATE_ROWS)).thinned(_MOST_DOTS)
    steps = new_axes(outputs * inputs).reshape(outputs, inputs)
    bodes = new_axes(outputs * inputs, 2).reshape(outputs, inputs, 2)
    if process := review.process:
        draw_steps(process, steps)
    else:
        plot.step(linear, ax=steps, level=level)
    of_sines = level if review.model.parameter_count <= _MOST_BANDED else None
    plot.frequency(linear, ax=bodes.swapaxes(1, 2), estimate=estimate, level=of_sines)
    borrowed = not (process or review.is_banded)
    shading = f"Shading is the {LEVEL:.0%} interval{' on these records' * borrowed}. "
    if not (level or process):
        shading = _shade_by_witness(review, steps)
    yield tag(
        "p",
        f"To a step of 1, and to sines, for small changes about {linear.operating_point}. {shading}"
        "Dots are what the records show with no model, to two standard errors; for a nonlinear "
        "plant they are an average." + " The model is not stable there." * _runs_away(linear),
    )
    cards = []
    for at in product(range(outputs), range(inputs)):
        if not steps[at].lines[0].get_ydata().any():
            continue
        label(steps[at], f"time [{unit}]" if unit else "time")
        label(bodes[at][0], y="gain [dB]")
        label(bodes[at][1], f"frequency [rad / {per_time(review.data)}]", "phase [°]")
        bodes[at][1].set_xticks([], minor=True)
        size = _gain_unit(review, *at, False)
        step = picture(steps[at], f"{_name(review, *at)}: step" + f" [{size}]" * bool(size))
        cards.append([step, picture(bodes[at][1], f"{_name(review, *at)}: sines", 1.9)])
    tiles = cards[0] if len(cards) == 1 else [group("path", card) for card in cards]
    yield group("tiles", tiles + _static_curves(review))
    if absent := outputs * inputs - len(cards):
        yield tag("p", f"Along {absent} of the {outputs * inputs} paths the model has no response.")


def _runs_away(linear: Linearisation) -> bool:
    return bool(abs(linear.poles).max(initial=0) > 1 + 1e-4)


def _shade_by_witness(review: Review, steps: np.ndarray) -> str:
    """A large model has no band, but the records have one for where it settles."""
    gains = [g for g in review.gains or () if not g.integrates and np.isfinite(g.error)]
    for gain in gains:
        half, axes = Z_SCORE * gain.error, steps[gain[:2]]
        axes.axhspan(gain.shown - half, gain.shown + half, 0.5, color=MODEL, alpha=0.2, lw=0)
        axes.axhline(gain.shown, 0.5, color=GUIDE, linewidth=0.8, linestyle="--")
    text = f"Shading is where the records say that a step ends, with {LEVEL:.0%} confidence. "
    return text * bool(gains)


def _static_curves(review: Review) -> list[str]:
    model = review.model
    if is_linear(model):
        return []
    tiles = []
    for name in model.inputs[: _MOST_CURVES // len(model.outputs)]:
        panels = plot.static_curve(model, name, ax=new_axes(len(model.outputs)))
        for output, axes in zip(model.outputs, panels.flat, strict=True):
            label(axes, model.channels.label(name))
            caption = f"{model.channels.label(output)} at rest"
            caption += ", other inputs at mid-range" * (len(model.inputs) > 1)
            caption += "; crosses are unstable" * (len(axes.lines) > 1)
            tiles.append(picture(axes, caption))
    return tiles
