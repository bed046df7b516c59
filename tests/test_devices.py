"""Meshes of virtual CPU devices, two processes, and programs lowered for accelerators."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import equinox as eqx
import jax
import optax
import pytest
from numpy.testing import assert_allclose

import jaxsid
from jaxsid.fit.training import objective
from tests import mesh_jobs, oracles


@pytest.fixture(scope="module")
def on_one_device():
    return mesh_jobs.results(None)


def assert_processes_find(expected, *argument_lists):
    # The processes talk over loopback, which gRPC would otherwise send to a proxy.
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    with ExitStack() as stack:
        processes = []
        for arguments in argument_lists:
            process = subprocess.Popen(
                [sys.executable, "-m", "tests.mesh_jobs", *arguments],
                cwd=Path(__file__).parents[1],
                env=environment,
                stdout=subprocess.PIPE,
                text=True,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        for process in processes:
            printed, _ = process.communicate(timeout=240)
            assert process.returncode == 0
            for found, wanted in zip(json.loads(printed.splitlines()[-1]), expected, strict=True):
                assert_allclose(found, wanted, rtol=1e-6)


def test_four_devices_agree_with_one(on_one_device):
    assert_processes_find(on_one_device, [])


@pytest.mark.skipif(sys.platform != "linux", reason="collectives between CPUs are tried on Linux")
def test_two_processes_agree_with_one(on_one_device):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    assert_processes_find(on_one_device, [port, "0"], [port, "1"])


def assert_lowers(function, *arguments):
    arrays, others = eqx.partition(arguments, eqx.is_array)
    program = jax.jit(lambda arrays: function(*eqx.combine(arrays, others)))
    text = jax.export.export(program, platforms=["tpu", "cuda"])(arrays).mlir_module()
    assert "stablehlo.while" in text
    for unwanted in ("f64>", "callback", "xla_cpu"):
        assert unwanted not in text


@pytest.fixture(params=["rmlp", "state_space"])
def job(request, monkeypatch):
    """Records and a model, with jaxsid making the choices that it makes on a TPU."""
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    u, y = oracles.coupled_plant(100, 0, noise=0.1)
    data = jaxsid.Data(u=u, y=y)
    if request.param == "rmlp":
        return jaxsid.rmlp(data, jaxsid.Lags(na=1, nb=1), hidden=2), data
    return jaxsid.state_space(data, order=2, hidden=2), data


def test_the_rollout_lowers_for_accelerators(job):
    assert_lowers(lambda model, data: [jaxsid.predict(model, data, h) for h in (2, "free")], *job)


class Lowered(Exception):
    pass


@pytest.mark.parametrize("optimiser", [None, optax.adam(0.01)], ids=["levenberg", "optax"])
def test_training_lowers_for_accelerators(job, optimiser, monkeypatch):
    mapped = objective._mapped

    def lower(function, shared, batch, mesh):
        # Levenberg-Marquardt first makes passes without the equations, which are a part of these.
        if optimiser is None and not shared[-1][0]:
            return mapped(function, shared, batch, mesh)
        assert_lowers(mapped, function, shared, batch, mesh)
        raise Lowered

    monkeypatch.setattr(objective, "_mapped", lower)
    with pytest.raises(Lowered):
        jaxsid.train(*job, optimiser=optimiser)
