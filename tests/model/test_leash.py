"""An ensemble that outvotes a member that runs away."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxsid
from jaxsid import Data, Ensemble, InputError, Lags, predict
from tests import oracles
from tests.handmade import linear, polynomial

U, Y = oracles.first_order_plant(60, 0)
DATA, LAGS = Data(u=U, y=Y), Lags(na=1, nb=1)
STEADY = [linear([0.8, gain], LAGS) for gain in (0.9, 1.0, 1.6)]
RUNAWAY = polynomial([[(), (0, 0), (0, 0, 0)]], [[2.0, 3.0, -1.0]], LAGS)
WEIGHTS = np.array([0.2, 0.35, 0.25, 0.2])


def by_sorting(values, weights, leash):
    values = np.where(np.isfinite(values), values, np.inf)
    order = np.argsort(values)
    median = values[order][np.cumsum(weights[order]) >= 0.5][0]
    return weights @ np.clip(values, median - leash, median + leash)


@pytest.fixture(scope="module")
def ensemble():
    return Ensemble([*STEADY, RUNAWAY], WEIGHTS, leash=0.3)


def test_a_diverged_member_counts_as_a_leash_away(ensemble):
    with pytest.warns(jaxsid.DivergenceWarning):
        each = np.array([predict(member, DATA) for member in ensemble.members])
    assert np.isnan(each[-1, -1])
    expected = [by_sorting(row, WEIGHTS, 0.3) for row in each.T]
    assert_allclose(predict(ensemble, DATA), expected, atol=1e-12)
    with jax.enable_x64():
        assert_allclose(jax.jit(predict)(ensemble, DATA), expected, atol=1e-12)
    state = ensemble.initial_state(U[:1], Y[:1])
    for u, wanted in zip(U[1:], expected[1:], strict=True):
        assert_allclose(ensemble.output(state, u), wanted, atol=1e-12)
        state = ensemble.advance(state, u)
    calibrated = jaxsid.calibrate(ensemble, DATA)
    assert_allclose(jaxsid.predict_interval(calibrated, DATA)[0], expected, atol=1e-12)
    assert np.isfinite(jaxsid.predict_interval(calibrated, DATA)).all()


def test_members_within_the_leash_give_the_plain_mean():
    assert_allclose(predict(Ensemble(STEADY, leash=99), DATA), predict(Ensemble(STEADY), DATA))


def test_a_majority_that_diverges_is_reported():
    with pytest.warns(jaxsid.DivergenceWarning):
        predict(Ensemble([STEADY[0], RUNAWAY], [0.4, 0.6], leash=1), DATA)


def test_the_leash_is_saved_and_exported(ensemble, tmp_path):
    jaxsid.save(ensemble, tmp_path / "mean.jaxsid")
    expected = predict(ensemble, DATA)
    assert_array_equal(predict(jaxsid.load(tmp_path / "mean.jaxsid"), DATA), expected)
    exported = jaxsid.to_casadi(ensemble)
    x = jaxsid.state_vector(ensemble, ensemble.initial_state(U[:1], Y[:1]))
    for u, wanted in zip(U[1:], expected[1:], strict=True):
        assert_allclose(float(exported.output(x, u)), wanted, atol=1e-9)
        x = exported.advance(x, u)


def test_members_of_unlike_families_give_one_step_intervals_on_a_long_record():
    data = jaxsid.systems.example("linear", 3000)
    mixed = Ensemble([jaxsid.fit_arx(data, LAGS), jaxsid.mlp(data, LAGS, hidden=2)])
    middle = jaxsid.predict_interval(jaxsid.calibrate(mixed, data[:200]), data, horizon=1)[0]
    assert_allclose(middle, predict(mixed, data, 1))


@pytest.mark.parametrize(
    "options", [{"leash": -1}, {"leash": [1, 2]}, {"leash": 1, "weights": [1, 1, -1]}]
)
def test_a_leash_that_means_nothing_is_refused(options):
    with pytest.raises(InputError, match="leash"):
        Ensemble(STEADY, **options)
