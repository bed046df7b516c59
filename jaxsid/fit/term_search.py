"""The search for every output's terms, among centred monomials, raw ones or both."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from jax.sharding import Mesh

from jaxsid.cells.polynomial import Polynomial, trimmed
from jaxsid.core.precision import array_module, choose, pad_axis
from jaxsid.fit.noise import Errors, with_error_inputs, with_error_scales
from jaxsid.model.info import Info
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.records.lags import Regressors
from jaxsid.solvers.arma import mirrored
from jaxsid.solvers.regression import Regression, Rows
from jaxsid.solvers.stepwise import Stepwise, Stop, Subset
from jaxsid.solvers.terms import candidate_terms

Criterion = Literal["aic", "bic", "ebic"]
StopRule = Callable[[Stepwise], Stop]

# Terms cancel if their squared norms add up to this many times the output's.
_CANCELLING = 100


class Choice(NamedTuple):
    """One output's terms, with the search that found them."""

    search: Stepwise
    subset: Subset


class TermSearch:
    """What stays the same between a fit's selections. A traced one has `places` for terms."""

    def __init__(
        self,
        data: Data,
        table: Regressors,
        degree: int,
        centre: bool | None,
        intercept: bool = True,
        noise_lags: int = 0,
        mesh: Mesh | None = None,
        places: int = 0,
    ) -> None:
        self.candidates = candidate_terms(table.size, degree)
        self.data, self.table, self.noise_lags, self.mesh = data, table, noise_lags, mesh
        bases = (True, False) if centre is None else (centre,)
        self.scalings = [Scaling.of(data, centred) for centred in bases]
        self.info, self.places = Info.of(data), min(places, len(self.candidates))
        self.allowed: Any = np.ones((len(data.outputs), len(self.candidates)), bool)
        if table.reaches is not None:
            self.allowed = (table.reaches[:, self.candidates] | (self.candidates < 0)).all(axis=2)
        self.allowed[:, 0] = intercept

    def searches(self, errors: Errors | None = None, precise: bool = False) -> list[list[Stepwise]]:
        """For each basis, centred first, a search per output. Past `errors` are forced terms."""
        data, table, scalings, terms = self.data, self.table, self.scalings, self.candidates
        forced = np.zeros((len(data.outputs), 0), int)
        if errors is not None:
            data, table = with_error_inputs(data, table, errors, self.noise_lags)
            scalings = [with_error_scales(scaling) for scaling in scalings]
            noise = np.full((table.size - self.table.size, terms.shape[1]), -1, np.int32)
            noise[:, 0] = np.arange(self.table.size, table.size)
            forced = len(terms) + np.arange(len(noise)).reshape(len(data.outputs), -1)
            terms = np.vstack([terms, noise])
        groups = Rows.grouped(data, table, scalings[0], self.mesh)
        first = [Regression(rows, terms, precise) for rows in groups]
        bases = [first, *([r.rescaled(scaling) for r in first] for scaling in scalings[1:])]
        return [
            [
                Stepwise(r, j, self.allowed[j], forced[j].tolist(), self.places)
                for r in basis
                for j in r.rows.outputs
            ]
            for basis in bases
        ]

    def model(
        self, stop: StopRule, refine: bool, criterion: Criterion, errors: Errors | None = None
    ) -> Model:
        """Each output's terms. Where the Gram matrix cannot resolve them, QR is asked instead."""
        options = _select(self.searches(errors), stop, refine, criterion)
        if self.places:
            both = self.models(options)
            return choose(_prefers_last(options, criterion), both[-1], both[0])
        chosen = better(options, criterion)
        regression = chosen[0].search.regression
        can_improve = regression.matrix is not None and regression.factor is None
        if can_improve and any(search.unresolved(found, stop(search)) for search, found in chosen):
            options = _select(self.searches(errors, precise=True), stop, refine, criterion)
            chosen = better(options, criterion)
        ranked = [Choice(s, s.ranked(subset)) for s, subset in chosen] if refine else chosen
        # Rounds of extended least squares keep the whole table, and so share their programs.
        return self.models([ranked], trim=not self.noise_lags)[0]

    def models(self, wanted: Sequence[list[Choice]], trim: bool = False) -> list[Model]:
        """The fits of these choices. Those on one regression share a last pass over the data."""
        jobs: dict[Regression, list[tuple[int, Any]]] = {}
        for search, subset in itertools.chain(*wanted):
            jobs.setdefault(search.regression, []).append((search.output, subset.columns))
        solved = {regression: iter(regression.solve(own)) for regression, own in jobs.items()}
        return [
            self._model(choices, [next(solved[s.regression]) for s, _ in choices], trim)
            for choices in wanted
        ]

    def _model(self, choices: list[Choice], values: list[Any], trim: bool) -> Model:
        xp, count = choices[0].search.xp, len(self.candidates)
        parts, variances, noise = [], [], np.zeros((len(choices), self.noise_lags))
        for (search, subset), weights in zip(choices, values, strict=True):
            columns, ratios = subset.columns, search.ratios(subset)
            variances.append(search.regression.variance(search.output, columns, weights))
            if search.forced:
                kept = columns < count
                noise[search.output, (columns[~kept] - count) % self.noise_lags] = weights[~kept]
                # The same spectrum, with one-step errors that do not grow.
                noise[search.output] = mirrored(noise[search.output])
                columns, weights, ratios = columns[kept], weights[kept], ratios[kept]
            parts.append((columns, weights, ratios))
        columns, weights, ratios = zip(*parts, strict=True)
        columns, weights = _stacked(xp, columns), _stacked(xp, weights)
        active = columns >= 0
        # The constant, which comes first, is all filler.
        terms = xp.asarray(self.candidates)[xp.maximum(columns, 0)]
        fields = terms, xp.where(active, weights, 0), active, noise, self.table.size
        cell, used = trimmed(*fields) if trim else (Polynomial(*fields), None)
        # The terms already say which regressors reach which output.
        table = Regressors(self.table.y, self.table.u)
        scaling, inputs = choices[0].search.regression.rows.scaling, len(self.data.inputs)
        scaling = Scaling(scaling.u_offset[:inputs], scaling.u_scale[:inputs], *scaling[2:])
        details = {} if self.places else {"error_reduction_ratios": [r.tolist() for r in ratios]}
        details = {**details, "innovation_variance": xp.array(variances) * scaling.y_scale**2}
        info = replace(self.info, details=details)
        return Model(cell, table if used is None else table.keep(used), scaling, info)


