"""Meshes of virtual CPU devices, two processes, and programs lowered for accelerators."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from tests import mesh_jobs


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


def test_every_compiled_program_lowers_for_accelerators():
    done = subprocess.run(
        [sys.executable, "-m", "tests.tpu_tour"],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert "jaxsid.model.rollout.rollout" in found["lowered"]
    # That one is for CPUs only.
    unreached = [name.rpartition(".")[2] for name in found["unreached"]]
    assert unreached == ["_steps"]
