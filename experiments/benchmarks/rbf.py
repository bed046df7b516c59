"""The search for centres beside pymoo's NSGA-II; with a data folder, default fits' test errors.

Both sides get the same problem, operators, first-population rule and number of evaluations, and
neither starts from greedy selection. Our time includes building the Gram matrix; pymoo's does not.
pymoo runs with one BLAS thread or with all, whichever is faster for it.
"""

# pymoo and LAPACK's wrappers have no type annotations, and the inferred ones are wrong.
# pyright: reportArgumentType=false, reportAttributeAccessIssue=false

import functools
import itertools
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.core.problem import Problem
from pymoo.core.repair import Repair
from pymoo.indicators.hv import HV
from pymoo.operators.crossover.ux import UniformCrossover
from pymoo.operators.mutation.bitflip import BitflipMutation
from pymoo.optimize import minimize
from scipy.linalg.lapack import dposv
from threadpoolctl import threadpool_limits

import jaxsid
from experiments.benchmarks import harness
from jaxsid.core.tables import Table
from jaxsid.fit import rbf

ROWS, CANDIDATES, MAX_CENTRES, POPULATION, GENERATIONS = 1000, 500, 48, 200, 50
WIDTH, RIDGE, CROSSOVER_RATE, SEEDS = 1.0, 0.01, 0.9, 5
TRIAL_GENERATIONS = 8
REFERENCE = np.array([MAX_CENTRES + 1, 0.0, 50.0])

Solver = Callable[[np.ndarray], tuple[np.ndarray, float]]


