"""Physical models, against SciPy. They share a few structures, as each compiles."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.signal import cont2discrete, lsim

import jaxsid
from experiments.physical.plants import DUFFING, REACTOR
from jaxsid import InputError, Parameter
from jaxsid.fit.training.disturbed import _doubted


def heating(x, u, p):
    return jnp.array([(p["gain"] * u[0] - x[0] / p["R"]) / p["C"]])


def heated(time, u, p, first):
    """The exact response to held inputs."""
    y = [first]
    for step, held in zip(np.diff(time), u, strict=False):
        rest = p["gain"] * p["R"] * held
        y.append(rest + (y[-1] - rest) * math.exp(-step / (p["R"] * p["C"])))
    return np.array(y)


TRUTH, GENERATOR = {"gain": 1.0, "R": 0.015, "C": 2.5e6}, np.random.default_rng(0)
TIME = np.cumsum(GENERATOR.exponential(3000, 400))
POWER = GENERATOR.uniform(0, 1000, 40).repeat(10)
CLEAN, NOISE = heated(TIME, POWER, TRUTH, 3.0), 0.1 * GENERATOR.standard_normal(400)
GUESSES = {"gain": Parameter(1.0, prior=1e-9), "R": Parameter(0.045, lower=0, unit="K/W"), "C": 8e5}


def fit(y=CLEAN + NOISE, **guesses):
    data = jaxsid.Data(u=POWER, y=y, time=TIME)
    start = jaxsid.ode(data, heating, state={"room": 0.0}, parameters=GUESSES | guesses)
    return jaxsid.train(start, data)


def test_uneven_samples_give_the_estimates_and_errors_of_least_squares():
    def errors(point):
        p = TRUTH | {"R": point[0] / 100, "C": point[1] * 1e6}
        return heated(TIME, POWER, p, point[2]) - CLEAN - NOISE

    best = least_squares(errors, [1.5, 2.5, 3], xtol=1e-14, ftol=1e-14)
    spread = np.sqrt(np.diag(np.linalg.inv(best.jac.T @ best.jac)) * (best.fun**2).sum() / 396)
    model = fit()
    table = jaxsid.parameters(model)
    found = np.array([table["R"], table["C"]]) * [[100], [1e-6]]
    np.testing.assert_allclose(found[:, 0], best.x[:2], rtol=1e-5)
    np.testing.assert_allclose(found[:, 1], spread[:2], rtol=0.01)
    assert model.info.details["initial_states"][0, 0] == pytest.approx(best.x[2], rel=1e-4)
    assert "R [K/W]" in repr(table) and model.inputs == ("u",)


def test_each_record_has_its_own_initial_state():
    ys = [heated(TIME[:200], POWER[:200], TRUTH, first) for first in (-20.0, 35.0)]
    data = jaxsid.Data(u=[POWER[:200]] * 2, y=ys, time=[TIME[:200]] * 2)
    start = jaxsid.ode(data, heating, state={"room": 0.0}, parameters=GUESSES)
    states = jaxsid.train(start, data).info.details["initial_states"]
    np.testing.assert_allclose(states, [[-20], [35]], rtol=1e-6)


def test_errors_that_drift_widen_the_standard_errors():
    slow = np.convolve(
        np.random.default_rng(1).standard_normal(499), 0.9 ** np.arange(100), "valid"
    )
    white, coloured = (jaxsid.parameters(fit(CLEAN + e)) for e in (NOISE, 0.1 * slow / slow.std()))
    assert 2.5 < coloured["R"].error / white["R"].error < 6


def test_a_fit_in_doubt_takes_on_the_plain_fits_errors_and_its_distance():
    plain, other = fit(), fit(1.003 * (CLEAN + NOISE))
    (value, error), (moved, own) = (jaxsid.parameters(each)["R"] for each in (plain, other))
    expected = math.hypot(error, own, moved - value)
    assert jaxsid.parameters(_doubted(other, plain))["R"] == pytest.approx((moved, expected), 0.01)


def test_what_cannot_be_told_apart_is_named_with_what_can():
    table = jaxsid.parameters(fit(gain=2.0))
    assert table.unidentifiable == ["gain", "R", "C"]
    (note,) = table.notes
    assert "gain, R and C cannot be told apart" in note and "R * C = 3.7" in note


def test_bounds_hold_and_a_prior_is_weighed_against_the_records():
    free = jaxsid.parameters(fit())["C"]
    bounded = jaxsid.parameters(fit(C=Parameter(1e6, lower=1e5, upper=2e6)))
    assert 1.999e6 < bounded["C"].value <= 2e6 and "C is at its upper bound" in bounded.notes[0]
    pulled = jaxsid.parameters(fit(C=Parameter(free.value + 2 * free.error, prior=free.error)))["C"]
    assert (pulled.value - free.value) / free.error == pytest.approx(1, abs=0.05)
    assert pulled.error / free.error == pytest.approx(0.5**0.5, abs=0.02)


def test_a_file_takes_back_only_functions_that_compute_the_same(tmp_path):
    model, path = fit(), tmp_path / "room.jaxsid"
    jaxsid.save(model, path)
    assert jaxsid.load(path, rates=lambda x, u, p: heating(x, u, p)) == model
    assert jaxsid.load(path, cells=[heating]) == model
    for given, message in (
        ({}, r"holds no code.*rates=\.\.\."),
        ({"rates": lambda x, u, p: 1.001 * heating(x, u, p)}, "rates does not compute what it did"),
        ({"rates": heating, "output": lambda x, u, p: 2 * x}, "output does not compute"),
    ):
        with pytest.raises(InputError, match=message):
            jaxsid.load(path, **given)


def spring(x, u, p):
    return jnp.array([x[1], u[0] - p["k"] * x[0] - 0.3 * x[1]])


def test_interpolated_inputs_are_exact_in_the_linearisation_and_the_export():
    time, system = 0.7 * np.arange(60), ([[0, 1], [-4, -0.3]], [[0], [1]], [[1, 0]], [[0]])
    u = np.random.default_rng(0).standard_normal(60)
    _, y, x = lsim(system, u, time, X0=[0.5, 0])
    data = jaxsid.Data(u=u, y=y, time=time)
    model = jaxsid.ode(data, spring, state=[0.5, 0], parameters={"k": 4}, interpolate=True)
    point = jaxsid.linearise(model, u=0.1)
    np.testing.assert_allclose(point.A, system[0], atol=1e-12)
    np.testing.assert_allclose(point.frequency_response([9.0]).ravel(), 1 / (4 - 81 + 2.7j))
    held = cont2discrete(tuple(map(np.array, system)), 0.7)[0]
    np.testing.assert_allclose(point.sampled.A[1:, 1:], held, atol=1e-10)
    pytest.importorskip("casadi")
    following = jaxsid.to_casadi(model).advance(np.r_[u[7], x[7]], u[8])
    np.testing.assert_allclose(following.full().ravel(), np.r_[u[8], x[8]], atol=1e-10)


def test_a_stiff_plant_is_integrated_accurately_at_any_instants():
    from jaxsid.fit.physical.pieces import Pieces

    data = REACTOR._replace(noise=[0, 0, 0], uneven=True).record(0, 60)
    model = REACTOR.start(data, REACTOR.truth)
    assert model.cell.method == "stiff"
    pieces = Pieces.of(data.aligned_to(model.channels), 0)
    errors = pieces.run(model.with_time_step(), np.array([REACTOR.state])).errors
    assert abs(errors).max() < 1e-4


def test_dry_friction_sticks_at_any_tolerance():
    from jaxsid.cells.integrators import adaptive

    with jax.enable_x64():
        speed = adaptive(
            lambda v: 0.002 - 0.01 * jnp.sign(v), jnp.array([0.001]), "explicit", 1e-10, 1.0, 2048
        )
        assert abs(speed) < 1e-4


def test_multiple_shooting_fits_a_ringing_plant_and_an_unstable_one():
    ringing = DUFFING.record(0, 600)
    # The same equations with a negative spring, held upright by feedback.
    upright, x, rows = DUFFING.truth | {"k": -8.0}, np.zeros(2), []
    both = DUFFING._replace(noise=[0, 0])
    for push in np.random.default_rng(0).uniform(-4, 4, 75).repeat(4):
        rows.append((u := push - 14 * x[0] - 6 * x[1], x[0]))
        x = both.run(upright, x, np.array([0, 0.2]), np.array([[u]]))[-1]
    u, y = np.transpose(rows)
    unstable = jaxsid.Data(u=u, y=y + 0.02 * NOISE[:300], sample_time=0.2)
    for data, truth in ((ringing, DUFFING.truth), (unstable, upright)):
        guesses = {n: v * f for (n, v), f in zip(truth.items(), (3, 3, 1 / 3, 1 / 3), strict=True)}
        model = jaxsid.train(DUFFING.start(data, guesses), data)
        table = jaxsid.parameters(model)
        assert all(abs(table[n].value - v) < 3.5 * table[n].error for n, v in truth.items())
        assert table["k"].error < 0.1
    assert "Longer runs magnify every error" in model.info.notes[0]


def test_a_learned_term_finds_what_the_physics_lacks_and_leaves_it_its_meaning():
    plant = DUFFING._replace(
        rates=lambda x, u, p, xp: [(u[0] - x[0]) / 2 + 0.15 * xp.cos(2 * x[0])],
        state=[0.0],
        noise=[0.005],
        inputs=lambda generator, time: generator.uniform(-2, 2, len(time) // 10).repeat(10)[
            :, None
        ],
    )
    data, guesses = plant.record(0, 500), {"lag": Parameter(5.0, lower=0)}
    start = jaxsid.ode(
        data, lambda x, u, p: (u - x) / p["lag"], state=[0], parameters=guesses, hidden=4
    )
    model = jaxsid.train(start, data)
    assert model.info.details["loss"] ** 0.5 * model.scaling.y_scale < 0.006
    # The lag with which the user's equation alone comes nearest to the true rates.
    u, x = data.records[0]
    (true,) = plant.rates([x], [u], None, np)
    nearest = ((u - x) ** 2).sum() / ((u - x) * true).sum()
    assert jaxsid.parameters(model)["lag"].value == pytest.approx(nearest, rel=0.01)


@pytest.mark.parametrize(
    ("rates", "message"),
    [
        (lambda x, u, p: p["k"] * x[0], r"rates gives shape \(\), but \(2,\) is needed"),
        (lambda x, u, p: x if x[0] > p["k"] else -x, "JAX cannot trace rates.*jnp.where"),
        (lambda x, u, p: [math.sin(x[0]), p["k"]], "JAX cannot trace rates.*jax.numpy"),
        (lambda x, u, p: p["K"] * x, "reads the parameter 'K', which was not given"),
        (lambda x, u, p: -x, "neither rates nor output depends on the parameter 'k'"),
        (lambda x, u, p: p["k"] * x + u[1], "1 input.*index 1 is out of bounds"),
        (lambda x, u, p: jnp.log(x + 1 - p["k"]), r"gives -inf for the state x\[1\] at the start"),
    ],
)
def test_a_wrong_function_is_named(rates, message):
    data = jaxsid.Data(u=POWER, y=CLEAN, sample_time=1.0)
    with pytest.raises(InputError, match=message):
        jaxsid.ode(data, rates, state=[1.0, 0.0], parameters={"k": 1.0})


@pytest.mark.parametrize(
    ("guess", "message"),
    [
        (Parameter(-1.0, lower=0), "'k' has the guess -1.0, outside its bounds"),
        (Parameter(1.0, lower=1, upper=1), "fixed=True"),
        (Parameter(1.0, prior=0), "positive standard deviation"),
        (math.nan, "finite guess"),
    ],
)
def test_a_wrong_parameter_is_named(guess, message):
    data = jaxsid.Data(u=POWER, y=CLEAN, sample_time=1.0)
    with pytest.raises(InputError, match=message):
        jaxsid.ode(data, spring, state=[1.0, 0.0], parameters={"k": guess})
