"""Settings and margins against python-control, and responses against plain loops."""

import control
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import jaxsid
from jaxsid import Lags, cli
from jaxsid.analysis.tuning.settings import Ideal
from jaxsid.model.covariance import numbers, with_covariance
from tests.handmade import linear, polynomial

# Each is y(t) = a1 y(t-1) + a2 y(t-2) + b1 u(t-nk) + b2 u(t-nk-1).
PLANTS = {
    "lags": ([1.7, -0.72], [0.04, 0], 6),
    "negative": ([0.9, 0], [-3, 0], 6),
    "integrating": ([1.8, -0.8], [0.01, 0], 6),
    "inverse response": ([1.7, -0.72], [-0.1, 0.14], 6),
    "dead time alone": ([0, 0], [2, 0], 6),
    "ringing": ([1.8, -0.96], [0.16, 0], 6),
    "unstable": ([1.01, 0], [0.1, 0], 6),
    "direct": ([0.9, 0], [0.1, 0.1], 0),
}
z = control.tf("z")


def model_of(name):
    a, b, nk = PLANTS[name]
    return linear([*a, *b], Lags(na=2, nb=2, nk=nk))


def uncertain(model, index, error):
    factor = error * np.eye(len(numbers(model)))[[index]]
    return with_covariance(model, factor, factor[:0])


def controller_of(loop):
    kp, ki, kd, filter_time = loop.parallel
    s = (z - 1) / z
    return kp + ki / s + (kd * s / (filter_time * s + 1) if kd else 0)


def plant_of(name):
    (a1, a2), (b1, b2), nk = PLANTS[name]
    return (b1 * z + b2) / (z**2 - a1 * z - a2) / z ** max(nk - 1, 0)


def coupled(gains, poles=((0.9, 0.9), (0.9, 0.9))):
    weights = np.c_[np.diag(np.diag(poles)), 0.1 * np.array(gains)]
    return linear(weights, Lags(na=1, nb=1, nk=4), inputs=np.shape(gains)[1])


@pytest.mark.parametrize("controller", ["pi", "pid"])
@pytest.mark.parametrize("name", PLANTS)
def test_the_loop_is_stable_with_the_margins_of_python_control(name, controller):
    loop = jaxsid.tune_pid(model_of(name), y=0, controller=controller, sensitivity=1.6).loop
    opened = controller_of(loop) * plant_of(name)
    assert abs(control.feedback(opened).poles()).max() < 1
    sampled = control.frd(opened, np.geomspace(1e-4, 3.14, 3000), smooth=True)
    gains, phases, distances, _, crossovers, _ = control.stability_margins(sampled, returnall=True)
    least = np.argmin(abs(phases))
    expected = gains[gains > 1].min(), phases[least], crossovers[least], 1 / distances.min()
    margins = loop.margins
    found = margins.gain, margins.phase, margins.crossover, margins.sensitivity
    np.testing.assert_allclose(found, expected, rtol=1e-3)
    assert margins.sensitivity < 1.61
    assert (margins.lower_gain > 0) == (name == "unstable")


@pytest.mark.parametrize("a2", [-1, -0.9999])
def test_a_plant_with_no_damping_is_given_some(a2):
    model = linear([1.99, a2, 0.01], Lags(na=2, nb=1))
    loop = jaxsid.tune_pid(model, y=0, controller="pid", sensitivity=2).loop
    opened = controller_of(loop) * 0.01 * z / (z**2 - 1.99 * z - a2)
    assert abs(control.feedback(opened).poles()).max() < 0.99
    assert 1 / abs(1 + opened(np.exp(1j * np.linspace(1e-3, 3.14, 9999)))).min() < 2.02


def test_no_other_pi_settings_of_that_robustness_reject_loads_better():
    loop = jaxsid.tune_pid(model_of("lags")).loop
    q = np.exp(1j * np.geomspace(1e-3, 3.14, 600))
    kp, ki = np.linspace(0, 3, 60)[:, None, None], np.linspace(1.01, 3, 40)[:, None]
    opened = (kp * loop.parallel.kp + ki * loop.parallel.ki / (1 - 1 / q)) * plant_of("lags")(q)
    assert (np.maximum(1, abs(opened)) / abs(1 + opened)).max(axis=2).min() > 1.4


def test_the_knob_and_the_derivative_buy_speed():
    options = [(1.2, "pi"), (1.4, "pi"), (1.4, "pid"), (2, "pid")]
    loops = [
        jaxsid.tune_pid(model_of("lags"), sensitivity=s, controller=c).loop for s, c in options
    ]
    assert (np.diff(np.log([loop.parallel.ki for loop in loops])) > 0.2).all()


