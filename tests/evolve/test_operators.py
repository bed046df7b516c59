"""The operators' distributions, and MGG."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxsid import evolve
from jaxsid.core.errors import InputError
from jaxsid.evolve import draws

KEY = jax.random.key(0)
MANY = 20_000


def test_draws_are_uniform_and_unrelated_across_keys_streams_and_places():
    @jax.jit
    def sequences():
        keys = [KEY, jax.random.key(1), *draws.split(KEY, 2)]
        return [draws.uniform(key, (MANY,), jnp.float32, s) for key in keys for s in (0, 1)]

    rows = np.array(sequences())
    assert min(stats.kstest(row, "uniform").pvalue for row in rows) > 1e-3
    rows = np.r_[rows, np.roll(rows, 1, axis=1)]
    assert np.abs(np.corrcoef(rows) - np.eye(16)).max() < 4.5 / np.sqrt(MANY)


def test_bit_operators_have_their_rates():
    zeros = np.zeros((MANY, 5), bool)
    crossed = np.array(jax.jit(evolve.uniform_crossover)(KEY, zeros, ~zeros))
    np.testing.assert_allclose(np.cov(crossed.T), np.eye(5) / 4, atol=0.01)
    flip = jax.jit(evolve.bit_flip)
    np.testing.assert_allclose(np.mean(np.array(flip(KEY, ~zeros, 0.1)), axis=0), 0.9, atol=0.01)
    assert not np.any(flip(KEY, zeros, 0.0))
    assert np.all(flip(KEY, zeros, 1.0))


def test_limit_count_keeps_every_subset_equally_often():
    limit = jax.jit(evolve.limit_count)
    places = [0, 1, 31, 32, 64, 69]
    masks = np.zeros((MANY, 70), bool)
    masks[:, places] = True
    kept = np.array(limit(KEY, masks, 3))
    assert (kept.sum(axis=1) == 3).all()
    assert not (kept & ~masks).any()
    _, counts = np.unique(kept[:, places], axis=0, return_counts=True)
    assert len(counts) == 20
    assert stats.chisquare(counts).pvalue > 1e-3
    masks = np.random.default_rng(0).random(masks.shape) < 0.3
    for most in (0, 21, 70):
        kept = np.array(limit(KEY, masks, most))
        np.testing.assert_array_equal(kept.sum(axis=1), np.minimum(masks.sum(axis=1), most))


def test_tournament_prefers_rank_then_crowding():
    pick = jax.jit(evolve.tournament, static_argnums=3)
    winners = pick(KEY, np.array([2, 1, 1]), np.array([np.inf, 1, 2]), MANY)
    np.testing.assert_allclose(np.bincount(winners) / MANY, [1 / 9, 3 / 9, 5 / 9], atol=0.015)


def test_sbx_and_polynomial_mutation_follow_their_laws():
    ones = np.ones(MANY, np.float32)
    children = np.array(jax.jit(evolve.sbx)(KEY, -ones, ones, eta=2.0))
    spread = np.abs(children[children != -1])
    assert len(spread) / MANY == pytest.approx(0.5, abs=0.02)
    law = stats.kstest(spread, lambda b: np.where(b < 1, b**3 / 2, 1 - b**-3.0 / 2))
    assert law.pvalue > 1e-3
    bounded = np.array(jax.jit(evolve.sbx)(KEY, -ones, ones, -1.1, 1.1, 2.0))
    assert 1.09 < np.abs(bounded).max() < 1.1

    moved = np.array(jax.jit(evolve.polynomial_mutation)(KEY, ones, -1.0, 3.0, 0.25))
    steps = (moved[moved != 1] - 1) / 4
    assert len(steps) / MANY == pytest.approx(0.25, abs=0.02)
    law = stats.kstest(steps, lambda s: np.where(s < 0, (1 + s) ** 21, 2 - (1 - s) ** 21) / 2)
    assert law.pvalue > 1e-3


def test_crossed_children_either_exchange_floats_or_blend_them():
    vary = evolve.Variation(crossover_rate=0.8, mutation_rate=0.0, exchange_rate=0.25)
    zeros, bounds = np.zeros((4000, 40), np.float32), (np.full(40, -9.0), np.full(40, 9.0))
    children = np.array(jax.jit(vary.__call__)(KEY, zeros, zeros + 1, bounds))
    whole, crossed = np.isin(children, [0, 1]).all(axis=1), children.any(axis=1)
    shares = crossed.mean(), whole[crossed].mean(), children[whole & crossed].mean()
    np.testing.assert_allclose(shares, [0.8, 0.25, 0.25], atol=0.025)


def test_undx_spreads_along_and_across_the_parents_and_ignores_padding():
    cross = jax.jit(jax.vmap(evolve.undx, in_axes=(0, None, None, None, None)))
    parents = np.array([[0, 0, 0, 9], [2, 0, 0, np.nan], [5, 3, 0, -9]], np.float32)
    active, keys = np.array([True, True, True, False]), jax.random.split(KEY, MANY)
    children = np.array(cross(keys, *parents, active))
    np.testing.assert_allclose(children.mean(axis=1), [[1, 0, 0, 0]] * MANY, atol=1e-6)
    across = 3 * 0.35 / np.sqrt(3)
    np.testing.assert_allclose(children[:, 0].std(axis=0), [1, across, across, 0], rtol=0.03)
    assert (np.array(cross(keys, *np.ones((3, 4), np.float32), active))[..., :3] == 1).all()


def test_mgg_reaches_least_squares_for_each_mask_with_one_trace():
    rng = np.random.default_rng(0)
    basis, target = rng.normal(size=(40, 8)), rng.normal(size=40)
    masks = np.arange(8) < np.array([[1], [3], [6]])
    first = rng.uniform(-1, 1, (30, 8)).astype(np.float32)
    traces = []

    def loss(weights, args):
        traces.append(1)
        return jnp.where(weights[0] > 0.8, jnp.nan, ((args[0] @ weights - args[1]) ** 2).mean())

    args = jnp.asarray(basis), jnp.asarray(target)
    found = jax.vmap(lambda mask: evolve.mgg(loss, KEY, first, 1000, args, active=mask))(masks)
    assert len(traces) == 1
    for best, mask in zip(np.array(found.best), masks, strict=True):
        np.testing.assert_allclose(
            best[mask], np.linalg.lstsq(basis[:, mask], target)[0], atol=5e-3
        )
        assert not best[~mask].any()


def test_mgg_keeps_the_elite_and_spins_a_roulette_by_rank():
    # Children all fail, so the runner-up is the other parent; then none does.
    population = jnp.array([[0.0], [1.0], [2.0]])
    keys = jax.random.split(KEY, 4000)

    def losses_after(loss, losses):
        state = evolve.MGGState(population, jnp.array(losses))
        step = jax.vmap(lambda key: evolve.mgg_step(loss, key, state, crossovers=1).losses)
        return np.sort(jax.jit(step)(keys), axis=1)

    assert (losses_after(lambda x, _: jnp.nan, [1.0, 2.0, 3.0]) == [1, 2, 3]).all()
    # The family is (0, 0, 5, 5): the runners-up 0, 5, 5 weigh 3, 2, 1.
    assert (losses_after(lambda x, _: 5.0, [0.0] * 3)[:, -1] == 0).mean() == pytest.approx(
        0.5, 0.06
    )


def test_bad_settings_are_named():
    with pytest.raises(InputError, match="at least 3"):
        evolve.mgg(lambda x, _: x.sum(), KEY, np.zeros((2, 4)), 5)
    with pytest.raises(InputError, match="scalar"):
        evolve.mgg(lambda x, _: x, KEY, np.zeros((3, 4)), 5)
    with pytest.raises(InputError, match="mutation_rate"):
        evolve.Variation(mutation_rate=2)