def _stacked(xp: Any, rows: Sequence[Any]) -> Any:
    """With -1 after the shorter rows."""
    width = max(1, *map(len, rows))
    return xp.array([row if len(row) == width else pad_axis(row, width, 0, -1) for row in rows])


def penalty(criterion: Criterion, rows: Any, candidates: int) -> Any:
    """The price of a term, in units of N log(loss)."""
    bic = array_module(rows).log(rows)
    # The best of many useless candidates gains about twice the log of their number.
    return {"aic": 2, "bic": bic, "ebic": bic + 2 * math.log(candidates or 1)}[criterion]


def better(options: Sequence[list[Choice]], criterion: Criterion) -> list[Choice]:
    """Of centred terms and raw ones, in that order, those of lower criterion over all outputs."""
    return options[-1] if _prefers_last(options, criterion) else options[0]


def _prefers_last(options: Sequence[list[Choice]], criterion: Criterion) -> Any:
    """Short of a significant difference raw terms win, as they read best, unless they cancel each
    other, which costs digits.
    """
    lead = 0.0
    for centred, raw in zip(*options, strict=True) if len(options) > 1 else ():
        xp, rows = raw.search.xp, raw.search.regression.count
        # Losses that rounding cannot tell from zero say nothing: then only the terms count.
        exact = (centred.subset.loss <= centred.subset.floor) & (
            raw.subset.loss <= raw.subset.floor
        )
        for sign, (search, subset) in ((1, centred), (-1, raw)):
            unit = search.regression.rows.scaling.y_scale[search.output]
            cost = xp.where(exact, 0, rows * (xp.log(subset.loss) + 2 * xp.log(unit)))
            price = penalty(criterion, rows, search.candidates)
            lead += sign * (cost + price * subset.terms.astype(float))
        margin = xp.where(exact, 1e-3, xp.log(rows))
        lead += xp.where(raw.subset.size > _CANCELLING * raw.search.energy, -margin, margin)
    return lead >= 0


def _select(
    bases: list[list[Stepwise]], stop: StopRule, refine: bool, criterion: Criterion
) -> list[list[Choice]]:
    options = [[Choice(s, s.select(stop(s), refine)) for s in basis] for basis in bases]
    if refine and len(options) > 1 and bases[0][0].xp is np:
        # Greedy steps among raw terms go astray under offsets; the centred terms show the way.
        for (_, centred), raw in zip(*options, strict=True):
            search = raw.search
            if stop(search).terms is None or centred.loss <= centred.floor:
                start = search.or_else(centred.columns, search.start)
                led = Choice(search, search.select(stop(search), start=start))
                (options[1][search.output],) = better([[led], [raw]], criterion)
    return options
