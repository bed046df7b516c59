"""A pass's loss and Gauss-Newton equations, against finite differences of a NumPy recursion."""

import equinox as eqx
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit
from scipy.signal import lfilter

import jaxsid
from jaxsid.core.precision import working_precision
from jaxsid.solvers import gauss_newton, levenberg
from jaxsid.solvers.gauss_newton import Cost
from jaxsid.solvers.objective import Objective
from jaxsid.solvers.sweep import sweep
from tests import oracles
from tests.handmade import Leaky, linear

ROWS, LAGS = 70, jaxsid.Lags(na=1, nb=1, nk=1)


def errors_of(cell, state, u, y, warmup, horizon):
    """Row 0 only supplies an input: `state` is the output fed back there, then the hidden state."""
    errors, seen = [], [(state[:2], state[2:])]

    def step(t, past, hidden, measured):
        x = np.concatenate([past, u[t - 1]])
        predicted = cell.direct @ x + hidden
        error = np.nan_to_num(measured - predicted)
        hidden = cell.leak * hidden + np.tanh(cell.drive @ x) + cell.gain * error
        return predicted, (predicted + error, hidden)

    for t in range(1, len(y)):
        blind = horizon == "free" and t >= warmup
        if t >= warmup:
            origin = t - 1 if horizon == "free" else max(t - horizon, warmup - 1)
            own = seen[origin]
            for row in range(origin + 1, t + 1):
                predicted, own = step(row, *own, np.nan)
            errors.append(predicted - y[t])
        seen.append(step(t, *seen[-1], np.nan if blind else y[t])[1])
    return np.array(errors)


@pytest.mark.parametrize("estimated", [False, True])
@pytest.mark.parametrize("horizon", [1, 3, "free"])
def test_the_equations_are_those_of_finite_differences(horizon, estimated):
    u, y = oracles.coupled_plant(ROWS, 0, noise=0.1)
    y[[9, 30, 64], [0, 1, 0]] = np.nan
    data, weights = jaxsid.Data(u=u, y=y), np.linspace(0.5, 2, ROWS)
    model = jaxsid.Model.for_data(Leaky.random(4, 2), data, LAGS)
    objective = Objective(
        model, data, horizon, warmup=4, estimated=estimated, sample_weights=weights
    )
    point, emphasis = objective.point(model), np.array([0.3, 0.7])
    sums = objective.sums(point, emphasis)

    u, y = model.scaling.scale_u(u), model.scaling.scale_y(y)
    warmup, state = 1 if estimated else 4, np.concatenate([y[0], np.zeros(2)])
    shares = weights[warmup:, None] * ~np.isnan(y[warmup:])
    roots = np.sqrt(shares / shares.sum(axis=0) * emphasis)

    def residuals(values):
        cell = Leaky(*values[:16].reshape(2, 2, 4), *values[16:20].reshape(2, 2))
        errors = errors_of(cell, values[20:] if estimated else state, u, y, warmup, horizon)
        return (roots * np.nan_to_num(errors)).ravel()

    values = np.concatenate([point.parameters, state if estimated else []])
    both = np.column_stack([oracles.central_differences(residuals, values), residuals(values)])
    assert_allclose(emphasis @ sums.losses, (both[:, -1] ** 2).sum(), rtol=1e-10)
    assert_allclose(sums.products, both.T @ both, atol=1e-7)


def test_independent_rows_give_the_normal_equations():
    u, y = oracles.first_order_plant(150, 0, noise=0.1)
    model = linear([0.3, 0.1, 0.5], jaxsid.Lags(na=2, nb=1))
    objective = Objective(model, jaxsid.Data(u=u, y=y), 1)
    sums = objective.sums(objective.point(model), np.ones(1))
    x = np.column_stack([y[1:-1], y[:-2], u[1:-1], np.ones(148)])
    both = np.column_stack([x, x @ [0.3, 0.1, 0.5, 0] - y[2:]])
    assert_allclose(sums.products, both.T @ both / 148, atol=1e-12)


@working_precision()
def test_memory_does_not_grow_with_rows_times_parameters():
    rows = 100_000
    u, y = np.random.default_rng(0).normal(size=(2, rows))
    data = jaxsid.Data(u=u, y=y)
    model = jaxsid.mlp(data, LAGS, hidden=25)
    objective = Objective(model, data, "free")
    parameters, starts = objective.point(model)
    fixed = objective.recursion, objective.passes.loss, objective.passes.signals
    plan = jax.tree.map(lambda column: column[0], objective.passes.plans)
    moving = parameters, starts[0], np.ones(1), True, np.False_
    program = eqx.filter_jit(sweep).lower(*fixed, plan, *moving).compile().compiled
    assert program.memory_analysis().temp_size_in_bytes < 8 * rows * len(parameters) / 20


@pytest.mark.parametrize("estimated", [False, True])
def test_the_compiled_loop_takes_the_steps_of_the_host(estimated):
    u, y = oracles.coupled_plant(200, 0, noise=0.1)
    data = jaxsid.Data(u=u, y=y)
    model = jaxsid.Model.for_data(Leaky.random(4, 2), data, LAGS)

    def trained(fuse):
        objective = Objective(model, data, "free", estimated=estimated, chunk=64, fuse=fuse)
        assert objective.fused == fuse
        cost = Cost(np.ones(2), 1e-3 * objective.decayed, logarithmic=True, state_decay=0.01)
        points = levenberg.settle_states(objective, cost, [objective.point(model)])
        (start,) = levenberg.begin(objective, cost, points)
        (end,) = levenberg.advance(objective, cost, [start], 8, np.arange(20) != 3)
        assert end.value < start.value - 1 and end.point.parameters[3] == start.point.parameters[3]
        return *end.point, end.value, end.damping

    for fused, hosted in zip(trained(True), trained(False), strict=True):
        assert_allclose(fused, hosted, rtol=1e-6, atol=1e-9)


def test_compiled_code_solves_a_batch_without_lapack_whose_threads_would_deadlock():
    roots, rights = np.random.default_rng(0).normal(size=(2, 5, 4, 4))
    matrices = roots @ roots.transpose(0, 2, 1) + np.eye(4)
    with working_precision():
        compiled = jax.jit(gauss_newton._solve_each)
        assert "lapack" not in compiled.lower(matrices, rights).as_text()
        assert_allclose(compiled(matrices, rights), np.linalg.solve(matrices, rights), atol=1e-12)


@pytest.mark.parametrize("estimated", [False, True])
def test_init_and_step_end_in_the_covariance_that_scipy_finds(estimated):
    u, y = oracles.first_order_plant(200, 0, noise=0.3)
    model = linear([0.5, 0.5], LAGS, intercept=False)
    objective = Objective(model, jaxsid.Data(u=u, y=y), "free", estimated=estimated)
    cost, state = Cost(np.ones(1), np.zeros(2)), levenberg.init(objective, objective.point(model))
    while state.active:
        state = levenberg.step(objective, cost, state)
    found = gauss_newton.solution(objective, cost, state)

    def run(u, a, b, first=y[0]):
        return lfilter([b], [1, -a], u, zi=[a * first])[0]

    best, covariance = curve_fit(run, u[:-1], y[1:], [0.8, 1, 0][: 2 + estimated])
    assert_allclose(found.model.cell.weights[0], best[:2], atol=1e-5)
    assert_allclose(np.linalg.inv(found.information), covariance[:2, :2], rtol=0.02)
