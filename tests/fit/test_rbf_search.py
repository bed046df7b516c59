import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsid
from jaxsid import evolve
from jaxsid.core.precision import kernel
from jaxsid.fit import rbf
from jaxsid.fit.rbf.evaluation import Evaluate

# With 64 candidates, the shapes of test_pareto_rbf.py, so that both share a compiled search.
SMALL = rbf.Search(population=16, generations=6, max_centres=14)
RIDGE = 0.05


def regression(seed):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(64, 2))
    y = np.sin(2 * x[:, 0]) * x[:, 1] + x[:, 0] + 3 + 0.05 * generator.normal(size=64)
    return x, y


def gaussians(x, centres):
    return np.exp(-((x[:, None] - centres[None]) ** 2).sum(axis=2) / 2)


def ridge_fit(x, y, centres):
    """The Gaussian weights, bias, MSE and penalised loss, with the bias and slopes unpenalised."""
    design = np.column_stack([gaussians(x, centres), np.ones(len(x)), x])
    count = len(centres)
    penalty = np.diag([RIDGE] * count + [0] * 3)
    solution = np.linalg.solve(design.T @ design + penalty, design.T @ y)
    mse = np.mean((design @ solution - y) ** 2)
    return solution[:count], solution[count], mse, len(y) * mse + solution @ penalty @ solution


@pytest.fixture(scope="module")
def searched():
    x, y = regression(0)
    problem = rbf.make_problem(x, y, x, 1.0, ridge=RIDGE)
    return x, y, problem, rbf.search_centres(0, problem, SMALL)


def test_objectives_and_cells_match_a_direct_ridge_fit(searched):
    x, y, problem, found = searched
    assert found.masks.sum(axis=1).max() == 14
    for index, mask in enumerate(found.masks):
        weights, bias, mse, _ = ridge_fit(x, y, x[mask])
        expected = mask.sum(), np.log(mse), np.abs(weights).sum() + abs(bias)
        np.testing.assert_allclose(found.objectives[index], expected, rtol=1e-8)
        cell = found.cell(problem, index)
        fitted = gaussians(x, cell.centres) @ cell.weights[0] + x @ cell.linear[0] + cell.bias
        assert np.mean((fitted - y) ** 2) == pytest.approx(mse)


def test_networks_solved_in_size_classes_match_a_direct_ridge_fit_under_vmap():
    x, y = regression(0)
    problem = rbf.make_problem(x, y, x, 1.0, ridge=RIDGE)
    # Every size, so every class's edges; then a population that leaves most classes empty.
    sizes = np.array([np.arange(34)[::-1], np.full(34, 9)])
    masks = np.random.default_rng(0).random((2, 34, 64)).argsort(axis=2) < sizes[..., None]
    evaluate = Evaluate(rbf.Ridge(), rbf.kondo_objectives, 33)
    found = kernel(jax.vmap(evaluate, (None, 0, None)))(None, masks, (problem, None))
    parts = (np.concatenate(part) for part in (masks, found.objectives, found.info[0]))
    for mask, objectives, padded in zip(*parts, strict=True):
        weights, bias, mse, _ = ridge_fit(x, y, x[mask])
        expected = mask.sum(), np.log(mse), np.abs(weights).sum() + abs(bias)
        np.testing.assert_allclose(objectives, expected, rtol=1e-8)
        np.testing.assert_allclose(padded[0], np.pad(weights, (0, 33 - len(weights))), atol=1e-9)


def test_the_front_is_never_worse_than_greedy_selection(searched):
    x, y, _, found = searched
    sizes, errors, _ = found.objectives[found.front].T
    assert len(np.unique(found.masks[found.front], axis=0)) == len(sizes)
    chosen = []
    for size in range(1, 15):
        free = [row for row in range(64) if row not in chosen]
        chosen.append(min(free, key=lambda row: ridge_fit(x, y, x[[*chosen, row]])[3]))
        assert errors[sizes <= size].min() <= np.log(ridge_fit(x, y, x[chosen])[2]) + 1e-9


def test_seeds_repeat_and_differ_and_progress_changes_nothing(searched):
    *_, problem, found = searched
    calls = []
    again = rbf.search_centres(0, problem, SMALL, progress=lambda *call: calls.append(call))
    assert eqx.tree_equal(again, found) and calls[-1][1:] == (6, 6)
    assert not np.array_equal(rbf.search_centres(1, problem, SMALL).masks, found.masks)


def test_rows_of_weight_zero_are_left_out():
    x, y = regression(0)
    kept = np.arange(64) < 40
    masked = rbf.make_problem(x, y, x[:30], 1.0, row_weights=kept)
    for ours, expected in zip(masked, rbf.make_problem(x[:40], y[:40], x[:30], 1.0), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-12)


def test_undx_search_vmaps_over_keys_and_records_traces_once_and_calls_no_host():
    traces = []

    def objectives(cell, mse, scale):
        traces.append(1)
        return jnp.stack([cell.active.sum().astype(mse.dtype), scale * mse[0]])

    search = rbf.Search(
        8, 3, 3, rbf.UNDX(iterations=600), objectives, evolve.fonseca_rank, greedy=False
    )

    def one(key, x, y):
        problem = rbf.make_problem(x, y, x[:10], 1.0, linear=False)
        return rbf.search_centres(key, problem, search, jnp.float32(2))

    def inputs(*seeds):
        records = map(np.stack, zip(*map(regression, seeds), strict=True))
        return jax.random.split(jax.random.key(seeds[0]), 2), *records

    many = jax.jit(jax.vmap(one))
    assert "callback" not in many.lower(*inputs(0, 1)).as_text()
    many(*inputs(0, 1))
    _, xs, ys = given = inputs(2, 3)
    found = jax.tree.map(np.asarray, many(*given))
    assert len(traces) == 1
    excess = []
    for x, y, masks, values, weights, bias, _ in zip(xs, ys, *found, strict=True):
        for mask, value, w, b in zip(masks, values, weights, bias, strict=True):
            design = np.column_stack([gaussians(x, x[:10][mask]), np.ones(64)])
            mse = np.mean((design @ np.append(w[0, : mask.sum()], b) - y) ** 2)
            assert value[1] == pytest.approx(2 * mse, rel=1e-3)
            excess.append(mse / np.mean((design @ np.linalg.lstsq(design, y)[0] - y) ** 2))
    assert np.median(excess) < 1.01


@pytest.mark.parametrize(
    "settings", [{"population": 1}, {"max_centres": 0}, {"mutation_rate": 2}, {"solver": "undx"}]
)
def test_bad_settings_are_refused_by_name(settings):
    with pytest.raises(jaxsid.InputError, match=next(iter(settings))):
        rbf.Search(**settings)
