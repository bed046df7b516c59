"""From held-out errors to a front, and the one rule that chooses from it."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg import solve_banded

from jaxsid.search import rules
from jaxsid.search.candidates import Candidate, Errors, overall, rmse

Column = Float[np.ndarray, " rows"]


def front(pool: Sequence[Candidate], is_safe: Callable[[Candidate], bool]) -> list[Candidate]:
    """The safe candidates that no smaller one matches, by size."""
    found: list[Candidate] = []
    for each in sorted(pool, key=lambda each: (each.size, each.error)):
        if each.error < (found[-1].error if found else np.inf) and is_safe(each):
            found.append(each)
    return found


def dominates(one: Candidate, other: Candidate) -> bool:
    return one is not other and one.size <= other.size and one.error <= other.error


def thinned(members: Sequence[Candidate], kept: Candidate | None, most: int) -> list[Candidate]:
    """At most about `most` of a front, evenly in log error, with its ends and `kept`."""
    ratio = min(rules.WORTHWHILE, (members[-1].error / members[0].error) ** (1 / most))
    found = [members[0]]
    for each in members[1:]:
        if each.error < ratio * found[-1].error or each in (kept, members[-1]):
            found.append(each)
    return found


def beats(rival: Errors, errors: Errors, needed: float) -> bool:
    """Whether the rival's error is lower, and not by luck.

    Under a slow disturbance a lower error is often luck: the rival has happened to follow the
    drift. A rival that knows more of the plant also foretells the other model's innovations, the
    part of its errors that their own past does not. Drift cannot fake that, and nor can feedback.
    """
    return any(evidence(*pair) > needed for pair in _improved(rival, errors, rules.GAIN))


def exposes(rival: Errors, errors: Errors) -> bool:
    """Whether the rival's error is clearly lower, and it knows when the other model errs.

    What a model lacks may be as slow as a drift, and so be filtered out of the `evidence`. But a
    drift is as large at any time, and a misfit is largest where the plant is being moved.
    """
    pairs = _improved(rival, errors, rules.WORTHWHILE)
    return any(size_evidence(*pair) > rules.SIZE_EVIDENCE for pair in pairs)


def _improved(rival: Errors, errors: Errors, ratio: float) -> list[tuple[Column, Column]]:
    """Both errors of each output that the rival cuts to this ratio, if it does so overall too."""
    if not overall(rival) < ratio * overall(errors):
        return []
    better = np.flatnonzero(rmse(rival) < ratio * rmse(errors))
    return [(rival[:, i], errors[:, i]) for i in better]


def first_unbeaten(line: Sequence[Candidate], rivals: Sequence[Errors]) -> Candidate | None:
    least = min(map(overall, rivals))
    for each in line:
        needed = rules.STRONG_EVIDENCE if each.family.linear else rules.EVIDENCE
        affordable = each.family.linear or each.error <= rules.SIMPLICITY_PRICE * min(
            least, each.training_error
        )
        errors = each.errors
        if affordable and not any(beats(r, errors, needed) or exposes(r, errors) for r in rivals):
            return each
    return None


def leaves_nothing(candidate: Candidate, rivals: Sequence[Candidate]) -> bool:
    """Whether no rival is on its way to beat it, nor, however inaccurate as yet, knows more."""
    errors, fitted = candidate.errors, min(rival.training_error for rival in rivals)
    # Only a model of the disturbance can put a closer fit to the training rows down to drift.
    if not candidate.final and fitted < rules.CLOSER * candidate.training_error:
        return False
    return candidate.error < rules.CREDIBLE and not any(
        beats(own, errors, rules.EVIDENCE)
        or max(map(evidence, own.T, errors.T)) > rules.STRONG_EVIDENCE
        or max(map(size_evidence, own.T, errors.T)) > rules.SIZE_EVIDENCE
        for own in (rival.errors for rival in rivals)
    )


def evidence(rival: Column, errors: Column) -> float:
    """The correlation of the innovations with what the rival would change, in standard errors."""
    both = _innovations_and_change(rival, errors)
    return np.inf if both is None else _significance(both)


def size_evidence(rival: Column, errors: Column) -> float:
    """Likewise for their sizes, by rank, so that a few wild samples do not decide."""
    both = _innovations_and_change(rival, errors)
    if both is None or not np.isfinite(both).all():
        return 0.0
    both = abs(both[:, both.any(axis=0)])
    return _significance(np.array([_centred_ranks(own) for own in both])) if both.size else 0.0


def _centred_ranks(values: Column) -> Column:
    """Equal values share their mean rank. SciPy's statistics are slow to import."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2 - len(values) / 2)[places]


@np.errstate(all="ignore")
def _innovations_and_change(rival: Column, errors: Column) -> Float[np.ndarray, "2 steps"] | None:
    """The errors, and their difference from the rival's, less the drift. None if they diverged."""
    rows = np.flatnonzero(~np.isnan(rival + errors))
    if len(rows) < 3 or not np.isfinite(errors[rows] ** 2).all():
        return None
    # Where one held-out block follows another, the jump between them never happened.
    steps = np.diff(rows)
    both = np.array([errors[rows], errors[rows] - rival[rows]])
    return _without_drift(both, joined=steps <= 3 * np.median(steps))


@np.errstate(all="ignore")
def _significance(both: Float[np.ndarray, "2 steps"]) -> float:
    """Colour lowers the number of samples that count as independent, by Bartlett's formula."""
    both, count = both / (np.linalg.norm(both, axis=1, keepdims=True) + 1e-300), both.shape[1]
    power = abs(np.fft.rfft(both, 2 * count)) ** 2
    lags = max(count // 8, 1)
    products = np.fft.irfft(power)[:, :lags].prod(axis=0) * (1 - np.arange(lags) / lags)
    independent = count / max(2 * products.sum() - 1, 1)
    return float(np.arctanh(np.clip(both[0] @ both[1], -1, 1)) * np.sqrt(independent))


def _without_drift(
    signals: Float[np.ndarray, "2 rows"], joined: Bool[np.ndarray, " steps"]
) -> Float[np.ndarray, "2 steps"]:
    """Both signals through the inverse of the ARMA(1,1) filter that suits the first best."""
    pairs = np.vstack([signals[:, 1:], signals[:, :-1]]) * joined

    def filtered(zero: float) -> np.ndarray:
        # A recursion, solved as a banded system: SciPy's signal module is slow to import.
        bands = np.outer([1, -zero], np.ones(len(joined)))
        now, before = np.split(solve_banded((1, 0), bands, pairs.T, check_finite=False).T, 2)
        return now - before * (now[0] @ before[0]) / (before[0] @ before[0] + 1e-300)

    return min(map(filtered, rules.ZEROS), key=lambda each: each[0] @ each[0])
