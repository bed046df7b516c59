"""Exported C and CasADi functions against the library's own predictions."""

import ctypes
import functools
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from fmpy.validation import validate_fmu

import jaxsid
from jaxsid import Data, InputError, Lags, Model
from jaxsid.cells.linear import Linear
from jaxsid.cells.polynomial import Polynomial
from jaxsid.cells.rbf import RBF
from jaxsid.model.disturbance import Disturbance
from tests.export.fmus import started, stepped

casadi = pytest.importorskip("casadi")
needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
STRICT = ["cc", "-std=c99", "-pedantic", "-Wall", "-Werror", "-Wno-unused-variable"]


def record(inputs, outputs):
    rng = np.random.default_rng(inputs)
    drive, y = rng.normal(size=(200, 2)), np.zeros((200, 2))
    for t in range(1, 200):
        y[t] = 0.6 * y[t - 1, ::-1] + np.tanh(drive[t - 1]) + 0.1 * rng.normal(size=2)
    return Data(u=3 + 2 * drive[:, :inputs] if inputs else None, y=50 + 7 * y[:, :outputs])


def small(*shape):
    return 0.15 * np.random.default_rng(shape).normal(size=shape)


def nonlinear_state_space(data):
    model = jaxsid.state_space(data, order=3, hidden=4)
    cell = replace(model.cell, readout=small(*model.cell.readout.shape), kinks=np.arange(4) < 2)
    rails = np.array([[-np.inf, 45], [55, np.inf]])[:, : len(data.outputs)]
    return model.replaced(cell=cell, rails=rails)


def process(data):
    paths = {("u1", "y1"): {"integrator": True}, ("u2", "y2"): {"zero": True}}
    return jaxsid.fit_process(data, paths=paths, dead_time=(0, 3), disturbance="arma")


DRIFT = Disturbance.of([[-1], [-1.2, 0.3]], [[-0.4], []], [0.1, 0.2])
MIMO, SISO, SERIES = record(2, 2), record(1, 1), record(0, 1)
LAGS = Lags(na=2, nb=2, nk=0)


@functools.cache
def case(name):
    data = {"no input": SERIES, "static": SISO, "no input state-space": SERIES}.get(name, MIMO)
    terms = [[(), (0,), (4,), (1, 5), (6, 6, 7)], [(2,), (3, 4)]]
    weights = [small(5), small(2)]
    build = {
        "arx": lambda: Model.for_data(Linear(small(2, 8), small(2)), data, LAGS),
        "narmax": lambda: Model.for_data(
            Polynomial.of(terms, weights, 8, small(2, 2)), data, LAGS
        ).with_info(warmup=7),
        "rbf": lambda: Model.for_data(
            RBF(9 * small(5, 8), 3.0, small(2, 5), small(2), small(2, 8)), data, LAGS
        ),
        "mlp": lambda: jaxsid.mlp(data, Lags(na=2, nb=[[2, 0], [1, 2]]), hidden=(4, 3)),
        "rmlp": lambda: jaxsid.rmlp(data, LAGS, hidden=(3, 2)),
        "state-space": lambda: nonlinear_state_space(data),
        "ensemble": lambda: jaxsid.Ensemble(
            [case(member)[0] for member in ("narmax", "rbf")], [[0.3, 0.6], [0.7, 0.4]]
        ),
        "process": lambda: process(data),
        "transfer": lambda: jaxsid.fit_transfer(data, na=1, nb=2, nf=[1, 0], nc=1, nk=[0, 2]),
        "disturbed": lambda: case("rbf")[0].replaced(disturbance=DRIFT).with_info(warmup=9),
        "no input": lambda: jaxsid.mlp(data, Lags(na=3), hidden=3),
        "no input state-space": lambda: jaxsid.state_space(data, order=1, hidden=0),
        "static": lambda: Model.for_data(Linear(small(1, 1), small(1)), data, Lags(nb=1, nk=0)),
    }
    return build[name](), data[:60]


CASES = [
    *("arx", "narmax", "rbf", "mlp", "rmlp", "state-space", "ensemble", "process", "transfer"),
    *("disturbed", "no input", "no input state-space", "static"),
]


