"""Polynomial fits: the papers' plants, an independent forward regression, and hard data."""

import itertools
import re
import time
import tracemalloc
import warnings

import jax
import numpy as np
import pytest
from scipy.signal import lfilter

import jaxsid
from jaxsid import Data, InputError, Lags, equation, error_reduction, fit_polynomial
from jaxsid.fit.polynomial import polynomial_path
from jaxsid.solvers.arma import mirrored
from jaxsid.solvers.terms import candidate_terms
from jaxsid.systems import chong_plant, chong_training, kondo_records

CUBIC = chong_training()
LAGS = Lags(2, 2)
PLANTS = {
    "quadratic": lambda y1, y2, u1, u2: 0.5 * y1 + 0.8 * u2 + u1**2 - 0.05 * y2**2 + 0.5,
    "bilinear": lambda y1, y2, u1, u2: 0.2 * y1 + 0.1 * y1 * u1 + 0.9 * u2,
    "rational": lambda y1, y2, u1, u2: y1 * y2 * (y1 + 2.5) / (1 + y1**2 + y2**2) + u1,
}


def run(plant, rows=800, noise=0.05, colour=(1,), seed=0):
    rng = np.random.default_rng(seed)
    u, y = rng.uniform(-1, 1, rows), np.zeros(rows)
    e = noise * lfilter(colour, [1], rng.normal(size=rows))
    for t in range(2, rows):
        y[t] = PLANTS[plant](y[t - 1], y[t - 2], u[t - 1], u[t - 2]) + e[t]
    return Data(u=u, y=y)


def design(data, degree=3):
    """Named raw monomials of `LAGS`, and the target."""
    u, y = data.u, data.y
    x = {"y(t-1)": y[1:-1], "y(t-2)": y[:-2], "u(t-1)": u[1:-1], "u(t-2)": u[:-2]}
    columns = {"1": np.ones(len(y) - 2)}
    for size in range(1, degree + 1):
        for term in itertools.combinations_with_replacement(x, size):
            powers = [n + f"^{term.count(n)}" * (term.count(n) > 1) for n in dict.fromkeys(term)]
            columns["*".join(powers)] = np.prod([x[name] for name in term], axis=0)
    return columns, y[2:]


def squared_error(columns, names, y):
    x = np.column_stack([columns[name] for name in names])
    return np.sum((y - x @ np.linalg.lstsq(x, y)[0]) ** 2)


def weights(model):
    table = error_reduction(model)
    return dict(zip(table["term"], table["coefficient"], strict=True))


def one_step(model, data):
    return jaxsid.score(model, data, horizon=1).rmse[0]


@pytest.mark.parametrize("plant", PLANTS)
def test_terms_and_ratios_are_those_of_forward_regression(plant):
    data = run(plant)
    columns, y = design(data)
    chosen, left = [], [y @ y]
    for _ in range(7):
        chosen.append(min(columns, key=lambda name: squared_error(columns, [*chosen, name], y)))
        left.append(squared_error(columns, chosen, y))
    table = error_reduction(fit_polynomial(data, LAGS, terms=7, centre=False, refine=False))
    assert table["term"] == chosen
    np.testing.assert_allclose(table["ratio"], -np.diff(left) / left[0], atol=1e-12)
    expected = np.linalg.lstsq(np.column_stack([columns[name] for name in chosen]), y)[0]
    np.testing.assert_allclose(table["coefficient"], expected, atol=1e-9)


def test_no_single_swap_improves_a_refined_model():
    data = run("rational")
    columns, y = design(data)
    plain, refined = (
        list(weights(fit_polynomial(data, LAGS, terms=6, centre=False, refine=refine)))
        for refine in (False, True)
    )
    error = squared_error(columns, refined, y)
    assert len(refined) == 6
    assert error < squared_error(columns, plain, y)
    for old, new in itertools.product(refined, columns):
        assert squared_error(columns, {*refined, new} - {old}, y) > error * (1 - 1e-8)


