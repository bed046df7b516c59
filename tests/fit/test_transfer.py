"""Output error, ARMAX and Box-Jenkins against statsmodels and a fit by SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares
from scipy.signal import lfilter

import jaxsid
from jaxsid import Data, InputError, fit_transfer, parameters
from jaxsid.fit.family import built_in
from jaxsid.fit.scope import scope_of
from tests import plants

ROWS = 3000
B, F, C, D = [0, 0, 1.0, 0.5], [1, -1.5, 0.7], [1, 0.5], [1, -0.9]


def signals(seed=0):
    rng = np.random.default_rng(seed)
    return np.r_[0, np.sign(rng.normal(size=ROWS - 1))], 0.5 * rng.normal(size=ROWS)


def assert_agrees(model, names, values, errors, within=0.05):
    table = parameters(model)
    assert sorted(table) == sorted(names)
    ours = np.array([table[name] for name in names])
    assert (abs(ours[:, 0] - values) < 0.15 * errors).all()
    assert_allclose(ours[:, 1], errors, rtol=within)


def scipy_fit(errors, start):
    """Values and standard errors, but for the last value, which is the output's level."""
    fit = least_squares(errors, [*start, 0])
    variances = np.linalg.inv(fit.jac.T @ fit.jac).diagonal() * np.mean(fit.fun**2)
    return fit.x[:-1], np.sqrt(variances[:-1])


def test_box_jenkins_agrees_with_scipy():
    u, e = signals()
    y = lfilter(B, F, u) + lfilter(C, D, e)

    def errors(p):
        rest = y - p[6] - lfilter([0, 0, *p[:2]], [1, *p[2:4]], u)
        return lfilter([1, p[5]], [1, p[4]], rest)

    data = Data(u=u, y=y + 40)
    model = fit_transfer(data, nb=2, nf=2, nc=1, nd=1, nk=2)
    expected = scipy_fit(errors, [*B[2:], *F[1:], C[1], D[1]])
    assert_agrees(model, ["b1", "b2", "f1", "f2", "c1", "d1"], *expected)
    assert_allclose(
        jaxsid.score(model, data, 1).mse, model.info.details["innovation_variance"], 0.01
    )


def test_armax_agrees_with_scipy():
    u, e = signals(1)
    y = lfilter(B, F, u) + lfilter(C, F, e)

    def errors(p):
        rest = lfilter([1, *p[:2]], 1, y - p[5]) - lfilter([0, 0, *p[2:4]], 1, u)
        return lfilter([1], [1, p[4]], rest)

    data = Data(u=u, y=y)
    model = fit_transfer(data, na=2, nb=2, nc=1, nk=2)
    values, spread = scipy_fit(errors, [*F[1:], *B[2:], C[1]])
    assert_agrees(model, ["a1", "a2", "b1", "b2", "c1"], values, spread)
    assert_allclose((y - jaxsid.predict(model, data, 1))[50:], errors([*values, 0])[50:], atol=0.05)
    a1, a2 = (parameters(model)[name].value for name in ("a1", "a2"))
    assert f"1 - {-a1:.4g} q^-1 + {a2:.4g} q^-2" in repr(model) and model.parameter_count == 6


@pytest.mark.parametrize("inputs", [0, 2])
def test_regression_with_arma_noise_and_gaps_agrees_with_statsmodels(inputs):
    sarimax = pytest.importorskip("statsmodels.tsa.statespace.sarimax")
    rng = np.random.default_rng(2)
    u = rng.normal(size=(1200, inputs))
    y = 5 + u @ [2.0, -1][:inputs] + lfilter([1, 0.5], [1, -0.7], rng.normal(size=1200))
    y[rng.random(1200) < 0.3] = np.nan
    other = sarimax.SARIMAX(y, np.c_[np.ones(1200), u], order=(1, 0, 1), concentrate_scale=True)
    other = other.fit(disp=False, cov_type="approx")
    model = fit_transfer(Data(u=u if inputs else None, y=y), nb=1, nk=0, nc=1, nd=1)
    names = [f"b1 from u{j + 1} to y" for j in range(inputs)] + ["d1", "c1"]
    # Gauss-Newton sees half of what the variances after gaps say of the noise, so errs high.
    assert_agrees(model, names, other.params[1:] * [*[1] * inputs, -1, 1], other.bse[1:], 0.08)


