"""Use every feature as on a TPU, and lower each program that it compiles for TPU and CUDA.

Prints the names of the programs that were lowered, and of those that the tour never reached.
"""

import functools
import importlib
import json
import pkgutil
import tempfile

import equinox  # noqa: F401  (loaded first, so that its own programs go unwatched)
import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state

DEFINED, LOWERED, TRACED, TOP_LEVEL = set(), set(), set(), get_opaque_trace_state()
plain_jit = jax.jit


class Program:
    """Stands in for `jax.jit`."""

    def __init__(self, function, **options):
        self.name, self.fresh = f"{function.__module__}.{function.__name__}", False

        @functools.wraps(function)
        def noted(*args, **kwargs):
            self.fresh = True
            TRACED.add(self.name)
            return function(*args, **kwargs)

        self.compiled = plain_jit(noted, **options)
        DEFINED.add(self.name)

    def __call__(self, *args, **kwargs):
        self.fresh = False
        results = self.compiled(*args, **kwargs)
        if self.fresh and get_opaque_trace_state() == TOP_LEVEL:
            exported = jax.export.export(self.compiled, platforms=["tpu", "cuda"])(*args, **kwargs)
            for unwanted in ("f64>", "callback", "xla_cpu"):
                assert unwanted not in exported.mlir_module(), f"{self.name} has {unwanted}"
            LOWERED.add(self.name)
        return results

    def __getattr__(self, name):
        return getattr(self.compiled, name)


def watched_jit(function, **options):
    ours = getattr(function, "__module__", "").startswith(("jaxsid", "equinox._jit"))
    return (Program if ours else plain_jit)(function, **options)


def tour():
    import optax

    import jaxsid
    from jaxsid import evolve

    data, lags = jaxsid.systems.example("duffing", 200), jaxsid.Lags(na=2, nb=1)
    long = jaxsid.systems.example("duffing", 30_000)
    jaxsid.search_arx_orders(data)
    jaxsid.fit_polynomial(long, jaxsid.Lags(na=3, nb=3), 3, 5)
    polynomial = jaxsid.fit_polynomial(data, lags, 2, 4, noise_lags=1)
    gapped = jaxsid.Data(u=data.u, y=np.where(np.arange(200) == 1, np.nan, data.y))
    small = {"population": 8, "generations": 2, "max_centres": 3}
    rbf = jaxsid.fit_pareto_rbf(data, lags, validation=gapped, **small)
    jaxsid.identify(data, effort="quick", families=["rbf"])
    for start in (jaxsid.rmlp(data, hidden=2), jaxsid.state_space(data, order=2, hidden=2)):
        model = jaxsid.train(start, data, iterations=2)
    jaxsid.train(jaxsid.mlp(data, lags, 2), data, 3, iterations=2, optimiser=optax.adam(0.01))
    jaxsid.train([jaxsid.mlp(data, lags, 2, key) for key in range(2)], data, iterations=2)
    jaxsid.predict(rbf, data, 1)
    jaxsid.predict_interval(jaxsid.calibrate(polynomial, data), data)
    state = model.initial_state(data.u[:20], data.y[:20])
    model.output(model.advance(state, 0.0), 0.0)
    online = jaxsid.Filter(polynomial, adapt=True)
    online.step(online.init(data), 0.0, 0.0)
    jaxsid.linearise(polynomial, u=0.1)
    jaxsid.tune_pid(polynomial, u=0.1).setpoint_response(samples=5)

    start = jaxsid.ode(
        jaxsid.Data(u=data.u[:64], y=data.y[:64], sample_time=0.1),
        lambda x, u, p: jax.numpy.array([x[1], u[0] - p["k"] * x[0] ** 3 - x[1]]),
        state=[0.0, 0.0],
        parameters={"k": 1.0},
    )
    start.cell.exported()
    with tempfile.TemporaryDirectory() as folder:
        jaxsid.save(start, f"{folder}/start.jaxsid")

    points = np.random.default_rng(0).random((600, 2), np.float32)
    for ranking in (evolve.front_rank, evolve.fonseca_rank, evolve.pareto_mask):
        ranking(points)
    evolve.domination_matrix(points)
    evolve.crowding_distance(points)
    evolve.mgg(lambda x, _: (x**2).sum(), jax.random.key(0), points[:8], 2)
    evolve.hypervolume(points, np.ones(2, np.float32))
    evolve.igd(points, points), evolve.igd_plus(points, points)
    jaxsid.gaussian_basis(points, points[:2], np.ones(2))


if __name__ == "__main__":
    # What runs here only leads on to the next program, so it need not be quick.
    jax.config.update("jax_disable_most_optimizations", True)
    jax.jit, jax.default_backend = watched_jit, lambda: "tpu"
    package = importlib.import_module("jaxsid")
    for found in pkgutil.walk_packages(package.__path__, "jaxsid."):
        if found.name.split(".")[1] not in ("io", "cli", "plot", "report", "__main__"):
            importlib.import_module(found.name)
    tour()
    print(json.dumps({"lowered": sorted(LOWERED), "unreached": sorted(DEFINED - TRACED)}))
