"""Time columns, the choice of signals, and files read for a model."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxsid.core.errors import DataWarning, InputError
from jaxsid.readers.reading import read
from jaxsid.records.channels import Channels
from jaxsid.records.data import Data

pytestmark = pytest.mark.filterwarnings("error")


def frame(names, rows=40, **columns):
    rows = len(next(iter(columns.values()))) if columns else rows
    noise = np.random.default_rng(0).normal(size=(len(names.split()), rows))
    return pd.DataFrame(columns | dict(zip(names.split(), noise, strict=True)))


@pytest.fixture
def saved(tmp_path):
    def save(table, **options):
        table.to_csv(tmp_path / "log.csv", index=False, **options)
        return tmp_path / "log.csv"

    return save


@pytest.mark.parametrize(
    ("table", "options", "inputs", "outputs"),
    [
        (frame("Y2 u_1 y1 U2 spare"), {}, ("u_1", "U2"), ("Y2", "y1")),
        (frame("output input"), {}, ("input",), ("output",)),
        (frame("y", time=range(9)), {}, (), ("y",)),
        (frame("sales", date=pd.date_range("2024", periods=9)), {}, (), ("sales",)),
        (frame("u y"), {"inputs": []}, (), ("y",)),
        (frame("valve level", sample=range(9)), {"outputs": "LEVEL"}, ("valve",), ("level",)),
        (frame("valve level", state=["on"] * 9), {"inputs": "valve"}, ("valve",), ("level",)),
        (frame("T level"), {"outputs": "level"}, ("T",), ("level",)),
        (frame("level", T=range(9)), {"outputs": "level"}, (), ("level",)),
        (frame("u y1 y2"), {"outputs": "y2"}, ("u",), ("y2",)),
        (frame("a b c"), {"inputs": [3, "a"], "outputs": "2"}, ("c", "a"), ("b",)),
        (frame("a[V] b(m)"), {"inputs": "a", "outputs": "b(m)"}, ("a",), ("b(m)",)),
    ],
)
def test_the_columns_taken(table, options, inputs, outputs):
    data = read(table, **options)
    assert (data.inputs, data.outputs) == (inputs, outputs)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (frame("valve level"), {}, "'valve', 'level'.*--inputs and --outputs"),
        (frame("valve y"), {}, "--inputs"),
        (frame("u"), {}, "--outputs"),
        (frame("u level"), {}, "--outputs"),
        (frame("a b level"), {"outputs": "level"}, "--inputs"),
        (frame("level", ticks=range(9)), {"outputs": "level"}, "--inputs"),
        (frame("u y"), {"inputs": "v"}, "no column named 'v'; found 'u', 'y'"),
        (frame("u y"), {"inputs": 0}, "count from 1"),
        (frame("u y"), {"inputs": "y", "outputs": "y"}, "taken twice"),
        (frame("u", y=[1j, 2j]), {}, "not real numbers"),
        (np.zeros((9, 2)), {}, "arrays go to Data"),
        ([], {}, "nothing to read"),
    ],
)
def test_where_it_cannot_tell_it_asks(table, options, message):
    with pytest.raises(InputError, match=message):
        read(table, **options)


def stamps(form, start="2024-03-13 23:59:58", step="2s"):
    return pd.date_range(start, periods=20, freq=step).strftime(form)


@pytest.mark.parametrize(
    ("columns", "sample_time"),
    [
        ({"Time": np.arange(20) * 0.1}, 0.1),
        ({"time [ms]": np.arange(20) * 5}, 0.005),
        ({"t_min": np.arange(20) * 0.5}, 30),
        ({"timestamp": 1.7e9 + np.arange(20) * 0.01}, 0.01),
        ({"timestamp_ms": 1_700_000_000_000 + np.arange(20) * 250}, 0.25),
        ({"Elapsed min": np.arange(20) * 2}, 120),
        ({"time_ns": 1_700_000_000_000_000_001 + np.arange(20) * 100}, 1e-7),
        ({"when": stamps("%Y-%m-%dT%H:%M:%S.%fZ", step="20ms")}, 0.02),
        ({"when": stamps("%d.%m.%Y %H:%M:%S")}, 2),
        ({"when": stamps("%m/%d/%y %I:%M:%S %p")}, 2),
        ({"when": stamps("%d/%m/%Y %H:%M", "2024-02-01", "min")}, 60),
        ({"when": stamps("%d %b %Y", step="D")}, 86400),
        ({"when": stamps("%H:%M:%S,%f")}, 2),
        ({"Date": stamps("%d/%m/%Y"), "Time": stamps("%H:%M:%S")}, 2),
        ({"when": [f"2024-03-31 0{h}:00+0{z}:00" for h, z in [(0, 1), (1, 1), (3, 2)]]}, 3600),
        ({"date": stamps("%Y%m%d", step="D")}, 86400),
        ({"index": range(20)}, None),
    ],
)
def test_time_gives_the_sample_time_and_is_no_input(saved, columns, sample_time):
    data = read(saved(frame("valve level", **columns)), outputs="level")
    assert (data.inputs, data.sample_time, len(data.records)) == (("valve",), sample_time, 1)


def test_a_frames_index_can_be_its_time():
    table = frame("u y").set_index(pd.date_range("2024", periods=40, freq="5s", tz="UTC"))
    assert read(table).sample_time == 5


def test_a_spreadsheets_serial_dates_are_read_and_pointed_out():
    table = frame("u y", time=45352 + np.arange(9) / 1440)
    with pytest.warns(DataWarning, match="in days"):
        assert read(table).sample_time == 60
    assert read(table.rename(columns={"time": "time [d]"})).sample_time == 60


def test_day_and_month_are_never_guessed(saved):
    path = saved(frame("u y", date=["01/02/2024", "02/02/2024", "03/02/2024"]))
    with pytest.raises(InputError, match=r"row 2, column 'date'.*--dayfirst or --monthfirst"):
        read(path)
    assert read(path, dayfirst=True).sample_time == 86400
    assert read(path, dayfirst=False).sample_time == pytest.approx(30 * 86400, rel=0.01)


@given(st.integers(0, 2**32 - 1), st.integers(1, 50), st.floats(1e-6, 1e3))
def test_jitter_is_fine_and_a_gap_splits(seed, lost, step):
    rng = np.random.default_rng(seed)
    cut = int(rng.integers(1, 200))
    ticks = np.arange(200) + lost * (np.arange(200) >= cut) + rng.uniform(-0.15, 0.15, 200)
    table = frame("u y", time=ticks * step)
    with pytest.warns(DataWarning, match=f"row {cut + 1}, make 2 records"):
        data = read(table)
    assert [len(part) for part in data.y] == [cut, 200 - cut]
    np.testing.assert_array_equal(np.vstack(data.y)[:, 0], table["y"])
    assert data.sample_time == pytest.approx(step, rel=0.008)


def test_lost_rows_show_in_a_counter_or_an_index():
    firsts = [{"sample": range(40)}, {"aika": np.arange(40) * 0.1}]
    counted = [frame("u y", **first).drop(7).reset_index(drop=True) for first in firsts]
    for table in (*counted, frame("u y").drop(7)):
        with pytest.warns(DataWarning, match="2 records"):
            assert read(table).sample_time is None


@pytest.mark.parametrize(
    ("time", "message"),
    [
        ([0, 1, 2, 2, 3], "row 5, column 'time': '2' repeats"),
        ([0, 1, 3, 2, 4], "row 5, column 'time': '2' is earlier"),
        ([0, 1, 2, 2.2, 3, 4], "row 5.*uneven.*--resample"),
        ([*range(60), *range(60, 76, 2)], "row 63.*uneven"),
        ([*range(60), *(60 + 1.25 * np.arange(40))], "uneven"),
        ([0, 1, None, 3], "row 4, column 'time' is empty"),
        (["2024-01-01", "2024-01-02", "soon"], "row 4, column 'time': 'soon'"),
        (["2024-01-01", "2024-01-02", "2024-13-01"], "row 4.*not a valid date"),
    ],
)
def test_bad_time_is_named_with_its_row(saved, time, message):
    path = saved(frame("u y", time=time))
    with pytest.raises(InputError, match=message):
        read(path)
    assert len(read(path, time=False)) == len(time)


def test_a_stated_sample_time_must_agree():
    assert read(frame("u y"), sample_time=2).sample_time == 2
    with pytest.raises(InputError, match="steps by 1, not by --sample-time 2"):
        read(frame("u y", time=range(9)), sample_time=2)


def test_uneven_time_is_resampled_and_split_at_long_gaps():
    time = np.cumsum(np.random.default_rng(0).uniform(0.002, 0.03, 2000))
    time[1000:] += 5
    with pytest.warns(DataWarning, match="2 records"):
        data = read(pd.DataFrame({"x": time, "y": np.sin(time)}), time="x", resample=0.05)
    for start, y in zip(time[[0, 1000]], data.y, strict=True):
        np.testing.assert_allclose(y[:, 0], np.sin(start + 0.05 * np.arange(len(y))), atol=2e-3)
    assert data.sample_time == 0.05
    assert read(frame("u y", time=range(40)), decimate=4).sample_time == 4


def test_several_sources_match_by_name():
    table = frame("u1 u2 y", time=range(9))
    data = read([table, table.iloc[:, ::-1].rename(columns=str.upper)])
    np.testing.assert_array_equal(data.u[0], data.u[1])
    with pytest.raises(InputError, match="frame 2: the sample time is 2"):
        read([table, table.assign(time=table["time"] * 2)])


PLANT = Channels(("valve", "pump"), ("level",), {"level": "m"}, 1.0)


def test_a_later_file_matches_the_model_by_name():
    table = frame("Level spare pump valve", time=range(9))
    data = read(table, like=PLANT)
    np.testing.assert_array_equal(data.u, table[["valve", "pump"]])
    assert data.outputs == ("level",)
    with pytest.raises(InputError, match="sample time is 2, but 1"):
        read(table.assign(time=table["time"] * 2), like=PLANT)
    with pytest.raises(InputError, match="no column named 'pump'"):
        read(table.drop(columns="pump"), like=PLANT)
    with pytest.raises(InputError, match="in cm, but m"):
        read(table.rename(columns={"Level": "level [cm]"}), like=PLANT)


def test_other_names_can_stand_for_the_models(saved):
    table = frame("a b c")
    data = read(saved(table, header=False), like=PLANT, inputs=[2, 1], outputs=3)
    np.testing.assert_array_equal(data.u, table[["b", "a"]])
    assert data.inputs == PLANT.inputs
    with pytest.raises(InputError, match="--inputs"):
        read(saved(table, header=False), like=PLANT)
    assert read(frame("output input"), like=Data(u=[1], y=[1])).inputs == ("u",)


@pytest.mark.parametrize("level", [None, [np.nan] * 4, [1, 2, np.nan, np.nan]])
def test_planned_inputs(saved, level):
    table = frame("pump valve", rows=4)
    path = saved(table if level is None else table.assign(level=level))
    data = read(path, like=PLANT, outputs_optional=True)
    np.testing.assert_array_equal(data.y[:, 0], level or [np.nan] * 4)
    if np.isnan(data.y).all():
        with pytest.raises(InputError, match="'level'"):
            read(path, like=PLANT)


@pytest.mark.parametrize("named", [True, False])
def test_an_absent_output_column_is_named(named):
    with pytest.raises(InputError, match="no column named 'y'"):
        read(frame("u other"), like=Channels(("u",), ("y",), named=named))
