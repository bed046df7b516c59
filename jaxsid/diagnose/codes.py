"""Error codes and dropouts: one exact value, written in place of the readings."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from jaxsid.diagnose.coincidence import caused
from jaxsid.diagnose.predictor import Predictor, surprise
from jaxsid.diagnose.responses import is_answered, is_ignored
from jaxsid.diagnose.series import Indices, Log, Mask, Series, covering, stretches, thinned
from jaxsid.diagnose.suspects import ABSURD, FEWEST_SAMPLES, FEWEST_VISITS, Suspect, is_notorious
from jaxsid.records.gaps import bridged

# One jump to a value and back counts from so many usual misses, and the median of many from fewer.
_MISSES, _POOLED_MISSES = 8.0, 2.5


def absurd(log: Log) -> Iterator[tuple[int, Indices]]:
    """Each channel, and its rows that need no trial."""
    for channel, column in enumerate(log.table):
        yield channel, np.flatnonzero(np.abs(column) > ABSURD)


class Codes:
    """The trial of each channel's suspect values. The caller hides what is found, in `log`."""

    def __init__(self, log: Log, suspects: Sequence[Sequence[Suspect]]) -> None:
        self.log, self.suspects = log, suspects

    def without_far(self, channels: Iterable[int], chosen_only: bool = False) -> Log:
        """Far values swamp a regression, whether they are real or not."""
        hidden = np.zeros(self.log.table.shape, bool)
        for channel, suspect in self._pending(channels):
            if suspect.place == "far" and (suspect.chosen or not chosen_only):
                hidden[channel, self._rows(channel, suspect)] = True
        return self.log.without(hidden)

    def in_outputs(self) -> Iterator[tuple[int, Indices]]:
        """Channels and rows. Inputs' codes come too if they could pass for the cause of these."""
        log = self.log
        far = {each.value for _, each in self._pending(log.outputs) if each.place == "far"}
        for index, suspect in self._pending(log.inputs if far else ()):
            if suspect.place != "far" or not suspect.chosen or suspect.value == 0:
                continue
            notorious = is_notorious(suspect.value)
            if suspect.value in far or (notorious and self._is_false(index, suspect, log.outputs)):
                yield index, self._rows(index, suspect)
        for output, suspect in self._pending(log.outputs):
            alike = self._failing_with(output, suspect)
            rows = self._false_rows(output, suspect, [i for i in log.inputs if i not in alike])
            for channel in (output, *alike):
                yield channel, rows

    def in_inputs(self) -> Iterator[tuple[int, Indices]]:
        for index, suspect in self._pending(self.log.inputs):
            false = self._is_false(index, suspect, ())
            plain = suspect.place == "apart" and is_notorious(suspect.value)
            if false is None and (suspect.place == "far" or plain):
                marked = self.log.table[index] == suspect.value
                false = not is_answered(self._without(suspect.value, marked, ()), marked)
            if false:
                yield index, self._rows(index, suspect)

    def _pending(self, channels: Iterable[int]) -> Iterator[tuple[int, Suspect]]:
        """The suspects that are still in the log, the far ones first."""
        pairs = [(channel, each) for channel in channels for each in self.suspects[channel]]
        for channel, suspect in sorted(pairs, key=lambda pair: pair[1].place != "far"):
            if len(self._rows(channel, suspect)):
                yield channel, suspect

    def _rows(self, channel: int, suspect: Suspect) -> Indices:
        return np.flatnonzero(self.log.table[channel] == suspect.value)

    def _without(self, value: float, marked: Mask, outputs: Iterable[int]) -> Log:
        """No likely code in the inputs and `outputs`, nor this one in the inputs' marked rows."""
        log = self.without_far([*self.log.inputs, *outputs], chosen_only=True)
        alike = (log.table == value) & marked
        alike[log.outputs] = False
        return log.without(alike)

    def _is_false(self, index: int, suspect: Suspect, doubted: Iterable[int]) -> bool | None:
        if suspect.place != "far" and not _jumps_to(self.log.series(index), suspect):
            return False
        table, strict = self.log.table, not is_notorious(suspect.value)
        marked = table[index] == suspect.value
        log = self._without(suspect.value, marked, doubted)
        # Inputs that have the value together are switched, or fail, together.
        together = [i for i in log.inputs if (table[i, marked] == suspect.value).all()]
        told = {is_ignored(log, i, table[i], marked, strict) for i in together} - {None}
        return all(told) if told else None

    def _failing_with(self, output: int, suspect: Suspect) -> list[int]:
        """The inputs that have the value in just the same rows, and cannot be its cause."""
        log, series = self.log, self.log.series(output)
        hidden, found = series.values == suspect.value, []
        for index in log.inputs:
            readings = log.table[index, series.rows]
            if ((readings == suspect.value) != hidden).any() or len(np.unique(readings)) < 3:
                continue
            marked = log.table[index] == suspect.value
            rest = self.without_far(log.inputs)
            rest = rest.without((rest.table == suspect.value) & marked)
            own = rest.series(output)
            if len(own) < FEWEST_SAMPLES:
                continue
            at_once = Predictor(rest, own, own.values).delays.get(index) == 0
            ignored = is_ignored(rest, index, log.table[index], marked, strict=False)
            found += [index] * (not at_once if ignored is None else ignored)
        return found

    def _false_rows(self, output: int, suspect: Suspect, witnesses: Sequence[int]) -> Indices:
        """The rows at which an output jumps to the value and back, and no witness made it."""
        log, series, value = self.log, self.log.series(output), suspect.value
        hidden = series.values == value
        first, end = stretches(hidden, series.opens)
        rows, after = series.rows[hidden], series.following(end)
        if suspect.place == "far" and is_notorious(value):
            return rows
        edges = np.array(
            [np.where(series.opens[first], after, first), np.where(hidden[after], first, after)]
        )
        jumps, heard = np.ones(len(first), bool), log._replace(inputs=witnesses)
        if suspect.place != "far":
            modelled = self.without_far(log.inputs)._replace(inputs=witnesses)
            jumps = _surprising(modelled, series, value, first, after)
        if not jumps.any() or _is_cut_off(series, value, first, after):
            return rows[:0]
        # Responses to pulses differ in size, and vouch for each other.
        kin = [
            each.value for each in self.suspects[output] if not each.chosen and each.value != value
        ]
        others = np.flatnonzero(np.isin(series.values, kin) & ~series.closes & (not suspect.chosen))
        explained = caused(heard, series, np.hstack([edges[:, jumps], [others, others + 1]]))
        explained = np.logical_and(*explained[:, : jumps.sum()])
        if 2 * explained.sum() > len(explained) or _foreseen(heard, series, hidden, edges):
            return rows[:0]
        if not jumps.all():
            jumps[jumps] = ~explained
        return series.rows[covering(first[jumps], end[jumps], len(series))]


