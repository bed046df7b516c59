"""Everything that a report measures of a model on some records. `verdict.py` puts it in words."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float

from jaxsid.analysis.arguments import at_usual_step
from jaxsid.analysis.intervals import predict_interval
from jaxsid.analysis.linearisation import Linearisation, linearise
from jaxsid.analysis.noise_floor import noise_floor
from jaxsid.analysis.residuals import ResidualTests, residual_tests
from jaxsid.analysis.validity import outside_training
from jaxsid.cells.process import Process
from jaxsid.core.errors import InputError
from jaxsid.diagnose.diagnosis import Diagnosis, diagnose
from jaxsid.fit.arx import fit_arx
from jaxsid.model.base import AbstractModel
from jaxsid.model.covariance import has_covariance
from jaxsid.model.pareto import ParetoSet
from jaxsid.model.prediction import record_errors
from jaxsid.model.rollout import Horizon, check_horizon
from jaxsid.model.scores import Score, score
from jaxsid.model.single import Model
from jaxsid.records.data import Data, with_channels
from jaxsid.records.excerpts import at_most
from jaxsid.records.fingerprint import share_known
from jaxsid.records.lags import Lags
from jaxsid.report import gains
from jaxsid.report.coverage import Coverage
from jaxsid.report.gains import LEVEL, Z_SCORE, Errors, Gain, Matrix, Rival, StepTest
from jaxsid.search import rules
from jaxsid.search.choice import evidence

T = TypeVar("T")

MOST_PATHS = 64
_SAMPLE_ROWS, _ROWS_PER_COEFFICIENT, _MOST_LAGS = 12_000, 20, 8
# An interval linearises the model again for each of its parameters.
_MOST_PROPAGATED, _MOST_WORK = 250, 1e9
# One model is clearly better than another below this ratio of errors.
_CLEARLY = 0.9


@dataclass(frozen=True, eq=False)
class Review:
    """Each measure is taken when first read, and is None where the records do not allow it.

    `given` holds the records as they came, and `data` is without their bad samples.
    """

    model: AbstractModel
    front: ParetoSet | None
    given: Data
    diagnosis: Diagnosis | None
    horizon: Horizon
    warmup: int | None

    @staticmethod
    def of(
        model: Any,
        data: Data,
        horizon: Horizon | None = None,
        warmup: int | None = None,
        **findings: Any,
    ) -> "Review":
        """`findings` go to `diagnose`."""
        front = model if isinstance(model, ParetoSet) else None
        model, data = _alike(at_usual_step(model), data)
        if horizon is None:
            horizon = front.horizon if front else "free"
            horizon = 1 if horizon == "free" and not model.inputs else horizon
        diagnosis = _if_possible(lambda: diagnose(data, **findings))
        return Review(model, front, data, diagnosis, check_horizon(horizon), warmup)

    @property
    def data(self) -> Data:
        return self.diagnosis.data if self.diagnosis else self.given

    @cached_property
    def sample(self) -> Data:
        """The rows that other models are fitted to."""
        return self.data[:_SAMPLE_ROWS] if self.data.uneven else at_most(self.data, _SAMPLE_ROWS)

    @cached_property
    def scores(self) -> list[Score]:
        """The first is the one judged by."""
        horizons: list[Horizon] = [self.horizon, 1, "free"]
        return [score(self.model, self.data, k, self.warmup) for k in dict.fromkeys(horizons)]

    @cached_property
    def fitted_share(self) -> float | None:
        """How much of these records the model was fitted to. One made by hand has no ranges."""
        info = self.model.info
        if not info.fingerprint:
            return None if info.ranges else 0.0
        outputs = (np.concatenate([r.y[:, 0] for r in d.records]) for d in (self.given, self.data))
        return max(share_known(info.fingerprint, y[~np.isnan(y)]) for y in outputs)

    @cached_property
    def residuals(self) -> ResidualTests | None:
        return _if_possible(lambda: residual_tests(self.model, self.data, warmup=self.warmup))

    @cached_property
    def floor(self) -> Float[np.ndarray, " outputs"]:
        floor = noise_floor(self.sample, self._errors(self.model, self.horizon))
        return np.minimum(floor, np.min([each.rmse for each in self.scores], axis=0))

    @cached_property
    def coverage(self) -> list[Coverage] | None:
        """Each output's, or none of them if the intervals are unbounded."""
        if not self.model.info.errors or self.scores[0].diverged:
            return None
        interval = predict_interval(self.model, self.data, LEVEL, self.horizon, self.warmup)
        measured, y, upper = map(_end_to_end, (self.data.y, interval.y, interval.upper))
        if np.isinf(upper).any():
            return []
        return list(map(Coverage.of, self.model.outputs, (measured - y).T, (upper - y).T))

    @cached_property
    def outside(self) -> int | None:
        """How many samples lie beyond the training ranges."""
        if not self.model.info.ranges:
            return None
        return int(_end_to_end(outside_training(self.model, self.data)).sum())

    @cached_property
    def linear(self) -> Linearisation | None:
        return _if_possible(lambda: linearise(self.model).sampled) if self.model.inputs else None

    @property
    def is_banded(self) -> bool:
        """Whether the model has intervals of its own that are worth their time."""
        return has_covariance(self.model) and self._is_small

    @property
    def _is_small(self) -> bool:
        count, states = self.model.parameter_count, len(self.linear.A) if self.linear else 0
        return count <= _MOST_PROPAGATED and count * states**3 <= _MOST_WORK

    @cached_property
    def banded(self) -> Linearisation | None:
        """`linear` with intervals: the model's own, or else those that these records give it."""
        if not self.linear or not self._is_small:
            return None
        if self.is_banded:
            return self.linear
        return _if_possible(lambda: linearise(self.model, data=self.sample).sampled)

    @cached_property
    def process(self) -> Model | None:
        """The model itself, if it is a process model with standard errors."""
        model = self.model
        if isinstance(model, Model) and isinstance(model.cell, Process) and has_covariance(model):
            return model
        return None

    @cached_property
    def _stated(self) -> tuple[Matrix, Matrix, Matrix]:
        """The model's gains, infinite where it integrates; its rates; and their errors."""
        unknown = np.full((len(self.model.outputs), len(self.model.inputs)), np.nan)
        if self.process:
            own, errors = gains.process_gains(self.process)
            integrates = gains.integrates_in(self.process)
            return np.where(integrates, np.inf, own), np.where(integrates, own, np.nan), errors
        if not self.linear:
            return unknown, unknown, unknown
        own, errors = self.linear.gain, unknown
        if self.is_banded:
            errors = (self.linear.gain_interval(LEVEL).upper - own) / Z_SCORE
        return np.where(np.isnan(own), np.inf, own), unknown, errors

    @cached_property
    def witness(self) -> Model | None:
        paths, diagnosis = len(self.model.inputs) * len(self.model.outputs), self.diagnosis
        if not diagnosis or not 0 < paths <= MOST_PATHS:
            return None
        return _if_possible(lambda: gains.witness_of(self.sample, diagnosis, self._stated[0]))

    @cached_property
    def rival(self) -> Rival | None:
        """The better of the witness and an ARX model of high order."""
        models = filter(None, (self.witness, _if_possible(self._arx)))
        rivals = [rival for model in models if (rival := self._beside(model, self.horizon))]
        return min(rivals, key=lambda each: np.log(each.rmse + 1e-300).sum(), default=None)

    @cached_property
    def gains(self) -> list[Gain] | None:
        witness, diagnosis, model = self.witness, self.diagnosis, self.model
        beside = witness and self._beside(witness, "free")
        if not (witness and diagnosis and beside) or diagnosis.unstable_pole:
            return None
        facts = *self._stated, self._errors(model, "free"), beside, self.sample
        return _if_possible(lambda: gains.check_gains(*facts, diagnosis))

    @cached_property
    def step_tests(self) -> list[StepTest]:
        if not (self.gains and self.witness):
            return []
        both = [self._errors(each, "free") for each in (self.witness, self.model)]
        errors = min(both, key=lambda each: np.log(_rms(each) + 1e-300).sum())
        ranges = [own for each in (self.witness, self.model) if (own := each.info.ranges)]
        spans = np.ptp(ranges, axis=2).max(axis=0)
        return gains.step_tests(self.gains, self.witness, errors, self.sample, spans)

    def _errors(self, model: AbstractModel, horizon: Horizon) -> Errors:
        warmup = self.scores[0].warmup if model is self.model else model.warmup
        return record_errors(model, with_channels(self.sample, model.channels), horizon, warmup)

    def _arx(self) -> Model:
        data, delays = self.sample, self.diagnosis.delays if self.diagnosis else {}
        room = len(data) // (_ROWS_PER_COEFFICIENT * len(data.inputs + data.outputs))
        order = int(np.clip(room, 1, _MOST_LAGS))
        spans = [range(delays[n], delays[n] + order) if n in delays else () for n in data.inputs]
        return fit_arx(data, Lags(na=order, u=spans))

    def _beside(self, other: Model, horizon: Horizon) -> Rival | None:
        """On the rows that both predict, and by the search's test, which drift cannot fake."""
        theirs = _if_possible(lambda: self._errors(other, horizon))
        if theirs is None:
            return None
        both = np.array([theirs, self._errors(self.model, horizon)])
        both[:, np.isnan(both).any(axis=0)] = np.nan
        sizes = np.array([_rms(errors) for errors in both])
        if not np.isfinite(sizes).all():
            return None
        rounding = rules.EXACT * other.scaling.y_scale

        def beats(one: int, two: int) -> list[bool]:
            return [
                bool(sizes[one, i] + rounding[i] < _CLEARLY * sizes[two, i])
                and evidence(both[one, :, i], both[two, :, i]) > rules.STRONG_EVIDENCE
                for i in range(len(rounding))
            ]

        return Rival(other, sizes[0], sizes[1], beats(0, 1), beats(1, 0))


