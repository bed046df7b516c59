"""A candidate as judged: its model on each fold, and their errors on the held-out rows."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jaxsid.data import Data
from jaxsid.model.base import AbstractModel
from jaxsid.model.prediction import run_records
from jaxsid.model.single import Model
from jaxsid.search.setting import Setting

Errors = Float[np.ndarray, "rows outputs"]

# Errors below this part of the output's spread are rounding, and count as equal.
EXACT = 1e-6


@dataclass(eq=False)
class Entry:
    """`models` and `anchors` have one per fold. `lineage` names the start that it grew from.

    `build` makes the same fit on other data, and is None once training has moved the models:
    they then go on from where they are, with `decay` towards their `anchors`, at `horizon`.
    """

    lineage: str
    models: Sequence[Model]
    errors: Errors
    build: Callable[[Data], Model] | None
    anchors: Sequence[Model]
    decay: float = 0.0
    horizon: object = "free"
    as_family: Callable[[Model], Model] = Model.trimmed

    @property
    def kind(self) -> str:
        return self.lineage.split()[0]

    @functools.cached_property
    def error(self) -> float:
        return overall(self.errors)

    @functools.cached_property
    def size(self) -> int:
        return max(self.as_family(model).parameter_count for model in self.models)


def errors_of(model: AbstractModel, data: Data, setting: Setting) -> Errors:
    """Errors over the outputs' spreads, per measured row. Unscored is NaN, diverged infinite."""
    runs = run_records(model, data, setting.horizon, setting.warmup)
    y, measured = (np.concatenate([each.y for each in parts]) for parts in (runs, data.records))
    predicted = np.concatenate([run.predicted for run in runs])
    with np.errstate(over="ignore"):
        errors = (np.where(np.isnan(y), np.inf, y) - measured) / setting.spread
    return np.where(predicted[:, None], errors, np.nan)[~np.isnan(measured).all(axis=1)]


def correlation_time(errors: Errors) -> float:
    """How many of these errors say as much as one independent error, for the typical output."""
    filled = np.nan_to_num(errors, posinf=0, neginf=0)
    products = np.fft.irfft(abs(np.fft.rfft(filled, 2 * len(filled), axis=0)) ** 2, axis=0)
    correlations = products[: len(filled)] / (products[0] + 1e-300)
    times = 2 * (correlations * np.cumprod(correlations > 0, axis=0)).sum(axis=0) - 1
    return float(np.median(times))


@np.errstate(all="ignore")
def mean_squares(errors: Float[np.ndarray, "*models rows outputs"]) -> np.ndarray:
    scored = ~np.isnan(errors)
    return (
        np.where(scored, errors**2, 0).sum(axis=-2) / np.maximum(scored.sum(axis=-2), 1) + EXACT**2
    )


def overall(errors: Errors) -> float:
    """The geometric mean over outputs of the RMSE, so that outputs count equally."""
    return float(np.exp(np.log(mean_squares(errors)).mean() / 2))
