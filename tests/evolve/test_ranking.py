"""Ranks, crowding, survival and hypervolume, against hand values, loops and pymoo."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pymoo.indicators.hv import HV
from pymoo.indicators.igd import IGD
from pymoo.indicators.igd_plus import IGDPlus
from pymoo.operators.survival.rank_and_crowding.metrics import calc_crowding_distance
from pymoo.util.nds.non_dominated_sorting import NonDominatedSorting

from jaxsid import evolve
from jaxsid.core.errors import InputError
from jaxsid.evolve import ranking

NAN, INF = np.nan, np.inf
POINTS = np.array([(1, 5), (2, 3), (2, 3), (4, 1), (2, 4), (5, 5), (0, NAN), (0, INF)], np.float32)


def dominates_by_loops(objectives, violation):
    finite = np.isfinite(objectives).all(axis=1) & np.isfinite(violation)
    matrix = np.zeros((len(finite),) * 2, bool)
    for i, j in np.ndindex(matrix.shape):
        if not (finite[i] and finite[j]):
            matrix[i, j] = finite[i]
        elif violation[i] > 0 or violation[j] > 0:
            matrix[i, j] = violation[i] < violation[j]
        else:
            a, b = objectives[i], objectives[j]
            matrix[i, j] = all(a <= b) and any(a < b)
    return matrix, finite


def test_failed_rows_rank_last_and_are_never_solutions():
    assert evolve.front_rank(POINTS).tolist() == [1, 1, 1, 1, 2, 3, 9, 9]
    assert evolve.fonseca_rank(POINTS).tolist() == [1, 1, 1, 1, 3, 6, 9, 9]
    assert np.flatnonzero(evolve.pareto_mask(POINTS)).tolist() == [0, 1, 3]
    assert not evolve.pareto_mask(np.full_like(POINTS, NAN)).any()


@given(
    arrays(np.float32, (35, 3), elements=st.sampled_from([0, 1, 2, 3] * 9 + [NAN, INF, -INF])),
    arrays(np.float32, 35, elements=st.sampled_from([0] * 6 + [1, 2, NAN])),
)
def test_constrained_ranks_match_loops(objectives, violation):
    matrix, finite = dominates_by_loops(objectives, violation)
    fronts, left = np.full(35, 36), finite.copy()
    for number in range(1, 36):
        front = left & ~matrix[left].any(axis=0)
        fronts[front], left = number, left & ~front
    np.testing.assert_array_equal(evolve.domination_matrix(objectives, violation), matrix)
    np.testing.assert_array_equal(evolve.front_rank(objectives, violation), fronts)
    np.testing.assert_array_equal(
        evolve.fonseca_rank(objectives, violation), np.where(finite, 1 + matrix.sum(axis=0), 36)
    )


@pytest.mark.parametrize("size", [90, 700])
def test_fronts_crowding_and_survivors_match_pymoo(size, monkeypatch):
    # The larger size takes the blocked and sorting routes.
    monkeypatch.setattr(ranking, "_BLOCK_PAIRS", 2**17)
    objectives = np.random.default_rng(size).random((size, 3), np.float32)
    rank, crowding = np.zeros(size, int), np.zeros(size)
    for number, front in enumerate(NonDominatedSorting().do(objectives.astype(float)), 1):
        rank[front] = number
        crowding[front] = 3 * calc_crowding_distance(objectives[front].astype(float))
    np.testing.assert_array_equal(evolve.front_rank(objectives), rank)
    found = evolve.crowding_distance(objectives, rank)
    several = np.bincount(rank)[rank] > 1
    np.testing.assert_allclose(found[several], crowding[several], rtol=1e-4)
    best, _, _ = evolve.survivors(objectives, size // 2)
    np.testing.assert_array_equal(best, np.lexsort((-crowding, rank))[: size // 2])


def test_crowding_by_hand():
    points = np.array([(1, 6), (0, 10), (4, 0), (3, 2)])
    expected = [1.55, INF, INF, 1.35]
    with jax.enable_x64():
        for rows, values in [
            (points, expected),
            (np.c_[points, [7] * 4], expected),
            (POINTS[:4], [INF, 5 / 6, 7 / 6, INF]),
            (np.ones((3, 2)), [0, 0, 0]),
        ]:
            np.testing.assert_allclose(evolve.crowding_distance(rows.astype(float)), values, 1e-9)


def spacing_by_loops(objectives, rank):
    first = objectives[rank == 1]
    points, rows = (objectives - first.min(axis=0)) / np.ptp(first, axis=0), range(len(rank))
    worse = 1 / (points.shape[1] - 1)

    def gap(i, j):
        leads = points[j] - points[i]
        return 2 / (1 + worse) * np.where(leads > 0, leads, -worse * leads).sum()

    rivals = [[j for j in rows if j != i and rank[j] <= rank[i]] for i in rows]
    ends = np.where(rank[:, None] == 1, objectives, INF).argmin(axis=0)
    crowd = [sum(gap(i, j) ** -2 for j in rivals[i]) * (i not in ends) for i in rows]
    ahead = [[j for j in rivals[i] if rank[j] < rank[i] or crowd[j] < crowd[i]] for i in rows]
    return [min((gap(i, j) for j in ahead[i]), default=INF) for i in rows]


def test_spacing_matches_loops_whatever_the_units_and_gives_failed_rows_nothing():
    objectives = np.random.default_rng(0).random((35, 3)) * [1e-20, 1, 1e30]
    objectives[-1, 0] = NAN
    rank = np.array(evolve.front_rank(objectives))
    expected = [*spacing_by_loops(objectives[:-1], rank[:-1]), 0]
    np.testing.assert_allclose(evolve.spacing(objectives, rank), expected, rtol=1e-4)


def test_only_one_of_two_close_rows_has_little_spacing():
    line = np.array([0, 0.3, 0.49, 0.5, 0.7, 1, 0.2, 0.8])
    points, rank = np.c_[line, 1 - line], np.ones(8, int)
    assert (np.array(evolve.spacing(points, rank))[2:4] < 0.1).sum() == 1


def test_copies_go_behind_distinct_rows_and_failures_behind_copies():
    objectives = np.array([(NAN, 0), *[(0, 9)] * 4, (5, 5), (9, 0), (9, 9)], np.float32)
    best, _, crowding = evolve.survivors(objectives, 8)
    assert best.tolist() == [1, 6, 5, 7, 2, 3, 4, 0]
    assert np.isinf(crowding).sum() == 2


def test_rounding_decides_no_survival_but_small_real_differences_do():
    line = np.linspace(0, 1, 6, dtype=np.float32)
    rounded = np.vstack(
        [np.c_[line, 1 - line], [(-4e-8, 9), (np.nextafter(line[5], line[0]), 0.1)]]
    )
    best, rank, _ = evolve.survivors(rounded.astype(np.float32), 8)
    assert rank[np.argsort(best)].tolist() == [1] * 6 + [2, 2]
    # Errors that span many decades, and gains beside a huge penalty.
    for second in ([1, 1e-4, 1e-8, 1e-12, 1e-16, 0], [1e30, 3, 0, -1, -2, -3]):
        filler = np.c_[np.full(30, 2.0), np.full(30, 5.0)]
        points = np.vstack([np.c_[line, second], filler]).astype(np.float32)
        assert evolve.survivors(points, 6)[1].tolist() == [1] * 6


def test_a_population_of_32768_selects_within_two_gigabytes():
    merged = jax.ShapeDtypeStruct((65_536, 3), np.float32)
    compiled = jax.jit(lambda rows: evolve.survivors(rows, 32_768)).lower(merged).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2 * 2**30


@pytest.mark.parametrize("count", [2, 3, 5])
def test_hypervolume_matches_pymoo(count):
    objectives = np.random.default_rng(count).random((30, count)).round(1)
    reference = np.full(count, 0.95)
    expected = HV(ref_point=reference)(objectives)
    with_failures = np.r_[objectives, np.full((1, count), NAN), np.full((1, count), -INF)]
    assert evolve.hypervolume(with_failures, reference) == pytest.approx(expected, rel=1e-5)


def test_hypervolume_in_eight_objectives_is_estimated_closely():
    points = np.abs(np.random.default_rng(0).normal(size=(60, 8)))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    expected = HV(ref_point=np.full(8, 1.1))(points)
    assert evolve.hypervolume(points, np.full(8, 1.1)) == pytest.approx(expected, rel=5e-3)


def test_distances_to_a_front_match_pymoo_and_skip_failed_rows():
    points, front = np.random.default_rng(0).random((2, 30, 4))
    with_failures = np.r_[points, np.full((1, 4), NAN)]
    assert evolve.igd(with_failures, front) == pytest.approx(IGD(front)(points), rel=1e-5)
    assert evolve.igd_plus(with_failures, front) == pytest.approx(IGDPlus(front)(points), rel=1e-5)


def test_hypervolume_of_one_objective_and_of_nothing():
    assert evolve.hypervolume(np.array([[3], [1]]), [5]) == 4
    assert evolve.hypervolume(np.zeros((0, 2)), [1, 1]) == 0


def test_bad_shapes_are_named():
    with pytest.raises(InputError, match="column per objective"):
        evolve.front_rank(np.zeros(3))
    with pytest.raises(InputError, match="each of 8 rows"):
        evolve.fonseca_rank(POINTS, np.zeros(3))
    with pytest.raises(InputError, match="needs 2 values"):
        evolve.hypervolume(POINTS, np.ones(3))
    with pytest.raises(InputError, match="9 survivors from 8"):
        evolve.survivors(POINTS, 9)


@pytest.mark.parametrize("levels", [3, 40, 10**6])
def test_many_rows_of_two_objectives_get_the_fronts_of_all_pairs(levels):
    generator = np.random.default_rng(levels)
    points = generator.integers(levels, size=(700, 2)).astype(np.float32)
    points[generator.random(700) < 0.05, 0] = NAN
    violation = generator.integers(-20, 3, 700).astype(np.float32)
    # A third objective that is flat changes no front, and takes the other route.
    padded = np.column_stack([points, np.zeros(700, np.float32)])
    for enough in (0, 1, 200, 700):
        swept, peeled = (evolve.front_rank(each, violation, enough) for each in (points, padded))
        np.testing.assert_array_equal(swept, peeled)
    finite = ~np.isnan(points[:, 0])
    _, fronts = NonDominatedSorting().do(points[finite].astype(float), return_rank=True)
    np.testing.assert_array_equal(evolve.front_rank(points)[finite], fronts + 1)
    with jax.enable_x64(True):
        np.testing.assert_array_equal(evolve.front_rank(points[finite].astype(float)), fronts + 1)