@given(st.floats(-9, 9), st.floats(0.1, 1e4), st.floats(0, 0.23))
def test_the_three_forms_are_one_controller(gain, time, ratio):
    ideal, s = Ideal(gain, time, ratio * time), 1j * np.geomspace(0.1, 100, 5) / time
    (kp, ki, kd, lag), (k, slow, fast, _) = ideal.parallel, ideal.series
    expected = gain * (1 + 1 / (time * s) + ratio * time * s / (ratio * time / 10 * s + 1))
    np.testing.assert_allclose(kp + ki / s + kd * s / (lag * s + 1), expected, atol=1e-9)
    series = k * (1 + 1 / (slow * s)) * (fast * s + 1) / (lag * s + 1)
    np.testing.assert_allclose(series, expected, atol=1e-9)


def test_settings_are_in_the_units_of_the_data():
    model = model_of("lags")
    channels = jaxsid.Data(u=[0.0], y=[0.0], sample_time=30).channels
    scaling = jaxsid.Scaling(*np.array([[50.0], [10], [300], [4]]))
    other = model.replaced(scaling=scaling).with_info(channels=channels)
    plain, scaled = (jaxsid.tune_pid(each, controller="pid").loop for each in (model, other))
    np.testing.assert_allclose(scaled.ideal, np.multiply(plain.ideal, [2.5, 30, 30]), rtol=1e-6)
    assert scaled.margins.delay == pytest.approx(30 * plain.margins.delay)


def test_responses_are_those_of_the_nonlinear_model():
    model = polynomial([[(0,), (1,), (1, 1)]], [[0.9, 0.1, 0.05]], Lags(na=1, nb=1, nk=3))
    tuning = jaxsid.tune_pid(model, u=0, controller="pid")
    kp, ki, kd, lag = tuning.loop.parallel
    for response, setpoint, load in (
        (tuning.setpoint_response(size=1, samples=1100), 1, 0),
        (tuning.load_response(size=0.5, samples=1100), 0, 0.5),
    ):
        y, u, total, slope = [0.0], [0.0] * 3, 0, 0
        for _ in range(1100):
            y.append(0.9 * y[-1] + 0.1 * u[-3] + 0.05 * u[-3] ** 2)
            total, slope = total + setpoint - y[-1], (lag * slope + y[-1] - y[-2]) / (lag + 1)
            u.append(kp * (setpoint - y[-1]) + ki * total - kd * slope + load)
        np.testing.assert_allclose(response.y[:, 0], y[1:], atol=1e-9)
        np.testing.assert_allclose(response.u[:, 0] + load, u[3:], atol=1e-9)
    with pytest.raises(jaxsid.InputError, match="one number, not 2"):
        tuning.load_response(size=[1, 2])
    with pytest.raises(jaxsid.InputError, match="reverses by u"):
        jaxsid.tune_pid(model.with_info(ranges=((-2, 2), (-1, 1))), u=-0.9)


def test_an_uncertain_gain_slows_the_loop_and_an_unknown_sign_is_refused():
    model = model_of("dead time alone")
    sure, unsure = (
        jaxsid.tune_pid(uncertain(model, 2, e), sensitivity=2).loop for e in (0.01, 0.7)
    )
    assert unsure.parallel.ki < 0.8 * sure.parallel.ki
    strongest = (1 + 2.576 * 0.35) * plant_of("dead time alone") * controller_of(unsure)
    peak = 1 / abs(1 + strongest(np.exp(1j * np.linspace(0.01, 3.14, 2000)))).min()
    assert peak == pytest.approx(unsure.margins.worst_sensitivity, rel=0.01) and peak < 2.9
    with pytest.raises(jaxsid.InputError, match=r"sign of the gain from u to y.*±116%"):
        jaxsid.tune_pid(uncertain(model, 2, 0.9))
    with pytest.raises(jaxsid.InputError, match="sign of the gain"):
        jaxsid.tune_pid(jaxsid.Ensemble([model, model_of("negative")], [0.95, 0.05]))


def test_a_log_of_noise_is_refused():
    u, y = np.random.default_rng(0).normal(size=(2, 400))
    for model in (
        jaxsid.fit_process(data := jaxsid.Data(u=u, y=y)),
        jaxsid.fit_arx(data, Lags(1, 1)),
    ):
        with pytest.raises(jaxsid.InputError, match="sign of the gain"):
            jaxsid.tune_pid(model)


def test_the_records_give_any_model_its_bounds():
    rng = np.random.default_rng(0)
    u = np.repeat(rng.normal(size=30), 10)
    data = jaxsid.Data(u=u, y=lfilter([0, 0, 0, 0.1], [1, -0.9], u + 0.3 * rng.normal(size=300)))
    model = jaxsid.fit_arx(data, Lags(na=1, nb=1, nk=3))
    assert np.isnan(jaxsid.tune_pid(model).loop.margins.worst_sensitivity)
    assert 1.41 < jaxsid.tune_pid(model, data=data).loop.margins.worst_sensitivity < 2


