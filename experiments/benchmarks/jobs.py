"""The jobs that `matrix` times, and the process that runs one of them.

A job takes a `Case`, prepares what it needs, and returns the call to time. It imports its own
library, so that no process pays for another's.
"""

import functools
import signal
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jaxsid
from experiments.benchmarks.fits import FITS

Call = Callable[[], Any]
# Lags, degree and terms.
ARX, POLYNOMIAL = (3, 1, 6), (2, 2, 8)
SHORT_ROWS, BASE_ROWS = 500, 50_000
TRAINING_STEPS = 1
NETWORKS = {"mlp": {"hidden": 4}, "rmlp": {"hidden": 4}, "state_space": {"order": 2, "hidden": 4}}
# A call on a long record that takes longer than this is not repeated.
_REPEATED_BELOW = 3.0


class Case:
    """A record of `rows` samples, which repeats beyond `BASE_ROWS`, and a folder to write in."""

    def __init__(self, folder: Path, rows: int) -> None:
        self.folder, self.rows = folder, rows
        self.u, self.y = (np.resize(signal, rows) for signal in np.load(folder / "record.npy"))

    @functools.cached_property
    def data(self) -> Any:
        return jaxsid.Data(u=self.u, y=self.y)

    @functools.cached_property
    def model(self) -> Any:
        return jaxsid.load(self.folder / "model.jaxsid")

    def short_fit(self, library: str) -> Any:
        return FITS[library](self.u[:SHORT_ROWS], self.y[:SHORT_ROWS], *POLYNOMIAL)


class Job(NamedTuple):
    """`calls` has jaxsid's job and each peer's. `sizes` overrides the numbers of rows."""

    calls: dict[str, Callable[[Case], Call]]
    sizes: tuple[int, ...] | None = None


def prepare(folder: Path) -> None:
    data = jaxsid.systems.example("narendra", BASE_ROWS)
    np.save(folder / "record.npy", [data.u, data.y])
    jaxsid.write_csv(folder / "record.csv", {"u": data.u, "y": data.y})
    model = FITS["jaxsid"](data.u[:SHORT_ROWS], data.y[:SHORT_ROWS], *POLYNOMIAL).model
    jaxsid.save(jaxsid.calibrate(model, data[SHORT_ROWS:2000]), folder / "model.jaxsid")


def ours(call: Callable[[Case], Any], sizes: tuple[int, ...] | None = None, **peers: Any) -> Job:
    return Job({"jaxsid": lambda case: lambda: call(case), **peers}, sizes)


def fitting(size: tuple[int, int, int]) -> Job:
    return Job({name: lambda c, f=fit: lambda: f(c.u, c.y, *size) for name, fit in FITS.items()})


def free_run(library: str) -> Callable[[Case], Call]:
    return lambda c: functools.partial(c.short_fit(library).run, c.u, c.y)


def stepping(steps: int) -> Job:
    def peer(c: Case) -> Call:
        model = c.short_fit("SysIdentPy").model
        return lambda: model.predict(X=c.u[:, None], y=c.y[:, None], steps_ahead=steps)

    return ours(lambda c: jaxsid.predict(c.model, c.data, steps), SysIdentPy=peer)


def online(c: Case) -> None:
    state = c.model.initial_state(c.u[:2], c.y[:2])
    for u, y in zip(c.u[2:], c.y[2:], strict=True):
        c.model.output(state, u)
        state = c.model.advance(state, u, y)


def network(c: Case, family: str) -> Any:
    lags = [jaxsid.Lags(2, 2)] if family == "mlp" else []
    start = getattr(jaxsid, family)(c.data, *lags, **NETWORKS[family])
    return jaxsid.train(start, c.data, iterations=TRAINING_STEPS)


def fastcan_training(c: Case) -> Call:
    model = c.short_fit("fastcan").model
    start = np.append(model.coef_, model.intercept_)
    return lambda: model.fit(c.u[:, None], c.y, coef_init=start, max_nfev=TRAINING_STEPS + 1)


