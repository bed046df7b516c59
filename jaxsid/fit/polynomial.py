"""Polynomial NARX and NARMAX models by forward orthogonal regression."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from jax.sharding import Mesh

from jaxsid.cells.polynomial import Polynomial
from jaxsid.data import Data
from jaxsid.errors import InputError
from jaxsid.fit.checks import regressors_for
from jaxsid.fit.least_squares import check_rows
from jaxsid.fit.regression import Regression, Rows
from jaxsid.fit.stepwise import Stepwise, Stop, Subset
from jaxsid.fit.terms import Terms, built_from, candidate_terms, check_count
from jaxsid.lags import Lags, Regressors
from jaxsid.model.info import Info
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model

Criterion = Literal["aic", "bic", "ebic"]


class Choice(NamedTuple):
    """One output's terms, with the search that found them."""

    search: Stepwise
    subset: Subset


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
    candidates = candidate_terms(table.size, degree)
    counts = _term_counts(terms, len(data.outputs))
    _check_options(ratio, criterion, centre, intercept, noise_lags)
    if terms is None and ratio is None:
        criterion = criterion or "ebic"

    def choose(search: Stepwise, output: int) -> Choice:
        if criterion is None and ratio is None:
            check_rows(search.regression.count, min(counts[output] or 0, search.allowed.sum()))
        stop = Stop(counts[output], ratio, criterion and _penalty(criterion, search))
        subset = search.select(stop, refine)
        return Choice(search, search.ranked(subset) if refine else subset)

    bases = _searches(data, table, candidates, centre if intercept else False, intercept, mesh)
    options = [[choose(search, j) for j, search in enumerate(basis)] for basis in bases]
    (model,) = _models([_better(options, criterion or "ebic")], table, Info.of(data))
    return model.trimmed()


def polynomial_path(
    data: Data, table: Regressors, degree: int, sizes: Sequence[int], centre: bool | None = None
) -> list[Model]:
    """A pruned and swapped least-squares model for each term count in `sizes`, from one run.

    The models keep the whole `table` and `degree`, so those of like size share compiled programs.
    A model has fewer terms than asked for where no more help. Nothing is warned of.
    """
    options: dict[int, list[list[Choice]]] = {size: [] for size in sorted(sizes)}
    for searches in _searches(data, table, candidate_terms(table.size, degree), centre):
        choices = [Choice(search, search.start) for search in searches]
        for size, found in options.items():
            choices = [Choice(s, s.select(Stop(size), start=subset)) for s, subset in choices]
            found.append(choices)
    return _models([_better(options[size], "ebic") for size in sizes], table, Info.of(data))


def _searches(
    data: Data,
    table: Regressors,
    candidates: Terms,
    centre: bool | None,
    intercept: bool = True,
    mesh: Mesh | None = None,
) -> list[list[Stepwise]]:
    """A search per output for each basis tried: centred terms, raw terms, or both in that order."""
    scaling = Scaling.of(data, centre is None or centre)
    bases = [[Regression(rows, candidates) for rows in Rows.grouped(data, table, scaling, mesh)]]
    if centre is None:
        raw = Scaling.of(data, centre=False)
        bases.append([regression.rescaled(raw) for regression in bases[0]])
    allowed = [built_from(candidates, own) for own in table.allowed(len(data.outputs))]
    for own in allowed:
        own[0] = intercept
    return [[Stepwise(r, j, allowed[j]) for r in basis for j in r.rows.outputs] for basis in bases]


def _penalty(criterion: Criterion, search: Stepwise) -> float:
    bic = math.log(search.regression.count)
    # The best of many useless candidates gains about twice the log of their number.
    return {"aic": 2, "bic": bic, "ebic": bic + 2 * math.log(search.allowed.sum() or 1)}[criterion]


def _better(options: Sequence[list[Choice]], criterion: Criterion) -> list[Choice]:
    """The basis with the lower criterion over all outputs; raw terms, which read best, on a tie."""
    totals = np.zeros(len(options))
    for output, rivals in enumerate(zip(*options, strict=True)):
        units = [s.regression.rows.scaling.y_scale[output] ** 2 for s, _ in rivals]
        for index, (search, subset) in enumerate(rivals):
            loss = math.log(subset.loss) + math.log(units[index])
            exact = all(s.loss <= s.floor for _, s in rivals)
            totals[index] += 0 if exact else search.regression.count * loss
            totals[index] += _penalty(criterion, search) * len(subset.columns)
    return options[-1] if totals[-1] <= totals[0] + 1e-3 else options[0]


def _models(wanted: Sequence[list[Choice]], table: Regressors, info: Info) -> list[Model]:
    """The models of these choices. Those on one regression share its last pass over the data."""
    jobs: dict[Regression, list[tuple[int, Sequence[int]]]] = {}
    for choices in wanted:
        for output, (search, subset) in enumerate(choices):
            jobs.setdefault(search.regression, []).append((output, subset.columns))
    solved = {regression: iter(regression.solve(own)) for regression, own in jobs.items()}
    models = []
    for choices in wanted:
        cell = Polynomial.of(
            [search.regression.terms[list(subset.columns)] for search, subset in choices],
            [next(solved[search.regression]) for search, _ in choices],
            table.size,
        )
        ratios = [search.ratios(subset).tolist() for search, subset in choices]
        scaling = choices[0].search.regression.rows.scaling
        # The terms already say which regressors reach which output.
        model = Model(cell, table._replace(reaches=None), scaling, info)
        models.append(model.with_info(details={"error_reduction_ratios": ratios}))
    return models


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
