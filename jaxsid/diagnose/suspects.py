"""Values that may be error codes, to judge by a channel's distribution alone."""

from typing import Literal, NamedTuple

import numpy as np

from jaxsid.diagnose.series import Series, Values

FEWEST_SAMPLES, FEWEST_VISITS = 10, 3
# A value is apart or far when the gap to the other readings is so many times their range.
_APART, _FAR = 0.25, 10.0
# No measurement is this large, and sums of its squares would overflow.
ABSURD = 1e100
_MOST_CODES, _GLANCE, _PILE_UP = 3, 2048, 4
# How codes begin, wherever a scale factor has put the decimal point.
_USUAL_DIGITS = ("999", "32767", "32768", "65535", "2147483", "4294967")


class Suspect(NamedTuple):
    """A value that may be a code. `chosen` means that it looks picked rather than measured."""

    value: float
    place: Literal["far", "apart", "among"]
    chosen: bool


def outlying(column: Values) -> list[Suspect]:
    """The few values that lie far from a channel's others, or apart and look chosen."""
    levels = _levels(column)
    if len(levels) and max(-levels[0], levels[-1]) > ABSURD:
        return [Suspect(float(max(levels[[0, -1]], key=abs)), "far", True)]
    if len(column) < FEWEST_SAMPLES:
        return []
    if len(levels) < 3:
        codes = [float(each) for each in levels if is_notorious(each)] * (len(levels) - 1)
        return [Suspect(each, "far", True) for each in codes if 2 * np.mean(column == each) < 1]
    # Start from the closest-knit of the levels, and take in each next one that is near.
    spare = min(2 * _MOST_CODES, len(levels) // 2)
    low = int((levels[-spare - 1 :] - levels[: spare + 1]).argmin())
    high = low + len(levels) - spare - 1
    gaps, last = levels[1:] - levels[:-1], len(levels) - 1

    def is_near(gap: float) -> bool:
        return gap <= _APART * (levels[high] - levels[low]) or gap <= 1.5 * gaps[low:high].max()

    while True:
        if low > 0 and is_near(gaps[low - 1]):
            low -= 1
        elif high < last and is_near(gaps[high]):
            high += 1
        else:
            break
    found = []
    for index in [*range(low - 1, -1, -1), *range(high + 1, last + 1)]:
        value, bulk = float(levels[index]), levels[low : high + 1]
        distance = max(bulk[0] - value, value - bulk[-1]) / (bulk[-1] - bulk[0])
        chosen = _looks_chosen(value, bulk)
        # A heavy tail reaches far of its own accord.
        middle = bulk[-1 - len(bulk) // 4] - bulk[len(bulk) // 4]
        tail = 1 if chosen else max((bulk[-1] - bulk[0]) / middle / 3, 1)
        lone = chosen or last + 1 - len(bulk) <= _MOST_CODES
        count = np.count_nonzero(column == value)
        if 2 * count > np.count_nonzero(~np.isnan(column)) and not is_notorious(value):
            continue
        # Among a handful of levels, two that happen to be close say nothing of the others.
        lone &= chosen or len(bulk) >= FEWEST_SAMPLES or count <= FEWEST_VISITS
        if distance > _FAR * tail and lone:
            found.append(Suspect(value, "far", chosen))
        elif chosen or count > 1:
            found.append(Suspect(value, "apart", chosen))
    return found


def _levels(column: Values) -> Values:
    """Distinct values in order. Of a long channel, some from the middle and all near the ends."""
    levels = np.sort(column[:: len(column) // _GLANCE + 1])
    # NaN sorts last, and is greater than nothing.
    levels = levels[levels > np.concatenate([[-np.inf], levels[:-1]])]
    if len(column) >= _GLANCE:
        depth = min(2 * _MOST_CODES, (len(levels) - 1) // 2)
        low, high = levels[[depth, -1 - depth]] if len(levels) else (np.inf, np.inf)
        levels = np.union1d(levels, column[(column < low) | (column > high)])
    return levels


def _looks_chosen(value: float, others: Values) -> bool:
    # Records scaled to [0, 1] end at exactly 1.
    whole = value % 1 == 0 and value != 1 and np.mean(others % 1 == 0) < 0.05
    return bool(whole) or value in (0, -1) or is_notorious(value) or _has_usual_digits(value)


def is_notorious(value: float) -> bool:
    """Whether a value is a row of nines, the end of an integer type, or beyond any measurement."""
    return abs(value) >= 1e29 or (abs(value) >= 999 and _has_usual_digits(value))


def _has_usual_digits(value: float) -> bool:
    digits = f"{abs(value):.12e}".split("e")[0].replace(".", "").rstrip("0")
    return digits.startswith(_USUAL_DIGITS) and len(digits) <= 10


def suspects(series: Series) -> list[Suspect]:
    """The outlying values, then zero and those that the channel keeps coming back to."""
    if len(series) < FEWEST_SAMPLES:
        return []
    found = {each.value: each for each in outlying(series.values)}
    levels, visits = np.unique(series.values[series.runs[0]], return_counts=True)
    padded = np.pad(visits, 2)
    beside = np.maximum.reduce([padded[:-4], padded[1:-3], padded[3:-1], padded[4:]])
    piled = np.flatnonzero(visits >= np.maximum(_PILE_UP * (beside - 1), FEWEST_VISITS))
    piled = piled[np.argsort(-visits[piled], kind="stable")[:_MOST_CODES]]
    # A coarse signal passes through these all the time, but not by a leap.
    leap = 3 * series.usual_step(0.75)
    usual = [each for each in (0, -1) if (np.abs(series.steps[series.values == each]) > leap).any()]
    for value in [*levels[piled], *usual] * (len(levels) > 2):
        found.setdefault(float(value), Suspect(float(value), "among", value in (0, -1)))
    return list(found.values())
