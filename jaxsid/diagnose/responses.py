"""Whether some samples of an input were real, which only the outputs can tell."""

from collections.abc import Iterator

import numpy as np

from jaxsid.diagnose.predictor import FIT_ROWS, Fit, Predictor, Windows
from jaxsid.diagnose.series import Indices, Log, Mask, Values, thinned

_FEWEST_SAMPLES, _MOST_EVENTS, _ONSET = 9, 20, 30
# Samples are false if the outputs surely show less than this part of the response to them.
_FAINT, _SURE = 0.15, 5.0


def is_ignored(log: Log, index: int, readings: Values, marked: Mask, strict: bool) -> bool | None:
    """Whether the outputs go on as if an input never had the marked readings. None if unsure.

    They are missing from `log`. If `strict`, a response as of a saturated actuator clears them.
    """
    course = log.filled(index)
    excess = np.where(marked, readings - course, 0)
    events, size = _onsets(marked), np.abs(excess[marked]).mean()
    found = []
    for share, error in _shares(log, index, excess, events, strict):
        if share > max(0.5, 3 * error):
            return False
        found.append((share, error))
    shares, errors = np.reshape(found, (-1, 2)).T
    error = np.sum(errors**-2.0) ** -0.5 if np.isfinite(errors).any() else np.inf
    if _SURE * error > 1:
        return None
    # What the input really did is only guessed, and the outputs answer to the difference.
    gap = min(marked.sum() // len(events), len(course) // 2)
    unknown = 2 * np.abs(course[gap:] - course[:-gap]).mean() / np.sqrt(len(events))
    faint = min(_FAINT, 0.5 * course.std() / size) if strict else _FAINT
    share = np.average(shares, weights=errors**-2.0)
    return bool(-0.5 < share < max(min(faint + unknown / size, 0.4), min(3 * error, _FAINT)))


def _shares(
    log: Log, index: int, excess: Values, events: Indices, strict: bool
) -> Iterator[tuple[float, float]]:
    """For each output that follows the input: the part shown of the response due, and its error."""
    size = np.abs(excess).max()
    if not size:
        return
    for predictor, samples, past, target in _regressions(log, excess / size, events):
        if index not in predictor.inputs:
            continue
        # A real excursion may well hide the input's delay, and then shows it itself.
        own, (strength, delay) = predictor.inputs[index], predictor.link(excess)
        if strength > _SURE * predictor.moves[predictor.series.rows].std():
            ages = np.union1d(predictor.windows(excess, delay, len(samples) // 12).ages, own.ages)
            own = predictor.inputs[index] = Windows(log.filled(index), log.start, ages)
        design = predictor.design(samples, past, [Windows(excess / size, log.start, own.ages)])
        count = len(own.ages) - 1
        earlier = [past, *predictor.inputs.values()]
        offset = sum(len(each.ages) - 1 for each in earlier[: earlier.index(own)])
        block, fit = slice(offset, offset + count), Fit.of(design, target)
        plain, literal = np.delete(design, block, axis=0), design[:-count].copy()
        literal[block] += size * design[-count:]
        due, shown = np.array([fit.weights[block], fit.weights[-count:] / size]) @ design[-count:]
        # What is lost by dropping the input, by believing the excess, and by dropping that.
        matters, spoils, acts = (
            _gain(Fit.of(each, target), fit, count, len(target))
            for each in (plain, literal, design[:-count])
        )
        real = 2 * acts > min(matters, 2 * spoils) or 4 * shown @ shown > due @ due
        if acts > 1 and real and strict:
            yield 1.0, 1 / _SURE
        elif matters > 1 and spoils > (1 if acts > 1 else 0.3):
            # What the other regressors could also account for is no evidence.
            alone = Fit.of(design[:-count], due).miss * np.sqrt(len(due))
            yield float(due @ shown / (due @ due)), fit.miss / alone / size if alone else np.inf


def is_answered(log: Log, marked: Mask) -> bool:
    """Whether any output responds to what happened in the marked rows, as in an impulse test."""
    signal = marked.astype(float)
    for predictor, samples, past, target in _regressions(log, signal, _onsets(marked)):
        pulses = predictor.windows(signal, predictor.link(signal)[1], len(samples) // 6)
        # Windows of a pulse in a record's first row would take it for a level.
        pulses.sums, pulses.level = np.append(0, marked.cumsum()), np.zeros(len(marked))
        design, count = predictor.design(samples, past, [pulses]), len(pulses.ages) - 1
        if _gain(Fit.of(design[:-count], target), Fit.of(design, target), count, len(target)) > 1:
            return True
    return False


def _regressions(
    log: Log, signal: Values, events: Indices
) -> Iterator[tuple[Predictor, Indices, Windows, Values]]:
    """For each output, samples to fit, among them those where `signal`'s events would show."""
    for output in log.outputs:
        series = log.series(output)
        usable = np.flatnonzero(~series.opens)
        if len(usable) < _FEWEST_SAMPLES:
            continue
        predictor = Predictor(log, series, series.values)
        samples = thinned(usable, FIT_ROWS)
        if len(samples) < len(usable):
            delays = [0, predictor.link(signal)[1], *predictor.delays.values()]
            onsets = np.searchsorted(
                series.rows, np.add.outer(thinned(events, _MOST_EVENTS), delays)
            )
            samples = np.union1d(
                samples, np.intersect1d(onsets[..., None] + np.arange(_ONSET), usable)
            )
        yield predictor, samples, predictor.past(series.values), series.values[samples]


def _onsets(marked: Mask) -> Indices:
    return np.flatnonzero(np.diff(marked, prepend=False) & marked)


def _gain(plain: Fit, full: Fit, added: int, rows: int) -> float:
    """An F statistic that is significant over 1: strict, as errors are seldom white or normal."""
    return (plain.miss**2 - full.miss**2) * rows / (1.5 * added + 20) / (full.miss**2 or 1e-300)
