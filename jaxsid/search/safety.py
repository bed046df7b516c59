"""The finalists' trial: all the records, and inputs somewhat past those they were trained on."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from jaxsid.model.prediction import run_records
from jaxsid.model.single import Model
from jaxsid.records.data import Record, interpolated
from jaxsid.search.entries import errors_of, rmse
from jaxsid.search.folds import at_most
from jaxsid.search.setting import Setting

_STRETCH, _ROWS, _FIT_ROWS = 1.35, 4096, 30_000
# Blowing up is leaving the outputs' range by this many times its width.
_BLOW_UP = 5.0
_DRIFT = 300.0


class Trial:
    """The training inputs stretched about their mid-range: as is, mirrored, hurried and slowed.

    Each runs for thousands of samples, since slow growth does not show within a short record.
    An integrating plant leaves any range on these. So where the first of the `linear` models to
    grow less than exponentially goes far, others may go as far.
    For an unstable plant, the bound is `waived`.
    """

    def __init__(self, setting: Setting, linear: Sequence[Model]) -> None:
        self._setting, self.waived = setting, setting.unstable
        self._all = at_most(setting.data, _FIT_ROWS)
        self.fit, self.response = _remembered(self._fit), _remembered(self._response)
        data = interpolated(at_most(setting.data, _ROWS))
        u, y = (np.vstack(side) for side in zip(*data.records, strict=True))
        middle = (np.nanmin(u, axis=0) + np.nanmax(u, axis=0)) / 2
        self._centre, self._warmup = np.nanmean(y, axis=0), setting.warmup
        lead = max(data.records, key=lambda r: (np.isfinite(r.u).all(), len(r.y)))
        swings = np.nan_to_num(u - middle)
        unmeasured = np.full((_ROWS, y.shape[1]), np.nan)
        records = [
            Record(
                np.vstack([lead.u[: self._warmup], middle + _STRETCH * repeated]),
                np.vstack([lead.y[: self._warmup], unmeasured]),
            )
            for signal in (swings, -swings, swings[::2], np.repeat(swings, 3, axis=0))
            for repeated in [signal[(self._warmup + np.arange(_ROWS)) % len(signal)]]
        ]
        self._data = data.with_records(records)
        width = np.maximum(np.nanmax(y, axis=0) - np.nanmin(y, axis=0), setting.spread)
        drifts = (own for own in map(self._excursion, linear) if np.all(own < _DRIFT * width))
        self._bound = _BLOW_UP * np.maximum(width, next(drifts, 0) / 2)

    def passes(self, model: Model) -> bool:
        if self.waived:
            return True
        excursion = self._excursion(model)
        return bool(np.all(np.isfinite(excursion) & (excursion <= self._bound)))

    def _fit(self, model: Model) -> Float[np.ndarray, " outputs"]:
        """The RMSE on the records, those rows included that the model was trained on."""
        return rmse(errors_of(model, self._all, self._setting))

    def _excursion(self, model: Model) -> Float[np.ndarray, " outputs"]:
        return np.abs(self.response(model) - self._centre).max(axis=0)

    def _response(self, model: Model) -> Float[np.ndarray, "rows outputs"]:
        runs = run_records(model, self._data, "free", self._warmup)
        y = np.vstack([run.y[run.predicted] for run in runs])
        return np.where(np.isnan(y), np.inf, y)


def _remembered(function: Callable[[Model], np.ndarray]) -> Callable[[Model], np.ndarray]:
    """Models hold arrays and so have no hash. Keeping each one keeps its `id` its own."""
    known: dict[int, tuple[Model, np.ndarray]] = {}

    def recall(model: Model) -> np.ndarray:
        if id(model) not in known:
            known[id(model)] = model, function(model)
        return known[id(model)][1]

    return recall
