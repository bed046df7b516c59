"""What a review adds up to, in plain words. The verdict is no better than its worst check."""

import textwrap
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Literal, NamedTuple

import numpy as np

from jaxsid.analysis.noise_floor import NEAR_FLOOR
from jaxsid.analysis.residuals import MEANINGS
from jaxsid.analysis.words import counted, listed
from jaxsid.core.tables import Table
from jaxsid.model.rollout import horizon_name
from jaxsid.report.gains import LEVEL, TOLERANCE, Z_SCORE, Gain, StepTest
from jaxsid.report.review import Review
from jaxsid.report.wording import duration, number, quantity
from jaxsid.search.rules import EXACT

Grade = Literal["poor", "fair", "good", "note"]
_ORDER: tuple[Grade, ...] = "poor", "fair", "good", "note"
_GOOD_FIT, _FAIR_FIT = 80, 50
# Less than this share of the rows, fitted to, changes no verdict.
_FEW = 0.1


class Check(NamedTuple):
    """A `note` does not count. The `headline` is the verdict's if this is its first worst check."""

    topic: str
    grade: Grade
    text: str
    headline: str = "The model follows these records closely, and no check counts against it."


class Verdict(NamedTuple):
    """The worst of the `checks`. It prints as a table of them."""

    grade: Grade
    headline: str
    checks: list[Check]

    def table(self) -> Table:
        return Table(("check", "grade", ""), [check[:3] for check in self.checks], self.headline)

    def __repr__(self) -> str:
        lines = [
            textwrap.fill(
                text, 100, initial_indent=f"{topic:14}{grade}  ", subsequent_indent=" " * 20
            )
            for topic, grade, text, _ in self.checks
        ]
        return "\n".join([self.headline, *lines])

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


def judge(review: Review) -> Verdict:
    if where := review.scores[0].diverged:
        text = f"The prediction ({horizon_name(review.horizon)}) {where}."
        headline = "Do not use this model: its predictions grow without bound."
        return Verdict("poor", headline, [Check("Accuracy", "poor", text, headline)])
    checks = [check for each in _CHECKS if (check := each(review))]
    worst = min(checks, key=lambda check: _ORDER.index(check.grade))
    return Verdict(worst.grade, worst.headline, checks)


def _excitation(review: Review) -> Check | None:
    if not (diagnosis := review.diagnosis):
        return None
    if not diagnosis.identifiable:
        text = (
            "An input is a function of the outputs, as under feedback at a constant setpoint. A "
            "model can then fit perfectly by copying the controller. Log again with the setpoint "
            "moving, or with the loop in manual."
        )
        return Check("Excitation", "poor", text, "These records cannot show the plant.")
    if poor := [name for name, found in diagnosis.excitation.items() if found.poor]:
        who = f"{listed(poor, 6)} {'each make' if poor[1:] else 'makes'}"
        text = (
            f"In these records, {who} only a single step, ramp or sine. Judge the model on a "
            "stretch with several moves, up and down."
        )
        headline = "These records hold too few input moves to test the model fully."
        return Check("Excitation", "fair", text, headline)
    return None


def _accuracy(review: Review) -> Check:
    result, model = review.scores[0], review.model
    how = {"free": "Running with no measured outputs to correct it", 1: "One sample ahead"}.get(
        result.horizon, f"{result.horizon} samples ahead"
    )
    worst = int(result.fit.argmin())
    name, fit = model.outputs[worst], result.fit[worst]
    text = (
        f"{how}, it predicts {name}{', its worst output,' * (len(model.outputs) > 1)} with a "
        f"typical error of {quantity(result.rmse[worst], model.channels, name)}"
        + (f": a fit of {fit:.1f}%." if fit >= 0 else ", which is worse than guessing the mean.")
    )
    if fit >= _GOOD_FIT:
        return Check("Accuracy", "good", text)
    if _misses_only_disturbances(review):
        text += " The inputs explain none of the errors, which suggests a disturbance."
        headline = "The gains hold, but something else seems to move the outputs too."
        return Check("Accuracy", "fair", text, headline)
    if fit >= _FAIR_FIT:
        headline = "The model follows the main movements, with clear errors."
        return Check("Accuracy", "fair", text, headline)
    return Check("Accuracy", "poor", text, "The model does not follow these records well.")


