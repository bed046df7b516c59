"""ARX fits, the order search, and what a linear model prints and exports."""

import tracemalloc

import numpy as np
import pytest
from scipy.signal import lfilter

import jaxsid
from jaxsid import Data, InputError, Lags, arx_polynomials, equation, fit_arx
from jaxsid.cells.linear import Linear
from jaxsid.solvers.arx_losses import ArxLosses
from jaxsid.systems import chong_training

EQUATION_25 = [1.831, -1.1706, 0.312], [0, -0.2077, 0.3022]
EQUATION_26 = (
    [1.9106, -1.1820, 0.2424, 0.0745, -0.0590],
    [0.9908, -1.1552, 0.3757, -0.0433, -0.1015, -0.0098],
)


def second_order(rows=600, noise=0.0, delay=1, seed=0):
    rng = np.random.default_rng(seed)
    u, e = rng.normal(size=(2, rows))
    a = [1, -1.5, 0.7]
    return Data(u=u, y=lfilter([0] * delay + [1, 0.5], a, u) + noise * lfilter([1], a, e))


def coupled(rows=400):
    u, y = np.random.default_rng(1).normal(size=(rows, 2)), np.zeros((rows, 2))
    for t in range(2, rows):
        y[t, 0] = 0.5 * y[t - 1, 0] + 0.2 * y[t - 2, 1] + u[t - 1, 0]
        y[t, 1] = -0.3 * y[t - 1, 0] + 2 * u[t, 1]
    return u, y


@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 5e-5), ("float32", 2e-4)])
@pytest.mark.parametrize(
    ("lags", "printed"), [(Lags(3, 2, 1), EQUATION_25), (Lags(5, 6, 0), EQUATION_26)]
)
def test_equations_25_and_26(monkeypatch, precision, tolerance, lags, printed):
    monkeypatch.setenv("JAXSID_PRECISION", precision)
    data = chong_training()
    assert data.y.sum() == pytest.approx(1112.8127792865)
    a, b = arx_polynomials(fit_arx(data, lags, intercept=False))
    np.testing.assert_allclose(-a[1:], printed[0], atol=tolerance, rtol=0)
    np.testing.assert_allclose(b, printed[1], atol=tolerance, rtol=0)


def test_no_delay():
    model = fit_arx(Data(u=[1, 2, 0, -1, 3], y=[0, 4, 2, -1, 5.5]), Lags(1, 1, 0))
    assert equation(model, digits=10) == "y(t) = 0.5*y(t-1) + 2*u(t)"


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("lag", "weight", "rows"), [(1, 0.5, 5), (2, 0.25, 3)])
def test_records_are_never_joined(order, lag, weight, rows):
    data, lags = Data(y=[[8, 4, 2], [-8, -4, -2, -1]][::order]), Lags(y=[lag])
    a, _ = arx_polynomials(fit_arx(data, lags, intercept=False))
    assert a[0, 0, lag] == pytest.approx(-weight, abs=1e-12)
    assert ArxLosses(data, lags.regressors(0, 1)).rows == [rows]


@pytest.mark.parametrize("horizon", ["free", 2])
def test_runs_restart_in_each_record(horizon):
    model = fit_arx(Data(y=[[8, 4, 2], [-8, -4, -2, -1]]), Lags(1), intercept=False)
    runs = jaxsid.predict(model, Data(y=[[99, 1, 7], [-8, -4, -2, -1]]), horizon)
    np.testing.assert_allclose(runs[1], [-8, -4, -2, -1])


def test_polynomials_poles_and_gain():
    model = fit_arx(second_order(), Lags(2, 2))
    a, b = arx_polynomials(model)
    np.testing.assert_allclose([a, b], [[1, -1.5, 0.7], [0, 1, 0.5]], atol=1e-9)
    impulse = jaxsid.simulate(model, [1, 0, 0, 0, 0], history="zeros")
    np.testing.assert_allclose(impulse, [0, 1, 2, 2.3, 2.05], atol=1e-9)
    assert jaxsid.static_gain(model) == pytest.approx(7.5)
    np.testing.assert_allclose(np.sort(jaxsid.poles(model)), np.sort(np.roots(a)))


def test_the_equation_is_in_the_users_units():
    scaling = jaxsid.Scaling(*np.array([[4.0], [0.5], [10.0], [2.0]]))
    model = jaxsid.Model(Linear(np.array([[0.5, 1]]), np.zeros(1)), Lags(1, 1), scaling)
    assert equation(model) == "y(t) = 0.5*y(t-1) + 4*u(t-1) - 11"


def test_an_integrator_has_no_static_gain():
    with pytest.raises(InputError, match="pole at 1"):
        jaxsid.static_gain(jaxsid.Model(Linear(np.ones((1, 2)), np.zeros(1)), Lags(1, 1)))


def test_the_intercept_can_be_left_out():
    data, lags = Data(u=[1, 2, 3], y=[3, 5, 7]), Lags(nb=1, nk=0)
    assert equation(fit_arx(data, lags), digits=10) == "y(t) = 2*u(t) + 1"
    model = fit_arx(data, lags, intercept=False)
    assert model.parameter_count == 1
    zero, one = jaxsid.simulate(model, [0, 1], history="zeros")
    assert zero == 0
    assert one == pytest.approx(17 / 7, abs=1e-12)


def test_a_constant_input_is_named_and_does_no_harm():
    u, y = [0, 1, 0, 2, 1], [0, 3, 5.5, 5.75, 7.875]
    assert equation(fit_arx(Data(u=u, y=y), Lags(1, 1)), 10) == "y(t) = 0.5*y(t-1) + u(t-1) + 3"
    data = Data(u=np.column_stack([u, np.full(5, 5)]), y=y)
    with pytest.warns(jaxsid.DataWarning, match="u2"):
        model = fit_arx(data, Lags(1, 1))
    np.testing.assert_allclose(jaxsid.predict(model, data), y, atol=1e-9)