def test_output_error_allows_for_coloured_noise_in_its_errors():
    rng, scores = np.random.default_rng(3), []
    for _ in range(40):
        u = np.repeat(rng.normal(size=50), 20)
        y = lfilter([0, 0.2], [1, -0.8], u) + lfilter([0.05], [1, -0.9], rng.normal(size=1000))
        value, error = parameters(fit_transfer(Data(u=u, y=y), nb=1, nf=1))["f1"]
        scores.append((value + 0.8) / error)
    # Errors taken for white would make this about 2.5.
    assert 0.7 < np.sqrt(np.mean(np.square(scores))) < 1.35


def test_several_channels_and_records_with_their_own_orders():
    rng = np.random.default_rng(4)
    u = rng.normal(size=(900, 2))
    first = lfilter(B, F, u[:, 0]) + lfilter([0, 0.1], [1, -0.97], u[:, 1])
    y = np.c_[first, lfilter([0, 0, 0, 2], [1, 0.5], u[:, 1])] + 0.01 * rng.normal(size=(900, 2))
    data = Data(u=[u[100:400], u[500:]], y=[y[100:400], y[500:]])
    model = fit_transfer(data, nb=[[2, 1], [0, 1]], nf=[[2, 1], [0, 1]], nk=[[2, 1], [0, 3]])
    assert_allclose(jaxsid.linearise(model).gain, [[7.5, 10 / 3], [0, 4 / 3]], rtol=0.01)
    assert (jaxsid.score(model, data).rmse < 0.013).all()


@pytest.mark.parametrize(
    ("orders", "message"),
    [
        ({}, "nb is 0"),
        ({"nb": [1, 2]}, "nb takes"),
        ({"nb": 1, "nc": -1}, "nc takes"),
        ({"nb": 1.5}, "nb takes"),
        ({"nb": 10**6}, "past the limit"),
        ({"nb": 1, "nk": 50}, "reach back 50"),
        ({"nb": 30, "nf": 30}, "too few rows"),
    ],
)
def test_bad_orders_are_named(orders, message):
    u, e = signals()
    with pytest.raises(InputError, match=message):
        fit_transfer(Data(u=u[:50], y=e[:50]), **orders)


SECOND_MODES = {"slow tail": ([0.6], [100, 1], 3), "resonance": ([0.4], [6, 0.8, 1], 3)}


def log_with(mode, seed):
    rng = np.random.default_rng(seed)
    u = plants.moves(rng, 2000, 50)
    y = plants.respond(u, [1], [24, 11, 1], 3) + plants.drift(rng, 2000, 0.08)
    y += plants.respond(u, *SECOND_MODES[mode]) if mode else 0
    return Data(u=u, y=y + 0.02 * rng.normal(size=2000))


@pytest.mark.parametrize("mode", SECOND_MODES)
def test_the_search_adds_the_mode_that_a_process_model_lacks(mode):
    scope, (family,) = scope_of(log_with(mode, 0), None, "free", None, None), built_in("transfer")
    (structure,) = family.structures(scope)
    model = family.start(structure, scope.data, scope)
    truth = plants.step_response([1], [24, 11, 1], 3, 200)
    truth += plants.step_response(*SECOND_MODES[mode], 200)
    step, lower, upper = np.squeeze(jaxsid.linearise(model).step_interval(200, 0.99))
    assert abs(step - truth).max() < 0.08 and lower[-1] < truth[-1] < upper[-1]
    assert model.disturbance.kinds[0] in ("ARMA(1,1)", "ARIMA(0,1,1)")


def test_a_plant_that_a_process_model_suits_gets_no_transfer_function():
    (family,) = built_in("transfer")
    scopes = (scope_of(log_with(None, seed), None, "free", None, None) for seed in range(4))
    assert not any(family.structures(scope) for scope in scopes)
