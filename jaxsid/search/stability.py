"""The stress test: long runs on inputs somewhat past those that a model was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from jaxsid.fit.scope import Scope
from jaxsid.model.prediction import run_records
from jaxsid.model.single import Model
from jaxsid.records.data import Data, Record
from jaxsid.records.excerpts import at_most
from jaxsid.records.gaps import interpolated
from jaxsid.search import rules

Response = Float[np.ndarray, "rows outputs"]


@dataclass(frozen=True, eq=False)
class Stress:
    """The training inputs stretched about their mid-range: as is, mirrored, hurried and slowed.

    Outputs may go `bound` from their `centre`. For an unstable plant, there is no bound.
    """

    runs: Data
    warmup: int
    centre: Float[np.ndarray, " outputs"]
    bound: Float[np.ndarray, " outputs"] | None

    @staticmethod
    def of(scope: Scope, linear: Sequence[tuple[float, Model]]) -> "Stress":
        """An integrating plant leaves any range. So where the best of the `linear` models, by their
        errors, to grow less than exponentially goes far, others may go as far.
        """
        data, warmup = interpolated(at_most(scope.data, rules.STRESS_ROWS)), scope.warmup
        u, y = (np.vstack(side) for side in zip(*data.records, strict=True))
        middle = (np.nanmin(u, axis=0) + np.nanmax(u, axis=0)) / 2
        lead = max(data.records, key=lambda r: (np.isfinite(r.u).all(), len(r.y)))
        swings, rows = np.nan_to_num(u - middle), warmup + np.arange(rules.STRESS_ROWS)
        records = [
            Record(
                np.vstack([lead.u[:warmup], middle + rules.STRETCH * signal[rows % len(signal)]]),
                np.vstack([lead.y[:warmup], np.full((len(rows), y.shape[1]), np.nan)]),
            )
            for signal in (swings, -swings, swings[::2], np.repeat(swings, 3, axis=0))
        ]
        stress = Stress(data.with_records(records), warmup, np.nanmean(y, axis=0), None)
        if scope.diagnosis.unstable_pole:
            return stress
        width = np.maximum(np.nanmax(y, axis=0) - np.nanmin(y, axis=0), scope.spread)
        ranked = sorted(linear, key=lambda pair: pair[0])[:5]
        reaches = (abs(stress.response(m)).max(axis=0) for e, m in ranked if e < rules.CREDIBLE)
        drift = next((own for own in reaches if np.all(own < rules.DRIFT * width)), 0)
        return replace(stress, bound=rules.BLOW_UP * np.maximum(width, drift / 2))

    def response(self, model: Model) -> Response:
        """The outputs' distances from the centre, which are infinite once a run has diverged."""
        runs = run_records(model, self.runs, "free", self.warmup)
        y = np.vstack([run.y[run.predicted] for run in runs])
        return np.where(np.isnan(y), np.inf, y) - self.centre

    def passes(self, model: Model) -> bool:
        return self.bound is None or bool(np.all(abs(self.response(model)) <= self.bound))