@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 2e-7), ("float32", 5e-6)])
def test_equation_27_and_exact_recovery(monkeypatch, precision, tolerance):
    monkeypatch.setenv("JAXSID_PRECISION", precision)
    model = fit_polynomial(CUBIC, Lags(4, 5, 0), degree=2, ratio=1e-3, intercept=False)
    printed = {"y(t-1)": 0.80218737, "u(t)^2": 0.93263932}
    assert weights(model) == pytest.approx(printed, abs=tolerance)
    exact = weights(fit_polynomial(CUBIC, Lags(2, 3, 0)))
    assert exact == pytest.approx({"y(t-1)": 0.8, "u(t)^3": 1}, abs=tolerance)


@pytest.mark.parametrize("terms", [None, 3, 20])
@pytest.mark.parametrize(
    ("u", "y", "expected"),
    [
        (CUBIC.u, CUBIC.y, {"y(t-1)": 0.8, "u(t)^3": 1}),
        (CUBIC.u, CUBIC.y + 300, {"y(t-1)": 0.8, "u(t)^3": 1, "1": 60}),
        (CUBIC.u + 300, chong_plant(CUBIC.u + 300), {"y(t-1)": 0.8, "u(t)^3": 1}),
    ],
    ids=["plain", "offset output", "offset input"],
)
def test_the_cubic_plant_is_recovered_exactly(u, y, expected, terms):
    model = fit_polynomial(Data(u=u, y=y), Lags(2, 3, 0), terms=terms)
    assert weights(model) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("terms", [None, 5])
@pytest.mark.parametrize("delay", [2, 3])
def test_system_9_of_kondo_is_recovered_exactly(delay, terms):
    model = fit_polynomial(kondo_records(9, 200, noise=0), Lags(delay, delay), terms=terms)
    plant = {
        "y(t-2)": -0.5,
        "y(t-1)*u(t-1)": 0.7,
        "u(t-2)^2": 0.6,
        "y(t-1)^3": 0.2,
        "y(t-2)*u(t-2)^2": -0.7,
    }
    assert weights(model) == pytest.approx(plant, abs=1e-9)


def test_offsets_cost_no_accuracy():
    shifted = Data(u=CUBIC.u + 300, y=CUBIC.y + 300)
    assert jaxsid.score(fit_polynomial(shifted, Lags(2, 3, 0)), shifted).rmse < 1e-10
    data = run("rational")
    far = Data(u=data.u + 1e6, y=data.y - 1e6)
    near = one_step(fit_polynomial(data, LAGS, terms=8, centre=True), data)
    assert one_step(fit_polynomial(far, LAGS, terms=8), far) < near * (1 + 1e-6)


def test_degree_five_on_a_slowly_sampled_smooth_signal():
    t = np.arange(1000)
    u = np.sin(t / 150) + 0.5 * np.sin(t / 47) + 0.3 * np.cos(t / 29)
    data = Data(u=u + 50, y=lfilter([0, 1e-3], np.poly([0.97, 0.95]), u - 0.2 * u**5) + 20)
    assert jaxsid.score(fit_polynomial(data, LAGS, degree=5), data).rmse < 1e-7


@pytest.mark.parametrize("criterion", [None, "bic"])
def test_a_criterion_finds_the_plant_in_noise(criterion):
    found = weights(fit_polynomial(run("quadratic"), LAGS, criterion=criterion))
    truth = {"y(t-1)": 0.5, "u(t-2)": 0.8, "u(t-1)^2": 1, "y(t-2)^2": -0.05, "1": 0.5}
    assert found == pytest.approx(truth, abs=0.02)


def test_the_printed_equation_computes_the_model():
    near = run("rational")
    data = Data(u=near.u + 3e4, y=near.y - 700, inputs=["valve"], outputs=["level"])
    model = fit_polynomial(data, LAGS, terms=8)
    left, right = equation(model).split(" = ")
    assert left == "level(t)"
    assert re.search(r"\(level\(t-\d\) \+ 69\d\.\d+\)", right)
    names = {"t": np.arange(2, 800), "level": data.y.__getitem__, "valve": data.u.__getitem__}
    printed = eval(right.replace("^", "**"), names)
    np.testing.assert_allclose(printed, jaxsid.predict(model, data, 1)[2:], atol=1e-4, rtol=0)


