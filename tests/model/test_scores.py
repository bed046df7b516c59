"""Scores, comparisons and their tables."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxsid import Data, InputError, Lags, compare, score
from tests.handmade import linear

DATA = Data(u=[1, 0, 2, 0, 1, 0], y=[2, 4, 0, 6, 2, 8])
MODEL = linear([0.5, 1], Lags(na=1, nb=1))


@pytest.mark.parametrize(
    ("horizon", "name", "mse"),
    [(1, "one-step", 12.2), (2, "2-step", 9.05), ("free", "free run", 11.690625)],
)
def test_scores_name_their_horizon_and_skip_the_warm_up(horizon, name, mse):
    result = score(MODEL, DATA, horizon)
    assert_allclose([result.mse, result.rmse**2, 8 * result.relative_mse], mse, rtol=1e-12)
    assert result.samples == 5 and repr(result).startswith(name)


def test_scores_are_per_output():
    model = linear([[1, 0], [0, 1]], Lags(nb=1, nk=0), inputs=2)
    u, y = np.array([[0, 2, 4], [2000] * 3]).T, np.array([[0, 2, 4], [0, 2000, 4000]]).T
    assert_allclose(score(model, Data(u=u, y=y)).fit, [100, 0], atol=1e-9)


def test_missing_samples_are_not_scored_and_records_are_pooled():
    gappy = Data(u=DATA.u, y=[2, 4, np.nan, np.nan, np.nan, np.nan])
    result = score(MODEL, DATA.merge(gappy))
    assert result.samples == 6
    assert_allclose(result.mse, (5 * 11.690625 + 4) / 6)
    with pytest.raises(InputError, match="no measured samples"):
        score(MODEL, gappy, warmup=2)


def test_compared_models_share_their_rows():
    table = compare({"short": MODEL, "long": linear([1], Lags(nb=1, nk=3))}, DATA, horizon=1)
    assert table["model"] == ["short", "long"] and table["samples"] == [3, 3]
    assert_allclose(table["MSE"], [(16 + 1 + 36) / 3, (25 + 4 + 36) / 3])


def test_a_comparison_says_which_model_diverged():
    table = compare([MODEL, linear([1e200, 1], Lags(na=1, nb=1))], DATA)
    assert np.isfinite(table["RMSE"]).tolist() == [True, False]
    assert "Model 1 diverged at sample 2" in repr(table)


def test_names_stay_text_in_a_notebook():
    page = compare({"<b>": MODEL}, DATA)._repr_html_()
    assert "&lt;b&gt;" in page and "<b>" not in page


def test_the_spread_between_records_does_not_count_as_explained():
    u, noise = np.random.default_rng(0).normal(size=(2, 200))
    model, one = linear([1], Lags(nb=1, nk=0)), Data(u=u, y=u + 2 * noise)
    both = one.merge(Data(u=one.u + 200, y=one.y + 200))
    expected = 100 * (1 - np.sqrt(np.mean(4 * noise**2) / one.y.var()))
    assert_allclose([score(model, one).fit, score(model, both).fit], expected)


def test_scores_under_jit_and_vmap():
    ys = np.array([DATA.y, [2, 4, np.nan, 6, 2, 8]])
    scores = jax.jit(jax.vmap(lambda y: score(MODEL, Data(u=DATA.u, y=y), 2)))(ys)
    plain = [score(MODEL, Data(u=DATA.u, y=y), 2) for y in ys]
    assert_allclose(scores.fit, [each.fit for each in plain], rtol=1e-5)
    assert scores.samples.tolist() == [[5], [4]] and "2-step" in repr(scores)
    assert jax.jit(lambda m: score(m, DATA).mse)(linear([1e30, 1], Lags(1, 1))) == np.inf
