"""Oscilloscopes, LabVIEW, MATLAB and workbooks."""

import datetime
import sys
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from jaxsid.cli.options import Reading
from jaxsid.core.errors import DataWarning, InputError
from jaxsid.readers.reading import read

pytestmark = pytest.mark.filterwarnings("error")
NAMES = {"inputs": "valve", "outputs": "level"}


@pytest.fixture
def matio():
    # Importing it would leave this option on, which newer versions of pandas deprecate.
    with warnings.catch_warnings(action="ignore"), pd.option_context("future.infer_string", True):
        return pytest.importorskip("matio")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("instruments")


@pytest.mark.parametrize(
    ("top", "first", "names"),
    [
        ("x-axis,1,2\nsecond,Volt,Volt", lambda k: f"{(k - 30) / 500:E},", ("1", "2")),
        ("Time [s],2,4", lambda k: f"{k / 500},", ("2", "4")),
        ("X,CH1,CH2,Start,Increment,\nSequence,Volt,Volt,-6e-2,2e-3", "{},".format, ("CH1", "CH2")),
        ("CH1,CH2,Start,Increment\nVolt,Volt,0,2e-3", lambda k: "", ("CH1", "CH2")),
    ],
)
def test_an_oscilloscope(log, top, first, names):
    table = log.record()
    rows = [f"{first(k)}{u},{y}\n" for k, (_, u, y) in enumerate(table.to_numpy())]
    text = f"{top}\n{''.join(rows)}"
    log.check(log.read(text, inputs=names[0], outputs=names[1]), table, 0.002)
    place = 1 + bool(first(0))
    data = log.read(text, inputs=None, outputs=place + 1)
    log.check(data, table, 0.002)
    assert data.inputs + data.outputs == names


def test_a_number_on_the_command_line_that_could_be_either(tmp_path):
    path = tmp_path / "scope.csv"
    path.write_text("x-axis,1,2\nsecond,Volt,Volt\n0,5.5,7\n1,6.5,9\n")
    with pytest.raises(InputError, match=r"at position 2.*named 'x-axis'.*name=1 or position=1"):
        Reading(inputs="1", outputs="2").read(path)
    for inputs, outputs in (("name=1", "name=2"), ("position=2", "3")):
        data = Reading(inputs=inputs, outputs=outputs).read(path)
        assert np.hstack(data.records[0]).tolist() == [[5.5, 7], [6.5, 9]]


def lvm(segments, clocks, decimal=".", steps=(0.02, 0.02, 0.02)):
    """Each segment is its start, the second of its stamp, and its three channels."""
    lines = ["LabVIEW Measurement\t", "Separator\tTab", f"Decimal_Separator\t{decimal}"]
    lines += [f"X_Columns\t{clocks}", "***End_of_Header***\t"]
    between = "\t\t" if clocks == "Multi" else "\t"
    for start, second, channels in segments:
        facts = {"Date": ["2025/01/07"] * 3, "Time": [f"08:00:{second:05.2f}"] * 3}
        facts |= {"Y_Unit_Label": ["V", "m", "V"], "X0": [start] * 3, "Delta_X": steps}
        block = ["\t", "Channels\t3" + between * 3]
        block += [f"{key}\t{between.join(map(str, cells))}\t" for key, cells in facts.items()]
        names = ("\tX_Value\t" if clocks == "Multi" else "\t").join(["valve", "level", "spare"])
        block += ["***End_of_Header***\t", f"X_Value\t{names}\tComment"]
        for k in range(len(channels[0])):
            cells = []
            for i, (values, step) in enumerate(zip(channels, steps, strict=True)):
                time = f"{start + k * step:.6f}" * (k < len(values) and clocks != "No")
                cells += [time] * (i == 0 or clocks == "Multi")
                cells += [str(values[k]) if k < len(values) else ""]
            block.append("\t".join(cells) + "\tvalve 2 opened" * (k == 1))
        lines += [line.replace(".", decimal) for line in block]
    return "\n".join(lines) + "\n"


@given(
    seed=st.integers(0, 2**32 - 1),
    clocks=st.sampled_from(["No", "One", "Multi"]),
    decimal=st.sampled_from(".,"),
    size=st.sampled_from([60, 20, 1]),
    absolute=st.booleans(),
)
def test_labview_text(folder, log, seed, clocks, decimal, size, absolute):
    table, segments = log.record(seed), []
    for row in range(0, 60, size):
        channels = [table[name][row : row + size].tolist() for name in ("valve", "level")]
        segments.append((0.0 if absolute else row / 50, row / 50, [*channels, []]))
    (folder / "run.lvm").write_text(lvm(segments, clocks, decimal))
    data = read(folder / "run.lvm", **NAMES)
    log.check(data, table, 0.02)
    assert data.units == {"valve": "V", "level": "m"}


