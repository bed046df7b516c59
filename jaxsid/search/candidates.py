"""A candidate as judged: its model on each fold, and their errors."""

import functools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxsid.fit.effort import Rung
from jaxsid.fit.family import Family
from jaxsid.fit.scope import Scope
from jaxsid.model.base import AbstractModel
from jaxsid.model.prediction import record_errors
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.search import rules
from jaxsid.search.folds import Fold

Errors = Float[np.ndarray, "rows outputs"]


@dataclass(frozen=True, eq=False)
class Fit:
    """A model of one fold, its held-out `errors`, and its RMSE on the rows it was fitted to.

    Training draws it to its `anchor`, and goes on from the initial `states` that it last found.
    """

    model: Model
    errors: Errors
    training_rmse: Float[np.ndarray, " outputs"]
    anchor: Model
    states: Any = None

    @staticmethod
    def of(model: Model, fold: Fold, scope: Scope, anchor: Model, states: Any = None) -> "Fit":
        trained_on = rmse(errors_of(model, fold.sample, scope))
        return Fit(model, errors_of(model, fold.judged, scope), trained_on, anchor, states)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A structure's `fits`, fold by fold, after a `rung` of training on its `parent`."""

    family: Family
    structure: Hashable
    fits: tuple[Fit, ...]
    rung: Rung | None = None
    parent: "Candidate | None" = None

    @property
    def label(self) -> str:
        return f"{self.family.name} {self.structure}"

    @property
    def errors(self) -> Errors:
        return np.vstack([fit.errors for fit in self.fits])

    @functools.cached_property
    def error(self) -> float:
        return overall(self.errors)

    @property
    def training_error(self) -> float:
        return float(geometric_mean(np.ravel([fit.training_rmse for fit in self.fits])))

    @property
    def final(self) -> bool:
        """Whether it is physical, and so fitted already, or models its disturbance, so that
        training on the free-run error would only bias it.
        """
        return self.physical or self.fits[0].model.disturbance is not None

    @property
    def physical(self) -> bool:
        return self.fits[0].model.continuous

    @property
    def exact(self) -> bool:
        return max(self.error, self.score) < 2 * rules.EXACT

    @functools.cached_property
    def size(self) -> int:
        # A fit by selection may keep other terms on each fold.
        fits = self.fits if self.family.fitted else self.fits[:1]
        return max(self.family.finish(fit.model).parameter_count for fit in fits)

    @functools.cached_property
    def typical_errors(self) -> Float[np.ndarray, " outputs"]:
        """The geometric mean over folds of the held-out RMSE."""
        return geometric_mean([rmse(fit.errors) for fit in self.fits])

    @property
    def on_all_rows(self) -> Float[np.ndarray, "folds outputs"]:
        """Each fit's RMSE over its training and held-out rows together."""
        share = 1 / len(self.fits) if self.fits[1:] else sum(b - a for a, b in rules.HELD_OUT)
        pairs = ((rmse(fit.errors), fit.training_rmse) for fit in self.fits)
        return np.array([np.hypot(share**0.5 * a, (1 - share) ** 0.5 * b) for a, b in pairs])

    @functools.cached_property
    def scores(self) -> Float[np.ndarray, "folds outputs"]:
        """The one score that ranks models, a geometric mean of three RMSEs.

        The candidate's typical one on held-out rows tells whether it carries over. A fit's own on
        all rows tells whether that fit went wrong. And its own on its training rows counts since a
        fold that lacks a rare event punishes the very models that could learn it from all rows.
        """
        training = np.array([fit.training_rmse for fit in self.fits])
        return np.cbrt(self.typical_errors) * np.cbrt(self.on_all_rows) * np.cbrt(training)

    @functools.cached_property
    def score(self) -> float:
        return float(geometric_mean(self.scores.ravel()))


@np.errstate(over="ignore")
def errors_of(model: AbstractModel, data: Data, scope: Scope) -> Errors:
    """Errors over the outputs' spreads, per measured row. Unscored is NaN, diverged infinite."""
    errors = record_errors(model, data, scope.horizon, scope.warmup) / scope.spread
    return errors[~np.isnan(np.vstack([record.y for record in data.records])).all(axis=1)]


@np.errstate(all="ignore")
def rmse(errors: Errors) -> Float[np.ndarray, " outputs"]:
    scored = ~np.isnan(errors)
    squares = np.where(scored, errors**2, 0).sum(axis=0)
    return np.sqrt(squares / np.maximum(scored.sum(axis=0), 1) + rules.EXACT**2)


def overall(errors: Errors) -> float:
    """The geometric mean over outputs of the RMSE, so that outputs count equally."""
    return float(geometric_mean(rmse(errors)))


def geometric_mean(values: Any) -> Any:
    return np.exp(np.log(values).mean(axis=0))
