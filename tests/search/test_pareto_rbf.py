import os
import pickle
import subprocess
import sys
import tracemalloc
import warnings
from dataclasses import replace

import jax
import numpy as np
import pytest

import jaxsid
from jaxsid import Data, InputError, Lags
from jaxsid.fit import rbf
from jaxsid.fit.rbf.rows import Rows
from jaxsid.fit.scope import scope_of
from jaxsid.model.ensemble import weighted_members
from jaxsid.model.held_out import held_out_errors
from jaxsid.search.rbf_tuning import tables_for
from jaxsid.search.stability import Stress
from jaxsid.search.stacks import stack_errors

QUICK = {"population": 16, "generations": 3, "candidates": 64, "max_centres": 14}
FIXED = {"width": 1.5, "ridge": 1e-4, "linear": True} | QUICK
LAGS = Lags(na=1, nb=1)


def plant(seed, rows=320, delay=1, noise=0.01):
    generator = np.random.default_rng(seed)
    u, y = generator.uniform(-1, 1, rows), np.zeros(rows)
    for t in range(delay, rows):
        y[t] = 0.6 * y[t - 1] + u[t - delay] ** 2 + 0.5 * u[t - delay]
    return Data(u=100 * u, y=300 + y + noise * generator.normal(size=rows))


def error(model, data, horizon="free", warmup=None):
    return float(np.sqrt(jaxsid.score(model, data, horizon, warmup).relative_mse).mean())


@pytest.fixture(scope="module")
def front():
    return jaxsid.fit_pareto_rbf(plant(0), LAGS, **FIXED)


def test_the_set_is_a_front_whose_best_and_ensembles_predict_fresh_data(front):
    values = np.array(list(front.objectives.values())).T
    assert not any(((a <= b).all() and (a < b).any()) for a in values for b in values)
    assert [len(member.cell.centres) for member in front] == sorted(front.sizes)
    assert front.best_index == front.errors.argmin()
    assert error(front, plant(1)) < 0.05 < 0.4 < error(front.select(size=0), plant(1))
    assert error(front.ensemble("fitted"), plant(1)) < 0.05


@pytest.mark.parametrize("horizon", [1, "free"])
def test_every_member_and_both_ensembles_have_intervals(front, horizon):
    fresh = plant(1)

    def coverage(model):
        _, lower, upper = jaxsid.predict_interval(model, fresh, 0.9, horizon)
        return np.mean((lower <= fresh.y) & (fresh.y <= upper))

    assert {len(member.info.errors["scales"][0]) for member in front} == {2, 33}
    assert all(0.8 < coverage(member) < 0.99 for member in front)
    assert coverage(front.ensemble()) > 0.85 and coverage(front.ensemble("fitted")) > 0.85


def test_intervals_are_worked_out_late_but_survive_a_trace_a_file_and_a_pickle(tmp_path):
    held_out = plant(2, 80)
    found = jaxsid.fit_pareto_rbf(plant(0, 240), LAGS, validation=held_out, **FIXED)
    expected = held_out_errors(found.best, held_out, 1)
    held_out.y[:] = 0
    seen = []
    jax.jit(lambda: seen.append(dict(found.best.info.errors)))()
    assert seen == [expected]
    jaxsid.save(found, tmp_path / "set.jaxsid")
    for other in jaxsid.load(tmp_path / "set.jaxsid"), pickle.loads(pickle.dumps(found)):
        assert [each.info.errors for each in other] == [dict(each.info.errors) for each in found]


def stopping_at(stage, count):
    def progress(name, done, total):
        if name == stage and done >= count:
            raise KeyboardInterrupt

    return progress


