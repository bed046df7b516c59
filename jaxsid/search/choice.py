"""From held-out errors to a front, an ensemble and a best."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from jaxsid.search.entries import Entry, Errors, mean_squares, overall

# A member of the front beats the next smaller one by this ratio.
_WORTHWHILE = 0.97
_BLOCKS, _LEAST_MARGIN, _MOST_MARGIN = 12, 0.002, 0.05
_PICKS, _CONTENDERS, _CLOSE = 8, 16, 1.15


def front(pool: Sequence[Entry], is_safe: Callable[[Entry], bool]) -> list[Entry]:
    """The safe entries that no smaller one matches, by size."""
    found: list[Entry] = []
    for entry in sorted(pool, key=lambda entry: (entry.size, entry.error)):
        if entry.error < (found[-1].error if found else np.inf) and is_safe(entry):
            found.append(entry)
    return found


def thinned(entries: Sequence[Entry], kept: Entry, most: int) -> list[Entry]:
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
    leaders: dict[str, Entry] = {}
    for entry in sorted(pool, key=lambda entry: entry.error):
        if entry.error < np.inf and entry.lineage not in leaders and is_safe(entry):
            leaders[entry.lineage] = entry
        if len(leaders) >= _CONTENDERS:
            break
    entries = list(
        dict.fromkeys([*leaders.values(), *(e for e in pool if e.lineage == "constant")])
    )
    errors = np.array([entry.errors for entry in entries])
    counts = np.zeros((len(entries), errors.shape[2]))
    for output in range(errors.shape[2]):
        own = errors[..., [output]]
        squares = mean_squares(own)[:, 0]
        picks = [
            i
            for i in np.argsort(squares, kind="stable")[:3]
            if squares[i] <= _CLOSE**2 * squares.min()
        ]
        while len(picks) < _PICKS:
            total = own[picks].sum(axis=0)
            trials = mean_squares((total + own) / (len(picks) + 1))[:, 0]
            if trials.min() > 0.995 * mean_squares(total / len(picks))[0]:
                break
            picks.append(int(trials.argmin()))
        counts[:, output] = np.bincount(picks, minlength=len(entries)) / len(picks)
    used = np.flatnonzero(counts.any(axis=1))
    return [entries[index] for index in used], counts[used]
