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

_STRETCH, _ROWS = 1.35, 4000
# Blowing up is leaving the outputs' range by this many times its width.
_BLOW_UP = 5.0
_QUORUM, _DISSENT = 5, 2.0


class Trial:
    """The training inputs stretched about their mid-range: as is, mirrored, hurried and slowed.

    A plant that integrates or is unstable leaves any range on these. So where a linear model
    that explains the data goes far, others may go as far.
    """

    def __init__(self, setting: Setting, linear: Model | None) -> None:
        data = interpolated(at_most(setting.data, _ROWS))
        u, y = (np.vstack(side) for side in zip(*data.records, strict=True))
        middle = (np.nanmin(u, axis=0) + np.nanmax(u, axis=0)) / 2
        self._centre, self._warmup = np.nanmean(y, axis=0), setting.warmup
        records = []
        for own, measured in sorted(data.records, key=lambda record: -len(record.y))[:4]:
            lead, rest = own[: self._warmup], own[self._warmup :] - middle
            for signal in (rest, -rest, rest[::2], np.repeat(rest, 3, axis=0)[: 2 * len(rest)]):
                unmeasured = np.full((len(signal), y.shape[1]), np.nan)
                stretched = np.vstack([lead, middle + _STRETCH * signal])
                records.append(Record(stretched, np.vstack([measured[: self._warmup], unmeasured])))
        self._data = data.with_records(records)
        self._bound = _BLOW_UP * np.maximum(
            np.nanmax(y, axis=0) - np.nanmin(y, axis=0), setting.spread
        )
        if linear is not None:
            self._bound = np.maximum(self._bound, _BLOW_UP / 2 * self._excursion(linear))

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
