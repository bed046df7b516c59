"""A scikit-learn regressor for rows that are consecutive samples."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from jaxsid.core.errors import InputError, require
from jaxsid.core.precision import pad_axis
from jaxsid.fit.arx import fit_arx
from jaxsid.fit.mlp import mlp
from jaxsid.fit.polynomial import fit_polynomial
from jaxsid.fit.rmlp import rmlp
from jaxsid.fit.state_space import state_space
from jaxsid.fit.training.train import train
from jaxsid.model.base import AbstractModel, signal_table
from jaxsid.model.ensemble import as_model
from jaxsid.model.prediction import predict, simulate
from jaxsid.model.rollout import Horizon
from jaxsid.records.channels import find_channels
from jaxsid.records.data import Data, Record
from jaxsid.records.gaps import interpolated
from jaxsid.records.lags import Lags
from jaxsid.search.pareto_rbf import fit_pareto_rbf

_base: Any = require("sklearn.base", "sklearn")
_metrics: Any = require("sklearn.metrics", "sklearn")
_validation: Any = require("sklearn.utils.validation", "sklearn")

# Finite, since scikit-learn takes the mean and the spread of scores, and ranks NaN with NaN.
DIVERGED = -1e100


class Regressor(_base.RegressorMixin, _base.BaseEstimator):
    """A dynamic model from inputs `X` to outputs `y`. Never shuffle the rows.

    `family` is a family's name, or a function from `Data` to a model or a Pareto set, such as
    `identify`. A family ignores the parameters that are not its own, and None keeps its default.
    `iterations` counts training steps, or generations for "rbf".

    `predict(X)` is a free run, which needs a past. With `start="continue"`, `X` is taken to
    follow the training rows directly, as in `TimeSeriesSplit`; with "zeros", all earlier samples
    are zero. For any other record, give `predict` its first measured outputs.
    """

    def __init__(
        self,
        family: str | Callable[[Data], Any] = "polynomial",
        *,
        na: Any = 2,
        nb: Any = 2,
        nk: Any = 1,
        degree: int | None = None,
        terms: int | None = None,
        max_centres: int | None = None,
        hidden: int | Sequence[int] | None = None,
        order: int | None = None,
        horizon: Horizon = "free",
        iterations: int | None = None,
        start: str = "continue",
        random_state: Any = 0,
    ) -> None:
        self.family = family
        self.na = na
        self.nb = nb
        self.nk = nk
        self.degree = degree
        self.terms = terms
        self.max_centres = max_centres
        self.hidden = hidden
        self.order = order
        self.horizon: Horizon = horizon
        self.iterations = iterations
        self.start = start
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Set `model_`, and `history_`, the last training rows. NaN is a missing sample."""
        if self.start not in ("continue", "zeros"):
            raise InputError(f"start is 'continue' or 'zeros', not {self.start!r}")
        u = _validation.validate_data(self, X, dtype=float, ensure_all_finite="allow-nan")
        names = getattr(self, "feature_names_in_", None)
        self._named_outputs = _has_names(y)
        data = Data(u=u, y=y if self._named_outputs else np.asarray(y), inputs=names)
        self.model_ = as_model(self._fit(data))
        self.history_ = _history(self.model_, data)
        return self

    def predict(self, X: Any, y_start: Any = None) -> np.ndarray:
        """The free-run response to `X`, from the past that `start` names.

        `y_start` holds the measured outputs of the first rows of `X`, at least `model_.history`
        of them. They then set the state instead, and are repeated in the result. The run
        bridges a missing input by a straight line, and gives NaN at those rows.
        """
        _validation.check_is_fitted(self)
        u = _validation.validate_data(
            self, X, dtype=float, reset=False, ensure_all_finite="allow-nan"
        )
        # A free run sees no outputs, so it cannot start afresh after a missing input.
        unknown = np.isnan(u).any(axis=1, keepdims=True)
        u = interpolated(Data(y=u)).y
        if y_start is None:
            y = simulate(self.model_, u, "zeros" if self.start == "zeros" else self.history_)
        else:
            known = self._outputs(y_start, "y_start")
            if len(known) >= len(u):
                raise InputError(
                    f"y_start has {len(known)} rows, which leaves none of X to predict"
                )
            record = Data(u=u, y=pad_axis(known, len(u), value=np.nan))
            record = record.with_records(record.records, self.model_.channels)
            y = predict(self.model_, record, "free", warmup=len(known))
            unknown[: len(known)] = False
        return self.history_.like_y([np.where(unknown, np.nan, y)])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the free run over each output's measured rows, averaged over the outputs.

        A run that diverges scores `DIVERGED`, so that a search ranks it last.
        """
        predicted, measured = self._outputs(self.predict(X), "y"), self._outputs(y, "y")
        weights = np.ones(len(measured)) if sample_weight is None else np.asarray(sample_weight)
        _validation.check_consistent_length(predicted, measured, weights)
        complete, scores = ~np.isnan(np.asarray(X, float)).any(axis=1), []
        for own, target in zip(predicted.T, measured.T, strict=True):
            if (rows := complete & ~np.isnan(target)).sum() < 2:
                continue
            if not (abs(own[rows]) < 1e100).all():
                return DIVERGED
            scores.append(_metrics.r2_score(target[rows], own[rows], sample_weight=weights[rows]))
        if not scores:
            raise InputError("no output has two measured samples to score on")
        return max(float(np.mean(scores)), DIVERGED)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.input_tags.allow_nan = True
        return tags

    def _outputs(self, y: Any, name: str) -> np.ndarray:
        """A table in the model's order: by name if `fit` had names and `y` has, else as given."""
        if self._named_outputs and hasattr(y, "columns") and _has_names(y):
            y = np.asarray(y)[:, find_channels(self.model_.outputs, list(y.columns), "output")]
        return signal_table(y, len(self.model_.outputs), name)

    def _fit(self, data: Data) -> Any:
        if callable(self.family):
            return self.family(data)
        lags = Lags(na=self.na, nb=self.nb, nk=self.nk)
        key = int(_validation.check_random_state(self.random_state).randint(2**31))
        match self.family:
            case "arx":
                return fit_arx(data, lags)
            case "polynomial":
                return fit_polynomial(data, lags, **_given(degree=self.degree, terms=self.terms))
            case "rbf":
                sizes = _given(max_centres=self.max_centres, generations=self.iterations)
                return fit_pareto_rbf(data, lags, horizon=self.horizon, key=key, **sizes)
            case "mlp":
                network = mlp(data, lags, key=key, **_given(hidden=self.hidden))
                if self.horizon != 1:
                    # From random weights, longer horizons can stall in a poor local minimum.
                    network = train(network, data, 1, iterations=self.iterations)
            case "rmlp":
                network = rmlp(data, lags, key=key, **_given(hidden=self.hidden))
            case "state-space":
                sizes = _given(order=self.order, hidden=self.hidden)
                network = state_space(data, lags=Lags(nb=1, nk=self.nk), key=key, **sizes)
            case _:
                raise InputError(
                    "family is arx, polynomial, rbf, mlp, rmlp, state-space or a function such as "
                    f"jaxsid.fit_process, not {self.family!r}"
                )
        return train(network, data, self.horizon, iterations=self.iterations)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _has_names(y: Any) -> bool:
    """Whether `y` is a frame or a series whose columns are named by text."""
    labels = getattr(y, "columns", [getattr(y, "name", None)])
    return all(isinstance(label, str) and label for label in labels)


def _history(model: AbstractModel, data: Data) -> Data:
    """The last rows, with missing outputs as the model predicts them and missing inputs bridged."""
    last = slice(-max(model.warmup, 1), None)
    if not data[last].missing:
        return data[last]
    u, y = interpolated(data).records[0].u, data.records[0].y
    predicted = np.reshape(predict(model, data.with_records([Record(u, y)]), 1), (len(y), -1))
    y, columns = y.copy(), sorted(find_channels(model.outputs, data.outputs, "output"))
    y[:, columns] = np.where(np.isnan(y[:, columns]), predicted, y[:, columns])
    return data.with_records([Record(u, y)])[last]