def test_a_physical_model_is_tuned_as_its_sampled_form_is():
    data = jaxsid.Data(u=[-1.0, 1, 0], y=[0.0, -1, 1], sample_time=0.5)
    model = jaxsid.ode(
        data, lambda x, u, p: (u - x) / p["lag"], state=[0.0], parameters={"lag": 5.0}
    )
    sampled = linear([np.exp(-0.1), -np.expm1(-0.1)], Lags(na=1, nb=1))
    gain, time, _ = jaxsid.tune_pid(sampled).loop.ideal
    found = jaxsid.tune_pid(model.with_time_step()).loop.ideal
    np.testing.assert_allclose(found, [gain, 0.5 * time, 0], rtol=1e-3)
    timed = model.with_time_step()
    assert jaxsid.linearise(timed).step_response(2)[1] == pytest.approx(-np.expm1(-0.1))
    assert jaxsid.static_curve(timed, values=[0.5]).y == pytest.approx(0.5)


def test_sensor_noise_limits_the_gain():
    model = linear([0.99, 0.01], Lags(na=1, nb=1))
    noisy = model.replaced(disturbance=jaxsid.Disturbance.of([[]], [[]], [0.05**2]))
    tuning = jaxsid.tune_pid(noisy, controller="pid")
    assert jaxsid.tune_pid(model).loop.ideal.gain > 5 * tuning.loop.ideal.gain
    noise = np.random.default_rng(0).normal(0, 0.05, 50_000)
    closed = control.feedback(controller_of(tuning.loop), 0.01 / (z - 0.99))
    shaken = lfilter(closed.num[0][0], closed.den[0][0], noise).std()
    assert shaken == pytest.approx(tuning.loop.jitter, rel=0.05) and shaken < 0.21


def test_loops_are_paired_by_relative_gain_and_checked_together():
    gains = np.array([[0.7, 1], [-1, 0.8]])
    tuning = jaxsid.tune_pid(coupled(gains))
    np.testing.assert_allclose(tuning.relative_gains, gains * np.linalg.inv(gains).T, rtol=1e-6)
    assert [(loop.output, loop.input) for loop in tuning.loops] == [("y1", "u2"), ("y2", "u1")]
    q = np.exp(1j * np.geomspace(1e-4, 3.14, 4000))
    controllers = np.transpose(
        [controller_of(loop)(q) * 0.1 / (q - 0.9) / q**3 for loop in tuning.loops]
    )
    s = np.linalg.inv(np.eye(2) + gains[:, ::-1] * controllers[:, None, :])
    peaks = [loop.margins.sensitivity for loop in tuning.loops]
    np.testing.assert_allclose(peaks, abs(np.einsum("pii->ip", s)).max(axis=1), rtol=1e-3)
    assert tuning.sensitivity == pytest.approx(np.linalg.norm(s, 2, (1, 2)).max(), rel=1e-2)
    assert max(peaks) < 1.42 and "detuned" in repr(tuning)
    response = tuning.setpoint_response("y2", size=1)
    np.testing.assert_allclose(response.y[-1], [0, 1], atol=0.02)
    assert jaxsid.plot.closed_loop(tuning).shape == (4, 2)


def test_the_strongest_of_spare_inputs_is_used():
    assert jaxsid.tune_pid(linear([0.9, 0.1, -0.3], Lags(1, 1, 4), inputs=2)).loop.input == "u2"


@pytest.mark.parametrize(
    "gains, options, message",
    [
        ([[1, 2], [2, 4]], {}, "independently"),
        ([[1, 2], [2, 1]], {"pairing": {"y1": "u1", "y2": "u2"}}, "try another pairing"),
        ([[1, 0], [0, 1]], {"pairing": {"y1": "u2"}}, "no lasting effect"),
        ([[1, 0], [0, 1]], {"pairing": {"y1": "u1", "y2": "u1"}}, "once only"),
        ([[1, 0], [0, 1]], {"pairing": {"y1": "valve"}}, "no input named 'valve'"),
        ([[1, 0], [0, 1]], {"pairing": ["y1"]}, "maps each output"),
        ([[1, 0], [0, 1]], {"sensitivity": 1}, "from 1.05"),
        ([[1, 0], [0, 1]], {"controller": "pd"}, "'pi' or 'pid'"),
    ],
)
def test_what_cannot_be_tuned_is_named(gains, options, message):
    with pytest.raises(jaxsid.InputError, match=message):
        jaxsid.tune_pid(coupled(gains), **options)


def test_the_command_prints_what_the_call_gives(tmp_path, capsys):
    model, path = coupled([[0.7, 1], [-1, 0.8]]), str(tmp_path / "plant.jaxsid")
    jaxsid.save(model, path)
    options = ["--controller=pid", "--sensitivity=1.7", "--at=U1=0.5,u2=0.1", "--pair=y2=u2"]
    for extra, code in ((options, 0), (["--at", "0.5"], 2), (["--at", "u1=high"], 2)):
        with pytest.raises(SystemExit) as stop:
            cli.run(["tune", path, *extra])
        assert stop.value.code == code
    same = {"controller": "pid", "sensitivity": 1.7, "pairing": {"y2": "u2"}}
    assert capsys.readouterr().out.strip() == repr(jaxsid.tune_pid(model, [0.5, 0.1], **same))
