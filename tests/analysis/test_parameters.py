"""Standard errors and intervals against closed forms, and against how often they hold."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxsid
from jaxsid import Data, InputError, Lags, fit_process, linearise, parameters
from jaxsid.model.covariance import with_covariance
from tests import plants
from tests.handmade import polynomial

Z = 1.6448536


def test_intervals_of_any_cell_follow_its_moving_equilibrium():
    # y = a y + b u² rests at b u² / (1 - a). The numbers of this cell are a and b.
    model = polynomial([[(0,), (1, 1)]], [[0.5, 2.0]], Lags(1, 1))
    factor = np.array([[0.01, 0.02], [0, 0.03]])
    model = with_covariance(model, factor, np.zeros((0, 2)))
    point = linearise(model, u=1.5)

    def error(by_a, by_b):
        return np.linalg.norm(factor @ [by_a, by_b], axis=0)

    gain, lower, upper = point.gain_interval()
    assert_allclose(
        [gain, upper - gain, gain - lower],
        np.reshape([12, *[Z * error(24, 6)] * 2], (3, 1, 1)),
        1e-4,
    )
    step = point.step_interval(3)
    assert_allclose((step.upper - step.value).ravel(), Z * error([0, 0, 6], [0, 3, 4.5]), 1e-4)
    z = np.exp(0.7j)
    relative = np.array([1 / (z - 0.5), 1 / 2])
    size, phase = point.frequency_interval([0.7]), point.frequency_interval([0.7], phase=True)
    assert_allclose(size.upper / size.value - 1, Z * error(*relative.real), 1e-4)
    assert_allclose(phase.upper + np.angle(z - 0.5), Z * error(*relative.imag), 1e-4)
    assert_allclose(parameters(model).covariance, factor.T @ factor, 1e-6)


@pytest.mark.parametrize("closed", [False, True])
def test_standard_errors_are_the_size_of_the_misses(closed):
    rng, scores = np.random.default_rng(0), []
    for _ in range(25):
        log = (
            plants.loop_log(rng, 1000)
            if closed
            else dict(zip("uy", plants.lag_log(rng), strict=True))
        )
        value, error = parameters(fit_process(Data(**log)))["gain"]
        scores.append((value - 2) / error)
    assert 0.7 < np.sqrt(np.mean(np.square(scores))) < 1.4


def test_a_constant_setpoint_gives_a_wide_interval():
    rng = np.random.default_rng(1)
    for _ in range(5):
        value, error = parameters(fit_process(Data(**plants.loop_log(rng, setpoint=0))))["gain"]
        assert abs(value - 2) < 3 * error and error > 1


def test_what_the_records_cannot_tell_is_named_and_unbounded(tmp_path):
    u, y = plants.lag_log(np.random.default_rng(2))
    with pytest.warns(jaxsid.DataWarning, match="constant"):
        fitted = fit_process(Data(u=np.c_[u, np.full(len(u), 3.0)], y=y))
    jaxsid.save(fitted, tmp_path / "plant.jaxsid")
    model = jaxsid.load(tmp_path / "plant.jaxsid")
    table, point = parameters(model), linearise(model)
    assert repr(table) == repr(parameters(fitted)) and "not identifiable" in repr(model)
    assert table.unidentifiable == ["gain from u2 to y"]
    gain, _, upper = point.gain_interval()
    assert_allclose(upper - gain, [[Z * table["gain from u1 to y"].error, np.inf]], 1e-3)
    (noise,) = point.disturbance
    assert_allclose(noise.variance, model.info.details["innovation_variance"])
    assert noise.numerator[1] == table["c1"].value


def test_copies_of_an_input_cannot_be_told_apart():
    u, y = plants.lag_log(np.random.default_rng(0), 600)
    with pytest.warns(jaxsid.DataWarning, match="duplicates"):
        table = parameters(fit_process(Data(u=np.c_[u, 3 - 2 * u], y=y)))
    assert {"gain from u1 to y", "gain from u2 to y"} <= set(table.unidentifiable)


def test_a_model_without_a_covariance_of_its_own_says_so():
    data = Data(**dict(zip("uy", plants.lag_log(np.random.default_rng(3), 400), strict=True)))
    model = fit_process(data)
    edited = model.replaced(cell=replace(model.cell, gain=1.1 * model.cell.gain))
    with pytest.raises(InputError, match="no parameter covariance"):
        parameters(edited)
    with pytest.raises(InputError, match="ensemble has no parameters"):
        parameters(jaxsid.Ensemble([model]), data)
    with pytest.raises(InputError, match="no parameter covariance"):
        linearise(jaxsid.fit_arx(data, Lags(1, 1))).gain_interval()