def small_rbf(c: Case) -> Any:
    return jaxsid.fit_pareto_rbf(c.data, jaxsid.Lags(2, 2), generations=5, candidates=100)


def sysidentpy_residuals(c: Case) -> Call:
    from sysidentpy.residues import residues_correlation as tests

    model, u, y = c.short_fit("SysIdentPy").model, c.u[:, None], c.y[:, None]

    def call() -> None:
        predicted = model.predict(X=u, y=y, steps_ahead=1)
        tests.compute_residues_autocorrelation(y, predicted)
        tests.compute_cross_correlation(y, predicted, u)

    return call


def sysidentpy_files(c: Case) -> Call:
    from sysidentpy.utils.save_load import load_model, save_model

    model, place = c.short_fit("SysIdentPy").model, {"file_name": "m.syspy", "path": c.folder}
    return lambda: (save_model(model=model, **place), load_model(**place))


def files(c: Case) -> None:
    jaxsid.save(c.model, c.folder / "copy.jaxsid")
    jaxsid.load(c.folder / "copy.jaxsid")


def descriptions(c: Case) -> Call:
    arx = FITS["jaxsid"](c.u, c.y, *ARX).model
    linear = jaxsid.arx_polynomials, jaxsid.poles, jaxsid.static_gain, jaxsid.equation
    return lambda: ([describe(arx) for describe in linear], jaxsid.error_reduction(c.model))


def linearising(c: Case) -> None:
    jaxsid.linearise(c.model, u=0.1)
    jaxsid.static_curve(c.model)
    jaxsid.state_vector(c.model, c.model.initial_state(c.u[:2], c.y[:2]))


def exports(c: Case) -> None:
    jaxsid.export_c(c.model, c.folder / "model.c")
    jaxsid.export_casadi(c.model, c.folder / "model.casadi")
    jaxsid.to_casadi(c.model)
    jaxsid.to_control(c.model)


def signals(c: Case) -> None:
    systems, band = jaxsid.systems, (0.01, 0.2)
    systems.prbs(c.rows), systems.aprbs(c.rows)
    systems.multisine(c.rows, band), systems.chirp(c.rows, band)


def evolution(_: Case) -> Call:
    import jax

    def zdt1(key: Any, x: Any, args: Any) -> Any:
        g = 1 + 9 * x[1:].mean()
        return x[0], g * (1 - (x[0] / g) ** 0.5)

    evolve, key = jaxsid.evolve, jax.random.key(0)
    search, genomes = evolve.NSGA2(zdt1, bounds=(0, 1)), jax.random.uniform(key, (100, 30))
    return lambda: jax.block_until_ready(evolve.run(search, evolve.init(key, genomes), 100))


def pymoo_evolution(_: Case) -> Call:
    from pymoo.algorithms.moo.nsga2 import NSGA2
    from pymoo.optimize import minimize
    from pymoo.problems import get_problem

    return lambda: minimize(get_problem("zdt1"), NSGA2(100), ("n_gen", 101), seed=0)


def ranking(c: Case) -> Call:
    import jax

    points, rank = np.column_stack([c.u, c.y]), jax.jit(jaxsid.evolve.front_rank)
    return lambda: rank(points).block_until_ready()


def pymoo_ranking(c: Case) -> Call:
    from pymoo.util.nds.non_dominated_sorting import NonDominatedSorting

    return functools.partial(NonDominatedSorting().do, np.column_stack([c.u, c.y]))


