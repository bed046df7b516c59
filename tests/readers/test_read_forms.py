"""Random records, written in the forms that people bring, read back exactly."""

import gzip
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxsid.core.errors import DataWarning, InputError
from jaxsid.readers.reading import read

pytestmark = pytest.mark.filterwarnings("error")
seeds = st.integers(0, 2**32 - 1)
PREAMBLES = [
    [],
    ["Pump rig, test 4", ""],
    ["# logger 2.1", "# started 2024-03-01 10:00"],
    ["Operator{0}J", "Gain{0}100", "Exported{0}2024-03-01", ""],
    ["2024-03-01", 'Pipe 3" wide'],
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("forms")


def random_samples(seed, rows=12, holes=False):
    rng = np.random.default_rng(seed)
    samples = rng.normal(size=(rows, 3)) * 10.0 ** rng.integers(-9, 9, size=3)
    if holes:
        samples[rng.choice(rows, 3, replace=False), rng.integers(3, size=3)] = np.nan
    return samples


def samples_of(data):
    return np.vstack([np.hstack(record) for record in data.records])


@settings(max_examples=200)
@given(
    seed=seeds,
    rows=st.sampled_from([4, 12, 600]),
    marks=st.sampled_from(
        [(",", "."), (", ", "."), (";", ","), (";", "."), ("\t", ","), ("|", ".")]
    ),
    preamble=st.sampled_from(PREAMBLES),
    spelling=st.sampled_from([str, str.upper, "{} ".format, '"{}"'.format]),
    missing=st.sampled_from([None, "", "NaN", "n/a", "#DIV/0!", "#N/A"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    quirks=st.sets(st.sampled_from(["time", "units", "trailing", "blank", "bom", "gzip", "end"])),
    order=st.permutations(range(3)),
)
def test_delimited_text(
    folder, seed, rows, marks, preamble, spelling, missing, newline, quirks, order
):
    separator, decimal = marks
    samples = random_samples(seed, rows, holes=missing is not None)
    table = [[spelling(["u1", "u2", "y"][i]) for i in order]]
    table += [[["V", "A", "m/s"][i] for i in order]] if "units" in quirks else []
    top = len(table)
    table += [[missing if np.isnan(x) else repr(x) for x in r] for r in samples[:, order].tolist()]
    if "time" in quirks:
        times = [spelling("time"), "s"][:top] + [repr(i / 8) for i in range(rows)]
        table = [[time, *row] for time, row in zip(times, table, strict=True)]
    lines = [separator.join(row).replace(".", decimal) for row in table]
    lines = [line + separator * ("trailing" in quirks) for line in lines]
    if "blank" in quirks:
        lines.insert(top, "")
        lines += ["", separator * 2]
    text = newline.join([line.format(separator) for line in preamble] + lines)
    raw = (text + newline * ("end" in quirks)).encode("utf-8-sig" if "bom" in quirks else "utf-8")
    path = folder / ("log.csv.gz" if "gzip" in quirks else "log.csv")
    path.write_bytes(gzip.compress(raw) if "gzip" in quirks else raw)

    data = read(path, inputs=["u1", "u2"])

    np.testing.assert_array_equal(samples_of(data), samples)
    assert data.missing == np.isnan(samples).sum()
    assert data.sample_time == (0.125 if "time" in quirks else None)
    assert list(data.units.values()) == (["V", "A", "m/s"] if "units" in quirks else [])


@settings(max_examples=60)
@given(
    seed=seeds,
    separator=st.sampled_from([" ", "    ", "\t", "\t  ", " \t", ",", ";"]),
    top=st.sampled_from(["", "Dryer\n\n", "% one two three four\n", "# a b c\n"]),
    style=st.sampled_from(["{!r}", "{:26.17e}"]),
    holes=st.booleans(),
)
def test_headerless_columns(folder, seed, separator, top, style, holes):
    samples = random_samples(seed, holes=holes)
    lines = [separator.join(map(style.format, row)) for row in samples.tolist()]
    (folder / "log.dat").write_text(top + "\n".join(lines) + "\n")
    data = read(folder / "log.dat", inputs=[1, "2"], outputs=3)
    np.testing.assert_array_equal(samples_of(data), samples)


@given(seed=seeds, form=st.sampled_from(["parquet", "mat", "struct", "npz", "pandas", "polars"]))
def test_binary_files_and_frames(folder, seed, form):
    samples = random_samples(seed, holes=True)
    time = np.arange(12) / 4
    columns = {"time": time, "u1": samples[:, 0], "u2": samples[:, 1], "y": samples[:, 2]}
    variables = {"u": samples[:, :2], "y": samples[:, 2], "Ts": 0.25, "note": "rig 4"}
    source = folder / f"log.{'mat' if form == 'struct' else form}"
    match form:
        case "parquet":
            pd.DataFrame(columns).to_parquet(source)
        case "mat" | "struct":
            scipy.io.savemat(source, variables if form == "mat" else {"run": variables})
        case "npz":
            np.savez(source, **variables | {"u": samples[:, :2].T})
        case "pandas":
            source = pd.DataFrame(columns).set_index("time")
        case "polars":
            source = pl.DataFrame(columns, nan_to_null=True)
    data = read(source)
    np.testing.assert_array_equal(samples_of(data), samples)
    assert (data.inputs, data.outputs, data.sample_time) == (("u1", "u2"), ("y",), 0.25)


def test_a_workbook(tmp_path):
    path = tmp_path / "log.xlsx"
    stamps = pd.date_range("2024-03-01", periods=4, freq="30s")
    rows = [["Rig 4", None, None], [None] * 3, ["When", "Valve", "Level"], [None, "%", "m"]]
    rows += zip(stamps, [1.5, 2, "#DIV/0!", 4], [0.1, " 0.2", 0.3, "n/a"], strict=True)

    def save(**sheets):
        with pd.ExcelWriter(path) as book:
            for name, cells in sheets.items():
                pd.DataFrame(cells).to_excel(
                    book, sheet_name=name, header=False, index=False, startrow=1, startcol=1
                )

    save(notes=[["read me"]], run=rows)
    data = read(path, outputs="level")
    np.testing.assert_array_equal(data.u[:, 0], [1.5, 2, np.nan, 4])
    np.testing.assert_array_equal(data.y[:, 0], [0.1, 0.2, 0.3, np.nan])
    assert (data.units, data.sample_time) == ({"Valve": "%", "Level": "m"}, 30)
    save(run=rows, again=[*rows, [None, "oops", 1]])
    with pytest.raises(InputError, match="--sheet"):
        read(path, outputs="level")
    with pytest.raises(InputError, match="row 10, column 'Valve': 'oops'"):
        read(path, outputs="level", sheet="again")


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("# u y\n1 2\n3 5\n", {}, [[1, 2], [3, 5]]),
        ("t [s]  u [V]  y [m]\n0 1 2\n1 3 5\n", {}, [[1, 2], [3, 5]]),
        ("u\t\ty\n1\t\t2\n3.00000000\t5\n", {}, [[1, 2], [3, 5]]),
        ("u y\n1,5 2,5\n3,5 5\n", {}, [[1.5, 2.5], [3.5, 5]]),
        ("u,\ty\n1,\t2\n3,\t5\n", {}, [[1, 2], [3, 5]]),
        ("Range,0,10\nrun,u,y\na,1,2\na,3,5\n", {}, [[1, 2], [3, 5]]),
        ("Title\t\n1\t2\n3\t5\n", {"outputs": 2}, [[1, 2], [3, 5]]),
        ("k\tu\ty\n100\t1.234\t2\n101\t2.345\t5\n", {}, [[1.234, 2], [2.345, 5]]),
        ("NaN NaN\n1 2\n", {"inputs": 1, "outputs": 2}, [[np.nan, np.nan], [1, 2]]),
        ("valve pos   tank level\n1 2\n3 5\n", {"outputs": "tank level"}, [[1, 2], [3, 5]]),
        ("u,y,mode\n1,2,raw\n3,5,mean\n3,5,mean\n", {}, [[1, 2], [3, 5], [3, 5]]),
        ("sep=;\nu;y\n1;2\n3;5\n", {}, [[1, 2], [3, 5]]),
        ("in,out\nu,y\n1,2\n3,5\n", {}, [[1, 2], [3, 5]]),
        ("u,y\n1,m\n1,2\n3,5\n", {}, [[1, 2], [3, 5]]),
        ("u,y\n1,2\n3,5\n# end\n", {}, [[1, 2], [3, 5]]),
        ('u,note,y\n1,a b,2\n3,"c\nd",5\n', {}, [[1, 2], [3, 5]]),
        ("u,y\nTRUE,2\nFALSE,5\n", {}, [[1, 2], [0, 5]]),
        ("u,y\nTrue,2\n,3\nFalse,5\n", {}, [[1, 2], [np.nan, 3], [0, 5]]),
        ("u,y\n1,−2\n3,5D-1\n", {}, [[1, -2], [3, 0.5]]),
        ('u,y\n"1,5",2\n"3,25",5\n', {}, [[1.5, 2], [3.25, 5]]),
        ('u,y\n"1,234.5",2\n"3,000",5\n', {}, [[1234.5, 2], [3000, 5]]),
        ('u,y\n"1,234",2\n3,5\n', {"decimal": "."}, [[1234, 2], [3, 5]]),
        ('u,y\n"1,234",2\n3,5\n', {"decimal": ","}, [[1.234, 2], [3, 5]]),
        ("u;y\n1.234,5;2\n1\u00a0000;5\n", {}, [[1234.5, 2], [1000, 5]]),
        ("u;y\n1.234;2\n987;5\n", {"decimal": ","}, [[1234, 2], [987, 5]]),
        ("y\n1,5\n2,25\n", {"decimal": ","}, [[1.5], [2.25]]),
        ("water level\n1\n\n3\n\n", {}, [[1], [np.nan], [3]]),
        ("u,y\n1,2\n,\n3,5\n", {}, [[1, 2], [np.nan, np.nan], [3, 5]]),
        ("t,u,y\n0,1,2\n\n,,\n1,3,5\n", {}, [[1, 2], [3, 5]]),
        ("0,1\n1.5,2.5\n", {"header": 1, "inputs": "0", "outputs": "1"}, [[1.5, 2.5]]),
        ("0,1\n1.5,2.5\n", {"header": 0, "inputs": 1, "outputs": 2}, [[0, 1], [1.5, 2.5]]),
        ("u;y\n" + "0;0\n" * 600 + "1,5;2,5\n", {}, [[0, 0]] * 600 + [[1.5, 2.5]]),
    ],
    ids=lambda value: repr(value)[:30] if isinstance(value, str) else "",
)
def test_particular_forms(tmp_path, text, options, expected):
    (tmp_path / "log.txt").write_text(text, encoding="utf-8")
    np.testing.assert_array_equal(samples_of(read(tmp_path / "log.txt", **options)), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no samples"),
        ("u,y\n", "no samples"),
        ("u,y\n1,\n2,\n", "column 'y' holds no samples"),
        ("u,y\n1,2\n\nabout 3,4\n", "row 4, column 'u': 'about 3' is not a number"),
        ("u,y\nabout 1,2\n3,4\n", "row 2, column 'u'"),
        ("u,y\n1,2\nu,y\n3,4\n", "row 3, column 'u'"),
        ("u,y\n1,2\ninf,4\n", "row 3, column 'u': 'inf' is infinite"),
        ("run,u,y\na,1,2\na,3,4\nTotal,4,6\n", "row 4, column 'run': 'Total' marks a totals row"),
        ("u,y\n" + "1,2\n" * 9 + "9,18\n", "row 11 holds the totals"),
        ('u,y\n"1,234",2\n"2,345",5\n', "'1,234' may mark decimals or thousands.*--decimal"),
        ("u\ty\n1,234\t2\n2,345\t5\n", "--decimal"),
        ("u;y\n1.234;2\n987;5\n", "--decimal"),
        ("u;y\n1,5;2,5\n2,5;3,5\n1.5;4\n", "row 4, column 'u'.*--decimal"),
        ("u;y\n1.234;2,5\n2.345;3,5\n", "column 'u'.*--decimal"),
        ("u,y\n1.5,2\n1,234.5,3\n", "row 3 has more cells"),
        ("T\n\nu,y\n" + "1,2\n" * 600 + "1,2,3\n", "row 604 has 3 cells"),
        ("u y\n1 2\n3\n5 6\n", "row 3 lacks a cell"),
        ("0,1\n1.5,2.5\n", "--header 1"),
        ("u,y\n1,2\n3,4\0\0\n", "zero bytes"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, text, message):
    (tmp_path / "log.csv").write_text(text)
    with pytest.raises(InputError, match=rf"log\.csv: .*{message}"):
        read(tmp_path / "log.csv")


@pytest.mark.parametrize(
    ("text", "message", "rows"),
    [
        ("u,y\n1,2\n \n3,5\n", "1 blank row.*row 3", 2),
        ("u,y\n1,2\n3\n3,5\n", "1 short row.*row 3", 3),
        ("u,y\n1,2\n3,5\n4", "row 4, the last, looks cut short", 2),
        ("u,y\n" + "1.5,2.5e-03\n" * 12 + "1.5,2.5", "row 14, the last, looks cut short", 12),
    ],
    ids=["blank", "short", "cut row", "cut cell"],
)
def test_doubtful_rows_are_reported(tmp_path, text, message, rows):
    (tmp_path / "log.csv").write_text(text)
    with pytest.warns(DataWarning, match=rf"log\.csv: {message}"):
        assert len(read(tmp_path / "log.csv")) == rows


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_asked_for(tmp_path, encoding):
    (tmp_path / "log.csv").write_text("u,y\nV,°C\n1,2\n3,4\n", encoding=encoding)
    with pytest.raises(InputError, match="--encoding"):
        read(tmp_path / "log.csv")
    assert read(tmp_path / "log.csv", encoding=encoding).units["y"] == "°C"


def test_a_stray_word_deep_in_a_large_file(tmp_path):
    (tmp_path / "log.csv").write_text("u,y\n" + "0.5,1.5\n" * 300_000 + "0.5,error\n")
    with pytest.raises(InputError, match="row 300002, column 'y'"):
        read(tmp_path / "log.csv")


@settings(max_examples=150)
@given(seed=seeds, suffix=st.sampled_from(["csv", "csv", "csv", "csv.gz", "npz", "parquet"]))
def test_damage_gives_data_or_our_own_error(folder, seed, suffix):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(random_samples(seed, 6).round(2), columns=["u1", "u2", "y"])
    frame["time"] = pd.date_range("2024-03-01", periods=6, freq="s") if seed % 2 else range(6)
    path = folder / f"damaged.{suffix}"
    if suffix == "npz":
        np.savez(path, **frame)
    else:
        getattr(frame, f"to_{suffix.split('.')[0]}")(path, index=False)
    raw = bytearray(path.read_bytes())
    for position in rng.integers(len(raw), size=rng.integers(4)):
        raw[position] = rng.choice(list(b',;\n\t "#.:-e0x'))
    path.write_bytes(raw[: rng.integers(2 * len(raw))])
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        try:
            assert len(read(path)) <= 9
        except InputError as error:
            assert str(path) in str(error)


def test_files_that_cannot_be_read(tmp_path):
    np.savez(tmp_path / "code.npz", u=np.array([{}]), y=np.zeros(1))
    np.savez(tmp_path / "uneven.npz", u=np.zeros(3), y=np.zeros(4))
    (tmp_path / "empty.xlsx").touch()
    (tmp_path / "empty.mat").touch()
    for name, message in {
        "absent.csv": "No such file",
        "code.npz": "Object arrays",
        "uneven.npz": "'u' has 3 samples and 'y' has 4",
        "empty.xlsx": "cannot read",
        "empty.mat": "cannot read",
        "old.ods": "save it as",
    }.items():
        with pytest.raises(InputError, match=message):
            read(tmp_path / name)


def test_pandas_loads_late(tmp_path):
    (tmp_path / "log.csv").write_text("u,y\n1,2\n3,4\n")
    script = (
        "import sys, jaxsid.readers.writing; from jaxsid.readers.reading import read;"
        "assert 'pandas' not in sys.modules; read('log.csv')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
