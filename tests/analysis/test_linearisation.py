import sys

import control
import numpy as np
import pandas as pd
import pytest
from scipy.signal import freqz

import jaxsid
from jaxsid import Data, InputError, linearise, to_control
from jaxsid.cells.linear import Linear
from jaxsid.model.covariance import with_covariance
from tests.analysis.models import FAMILIES, first_order, mimo_model, mimo_record, polynomial


@pytest.mark.parametrize("family", FAMILIES)
def test_small_steps_of_the_model_itself_match_its_linearisation(family):
    model, u, size = mimo_model(family), np.array([5400, 2.8e-4]), np.array([2e-2, 1e-9])
    linear = linearise(model, u=u)

    def run(change):
        inputs = np.vstack([np.tile(u, (600, 1)), np.tile(u + change, (20, 1))])
        return jaxsid.simulate(model, inputs, mimo_record(0))[600:]

    np.testing.assert_allclose(run(0)[0], linear.y, rtol=1e-9)
    slopes = np.stack([(run(step) - run(-step)) / 2 for step in np.diag(size)], axis=2)
    expected = linear.step_response(20) * size[None, None]
    assert (abs(slopes - expected).max(axis=(0, 2)) < 1e-5 * abs(expected).max(axis=(0, 2))).all()
    assert linear.stable and linear.sample_time == 2
    np.testing.assert_allclose(linearise(model, y=linear.y).y, linear.y, rtol=1e-9)


@pytest.mark.parametrize("family", ["polynomial", "state-space", "ensemble"])
def test_python_control_runs_and_linearises_the_whole_model(family):
    model, data = mimo_model(family), mimo_record(1, 150)
    system, past = to_control(model), data[: model.warmup]
    start = jaxsid.state_vector(model, model.initial_state(past.u, past.y))
    u = data.u[model.warmup :]
    response = control.input_output_response(system, 2.0 * np.arange(len(u)), u.T, start)
    np.testing.assert_allclose(response.outputs.T, jaxsid.simulate(model, u, past), rtol=1e-9)
    assert system.dt == 2 and system.output_labels == ["temperature", "pressure"]
    linear = linearise(model)
    np.testing.assert_allclose(system.dynamics(0, linear.x, linear.u), linear.x, atol=1e-6)
    np.testing.assert_allclose(control.dcgain(to_control(linear)), linear.gain, rtol=1e-6)


def test_matrices_are_in_the_users_units():
    scaling = jaxsid.Scaling(*np.array([[4.0], [0.5], [10], [2]]))
    model = jaxsid.Model(first_order(0.5).cell, jaxsid.Lags(1, 1), scaling)
    linear = linearise(model, u=5)
    assert linear.states == ("u(t-1)", "y(t-1)")
    matrices = np.block([[linear.A, linear.B], [linear.C, linear.D]])
    np.testing.assert_allclose(matrices, [[0, 0, 1], [4, 0.5, 0], [4, 0.5, 0]], atol=1e-12)
    np.testing.assert_allclose([*linear.x, *linear.y], [5, 18, 18])


def test_responses_of_a_known_transfer_function():
    model = jaxsid.Model(Linear(np.array([[1.5, -0.7, 1, 0.5]]), np.zeros(1)), jaxsid.Lags(2, 2))
    channels = Data(u=[0], y=[0], sample_time=0.1, inputs=["a.b"]).channels
    linear, omega = linearise(model.with_info(channels=channels)), np.array([0.5, 4, 30])
    np.testing.assert_allclose(linear.step_response(5).ravel(), np.cumsum([0, 1, 2, 2.3, 2.05]))
    np.testing.assert_allclose(linear.gain, 7.5)
    expected = freqz([0, 1, 0.5], [1, -1.5, 0.7], 0.1 * omega)[1]
    np.testing.assert_allclose(linear.frequency_response(omega).ravel(), expected)
    np.testing.assert_allclose(to_control(linear)(np.exp(0.1j * omega)), expected)


