"""Gains beside integrators, and phases behind dead times, against closed forms."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.signal import lfilter

import jaxsid
from jaxsid import Data, InputError, Lags, linearise, plot
from jaxsid.analysis.responses import transfer_of
from jaxsid.cells.linear import Linear
from tests.analysis.models import first_order

pytestmark = pytest.mark.filterwarnings("error")


def cart(integrators=1, units=(1.0, 1.0), delay=1):
    """A force moves a speed, of gain 4, and its sums. A heater moves only a third output, by 3."""
    force, heat = np.random.default_rng(0).normal(size=(2, 500))
    position = speed = lfilter([0] * delay + [0.8], [1, -0.8], force)
    for _ in range(integrators):
        position = lfilter([0, 0.1], [1, -1], position)
    y = np.c_[units[0] * speed, units[1] * position, lfilter([0, 1.5], [1, -0.5], heat)]
    own = np.diag([1, integrators, 1])
    own[1, 0], own[0, 1] = integrators, 1
    lags = Lags(na=own.tolist(), nb=1, nk=[delay, 1])
    return jaxsid.fit_arx(Data(u=np.c_[force, heat], y=y), lags, intercept=False)


@pytest.mark.parametrize(
    "options", [{}, {"integrators": 2}, {"units": (1e6, 1e-7)}, {"units": (1e-6, 1e5), "delay": 40}]
)
def test_only_the_path_that_integrates_has_no_gain(options):
    model, units = cart(**options), np.r_[options.get("units", (1, 1)), 1][:, None]
    expected = np.array([[4, 0], [np.nan, 0], [0, 3]])
    for gain in (jaxsid.static_gain(model), linearise(model).gain):
        np.testing.assert_allclose(gain / units, expected, atol=1e-5)
    curve = jaxsid.static_curve(model, values=[-1, 0, 0.5], u=[None, 1])
    settled = [[-4, np.nan, 3], [0, np.nan, 3], [2, np.nan, 3]]
    np.testing.assert_allclose(curve.y / units.T, settled, atol=1e-5)
    assert curve.stable.all()


def test_summaries_and_the_report_give_the_gains_beside_an_integrator(tmp_path):
    model = jaxsid.Ensemble([cart(), cart(delay=2)])
    rows = dict(linearise(model).table().rows)
    assert (rows["gain from u1 to y1"], rows["gain from u1 to y2"]) == ("4", "integrates")
    u = np.random.default_rng(1).normal(size=(60, 2))
    data = Data(u=u, y=jaxsid.simulate(cart(), u, "zeros"))
    jaxsid.write_report(cart(), data, tmp_path / "page.html")
    cells = re.sub(r"(<[^>]*>)+", "|", (tmp_path / "page.html").read_text(encoding="utf-8"))
    assert "u1 → y1|✓ agrees|4|" in cells and "u2 → y1|✓ agrees|0|" in cells


def test_an_integrator_that_a_zero_cancels_has_a_gain():
    model = jaxsid.Model(Linear(np.array([[1.5, -0.5, 1, -1]]), np.zeros(1)), Lags(2, 2))
    assert jaxsid.static_gain(model) == pytest.approx(2)


@given(st.integers(0, 2**31))
def test_the_transfer_matrix_of_any_pattern_of_stored_samples(seed):
    random = np.random.default_rng(seed)
    system = random.normal(size=(9, 9)) * (random.random((9, 9)) < 0.2)
    (a, b), (c, d) = (np.hsplit(half, [7]) for half in np.vsplit(system, [7]))
    logs = 0.1 + 1j * random.uniform(0, 3, 4)
    expected = [c @ np.linalg.solve(z * np.eye(7) - a, b) + d for z in np.exp(logs)]
    np.testing.assert_allclose(transfer_of(a, b, c, d)(logs), expected, atol=1e-9)


@pytest.mark.parametrize("omega", [None, [1.0, 3.0], [2.5, 0.01, 0.7]])
@pytest.mark.parametrize(
    ("poles", "gain", "delay"),
    [
        ([0.8], 1, 60),
        ([0.99], -1, 700),
        ([1, 1], 1, 30),
        (0.99999 * np.exp(1j * np.array([0.3, -0.3, 0.3005, -0.3005])), 1, 5),
    ],
)
def test_the_drawn_phase_counts_every_turn(poles, gain, delay, omega):
    weights = np.r_[-np.poly(poles)[1:].real, gain][None]
    model = jaxsid.Model(Linear(weights, np.zeros(1)), Lags(len(poles), 1, delay))
    axes = plot.frequency(linearise(model, u=0, y=0), omega=omega, ax=Figure().subplots(2))
    omega, drawn = axes[1].lines[0].get_data()
    lags = sum(np.angle(1 - pole * np.exp(-1j * omega)) for pole in poles)
    np.testing.assert_allclose(drawn, np.degrees(np.angle(gain) - delay * omega - lags), atol=0.01)


def test_the_drawn_step_of_an_integrator_goes_past_its_dead_time():
    model = jaxsid.Model(Linear(np.ones((1, 2)), np.zeros(1)), Lags(1, 1, 300))
    time, step = plot.step(model, y=0, ax=Figure().subplots()).lines[0].get_data()
    np.testing.assert_allclose(step, np.maximum(time - 299, 0))
    assert step[-1] > 10


def test_frequencies_must_be_numbers_that_can_be_drawn():
    with pytest.raises(InputError, match="omega must be finite"):
        linearise(first_order(0.5)).frequency_response([np.nan])
    with pytest.raises(InputError, match="positive frequencies"):
        plot.frequency(first_order(0.5), omega=[0, 1])
