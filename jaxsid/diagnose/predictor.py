"""What an output should read, given its own past and the inputs. Bad samples are judged by it.

The regressors are means over windows that widen with age, and are narrow again around each input's
dead time. A few dozen of them cover fast and slow plants, drift and long delays alike.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsid.diagnose.series import (
    LONGEST_DELAY,
    Indices,
    Log,
    Mask,
    Series,
    Values,
    changes,
    thinned,
)

FIT_ROWS = 3000
_CHUNK, _CORRELATED_ROWS = 2048, 15_000
_MOST_INPUTS, _MOST_REGRESSORS, _SAMPLES_PER_REGRESSOR = 8, 120, 6
_OWN_AGES = np.array([1, 2, 3, 4, 5, 7, 11, 19, 35, 67])
# From fine to coarse, for ever fewer samples.
_LADDERS = (
    np.array([0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 512]),
    np.array([0, 1, 2, 3, 4, 8, 16, 32, 64, 128, 256, 512]),
    np.array([0, 1, 2, 4, 12, 36, 108, 324]),
    np.array([0, 2, 8, 32, 128]),
    np.array([0, 4, 32]),
)


class Windows:
    """A signal's means between successive `ages`. Before its record, it held its first value."""

    def __init__(self, signal: Values, first: Indices, ages: Indices) -> None:
        self.first, self.ages, self.level = first, ages, signal[first]
        self.sums = np.append(0.0, (signal - self.level).cumsum())

    def at(self, rows: Indices) -> Float[np.ndarray, "windows rows"]:
        sums = self.sums.take(np.maximum(rows + 1 - self.ages[:, None], self.first[rows]))
        return (sums[:-1] - sums[1:]) / np.diff(self.ages)[:, None] + self.level[rows]


class Fit(NamedTuple):
    """Least squares with an intercept. `miss` is the errors' RMS, allowing for the weights."""

    weights: np.ndarray
    intercept: float
    miss: float

    @classmethod
    def of(cls, design: Float[np.ndarray, "regressors rows"], target: Values) -> "Fit":
        centre, level = design.mean(axis=1), target.mean()
        design = design - centre[:, None]
        gram = design @ design.T
        sizes = np.sqrt(gram.diagonal())
        sizes[sizes <= 1e-10 * np.abs(centre) * len(target) ** 0.5] = np.inf
        gram = gram / sizes / sizes[:, None] + 1e-10 * np.eye(len(gram))
        weights = np.linalg.solve(gram, design @ (target - level) / sizes) / sizes
        errors = target - level - weights @ design
        freedom = max(len(target) - len(weights) - 1, 1)
        return cls(weights, level - weights @ centre, float(np.sqrt(errors @ errors / freedom)))

    def __call__(self, design: Float[np.ndarray, "regressors rows"]) -> Values:
        return self.weights @ design + self.intercept


