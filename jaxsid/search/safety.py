"""Whether a model stays bounded on inputs somewhat past those it was trained on."""

import numpy as np

from jaxsid.data import Record
from jaxsid.fit.subspace import interpolated
from jaxsid.model.prediction import run_records
from jaxsid.model.single import Model
from jaxsid.search.folds import at_most
from jaxsid.search.setting import Setting

_STRETCH, _ROWS = 1.35, 4000
# Blowing up is leaving the outputs' range by this many times its width.
_BLOW_UP = 5.0


class Trial:
    """The training inputs stretched about their mid-range: as they are, mirrored, and slowed.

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
            for signal in (rest, -rest, np.repeat(rest, 3, axis=0)[: 2 * len(rest)]):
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

    def _excursion(self, model: Model) -> np.ndarray:
        runs = run_records(model, self._data, "free", self._warmup)
        y = np.vstack([run.y[run.predicted] for run in runs])
        return np.abs(np.where(np.isnan(y), np.inf, y) - self._centre).max(axis=0)
