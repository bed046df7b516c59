"""Polynomial NARX and NARMAX models by forward orthogonal regression: one fit, and the family."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxsid.cells.polynomial import Polynomial
from jaxsid.core import limits
from jaxsid.core.errors import InputError, check_count
from jaxsid.core.precision import bucket, pad_axis, traced
from jaxsid.fit.checks import regressors_for
from jaxsid.fit.family import Family
from jaxsid.fit.gaps import fit_across_gaps
from jaxsid.fit.noise import Errors, extended_least_squares
from jaxsid.fit.scope import Scope
from jaxsid.fit.term_search import Choice, Criterion, TermSearch, better, penalty
from jaxsid.model.prediction import record_errors
from jaxsid.model.scores import score
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.records.lags import Lags, Regressors
from jaxsid.solvers.least_squares import check_rows
from jaxsid.solvers.stepwise import Stepwise, Stop

# By default a model with noise terms warms up for this many samples per noise lag.
_SETTLING_PER_NOISE_LAG = 5
# A free run has diverged once it is off by this many times the output's range.
_RUNAWAY = 10
# Stand-ins for such a model: the sizes tried, and the factor allowed on its one-step MSE.
_SIZES, _TOLERATED = 6, 25
_TERM_COUNTS, _HIGHEST_DEGREE = (3, 5, 8, 12, 18, 25, 32), 5
Orders = tuple[int, int, bool]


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
    With none of the three given, the criterion is "ebic", and a model that diverges on the records
    gives way to a smaller one. `refine` prunes and swaps terms after they are added.

    `centre` says whether terms are products of deviations from the means or of raw samples; by
    default both are tried. Without an `intercept` they are raw and none is constant. `noise_lags`
    adds moving-average noise terms. `warmup` caps the history that the model may need, and a
    `mesh` shares the rows among its devices.
    """
    table = regressors_for(data, lags, warmup)
    counts = _term_counts(terms, len(data.outputs))
    _check_options(ratio, criterion, centre, intercept, noise_lags)
    if traced(data) and (terms is None or noise_lags):
        raise InputError("under jit or vmap, fit_polynomial needs terms, and takes no noise_lags")
    by_default = terms is None and ratio is None and criterion is None
    criterion = "ebic" if by_default else criterion
    centre = centre if intercept else False
    places = max(count or 0 for count in counts) * traced(data)

    def selected(data: Data, degree: int, counts: list[int | None]) -> Model:
        job = TermSearch(data, table, degree, centre, intercept, noise_lags, mesh, places)

        def stop(search: Stepwise) -> Stop:
            rows, candidates = search.regression.count, search.candidates
            count = counts[search.output]
            if criterion is None and ratio is None:
                check_rows(rows, min(count or 0, candidates) + noise_lags)
            return Stop(count, ratio, criterion and penalty(criterion, rows, candidates))

        def refit(errors: Errors | None = None) -> Model:
            return job.model(stop, refine, criterion or "ebic", errors)

        if not noise_lags:
            return refit()
        price = penalty(criterion or "ebic", len(data), len(job.candidates))
        model = extended_least_squares(refit(), data, refit, price).trimmed()
        settled = min(model.history + _SETTLING_PER_NOISE_LAG * noise_lags, data.longest // 2)
        return model.with_info(warmup=settled if warmup is None else min(settled, warmup))

    def fit(degree: int, counts: list[int | None]) -> Model:
        return fit_across_gaps(lambda own: selected(own, degree, counts), data, table, selects=True)

    model = fit(degree, counts)
    if not by_default or _stays_bounded(model, data):
        return model
    return _bounded_instead(model, data, lambda degree, size: fit(degree, [size] * len(counts)))


def _stays_bounded(model: Model, data: Data) -> bool:
    if not model.y_reach:
        return True
    spans = np.ptp(model.info.ranges[len(model.inputs) :], axis=1)
    errors = record_errors(model, data, "free", model.warmup)
    return not (abs(errors) > _RUNAWAY * np.where(spans, spans, np.inf)).any()


def _bounded_instead(model: Model, data: Data, fit: Callable[[int, int], Model]) -> Model:
    """The best model of fewer terms or lower degree whose free run stays bounded.

    It must simulate the records, or else predict them about as well as `model`: a plant may
    truly be unstable, and a bounded model of it would be no better an answer.
    """

    def error(model: Model, horizon: Any) -> float:
        return float(score(model, data, horizon).relative_mse.mean())

    cell = model.cell
    assert isinstance(cell, Polynomial)
    sizes = np.unique(np.geomspace(1, cell.active.sum(axis=1).max(), _SIZES).round()).astype(int)
    others = (fit(degree, size) for degree in range(1, cell.degree + 1) for size in sizes.tolist())
    tolerated = _TOLERATED * error(model, 1)
    usable = [
        other
        for other in others
        if _stays_bounded(other, data)
        and (error(other, "free") < 0.5 or error(other, 1) < tolerated)
    ]
    if not usable:
        raise InputError(
            "every polynomial that predicts these records diverges when it runs free on them. If "
            "the plant is unstable, or one-step predictions are all you need, pass criterion='ebic'"
        )
    note = f"The polynomial of least criterion ({cell.structure}) diverges, so this one stands in."
    # Without inputs every free run dies away, and tells nothing.
    horizon = "free" if data.inputs else 1
    return min(usable, key=lambda other: error(other, horizon)).with_info(notes=(note,))


def polynomial_path(
    data: Data, table: Regressors, degree: int, sizes: Sequence[int]
) -> list[Model]:
    """A pruned and swapped least-squares model for each term count in `sizes`, from one run.

    The models keep the whole `table` and `degree`, so those of like size share compiled programs.
    A model has fewer terms than asked for where no more help. Nothing is warned of.
    """
    job = TermSearch(data, table, degree, centre=None)
    options: dict[int, list[list[Choice]]] = {size: [] for size in sorted(sizes)}
    for searches in job.searches():
        choices = [Choice(search, search.start) for search in searches]
        for size, found in options.items():
            choices = [Choice(s, s.select(Stop(size), start=subset)) for s, subset in choices]
            found.append(choices)
    return job.models([better(options[size], "ebic") for size in sizes])


def _term_counts(terms: Any, outputs: int) -> list[int | None]:
    if terms is None:
        return [None] * outputs
    counts = list(terms) if isinstance(terms, Sequence) or np.ndim(terms) else [terms] * outputs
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


def orders_within(scope: Scope, pairs: list[tuple[int, int]]) -> list[Orders]:
    """The distinct tables of these orders. The longer ones also look before the delay found."""
    return scope.distinct((min(a, scope.longest), min(b, scope.longest), b >= 5) for a, b in pairs)


def in_shared_shape(model: Model, scope: Scope) -> Model:
    """The same polynomial over the search's widest table, so that all share their programs."""
    cell, channels = model.cell, scope.data.channels
    assert isinstance(cell, Polynomial)
    widest = scope.lags(scope.longest, max(scope.longest, 7), early=True)
    names = widest.names(channels)
    places = np.array([*map(names.index, model.regressors.names(channels)), -1], np.int32)
    size = bucket(cell.terms.shape[1], _TERM_COUNTS[-1])
    terms = pad_axis(pad_axis(places[cell.terms], _HIGHEST_DEGREE, 2, -1), size, 1, -1)
    coefficients, active = (pad_axis(part, size, 1) for part in (cell.coefficients, cell.active))
    cell = replace(
        cell, terms=terms, coefficients=coefficients, active=active, regressor_count=widest.size
    )
    return Model(cell, widest, model.scaling, model.info)


def _sizes(scope: Scope) -> list[int]:
    sizes = [size for size in _TERM_COUNTS if size <= max(len(scope.data) // 12, _TERM_COUNTS[0])]
    return sizes if scope.effort.wide else sizes[1::2] or sizes


def _structures(scope: Scope) -> Iterator[tuple[Orders, int, int]]:
    """Orders, degree and number of terms."""
    wide, paths = scope.effort.wide, []
    most = np.clip(len(scope.data) // 2, 400, 2100) if wide else 400
    pairs = [(2, 2), (3, 3), (5, 5)] + [(1, 1), (scope.longest,) * 2] * wide
    for orders in orders_within(scope, pairs):
        size = scope.lags(*orders).size
        degrees = (2, 3, _HIGHEST_DEGREE) if wide and size < 6 else (2, 3)
        degrees = [d for d in degrees if math.comb(size + d, d) <= most]
        paths += [(orders, degree) for degree in (degrees if wide else degrees[-1:])]
    return ((*path, size) for size in _sizes(scope) for path in paths)


def _path(orders: Orders, degree: int, data: Data, scope: Scope) -> dict[int, Model]:
    sizes = _sizes(scope)
    path = polynomial_path(scope.filled(data), scope.lags(*orders), degree, sizes)
    return dict(zip(sizes, path, strict=True))


def _start(structure: tuple[Orders, int, int], data: Data, scope: Scope) -> Model:
    orders, degree, size = structure
    return in_shared_shape(scope.once(_path, orders, degree, data)[size], scope)


FAMILIES = (Family("polynomial", _structures, _start, fitted=True),)
