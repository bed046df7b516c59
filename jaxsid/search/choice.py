"""From held-out errors to a front, an ensemble and a best."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from jaxtyping import Float

from jaxsid.search.entries import Entry, Errors, mean_squares, overall

# A member of the front beats the next smaller one by this ratio.
_WORTHWHILE = 0.97
_BLOCKS, _LEAST_MARGIN, _MOST_MARGIN = 12, 0.002, 0.05
_PICKS, _CONTENDERS, _CLOSE = 12, 150, 1.15


def front(pool: Sequence[Entry], is_safe: Callable[[Entry], bool]) -> list[Entry]:
    """The safe entries that no smaller one matches, by size."""
    found: list[Entry] = []
    for entry in sorted(pool, key=lambda entry: (entry.size, entry.error)):
        if entry.error < (found[-1].error if found else np.inf) and is_safe(entry):
            found.append(entry)
    return found


def thinned(entries: Sequence[Entry], kept: Entry | None, most: int) -> list[Entry]:
    """At most about `most` of a front, evenly in log error, with its ends and `kept`."""
    ratio = min(_WORTHWHILE, (entries[-1].error / entries[0].error) ** (1 / most))
    found = [entries[0]]
    for entry in entries[1:]:
        if entry.error < ratio * found[-1].error or entry in (kept, entries[-1]):
            found.append(entry)
    return found


def within_noise(errors: Errors, least: Errors) -> bool:
    """Whether `errors` exceed `least` by less than the difference varies from block to block."""
    excess = np.log(overall(errors) / overall(least))
    if excess > _MOST_MARGIN:
        return False
    scale = 2 * mean_squares(least)
    differences = [
        np.mean((mean_squares(own) - mean_squares(other)) / scale)
        for own, other in zip(*(np.array_split(e, _BLOCKS) for e in (errors, least)), strict=True)
    ]
    independent = np.count_nonzero(~np.isnan(least[:, 0]))
    margin = max(np.std(differences, ddof=1) / np.sqrt(_BLOCKS), _LEAST_MARGIN, 15 / independent)
    return bool(excess <= margin)


def blend(
    pool: Sequence[Entry], is_safe: Callable[[Entry], bool]
) -> tuple[list[Entry], Float[np.ndarray, "members outputs"]]:
    """For each output: the mean of the leaders, then whichever entries most improve that mean.

    Picks count equally and may repeat. Free weights would fit the noise of the held-out rows.
    """
    finite = sorted((e for e in pool if e.error < np.inf), key=lambda entry: entry.error)
    entries = finite[:_CONTENDERS] + [e for e in finite[_CONTENDERS:] if e.kind == "constant"]
    outputs = range(entries[0].errors.shape[1])
    picks = [_picks(entries, output, is_safe) for output in outputs]
    counts = np.array([np.bincount(own, minlength=len(entries)) / len(own) for own in picks]).T
    used = np.flatnonzero(counts.any(axis=1))
    return [entries[index] for index in used], counts[used]


def _picks(entries: Sequence[Entry], output: int, is_safe: Callable[[Entry], bool]) -> list[int]:
    errors = np.array([entry.errors[:, [output]] for entry in entries])

    def ranked(squares: np.ndarray) -> Iterator[int]:
        return (int(i) for i in np.argsort(squares, kind="stable") if is_safe(entries[i]))

    squares, picks = mean_squares(errors)[:, 0], []
    for index in ranked(squares):
        if len(picks) == 3 or (picks and squares[index] > _CLOSE**2 * squares[picks[0]]):
            break
        if all(entries[index].lineage != entries[other].lineage for other in picks):
            picks.append(index)
    while len(picks) < _PICKS:
        total = errors[picks].sum(axis=0)
        trials = mean_squares((total + errors) / (len(picks) + 1))[:, 0]
        index = next(ranked(trials))
        if trials[index] > 0.995 * mean_squares(total / len(picks))[0]:
            break
        picks.append(index)
    return picks
