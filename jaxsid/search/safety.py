"""Whether a model stays bounded on inputs somewhat past those it was trained on."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxsid.data import Record
from jaxsid.fit.subspace import interpolated
from jaxsid.model.prediction import run_records
from jaxsid.model.single import Model
from jaxsid.search.folds import at_most
from jaxsid.search.setting import Setting

_STRETCH, _ROWS = 1.35, 4096
# Blowing up is leaving the outputs' range by this many times its width.
_BLOW_UP = 5.0
_DRIFT = 300.0
_QUORUM, _DISSENT = 5, 1.5


class Trial:
    """The training inputs stretched about their mid-range: as is, mirrored, hurried and slowed.

    Each runs for thousands of samples, since slow growth does not show within a short record.
    An integrating plant leaves any range on these. So where the first of the `linear` models to
    grow less than exponentially goes far, others may go as far.
    """

    def __init__(self, setting: Setting, linear: Sequence[Model]) -> None:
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
        excursion = self._excursion(model)
        return bool(np.all(np.isfinite(excursion) & (excursion <= self._bound)))

    def without_dissenters(
        self, models: Sequence[Model], weights: Float[np.ndarray, "members outputs"]
    ) -> Float[np.ndarray, "members outputs"]:
        """An ensemble's weights, less the members that stray far from the others on these inputs.

        Held-out rows resemble the training rows, and so hide a member that extrapolates wildly.
        """
        responses, weights = np.array([self._response(model) for model in models]), weights.copy()
        for output, own in enumerate(weights.T):
            voting = np.flatnonzero(own)
            if len(voting) >= _QUORUM:
                votes = responses[voting, :, output]
                distances = np.abs(votes - np.median(votes, axis=0)).mean(axis=1)
                own[voting[distances > _DISSENT * np.median(distances)]] = 0
        return weights / weights.sum(axis=0)

    def _excursion(self, model: Model) -> Float[np.ndarray, " outputs"]:
        return np.abs(self._response(model) - self._centre).max(axis=0)

    def _response(self, model: Model) -> Float[np.ndarray, "rows outputs"]:
        runs = run_records(model, self._data, "free", self._warmup)
        y = np.vstack([run.y[run.predicted] for run in runs])
        return np.where(np.isnan(y), np.inf, y)