def test_noise_terms_remove_the_bias_of_coloured_noise():
    data = run("bilinear", rows=4000, noise=0.3, colour=(1, 0.8))
    assert weights(fit_polynomial(data, LAGS, degree=2))["y(t-1)"] > 0.3
    model = fit_polynomial(data, LAGS, degree=2, noise_lags=1)
    truth = {"y(t-1)": 0.2, "y(t-1)*u(t-1)": 0.1, "u(t-2)": 0.9}
    assert weights(model) == pytest.approx(truth, abs=0.02)
    assert model.cell.noise[0] == pytest.approx([0.8], abs=0.03)
    assert model.parameter_count == 4
    assert one_step(model, data) == pytest.approx(0.3, abs=0.01)
    assert equation(model).endswith("*e(t-1)")
    np.testing.assert_allclose(mirrored(np.array([2.5, 1])), [1, 0.25])


def test_each_output_keeps_to_its_own_lags_and_count():
    u, y = np.random.default_rng(0).uniform(-1, 1, (300, 2)), np.zeros((300, 2))
    for t in range(1, 300):
        y[t] = 0.5 * y[t - 1, 1] + u[t - 1, 0], 0.3 * y[t - 1].prod() + u[t - 1, 1]
    y[100, 0] = np.nan
    data = Data(u=u, y=y)
    assert equation(fit_polynomial(data, Lags(1, 1), degree=2)).splitlines() == [
        "y1(t) = u1(t-1) + 0.5*y2(t-1)",
        "y2(t) = u2(t-1) + 0.3*y1(t-1)*y2(t-1)",
    ]
    lags = Lags(na=1, nb=[[0, 1], [1, 1]])
    model = fit_polynomial(data, lags, degree=2, terms=[4, 2], noise_lags=1)
    assert error_reduction(model)["output"] == ["y1"] * 4 + ["y2"] * 2
    assert "u1" not in equation(model).splitlines()[0]


def test_only_the_history_that_the_terms_use_is_needed(tmp_path):
    model = fit_polynomial(run("quadratic"), Lags(10, 10), degree=2)
    jaxsid.save(model, tmp_path / "model.jaxsid")
    loaded = jaxsid.load(tmp_path / "model.jaxsid")
    assert model.history == loaded.history == 2
    assert error_reduction(loaded) == error_reduction(model)
    assert jaxsid.simulate(loaded, [0.0], history=Data(u=[0, 0], y=[0, 0])) == pytest.approx(
        0.5, abs=0.02
    )


def test_candidates_of_four_inputs():
    assert len(candidate_terms(Lags(1, 1).regressors(4, 1).size, 2)) == 21
    data = Data(u=np.random.default_rng(0).normal(size=(50, 4)), y=np.arange(50))
    with pytest.raises(InputError, match="3 lag lists for 4 inputs"):
        fit_polynomial(data, Lags(na=1, u=[[1], [1], [1]]))


def test_a_constant_input_is_not_picked_beside_the_constant():
    data = Data(u=np.array([[0, 1, 0, 2, 1], [5] * 5]).T, y=[0, 3, 5.5, 5.75, 7.875])
    with pytest.warns(jaxsid.DataWarning, match="u2"):
        model = fit_polynomial(data, Lags(1, 1), degree=1, terms=4, centre=False)
    assert weights(model) == pytest.approx({"y(t-1)": 0.5, "u1(t-1)": 1, "1": 3})


@pytest.mark.parametrize("level", [0, 7])
def test_a_constant_output(level):
    data = Data(u=CUBIC.u, y=np.full(620, level))
    np.testing.assert_allclose(jaxsid.predict(fit_polynomial(data, LAGS), data), level)


def test_a_path_has_a_refined_untrimmed_model_of_each_size():
    data, table = run("rational"), LAGS.regressors(1, 1)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        models = polynomial_path(data, table, 3, [2, 5, 8, 99])
    assert [model.parameter_count for model in models] == [2, 5, 8, 35]
    assert {(model.regressors.size, model.cell.terms.shape[2]) for model in models} == {(4, 3)}
    errors = [one_step(model, data) for model in models]
    assert errors == sorted(errors, reverse=True)
    columns, y = design(data)
    assert errors[-1] == pytest.approx(np.sqrt(squared_error(columns, columns, y) / len(y)))


