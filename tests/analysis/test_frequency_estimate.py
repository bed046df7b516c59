"""The frequency estimate against known plants, and against Welch's method."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import signal

import jaxsid
from jaxsid import Data, InputError, Lags, frequency_estimate, plot
from jaxsid.systems import multisine

RESONANT = [0, 1, 0.5], [1, -1.5, 0.7]
LAG = [0] * 13 + [0.2], [1, -0.9]
QUICK = [0, 0.2], [1, -0.9]
LOOPED = [0, 0, 0.2], [1, -0.9, 0]


def coloured(random, rows, size):
    return size * signal.lfilter([1, 0.5], [1, -0.9], random.normal(size=rows + 100))[100:]


def record(random, plant, u, noise, rows=None):
    """The last `rows` of a run from rest, at a level of its own."""
    y = signal.lfilter(*plant, u) + coloured(random, len(u), noise) + random.normal(0, 50)
    return Data(u=u + 50, y=y)[-(rows or len(u)) :]


def white(random, rows=800, noise=0.3, plant=RESONANT):
    return record(random, plant, random.normal(size=rows + 300), noise, rows)


def loop(random, moves=1.0):
    noise, setpoint = coloured(random, 1500, 0.05), moves * random.normal(size=30).repeat(50)
    (b, a), (gain, integral) = LOOPED, ([1.5, -1.3], [1, -1])
    closed = np.convolve(a, integral) + np.convolve(b, gain)
    u = signal.lfilter(np.convolve(gain, a), closed, setpoint - noise)
    return Data(u=u, y=signal.lfilter(b, a, u) + noise)


def dithered(random):
    """A proportional controller, whose output is mostly white noise added to it."""
    noise, (b, a) = coloured(random, 2000, 0.1), np.array(QUICK)
    u = signal.lfilter(a, a + b, random.normal(size=2000) - noise)
    return Data(u=u, y=signal.lfilter(b, a, u) + noise)


def holed(random, data, u=0.0, y=0.0):
    parts = ((data.u, u), (data.y, y))
    u, y = (np.where(random.random(len(data)) < share, np.nan, part) for part, share in parts)
    return Data(u=u, y=y)


def within(estimate, plant, errors=2):
    """The share of the frequencies at which the truth is that near. NaN is never near."""
    truth = signal.freqz(*plant, estimate.omega)[1]
    return np.mean(abs(estimate.response[:, 0, 0] - truth) < errors * estimate.error[:, 0, 0])


DIRECT = [1, 0.5], [1, -0.5]
DEAD = [0] * 150 + [0.2], [1, -0.8]
INTEGRATOR = [0, 0, 0.1], [1, -1]
LOGS = {
    "white input": (RESONANT, white),
    "short": (RESONANT, lambda r: white(r, 80, 0.1)),
    "step test": (LAG, lambda r: record(r, LAG, 1.0 * (np.arange(300) >= 30), 0.005)),
    "early step": (LAG, lambda r: record(r, LAG, 1.0 * (np.arange(300) >= 3), 0.005)),
    "dead time": (DEAD, lambda r: white(r, 1200, 0.02, DEAD)),
    "integrator": (INTEGRATOR, lambda r: white(r, 800, 0.02, INTEGRATOR)),
    "records": (RESONANT, lambda r: white(r, 60).merge(*(white(r, 50) for _ in range(5)))),
    "feedback": (LOOPED, loop),
    "dithered feedback": (QUICK, dithered),
    "direct term": (DIRECT, lambda r: white(r, plant=DIRECT)),
    "feedback with gaps": (LOOPED, lambda r: holed(r, loop(r), y=0.1)),
    "missing inputs": (RESONANT, lambda r: holed(r, white(r), u=0.1)),
    "half of the outputs": (RESONANT, lambda r: holed(r, white(r), y=0.5)),
}


@pytest.mark.parametrize("log", LOGS)
def test_two_errors_hold_the_truth_and_are_no_wider_than_they_need_be(log):
    plant, draw = LOGS[log]
    estimates = [frequency_estimate(draw(np.random.default_rng(seed))) for seed in range(5)]
    assert np.mean([within(each, plant) for each in estimates]) > 0.93
    # A complex normal error lies within half of its root mean square 22% of the time.
    assert np.mean([within(each, plant, 0.5) for each in estimates]) < 0.45
    assert all(np.nanmin(each.error / abs(each.response)) < 0.1 for each in estimates)


def test_response_and_coherence_agree_with_welch():
    data = white(np.random.default_rng(0), 20_000)
    cycles, cross = signal.csd(data.u, data.y, nperseg=256)
    welch = (cross / signal.welch(data.u, nperseg=256)[1])[3:-1]
    estimate = frequency_estimate(data, 2 * np.pi * cycles[3:-1])
    assert np.median(abs(estimate.response[:, 0, 0] / welch - 1)) < 0.04
    coherence = signal.coherence(data.u, data.y, nperseg=256)[1][3:-1]
    assert abs(estimate.coherence[:, 0] - coherence).mean() < 0.02 < np.ptp(coherence) / 10


def test_several_channels_have_the_units_and_frequencies_of_a_linearisation():
    u = np.random.default_rng(0).normal(size=(600, 2)) @ [[1e3, 1e-4], [0, 1e-4]]
    slow, fast = signal.lfilter([0, 1], [1, -0.9], u, 0), signal.lfilter([1], [1, 0.5], u, 0)
    y = np.c_[slow @ [1e-3, 2e4], fast @ [-5, 3e7]]
    data = Data(u=u, y=y, sample_time=0.1, inputs=["a", "b"], outputs=["c", "d"])
    model, estimate = jaxsid.fit_arx(data, Lags(1, 2, 0)), frequency_estimate(data)
    expected = jaxsid.linearise(model).frequency_response(estimate.omega)
    np.testing.assert_allclose(estimate.response, expected, rtol=1e-6)
    np.testing.assert_allclose(estimate.coherence, 1)
    assert estimate.omega[-1] == pytest.approx(10 * np.pi) and "per unit of time" in repr(estimate)

    swapped = frequency_estimate(data.select(["b", "a"], ["d", "c"]))
    panels = plot.frequency(model, estimate=swapped, ax=Figure().subplots(4, 2))
    for panel in panels.flat:
        (omega, curve), (at, dots) = (line.get_data() for line in panel.lines)
        np.testing.assert_allclose(
            np.interp(at.astype(float), omega, curve), dots.astype(float), atol=1
        )


@pytest.mark.parametrize("period", [16, 128])
def test_a_periodic_input_is_answered_at_its_harmonics(period):
    u = multisine(1300, (0, 0.2), period=period, odd=True)
    data = record(np.random.default_rng(0), RESONANT, u, 0.02, 1100)
    estimate = frequency_estimate(data)
    np.testing.assert_allclose(estimate.omega * period / (2 * np.pi), np.arange(1, 0.2 * period, 2))
    assert within(estimate, RESONANT, 3) == 1
    assert (estimate.error < 0.03 * abs(estimate.response)).all()


def test_a_wrong_dead_time_shows_in_the_drawn_phase():
    data = white(np.random.default_rng(0), 1200, 0.002, DEAD)
    model = jaxsid.fit_arx(data, Lags(1, 1, 150))
    wrong = jaxsid.Model(model.cell, Lags(1, 1, 140), model.scaling, model.info)
    curve, dots = plot.frequency(wrong, estimate=data, ax=Figure().subplots(2))[1].lines
    assert dots.get_ydata()[-1] == pytest.approx(-150 * 180, abs=2)
    assert curve.get_ydata()[-1] == pytest.approx(-140 * 180, rel=0.002)
    assert len(plot.frequency(data, ax=Figure().subplots(2))[0].lines) == 1


@pytest.mark.parametrize("seed", range(5))
def test_a_constant_setpoint_does_not_pass_the_controller_off_as_the_plant(seed):
    estimate = frequency_estimate(loop(np.random.default_rng(seed), moves=0))
    assert np.isnan(estimate.response).all() and np.isinf(estimate.error).all()
    assert "moving setpoint" in estimate.notes[-1]


def test_a_spike_a_long_gap_and_a_constant_input_spoil_nothing():
    data = white(np.random.default_rng(0), noise=0.05)
    u, y = np.c_[data.u, np.ones(800)], data.y.copy()
    y[600], y[300:350] = -9999, np.nan
    estimate = frequency_estimate(Data(u=u, y=y))
    assert within(estimate, RESONANT) > 0.9 and np.median(estimate.error[:, 0, 0]) < 0.05
    assert np.isnan(estimate.response[:, 0, 1]).all() and "'u2' never changes" in repr(estimate)


def test_refusals():
    random = np.random.default_rng(0)
    data, sparse = white(random), holed(random, loop(random), y=0.7)
    for arguments, message in [
        ((Data(y=data.y),), "without inputs"),
        ((data, [0.1, 4]), "Nyquist limit"),
        ((data, [0]), "above 0"),
        ((data, range(10**10)), "past the limit"),
        ((data[:9],), "20 measured samples"),
        ((Data(u=np.ones(800), y=data.y),), "'u' never changes"),
    ]:
        with pytest.raises(InputError, match=message):
            frequency_estimate(*arguments)
    with pytest.raises(InputError, match="too seldom"):
        frequency_estimate(sparse, feedback=True)
    with pytest.raises(InputError, match="True, False or None"):
        frequency_estimate(data, feedback="no")
