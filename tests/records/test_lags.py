"""From orders, delays and lists to the table of regressors."""

import numpy as np
import pytest

from jaxsid import Data, InputError, Lags
from jaxsid.solvers.terms import candidate_terms


def names(lags, inputs=1, outputs=1):
    data = Data(u=np.zeros((1, inputs)), y=np.zeros((1, outputs)))
    return " ".join(lags.regressors(inputs, outputs).names(data.channels))


def test_orders_and_delays_are_matlabs():
    assert names(Lags(na=2, nb=2)) == "y(t-1) y(t-2) u(t-1) u(t-2)"
    assert names(Lags(na=1, nb=1, nk=0)) == "y(t-1) u(t)"
    assert names(Lags(nb=2, nk=3)) == "u(t-3) u(t-4)"
    assert names(Lags(na=1, nb=2), inputs=0) == "y(t-1)"


def test_lags_per_channel_and_as_lists():
    assert names(Lags(nb=[1, 2], nk=[0, 5]), inputs=2) == "u1(t) u2(t-5) u2(t-6)"
    assert names(Lags(y=[12, 1, 1], u=[[0], []]), inputs=2) == "y(t-1) y(t-12) u1(t)"
    assert Lags(y=np.array([1, 2])) == Lags(y=range(1, 3))


def test_a_matrix_says_which_inputs_reach_which_outputs():
    table = Lags(nb=[[2, 0], [1, 1]]).regressors(2, 2)
    assert table.reaches.tolist() == [[True, True, False], [True, False, True]]


def test_gather_reads_the_rows_that_the_names_say():
    times = np.arange(6.0)[:, None]
    table = Lags(y=[1, 3], u=[[0], [2]]).regressors(2, 1)
    found = table.gather(times + np.array([[10, 20]]), times, np.array([3, 5]))
    assert table.reach == 3 and found.tolist() == [[2, 0, 13, 21], [4, 2, 15, 23]]


def test_five_regressors_give_21_terms_of_degree_two():
    assert len(candidate_terms(Lags(na=1, nb=1).regressors(4, 1).size, 2)) == 21


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"u": [[1], [1], [1]]}, "3 lag lists for 4 inputs"),
        ({"nb": [1, 1, 1]}, "3 entries for 4 inputs"),
        ({"na": -1}, "from 0 up"),
        ({"na": 1.5}, "whole numbers"),
        ({"y": [0]}, "from 1 up"),
        ({"y": 2}, "a list of lags"),
        ({"na": 1, "y": [1]}, "not both"),
        ({"nk": 1, "u": [1]}, "not both"),
        ({}, "no regressors"),
        ({"na": 10**9}, "past the limit"),
        ({"nb": 5000}, "past the limit"),
    ],
)
def test_bad_lags_are_refused_with_the_cause(given, message):
    with pytest.raises(InputError, match=message):
        Lags(**given).regressors(4, 1)
