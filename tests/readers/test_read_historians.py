"""Exports of historians: long tables, a clock per tag, values on change, quality and status."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsid.core.errors import DataWarning, InputError
from jaxsid.readers.reading import read

pytestmark = pytest.mark.filterwarnings("error")
seeds = st.integers(0, 2**32 - 1)


def long(table, on_change=False):
    rows = table.melt("time", var_name="tag").dropna()
    still = (rows["tag"] == "valve") & (rows["value"] == rows["value"].shift())
    return rows[~still] if on_change else rows


@settings(max_examples=40)
@given(
    seed=seeds,
    headings=st.sampled_from(["time tag value", "DateTime TagName Value", "a b c", "ts point v"]),
    columns=st.permutations(range(3)),
    order=st.sampled_from(["tag", "time", "newest", "none"]),
    form=st.sampled_from(["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M", "%d-%b-%y %H:%M:%S"]),
    on_change=st.booleans(),
)
def test_a_long_table(log, seed, headings, columns, order, form, on_change):
    table = log.record(seed)
    rows = long(table.assign(spare=1.5), on_change)
    if order != "tag":
        rows = rows.sort_values("time", ascending=order == "time")
        rows = rows.sample(frac=1, random_state=seed) if order == "none" else rows
    rows = rows.assign(time=rows["time"].dt.strftime(form)).set_axis(headings.split(), axis=1)
    log.check(log.read(rows.iloc[:, list(columns)]), table)


def test_a_long_table_needs_no_options_and_serves_a_model(log):
    table = log.record()
    rows = long(table.rename(columns={"valve": "u", "level": "y"})).assign(unit="m")
    data = read(rows)
    log.check(data, table)
    assert data.units == {"u": "m", "y": "m"}
    log.check(read(rows.set_index(["tag", "time"]), like=data), table)
    log.check(read(table.set_index("time").stack(), inputs="valve", outputs="level"), table)
    plan = read(rows[rows["tag"] == "u"], like=data, outputs_optional=True)
    log.check(plan, table.assign(level=np.nan))


def test_numbers_as_tags_and_a_choice_of_values(log):
    table = log.record()
    rows = long(table.rename(columns={"valve": 7, "level": 12}))
    rows = rows.rename(columns={"tag": "n", "value": "a"})
    rows["b"] = rows["a"] ** 2
    with pytest.raises(InputError, match=r"--value.*'a', 'b'"):
        log.read(rows, inputs="7", outputs="12", tag="n")
    log.check(log.read(rows, inputs="7", outputs="12", tag="n", value="a"), table)


def test_the_values_of_several_tags_are_never_one_signal(log):
    rows = long(log.record())
    rows.loc[rows["tag"] == "level", "time"] += pd.Timedelta(seconds=30)
    with pytest.raises(InputError, match="no column named 'value'; found 'valve', 'level'"):
        log.read(rows.sort_values("time"), inputs=[], outputs="value")


@given(seed=seeds, resample=st.sampled_from([None, 60]))
def test_inputs_hold_and_slow_outputs_stay_missing(log, seed, resample):
    rng, table = np.random.default_rng(seed), log.record(seed, 120)
    table["lab"] = table["level"].where(np.arange(120) % 17 == rng.integers(17)) + 1
    rows = long(table, on_change=True)
    # The valve moves within the minute before it shows, and the lab is a little off the minute.
    seconds = np.select(
        [(rows["tag"] == "valve") & (rows.index > 0), rows["tag"] == "lab"],
        [-rng.integers(59, size=len(rows)), rng.integers(-25, 25, size=len(rows))],
    )
    rows = rows.assign(time=rows["time"] + pd.to_timedelta(seconds, unit="s"))
    data = log.read(rows, outputs=["level", "lab"], resample=resample)
    np.testing.assert_array_equal(np.hstack(data.records[0]), table[["valve", "level", "lab"]])


def test_tags_polled_one_after_another_share_a_row(log):
    table = log.record()
    rows = long(table)
    jitter = np.random.default_rng(0).uniform(0, 1, 120) + 2 * (rows["tag"] == "valve")
    rows["time"] += pd.to_timedelta(jitter, unit="s")
    log.check(log.read(rows, resample=60), table)


def test_an_outage_splits_the_log_and_the_input_holds_through_it(log):
    table = log.record().assign(valve=[40.0] * 3 + [50.0] * 47 + [45.0] * 10).drop(range(20, 40))
    rows = long(table, on_change=True)
    rows.loc[0, "time"] -= pd.Timedelta(days=30)
    with pytest.warns(DataWarning, match="2 records"):
        data = log.read(rows)
    np.testing.assert_array_equal(np.vstack(data.u)[:, 0], table["valve"])


def test_an_input_that_changes_at_every_scan_still_holds_when_it_rests(log):
    table = log.record().assign(valve=np.r_[:25.0, [24] * 20, 25:40])
    log.check(log.read(long(table, on_change=True)), table)


def test_tags_with_times_of_day_meet_across_midnight(log):
    table = log.record().assign(valve=[np.nan] * 35 + [40.0] * 10 + [50.0] * 15)
    rows = long(table, on_change=True)
    log.check(log.read(rows.assign(time=rows["time"].dt.time)), table)


def test_tags_in_different_zones_meet(log):
    table = log.record()
    form = "%d %b %Y %H:%M"
    table.insert(2, "t2", (table["time"] + pd.Timedelta(hours=2)).dt.strftime(f"{form} +02:00"))
    log.check(log.read(table.assign(time=table["time"].dt.strftime(f"{form} UTC"))), table)
    with pytest.raises(InputError, match="cannot be compared"):
        log.read(table.assign(time=table["time"] + pd.Timedelta(hours=1)))


def test_uneven_outputs_need_a_sample_time(log):
    rows = long(log.record(), on_change=True).sample(frac=0.6, random_state=0)
    with pytest.raises(InputError, match=r"'level' are uneven.*--resample"):
        log.read(rows)


def test_a_fast_tag_is_filtered_and_not_aliased():
    time = np.arange(3000.0)
    fast = pd.DataFrame({"time": time, "tag": "y", "value": 5 + np.sin(2.5 * time)})
    slow = pd.DataFrame({"time": [0.0, 1234.5], "tag": "u", "value": [1.0, 2.0]})
    data = read(pd.concat([fast, slow], ignore_index=True), resample=10)
    np.testing.assert_allclose(data.y[16:-16], 5, atol=1e-3)
    assert data.u[:, 0].tolist() == [1] * 124 + [2] * 176


def test_daylight_saving_time_moves_every_tag(log):
    table = log.record(rows=300).assign(valve=[40.0] * 5 + [50.0] * 245 + [45.0] * 50)
    time = pd.date_range("2024-10-27", periods=300, freq="min", tz="Europe/Berlin")
    with pytest.warns(DataWarning, match="daylight saving"):
        log.check(log.read(long(table.assign(time=time.tz_localize(None)), on_change=True)), table)


@pytest.mark.parametrize(
    "headings",
    [
        "valve Time,valve,level Time,level",
        "Time,valve,Time,level",
        "time,valve,time.1,level",
        ",valve,,level",
        "valve,valve_ts,level,level_ts",
        "t_valve,t_level,valve,level",
    ],
)
@pytest.mark.parametrize("dated", [True, False])
@pytest.mark.parametrize("cut", [True, False])
def test_a_clock_per_tag_is_never_paired_by_row(log, headings, dated, cut):
    table = log.record()
    if not dated:
        table["time"] = 60.0 * np.arange(60)
    slow = table[::5].reset_index()
    parts, names = [table["time"], table["valve"], slow["time"], slow["level"]], headings.split(",")
    order = {"valve": [1, 0, 3, 2], "t_valve": [0, 2, 1, 3]}.get(names[0], range(4))
    wide = pd.concat([parts[i] for i in order], axis=1).set_axis(names, axis=1)
    expected = table.assign(level=table["level"][::5])
    if cut:
        wide, expected = wide[:12], expected[:56]
    data = log.read(wide)
    np.testing.assert_array_equal(data.y[:, 0], expected["level"])
    np.testing.assert_array_equal(data.u[:12, 0], table["valve"][:12])
    # A polled input is not held long after its last row.
    assert np.isnan(data.u[20:]).all() == cut and data.sample_time == 60


def test_other_rising_columns_are_no_clocks_of_their_neighbours(log):
    table = log.record().assign(time=60.0 * np.arange(60))
    table.insert(2, "run time", 1000 + np.arange(60) / 60)
    log.check(log.read(table), table)
    table = log.record().rename(columns={"time": "time_utc"})
    table.insert(2, "time_local", table["time_utc"] + pd.Timedelta(hours=1))
    log.check(log.read(table), table)


def test_a_wide_table_with_cells_only_where_a_value_changes(log):
    table = log.record()
    rows = long(table, on_change=True)
    for early in (0, 20):
        shift = pd.to_timedelta(early * ((rows["tag"] == "valve") & (rows.index > 0)), unit="s")
        wide = rows.assign(time=rows["time"] - shift).pivot(
            index="time", columns="tag", values="value"
        )
        with pytest.warns(DataWarning, match="'valve' is mostly empty"):
            log.check(log.read(wide.reset_index()), table)


def test_rows_written_on_change_hold_the_inputs():
    time = [0, 7, 9, 20, 22, 30]
    data = read(pd.DataFrame({"time": time, "u": [1, 5, 2, 4, 3, 0], "y": time}), resample=2)
    assert data.u[:, 0].tolist() == [1] * 4 + [5] + [2] * 5 + [4] + [3] * 4 + [0]
    np.testing.assert_allclose(data.y[:, 0], np.arange(0, 31, 2))


BAD = np.arange(60) % 20 == 7


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("quality", "Good", "Bad"),
        ("Quality", "Good: Non-specific", "Uncertain"),
        ("x", "GOOD", "BadCommunicationError"),
        ("status", "OK", "Comm Fail"),
        ("OPCQuality", 192, 24),
        ("StatusCode", 0, 0x80000000),
        ("quality", 0, 1),
        ("quality", 100, 0),
        ("IsGood", True, False),
        ("Questionable", False, True),
    ],
)
def test_bad_quality_is_missing(log, name, good, bad):
    table = log.record()
    flagged = table.assign(level=table["level"].mask(BAD, 0), **{name: np.where(BAD, bad, good)})
    with pytest.warns(DataWarning, match="bad quality in 3 row.*from row 9"):
        data = log.read(flagged, inputs=None)
    log.check(data, table.mask(np.tile(BAD[:, None], 3)))
    log.check(log.read(flagged, quality=False), flagged)


@pytest.mark.parametrize(
    "headings",
    [
        "valve,Quality,level,Quality",
        "valve,level,level quality,valve quality",
        "valve,level,level_q",
    ],
)
def test_a_quality_column_speaks_of_its_own_tag(log, headings):
    table, flags = log.record(), pd.Series(np.where(BAD, "Bad", "Good"))
    others = iter([flags, flags.replace("Bad", "Good")][:: -1 if "Q" in headings else 1])
    names = ["time", *headings.split(",")]
    wide = pd.concat([table[n] if n in table else next(others) for n in names], axis=1)
    with pytest.warns(DataWarning, match="'level' has bad quality"):
        data = log.read(wide.set_axis(names, axis=1))
    log.check(data, table.assign(level=table["level"].mask(BAD)))


@pytest.mark.parametrize("cells", [["Running", "Shutdown"], ["OK", "High alarm"], [1, 0]])
def test_a_plants_status_is_no_quality(log, cells):
    table = log.record()
    log.check(log.read(table.assign(status=np.where(BAD, *cells[::-1]))), table)


def test_a_bad_input_is_not_held_over(log):
    rows = long(log.record().assign(valve=[40.0] * 7 + [0.0] * 6 + [45.0] * 47), on_change=True)
    with pytest.warns(DataWarning, match="'valve' has bad quality"):
        data = log.read(rows.assign(quality=np.where(rows["value"] == 0, "Bad", "Good")))
    np.testing.assert_array_equal(data.u[:, 0], [40] * 7 + [np.nan] * 6 + [45] * 47)


@pytest.mark.parametrize(
    "word", ["Bad", "I/O Timeout", "Shutdown", "[-11059] No Good Data", "Wartung"]
)
@pytest.mark.parametrize("shape", [long, lambda table: table])
def test_status_words_are_missing(log, word, shape):
    table, lost = log.record(), BAD | (np.arange(60) == 0)
    with pytest.warns(DataWarning, match="'level' holds .* in 4 row"):
        data = log.read(shape(table.assign(level=table["level"].astype(object).mask(lost, word))))
    log.check(data, table.assign(level=table["level"].mask(lost)))


@pytest.mark.parametrize("words", [("ON", "OFF"), ("Open", "Closed"), ("TRUE", "FALSE")])
@pytest.mark.parametrize("shape", [long, lambda table: table])
def test_switches_are_signals(log, words, shape):
    table = log.record()
    is_on = table["valve"] > 50
    data = log.read(shape(table.assign(valve=np.where(is_on, *words))), inputs=None)
    log.check(data, table.assign(valve=is_on.astype(float)))


def test_a_switch_word_among_other_numbers_is_refused(log):
    with pytest.raises(InputError, match="row 3, column 'valve': 'OPEN'"):
        log.read("valve,level\n35,1\nOPEN,2\n60,3\n")


@pytest.mark.parametrize(
    "cells", [["low", "mid", "high"], ["10 %", "20 %", "30 %"], [None] * 3, ["Bad"] * 3]
)
def test_an_input_that_cannot_be_read_never_vanishes(log, cells):
    table = log.record().assign(valve=cells * 20)
    for outputs, frame in (("level", table), (None, table.rename(columns={"level": "y"}))):
        with pytest.raises(InputError, match=r"column 'valve'.*empty --inputs"):
            log.read(frame, inputs=None, outputs=outputs)
    assert log.read(table, inputs=[]).inputs == ()
    with pytest.warns(DataWarning, match="column 'valve'.*'pump' was taken"):
        log.read(table.assign(pump=np.sin(np.arange(60))), inputs=None)


@pytest.mark.parametrize("separator", [";", "\t"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_thousands_mark_far_down(log, separator, order):
    level = np.arange(300, 1700)[::order]
    table = pd.DataFrame({"valve": level % 7, "level": [f"{x:,}".replace(",", ".") for x in level]})
    with pytest.raises(InputError, match="--decimal"):
        log.read(table, sep=separator)
    assert log.read(table, sep=separator, decimal=",").y[:, 0].tolist() == level.tolist()
    table.loc[1300, "valve"] = 0
    proven = table.assign(valve=["0"] * 1399 + ["0,5"])
    assert log.read(proven, sep=separator).y[:, 0].tolist() == level.tolist()