def compiled(model, folder):
    """The C functions, called as `to_casadi`'s are."""
    jaxsid.export_c(model, folder / "plant.c")
    command = [*STRICT, "-shared", "-fPIC", "plant.c", "-o", "plant.so", "-lm"]
    subprocess.run(command, cwd=folder, check=True)
    library = ctypes.CDLL(str(folder / "plant.so"))
    size = int((folder / "plant.h").read_text().split("PLANT_STATE_SIZE")[1].split()[0])

    def call(name, *arrays, result):
        arrays = [None if a is None else np.array(a, order="C") for a in arrays]
        getattr(library, f"plant_{name}")(
            *(a.ctypes if np.size(a) and a is not None else None for a in arrays)
        )
        return arrays[result]

    def advance(x, u, y=None):
        return call("advance", x, u, y, result=0)

    return (
        lambda u, y: call("initial_state", np.zeros(size), u, y, result=0),
        lambda x, u: call("output", x, u, np.zeros(len(model.outputs)), result=2),
        advance,
        advance,
    )


def run(functions, data, warmup, measured):
    initial_state, output, advance, advance_measured = functions
    (u, y), predictions = data.records[0], []
    x = initial_state(u[:warmup], y[:warmup])
    for t in range(warmup, len(y)):
        predictions.append(np.array(output(x, u[t])).ravel())
        x = advance_measured(x, u[t], y[t]) if measured else advance(x, u[t])
    return np.array(predictions)


def assert_matches(functions, model, data):
    warmup, (u, y) = model.warmup, data.records[0]
    free = jaxsid.simulate(model, u[warmup:], data[:warmup] if warmup else "zeros")
    np.testing.assert_allclose(run(functions, data, warmup, False), free, rtol=0, atol=1e-9)
    gappy = y.copy()
    gappy[[30, 31, 40], [0, 0, -1]] = np.nan
    if warmup > 1:
        gappy[warmup - 1, 0] = gappy[1, -1] = np.nan
    gappy = data.with_records([data.records[0]._replace(y=gappy)])
    expected = jaxsid.predict(model, gappy, horizon=1)[warmup:]
    assert np.isfinite(expected).all() and np.isfinite(free).all()
    np.testing.assert_allclose(run(functions, gappy, warmup, True), expected, rtol=0, atol=1e-9)


@needs_compiler
@pytest.mark.parametrize("name", CASES)
def test_c_and_casadi_match_predict_and_simulate(name, tmp_path):
    model, data = case(name)
    assert_matches(compiled(model, tmp_path), model, data)
    functions = jaxsid.to_casadi(model)
    assert_matches(functions, model, data)

    u, y = (signal[: model.warmup] for signal in data.records[0])
    x = functions.initial_state(u, y).full().ravel()
    np.testing.assert_allclose(x, jaxsid.state_vector(model, model.initial_state(u, y)), atol=1e-9)
    # At the training means every scaled regressor is zero, where powers have no derivative.
    means = [
        np.broadcast_to(part.mean(axis=0), (model.warmup, part.shape[1]))
        for part in MIMO.records[0]
    ]
    if len(model.inputs) == 2:
        x, u = casadi.SX.sym("x", len(x)), casadi.SX.sym("u", 2)
        cost = casadi.sumsqr(functions.output(functions.advance(x, u), u))
        derivatives = casadi.Function("d", [x, u], [*casadi.hessian(cost, casadi.vertcat(x, u))])
        for values in derivatives(functions.initial_state(*means), means[0][0]):
            assert np.isfinite(values.full()).all() and values.full().any()


@needs_compiler
@pytest.mark.parametrize("name", CASES)
def test_an_fmu_is_valid_and_matches_simulate_at_any_step(name, tmp_path):
    (model, data), path = case(name), tmp_path / "plant.fmu"
    history = data[: max(model.warmup, 1)]
    jaxsid.export_fmu(model, path, history=history)
    assert validate_fmu(str(path)) == []
    u, unit = np.repeat(data.records[0].u[-12:], 3, 0), started(path)
    expected, first = jaxsid.simulate(model, u, history), unit.getFMUState()
    for step, rows in ((1, u), (3, u[::3]), (0.5, np.repeat(u, 2, 0))):
        unit.setFMUState(first)
        made = stepped(unit, rows, len(model.outputs), step)
        wanted = expected[(np.arange(len(rows)) * step).astype(int)]
        np.testing.assert_allclose(made, wanted, rtol=0, atol=1e-9)


