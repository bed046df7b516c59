"""What only a whole process shows."""

import os
import signal
import subprocess
import sys
import time

import pytest

import jaxsid


@pytest.fixture
def program(tmp_path):
    def call(*arguments, flags=(), stdout=subprocess.PIPE, **variables):
        inherited = {name: value for name, value in os.environ.items() if "CACHE" not in name}
        return subprocess.run(
            [sys.executable, *flags, "-m", "jaxsid", *arguments],
            env=inherited | {"XDG_CACHE_HOME": str(tmp_path)} | variables,
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            check=True,
        )

    return call


def imported(finished):
    return {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}


def test_help_loads_no_numerics(program):
    finished = program("fit", "--help", flags=["-X", "importtime"])
    assert "Reading files" in finished.stdout and "typer" in imported(finished)
    assert not {"jax", "numpy", "pandas", "matplotlib"} & imported(finished)


def test_version(cli):
    assert cli("--version").out == f"jaxsid {jaxsid.__version__}\n"


def test_programs_are_cached_per_user_or_where_the_user_says(program, plant, tmp_path):
    arguments = "score", plant.model, plant.log
    program(*arguments, JAX_COMPILATION_CACHE_DIR=str(tmp_path / "own"))
    assert os.listdir(tmp_path) == ["own"] and os.listdir(tmp_path / "own")
    cold = program(*arguments, flags=["-X", "importtime"])
    assert not {"matplotlib", "optax", "casadi"} & imported(cold)
    entries = os.listdir(tmp_path / "jaxsid")
    warm = program(*arguments)
    assert entries and os.listdir(tmp_path / "jaxsid") == entries
    assert (warm.stdout, warm.stderr) == (cold.stdout, "")


def test_python_gets_the_cache_by_one_call(tmp_path):
    script = (
        "import sys, jax, jaxsid; jaxsid.enable_compile_cache(sys.argv[1]);"
        "data = jaxsid.systems.example('linear', 100);"
        "jaxsid.predict(jaxsid.fit_arx(data, jaxsid.Lags(1, 1)), data)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert any("rollout" in name for name in os.listdir(tmp_path))


def test_a_closed_pipe_and_an_unusable_cache_are_quiet(program, plant):
    reader, writer = os.pipe()
    os.close(reader)
    finished = program(
        "score", plant.model, plant.log, stdout=writer, XDG_CACHE_HOME=str(plant.log)
    )
    os.close(writer)
    assert finished.stderr == ""


@pytest.mark.skipif(signal.getsignal(signal.SIGINT) == signal.SIG_IGN, reason="Ctrl-C is ignored")
def test_ctrl_c_during_compilation_exits_cleanly(tmp_path):
    options = ["--example=linear", "--family=rbf", "--effort=thorough", f"--out={tmp_path}/set"]
    with subprocess.Popen(
        [sys.executable, "-m", "jaxsid", "fit", *options],
        env=os.environ | {"JAX_COMPILATION_CACHE_DIR": ""},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        assert process.stderr.readline() == "Inputs: u\n"
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130 and not os.listdir(tmp_path)