class Predictor:
    """The regressors of one output, whose doubtful samples are already replaced in `values`."""

    def __init__(self, log: Log, series: Series, values: Values) -> None:
        self.series, self.start, self.opens = series, log.start, log.opens
        self.moves = np.zeros(len(log.start))
        self.moves[series.rows] = changes(values, series.opens)
        signals = {index: log.filled(index) for index in log.inputs}
        links = {index: self.link(signal) for index, signal in signals.items()}
        room = min(len(series) // _SAMPLES_PER_REGRESSOR, _MOST_REGRESSORS)
        self.own_ages = _OWN_AGES[: max(room // 3, 1) + 1]
        room -= len(self.own_ages) - 1
        used = sorted(links, key=lambda index: -links[index][0])[: min(_MOST_INPUTS, room // 3)]
        self.delays = {index: links[index][1] for index in used}
        self.inputs = {
            index: self.windows(signals[index], links[index][1], room // len(used))
            for index in used
            if links[index][0]
        }

    def link(self, signal: Values) -> tuple[float, int]:
        """How well the output's changes follow those of a signal at best, and at what delay."""
        moves = changes(signal, self.opens)
        first = max(min(np.abs(moves).argmax(), len(moves) - _CORRELATED_ROWS), 0)
        cause, effect = (each[first : first + _CORRELATED_ROWS] for each in (moves, self.moves))
        delays = min(LONGEST_DELAY, len(cause) // 2) + 1
        size = 1 << (len(cause) + delays).bit_length()
        spectrum = np.fft.rfft(effect, size) * np.fft.rfft(cause, size).conj()
        match = np.abs(np.fft.irfft(spectrum, size)[:delays])
        return float(match.max() / (np.linalg.norm(cause) or 1)), int(match.argmax())

    def windows(self, signal: Values, delay: int, room: int) -> Windows:
        """The finest windows of which there are at most `room`."""
        for ladder in _LADDERS:
            before = np.concatenate([ladder[:3], delay - ladder[ladder <= 4], delay - ladder[::2]])
            ages = np.unique(np.append(before[(before >= 0) & (before < delay)], delay + ladder))
            if len(ages) <= room + 1:
                return Windows(signal, self.start, ages)
        return Windows(signal, self.start, np.unique([0, delay, delay + 4, delay + 32]))

    def past(self, values: Values) -> Windows:
        return Windows(values, self.series.first, self.own_ages)

    def design(
        self, samples: Indices, past: Windows | None, more: Sequence[Windows] = ()
    ) -> np.ndarray:
        """The output's past if given, then each input's windows, then `more`."""
        rows = self.series.rows[samples]
        blocks = [each.at(rows) for each in (*self.inputs.values(), *more)]
        return np.vstack([past.at(samples) if past else np.empty((0, len(rows))), *blocks])

    def evaluate(self, fit: Fit, samples: Indices, past: Windows | None) -> Values:
        chunks = np.split(samples, np.arange(_CHUNK, len(samples), _CHUNK))
        return np.concatenate([fit(self.design(chunk, past)) for chunk in chunks])

    def one_step(
        self, values: Values, trusted: Mask, samples: Indices, heeded: Indices | None = None
    ) -> tuple[Values, float]:
        """The predictions of some samples, and the usual miss.

        They are learnt from many of the trusted samples, and from all of those `heeded`.
        """
        learnt = thinned(np.flatnonzero(trusted & ~self.series.opens), FIT_ROWS)
        learnt = learnt if heeded is None else np.union1d(learnt, heeded)
        if len(learnt) < 2 * _SAMPLES_PER_REGRESSOR:
            return values[samples], np.inf
        past = self.past(values)
        design = self.design(learnt, past)
        fit = Fit.of(design, values[learnt])
        # A coarse or slow sensor is easily foretold while it holds, so only its moves count.
        misses = np.abs(values[learnt] - fit(design))[self.series.steps[learnt] != 0]
        # The bulk's tail, not its middle: a nonlinear plant misses by more where it moves fast.
        usual = np.quantile(misses, 0.9) / 1.645 if len(misses) else np.inf
        usual /= np.sqrt(max(1 - len(design) / len(learnt), 0.01))
        floor = max(self.series.resolution / 2, 1e-6 * values.std())
        return self.evaluate(fit, samples, past), max(usual, floor)

    def free_run(self, values: Values, trusted: Mask, samples: Indices) -> tuple[Values, float]:
        """Some samples as the inputs alone have them, and the RMS miss on samples held out."""
        learnt = thinned(np.flatnonzero(trusted), FIT_ROWS)
        design, target = self.design(learnt, None), values[learnt]
        if not 0 < 3 * len(design) < len(learnt):
            return values[samples], np.inf
        part = np.arange(len(learnt)) * 6 // len(learnt) % 3
        errors = [
            target[held] - Fit.of(design[:, ~held], target[~held])(design[:, held])
            for held in (part == 0, part == 1, part == 2)
        ]
        miss = float(np.sqrt(np.mean(np.concatenate(errors) ** 2)))
        return self.evaluate(Fit.of(design, target), samples, None), miss


def surprise(value: Values | float, previous: Values, predicted: Values) -> Values:
    """How far a reading lies from anything between the last one and the prediction.

    So an output that moves less than foretold, as at a rail, is no surprise.
    """
    nearest = np.clip(value, np.minimum(previous, predicted), np.maximum(previous, predicted))
    return np.abs(value - nearest)