def test_each_output_has_its_own_lags():
    u, y = coupled()
    lags = Lags(na=[[1, 2], [1, 0]], nb=[[1, 0], [0, 1]], nk=[[1, 1], [1, 0]])
    model = fit_arx(Data(u=u, y=y), lags, intercept=False)
    assert model.parameter_count == 6
    assert equation(model).splitlines()[1] == "y2(t) = -0.3*y1(t-1) + 2*u2(t)"
    gain = np.linalg.solve([[0.5, -0.2], [0.3, 1]], [[1, 0], [0, 2]])
    np.testing.assert_allclose(jaxsid.static_gain(model), gain, atol=1e-9)
    expected = np.roots([1, -0.5, 0, 0.06])
    np.testing.assert_allclose(np.sort(jaxsid.poles(model)), np.sort(expected), atol=1e-9)


def test_a_gap_in_one_output_costs_an_unrelated_one_nothing():
    u, y = coupled()
    y += np.random.default_rng(2).normal(size=y.shape)
    y[::3, 1] = np.nan
    model = fit_arx(Data(u=u, y=y), Lags(na=[[1, 0], [0, 1]], nb=1), intercept=False)
    a, b = arx_polynomials(model)
    expected = np.linalg.lstsq(np.column_stack([y[:-1, 0], u[:-1]]), y[1:, 0])[0]
    np.testing.assert_allclose([-a[0, 0, 1], *b[0, :, 1]], expected, atol=1e-10)


def test_slow_sampling_under_a_large_offset():
    t = np.arange(1000)
    u = np.sin(t / 300) + np.sin(t / 70) + np.cos(t / 41)
    a = np.poly([0.99, 0.98])
    model = fit_arx(Data(u=u + 1e4, y=lfilter([0, 1e-4, 1e-4], a, u) + 1e4), Lags(2, 2))
    np.testing.assert_allclose(jaxsid.poles(model), [0.99, 0.98], atol=1e-7)


def test_memory_does_not_grow_with_the_rows():
    data = second_order(1_000_000, noise=0.1)
    fit_arx(data[:30_000], Lags(10, 10))
    tracemalloc.start()
    model = fit_arx(data, Lags(10, 10))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6  # The regressors alone would take 160 MB.
    assert jaxsid.static_gain(model) == pytest.approx(7.5, rel=1e-3)


def test_bad_requests_are_named():
    with pytest.raises(InputError, match="too few rows: 3 complete ones for 5"):
        fit_arx(second_order(5), Lags(2, 2))
    with pytest.raises(InputError, match="past the warm-up"):
        fit_arx(second_order(), Lags(5, 2), warmup=3)
    with pytest.raises(InputError, match="Mesh"):
        fit_arx(second_order(), Lags(2, 2), mesh=4)


def test_every_structure_scores_as_its_own_least_squares_fit():
    data, fresh = second_order(noise=0.3, delay=2), second_order(noise=0.3, delay=2, seed=1)
    found = jaxsid.search_arx_orders(data, [0, 2, 3], [1, 2], range(3), validation=fresh)
    assert len(found) == 18
    assert found.best == Lags(2, 2, 2) or found.best == Lags(3, 2, 2)
    assert (np.diff(found.scores["validation"]) >= 0).all()

    def design(part, na, nb, nk):
        t = np.arange(3, 600)
        lagged = [part.y[t - k] for k in range(1, na + 1)] + [part.u[t - nk - k] for k in range(nb)]
        return np.column_stack([*lagged, np.ones(597)]), part.y[t]

    for na, nb, nk, d, loss, aic, mdl, validation in found.table().rows:
        weights, (squares,) = np.linalg.lstsq(*design(data, na, nb, nk))[:2]
        x, y = design(fresh, na, nb, nk)
        v = squares / 597
        expected = v, np.log(v * (1 + 2 * d / 597)), v * (1 + d * np.log(597) / 597)
        assert d == len(weights)
        np.testing.assert_allclose([loss, aic, mdl], expected, rtol=1e-8)
        assert validation == pytest.approx(np.mean((x @ weights - y) ** 2), rel=1e-8)


@pytest.mark.parametrize("noise", [0, 0.3])
def test_the_default_search_finds_orders_and_delay(noise):
    found = jaxsid.search_arx_orders(second_order(noise=noise, delay=4))
    assert (len(found), found.best) == (1000, Lags(2, 2, 4))
    assert "ranked by mdl" in repr(found)


def test_the_search_takes_delays_per_input_and_series_without_inputs():
    u, y = coupled()
    found = jaxsid.search_arx_orders(Data(u=u, y=y), 2, 1, [0, 1, (1, 0), (0, 1)])
    assert found.best == Lags(2, 1, (1, 0))
    series = lfilter([1], [1, -1.5, 0.7], u[:, 0])
    assert jaxsid.search_arx_orders(Data(y=series), warmup=6).best.na == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "validation"}, "needs validation data"),
        ({"criterion": "bic"}, "criterion is"),
        ({"na": []}, "na lists nothing"),
        ({"nk": [(1, 2)]}, "each of 1 inputs"),
        ({"nb": [-1]}, "whole numbers"),
        ({"warmup": 0}, "no structure is left"),
        ({"na": range(99), "nb": range(99), "nk": range(99)}, "ARX structures"),
    ],
)
def test_bad_searches_are_named(options, message):
    with pytest.raises(InputError, match=message):
        jaxsid.search_arx_orders(second_order(), **options)