def regression() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Regressors, targets and candidate centres from system (7) of Kondo et al."""
    generator = np.random.default_rng(0)
    u, y = generator.uniform(-1, 1, ROWS + 3), generator.normal(0, 0.1, ROWS + 3)
    for t in range(3, len(y)):
        a, b, c = y[t - 1], y[t - 2], y[t - 3]
        y[t] += (a * b * c * u[t - 2] * (c - 1) + u[t - 1]) / (1 + b**2 + c**2)
    x = np.column_stack([y[2:-1], y[1:-2], y[:-3], u[2:-1], u[1:-2]])
    return x, y[3:], x[generator.permutation(ROWS)[:CANDIDATES]]


def ours(x: np.ndarray, y: np.ndarray, centres: np.ndarray, seed: int) -> np.ndarray:
    problem = rbf.make_problem(x, y, centres, WIDTH, ridge=RIDGE, linear=False)
    search = rbf.Search(
        POPULATION, GENERATIONS, MAX_CENTRES, crossover_rate=CROSSOVER_RATE, greedy=False
    )
    return rbf.search_centres(seed, problem, search).objectives


def numpy_solvers(x: np.ndarray, y: np.ndarray, centres: np.ndarray) -> dict[str, Solver]:
    """Two ways from the columns used, the bias first, to their ridge weights and MSE."""
    distances = ((x[:, None] - centres[None]) ** 2).sum(axis=2)
    design = np.asfortranarray(
        np.column_stack([np.ones(len(x)), np.exp(-distances / 2 / WIDTH**2)])
    )
    gram, correlations, energy = design.T @ design, design.T @ y, y @ y
    gram[1:, 1:] += RIDGE * np.eye(len(centres))

    def by_lstsq(columns: np.ndarray) -> tuple[np.ndarray, float]:
        own = design[:, columns]
        system = np.vstack([own, np.sqrt(RIDGE) * np.eye(len(columns))[1:]])
        weights = np.linalg.lstsq(system, np.pad(y, (0, len(columns) - 1)))[0]
        return weights, float(np.mean((own @ weights - y) ** 2))

    def by_gram(columns: np.ndarray) -> tuple[np.ndarray, float]:
        own = correlations[columns]
        weights = dposv(gram[columns[:, None], columns], own)[1]
        return weights, (energy - weights @ own - RIDGE * weights[1:] @ weights[1:]) / len(y)

    return {"pymoo, lstsq": by_lstsq, "pymoo, Gram matrix": by_gram}


class Networks(Problem):
    def __init__(self, solver: Solver) -> None:
        super().__init__(n_var=CANDIDATES, n_obj=3, xl=0, xu=1, vtype=bool)
        self.solver = solver

    def _evaluate(self, x: np.ndarray, out: dict, *args: object, **kwargs: object) -> None:
        solved = [self.solver(np.flatnonzero(row)) for row in np.insert(x, 0, True, axis=1)]
        out["F"] = np.array([(len(w) - 1, np.log(mse), np.abs(w).sum()) for w, mse in solved])


class DropAtRandom(Repair):
    def __init__(self, generator: np.random.Generator) -> None:
        super().__init__()
        self.generator = generator

    def _do(self, problem: Problem, X: np.ndarray, **kwargs: object) -> np.ndarray:
        for row in np.flatnonzero(X.sum(axis=1) > MAX_CENTRES):
            X[row, self.generator.permutation(np.flatnonzero(X[row]))[MAX_CENTRES:]] = False
        return X


def theirs(solver: Solver, seed: int, generations: int = GENERATIONS) -> np.ndarray:
    generator = np.random.default_rng(seed)
    shares = np.linspace(1, MAX_CENTRES, POPULATION)[:, None] / CANDIDATES
    algorithm = NSGA2(
        pop_size=POPULATION,
        sampling=generator.random((POPULATION, CANDIDATES)) < shares,
        crossover=UniformCrossover(prob=CROSSOVER_RATE),
        mutation=BitflipMutation(prob=1.0, prob_var=1 / CANDIDATES),
        repair=DropAtRandom(generator),
    )
    # pymoo counts the first population as a generation.
    result: Any = minimize(Networks(solver), algorithm, ("n_gen", generations + 1), seed=seed)
    return result.pop.get("F")


def quickest_threads(solver: Solver) -> int:
    """Whether pymoo is faster with one BLAS thread or with all, from short runs of each."""

    def seconds(threads: int) -> float:
        with threadpool_limits(threads, "blas"):
            return harness.timed(lambda: theirs(solver, SEEDS, TRIAL_GENERATIONS))[0]

    return min([1, os.cpu_count() or 1] * 2, key=seconds)


def against_pymoo() -> Table:
    task = regression()
    jobs = {"jaxsid": (None, functools.partial(ours, *task))}
    cold = harness.timed(lambda: ours(*task, SEEDS))[0]
    for name, solver in numpy_solvers(*task).items():
        jobs[name] = quickest_threads(solver), functools.partial(theirs, solver)
    # The contenders take turns, so that a busy moment does not fall on one of them alone.
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in jobs}
    for seed, (name, (threads, job)) in itertools.product(range(SEEDS), jobs.items()):
        with threadpool_limits(threads, "blas"):
            seconds, objectives = harness.timed(functools.partial(job, seed))
        runs[name].append((seconds, float(HV(ref_point=REFERENCE).do(objectives))))
    medians = {name: np.median(own, axis=0).tolist() for name, own in runs.items()}
    rows = [
        (name, jobs[name][0] or "default", warm, warm / medians["jaxsid"][0], volume)
        for name, (warm, volume) in medians.items()
    ]
    caption = (
        f"{ROWS} rows, {CANDIDATES} candidates, at most {MAX_CENTRES} centres, population "
        f"{POPULATION}, {GENERATIONS} generations; medians of {SEEDS} seeds"
    )
    headings = "search", "BLAS threads", "warm s", "times ours", "hypervolume"
    return Table(headings, rows, caption, [f"jaxsid's first call, with compilation: {cold:.2f} s"])


def default_fits(folder: str) -> Table:
    rows = []
    for name, entry in harness.data_sets(folder).items():
        train = entry.train()
        seconds, front = harness.timed(
            lambda train=train, entry=entry: jaxsid.fit_pareto_rbf(train, warmup=entry.window)
        )
        errors = entry.test_errors(front)
        rows += [(name, *item, seconds, front.best.structure) for item in errors.items()]
    return Table(("set", "record", "free-run RMSE", "fit s", "best"), rows, "Default settings")


if __name__ == "__main__":
    print(against_pymoo())
    if len(sys.argv) > 1:
        print(default_fits(sys.argv[1]))