def test_an_integrator_rests_at_one_input_and_any_level():
    model = first_order(1.0, 0.5, -1.0)
    for linear in (linearise(model, y=7), linearise(model, u=2, y=7)):
        np.testing.assert_allclose([linear.u, linear.y], [[2], [7]])
        assert not linear.stable and np.isnan(linear.gain).all()
    np.testing.assert_allclose(linearise(model).u, 2)
    with pytest.raises(InputError, match=r"no equilibrium was found at u = 3.*give y"):
        linearise(model, u=3)


def test_unstable_and_several_equilibria():
    unstable = linearise(first_order(1.5), u=1)
    np.testing.assert_allclose([unstable.y[0], unstable.poles[0]], [-2, 1.5])
    squaring = polynomial([[0, 0], [1]], [1.0, 1.0])
    low, high = linearise(squaring, u=0.16), linearise(squaring, u=0.16, y=1)
    np.testing.assert_allclose([low.y, high.y], [[0.2], [0.8]])
    assert low.stable and not high.stable
    curve = jaxsid.static_curve(squaring, values=[-0.96, 0, 0.16, 0.3])
    np.testing.assert_allclose(curve.y[:, 0], [-0.6, 0, 0.2, np.nan], atol=1e-9)
    assert curve.stable.tolist() == [False, True, True, False]


def test_some_inputs_can_be_left_free_to_reach_some_outputs():
    model = mimo_model("polynomial")
    linear = linearise(model, u={"flow": 3.2e-4}, y=[352, None])
    np.testing.assert_allclose([linear.u[1], linear.y[0]], [3.2e-4, 352])
    curve = jaxsid.static_curve(model, "flow", [3.2e-4], u={"power": linear.u[0]})
    np.testing.assert_allclose(curve.y[0], linear.y)
    with pytest.warns(jaxsid.DataWarning, match="outside the training ranges"):
        linearise(mimo_model("arx"), u=[5e4, 3e-4])


def test_a_row_of_a_frame_is_read_by_name():
    row = pd.Series({"flow": 3e-4, "power": 5000})
    assert linearise(mimo_model("arx"), u=row).u.tolist() == [5000, 3e-4]


def test_models_with_no_input_or_no_state():
    series = jaxsid.Model(Linear(np.array([[0.5]]), np.ones(1)), jaxsid.Lags(1), inputs=0)
    linear = linearise(series)
    assert linear.B.shape == (1, 0) and linear.y == pytest.approx(2)
    response = control.input_output_response(to_control(series), np.arange(3), 0, [0])
    np.testing.assert_allclose(np.ravel(response.outputs), [1, 1.5, 1.75])
    static = jaxsid.Model(Linear(np.array([[3.0]]), np.ones(1)), jaxsid.Lags(0, 1, 0))
    linear = linearise(static, y=7)
    np.testing.assert_allclose(
        [linear.u[0], linear.gain[0, 0], to_control(linear).dcgain()], [2, 3, 3]
    )


def test_single_precision(monkeypatch):
    model = mimo_model("polynomial")
    expected = linearise(model, y=[351, 4e5]).gain
    monkeypatch.setenv("JAXSID_PRECISION", "float32")
    np.testing.assert_allclose(linearise(model, y=[351, 4e5]).gain, expected, rtol=1e-2)


def test_refusals(monkeypatch):
    with pytest.raises(InputError, match="u takes 1 finite"):
        linearise(first_order(0.5), u=[1, 2])
    with pytest.raises(InputError, match="no channel 'v'"):
        linearise(first_order(0.5), u={"v": 1})
    with pytest.raises(InputError, match="has 2 entries, not 3"):
        jaxsid.state_vector(first_order(0.5), np.zeros(3))
    with pytest.raises(InputError, match="between 0 and 1"):
        linearise(with_covariance(first_order(0.5), np.eye(3), np.zeros((0, 3)))).gain_interval(
            "90%"
        )
    monkeypatch.setitem(sys.modules, "control", None)
    with pytest.raises(InputError, match="'control'"):
        to_control(first_order(0.5))
