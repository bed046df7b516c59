"""The search for every output's terms, among centred monomials, raw ones or both."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from jax.sharding import Mesh

from jaxsid.cells.polynomial import Polynomial
from jaxsid.fit.noise import Errors, invertible, with_error_inputs, with_error_scales
from jaxsid.model.info import Info
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.records.lags import Regressors
from jaxsid.solvers.regression import Regression, Rows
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
    """What stays the same between the selections of one fit."""

    def __init__(
        self,
        data: Data,
        table: Regressors,
        degree: int,
        centre: bool | None,
        intercept: bool = True,
        noise_lags: int = 0,
        mesh: Mesh | None = None,
    ) -> None:
        self.candidates = candidate_terms(table.size, degree)
        self.data, self.table, self.noise_lags, self.mesh = data, table, noise_lags, mesh
        bases = (True, False) if centre is None else (centre,)
        self.scalings = [Scaling.of(data, centred) for centred in bases]
        self.info = Info.of(data)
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
                Stepwise(r, j, self.allowed[j], forced[j].tolist())
                for r in basis
                for j in r.rows.outputs
            ]
            for basis in bases
        ]

    def choose(
        self, stop: StopRule, refine: bool, criterion: Criterion, errors: Errors | None = None
    ) -> list[Choice]:
        """Each output's terms. Where the Gram matrix cannot resolve them, QR is asked instead."""
        chosen = _select(self.searches(errors), stop, refine, criterion)
        regression = chosen[0].search.regression
        can_improve = regression.matrix is not None and regression.factor is None
        if can_improve and any(search.unresolved(found, stop(search)) for search, found in chosen):
            chosen = _select(self.searches(errors, precise=True), stop, refine, criterion)
        return [Choice(s, s.ranked(subset)) for s, subset in chosen] if refine else chosen

    def models(self, wanted: Sequence[list[Choice]]) -> list[Model]:
        """The models of these choices. Those on one regression share a last pass over the data."""
        jobs: dict[Regression, list[tuple[int, Sequence[int]]]] = {}
        for choices in wanted:
            for output, (search, subset) in enumerate(choices):
                jobs.setdefault(search.regression, []).append((output, subset.columns))
        solved = {regression: iter(regression.solve(own)) for regression, own in jobs.items()}
        return [
            self._model(choices, [next(solved[search.regression]) for search, _ in choices])
            for choices in wanted
        ]

    def _model(self, choices: list[Choice], solutions: list[np.ndarray]) -> Model:
        terms, coefficients, ratios = [], [], []
        noise = np.zeros((len(choices), self.noise_lags))
        for output, ((search, subset), values) in enumerate(zip(choices, solutions, strict=True)):
            columns = np.array(subset.columns, int)
            own = columns < len(self.candidates)
            terms.append(self.candidates[columns[own]])
            coefficients.append(values[own])
            ratios.append(search.ratios(subset)[own].tolist())
            if not own.all():
                noise[output, (columns[~own] - len(self.candidates)) % self.noise_lags] = values[
                    ~own
                ]
                noise[output] = invertible(noise[output])
        cell = Polynomial.of(terms, coefficients, self.table.size, noise)
        scaling, inputs = choices[0].search.regression.rows.scaling, len(self.data.inputs)
        scaling = scaling._replace(
            u_offset=scaling.u_offset[:inputs], u_scale=scaling.u_scale[:inputs]
        )
        # The terms already say which regressors reach which output.
        table = self.table._replace(reaches=None)
        return Model(
            cell, table, scaling, replace(self.info, details={"error_reduction_ratios": ratios})
        )


def penalty(criterion: Criterion, rows: float, candidates: int) -> float:
    """The price of a term, in units of N log(loss)."""
    bic = math.log(rows)
    # The best of many useless candidates gains about twice the log of their number.
    return {"aic": 2, "bic": bic, "ebic": bic + 2 * math.log(candidates or 1)}[criterion]


def better(options: Sequence[list[Choice]], criterion: Criterion) -> list[Choice]:
    """Of centred terms and raw ones, in that order, those of lower criterion over all outputs.

    Short of a significant difference raw terms win, as they read best, unless they cancel each
    other, which costs digits.
    """
    if len(options) == 1:
        return options[0]
    lead = 0.0
    for centred, raw in zip(*options, strict=True):
        rows = raw.search.regression.count
        # Losses that rounding cannot tell from zero say nothing: then only the terms count.
        exact = all(subset.loss <= subset.floor for _, subset in (centred, raw))
        for sign, (search, subset) in ((1, centred), (-1, raw)):
            unit = search.regression.rows.scaling.y_scale[search.output]
            cost = 0 if exact else rows * (math.log(subset.loss) + 2 * math.log(unit))
            lead += sign * (
                cost + penalty(criterion, rows, search.allowed.sum()) * len(subset.columns)
            )
        margin = 1e-3 if exact else math.log(rows)
        lead += -margin if raw.subset.size > _CANCELLING * raw.search.energy else margin
    return options[1] if lead >= 0 else options[0]


def _select(
    bases: list[list[Stepwise]], stop: StopRule, refine: bool, criterion: Criterion
) -> list[Choice]:
    options = [[Choice(s, s.select(stop(s), refine)) for s in basis] for basis in bases]
    if refine and len(options) > 1:
        # Greedy steps among raw terms go astray under offsets; the centred terms show the way.
        for (_, centred), raw in zip(*options, strict=True):
            search = raw.search
            if stop(search).terms is None or centred.loss <= centred.floor:
                led = Choice(
                    search, search.select(stop(search), start=search.subset(centred.columns))
                )
                (options[1][search.output],) = better([[led], [raw]], criterion)
    return better(options, criterion)
