import numpy as np
import pandas as pd
import pytest

import jaxsid

EIGHT = pd.Timestamp("2024-03-04 08:00").timestamp()


def log(first="2024-03-04 08:00", rows=60):
    times = pd.date_range(first, periods=rows, freq="10s")
    return pd.DataFrame({"time": times, "u": np.arange(rows) % 7.0, "y": np.arange(rows) % 5.0})


def test_records_keep_their_clock_through_gaps_slices_and_changes_of_rate():
    with pytest.warns(jaxsid.DataWarning, match="2 records"):
        data = jaxsid.read(pd.concat([log(), log("2024-03-04 09:00")], ignore_index=True))
    assert data.starts == ((EIGHT, EIGHT + 3600), "wall", "s")
    assert data[6:].starts.times == (EIGHT + 60, EIGHT + 3660)
    assert data.split(0.5)[1].starts.times == (EIGHT + 300, EIGHT + 3900)
    assert jaxsid.decimate(data, 2).starts == jaxsid.read([log(), log("2024-03-04 09:00")]).starts


def test_a_long_table_and_plain_numbers():
    long = log().melt("time", var_name="tag").sort_values("time", ignore_index=True)
    assert jaxsid.read(long, inputs="u", outputs="y").starts == ((EIGHT,), "wall", "s")
    assert jaxsid.read(log().assign(time=40 + np.arange(60.0))).starts == ((40,), "elapsed", "")
    stated = log().drop(columns="time").assign(**{"time [ms]": 500 + np.arange(60.0)})
    assert jaxsid.read(stated).starts == ((0.5,), "elapsed", "s")
    assert jaxsid.read(log().drop(columns="time")).starts is None
