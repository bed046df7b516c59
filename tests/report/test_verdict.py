import numpy as np
import pytest
from scipy.signal import lfilter

import jaxsid
from jaxsid import Data
from jaxsid.analysis.noise_floor import noise_floor
from jaxsid.report.coverage import Coverage
from jaxsid.report.review import Review
from jaxsid.report.verdict import _intervals, judge
from tests.analysis.models import first_order, first_order_record
from tests.handmade import linear


def checks(model, data):
    verdict = judge(Review.of(model, data))
    return verdict.grade, {check.topic: check for check in verdict.checks}


def drifting(u, seed, drift):
    """A gain of 1 and a lag of 20 samples, under a random walk."""
    walk, noise = np.random.default_rng(seed).normal(size=(2, len(u)))
    return Data(u=u, y=lfilter([0, 0.05], [1, -0.95], u) + drift * walk.cumsum() + 0.02 * noise)


def test_a_close_fit_does_not_pass_a_wrong_gain():
    # Under quick moves, a larger gain behind a longer lag looks just the same.
    data = drifting(np.tile([1.0] * 4 + [-1.0] * 4, 150) + np.sin(0.4 * np.arange(1200)), 0, 0)
    wrong = first_order(1 - 0.05 / 1.7, 0.05)
    assert jaxsid.static_gain(wrong) == pytest.approx(1.7)
    assert jaxsid.score(wrong, data).fit > 80
    grade, found = checks(wrong, data)
    assert grade == "poor" and "contradict the gain from u to y" in found["Gains"].text
    assert checks(first_order(0.95, 0.05), data)[1]["Gains"].grade == "good"


def test_the_rate_of_a_level_is_checked():
    u = jaxsid.systems.aprbs(600, hold=(10, 40))
    noise = 0.02 * np.random.default_rng(0).normal(size=600)
    level = Data(u=u, y=lfilter([0, 0.05], [1, -1], u - u[0]) + noise)
    model = jaxsid.fit_process(level, integrator=True)
    assert [gain.status for gain in Review.of(model, level).gains] == ["confirmed"]
    (gain,) = Review.of(model, Data(u=u, y=1.7 * level.y)).gains
    assert gain.status == "contradicted" and gain.shown == pytest.approx(0.085, rel=0.05)
    settling = checks(model, drifting(u, 0, 0))[1]["Gains"]
    assert settling.grade == "poor" and "the model integrates" in settling.text


def test_the_test_that_is_asked_for_determines_the_gain():
    u = np.repeat([0, 0.3, -0.3, 0.3, 0], 120)
    review = Review.of(first_order(0.95, 0.05), drifting(u, 1, 0.04))
    (gain,), (test,) = review.gains, review.step_tests
    assert gain.status == "undetermined"
    assert f"step u {test.steps} times" in judge(review).checks[0].text
    u = np.repeat(np.arange(test.steps + 1) % 2 * test.size, test.hold)
    found = jaxsid.parameters(jaxsid.fit_process(drifting(u, 2, 0.04)))["gain"]
    assert 1.645 * found.error < 0.25 and abs(found.value - 1) < 3 * found.error


def test_rows_that_were_fitted_to_are_named_and_never_green():
    data = jaxsid.systems.example("heater", 1200)
    training, fresh = data.split(0.5)
    model = jaxsid.fit_process(training)
    found = [checks(model, each) for each in (training, data, fresh)]
    assert [grade for grade, _ in found] == ["fair", "fair", "good"]
    for (_, own), words in zip(found, ["these same rows", "about 5", "none of"], strict=True):
        assert words in own["Rows"].text


def test_a_model_that_copies_the_controller_is_refused():
    data = jaxsid.systems.example("pi-constant")
    model = jaxsid.fit_arx(data, jaxsid.Lags(1, 2, 0))
    assert jaxsid.score(model, data).fit > 99
    assert checks(model, data)[1]["Excitation"].grade == "poor"


def test_a_nonlinear_model_is_checked_by_its_errors_and_set_against_a_linear_one():
    training, fresh = (jaxsid.systems.example("polynomial", 400, key, 0.01) for key in (0, 1))
    model = jaxsid.fit_polynomial(training, jaxsid.Lags(2, 2), degree=2, terms=5)
    grade, found = checks(model, fresh)
    assert grade == "good" and "knows more" in found["Linear model"].text
    assert found["Noise floor"].grade == "good"
    assert checks(model, Data(u=fresh.u, y=fresh.y + 0.5 * fresh.u))[0] == "poor"


def test_what_was_not_tested_is_admitted():
    data = first_order_record(0.5, 500, 0, noise=0.01)
    grade, found = checks(first_order(0.5), data[:5])
    assert grade == "fair" and "could not be" in found["Gains"].text
    assert "could not be tested" in found["Residuals"].text
    narrow = jaxsid.calibrate(first_order(0.5), data)
    assert "too narrow" in checks(narrow, first_order_record(0.5, 500, 1))[1]["Intervals"].text


@pytest.mark.parametrize("pole", [0, 0.9, 0.997])
def test_only_intervals_that_are_too_narrow_are_called_so_however_slow_the_errors(pole):
    shocks = np.random.default_rng(0).normal(0, np.sqrt(1 - pole**2), (200, 3000))
    logs = lfilter([1], [1, -pole], shocks)[:, 2000:]
    sound, narrow = (
        [Coverage.of("y", errors, np.full(1000, width)) for errors in logs]
        for width in (1.645, 0.3)
    )
    assert (np.mean([each.is_low for each in sound]) > 0.1) == (pole > 0.99)
    assert np.mean([each.is_too_low(1) for each in sound]) <= 0.02
    assert np.mean([each.is_too_low(1) for each in narrow]) > 0.9


def test_a_spell_of_drift_is_a_note_and_one_bad_output_is_named():
    model = linear(np.eye(2), jaxsid.Lags(nb=1, nk=0), inputs=2)
    u, noise, other = np.random.default_rng(0).normal(size=(3, 500, 2))
    model = jaxsid.calibrate(model, Data(u=u, y=u + noise))
    spell = 0.1 * other + 2 * np.sin(np.linspace(0, np.pi, 500))[:, None]
    for errors, grade in ((spell, "note"), (other * [0.5, 1.6], "fair")):
        check = _intervals(Review(model, None, Data(u=u, y=u + errors), None, "free", None))
        assert check.grade == grade
    assert "measurements of y2" in check.text


@pytest.mark.parametrize("name", ["linear", "polynomial", "dead-time"])
def test_the_noise_floor_is_found_behind_a_poor_model(name):
    noisy, clean = (jaxsid.systems.example(name, 3000, noise=size) for size in (0.1, 0))
    errors = (0.9 * clean.y - noisy.y)[:, None]
    assert 0.095 < noise_floor(noisy, errors) < 0.11
