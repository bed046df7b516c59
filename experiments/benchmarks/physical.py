"""Fits of differential equations, beside SciPy's and jax-sysid's.

    python -m experiments.benchmarks.physical [PYTHON]

PYTHON is that of an environment with jax-sysid, which pins an old JAX. All start from the same
guesses, each off by a factor of three, and fit the initial state too. The peers get logarithms and
scaled states. SciPy integrates each stretch of constant input at once. jax-sysid takes midpoint
steps of half a sample, and is not run on the stiff plant. The loss is the mean squared error
over the noise's variance, from one accurate integrator for all.
"""

import inspect
import json
import os
import subprocess
import sys
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import jaxsid
from experiments.benchmarks.harness import process_seconds, timed, warm_seconds
from experiments.physical.plants import DUFFING, HOUSE, REACTOR, Plant

# With the sizes of the states, and SciPy's method.
CASES = {
    "House": (HOUSE._replace(uneven=False), 300, [1, 1], "RK45"),
    "Damped Duffing": (DUFFING._replace(truth=DUFFING.truth | {"c": 2.0}), 300, [1, 1], "RK45"),
    "Stiff reactor": (REACTOR, 300, [1, 1, 1e-5], "LSODA"),
}
FIRST_CALL = """
import jaxsid
from experiments.physical.plants import {0} as plant
data = plant.record(0, 1000)
jaxsid.train(plant.start(data, plant.guesses(0)), data)
"""
PEER = """
import json, sys, time
from typing import Any
import diffrax, jax.numpy as jnp, numpy as np
from jax_sysid.models import CTModel
{source}
u, y, step, guesses, state, noise = json.load(sys.stdin)
u, y, state = map(np.array, (u, y, state))
def values(logs): return {{n: v * jnp.exp(logs[i]) for i, (n, v) in enumerate(guesses.items())}}
def rates(x, u, t, p): return step * jnp.array({name}(state + x, u, values(p[0]), jnp))
for _ in range(2):
    start, model = time.perf_counter(), CTModel(len(state), 1, u.shape[1], rates)
    model.init(params=[np.zeros(len(guesses))])
    model.loss(rho_x0=0.0, rho_th=0.0)
    model.optimization(adam_epochs=0, lbfgs_epochs=200, iprint=-1, lbfgs_tol=1e-8)
    model.integration_options(ode_solver=diffrax.Midpoint(), dt0=0.5, max_steps=2 * len(y))
    # Its hold takes each input from the next row.
    model.fit(y - state[0], np.vstack([u[:1], u[:-1]]), np.arange(float(len(y))))
    seconds = time.perf_counter() - start
found = {{n: float(v) for n, v in values(model.params[0]).items()}}
print("\\n", json.dumps([seconds, found, (state + np.ravel(model.x0)).tolist()]))
"""


def by_jaxsid(plant: Plant, data: jaxsid.Data) -> tuple[dict[str, float], Any]:
    model = jaxsid.train(plant.start(data, plant.guesses(0)), data)
    found = {name: own.value for name, own in jaxsid.parameters(model).items()}
    return found, model.info.details["initial_states"][0]


def by_scipy(plant: Plant, data: jaxsid.Data, sizes: Any, method: str) -> tuple[Any, Any]:
    (u, y), time, guesses = data.records[0], data.time, plant.guesses(0)
    changes = np.unique([0, *(np.flatnonzero(np.diff(u, axis=0).any(axis=1)) + 1), len(u) - 1])

    def unpacked(point: np.ndarray) -> tuple[dict[str, float], np.ndarray]:
        logs, shifts = np.split(point, [len(guesses)])
        values = np.exp(logs) * list(guesses.values())
        return dict(zip(guesses, values.tolist(), strict=True)), plant.state + shifts * sizes

    def errors(point: np.ndarray) -> np.ndarray:
        p, first = unpacked(point)
        states, options = [first], {"rtol": 1e-6, "atol": 1e-8 * np.array(sizes)}
        for begin, end in pairwise(changes):
            span, field = time[begin : end + 1], lambda _, x, k=begin: plant.rates(x, u[k], p, np)
            run = solve_ivp(field, span[[0, -1]], states[-1], method, span[1:], **options)
            states += list(run.y.T)
        return ((np.array(states)[:, : y.shape[1]] - y) / plant.noise).ravel()

    # The unknowns start at 1, since SciPy's differences are relative to them.
    start = np.ones(len(guesses) + len(sizes))
    fit = least_squares(lambda point: errors(point - 1), start, diff_step=1e-4, ftol=1e-6)
    return unpacked(fit.x - 1)


def by_jax_sysid(plant: Plant, data: jaxsid.Data, python: str) -> tuple[float, Any]:
    script = PEER.format(source=inspect.getsource(plant.rates), name=plant.rates.__name__)
    signals = [part.tolist() for part in data.records[0]]
    given = json.dumps([*signals, plant.step, plant.guesses(0), plant.state, plant.noise])
    done = subprocess.run([python, "-c", script], input=given, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds, *fit = json.loads(done.stdout.splitlines()[-1])
    return seconds, fit


def compare(name: str, python: str | None) -> None:
    plant, rows, sizes, method = CASES[name]
    data = plant.record(0, rows)
    ours = warm_seconds(lambda: by_jaxsid(plant, data))
    found = {"jaxsid": (ours, by_jaxsid(plant, data))}
    found["SciPy"] = timed(lambda: by_scipy(plant, data, sizes, method))
    if python and method == "RK45":
        found["jax-sysid"] = by_jax_sysid(plant, data, python)
    for tool, (seconds, (p, first)) in found.items():
        u, y = data.records[0]
        loss = np.mean(((plant.run(p, first, data.time, u) - y) / plant.noise) ** 2)
        print(
            f"| {name} | {tool} | {seconds:.3g} | {seconds / ours:.0f} | {loss:.4f} |", flush=True
        )


if __name__ == "__main__":
    print("| Plant | Tool | Warm fit (s) | Times ours | Loss |\n|---|---|---|---|---|")
    for case in CASES:
        compare(case, sys.argv[1] if sys.argv[1:] else None)
    print("\n| 1,000 rows | Whole process, nothing cached (s) |\n|---|---|")
    cold = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    for label in ("HOUSE", "REACTOR"):
        command = [sys.executable, "-c", FIRST_CALL.format(label)]
        print(f"| {label.title()} | {process_seconds(command, cold):.1f} |", flush=True)