@pytest.mark.parametrize("clocks", ["No", "Multi"])
def test_labview_channels_at_two_rates(folder, log, clocks):
    table = log.record()
    channels = [table["valve"].tolist(), table["level"][::3].tolist(), []]
    (folder / "run.lvm").write_text(lvm([(0.0, 0, channels)], clocks, steps=(0.02, 0.06, 1)))
    log.check(read(folder / "run.lvm", **NAMES), table.assign(level=table["level"][::3]), 0.02)


def test_tdms(tmp_path, log):
    nptdms, table = pytest.importorskip("nptdms"), log.record()

    def save(*channels):
        with nptdms.TdmsWriter(tmp_path / "run.tdms") as file:
            file.write_segment([nptdms.ChannelObject(*channel) for channel in channels])
        return tmp_path / "run.tdms"

    u, y = table["valve"].to_numpy(), table["level"].to_numpy()
    fast = "rig", "valve", u, {"wf_increment": 0.02, "unit_string": "V"}
    data = read(save(fast, ("rig", "level", y, {"wf_increment": 0.02})), outputs="level")
    log.check(data, table, 0.02)
    assert data.units == {"valve": "V"}
    slow = "lab", "level", y[2::4], {"wf_increment": 0.08, "wf_start_offset": 0.04}
    data = read(save(fast, slow), inputs="rig.valve", outputs="lab.level")
    log.check(data, table.assign(level=table["level"][2::4]), 0.02)
    stamps = "rig", "Time", table["time"].to_numpy("datetime64[us]")
    log.check(read(save(("rig", "valve", u), ("rig", "level", y), stamps), **NAMES), table)


def test_each_structure_of_a_mat_file_has_its_own_clock(tmp_path, log):
    table, path, rows = log.record(), tmp_path / "runs.mat", np.arange(60)
    signals = {"u": table["valve"].to_numpy(), "y": table["level"].to_numpy()}
    runs = {
        "a": {"time": 0.1 * rows},
        "b": {"t": 0.5 * rows},
        "c": {"Ts": 2},
        "d": {"Fs": 4},
        "e": {},
    }
    scipy.io.savemat(path, {name: clock | signals for name, clock in runs.items()})
    for name, step in zip(runs, [0.1, 0.5, 2, 0.25, None], strict=True):
        log.check(read(path, inputs=f"{name}.u", outputs=f"{name}.y"), table, step)
    scipy.io.savemat(
        path, {"tEst": rows, "tVal": 3 * rows, "uVal": signals["u"], "yVal": signals["y"]}
    )
    log.check(read(path, inputs="uVal", outputs="yVal"), table, 3)
    scopes = {name: {"time": rows / 2, "signals": {"values": v}} for name, v in signals.items()}
    scipy.io.savemat(path, scopes)
    log.check(read(path, inputs="u.signals.values", outputs="y.signals.values"), table, 0.5)


def test_what_matlab_stores_otherwise_is_read_or_named(tmp_path, log):
    table, path = log.record(), tmp_path / "run.mat"
    stamps = table["time"].dt.strftime("%d-%b-%Y %H:%M:%S").to_numpy(dtype=object)
    sparse = scipy.sparse.csc_array(table[["valve"]].to_numpy())
    for time in (stamps, stamps.astype(str)):
        scipy.io.savemat(path, {"t": time, "u": sparse, "y": table["level"].to_numpy(), "by": "me"})
        log.check(read(path), table)
    scipy.io.savemat(path, {"valve": np.ones((4, 3, 2)), "y": np.arange(4.0)})
    with pytest.raises(InputError, match=r"'valve' has the shape \(4, 3, 2\)"):
        read(path)


@pytest.mark.parametrize("version", ["v7", "v7.3"])
def test_matlab_objects_and_version_7_3(matio, tmp_path, log, version, monkeypatch):
    table, path = log.record(), str(tmp_path / "run.mat")
    arrays = {name: column.to_numpy()[:, None] for name, column in table.items()}
    for variables in ({"T": table}, {"T": table.set_index("time")}, arrays):
        with warnings.catch_warnings(action="ignore"):
            matio.save_to_mat(path, variables, version=version)
        log.check(read(path, **NAMES), table)
    monkeypatch.setitem(sys.modules, "matio", None)
    with pytest.raises(InputError, match=r"pip install 'jaxsid\[matlab\]'"):
        read(path, **NAMES)


def test_an_object_that_is_not_needed_needs_no_extra(matio, tmp_path, log, monkeypatch):
    table, path = log.record(), str(tmp_path / "run.mat")
    arrays = {name: table[[name]].to_numpy() for name in NAMES.values()}
    settings = matio.utils.matclass.MatlabOpaque({"gain": np.ones((1, 1))}, "Rig")
    matio.save_to_mat(path, arrays | {"rig": settings}, version="v7")
    monkeypatch.setitem(sys.modules, "matio", None)
    log.check(read(path, **NAMES), table, None)
    with pytest.raises(InputError, match=r"'rig' is a MATLAB object.*jaxsid\[matlab\]"):
        read(path, inputs="rig", outputs="level")