def _misses_only_disturbances(review: Review) -> bool:
    gains, tests = review.gains, review.residuals
    if not (gains and tests and all(gain.status == "confirmed" for gain in gains)):
        return False
    outdone = review.rival and any(review.rival.wins)
    return not outdone and all(test.passed for test in tests if test.input)


def _gains(review: Review) -> Check | None:
    if not review.model.inputs:
        return None
    if review.gains is None:
        text = "They could not be checked, since no process model can be run beside this one here."
        return Check("Gains", "fair", text, "The model's gains are unchecked.")
    wrong, unknown = (
        [gain for gain in review.gains if gain.status == status]
        for status in ("contradicted", "undetermined")
    )
    sentences = []
    if wrong:
        sentences.append(f"The records contradict the gain {_paths(review, wrong)}.")
    if unknown:
        sentences.append(f"The log does not determine the gain {_paths(review, unknown)}.")
    if tests := [_step_test(review, test) for test in review.step_tests]:
        manual = " with the loops in manual" * bool(review.diagnosis and review.diagnosis.feedback)
        others = " The tests of the other inputs are listed with the gains." * (len(tests) > 1)
        sentences.append(f"To settle it{manual}, step {tests[0]}.{others}")
    text = " ".join(sentences)
    if wrong:
        return Check("Gains", "poor", text, "The records contradict the model's gain.")
    if unknown:
        return Check("Gains", "fair", text, "This log does not determine the model's gain.")
    if any(Z_SCORE * gain.error > gain.tolerance for gain in review.gains):
        text = f"The model's own intervals are within {TOLERANCE:.0%}, and these records agree."
        return Check("Gains", "good", text)
    text = (
        f"Allowing for drift and feedback, the records bear out "
        f"{'each gain that matters' if review.gains[1:] else 'the gain'} to within {TOLERANCE:.0%}."
    )
    return Check("Gains", "good", text)


def _paths(review: Review, gains: Sequence[Gain]) -> str:
    def described(gain: Gain) -> str:
        half = Z_SCORE * gain.error
        shown = f"{number(gain.shown - half)} to {number(gain.shown + half)}"
        if gain.unsettled:
            detail = "the output never settles in them"
        else:
            own = "integrates" if np.isinf(gain.modelled) else f"has {number(gain.modelled)}"
            detail = f"the model {own}, and the records "
            detail += f"allow {shown}" if half < np.inf else "say nothing"
        names = review.model.inputs[gain.source], review.model.outputs[gain.output]
        return f"from {names[0]} to {names[1]} ({detail})"

    return listed([described(gain) for gain in gains], 3)


def _step_test(review: Review, test: StepTest) -> str:
    name = review.model.inputs[test.source]
    return (
        f"{name} {test.steps} times, up and down by "
        f"{quantity(test.size, review.model.channels, name, 2)}, holding each step for "
        f"{duration(test.hold, review.data)}"
    )


def _linear(review: Review) -> Check | None:
    if not (rival := review.rival):
        return None
    model = review.model
    with np.errstate(all="ignore"):
        ratios = np.nan_to_num(rival.rmse / rival.own_rmse, nan=1)
    index = int(np.argmin(np.where(rival.wins, 0, 1) + ratios / (1 + ratios)))
    name = model.outputs[index]
    theirs, ours = (quantity(own[index], model.channels, name) for own in rival[1:3])
    text = (
        f"For comparison, a linear model was fitted to these very rows. It misses {name} by "
        f"{theirs}, against this model's {ours}"
    )
    if any(rival.wins):
        headline = "A linear model does clearly better."
        return Check("Linear model", "fair", f"{text}, and that is not luck.", headline)
    if all(rival.loses):
        return Check("Linear model", "good", f"{text}: this one knows more of the plant.")
    if any(rival.loses):
        better = listed(list(compress(model.outputs, rival.loses)), 6)
        return Check("Linear model", "good", f"{text}. This one knows more of {better}.")
    text += ". Allowing for luck and drift, neither is clearly better."
    return Check("Linear model", "good", text)


