"""Spikes: up to three samples that leave a channel's course, which then goes on as before."""

import numpy as np

from jaxsid.diagnose.coincidence import caused
from jaxsid.diagnose.predictor import Predictor
from jaxsid.diagnose.responses import is_ignored
from jaxsid.diagnose.series import Indices, Log, Mask, Series, Values, covering, stretches

_WIDEST, _TAIL, _AROUND, _FEWEST_SAMPLES, _ROUNDS = 3, 3, 15, 30, 4
# A spike is this many usual misses from its prediction, and this part of the output's spread.
_MISSES, _LOCAL_MISSES, _VISIBLE = 7.0, 5.0, 0.15
# An input's distances from its central 80% of readings, in widths of those.
_TAIL_BEGINS, _LEAP = 0.75, 2.0
# An output with more than this share of them is spiky by nature.
_MOST_SPIKES, _CROWD = 0.08, 8


def input_spikes(log: Log, index: int) -> Indices:
    """The rows at which an input leaps out of its range, and the outputs surely do not respond."""
    series = log.series(index)
    if len(series) < _FEWEST_SAMPLES:
        return series.rows[:0]
    low, high = np.quantile(series.values, [0.1, 0.9])
    beyond = np.abs(series.values - np.clip(series.values, low, high)) / (high - low or np.inf)
    rows, hidden = series.rows[beyond > _LEAP], np.zeros(log.table.shape, bool)
    hidden[index, rows] = True
    heavy_tailed = np.mean((beyond > _TAIL_BEGINS) & (beyond <= _LEAP)) > 0.01
    first, end = stretches(beyond > _LEAP, series.opens)
    if heavy_tailed or not len(rows) or (end - first).max() > _WIDEST:
        return rows[:0]
    ignored = is_ignored(log.without(hidden), index, log.table[index], hidden[index], strict=True)
    return rows if ignored else rows[:0]


def output_spikes(log: Log, modelled: Log, output: int) -> Indices:
    """The rows of an output's spikes. `modelled` is the log without the inputs' far values."""
    series = log.series(output)
    y = series.values
    if len(y) < _FEWEST_SAMPLES:
        return series.rows[:0]
    course = _running_median(series)
    excursion = np.abs(y - course)
    visible = excursion > _VISIBLE * course.std()
    # At a record's ends, a slope or a transient looks like a spike.
    inner = np.minimum(np.arange(len(y)) - series.first, series.last - np.arange(len(y))) >= _WIDEST
    visible &= inner | (excursion > np.ptp(course))
    # A brief visit to a limit or a cut-off, where the output also stays for longer, is no spike.
    first, end = series.runs
    visible &= ~np.isin(y, np.intersect1d(y[first[end - first > _WIDEST]], [y.min(), 0, y.max()]))
    # The grossest are set aside from the start, or they would bend the predictor.
    suspects = visible & (excursion > 3 * series.usual_step(0.75))
    if not visible.any():
        return series.rows[:0]
    gross, values = suspects, np.where(suspects, course, y)
    predictor, samples = Predictor(modelled, series, values), np.flatnonzero(visible)
    for _ in range(_ROUNDS):
        predicted, usual = predictor.one_step(values, series.lively & ~suspects, samples)
        miss = (y[samples] - predicted) * np.sign(y - course)[samples]
        odd = miss > np.maximum(_clear_of_the_tail(miss, _MISSES * usual), excursion[samples] / 2)
        before, suspects = suspects, covering(samples[odd], samples[odd] + 1, len(y))
        if not odd.any():
            return series.rows[:0]
        values = y.copy()
        values[suspects] = np.where(series.opens[suspects], course[suspects], predicted[odd])
        if (suspects == before).all():
            break
    spikes = covering(*_isolated(modelled, predictor, values, suspects), len(y))
    if spikes.any():
        # The responses that the predictor did foresee show the delay for those that it did not.
        first, end = stretches(gross | suspects, series.opens)
        explained = caused(log, series, np.array([first, series.following(end)])).any(axis=0)
        spikes &= ~covering(first[explained], end[explained], len(y))
    return series.rows[spikes & (spikes.mean() <= _MOST_SPIKES)]


def _clear_of_the_tail(misses: Values, least: float) -> float:
    """A threshold of `least` or more, with far fewer misses just under it than over it."""
    if np.sum((misses > least / 2) & (misses <= least)) <= max(np.sum(misses > least), _CROWD):
        return least
    while 2 * np.sum((misses > least / 2) & (misses <= least)) > np.sum(misses > least) > 0:
        least *= 1.5
    return least


def _isolated(
    log: Log, predictor: Predictor, values: Values, suspects: Mask
) -> tuple[Indices, Indices]:
    """The suspect stretches without which their surroundings are as foretold."""
    series = predictor.series
    first, end = stretches(suspects, series.opens)
    before = series.neighbours(first, np.arange(-_AROUND, 0))
    after = series.neighbours(end - 1, np.arange(1, _AROUND + 1))
    samples = np.union1d(np.append(before, after), np.flatnonzero(suspects))
    predicted, usual = predictor.one_step(values, series.lively & ~suspects, samples)
    misses = np.zeros(len(values))
    misses[samples] = np.abs(series.values[samples] - predicted)
    size = np.maximum.reduceat(misses * suspects, first)
    # Behind a gap, the predictor knows no more than how far the output usually steps.
    blind = _behind_a_gap(log, predictor, first)
    usual = np.where(blind, max(usual, series.usual_step(0.9) / 1.645), usual)
    # A rough passage has other large misses, and a real upset leaves a tail or rings.
    nearby = (
        np.maximum(*(np.quantile(misses[side], 0.8, axis=1) for side in (before, after))) / 1.28
    )
    misses[suspects] = 0
    returns = misses[after[:, :_TAIL]].max(axis=1) < np.maximum(4 * usual, size / 4)
    returns &= (np.abs(series.steps[after[:, 0]]) > size / 3) | series.closes[end - 1]
    returns &= end - first <= _WIDEST
    kept = returns & (size > np.maximum(_MISSES * usual, _LOCAL_MISSES * nearby))
    return first[kept], end[kept]


def _behind_a_gap(log: Log, predictor: Predictor, samples: Indices) -> Mask:
    rows = predictor.series.rows
    gaps = np.diff(rows, prepend=rows[0])
    blind = gaps[np.maximum([samples, samples - 1], 0)].max(axis=0) > 1.5 * np.median(gaps)
    for index, delay in predictor.delays.items():
        felt = np.clip(rows[samples, None] - delay + np.arange(-_TAIL, 2), 0, len(log.start) - 1)
        blind |= np.isnan(log.table[index, felt]).any(axis=1)
    return blind


def _running_median(series: Series) -> Values:
    offsets, chunk = np.arange(-_WIDEST, _WIDEST + 1), 2**16
    parts = np.split(np.arange(len(series)), np.arange(chunk, len(series), chunk))
    windows = (series.values[series.neighbours(part, offsets)] for part in parts)
    return np.concatenate([np.sort(each, axis=1)[:, _WIDEST] for each in windows])