def test_twenty_thousand_candidates_need_no_whole_gram_matrix():
    data = run("quadratic", noise=0)
    tracemalloc.start()
    model = fit_polynomial(data, Lags(24, 24))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(candidate_terms(48, 3)) > 20_000
    assert peak < 150e6  # The whole matrix would take 3.5 GB.
    assert set(weights(model)) == {"y(t-1)", "u(t-2)", "u(t-1)^2", "y(t-2)^2", "1"}


def test_a_huge_job_is_refused_at_once():
    start = time.process_time()
    with pytest.raises(InputError, match=r"4,263,421,511,271 candidate terms.*MiB"):
        fit_polynomial(CUBIC, Lags(50, 50), degree=9)
    assert time.process_time() - start < 1


def test_a_record_of_similar_length_compiles_nothing(caplog):
    def work(data, terms):
        jaxsid.predict(jaxsid.fit_arx(data, LAGS), data)
        fit_polynomial(data, LAGS, terms=terms)

    work(run("rational", 800), 6)
    with jax.log_compiles():
        work(run("bilinear", 1000), 7)
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"degree": 0}, "degree takes"),
        ({"degree": 10**9}, "past the limit"),
        ({"terms": 2.5}, "terms takes"),
        ({"terms": [2, 3]}, "2 counts for 1 outputs"),
        ({"terms": 30}, "too few rows: 18 complete ones for 30"),
        ({"ratio": 1.5}, "between 0 and 1"),
        ({"criterion": "mdl"}, "criterion is"),
        ({"centre": True, "intercept": False}, "needs intercept"),
        ({"noise_lags": -1}, "noise_lags takes"),
        ({"warmup": 1}, "past the warm-up"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        fit_polynomial(run("bilinear", 20), LAGS, **options)


def test_only_linear_models_have_poles():
    with pytest.raises(InputError, match="linear model is needed"):
        jaxsid.poles(fit_polynomial(CUBIC, Lags(2, 3, 0)))
    with pytest.raises(InputError, match="fit_polynomial"):
        error_reduction(jaxsid.fit_arx(CUBIC, LAGS))


def test_long_records_give_the_least_squares_coefficients():
    data = run("rational", rows=30_000)
    found = weights(fit_polynomial(data, LAGS, degree=4, terms=10, centre=False))
    columns, y = design(data, degree=4)
    expected = np.linalg.lstsq(np.column_stack([columns[name] for name in found]), y)[0]
    np.testing.assert_allclose(list(found.values()), expected, atol=1e-9)


def test_the_default_model_never_diverges_on_its_own_records():
    diverging = 0
    for seed in range(6):
        rng = np.random.default_rng(seed)
        u, y = rng.normal(size=400), np.zeros(400)
        for t in range(2, 400):
            y[t] = np.sin(1.5 * y[t - 1]) + 0.4 * y[t - 2] + 0.6 * u[t - 1]
        data = Data(u=u, y=y + 0.1 * rng.normal(size=400))
        unguarded = jaxsid.fit_polynomial(data, Lags(2, 2), criterion="ebic")
        model = jaxsid.fit_polynomial(data, Lags(2, 2))
        lost = jaxsid.score(unguarded, data).diverged is not None
        assert jaxsid.score(model, data).relative_mse < 3 and bool(model.info.notes) == lost
        diverging += lost
    assert diverging


def test_an_unstable_plant_is_not_passed_off_as_a_stable_one():
    rng = np.random.default_rng(0)
    u, y = rng.normal(size=500), np.zeros(501)
    for t in range(500):
        u[t] -= y[t]
        y[t + 1] = 1.5 * y[t] + u[t] + 0.01 * rng.normal()
    data = Data(u=u, y=y[:-1])
    with pytest.raises(InputError, match="criterion='ebic'"):
        jaxsid.fit_polynomial(data, Lags(1, 1))
    assert jaxsid.score(jaxsid.fit_polynomial(data, Lags(1, 1), criterion="ebic"), data, 1).fit > 98
