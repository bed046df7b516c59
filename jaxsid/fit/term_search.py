"""The search for every output's terms, among centred monomials, raw ones or both."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from jax.sharding import Mesh

from jaxsid.cells.polynomial import Polynomial
from jaxsid.core.precision import array_module, choose, pad_axis
from jaxsid.fit.noise import Errors, invertible, with_error_inputs, with_error_scales
from jaxsid.model.info import Info
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.records.lags import Regressors
from jaxsid.solvers.regression import Regression, Rows
from jaxsid.solvers.solution import Solution
from jaxsid.solvers.stepwise import Stepwise, Stop, Subset
from jaxsid.solvers.terms import built_from, candidate_terms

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
        reaches = table.allowed(len(data.outputs))
        self.allowed = np.array([built_from(self.candidates, own) for own in reaches])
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

    def solution(
        self, stop: StopRule, refine: bool, criterion: Criterion, errors: Errors | None = None
    ) -> Solution:
        """Each output's terms. Where the Gram matrix cannot resolve them, QR is asked instead."""
        options = _select(self.searches(errors), stop, refine, criterion)
        if self.places:
            both, raw = self.solutions(options), _prefers_last(options, criterion)
            model = choose(raw, both[-1].model, both[0].model)
            return Solution(
                model, options, lambda: choose(raw, both[-1].inform(), both[0].inform())
            )
        chosen = better(options, criterion)
        regression = chosen[0].search.regression
        can_improve = regression.matrix is not None and regression.factor is None
        if can_improve and any(search.unresolved(found, stop(search)) for search, found in chosen):
            options = _select(self.searches(errors, precise=True), stop, refine, criterion)
            chosen = better(options, criterion)
        ranked = [Choice(s, s.ranked(subset)) for s, subset in chosen] if refine else chosen
        return self.solutions([ranked])[0]

    def solutions(self, wanted: Sequence[list[Choice]]) -> list[Solution]:
        """The fits of these choices. Those on one regression share a last pass over the data."""
        jobs: dict[Regression, list[tuple[int, Any]]] = {}
        for search, subset in itertools.chain(*wanted):
            jobs.setdefault(search.regression, []).append((search.output, subset.columns))
        solved = {regression: iter(regression.solve(own)) for regression, own in jobs.items()}
        return [
            self._solution(choices, [next(solved[search.regression]) for search, _ in choices])
            for choices in wanted
        ]

    def _solution(self, choices: list[Choice], values: list[Any]) -> Solution:
        xp, count = choices[0].search.xp, len(self.candidates)
        parts, ratios, noise = [], [], np.zeros((len(choices), self.noise_lags))
        for (search, subset), own in zip(choices, values, strict=True):
            kept: Any = slice(None) if self.places else subset.columns < count
            parts.append((subset.columns[kept], own[kept]))
            ratios.append(search.ratios(subset)[kept])
            if search.forced:
                noise[search.output, (subset.columns[~kept] - count) % self.noise_lags] = own[~kept]
                noise[search.output] = invertible(noise[search.output])
        width = max(1, *(len(own) for own, _ in parts))
        columns = xp.stack([pad_axis(own, width, value=-1) for own, _ in parts])
        weights = xp.stack([pad_axis(own, width) for _, own in parts])
        # The constant, which comes first, is all filler.
        terms = xp.asarray(self.candidates)[xp.maximum(columns, 0)]
        cell = Polynomial(
            terms, xp.where(columns >= 0, weights, 0), columns >= 0, noise, self.table.size
        )
        scaling, inputs = choices[0].search.regression.rows.scaling, len(self.data.inputs)
        scaling = scaling._replace(
            u_offset=scaling.u_offset[:inputs], u_scale=scaling.u_scale[:inputs]
        )
        details = {} if self.places else {"error_reduction_ratios": [r.tolist() for r in ratios]}
        regressions = list(enumerate(search.regression for search, _ in choices))
        variance = xp.stack([r.variance(j, columns[j], weights[j]) for j, r in regressions])
        details = {**details, "innovation_variance": variance * scaling.y_scale**2}
        # The terms already say which regressors reach which output.
        table, info = self.table._replace(reaches=None), replace(self.info, details=details)

        def information() -> Any:
            return xp.stack([r.information(j, columns[j], weights[j]) for j, r in regressions])

        return Solution(Model(cell, table, scaling, info), choices, information)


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
            price = penalty(criterion, rows, search.allowed.sum())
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
