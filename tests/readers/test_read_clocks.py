"""Time as loggers spell and order it."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsid.core.errors import DataWarning, InputError
from jaxsid.readers.reading import read

pytestmark = pytest.mark.filterwarnings("error")
seeds = st.integers(0, 2**32 - 1)
SPELLINGS = [
    "%Y-%m-%d %H:%M:%S CET",
    "%Y-%m-%d %H:%M:%S.%f UTC",
    "%Y-%m-%d %H:%M:%S GMT+1",
    "%Y-%m-%d %H:%M:%S +0100 CET",
    "%Y-%m-%d %H:%M:%S Europe/Berlin",
    "%Y-%m-%dT%H:%M+01:00[Europe/Paris]",
    "%Y-%m-%d %H:%M:%S:000",
    "%Y-%m-%d %H:%M:%S,000",
    "%Y-%m-%d_%H-%M-%S",
    "%Y-%m-%d %H.%M.%S",
    "%Y-%m-%d-%H:%M:%S",
    "%Y/%m/%d %H:%M",
    "%Y%m%dT%H%M%S",
    "%Y%m%dT%H%M%S.%fZ",
    "%Y%m%d %H:%M:%S",
    "%Y%m%d_%H%M%S",
    "%Y%m%d%H%M%S",
    "%Y%m%d%H%M",
    "%a %b %d %H:%M:%S %Y",
    "%a %b %d %H:%M:%S EST %Y",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%A, %B %d, %Y %I:%M %p",
    "%b %d, %Y %I:%M:%S\u202f%p",
    "%b %d, %Y at %I:%M:%S\u00a0%p",
    "%b %d %H:%M:%S",
    "%d-%b-%y %H:%M:%S",
    "%d%b%Y:%H:%M:%S",
    "%d/%b/%Y:%H:%M:%S +0100",
    "%d %B %Y %H:%M",
    "%d.%m.%Y %H:%M:%S",
    "%m/%d/%y, %I:%M:%S %p EST",
    "%H:%M:%S %d/%m/%Y",
    "%H:%M",
    "%I:%M:%S %p",
]


@pytest.mark.parametrize("form", SPELLINGS)
@settings(max_examples=2)
@given(seed=seeds)
def test_every_spelling_gives_the_step_and_the_gap(log, form, seed):
    rng = np.random.default_rng(seed)
    day = pd.Timestamp("2023-01-01") + pd.Timedelta(days=int(rng.integers(50)))
    table = log.record(seed, start=day + pd.Timedelta(hours=rng.choice([11.5, 23.5])))
    written = table.assign(time=table["time"].dt.strftime(form))
    written = written.rename(
        columns={"time": "stamp" if form.isalnum() or ":" not in form else "x"}
    )
    log.check(log.read(written.iloc[:: rng.choice([1, -1])], sep=rng.choice([",", ";"])), table)
    with pytest.warns(DataWarning, match="row 42, make 2 records"):
        log.read(written.drop(index=40))


def since(time, epoch, unit):
    return (time - pd.Timestamp(epoch)) / pd.Timedelta(1, unit)


@pytest.mark.parametrize(
    ("name", "convert"),
    [
        ("unix_time", lambda t: since(t, "1970", "s").astype(int)),
        ("x", lambda t: since(t, "1970", "s")),
        ("timestamp", lambda t: since(t, "1970", "ms").astype(int)),
        ("ts", lambda t: since(t, "1970", "us").astype(int)),
        ("epoch", lambda t: t.dt.as_unit("ns").astype(int)),
        ("Date", lambda t: since(t, "1899-12-30", "D")),
        ("DateTime", lambda t: since(t, "1899-12-30", "D").round(5)),
        ("datenum", lambda t: since(t, "1970", "D") + 719529),
        ("x", lambda t: t - t[0] + pd.Timedelta("23:30:00.1")),
        ("Time", lambda t: since(t, t[0], "s").map("{:g} sec".format)),
        ("elapsed", lambda t: (t - t[0]).map(pd.Timedelta.isoformat)),
        ("x", lambda t: t.dt.to_period("min")),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_numbers_durations_and_periods(log, name, convert, order):
    table = log.record()
    written = table.drop(columns="time").assign(**{name: convert(table["time"])}).iloc[::order]
    log.check(log.read(written, inputs=None), table)
    log.check(read(written.set_index(name), outputs="level"), table)


@pytest.mark.parametrize(("unit", "days"), [("D", 1), ("W", 7), ("M", 30.4), ("Q", 91.3)])
def test_long_periods(log, unit, days):
    table = log.record().assign(time=pd.period_range("2001", periods=60, freq=unit))
    for data in (log.read(table), read(table, outputs="level")):
        assert len(data.records) == 1 and data.sample_time == pytest.approx(days * 86400, rel=0.01)


def test_the_date_of_the_export_is_no_clock(log):
    table = log.record().rename(columns={"time": "b"})
    table.insert(0, "a", "2024-05-01 12:00:00")
    log.check(log.read(table), table)


def test_a_calendar_in_several_columns(log):
    table = log.record()
    parts = {
        unit: getattr(table["time"].dt, unit) for unit in ["year", "month", "day", "hour", "minute"]
    }
    log.check(log.read(table.drop(columns="time").assign(**parts)), table)


def test_seconds_since_midnight_are_no_serial_dates(log):
    for step in (0.1, 1e-4, 1 / 1024, 0.25):
        table = log.record().assign(time=40_000 + step * np.arange(60))
        log.check(log.read(table), table, step)


@pytest.mark.parametrize("name", ["time", "x"])
@pytest.mark.parametrize("form", ["%d. März %Y %H:%M", "%Y-%j %H:%M:%S"])
def test_a_clock_that_cannot_be_read_is_refused_by_name(log, name, form):
    table = log.record()
    table = table.assign(time=table["time"].dt.strftime(form)).rename(columns={"time": name})
    with pytest.raises(InputError, match=f"row 2, column '{name}'.*--time none"):
        log.read(table)
    assert len(log.read(table, time="none")) == 60


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("Europe/Berlin", "2024-03-30"),
        ("Europe/Berlin", "2024-10-26"),
        ("Europe/London", "2023-10-28"),
        ("America/Chicago", "2024-03-09"),
        ("America/Chicago", "2024-11-02"),
        ("Australia/Sydney", "2024-04-06"),
    ],
)
@pytest.mark.parametrize("minutes", [10, 60])
def test_a_change_of_daylight_saving_time(log, zone, day, minutes):
    time = pd.date_range(f"{day} 22:00", periods=60, freq=f"{minutes}min", tz=zone)
    table = log.record()
    for form in ("%d.%m.%Y %H:%M %Z", "%b %d %Y %H:%M %z", "%Y-%m-%d %H:%M%z"):
        log.check(log.read(table.assign(time=time.strftime(form))), table, 60 * minutes)
    for order in (1, -1):
        with pytest.warns(DataWarning, match="daylight saving"):
            data = log.read(table.assign(time=time.tz_localize(None)).iloc[::order])
        log.check(data, table, 60 * minutes)


def test_an_hour_lost_or_repeated_on_another_day_is_no_change_of_time(log):
    table = log.record(rows=240, start="2024-05-12")
    with pytest.warns(DataWarning, match="2 records"):
        log.read(table.drop(index=range(120, 180)))
    with pytest.raises(InputError, match="earlier than the row above"):
        log.read(pd.concat([table[:180], table[120:]]))


def test_unrelated_zones_are_refused(log):
    table = log.record(rows=4)
    zones = pd.Series([" CET", " CET", " EDT", " EDT"])
    with pytest.raises(InputError, match=r"row 4.*another time zone"):
        log.read(table.assign(time=table["time"].astype(str) + zones))


def test_an_instant_logged_before_and_after_each_step(log):
    table = log.record()
    before = table.assign(valve=table["valve"].shift(), level=table["level"] + 1e-3)
    twice = pd.concat([before[table["valve"].diff().abs() > 0], table]).sort_index(kind="stable")
    with pytest.warns(DataWarning, match="logged twice"):
        log.check(log.read(twice), table)


@pytest.mark.parametrize("ending", ["{last}", "2024-03-15 00:30:00,,", ",,", "NaT,NaN,NaN"])
def test_an_empty_or_repeated_last_row(log, ending):
    table = log.record()
    text = table.to_csv(index=False)
    log.check(log.read(text + ending.format(last=text.splitlines()[-1]) + "\n"), table)


def test_many_rows_to_an_instant_are_refused(log):
    table = log.record().assign(time=np.arange(60) // 4)
    with pytest.raises(InputError, match=r"as many do.*--time none"):
        log.read(table, resample=1)


@pytest.mark.parametrize(
    ("top", "step"),
    [
        ("Sample Interval,2.000000e-03", 0.002),
        ("# dt = 0.01 s", 0.01),
        ("# rig 4, sample rate: 2 kHz", 0.0005),
        ("Sampling period [ms],250,", 0.25),
        ("Start time,2024-03-01 10:00:00\nInterval:,5,min", 300),
        ("% Fs=50", 0.02),
        ("Sample Rate,1.25GSa/s", 8e-10),
        ("Flow rate,12\nSample time,10:30\nRate,5", None),
    ],
)
def test_a_step_in_the_header(log, top, step):
    data = log.read(f"{top}\nvalve,level\n1,2\n3,4\n5,7\n")
    assert data.sample_time == pytest.approx(step) and data.y[:, 0].tolist() == [2, 4, 7]


def test_runs_are_records(log):
    table = log.record().assign(
        run=np.repeat(["b", "a", "c"], 20), time=np.tile(np.arange(20) / 2, 3)
    )
    interleaved = table.sort_values("time", kind="stable").set_index(["time", "run"])
    for data in (
        read(table.set_index(["run", "time"]), outputs="level"),
        read(table.set_index(["run", "time"]).rename_axis([None, None]), outputs="level"),
        read(interleaved, outputs="level"),
        log.read(table, inputs=None),
    ):
        assert (len(data.records), data.sample_time, data.inputs) == (3, 0.5, ("valve",))
        np.testing.assert_array_equal(np.vstack(data.y)[:, 0], table["level"])


def test_bursts_of_rows_resample_to_one_sample_each():
    time = (3600 * np.arange(168)[:, None] + [0, 0.001, 0.002]).ravel()
    y = np.random.default_rng(0).normal(size=168)
    data = read(pd.DataFrame({"time": time, "y": y.repeat(3)}), resample=3600)
    np.testing.assert_allclose(data.y[:, 0], y)
