"""Polynomial NARX and NARMAX models by forward orthogonal regression."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxsid.core import limits
from jaxsid.core.errors import InputError, check_count
from jaxsid.core.precision import traced
from jaxsid.fit.checks import regressors_for
from jaxsid.fit.noise import Errors, extended_least_squares
from jaxsid.fit.term_search import Choice, Criterion, TermSearch, better, penalty
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.records.lags import Lags, Regressors
from jaxsid.solvers.least_squares import check_rows
from jaxsid.solvers.stepwise import Stepwise, Stop

# By default a model with noise terms warms up for this many samples per noise lag.
_SETTLING_PER_NOISE_LAG = 5


def fit_polynomial(
    data: Data,
    lags: Lags,
    degree: int = 3,
    terms: int | Sequence[int] | None = None,
    *,
    ratio: float | None = None,
    criterion: Criterion | None = None,
    refine: bool = True,
    centre: bool | None = None,
    intercept: bool = True,
    noise_lags: int = 0,
    warmup: int | None = None,
    mesh: Mesh | None = None,
) -> Model:
    """A sparse polynomial in the lagged samples, of least one-step error.

    Terms are added until there are `terms` of them (one count, or one per output), the next
    one's error reduction ratio is below `ratio`, `criterion` stops falling, or the fit is exact.
    With none of the three given, the criterion is "ebic". `refine` then prunes and swaps terms.

    `centre` says whether terms are products of deviations from the means or of raw samples; by
    default both are tried. Without an `intercept` they are raw and none is constant. `noise_lags`
    adds moving-average noise terms. `warmup` caps the history that the model may need, and a
    `mesh` shares the rows among its devices.
    """
    table = regressors_for(data, lags, warmup)
    counts = _term_counts(terms, len(data.outputs))
    _check_options(ratio, criterion, centre, intercept, noise_lags)
    if terms is None and ratio is None:
        criterion = criterion or "ebic"
    centre = centre if intercept else False
    if traced(data) and (terms is None or noise_lags):
        raise InputError("under jit or vmap, fit_polynomial needs terms, and takes no noise_lags")
    places = max(count or 0 for count in counts) * traced(data)
    job = TermSearch(data, table, degree, centre, intercept, noise_lags, mesh, places)

    def stop(search: Stepwise) -> Stop:
        rows, candidates = search.regression.count, int(search.allowed.sum())
        count = counts[search.output]
        if criterion is None and ratio is None:
            check_rows(rows, min(count or 0, candidates) + noise_lags)
        return Stop(count, ratio, criterion and penalty(criterion, rows, candidates))

    def fit(errors: Errors | None = None) -> Model:
        return job.solution(stop, refine, criterion or "ebic", errors).model

    if not noise_lags:
        return fit() if places else fit().trimmed()
    price = penalty(criterion or "ebic", len(data), len(job.candidates))
    model = extended_least_squares(fit(), data, fit, price).trimmed()
    longest = max(len(record.y) for record in data.records)
    settled = min(model.history + _SETTLING_PER_NOISE_LAG * noise_lags, longest // 2)
    return model.with_info(warmup=settled if warmup is None else min(settled, warmup))


def polynomial_path(
    data: Data, table: Regressors, degree: int, sizes: Sequence[int], centre: bool | None = None
) -> list[Model]:
    """A pruned and swapped least-squares model for each term count in `sizes`, from one run.

    The models keep the whole `table` and `degree`, so those of like size share compiled programs.
    A model has fewer terms than asked for where no more help. Nothing is warned of.
    """
    job = TermSearch(data, table, degree, centre)
    options: dict[int, list[list[Choice]]] = {size: [] for size in sorted(sizes)}
    for searches in job.searches():
        choices = [Choice(search, search.start) for search in searches]
        for size, found in options.items():
            choices = [Choice(s, s.select(Stop(size), start=subset)) for s, subset in choices]
            found.append(choices)
    return [each.model for each in job.solutions([better(options[n], "ebic") for n in sizes])]


def _term_counts(terms: Any, outputs: int) -> list[int | None]:
    if terms is None:
        return [None] * outputs
    counts = list(terms) if np.ndim(terms) else [terms] * outputs
    if len(counts) != outputs:
        raise InputError(f"terms has {len(counts)} counts for {outputs} outputs")
    for count in counts:
        check_count(count, "terms")
    return counts


def _check_options(ratio: Any, criterion: Any, centre: Any, intercept: Any, noise: Any) -> None:
    if ratio is not None and not (isinstance(ratio, float | np.floating) and 0 < ratio < 1):
        raise InputError(f"ratio must lie between 0 and 1, not {ratio!r}")
    if criterion not in (None, "aic", "bic", "ebic"):
        raise InputError(f"the criterion is 'aic', 'bic' or 'ebic', not {criterion!r}")
    if centre and not intercept:
        raise InputError("centred terms imply a constant, so centre=True needs intercept=True")
    check_count(noise, "noise_lags", least=0)
    limits.check("regressors", noise)
