"""Process models from logs of known plants."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import jaxsid
from jaxsid import Data, InputError, fit_process, parameters
from jaxsid.fit.family import built_in
from jaxsid.fit.scope import scope_of
from jaxsid.model.covariance import numbers
from jaxsid.model.quantities import ProcessPath
from jaxsid.records.data import Record
from jaxsid.solvers.arma import DISTURBANCES, Noise, noise_of
from jaxsid.solvers.filters import Series
from jaxsid.solvers.process.forms import Paths, Rules, sources
from jaxsid.solvers.process.search import Search, searched
from tests import plants

# The dead times share their whole part, so the models share compiled programs.
FORMS = {
    "P1": ([2], [12, 1], 4.4),
    "P2": ([-1.5], [100, 25, 1], 4.7),
    "P2U": ([1], [36, 3, 1], 4.1),
    "P2Z": ([-12, 1], [100, 25, 1], 4.5),
    "P0I": ([0.02], [1, 0], 4.2),
    "P1I": ([0.02], [10, 1, 0], 4.5),
    "P1IZ": ([-0.3, 0.02], [10, 1, 0], 4.9),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_found_and_sampled_exactly(form):
    rng = np.random.default_rng(0)
    u = plants.moves(rng, 1000, 50)
    y = plants.respond(u, *FORMS[form]) + 1e-4 * rng.normal(size=1000)
    data = Data(u=50 + 10 * u, y=300 + 10 * y)
    model = fit_process(data)
    assert model.cell.structure == form
    step = jaxsid.simulate(model, np.full(150, 51.0), data[: model.warmup]) - 300
    assert_allclose(step, plants.step_response(*FORMS[form], 150), atol=1e-3)
    assert jaxsid.score(model, data).rmse < 2e-3


def assert_near(model, **truth):
    """Each value lies within three standard errors, and those are a small part of it."""
    table = parameters(model)
    for name, true in truth.items():
        value, error = table[name.replace("_", " ")]
        assert abs(value - true) < 3 * error < 0.5 * abs(true), name


def test_it_prints_in_the_units_of_the_data_and_goes_to_python_control():
    u, y = plants.lag_log(np.random.default_rng(1), upset=0.02)
    units = {"valve": "%", "level": "m"}
    data = Data(u=10 * u, y=y, sample_time=2, inputs=["valve"], outputs=["level"], units=units)
    model = fit_process(data)
    assert_near(model, gain=0.2, lag=40, second_lag=10, dead_time=8.6)
    gain, slow, fast, delay = (own.value for own in list(parameters(model).values())[:4])
    written = f"{gain:.4g} exp(-{delay:.4g} s) / (({slow:.4g} s + 1) ({fast:.4g} s + 1)) [m per %]"
    assert written in repr(model) and f"gain {gain:.4g} ± " in repr(model)
    pytest.importorskip("control")
    s = 0.05j
    exact = gain * np.exp(-delay * s) / (slow * s + 1) / (fast * s + 1)
    assert_allclose(jaxsid.to_control(model, continuous=True)(s), exact, rtol=1e-6)


def test_feedback_does_not_bias_it():
    model = fit_process(Data(**plants.loop_log(np.random.default_rng(0))))
    assert_near(model, gain=2, dead_time=5)


def test_absent_paths_are_found_and_have_an_error():
    rng = np.random.default_rng(2)
    u = np.column_stack([plants.moves(rng, 1500, 50) for _ in range(2)])
    first = plants.respond(u[:, 0], *FORMS["P1"]) + plants.respond(u[:, 1], *FORMS["P2"])
    y = np.c_[first, plants.respond(u[:, 1], *FORMS["P1I"])] + 0.03 * rng.normal(size=(1500, 2))
    data = Data(u=u, y=y + np.c_[plants.drift(rng, 1500, 0.1), np.zeros(1500)])
    model = fit_process(data)
    assert model.cell.structure == "P1 P2 / - P1I"
    assert_near(model, gain_from_u1_to_y1=2, gain_from_u2_to_y1=-1.5, gain_from_u2_to_y2=0.02)
    value, error = parameters(model)["gain from u1 to y2"]
    assert value == 0 < error < 0.1
    drifting, level = jaxsid.score(model, data, 1).mse
    assert drifting == pytest.approx(model.info.details["innovation_variance"][0], rel=0.02)
    assert level < 1.1 * 0.03**2


def lab_values(u, y):
    return u, np.where(np.arange(len(y)) % 30, np.nan, y)


def gaps(u, y):
    rng = np.random.default_rng(0)
    u[rng.random(len(u)) < 0.02], y[rng.random(len(y)) < 0.3] = np.nan, np.nan
    u[900:1000] = y[2000:2300] = np.nan
    return u, y


def pieces(u, y):
    return [[signal[first : first + 170] for first in range(90, 2800, 250)] for signal in (u, y)]


@pytest.mark.parametrize("spoil", [lab_values, gaps, pieces])
def test_a_broken_log_gives_the_same_plant(spoil):
    u, y = spoil(*plants.lag_log(np.random.default_rng(3), 3000, upset=0.05))
    assert_near(fit_process(Data(u=u, y=y)), gain=2)


@pytest.mark.parametrize(
    ("rows", "hold", "plant"),
    [
        (5000, 300, ([2], [40, 1], 450.5)),
        (9000, 1500, ([2], [50_000, 600, 1], 60.0)),
        (20_000, 10, ([2], [4, 1], 1.5)),
    ],
    ids=["long dead time", "oversampled", "long log"],
)
def test_time_scales(rows, hold, plant):
    rng = np.random.default_rng(4)
    u = plants.moves(rng, rows, hold)
    y = plants.respond(u, *plant) + 0.02 * rng.normal(size=rows)
    model = fit_process(Data(u=u, y=y)[rows // 8 :])
    assert_near(model, gain=2, dead_time=plant[2])


@pytest.mark.parametrize("seed", range(4))
def test_neither_an_inverse_response_nor_a_jump_misleads_it(seed):
    rng = np.random.default_rng(seed)
    u = plants.moves(rng, 2000, 90)
    inverse = plants.respond(u, [-25, 1], [240, 38, 1], 10) + plants.drift(rng, 2000, 0.2, 0.995)
    jumps = np.cumsum((rng.random(2000) < 0.003) * rng.normal(size=2000))
    for y in (inverse, plants.respond(u, [2], [240, 38, 1], 10) / 2 + jumps / 2):
        model = fit_process(Data(u=u, y=y + 0.02 * rng.normal(size=2000)))
        value, error = parameters(model)["gain"]
        assert abs(value - 1) < 3 * error < 0.75


@pytest.mark.parametrize("seed", [4, 5, 21])
def test_a_ringing_plant_gets_its_small_lead(seed):
    rng = np.random.default_rng(seed)
    u = np.sign(rng.normal(size=1500))
    y = plants.respond(u, [1, 7.5], [4, 1.5, 1], 0)
    model = fit_process(Data(u=u, y=y + lfilter([1, 0.5], [1, -0.95], 0.4 * rng.normal(size=1500))))
    assert model.cell.structure == "P2ZU"


def test_a_level_that_drifts_more_than_it_responds():
    misses = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        u = np.repeat(np.resize([0.7, -0.7], 55), rng.integers(25, 70, 55))
        y = plants.respond(u, [0.01], [15, 1, 0], 7) + np.cumsum(0.022 * rng.normal(size=len(u)))
        model = fit_process(Data(u=u, y=y + 0.03 * rng.normal(size=len(u))))
        path, (rate, error) = ProcessPath.of(model, 0, 0), parameters(model)["gain"]
        assert path.integrates and path.lag > 1 and path.dead_time > 0
        misses.append((rate - 0.01) / error)
    assert np.sqrt(np.mean(np.square(misses))) < 1.4


def test_an_integrator_whose_input_starts_far_from_its_mean():
    rng = np.random.default_rng(0)
    u = np.r_[np.zeros(30), 1 + plants.moves(rng, 570, 25)]
    y = plants.respond(u, [0.05], [1, 0], 0) + 0.02 * rng.normal(size=600)
    assert fit_process(Data(u=u, y=y)).cell.structure == "P0I"


def test_the_only_step_may_come_in_the_second_row():
    u = np.minimum(np.arange(200.0), 1)
    y = plants.respond(u, [2], [20, 1], 0) + 0.02 * np.random.default_rng(5).normal(size=200)
    assert_near(fit_process(Data(u=u, y=y)), gain=2, lag=20)


def test_an_input_shows_in_its_own_row_only_if_the_caller_allows():
    u = np.random.default_rng(6).normal(size=500)
    data = Data(u=u, y=lfilter([0.4], [1, -0.6], u))
    assert jaxsid.score(fit_process(data, direct=True), data).rmse < 1e-4
    assert fit_process(data).regressors.u.lag.min() > 0


def test_what_the_user_fixes_or_bounds_holds():
    u, y = plants.lag_log(np.random.default_rng(7))
    data = Data(u=np.c_[u, np.roll(u, 300)], y=y, sample_time=2)
    paths = {("u1", "y"): {"dead_time": 6, "gain": (None, 1.5)}, ("u2", "y"): {"gain": 0}}
    table = parameters(fit_process(data, order=1, paths=paths, disturbance="none"))
    assert table["dead time from u1 to y"] == (6, 0) and table["gain from u2 to y"] == (0, 0)
    assert table["gain from u1 to y"].value == pytest.approx(1.5) and len(table) == 4
    wrong_sign = fit_process(data.select(["u1"]), gain=(None, 0), dead_time=(0, 20))
    assert parameters(wrong_sign)["gain"].value <= 0


def test_the_search_refits_the_structure_that_the_diagnosis_found(monkeypatch):
    u, y = plants.lag_log(np.random.default_rng(8), 2400)
    scope = scope_of(Data(u=u, y=y), None, "free", 13, None)
    assert scope.diagnosis.paths
    monkeypatch.setattr(Search, "improve", None)
    (family,) = built_in("process")
    whole = family.start(None, scope.data, scope)
    assert_near(whole, gain=2)
    other = family.start(None, Data(u=u, y=1.5 * y)[1200:], scope)
    assert other.cell.structure == whole.cell.structure and whole.history <= 13
    assert ProcessPath.of(other, 0, 0).gain == pytest.approx(3, rel=0.1)


def test_a_spent_budget_ends_the_search_with_its_paths_and_noise():
    u = np.random.default_rng(0).normal(size=1000)
    y = lfilter([0, 1, -1, 0.8], np.poly([0.95j, -0.95j, 0.9 + 0.3j, 0.9 - 0.3j]), u)
    brief, full = (Series([Record(u[:, None], y[:, None])], 0) for _ in range(2))
    meaning = Paths([Rules((0, 50))], 1000)
    found = searched(brief, meaning, DISTURBANCES["auto"], 50)
    searched(full, meaning, DISTURBANCES["auto"])
    assert brief.spent < 0.7 * full.spent
    assert sources(found.values) == [0] and noise_of(found.values) == Noise(2, 2)


def test_training_keeps_the_disturbance_and_finds_the_same_fit():
    data = Data(**dict(zip("uy", plants.lag_log(np.random.default_rng(9), 600), strict=True)))
    model = fit_process(data)
    trained = jaxsid.train(model.replaced(cell=replace(model.cell, gain=model.cell.gain / 2)), data)
    ours, theirs = (parameters(each)["gain"] for each in (trained, model))
    assert trained.disturbance is not None and abs(ours.value - theirs.value) < theirs.error
    assert ours.error == pytest.approx(theirs.error, rel=0.4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": 3}, "no path has order=3"),
        ({"order": 1, "zero": True, "integrator": False}, "a zero needs"),
        ({"gain": (2, 1)}, "gain is a number or a pair"),
        ({"dead_time": -3}, "dead_time must lie"),
        ({"dead_time": 500}, "dead time .* longer than"),
        ({"disturbance": "pink"}, "the disturbance is one of"),
        ({"direct": [True, False]}, "direct is"),
        ({"direct": "no"}, "direct is"),
        ({"paths": {("u", "z"): {}}}, "no output named 'z'"),
        ({"paths": {("u", "y"): {"delay": 1}}}, "no option 'delay'"),
    ],
)
def test_bad_options_are_named(options, message):
    u, y = plants.lag_log(np.random.default_rng(0), 200)
    with pytest.raises(InputError, match=message):
        fit_process(Data(u=u, y=y), **options)


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(10, 80), st.sampled_from([0, 1, 2, 3]))
@pytest.mark.filterwarnings("ignore::jaxsid.DataWarning")
def test_any_short_record_gives_a_finite_model(seed, rows, kind):
    rng = np.random.default_rng(seed)
    u = rng.normal(size=rows).round(seed % 2)
    y = [np.zeros(rows), rng.normal(size=rows), np.cumsum(np.cumsum(u)), 1.2 ** np.arange(rows)]
    model = fit_process(Data(u=u, y=y[kind]))
    assert np.isfinite(numbers(model)).all() and "nan" not in repr(model)