def _alike(model: AbstractModel, data: Data) -> tuple[AbstractModel, Data]:
    """Both with the model's names, and with the units and sample time that either knows."""
    own = model.channels
    with_channels(data, own)  # It refuses another sample time.
    data = data.matched_to(own)
    pairs = zip(own.inputs + own.outputs, data.inputs + data.outputs, strict=True)
    units = {name: data.units[other] for name, other in pairs if other in data.units}
    own = replace(own, units={**units, **own.units})
    if own.continuous:
        theirs = replace(own, sample_time=data.sample_time, continuous=False)
    else:
        own = theirs = replace(own, sample_time=own.sample_time or data.sample_time)
    return model.with_info(channels=own), data.with_records(data.records, theirs)


def _if_possible(measure: Callable[[], T]) -> T | None:
    with contextlib.suppress(InputError):
        return measure()


@np.errstate(all="ignore")
def _rms(errors: Errors) -> Float[np.ndarray, " outputs"]:
    scored = ~np.isnan(errors)
    return np.sqrt(np.where(scored, errors**2, 0).sum(axis=0) / scored.sum(axis=0))


def _end_to_end(signal: Any) -> np.ndarray:
    """One table of the rows of all records."""
    rows = np.concatenate(signal) if isinstance(signal, list) else signal
    return rows.reshape(len(rows), -1)
