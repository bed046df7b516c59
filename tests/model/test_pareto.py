"""Pareto sets and ensembles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxsid import Data, Ensemble, InputError, Lags, ParetoSet, predict, score
from tests import oracles
from tests.handmade import linear

U, Y = oracles.first_order_plant(50, 0)
DATA = Data(u=U, y=Y)
LOW, HIGH = (linear([0.8, gain], Lags(na=1, nb=1)) for gain in (0.5, 2.5))
LONG = linear([0.1, 0.1, 0.1, 1], Lags(na=3, nb=1))


@pytest.fixture
def front():
    objectives = {"size": np.array([1, 4, 9]), "error": np.array([0.9, 0.2, 0.1])}
    return ParetoSet((LOW, HIGH, LONG), objectives, np.array([0.5, 0.2, 0.3]), best_index=1)


def test_a_set_is_a_sequence_that_stands_for_its_best(front):
    assert len(front) == 3 and front.best is front[1] is list(front)[1]
    assert [member.warmup for member in front] == [3, 3, 3]
    assert_array_equal(predict(front, DATA), predict(HIGH, DATA, warmup=3))
    assert ["<- best" in line for line in repr(front).splitlines()[2:]] == [False, True, False]


def test_a_long_set_prints_its_best_and_the_members_that_gain():
    errors = np.r_[3, 2, 2.5, 1, 1, np.full(35, 1.5)]
    long = ParetoSet((LOW,) * 40, {"size": np.arange(40) // 2}, errors, 7, notes=("A note.",))
    *rows, note, last = repr(long).splitlines()[2:]
    assert [int(row.split()[0]) for row in rows] == [1, 3, 7] and note == "A note."
    assert "3 of 40" in last and last in long._repr_html_()
    assert long._repr_html_().count("<tr>") == 4 and len(long.table()) == 40


def test_an_ensemble_has_the_mean_of_its_members_error_tables(front):
    def measured(model, *widths):
        table = {"levels": [0.9], "half_widths": [[[width] for width in widths]]}
        return model.with_info(errors=table)

    members = measured(LOW, 1, 2, 3, None), measured(HIGH, 5, 6, 7), LONG
    mixed = ParetoSet(members, front.objectives, front.errors, 0, "free", (), np.r_[0.75, 0.25, 0])
    assert mixed.ensemble("fitted").info.errors["half_widths"] == [[[2], [3], [None]]]
    assert not mixed.ensemble().info.errors


def test_selection_by_size_and_by_weights(front):
    assert front.select(size=3) is front[0] and front.select(size=9) is front[1]
    for index, weights in enumerate([(1, 0), (1, 1), (0, 1)]):
        assert front.select(weights=weights) is front[index]
    with pytest.raises(InputError, match="smallest member has size 1"):
        front.select(size=0)
    with pytest.raises(InputError, match="size, error"):
        front.select(weights=[1])


@pytest.mark.parametrize("horizon", [1, 2, "free"])
def test_each_member_feeds_back_its_own_output(front, horizon):
    each = [predict(member, DATA, horizon) for member in front]
    assert_allclose(predict(front.ensemble(), DATA, horizon), np.mean(each, axis=0), atol=1e-12)


def test_an_ensemble_offers_the_same_steps(front):
    model = front.ensemble()
    state = model.advance(model.initial_state(U[:3], Y[:3]), U[3])
    assert_allclose(model.output(state, U[4]), predict(model, DATA)[4])


def test_fitted_weights_find_the_exact_mixture(front):
    model = front.ensemble("fitted", DATA)
    assert_allclose(model.weights[:2, 0], [0.75, 0.25], atol=1e-9)
    assert score(model, DATA).rmse < 1e-9
    with pytest.raises(InputError, match="pass data"):
        front.ensemble("fitted")


def test_a_diverging_member_gets_no_weight():
    members = LOW, HIGH, linear([1e30, 1], Lags(na=1, nb=1))
    front = ParetoSet(members, {"size": np.arange(3)}, np.ones(3), 0)
    assert len(front.ensemble("fitted", DATA).members) == 2


def test_nested_ensembles_are_flattened():
    model = Ensemble([Ensemble([LOW, HIGH]), LONG], [0.4, 0.6])
    assert_allclose(model.weights[:, 0], [0.2, 0.2, 0.6])
    assert model.history == 3 and model.parameter_count == 11


@pytest.mark.parametrize(
    ("members", "weights", "message"),
    [
        ([], None, "at least one"),
        ([LOW, linear([1], Lags(na=1), inputs=0)], None, "same channels"),
        ([LOW, HIGH], [1], "do not suit 2"),
        ([LOW, HIGH], [0, 0], "not all zero"),
    ],
)
def test_bad_ensembles_are_refused(members, weights, message):
    with pytest.raises(InputError, match=message):
        Ensemble(members, weights)
