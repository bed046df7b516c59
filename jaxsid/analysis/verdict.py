"""What a model's checks on some records add up to, in plain words."""

from typing import Any, Literal, NamedTuple

import numpy as np

from jaxsid.analysis.intervals import predict_interval
from jaxsid.analysis.residuals import MEANINGS, ResidualTests, residual_tests
from jaxsid.analysis.validity import outside_training
from jaxsid.core.errors import InputError
from jaxsid.model.base import AbstractModel
from jaxsid.model.rollout import Horizon, horizon_name
from jaxsid.model.scores import Score, score
from jaxsid.records.data import Data

Grade = Literal["good", "fair", "poor"]
LEVEL = 0.9
_GOOD_FIT, _FAIR_FIT = 80, 50


class Verdict(NamedTuple):
    """A headline, its reasons, and their sources. `scores[0]` is the one judged by."""

    grade: Grade
    headline: str
    findings: list[str]
    scores: list[Score]
    residuals: ResidualTests | None


def judge(model: AbstractModel, data: Data, horizon: Horizon, warmup: int | None) -> Verdict:
    """The grade follows the worst output's fit at `horizon`. Other checks qualify it."""
    horizons: list[Horizon] = [horizon, 1, "free"]
    scores = [score(model, data, k, warmup) for k in dict.fromkeys(horizons)]
    grade, headline = _headline(scores[0])
    findings = _accuracy(model, scores[0])
    try:
        residuals = residual_tests(model, data, warmup=warmup)
        findings.append(_pattern(residuals))
    except InputError as error:
        residuals = None
        findings.append(f"The errors could not be tested for a pattern: {error}.")
    if model.info.errors and not scores[0].diverged:
        findings += _coverage(model, data, scores[0])
    if model.info.ranges:
        outside = int(_rows(outside_training(model, data)).sum())
        findings.append(
            f"At {outside:,} of the {len(data):,} samples the model is outside the values that it "
            "was trained on, and is guessing."
            if outside
            else "All samples lie within the values that the model was trained on."
        )
    findings.append("If the model was fitted to these same records, all of this flatters it.")
    return Verdict(grade, headline, findings, scores, residuals)


def _headline(result: Score) -> tuple[Grade, str]:
    worst = result.fit.min()
    if result.diverged:
        return "poor", "Do not use this model: its predictions grow without bound."
    if worst >= _GOOD_FIT:
        return "good", "The model follows these records closely."
    if worst >= _FAIR_FIT:
        return "fair", "The model follows the main movements, with clear errors."
    return "poor", "The model does not follow these records well."


def _accuracy(model: AbstractModel, result: Score) -> list[str]:
    if result.diverged:
        return [f"The prediction ({horizon_name(result.horizon)}) {result.diverged}."]
    how = {"free": "Running with no measured outputs to correct it", 1: "One sample ahead"}.get(
        result.horizon, f"{result.horizon} samples ahead"
    )
    return [
        f"{how}, it predicts {name} with a typical error of "
        + f"{rmse:.3g} {model.channels.units.get(name, '')}".rstrip()
        + (f": a fit of {fit:.1f}%." if fit >= 0 else ", which is worse than guessing the mean.")
        for name, rmse, fit in zip(model.outputs, result.rmse, result.fit, strict=True)
    ]


def _pattern(residuals: ResidualTests) -> str:
    if residuals.passed:
        return "The tests find no pattern in its one-step errors."
    reasons = dict.fromkeys(MEANINGS[test.name] for test in residuals if not test.passed)
    return (
        f"Its one-step errors show a pattern, so a better model may exist: {'; '.join(reasons)}. "
        "A model tuned for free run on noisy records can show this and still simulate well."
    )


def _coverage(model: AbstractModel, data: Data, result: Score) -> list[str]:
    interval = predict_interval(model, data, LEVEL, result.horizon, result.warmup)
    y, lower, upper = map(_rows, (data.y, interval.lower, interval.upper))
    # Warm-up rows have bounds of no width, and are not predictions.
    scored = (upper > lower) & ~np.isnan(y)
    if not np.isfinite(upper[scored]).all():
        return ["Its intervals are unbounded, because it diverged on its held-out records."]
    if not scored.any():
        return []
    share = ((lower <= y) & (y <= upper))[scored].mean()
    warning = " They are too narrow for these records." if share < LEVEL - 0.1 else ""
    return [f"Its {LEVEL:.0%} intervals hold {share:.0%} of the measurements.{warning}"]


def _rows(signal: Any) -> np.ndarray:
    return np.concatenate(signal) if isinstance(signal, list) else signal
