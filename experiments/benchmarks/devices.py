"""The same jobs on the CPU and on an accelerator, each in a process of its own.

python -m experiments.benchmarks.devices [--limit SECONDS] [JOB...]
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxsid
from experiments.benchmarks.harness import timed
from jaxsid import evolve
from jaxsid.systems import example

LAGS = jaxsid.Lags(2, 2)
# Each prepares its data and returns the call to time, which gives a number to compare.
Job = Callable[[], Callable[[], Any]]


def long_record(rows: int) -> jaxsid.Data:
    data = example("narendra", 50_000)
    return jaxsid.Data(u=np.resize(data.u, rows), y=np.resize(data.y, rows))


def regression() -> Callable[[], Any]:
    data = long_record(2_000_000)
    return lambda: (
        jaxsid.fit_polynomial(data, jaxsid.Lags(4, 4), degree=3, terms=20).cell.coefficients
    )


def free_run() -> Callable[[], Any]:
    data = long_record(50_000)
    model = jaxsid.fit_polynomial(data, LAGS, terms=8)
    return lambda: jaxsid.score(model, data).rmse


def many_free_runs() -> Callable[[], Any]:
    data = example("narendra", 1000)
    model = jaxsid.mlp(data, LAGS, hidden=32)
    inputs = np.random.default_rng(0).uniform(-1, 1, (16_384, 1000, 1))
    program = jax.jit(jax.vmap(lambda u: jaxsid.simulate(model, u, "zeros").std()))
    return lambda: program(inputs)


def training(rows: int, horizon: Any) -> Job:
    def prepare() -> Callable[[], Any]:
        data = long_record(rows)
        start = jaxsid.mlp(data, LAGS, hidden=32)
        return lambda: jaxsid.train(start, data, horizon, iterations=10).info.details["loss"]

    return prepare


def many_fits() -> Callable[[], Any]:
    def study(u: Any, y: Any) -> Any:
        data, fresh = jaxsid.Data(u=u, y=y).split()
        start = jaxsid.mlp(data, LAGS, hidden=4)
        return jaxsid.score(jaxsid.train(start, data, iterations=20), fresh).rmse

    data, program = long_record(512 * 500), jax.jit(jax.vmap(study))
    signals = data.u.reshape(512, -1), data.y.reshape(512, -1)
    return lambda: jnp.median(program(*signals))


def evolution() -> Callable[[], Any]:
    def zdt1(key: Any, x: Any, args: Any) -> Any:
        g = 1 + 9 * x[1:].mean()
        return x[0], g * (1 - (x[0] / g) ** 0.5)

    key = jax.random.key(0)
    search, genomes = evolve.NSGA2(zdt1, bounds=(0, 1)), jax.random.uniform(key, (4000, 30))
    return lambda: evolve.run(search, evolve.init(key, genomes), 100)[0].objectives


def rbf_search() -> Callable[[], Any]:
    data = jaxsid.systems.kondo_records(7, 1000, noise=0.1)
    return lambda: jaxsid.fit_pareto_rbf(data, jaxsid.Lags(3, 2)).errors.min()


def search(rows: int, effort: Any) -> Job:
    def prepare() -> Callable[[], Any]:
        data = example("duffing", rows)
        return lambda: jaxsid.identify(data, effort=effort).errors.min()

    return prepare


JOBS: dict[str, Job] = {
    "regression": regression,
    "free_run": free_run,
    "many_free_runs": many_free_runs,
    "train_one_step": training(200_000, 1),
    "train_free_run": training(20_000, "free"),
    "many_fits": many_fits,
    "evolve": evolution,
    "pareto_rbf": rbf_search,
    "identify_quick": search(1000, "quick"),
    "identify": search(1000, "normal"),
}


def measure(name: str) -> None:
    with jax.enable_x64():
        call = JOBS[name]()
        first, value = timed(call)
        print(f"{np.mean(value):.6g} {first:.3g}", flush=True)
        print(f"{timed(call)[0]:.3g}")


def in_process(name: str, platforms: str, limit: float) -> list[str]:
    """The job's result, and its first and second times. What takes too long is left as a dash."""
    command = [sys.executable, "-m", __spec__.name, "--here", name]
    environment = os.environ | {"JAX_PLATFORMS": platforms}
    try:
        printed = subprocess.run(command, env=environment, stdout=subprocess.PIPE, timeout=limit)
    except subprocess.TimeoutExpired as stopped:
        printed = stopped
    return [*(printed.stdout or b"").decode().split(), "-", "-", "-"][:3]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--limit", type=float, default=300)
    parser.add_argument("--here", action="store_true", help="run in this process, on its device")
    options = parser.parse_args()
    for job in options.jobs:
        if options.here:
            measure(job)
        else:
            cpu, other = (in_process(job, each, options.limit) for each in ("cpu", ""))
            print(job, "| CPU result, first, warm:", *cpu, "| accelerator:", *other, flush=True)
