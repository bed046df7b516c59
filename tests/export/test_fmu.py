"""FMUs under FMPy, and C in single precision, against the library's own runs."""

import ctypes
import subprocess
import zipfile

import fmpy
import numpy as np
import pytest
from fmpy.fmi1 import FMICallException
from fmpy.validation import validate_fmu

import jaxsid
from jaxsid import InputError, Lags, cli
from tests.export.fmus import started, stepped
from tests.export.test_export import STRICT, case, first_order, needs_compiler
from tests.handmade import linear

pytestmark = needs_compiler


def test_it_starts_at_rest_and_names_stay_text(tmp_path):
    names, path = ['a<b>&"c" ]]>', "°C */\n\0"], tmp_path / "2 tanks.fmu"
    model = first_order(inputs=names[:1], outputs=names[1:], units={names[0]: "<m³/h>"})
    with pytest.warns(jaxsid.DataWarning, match="outside the training"):
        jaxsid.export_fmu(model.with_info(ranges=((0, 1), (0, 1))), path, y=6)
    assert validate_fmu(str(path)) == []
    source, output = fmpy.read_model_description(path).modelVariables
    assert (source.name, source.unit, output.name) == (names[0], "<m³/h>", r"°C */\n\x00")
    assert float(source.start) == pytest.approx(3)
    np.testing.assert_allclose(fmpy.simulate_fmu(str(path), stop_time=9)[output.name], 6)

    unit = started(path, start=100)
    saved = unit.serializeFMUState(unit.getFMUState())
    for restore in (lambda: unit.setFMUState(unit.deserializeFMUState(saved)), lambda: None):
        made = stepped(unit, np.zeros((3, 1)), 1, 1, start=100)
        np.testing.assert_allclose(made[:, 0], [6, 3, 1.5])
        restore()
    for wrong in (lambda: unit.setReal([0], [np.nan]), lambda: unit.setReal([1], [0])):
        with pytest.raises(FMICallException):
            wrong()


def test_without_a_compiler_it_holds_a_source_that_compiles_alone(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="no C compiler"):
        patch.setenv("PATH", "")
        patch.delenv("CC", raising=False)
        jaxsid.export_fmu(first_order(), tmp_path / "plant.fmu")
    assert validate_fmu(str(tmp_path / "plant.fmu")) == []
    with zipfile.ZipFile(tmp_path / "plant.fmu") as archive:
        assert archive.namelist() == ["modelDescription.xml", "sources/plant.c"]
        archive.extractall(tmp_path)
    command = [*STRICT, "-DFMI2_FUNCTION_PREFIX=plant_", "-shared", "-fPIC", "sources/plant.c"]
    subprocess.run([*command, "-o", "plant.so"], cwd=tmp_path, check=True)
    assert ctypes.CDLL(str(tmp_path / "plant.so")).plant_fmi2DoStep


@pytest.mark.parametrize("name", ["mlp", "rbf"])
def test_single_precision_uses_no_double_and_is_as_near_as_it_says(name, tmp_path):
    (model, data), outputs = case(name), 2
    said = jaxsid.export_c(model, tmp_path / "plant.c", precision="float32", data=data)
    strict = [*STRICT, "-Wdouble-promotion", "-Wfloat-conversion", "-shared", "-fPIC"]
    subprocess.run([*strict, "plant.c", "-o", "plant.so", "-lm"], cwd=tmp_path, check=True)
    library, state = ctypes.CDLL(str(tmp_path / "plant.so")), np.zeros(1000, np.float32)
    u, y = (np.ascontiguousarray(signal, np.float32) for signal in data.records[0])
    for horizon, bound in (("free", said.free_run), (1, said.one_step)):
        made = np.zeros((len(u), outputs), np.float32)
        library.plant_initial_state(state.ctypes, u.ctypes, y.ctypes)
        for t in range(model.warmup, len(u)):
            library.plant_output(state.ctypes, u[t].ctypes, made[t].ctypes)
            library.plant_advance(state.ctypes, u[t].ctypes, y[t].ctypes if horizon == 1 else None)
        error = abs(made - jaxsid.predict(model, data, horizon))[model.warmup :].max(axis=0)
        np.testing.assert_allclose(error, bound, rtol=1e-3)


@pytest.mark.parametrize("compiler", ["cc", "missing"])
def test_single_precision_is_refused_where_it_is_far_off(compiler, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    slow = np.poly([0.999] * 3)
    model = linear([*-slow[1:], slow.sum()], Lags(na=3, nb=1))
    with pytest.raises(InputError, match=r"y is off by up to .* in free run"):
        jaxsid.export_c(model, tmp_path / "plant.c", precision="float32")
    assert not list(tmp_path.iterdir())
    said = jaxsid.export_c(model, tmp_path / "plant.c", precision="float32", tolerance=np.inf)
    assert said.compiled == (compiler == "cc") and str(said) in (tmp_path / "plant.h").read_text()


def test_single_precision_is_tried_at_the_usual_time_step(tmp_path):
    data = jaxsid.Data(u=[-1.0, 1, 0], y=[0.0, -1, 1], sample_time=0.5)
    model = jaxsid.ode(
        data, lambda x, u, p: (u - x) / p["lag"], state=[0.0], parameters={"lag": 5.0}
    )
    said = jaxsid.export_c(model.with_time_step(), tmp_path / "plant.c", precision="float32")
    assert 0 < said.share < 1e-4


def test_the_command_writes_both_and_replaces_only_its_own(tmp_path, capsys):
    def status(*arguments):
        with pytest.raises(SystemExit) as stop:
            cli.run(["export", str(tmp_path / "plant.jaxsid"), *arguments])
        return stop.value.code

    jaxsid.save(first_order(), tmp_path / "plant.jaxsid")
    assert status("--to", "fmu") == status("--to", "fmu", "--at", "u=2") == 0
    assert fmpy.simulate_fmu(str(tmp_path / "plant.fmu"), stop_time=2)["y"] == pytest.approx(4)
    assert status("--to", "c", "--precision", "float32") == 0
    assert "standard deviations" in capsys.readouterr().err
    assert "float *state" in (tmp_path / "plant.h").read_text()
    (tmp_path / "plant.fmu").write_text("kept")
    assert status("--to", "fmu") == status("--to", "casadi", "--precision", "float32") == 2
    assert (tmp_path / "plant.fmu").read_text() == "kept"
