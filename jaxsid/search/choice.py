"""From held-out errors to a front and a best."""

from collections.abc import Callable, Sequence

import numpy as np

from jaxsid.search.entries import Entry, Errors, mean_squares, overall

# A member of the front beats the next smaller one by this ratio.
_WORTHWHILE = 0.97
_BLOCKS, _LEAST_MARGIN, _MOST_MARGIN = 12, 0.002, 0.05


def front(pool: Sequence[Entry], is_safe: Callable[[Entry], bool]) -> list[Entry]:
    """The safe entries that no smaller one matches, by size."""
    found: list[Entry] = []
    for entry in sorted(pool, key=lambda entry: (entry.size, entry.error)):
        if entry.error < (found[-1].error if found else np.inf) and is_safe(entry):
            found.append(entry)
    return found


def dominates(entry: Entry, other: Entry) -> bool:
    return entry is not other and entry.size <= other.size and entry.error <= other.error


def thinned(entries: Sequence[Entry], kept: Entry | None, most: int) -> list[Entry]:
    """At most about `most` of a front, evenly in log error, with its ends and `kept`."""
    ratio = min(_WORTHWHILE, (entries[-1].error / entries[0].error) ** (1 / most))
    found = [entries[0]]
    for entry in entries[1:]:
        if entry.error < ratio * found[-1].error or entry in (kept, entries[-1]):
            found.append(entry)
    return found


def within_noise(errors: Errors, least: Errors, widths: float = 1) -> bool:
    """Whether `errors` exceed `least` by less than `widths` standard errors of the difference."""
    excess = np.log(overall(errors) / overall(least))
    if excess > _MOST_MARGIN * widths**2:
        return False
    scale = 2 * mean_squares(least)
    differences = [
        np.mean((mean_squares(own) - mean_squares(other)) / scale)
        for own, other in zip(*(np.array_split(e, _BLOCKS) for e in (errors, least)), strict=True)
    ]
    independent = np.count_nonzero(~np.isnan(least[:, 0]))
    noise = np.std(differences, ddof=1) / np.sqrt(_BLOCKS)
    return bool(excess <= max(widths * noise, _LEAST_MARGIN, 15 / independent))