def first_order(**names):
    data = Data(u=[1.0, 0, 2, 0, 1, 0], y=[2.0, 4, 0, 6, 2, 8], **names)
    model = Model(Linear(np.array([[0.5, 1.0]]), np.zeros(1)), Lags(na=1, nb=1))
    return model.with_info(channels=data.channels)


@needs_compiler
@pytest.mark.parametrize(
    ("stem", "prefix"), [("plant", "plant"), ('2 "a"\\ ??= *\n#error é', "model_2_a_error")]
)
def test_a_c_program_runs_without_the_library_and_names_stay_text(stem, prefix, tmp_path):
    names = ['*/ "); #error \\', "a??/\n#error %s {x} °C\\"]
    jaxsid.export_c(first_order(inputs=names[:1], outputs=names[1:]), tmp_path / f"{stem}.c")
    shutil.copy(tmp_path / f"{stem}.h", tmp_path / "copy.h")
    jaxsid.export_c(case("static")[0], tmp_path / "other.c")
    program = """
        #include <stdio.h>
        #include "copy.h"
        #include "other.h"
        int main(void) {
          const char *inputs[] = PLANT_INPUT_NAMES, *outputs[] = PLANT_OUTPUT_NAMES;
          double state[PLANT_STATE_SIZE], u[] = {1, 0, 2, 0, 1, 0}, y = 2;
          plant_initial_state(state, u, &y);
          for (int t = PLANT_WARMUP; t < 6; ++t) {
            plant_output(state, u + t, &y);
            plant_advance(state, u + t, NULL);
            printf("%g ", y);
          }
          printf("|%s|%s", inputs[0], outputs[0]);
          return inputs[1] != NULL;
        }
    """
    program = program.replace("plant", prefix).replace("PLANT", prefix.upper())
    (tmp_path / "main.c").write_text(program)
    sources = ["main.c", f"{stem}.c", "other.c"]
    subprocess.run([*STRICT, *sources, "-o", "main", "-lm"], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "main"], check=True, capture_output=True).stdout
    assert printed.decode().split("|") == ["2 1 2.5 1.25 1.625 ", *names]


def test_the_casadi_file_runs_without_the_library(tmp_path):
    jaxsid.export_casadi(first_order(), tmp_path / "plant.casadi")
    program = """if True:
        import casadi
        start, output, advance, _ = casadi.FileDeserializer("plant.casadi").unpack()
        x = start(1, 2)
        for u in 0, 2, 0, 1, 0:
            print(float(output(x, u)))
            x = advance(x, u)
    """
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    assert [float(word) for word in printed.split()] == [2, 1, 2.5, 1.25, 1.625]


def test_code_grows_little_with_the_warm_up(tmp_path):
    model, _ = case("state-space")
    lines = []
    for warmup in (20, 1000):
        jaxsid.export_c(model, tmp_path / "plant.c", warmup=warmup)
        code = (tmp_path / "plant.c").read_text()
        assert f"PLANT_WARMUP {warmup}\n" in code and "alloc(" not in code
        lines.append(code.count("\n"))
    assert lines[1] < 2 * lines[0] < 10_000


def test_export_stays_in_double_precision(monkeypatch):
    monkeypatch.setenv("JAXSID_PRECISION", "float32")
    assert float(jaxsid.to_casadi(first_order()).output([0.1, 0.3], 0)) == pytest.approx(
        0.25, 1e-15
    )


def test_refusals_leave_earlier_files_whole(tmp_path):
    (tmp_path / "plant.c").write_text("kept")
    (tmp_path / "plant.h").mkdir()
    with pytest.raises(InputError, match="names a folder"):
        jaxsid.export_c(first_order(), tmp_path / "plant.c")
    with pytest.raises(InputError, match=r"must end in \.c"):
        jaxsid.export_c(first_order(), tmp_path / "model.h")
    with pytest.raises(InputError, match="needs 1 samples of history"):
        jaxsid.export_casadi(first_order(), tmp_path / "plant.c", warmup=0)
    assert (tmp_path / "plant.c").read_text() == "kept"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["plant.c", "plant.h"]


def test_a_missing_extra_is_named():
    program = """if True:
        import sys
        sys.modules["casadi"] = sys.modules["sklearn"] = None
        import jaxsid
        for name in "export_c", "Regressor":
            try:
                getattr(jaxsid, name)
            except jaxsid.InputError as error:
                print(error)
    """
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "extra 'casadi'" in printed and "extra 'sklearn'" in printed