def test_iddata_and_timeseries_are_read_or_explained(matio, tmp_path, log):
    table, path = log.record(), str(tmp_path / "run.mat")
    u, y = table[["valve"]].to_numpy(), table[["level"]].to_numpy()

    opaque = matio.utils.matclass.MatlabOpaque

    def saved(**objects):
        variables = {name: opaque(fields, kind) for name, (kind, fields) in objects.items()}
        matio.save_to_mat(path, variables, version="v7")
        return path

    fields = {"InputData": u, "OutputData": y, "Ts": np.array([[0.5]])}
    log.check(read(saved(z=("iddata", fields))), table, 0.5)
    even = opaque(
        {"Start_": np.zeros((1, 1)), "Increment_": np.ones((1, 1))}, "tsdata.timemetadata"
    )
    a = "timeseries", {"Data_": u, "Time_": np.arange(60.0)[:, None]}
    b = "timeseries", {"Data_": y, "TimeInfo": even}
    log.check(read(saved(a=a, b=b), inputs="a.y", outputs="b.y"), table, 1)
    older = np.array([[tuple(fields.values())]], [(name, object) for name in fields])
    scipy.io.savemat(path, {"z": scipy.io.matlab.MatlabObject(older, "iddata")})
    log.check(read(path), table, 0.5)
    with pytest.raises(InputError, match=r"'z' is a MATLAB iddata.*save run\.mat u y Ts"):
        read(saved(z=("iddata", {"Other": u})))


def workbook(path, rows, form=None, **cells):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(list(row))
    for name, value in cells.items():
        book.active[name] = value
    for cell in book.active["A"][1:] if form else ():
        cell.number_format = form
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("days", "step", "form"),
    [
        (0.99 + np.arange(60) / 1440, 60, "h:mm:ss"),
        ((0.99 + np.arange(60) / 1440) % 1, 60, "h:mm:ss"),
        (0.99 + np.arange(60) / 1440, 60, "[h]:mm:ss"),
        (0.5 + np.arange(60) / 86400 / 4000, 0.00025, "h:mm:ss.000"),
        (45365.5 + np.arange(60) / 86400 / 4000, 0.00025, "yyyy-mm-dd h:mm:ss.000"),
    ],
)
def test_a_workbooks_time(tmp_path, log, days, step, form):
    table = log.record().assign(time=days)
    path = workbook(tmp_path / "log.xlsx", [table.columns, *table.to_numpy().tolist()], form)
    log.check(read(path, **NAMES), table, step)


def test_a_workbooks_date_and_time_apart(tmp_path, log):
    table = log.record()
    rows = [(t.date(), t.time(), u, y) for t, u, y in table.to_numpy()]
    path = workbook(tmp_path / "log.xlsx", [("Date", "Time", "valve", "level"), *rows])
    log.check(read(path, outputs="level"), table)


@pytest.mark.parametrize("rows", [range(60), [30]])
def test_a_formula_with_no_saved_value_is_named(tmp_path, log, rows):
    table = log.record()
    formulas = {f"B{row + 2}": "=2*C2" for row in rows}
    path = workbook(tmp_path / "log.xlsx", [table.columns, *table.to_numpy()], **formulas)
    with pytest.raises(InputError, match=r"column 'valve': '=2\*C2' is a formula with no saved"):
        read(path, outputs="level")


@pytest.mark.parametrize("cell", ["B1048576", "XFD1048576", "A400"])
def test_a_stray_cell_far_from_the_table(tmp_path, log, cell):
    table = log.record().drop(columns="time")
    path = workbook(tmp_path / "log.xlsx", [table.columns, *table.to_numpy()], **{cell: 1})
    with pytest.warns(DataWarning, match="far from the table"):
        log.check(read(path, outputs="level"), table, None)


def test_the_older_workbook(tmp_path, log, monkeypatch):
    xlwt, table, path = pytest.importorskip("xlwt"), log.record(), tmp_path / "log.xls"
    table.to_csv(path, sep="\t", index=False)
    log.check(read(path, **NAMES), table)
    book, dated = xlwt.Workbook(), xlwt.easyxf(num_format_str="yyyy-mm-dd h:mm")
    sheet = book.add_sheet("run")
    for row, cells in enumerate([table.columns, *table.to_numpy()], 2):
        for place, cell in enumerate(cells, 1):
            sheet.write(row, place, cell, *[dated] * isinstance(cell, datetime.datetime))
    book.save(path)
    log.check(read(path, inputs=2, outputs=3), table)
    monkeypatch.setitem(sys.modules, "xlrd", None)
    with pytest.raises(InputError, match=r"pip install 'jaxsid\[xls\]'"):
        read(path)
