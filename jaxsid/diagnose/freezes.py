"""Freezes: a sensor, or the whole logger, that repeats its last reading while the plant goes on."""

import numpy as np
from jaxtyping import Bool

from jaxsid.diagnose.coincidence import caused
from jaxsid.diagnose.predictor import Predictor, surprise
from jaxsid.diagnose.series import (
    LONGEST_DELAY,
    Indices,
    Log,
    Mask,
    Series,
    Values,
    covering,
    stretches,
    thinned,
)

_FEWEST_SAMPLES, _AROUND, _HABIT = 30, 30, 5
_MISSES, _RANDOM_SIGNS = 6.0, 0.2
# A course that the inputs foretell counts from so many RMS misses, and this part of the spread.
_FREE_MISSES, _VISIBLE = 3.0, 0.2


def frozen_output(log: Log, output: int) -> Indices:
    """The rows of overlong runs that a working sensor could not have given.

    Its noise would have shown, or it catches up with a jump, or the inputs would have moved it.
    """
    series = log.series(output)
    first, end = _doubtful_runs(series)
    if not len(first):
        return series.rows[:0]
    y, held, after = series.values, series.values[first], series.following(end)
    around = series.neighbours(first, np.arange(-_AROUND, 0))
    samples = np.unique(np.concatenate([first, after, around.ravel()]))
    predictor, predicted = Predictor(log, series, y), y.copy()
    predicted[samples], usual = predictor.one_step(y, series.lively, samples)
    misses, leap = (y - predicted)[around], np.abs(y[after] - held)
    # Misses that change sign at random are noise, and not what a linear predictor cannot follow.
    noisy = (misses[:, 1:] * misses[:, :-1] < 0).mean(axis=1) > _RANDOM_SIGNS
    noisy &= np.median(np.abs(misses), axis=1) > max(2 * series.resolution, 1e-6 * y.std())
    abrupt = _stops_abruptly(series, first, usual) & _within_limits(series, first)
    steps = np.abs(series.steps[series.lively & (series.steps != 0)])
    unheard_of = (leap > 2 * steps.max(initial=0)) & (len(steps) > 2 * _AROUND)
    release = predictor.one_step(y, np.ones(len(y), bool), after, thinned(after, 100))[0]
    catches_up = surprise(y[after], held, release) > np.maximum(_MISSES * usual, leap / 2)
    catches_up &= abrupt | unheard_of
    catches_up[catches_up] = ~caused(log, series, after[None, catches_up])[0]
    noisy &= ~_mirrors_a_hold(log, series.rows[first], series.rows[end - 1])
    frozen = (abrupt & noisy) | catches_up | _should_have_moved(predictor, first, end)
    # A channel that mostly sets off from where it stood, as through backlash, stands by nature.
    if np.sum(~frozen) >= _HABIT:
        frozen &= end - first > _HABIT * np.median(end - first)
    frozen &= catches_up | (end - first > 2 * _longest_other(series, first[frozen]))
    # The first of the equal readings is good, unless the sensor jumped to it.
    good = series.opens[first] | (surprise(held, y[first - 1], predicted[first]) < _MISSES * usual)
    return series.rows[covering((first + good)[frozen], end[frozen], len(y))]


def _doubtful_runs(series: Series) -> tuple[Indices, Indices]:
    """The overlong runs, but for a start from rest and a level where the channel often stays."""
    if len(series) < _FEWEST_SAMPLES:
        return series.rows[:0], series.rows[:0]
    first, end = series.overlong
    which = np.unique(series.values[first], return_inverse=True)[1]
    doubtful = end - first > 0.7 * np.bincount(which, end - first)[which]
    doubtful &= ~series.opens[first] | (_within_limits(series, first) & (series.values[first] != 0))
    return first[doubtful], end[doubtful]


def _within_limits(series: Series, samples: Indices) -> Mask:
    held = series.values[samples]
    return (held > series.values.min()) & (held < series.values.max())


def _stops_abruptly(series: Series, first: Indices, usual: float) -> Mask:
    """A plant that settles, or a sensor too coarse to see it move, ends on ever smaller steps."""
    steps = series.steps[series.neighbours(first, np.arange(-3, 1))]
    earlier, later = steps[:, :-1], steps[:, 1:]
    slowing = ((earlier * later > 0) & (np.abs(later) < 0.7 * np.abs(earlier))).all(axis=1)
    sizeable = np.abs(steps[:, -2:]).max(axis=1) > max(2.5 * series.resolution, usual / 20)
    return sizeable & ~slowing & ~series.opens[first]


def _mirrors_a_hold(log: Log, top: Indices, last: Indices) -> Mask:
    """A plant without lag or noise rests for just as long as its input did, a dead time earlier."""
    found = np.zeros(len(top), bool)
    for own in (log.series(index) for index in log.inputs):
        first, end = own.overlong if len(own) >= _FEWEST_SAMPLES else (own.rows[:0], own.rows[:0])
        if len(first):
            hold = np.maximum(np.searchsorted(own.rows[first], top) - 1, 0)
            delay = top - own.rows[first[hold]]
            found |= (
                (delay > 0) & (delay <= LONGEST_DELAY) & (last - own.rows[end[hold] - 1] == delay)
            )
    return found


def _longest_other(series: Series, accused: Indices) -> int:
    """The longest run that the sensor makes by itself, away from its limits and records' starts."""
    first, end = series.runs
    own = _within_limits(series, first) & ~series.opens[first] & ~np.isin(first, accused)
    return int((end - first)[own].max(initial=1))


