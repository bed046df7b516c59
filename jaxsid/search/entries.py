"""A candidate as judged: its model on each fold, and their errors on the held-out rows."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from jaxsid.cells.polynomial import Polynomial
from jaxsid.model.base import AbstractModel
from jaxsid.model.prediction import record_errors
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.search.effort import Round
from jaxsid.search.setting import Setting

Errors = Float[np.ndarray, "rows outputs"]

Kind = Literal[
    "constant", "arx", "polynomial", "rbf", "linear", "state-space", "mlp", "rmlp", "own"
]
LINEAR: tuple[Kind, ...] = "constant", "arx", "linear"

# Errors below this part of the output's spread are rounding, and count as equal.
EXACT = 1e-6
_FAILED = 1.5


@dataclass(eq=False)
class Entry:
    """By fold: the `models`, their held-out errors, their `fitted` RMSE and their `anchors`.

    `lineage` names the start that it grew from. A `kind` may come in several `form`s, and its
    `favoured` starts train first. `build` makes the same fit on other data. Models that have been
    through a `round` of training go on from where they are instead, at `horizon`.
    """

    lineage: str
    kind: Kind
    models: Sequence[Model]
    by_fold: Sequence[Errors]
    fitted: Sequence[Float[np.ndarray, " outputs"]]
    build: Callable[[Data], Model]
    anchors: Sequence[Model]
    round: Round | None = None
    horizon: object = "free"
    as_family: Callable[[Model], Model] = Model.trimmed
    form: str = ""
    favoured: bool = False

    @property
    def errors(self) -> Errors:
        return np.vstack(self.by_fold)

    @functools.cached_property
    def typical(self) -> Float[np.ndarray, " outputs"]:
        """The geometric mean over folds of the held-out RMSE. One failed fold is not fatal."""
        errors = np.array([rmse(each) for each in self.by_fold])
        return _geometric_mean(np.minimum(errors, _FAILED) if len(errors) > 1 else errors)

    @functools.cached_property
    def promise(self) -> float:
        """Held-out and fitted errors together.

        A fold that lacks a rare event punishes the very models that could learn it from all rows.
        """
        return float(_geometric_mean(self.typical**0.6 * _geometric_mean(self.fitted) ** 0.4))

    @functools.cached_property
    def error(self) -> float:
        return overall(self.errors)

    @property
    def is_linear(self) -> bool:
        return self.kind in LINEAR or all(map(is_linear_polynomial, self.models))

    @functools.cached_property
    def size(self) -> int:
        return max(self.as_family(model).parameter_count for model in self.models)


def is_linear_polynomial(model: Model) -> bool:
    """A sparse polynomial may have found a use for linear terms only."""
    return isinstance(model.cell, Polynomial) and model.cell.degree <= 1 and model.rails is None


@np.errstate(over="ignore")
def errors_of(model: AbstractModel, data: Data, setting: Setting) -> Errors:
    """Errors over the outputs' spreads, per measured row. Unscored is NaN, diverged infinite."""
    errors = record_errors(model, data, setting.horizon, setting.warmup) / setting.spread
    return errors[~np.isnan(np.vstack([record.y for record in data.records])).all(axis=1)]


def judge(
    model: Model, fold: int, setting: Setting
) -> tuple[Errors, Float[np.ndarray, " outputs"]]:
    """A fold's model's held-out errors, and its RMSE on the rows that it was fitted to."""
    fitted = rmse(errors_of(model, setting.samples[fold], setting))
    return errors_of(model, setting.judged[fold], setting), fitted


def correlation_time(errors: Errors) -> float:
    """How many of these errors say as much as one independent error, for the typical output."""
    filled = np.nan_to_num(errors, posinf=0, neginf=0)
    products = np.fft.irfft(abs(np.fft.rfft(filled, 2 * len(filled), axis=0)) ** 2, axis=0)
    correlations = products[: len(filled)] / (products[0] + 1e-300)
    times = 2 * (correlations * np.cumprod(correlations > 0, axis=0)).sum(axis=0) - 1
    return float(np.median(times))


@np.errstate(all="ignore")
def mean_squares(errors: Errors) -> np.ndarray:
    scored = ~np.isnan(errors)
    return (
        np.where(scored, errors**2, 0).sum(axis=-2) / np.maximum(scored.sum(axis=-2), 1) + EXACT**2
    )


def rmse(errors: Errors) -> Float[np.ndarray, " outputs"]:
    return np.sqrt(mean_squares(errors))


def overall(errors: Errors) -> float:
    """The geometric mean over outputs of the RMSE, so that outputs count equally."""
    return float(_geometric_mean(rmse(errors)))


def _geometric_mean(values: Any) -> Any:
    return np.exp(np.log(values).mean(axis=0))
