"""`read(uneven=True)` keeps every sample at its own time."""

import numpy as np
import pandas as pd
import pytest

import jaxsid

TIME = np.cumsum(np.random.default_rng(0).uniform(0.2, 3, 40)).round(3)
FRAME = pd.DataFrame({"time": TIME, "u": np.arange(40.0), "y": np.sqrt(np.arange(40.0))})


def test_rows_keep_their_times_if_asked_and_the_refusal_says_how():
    with pytest.raises(jaxsid.InputError, match="uneven=True"):
        jaxsid.read(FRAME)
    data = jaxsid.read(FRAME, uneven=True)
    for own in (data, jaxsid.read(FRAME, like=data)):
        np.testing.assert_allclose(own.time - own.time[0], TIME - TIME[0])
        np.testing.assert_array_equal(np.c_[own.u, own.y], FRAME[["u", "y"]])
    with pytest.raises(jaxsid.InputError, match="takes no resample"):
        jaxsid.read(FRAME, uneven=True, resample=1.0)


def test_a_long_pause_starts_a_new_record():
    paused = FRAME.assign(time=TIME + 1e4 * (np.arange(40) >= 25))
    with pytest.warns(jaxsid.DataWarning, match="2 records"):
        assert list(map(len, jaxsid.read(paused, uneven=True).y)) == [25, 15]


def test_tags_with_their_own_times_share_rows_in_which_inputs_hold():
    rows = [(0, "u", 1), (1, "y", 10), (2.5, "u", 2), (4, "y", 11), (4.5, "y", 12), (7, "y", 13)]
    frame = pd.DataFrame(rows, columns=["time", "tag", "value"])
    data = jaxsid.read(frame, inputs="u", outputs="y", uneven=True)
    np.testing.assert_array_equal(data.time, [0, 1, 2.5, 4, 4.5, 7])
    np.testing.assert_array_equal(data.u.ravel(), [1, 1, 2, 2, 2, 2])
    np.testing.assert_array_equal(data.y.ravel(), [np.nan, 10, np.nan, 11, 12, 13])