def test_ctrl_c_returns_the_best_so_far_and_a_checkpoint_goes_on_from_there(tmp_path):
    def fit(**options):
        return jaxsid.fit_pareto_rbf(plant(0), LAGS, **FIXED | {"generations": 30} | options)

    path, reported = tmp_path / "state", []
    stopped = fit(checkpoint=path, progress=stopping_at("evolving centres", 20))
    assert "interrupted" in " ".join(stopped.notes) and error(stopped, plant(1)) < 0.05
    resumed = fit(checkpoint=path, progress=lambda *call: reported.append(call))
    assert reported[0] == ("evolving centres", 30, 30) and not resumed.notes
    np.testing.assert_array_equal(resumed.errors, fit().errors)
    with pytest.raises(InputError, match="not a checkpoint"):
        fit(checkpoint=path, crossover_rate=0.5)


def test_refining_removes_the_bias_of_output_noise_and_is_stored(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxsid.search.rbf_refining._WORK_SHARE", 0.2)
    data, clean = plant(0, noise=0.2), plant(1, noise=0)
    options = FIXED | {"refine": True, "checkpoint": tmp_path / "state"}
    refined = jaxsid.fit_pareto_rbf(data, LAGS, **options)
    plain = jaxsid.fit_pareto_rbf(data, LAGS, **FIXED)
    assert error(refined, clean) < 0.85 * error(plain, clean)
    cells = [[part.cell for part, _ in weighted_members(member)] for member in refined]
    assert [sum(len(cell.centres) for cell in own) for own in cells] == sorted(refined.sizes)
    assert any(cell.adaptive for cell in cells[refined.best_index]) and refined.best.info.errors
    assert len(refined) == len(plain) + 1 and error(refined.ensemble("fitted"), clean) < 0.3
    monkeypatch.setattr("jaxsid.search.halving.refine", None)
    np.testing.assert_array_equal(
        jaxsid.fit_pareto_rbf(data, LAGS, **options).errors, refined.errors
    )


def test_a_tiny_search_runs_without_compiling():
    options = FIXED | {"population": 4, "generations": 1, "candidates": 6, "max_centres": 3}
    with jax.disable_jit():
        found = jaxsid.fit_pareto_rbf(plant(0, 40), LAGS, **options)
    assert found.sizes.max() == 3 and found.errors.min() < 0.7 * found.errors[0]


def test_members_are_refitted_on_every_row(front):
    data, model = plant(0), front.best
    u, y = model.scaling.scale_u(data.u), model.scaling.scale_y(data.y)
    x, count = np.column_stack([y[:-1], u[:-1]]), len(model.cell.centres)
    basis = np.exp(-((x[:, None] - model.cell.centres) ** 2).sum(axis=2) / 2 / 1.5**2)
    design = np.column_stack([basis, np.ones(len(x)), x])
    normal = design.T @ design + np.diag([1e-4] * count + [0] * 3)
    expected = np.linalg.solve(normal, design.T @ y[1:])[:count]
    np.testing.assert_allclose(model.cell.weights[0], expected, rtol=1e-5)


def test_errors_on_validation_records_are_the_members_scores():
    data, held_out = plant(0, 240), plant(2, 100).merge(plant(3, 60))
    held_out.records[0].y[[20, 21, 50]] = held_out.records[0].u[70] = np.nan
    found = jaxsid.fit_pareto_rbf(data, LAGS, validation=held_out, **FIXED)
    scores = [jaxsid.score(member, held_out).rmse[0] for member in found]
    np.testing.assert_allclose(found.errors, scores / data.y.std(), rtol=1e-7)


def test_k_step_errors_of_a_stack_are_those_of_predict(front):
    data, model = plant(2, 60).merge(plant(3, 60)), front.best
    stack = jax.tree.map(lambda leaf: leaf[None], model.cell)
    scope = scope_of(data, LAGS, 3, 1, None)
    residuals = stack_errors(model, stack, data, scope)[0, :, 0]
    expected = (np.array(jaxsid.predict(model, data, 3)) - data.y) / scope.spread
    np.testing.assert_allclose(residuals.reshape(2, 59), expected[:, 1:], atol=1e-9)


def test_defaults_find_a_long_dead_time_across_records_with_gaps():
    data = plant(0, 300, delay=17).merge(plant(1, 300, delay=17))
    data.records[0].y[[5, 100, 280]] = data.records[1].u[40] = np.nan
    stages = set()
    found = jaxsid.fit_pareto_rbf(data, warmup=20, progress=lambda s, *_: stages.add(s), **QUICK)
    assert found.best.regressors.u.lag.min() == 17 and len(stages) == 3
    assert found.best.warmup == 20 and error(found, plant(2, delay=17)) < 0.05


def test_chosen_lags_keep_to_the_warm_up_and_take_the_present_input_only_if_asked():
    data = plant(0, delay=0)
    for direct in (False, True):
        tables = tables_for(scope_of(data, None, "free", 5, direct))
        assert min(table.u.lag.min() for table in tables) == (0 if direct else 1)
        assert max(table.reach for table in tables) == 5


def test_an_input_that_the_chosen_lags_leave_out_is_named():
    data = plant(0)
    data = Data(u=np.column_stack([data.u, np.full(len(data), 5.0)]), y=data.y)
    with pytest.warns(jaxsid.DataWarning, match="'u2' is constant"):
        tables = tables_for(scope_of(data, None, "free", 5, False))
    assert not any(1 in table.u.channel for table in tables)


def test_error_codes_are_left_out_and_outputs_may_be_missing_at_scattered_rows():
    data = plant(0)
    data.y[np.random.default_rng(5).random(320) < 0.3] = np.nan
    data.u[200] = -9999
    found = jaxsid.fit_pareto_rbf(data, LAGS, **FIXED)
    data.u[200] = np.nan
    np.testing.assert_array_equal(found.errors, jaxsid.fit_pareto_rbf(data, LAGS, **FIXED).errors)
    assert "row 200" in " ".join(found.notes)
    assert error(found, plant(1)) < error(found.select(size=0), plant(1)) / 5


def test_two_outputs_and_no_input():
    y = np.full((320, 2), 0.1)
    for t in range(1, len(y)):
        y[t] = 1 - 1.4 * y[t - 1, 0] ** 2 + y[t - 1, 1], 0.3 * y[t - 1, 0]
    found = jaxsid.fit_pareto_rbf(Data(y=y[:250]), Lags(na=1), horizon=1, **FIXED)
    assert error(found, Data(y=y[250:]), horizon=1) < 0.01


def ball_and_beam(seed):
    """A double integrator under feedback: open-loop runs of its one-step model drift away."""
    generator = np.random.default_rng(seed)
    goal = np.repeat(generator.uniform(-1, 1, 16), 20)
    u, y, speed = generator.normal(0, 0.3, 320), np.zeros(320), 0.0
    for t in range(319):
        u[t] += 2 * (goal[t] - y[t] - speed)
        speed += 0.1 * (u[t] + 0.5 * generator.normal())
        y[t + 1] = y[t] + 0.1 * speed
    return Data(u=u, y=y)


def test_best_stays_bounded_on_a_double_integrator():
    data, fresh, lags = ball_and_beam(0), ball_and_beam(1), Lags(na=2, nb=2)
    assert error(jaxsid.fit_arx(data, lags), fresh) > 5
    assert error(jaxsid.fit_pareto_rbf(data, lags, **QUICK), fresh) < 2


def test_unstable_and_drifting_networks_fail_the_stress_test(front):
    stress, model = Stress.of(scope_of(plant(0), LAGS, "free", None, None), []), front[0]
    for pole, passes in ((1.0, False), (-1.05, False), (0.5, True)):
        cell = replace(model.cell, linear=np.array([[pole, 0.5]]))
        assert stress.passes(model.replaced(cell=cell)) == passes


def narendra(seed, rows):
    generator = np.random.default_rng(seed)
    u, y = generator.uniform(-1, 1, rows), generator.normal(0, 0.1**0.5, rows)
    for t in range(3, rows):
        a, b, c = y[t - 1], y[t - 2], y[t - 3]
        y[t] += (a * b * c * u[t - 2] * (c - 1) + u[t - 1]) / (1 + b**2 + c**2)
    return Data(u=u, y=y)


def one_step_mse(found):
    return jaxsid.score(found.ensemble(), narendra(99, 1000), horizon=1).mse[0]


def test_the_default_ensemble_beats_unpenalised_least_squares_on_short_noisy_data():
    default, unpenalised = (
        jaxsid.fit_pareto_rbf(narendra(0, 53), Lags(3, 2), **options)
        for options in ({}, {"width": 2.0, "ridge": 0, "linear": True})
    )
    assert one_step_mse(default) < min(0.16, one_step_mse(unpenalised))


def test_the_papers_configuration():
    data = narendra(0, 53)
    found = jaxsid.fit_pareto_rbf(data, Lags(3, 2), width=2**0.5, generations=5, **rbf.KONDO)
    assert found.best.info.details["candidates"] == 50 and found.best.cell.linear is None
    assert np.isin(found.best.cell.centres[:, 0], data.y).all()
    trained = jaxsid.score(found[0], data, horizon=1).mse[0]
    assert np.log(trained) == pytest.approx(found.objectives["log MSE"][0])
    assert one_step_mse(found) < 0.22


def test_the_same_seed_gives_the_same_set_in_a_new_process_on_a_mesh(front):
    script = (
        "import jax, numpy as np, jaxsid\n"
        "from tests.search.test_pareto_rbf import FIXED, LAGS, plant\n"
        "mesh = jax.sharding.Mesh(np.array(jax.devices()), ('population',))\n"
        "found = jaxsid.fit_pareto_rbf(plant(0), LAGS, mesh=mesh, **FIXED)\n"
        "print(mesh.size, *found.errors)"
    )
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    root = os.path.join(os.path.dirname(__file__), "..", "..")
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=root)
    np.testing.assert_allclose(np.array(printed.split(), float), [2, *front.errors], rtol=1e-9)


