"""How well models predict records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxsid.core.errors import InputError
from jaxsid.core.precision import array_module, cast
from jaxsid.core.tables import Table
from jaxsid.model.ensemble import as_model
from jaxsid.model.prediction import Divergence, Run, first_divergence, resolve_warmup, run_records
from jaxsid.model.rollout import Horizon, horizon_name
from jaxsid.records.data import Data, with_channels

_HEADINGS = ("RMSE", "MSE", "relative MSE", "fit %")


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class Score:
    """Errors per output, pooled over records. All are infinite if a run diverged.

    `relative_mse` divides by the variance within records, so that their levels do not count.
    Under a trace, `diverged` is None.
    """

    outputs: tuple[str, ...] = field(metadata={"static": True})
    horizon: Horizon = field(metadata={"static": True})
    warmup: int = field(metadata={"static": True})
    samples: Int[np.ndarray, " outputs"]
    mse: Float[np.ndarray, " outputs"]
    relative_mse: Float[np.ndarray, " outputs"]
    diverged: Divergence | None

    @property
    def rmse(self) -> Float[np.ndarray, " outputs"]:
        return self.mse**0.5

    @property
    def fit(self) -> Float[np.ndarray, " outputs"]:
        """100 for a perfect prediction, 0 for one as good as each record's mean."""
        return 100 * (1 - self.relative_mse**0.5)

    @property
    def caption(self) -> str:
        return f"{horizon_name(self.horizon)}, after a warm-up of {self.warmup} samples"

    def rows(self) -> list[tuple[Any, ...]]:
        columns = (self.rmse, self.mse, self.relative_mse, self.fit, self.samples)
        return list(zip(self.outputs, *(column.tolist() for column in columns), strict=True))

    def table(self) -> Table:
        notes = [f"The run {self.diverged}."] if self.diverged else []
        return Table(("output", *_HEADINGS, "samples"), self.rows(), self.caption, notes)

    @property
    def _is_single(self) -> bool:
        """Neither traced nor stacked."""
        return array_module(self) is np and np.ndim(self.mse) == 1

    def __repr__(self) -> str:
        if self._is_single:
            return repr(self.table())
        return f"Score({self.caption}; mse={self.mse!r})"

    def _repr_html_(self) -> str | None:
        return self.table()._repr_html_() if self._is_single else None


def score(model: Any, data: Data, horizon: Horizon = "free", warmup: int | None = None) -> Score:
    """RMSE, MSE, relative MSE and fit % of each output, on the measured rows after the warm-up."""
    return _score_together([model], data, horizon, warmup)[0]


def compare(
    models: Sequence[Any] | Mapping[str, Any],
    data: Data,
    horizon: Horizon = "free",
    warmup: int | None = None,
) -> Table:
    """A table of several models' scores, all on the same rows. A mapping names the models."""
    named = models if isinstance(models, Mapping) else dict(enumerate(models))
    if not named:
        raise InputError("there are no models to compare")
    chosen = [as_model(model) for model in named.values()]
    scores = _score_together(chosen, data, horizon, warmup)
    rows = [
        (str(name), model.family, model.parameter_count, *row)
        for name, model, result in zip(named, chosen, scores, strict=True)
        for row in result.rows()
    ]
    notes = [f"Model {n} {s.diverged}." for n, s in zip(named, scores, strict=True) if s.diverged]
    headings = ("model", "family", "parameters", "output", *_HEADINGS, "samples")
    return Table(headings, rows, scores[0].caption, notes)


def _score_together(
    models: Sequence[Any], data: Data, horizon: Horizon, warmup: int | None
) -> list[Score]:
    models = [as_model(model) for model in models]
    warmup = resolve_warmup(models, warmup)
    views = [with_channels(data, model.channels) for model in models]
    runs = [run_records(m, view, horizon, warmup) for m, view in zip(models, views, strict=True)]
    shared = [np.all([run.predicted for run in each], axis=0) for each in zip(*runs, strict=True)]
    return [
        _score(view, own, shared, horizon, warmup) for view, own in zip(views, runs, strict=True)
    ]


@np.errstate(all="ignore")
def _score(
    data: Data, runs: Sequence[Run], rows: Sequence[np.ndarray], horizon: Horizon, warmup: int
) -> Score:
    xp, sums = array_module(data, runs), []
    for record, run, kept in zip(data.records, runs, rows, strict=True):
        # By output, so that the sums run along memory.
        measured, predicted = (part.T.take(np.flatnonzero(kept), 1) for part in (record.y, run.y))
        if xp is not np:
            measured, predicted = map(xp.asarray, cast((measured, predicted)))
        present = ~xp.isnan(measured)
        measured, count = xp.where(present, measured, 0), present.sum(axis=1, dtype=float)
        level = measured.sum(axis=1) / xp.maximum(count, 1)
        gaps = predicted - measured, measured - level[:, None]
        sums.append(xp.stack([count, *((xp.where(present, g, 0) ** 2).sum(axis=1) for g in gaps)]))
    samples, squares, spread = xp.stack(sums).sum(axis=0)
    if xp is np and not samples.all():
        name = data.outputs[samples.argmin()]
        raise InputError(f"{name!r} has no measured samples after the warm-up to score on")
    diverged = first_divergence(runs) if xp is np else None
    squares = xp.where(bool(diverged) | ~xp.isfinite(squares).all(), np.inf, squares)
    relative = xp.where(squares > 0, squares / spread, 0)
    return Score(
        data.outputs, horizon, warmup, samples.astype(int), squares / samples, relative, diverged
    )
