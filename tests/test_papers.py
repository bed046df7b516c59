"""The papers' studies give the results of independent NumPy replications."""

import re
from pathlib import Path

import numpy as np
import pytest

from experiments import output
from experiments.__main__ import scripts
from experiments.chong import figure_3, models, table_1
from experiments.chong import study as chong
from experiments.kondo import families, figure_01, solvers
from experiments.kondo import study as kondo
from jaxsid import systems

ROOT = Path(__file__).parents[1]


def five_seeds(name):
    """With an option, seeds train in threads, which is quicker than compiling one program."""
    return chong.result_of(models.fit(name, systems.chong_training(), range(5), iterations=100))


def median_mse(case, **changes):
    return np.median(kondo.runs(kondo.Setting(case, **changes)).mse)


@pytest.mark.parametrize(
    ("case", "low", "high", "arx"),
    [
        (kondo.SYSTEM_7, 0.11, 0.16, 0.129),
        (kondo.SYSTEM_9._replace(noise_in="recursion"), 0.17, 0.28, 0.242),
        (kondo.SYSTEM_9_DELAY_3._replace(noise_in="recursion"), 0.19, 0.31, 0.248),
    ],
)
def test_kondo_medians(case, low, high, arx):
    assert low < median_mse(case) < high
    assert np.median(families.errors("ARX", case)) == pytest.approx(arx, rel=0.1)


def test_observation_noise_gives_the_printed_error_at_delay_2():
    assert median_mse(kondo.SYSTEM_9) == pytest.approx(0.170, rel=0.1)


def test_the_vectorised_ensemble_is_the_librarys():
    setting = kondo.Setting(kondo.SYSTEM_9)
    ensemble = kondo.pareto_set(setting, 1).ensemble()
    scored = kondo.one_step_mse(ensemble, setting.case.test(1))
    assert scored == pytest.approx(kondo.runs(setting).mse[1], rel=1e-4)


def test_a_seed_gives_the_same_numbers():
    setting = kondo.Setting(kondo.SYSTEM_7)
    assert (kondo.search_all(setting).predicted == kondo.runs(setting).predicted).all()


def test_least_squares_spoils_the_ensemble_and_a_ridge_repairs_it():
    exact, ridge = (median_mse(kondo.SYSTEM_7, ridge=r, max_centres=None) for r in (0.0, 0.1))
    assert exact > 1.2 * max(ridge, median_mse(kondo.SYSTEM_7))


def test_undx_reaches_least_squares_at_five_centres():
    ratios = np.median(solvers.error_ratios(5), axis=0)
    assert ratios[99] > 1.01 > ratios[999] > 0.999


@pytest.mark.parametrize(
    ("name", "expected"),
    [("ARX(3,2,1)", [1.0169, 0.4674]), ("ARX(5,6,0)", [0.8475, 0.3609]), ("NARX", [0.1309, 0.051])],
)
def test_chong_regressions_in_free_run(name, expected):
    errors = [
        chong.result(name, False).errors(test, "free run")[0] for test in ("sinusoid", "ramp")
    ]
    assert errors == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "mode", "parameters"), [("RMLP", "free run", 66), ("TFFMLP(3,2,1)", "one-step", 69)]
)
def test_the_printed_network_scores_bound_our_medians(name, mode, parameters):
    found = five_seeds(name)
    assert found.parameters == parameters
    for test, printed in zip(chong.TESTS, table_1.PRINTED[name, mode], strict=True):
        assert np.median(found.errors(test, mode)) < printed


def test_the_float32_route_holds_chongs_results(monkeypatch):
    double = {name: chong.result(name, False) for name in ("ARX(3,2,1)", "ARX(5,6,0)", "NARX")}
    monkeypatch.setenv("JAXSID_PRECISION", "float32")
    for name, expected in double.items():
        single = chong.result.__wrapped__(name, False)
        for test in ("sinusoid", "ramp"):
            errors = (each.errors(test, "free run") for each in (single, expected))
            assert next(errors) == pytest.approx(next(errors), rel=1e-3)
    network = five_seeds("TFFMLP(3,2,1)")
    for test, printed in zip(
        chong.TESTS, table_1.PRINTED["TFFMLP(3,2,1)", "one-step"], strict=True
    ):
        assert np.median(network.errors(test, "one-step")) < printed


def test_the_recipes_have_the_papers_rates():
    cell = models.NETWORKS["RMLP"].build(systems.chong_training()).cell
    optimiser = models.RECIPES["RMLP"]["optimiser"]
    step, _ = optimiser.update(cell, optimiser.init(cell))
    assert np.allclose(step.links[0], -0.005 * cell.links[0])
    assert np.allclose(step.layers[1].bias, -0.001 * cell.layers[1].bias)


def test_scripts_write_their_figures(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "FOLDER", tmp_path)
    for script in (figure_01, figure_3):
        assert script in scripts()
        script.main()
    assert {path.name for path in tmp_path.iterdir()} == {
        "kondo_figure_01.png",
        "chong_figure_3.png",
    }


def test_the_manual_shows_the_saved_results():
    page = (ROOT / "docs" / "papers.md").read_text(encoding="utf-8")
    saved = {p.name: p for paper in ("kondo", "chong") for p in ROOT.glob(f"figures/{paper}_*")}
    for name, path in saved.items():
        assert (name if path.suffix == ".png" else path.read_text(encoding="utf-8")) in page
    assert set(re.findall(r"figures/(\w+\.png)", page)) <= set(saved)