def _is_cut_off(series: Series, value: float, first: Indices, after: Indices) -> bool:
    """A failure strikes anywhere. A low-flow cut-off only takes over from the nearest readings."""
    distances = np.abs(series.values - value)
    beside = distances[np.append(first[~series.opens[first]] - 1, after)]
    others, beside = np.sort(distances[distances > 0]), beside[beside > 0]
    ranks = np.searchsorted(others, beside) / len(others)
    return bool(
        len(ranks) > 1 and ranks.mean() < np.clip(0.5 - 0.75 / len(first) ** 0.5, 0.02, 0.3)
    )


def _foreseen(log: Log, series: Series, hidden: Mask, edges: np.ndarray) -> bool:
    """Whether a predictor that takes the value for real foretells most of its jumps."""
    # A single sample can be fitted by any means.
    if hidden.sum() < 4 or not log.inputs:
        return False
    y, samples = series.values, thinned(np.unique(edges), 100)
    predicted = Predictor(log, series, y).one_step(y, np.ones(len(y), bool), samples, samples)[0]
    missed = surprise(y[samples], y[samples - 1], predicted) > np.abs(series.steps[samples]) / 2
    return len(y) > 4 * FEWEST_SAMPLES and missed.mean() < 0.25


def _surprising(log: Log, series: Series, value: float, first: Indices, after: Indices) -> Mask:
    """Which stays at a value begin and end with a jump. If most do, then all count."""
    hidden, arrives = series.values == value, ~series.opens[first]
    if not arrives.any():
        return arrives
    values = bridged(series.values, hidden)
    trusted = series.lively & ~hidden & ~np.roll(hidden, 1)
    predicted, usual = Predictor(log, series, values).one_step(values, trusted, first)
    back = np.where(hidden[after], np.inf, np.abs(series.values[after] - value))
    sizes = np.minimum(surprise(value, values[first - 1], predicted), back) / usual
    # A plant has no reason to keep hitting -1 exactly, as it has for zero or for a limit.
    inside = values.min() < value < values.max()
    unnatural = value == -1 and inside and series.resolution < usual / 20
    if np.median(sizes[arrives]) > (0.5 if unnatural else _POOLED_MISSES) + 5 / arrives.sum():
        return np.ones(len(first), bool)
    return arrives & (sizes > _MISSES) & inside


def _jumps_to(series: Series, suspect: Suspect) -> bool:
    """Whether an input jumps to a value and back, and does not just rest there or pass through."""
    hidden = series.values == suspect.value
    first, end = stretches(hidden, series.opens)
    inner = ~series.opens[first] & ~series.closes[end - 1]
    telltale = suspect.place == "apart" and suspect.chosen
    others = np.unique(series.values[~hidden])
    # A limit, or one of a few levels, is a value that the operator meant.
    if suspect.place == "among" and not (
        len(others) > 10 and others[0] < suspect.value < others[-1]
    ):
        return False
    if hidden.mean() > 0.5 or inner.sum() < (1 if telltale else FEWEST_VISITS):
        return False
    jumps = np.abs(series.steps[[first[inner], end[inner]]]).min(axis=0)
    return bool(np.median(jumps) > series.values[~hidden].std() / 4)