def _should_have_moved(predictor: Predictor, first: Indices, end: Indices) -> Mask:
    series = predictor.series
    inside = np.flatnonzero(covering(first, end, len(series)))
    course, miss = predictor.free_run(series.values, series.lively, inside)
    # At a limit, only a course that leads away from it counts.
    course = course.clip(series.values.min(), series.values.max())
    least = max(_FREE_MISSES * miss, _VISIBLE * series.values.std(), 2 * series.resolution)
    # What sticks, as in backlash, sets off from where it stood. A frozen sensor catches up.
    lengths, after = end - first, series.following(end)
    due = course[lengths.cumsum() - 1] - course[_offsets(lengths)]
    telling = (np.abs(due) > least) & (after == end)
    if 2 * np.sum(series.steps[after[telling]] / due[telling] < 1 / 3) > telling.sum():
        return np.zeros(len(first), bool)
    # Learnt without the runs, the model has never seen the plant wait out its dead time.
    believed = predictor.free_run(series.values, np.ones(len(series), bool), inside)[0]
    return np.minimum(_spreads(course, end - first), 2 * _spreads(believed, end - first)) > least


def frozen_input(log: Log, index: int) -> Indices:
    """The rows of overlong holds during which an output moves as only that input could make it."""
    series = log.series(index)
    first, end = _doubtful_runs(series)
    # An input that is switched off, not yet on, or at the limit of a range is really there.
    switching = not _within_limits(series, series.runs[0]).any() if len(first) else True
    moved = (series.values[first] != 0) & ~series.opens[first]
    moved &= switching or _within_limits(series, first)
    first, end = first[moved], end[moved]
    frozen = np.zeros(len(first), bool)
    for output in log.outputs if len(first) else ():
        frozen |= _moves_unbidden(log, output, index, series.rows[first], series.rows[end - 1])
    return series.rows[covering(first[frozen] + 1, end[frozen], len(series))]


def _moves_unbidden(log: Log, output: int, index: int, top: Indices, last: Indices) -> Mask:
    series, found = log.series(output), np.zeros(len(top), bool)
    if len(series) < _FEWEST_SAMPLES:
        return found
    y, predictor = series.values, Predictor(log, series, series.values)
    first, end = np.searchsorted(series.rows, [top, last + 1])
    seen = end - first >= 9
    if index not in predictor.inputs or not seen.any():
        return found
    first, end = first[seen], end[seen]
    inside = np.flatnonzero(covering(first, end, len(y)))
    # What the input really did goes on showing for a while.
    lingers = np.minimum(end + np.minimum(end - first, 100) // 2, len(y))
    trusted = series.lively & ~covering(first, lingers, len(y))
    course, miss = predictor.free_run(y, trusted, inside)
    thirds = np.diff((end - first)[:, None] * np.arange(4) // 3).ravel()
    strays = _spreads(y[inside] - course, thirds).reshape(-1, 3).min(axis=1)
    # An upset or a drift makes an output stray too, but not all along and with surprises.
    predicted, usual = predictor.one_step(y, trusted, inside)
    surprises = np.add.reduceat(np.abs(y[inside] - predicted) > 2.5 * usual, _offsets(end - first))
    found[seen] = (strays > max(_FREE_MISSES * miss, _VISIBLE * y.std())) & (
        surprises > 0.1 * (end - first)
    )
    return found


def stalled(
    log: Log, frozen: Bool[np.ndarray, "channels time"]
) -> Bool[np.ndarray, "channels time"]:
    """The samples that a stalled logger repeated: freezes of an output in which nothing changes."""
    found = np.zeros(log.table.shape, bool)
    channels = [log.series(each) for each in range(len(log.table))] if frozen.any() else []
    for output in np.flatnonzero(frozen.any(axis=1)):
        own = channels[output]
        first, end = stretches(frozen[output, own.rows], own.opens)
        top, last = own.rows[first], own.rows[end - 1]
        resumes = np.append(own.rows, len(log.start))[end]
        still, lost = zip(*(_holds(each, top, last, resumes) for each in channels), strict=True)
        lost = np.array(lost)
        lost[len(log.inputs) :] = True
        lost &= np.all(still, axis=0) & (lost.sum(axis=0) > 1)
        for row, marks in zip(found, lost, strict=True):
            row |= covering(top[marks], last[marks] + 1, len(row))
    return found & ~np.isnan(log.table)


def _holds(series: Series, top: Indices, last: Indices, resumes: Indices) -> tuple[Mask, Mask]:
    """Whether a channel holds from each `top` to `last`, and whether it may have moved unseen."""
    if not len(series):
        return np.ones(len(top), bool), np.zeros(len(top), bool)
    first, end = series.runs
    run = np.maximum(np.searchsorted(series.rows[first], top - 1, side="right") - 1, 0)
    changes_at, lengths = np.append(series.rows, np.inf)[end[run]], end - first
    # One that comes out as it went in was really held, unless it has few levels and never waits.
    _, which, visits = np.unique(series.values[first], return_inverse=True, return_counts=True)
    returned = (visits[which[run]] > 2) & (lengths[run] > 2 * np.quantile(lengths, 0.95))
    return changes_at > last, (changes_at <= resumes) | returned


def _offsets(lengths: Indices) -> Indices:
    return lengths.cumsum() - lengths


def _spreads(values: Values, lengths: Indices) -> Values:
    """The standard deviation of each of the consecutive parts."""
    means = np.add.reduceat(values, _offsets(lengths)) / lengths
    squares = (values - np.repeat(means, lengths)) ** 2
    return np.sqrt(np.add.reduceat(squares, _offsets(lengths)) / lengths)
