"""From each output's estimate to the model."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxsid.cells.process import Process
from jaxsid.diagnose.feedback import excitation
from jaxsid.fit.linear_models import assembled
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.records.gaps import interpolated
from jaxsid.records.lags import Lags
from jaxsid.solvers.estimate import Estimate, Key, Values
from jaxsid.solvers.process.forms import (
    NAMES,
    Form,
    Paths,
    path_values,
    sampled,
    sources,
    with_path,
)
from jaxsid.solvers.standard_errors import Uncertainty, uncertainty, uncertainty_after_choice

_LEAVES = ("gain", "log_lag", "log_ratio", "zero", "dead_time")
# Other records may be livelier than those that the model was fitted to.
_LEAST_SPREAD = 1e-3


def process_of(
    data: Data, scaling: Scaling, found: Sequence[Estimate], errors: bool = True
) -> Model:
    """The model, with its covariance if `errors` are wanted."""
    estimates = [_with_absent_paths(estimate) for estimate in found]
    inputs = range(len(data.inputs))
    table = np.array([[path_values(e.values, j) for j in inputs] for e in estimates])
    whole = np.floor(table[..., -1]).astype(int)
    taps = [sorted({*(column + 1).tolist(), *(column + 2).tolist()}) for column in whole.T]
    firsts = np.cumsum([0, *map(len, taps)])
    integrates = np.array([[("rate", j) in e.values for j in inputs] for e in estimates])
    fitted = [
        [
            [(name, j) in e.free for name in ("rate" if own[j] else "gain", *_LEAVES[1:])]
            for j in inputs
        ]
        for e, own in zip(found, integrates, strict=True)
    ]
    cell = Process(
        *np.moveaxis(table, -1, 0).copy(),
        bias=np.array([_bias(e.values) for e in estimates]),
        integrates=integrates,
        fitted=np.array(fitted),
        tap=np.array([[firsts[j] + taps[j].index(row[j] + 1) for j in inputs] for row in whole]),
        whole_delay=whole.astype(float),
        spread=np.array([[_spread(e, j) for j in inputs] for e in found]),
        integrating=tuple(np.flatnonzero(integrates.any(axis=1)).tolist()),
    )

    def cell_of(output: int, values: Values) -> Process:
        leaves = {name: getattr(cell, name).copy() for name in (*_LEAVES, "bias")}
        own = *np.transpose([path_values(values, j) for j in inputs]), _bias(values)
        for leaf, row in zip(leaves.values(), own, strict=True):
            leaf[output] = row
        return replace(cell, **leaves)

    spreads = None
    if errors:
        # A controller that holds an output still makes its input seem to do nothing.
        idle = set(inputs).difference(*(sources(each.values) for each in found))
        untold = [("gain", j) for j in idle if _under_feedback(data, j)]
        spreads = [_uncertainty(estimate, untold) for estimate in estimates]
    return assembled(data, scaling, Lags(u=taps), estimates, cell_of, spreads)


def _uncertainty(estimate: Estimate, untold: Sequence[Key]) -> Uncertainty:
    """The `untold` values are not identifiable, whatever their slopes say."""
    assert isinstance(estimate.meaning, Paths)
    chosen = any(len(rules.forms) > 1 for rules in estimate.meaning.rules)
    factor, blind = uncertainty_after_choice(estimate) if chosen else uncertainty(estimate, False)
    # Inputs that are copies of each other could swap their paths.
    allowed = [source for source, rules in enumerate(estimate.meaning.rules) if rules.forms]
    alike = abs(np.atleast_2d(np.corrcoef(estimate.series.moves[[*allowed, -1]]))) > 1 - 1e-12
    copies = [source for source, row in zip(allowed, alike, strict=False) if row.sum() > 1]
    untold = [*untold, *((name, source) for name in NAMES for source in copies)]
    hidden = np.eye(len(estimate.free))[[key in untold for key in estimate.free]]
    return Uncertainty(factor, np.vstack([blind, hidden]))


def _under_feedback(data: Data, source: int) -> bool:
    whole = interpolated(data)
    return not whole.missing and not excitation(whole, source).open_loop


def _with_absent_paths(estimate: Estimate) -> Estimate:
    """With a gain of 0 for each path that was not found, so that it too has a standard error.

    Such a path is taken to be as slow as the output's slowest or, if it has none, the records.
    """
    values, meaning = estimate.values, estimate.meaning
    assert isinstance(meaning, Paths)
    present = sources(values)
    absent = [j for j, rules in enumerate(meaning.rules) if rules.forms and j not in present]
    if not absent:
        return estimate
    lags = [path_values(values, j)[1] for j in present if ("gain", j) in values]
    log_lag = max(lags, default=math.log(meaning.span / 10))
    for source in absent:
        values = with_path(values, source, Form(1), 0.0, log_lag, 0.0, 0.0, 0.0)
    wider = estimate.at(values)
    wider.free = [*estimate.free, *(("gain", source) for source in absent)]
    return wider


def _bias(values: Values) -> float:
    return values["slope", 0] if ("slope", 0) in values else values["level", 0]


def _spread(estimate: Estimate, source: int) -> np.ndarray:
    """How far a path's two states usually are from rest."""
    series, values = estimate.series, estimate.values
    if ("log_lag", source) not in values:
        return np.zeros((2, 2))
    _, log_lag, log_ratio, _, _ = path_values(values, source)

    def response(form: Form, zero: float) -> np.ndarray:
        (path,) = sampled(with_path({}, source, form, 1, log_lag, log_ratio, zero, 0), source)
        return series.response(path)

    value, with_rate = response(Form(2), 0), response(Form(2, zero=True), math.exp(log_lag))
    rest = series.delayed(source, 1) + series.first_inputs[source]
    away = np.array([value - rest, with_rate - value])
    return away @ away.T / series.rows + _LEAST_SPREAD * np.array([[1, -1], [-1, 1]])