def test_the_float32_route(monkeypatch):
    monkeypatch.setenv("JAXSID_PRECISION", "float32")
    found = jaxsid.fit_pareto_rbf(plant(0), LAGS, **FIXED | {"width": 5.0, "ridge": 0})
    assert found.objectives["log MSE"].dtype == np.float32 and error(found, plant(1)) < 0.05


def test_a_long_record_is_sampled_in_bounded_memory():
    data = Data(u=np.arange(2e6), y=np.arange(2e6))
    tracemalloc.start()
    rows = Rows.of(data, Lags(3, 2).regressors(1, 1), jaxsid.Scaling.identity(1, 1), 4096)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.y.nbytes / 2 and rows.y.max() > 1.9e6 and 4000 < len(rows.y) <= 4096
    np.testing.assert_array_equal(rows.y - rows.x, np.tile([1, 2, 3, 1, 2], (len(rows.y), 1)))


def test_the_greedy_path_improves_with_size_and_does_not_warn():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        models = rbf.greedy_rbf_path(plant(0), LAGS.regressors(1, 1), 1.0, [0, 2, 12], 0)
    assert [len(model.cell.centres) for model in models] == [0, 2, 12]
    none, few, many = (error(model, plant(1)) for model in models)
    assert none > few > many and many < 0.05


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (plant(0), {"width": -1}, "width"),
        (plant(0), {"ridge": float("nan")}, "ridge"),
        (plant(0), {"validation": 1.5}, "validation"),
        (plant(0), {"validation": plant(1, 1)}, "held-out samples"),
        (plant(0), {"candidates": 10**6}, "candidate centres"),
        (plant(0), {"horizon": 0}, "horizon"),
        (plant(0), {"generation": 3}, "no option 'generation'"),
        (plant(0), {"lags": Lags(5, 1), "warmup": 3}, "warm-up of 3"),
        (plant(0, 3), {}, "too few rows"),
        (Data(y=np.eye(50, 2)), {"lags": Lags(na=[[1, 0], [1, 1]])}, "same lags for every output"),
        (np.zeros(9), {}, "jaxsid.Data"),
    ],
)
def test_bad_input_is_refused_with_its_cause(data, options, message):
    with pytest.raises(InputError, match=message):
        jaxsid.fit_pareto_rbf(data, **options)