def _floor(review: Review) -> Check | None:
    if (review.scores[0].relative_mse < EXACT**2).all():
        return Check("Noise floor", "good", "The errors are only rounding.")
    with np.errstate(all="ignore"):
        ratios = review.scores[0].rmse / review.floor
    if not np.isfinite(ratios).any():
        return None
    index = int(np.where(np.isfinite(ratios), ratios, 0).argmax())
    name = review.model.outputs[index]
    text = (
        f"About {quantity(review.floor[index], review.model.channels, name, 2)} of {name} is "
        f"noise that nothing foretells. The error is {number(ratios[index])} times that"
    )
    if ratios[index] <= NEAR_FLOOR:
        return Check("Noise floor", "good", f"{text}, so little is left to gain.")
    return Check("Noise floor", "note", f"{text}. The rest is drift, or what the model lacks.")


def _rows(review: Review) -> Check:
    share, front = review.fitted_share, review.front
    if share is not None and share < _FEW:
        which = f"only {share:.0%}" if share else "none"
        return Check("Rows", "good", f"The model was fitted to {which} of these rows.")
    if share is None:
        text = "The model does not record its rows. If it was fitted to these, they flatter it."
    else:
        which = "these same rows" if share > 1 - _FEW else f"about {share:.0%} of these rows"
        text = f"The model was fitted to {which}, which flatters it."
    if front and np.isfinite(error := front.errors[front.best_index]):
        text += f" On rows held out during the search, its fit was {100 * (1 - error):.1f}%."
        if 100 * (1 - error) >= _GOOD_FIT:
            return Check("Rows", "note", text)
    headline = "The model looks right, but needs records that it was not fitted to."
    return Check("Rows", "fair", f"{text} Judge it on another log too.", headline)


def _pattern(review: Review) -> Check:
    # Without gains to check, only this tells a good forecaster from a slow signal.
    failed: Grade = "note" if review.model.inputs else "fair"
    headline = "The model fits, but may have left something that can be predicted."
    if not (tests := review.residuals):
        return Check("Residuals", failed, "They could not be tested for a pattern.", headline)
    if tests.passed:
        return Check("Residuals", "good", "The tests find no pattern in its one-step errors.")
    reasons = dict.fromkeys(MEANINGS[test.name] for test in tests if not test.passed)
    text = (
        f"Its one-step errors show a pattern: {'; '.join(reasons)}. A model tuned for free run "
        "on noisy records can show this and still simulate well."
    )
    return Check("Residuals", failed, text, headline)


def _intervals(review: Review) -> Check | None:
    headline = "The model fits, but the intervals around its predictions do not hold here."
    if (outputs := review.coverage) is None:
        return None
    if not outputs:
        text = "They are unbounded, because the model diverged on its held-out records."
        return Check("Intervals", "fair", text, headline)
    worst = min(outputs, key=lambda each: (not each.is_low, each.chance))
    whose = f" of {worst.output}, its worst output" if outputs[1:] else ""
    text = f"Its {LEVEL:.0%} intervals hold {worst.share:.0%} of the measurements{whose}."
    if worst.is_too_low(len(outputs)):
        text += " They are too narrow here. This concerns predictions, and not gains or lags."
        return Check("Intervals", "fair", text, headline)
    if worst.is_low:
        samples = counted(round(worst.independent), "independent sample")
        text += f" Chance allows that, since the errors amount to only {samples}."
    return Check("Intervals", "note" if worst.is_low else "good", text)


def _range(review: Review) -> Check | None:
    if not review.outside:
        text = "All samples lie within the values that the model was trained on."
        return None if review.outside is None else Check("Range", "good", text)
    text = (
        f"At {review.outside:,} of the {len(review.data):,} samples the model is outside the "
        "values that it was trained on."
    )
    # These rows are scored with the rest, so they test it out there.
    return Check("Range", "note", text)


def _repairs(review: Review) -> Check | None:
    if not (count := review.data.missing - review.given.missing):
        return None
    text = f"{count:,} look like a failed sensor's. They are marked below, and are not scored."
    return Check("Bad samples", "note", text)


_CHECKS: tuple[Callable[[Review], Check | None], ...] = (
    *(_excitation, _gains, _accuracy, _linear, _floor),
    *(_rows, _pattern, _intervals, _range, _repairs),
)
