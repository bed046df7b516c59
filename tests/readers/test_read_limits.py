"""Input that is huge or damaged ends in data or in our own short error."""

import gzip
import re
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsid.core import limits
from jaxsid.core.errors import DataWarning, InputError
from jaxsid.readers.reading import read

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("suffix", ["csv.gz", "npz", "mat", "parquet"])
def test_what_unpacks_too_far_is_refused_unopened(tmp_path, monkeypatch, suffix):
    path, zeros = tmp_path / f"log.{suffix}", {"u": np.zeros(2**21), "y": np.zeros(2**21)}
    match suffix:
        case "csv.gz":
            path.write_bytes(gzip.compress(b"u,y\n") + gzip.compress(b"0,0\n" * 2**18) * 32)
        case "npz":
            np.savez_compressed(path, **zeros)
        case "mat":
            scipy.io.savemat(path, {"run": zeros}, do_compression=True)
        case "parquet":
            pd.DataFrame(zeros).to_parquet(path)
    monkeypatch.setitem(limits.LIMITS, "bytes unpacked", 2**20)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="unpacks to more than"):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def test_a_file_that_shrank_well_but_is_small_is_read(tmp_path):
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(b"u,y\n" + b"0,1\n" * 10_000))
    assert read(tmp_path / "log.csv.gz").y.sum() == 10_000


@pytest.mark.parametrize(("labels", "samples"), [(True, 30), (False, 300), (True, 40_000)])
def test_time_running_across_is_named(log, labels, samples):
    rows = log.record(rows=samples).assign(time=range(samples)).to_numpy().T.astype(str)
    names = ["time,", "valve,", "level,"] if labels else [""] * 3
    text = "\n".join(name + ",".join(row) for name, row in zip(names, rows, strict=True))
    with pytest.raises(InputError, match=r"time runs across|time must run down"):
        log.read(text, inputs=2, outputs=3)


@pytest.mark.parametrize("outputs", [None, "tag 77x"])
def test_a_refusal_does_not_list_every_name(outputs):
    table = pd.DataFrame(np.random.default_rng(0).random((20, 500))).add_prefix("tag ")
    with pytest.raises(InputError, match="and 488 more") as refusal:
        read(table, outputs=outputs)
    assert len(str(refusal.value)) < 400


def test_tags_far_apart_in_time_make_no_huge_grid():
    rows = pd.DataFrame({"time": [0, 1e9, 0, 4e8, 1e9], "tag": list("uuyyy"), "value": range(5)})
    with pytest.raises(InputError, match="--resample"):
        read(rows, resample=1)


JUNK = [
    *("", "Bad", "ON", "NaN", "0", "-1", "1e308", "9" * 20, "inf", "1,5", "x", '"', "²", "level"),
    *("0001-01-01", "9999-12-31 23:59", "25:61", "2024-10-27 02:30 CEST", "0 days", "12:00 PM"),
]
OPTIONS = [{}, {"resample": 60}, {"resample": 7}, {"inputs": None}, {"time": 1}, {"tag": 2}]


@pytest.fixture(scope="module")
def shapes(log):
    table = log.record(rows=12)
    long = table.melt("time", var_name="tag").drop(index=[2, 3]).assign(quality="Good")
    spelled = table.assign(time=table["time"].dt.strftime("%b %d %Y %I:%M %p CET"), run=[1, 2] * 6)
    twice = pd.concat([table[["time", "valve"]], table[["time", "level"]][::2]], axis=1)
    texts = [shape.to_csv(index=False) for shape in (long, spelled, twice)]
    bare = table.drop(columns="time").to_csv(index=False, header=False)
    scope = "# rate: 1 kHz\nvalve,level,Start,Increment\nVolt,Volt,0,1e-3\n" + bare
    labview = "LabVIEW Measurement,\nX_Columns,No\n,\nChannels,2,,\nDelta_X,0.5,0.5,\n"
    labview += "X_Value,valve,level,Comment\n" + re.sub("(?m)^(?=.)", ",", bare)
    assert all(len(log.read(text)) > 10 for text in (*texts, scope, labview))
    return [*texts, scope, labview]


@settings(max_examples=400)
@given(seed=st.integers(0, 2**32 - 1))
def test_damage_gives_data_or_our_own_error(log, shapes, seed):
    rng = np.random.default_rng(seed)
    rows = [line.split(",") for line in rng.choice(shapes).splitlines()]
    for _ in range(rng.integers(1, 4)):
        at, junk = rng.integers(len(rows)), rng.choice(JUNK)
        place = rng.integers(len(rows[at]))
        match rng.integers(5):
            case 0:
                rows = rows[: at + 1]
            case 1:
                rows.insert(rng.integers(len(rows)), list(rows[at]))
            case 2:
                rows[at][place] = junk
            case 3:
                cell, cut = rows[at][place], rng.integers(12)
                rows[at][place] = cell[:cut] + rng.choice(list(":-. 09T+/")) + cell[cut + 1 :]
            case 4:
                rows[1:] = [[*row[:place], junk, *row[place + 1 :]] for row in rows[1:]]
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        try:
            data = log.read("\n".join(map(",".join, rows)) + "\n", **rng.choice(OPTIONS))
        except InputError as error:
            assert "log.csv: " in str(error) and len(str(error)) < 600
        else:
            assert (
                data.outputs == ("level",)
                and not np.isnan(np.vstack([r.y for r in data.records])).all()
            )
