"""Records as the prediction-error method takes them, and how it starts each."""

import math

import numpy as np

from jaxsid.core.errors import InputError
from jaxsid.model.scaling import Scaling
from jaxsid.records.data import Data, Record, interpolated
from jaxsid.solvers.estimate import Estimate
from jaxsid.solvers.filters import Series
from jaxsid.solvers.prediction_error import ITERATIONS, minimise

# A gap in the inputs of up to this many rows is bridged. A longer one ends the record.
_BRIDGED = 5
_FEWEST_SAMPLES = 10


def output_series(data: Data, scaling: Scaling) -> list[Series]:
    """Each output with the inputs, in scaled units."""
    pieces = []
    for (u, y), (bridged, _) in zip(data.records, interpolated(data).records, strict=True):
        complete = np.flatnonzero(~np.isnan(u).any(axis=1))
        for rows in np.split(complete, np.flatnonzero(np.diff(complete) > _BRIDGED + 1) + 1):
            if len(rows):
                span = slice(rows[0], rows[-1] + 1)
                pieces.append(Record(scaling.scale_u(bridged[span]), scaling.scale_y(y[span])))
    found = []
    for output, name in enumerate(data.outputs):
        counts = [int((~np.isnan(piece.y[:, output])).sum()) for piece in pieces]
        if sum(counts) < _FEWEST_SAMPLES:
            raise InputError(
                f"too few rows: {name!r} has {sum(counts)} measured samples with all inputs, "
                f"and {_FEWEST_SAMPLES} are needed"
            )
        found.append(Series([p for p, count in zip(pieces, counts, strict=True) if count], output))
    return found


def with_best_start(estimate: Estimate, delay: int, iterations: int = ITERATIONS) -> Estimate:
    """The better of starting each record at rest, and giving each its own initial state.

    Rest is believed until disproved: it is all that tells a step in the first rows from a
    transient. Inputs from before a record reach its first `delay` rows.
    """
    series = estimate.series
    # Half of the samples are kept, whatever the delay.
    delay = min(delay, int(np.median(series.age[series.measured])))

    def price(each: Estimate) -> float:
        """What chance could gain: 1 a state, with a variance of 2 a state and a row lost."""
        lost, moving = series.measured.sum() - each.samples, each.skipped is not None
        if moving and each.samples < 2 * (each.states + len(each.free)):
            return math.inf
        chance = 4 * math.sqrt(2 * (each.states + lost)) + math.log(each.samples)
        return each.states + moving * chance

    for skipped in (None, delay):
        if skipped == estimate.skipped:
            continue
        trial = Estimate(series, estimate.meaning, estimate.values, skipped)
        target = estimate.deviance + price(estimate) - price(trial)
        # Initial states that help do much of it before any other value has moved.
        if skipped is None or trial.deviance < max(target, (target + estimate.deviance) / 2):
            trial = minimise(trial, target=target, iterations=iterations)
            estimate = trial if trial.deviance < target else estimate
    return estimate