_ONCE = (SHORT_ROWS,)
JOBS = {
    "Data, decimate, resample": ours(
        lambda c: jaxsid.resample(jaxsid.decimate(jaxsid.Data(u=c.u, y=c.y, sample_time=1), 2), 3)
    ),
    "read": ours(lambda c: jaxsid.read(c.folder / f"{c.rows}.csv")),
    "write_csv": ours(lambda c: jaxsid.write_csv(c.folder / "out.csv", {"y": c.y})),
    "systems: four test signals": ours(signals),
    "systems.example": ours(lambda c: jaxsid.systems.example("narendra", c.rows)),
    "fit_arx": fitting(ARX),
    "search_arx_orders": ours(lambda c: jaxsid.search_arx_orders(c.data)),
    "fit_polynomial": fitting(POLYNOMIAL),
    "Regressor": ours(lambda c: jaxsid.Regressor("arx").fit(c.u[:, None], c.y), _ONCE),
    "fit_pareto_rbf": ours(small_rbf),
    "train a polynomial": ours(
        lambda c: jaxsid.train(c.model, c.data, iterations=TRAINING_STEPS), fastcan=fastcan_training
    ),
    **{f"{family}, train": ours(functools.partial(network, family=family)) for family in NETWORKS},
    "identify, quick": ours(lambda c: jaxsid.identify(c.data, effort="quick")),
    "predict, free run": Job({library: free_run(library) for library in FITS}),
    "predict, 1 step": stepping(1),
    "predict, 5 steps": stepping(5),
    "simulate, score, compare": ours(
        lambda c: (
            jaxsid.simulate(c.model, c.u, "zeros"),
            jaxsid.score(c.model, c.data),
            jaxsid.compare([c.model], c.data),
        )
    ),
    "output and advance, each row": ours(online, _ONCE),
    "calibrate, both intervals": ours(
        lambda c: (
            jaxsid.predict_interval(jaxsid.calibrate(c.model, c.data), c.data),
            jaxsid.simulate_interval(c.model, c.u, "zeros"),
        )
    ),
    "residual_tests": ours(
        lambda c: jaxsid.residual_tests(c.model, c.data), SysIdentPy=sysidentpy_residuals
    ),
    "error_by_horizon, outside_training": ours(
        lambda c: (
            jaxsid.error_by_horizon(c.model, c.data),
            jaxsid.outside_training(c.model, c.data),
        )
    ),
    "write_report, which draws the plots": ours(
        lambda c: jaxsid.write_report(c.model, c.data, c.folder / "report.html")
    ),
    "equation, poles and the like": Job({"jaxsid": descriptions}, _ONCE),
    "linearise, static_curve, state_vector": ours(linearising, _ONCE),
    "save, load": ours(files, _ONCE, SysIdentPy=sysidentpy_files),
    "the four exports": ours(exports, _ONCE),
    "evolve.run, ZDT1": Job({"jaxsid": evolution, "pymoo": pymoo_evolution}, (100,)),
    "evolve.front_rank": Job({"jaxsid": ranking, "pymoo": pymoo_ranking}, (500, 5000)),
}


def _scored(fit: Callable[[Case], Any]) -> Job:
    return ours(lambda c: jaxsid.score(fit(c), c.data))


SCALE_JOBS = {
    "arx": _scored(lambda c: jaxsid.fit_arx(c.data, jaxsid.Lags(3, 3))),
    "polynomial": _scored(lambda c: jaxsid.fit_polynomial(c.data, jaxsid.Lags(2, 2), 3, 8)),
    "rbf": _scored(small_rbf),
    **{family: _scored(functools.partial(network, family=family)) for family in NETWORKS},
    "20,825 candidate terms": ours(
        lambda c: jaxsid.fit_polynomial(c.data, jaxsid.Lags(24, 24), 3, 20), (10_000,)
    ),
    "rank a population": Job({"jaxsid": ranking}, (32_768,)),
}


def run(folder: str, name: str, library: str, rows: str, limit: str) -> None:
    """Print the clock time of the first result and, if it is repeated, the seconds of a call."""
    warnings.simplefilter("ignore")
    call = (JOBS | SCALE_JOBS)[name].calls[library](Case(Path(folder), int(rows)))

    def seconds() -> float:
        signal.alarm(int(limit))
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    first = seconds()
    print(time.time(), flush=True)
    if name in JOBS and (first < _REPEATED_BELOW or int(rows) <= BASE_ROWS):
        times = [seconds()]
        while len(times) < 100 and sum(times) < 0.1:
            times.append(seconds())
        print(statistics.median(times))


if __name__ == "__main__":
    run(*sys.argv[1:]) if len(sys.argv) > 2 else prepare(Path(sys.argv[1]))
