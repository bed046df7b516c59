"""`fit_pareto_rbf` and `evolve.run` beside pymoo; with a data folder, the command's test errors.

pymoo gets the regression, width and ridge that the whole call chose, and the same operators,
first-population rule and number of evaluations. It keeps its own crowding distance. Its time is
that of its search alone, with one BLAS thread or with all, whichever is faster for it.
"""

# pymoo and LAPACK's wrappers have no type annotations, and the inferred ones are wrong.
# pyright: reportArgumentType=false, reportAttributeAccessIssue=false

import collections
import functools
import sys
from collections.abc import Callable
from dataclasses import replace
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
from experiments.benchmarks import fronts, harness
from jaxsid.core.precision import host_generator
from jaxsid.core.tables import Table
from jaxsid.fit import rbf
from jaxsid.fit.rbf.rows import Rows
from jaxsid.fit.rbf.solvers import ridge_cells
from jaxsid.fit.scope import scope_of
from jaxsid.search.folds import make_folds
from jaxsid.search.stacks import overall_each, stack_errors

ROWS, CANDIDATES, MAX_CENTRES, POPULATION, GENERATIONS = 1000, 500, 48, 200, 50
CROSSOVER_RATE, SEEDS, TRIAL_GENERATIONS = 0.9, 3, 4
LAGS = jaxsid.Lags(3, 2)
RUNS = [
    fronts.Case("zdt", 1, 2, "II"),
    fronts.Case("dtlz", 2, 5, "II"),
    fronts.Case("dtlz", 2, 5, "III"),
]

Solver = Callable[[np.ndarray], tuple[np.ndarray, float]]


class Task:
    """One whole call on system (7) of Kondo et al., and the problem that it came to search."""

    def __init__(self, seed: int) -> None:
        data = jaxsid.systems.kondo_records(7, ROWS, noise=0.1, key=seed)
        self.seconds, self.front = harness.timed(
            lambda: jaxsid.fit_pareto_rbf(data, LAGS, key=seed)
        )
        self.frame: Any = self.front[-1]
        self.scope = replace(
            scope_of(data, LAGS, "free", None, None, rails=False), warmup=self.frame.reach
        )
        (self.fold,) = make_folds(self.scope, 0.25)
        self.rows = Rows.of(self.fold.train, self.frame.regressors, self.frame.scaling, ROWS)
        self.centres = self.rows.candidates(CANDIDATES, host_generator(seed))
        self.ridge, self.widths = self.frame.info.details["ridge"], self.frame.cell.widths[:1]
        self.linear = self.frame.cell.linear is not None

    def problem(self) -> rbf.Problem:
        return rbf.make_problem(
            *self.rows, self.centres, self.widths, ridge=self.ridge, linear=self.linear
        )

    def solvers(self) -> dict[str, Solver]:
        """Two ways from a mask to its ridge weights, the bias first, and their MSE."""
        x, y = self.rows.x, self.rows.y[:, 0]
        affine = 1 + x.shape[1] * self.linear
        gaussians = jaxsid.gaussian_basis(x, self.centres, self.widths)
        design = np.asfortranarray(
            np.column_stack([np.ones(len(x)), x[:, : affine - 1], gaussians])
        )
        gram, correlations, energy = design.T @ design, design.T @ y, y @ y
        gram[affine:, affine:] += self.ridge * np.eye(CANDIDATES)

        def by_lstsq(mask: np.ndarray) -> tuple[np.ndarray, float]:
            own = design[:, np.r_[[True] * affine, mask]]
            system = np.vstack([own, np.sqrt(self.ridge) * np.eye(own.shape[1])[affine:]])
            weights = np.linalg.lstsq(system, np.pad(y, (0, mask.sum())))[0]
            return np.delete(weights, slice(1, affine)), float(np.mean((own @ weights - y) ** 2))

        def by_gram(mask: np.ndarray) -> tuple[np.ndarray, float]:
            columns = np.flatnonzero(np.r_[[True] * affine, mask])
            own = correlations[columns]
            weights = dposv(gram[columns[:, None], columns], own)[1]
            left = energy - weights @ own - self.ridge * weights[affine:] @ weights[affine:]
            return np.delete(weights, slice(1, affine)), left / len(y)

        return {"pymoo, lstsq": by_lstsq, "pymoo, Gram matrix": by_gram}

    def volume(self, objectives: np.ndarray) -> float:
        """The hypervolume, up to a little past the worst values on the whole call's front."""
        own = np.column_stack([*self.front.objectives.values()])
        unit = (objectives - own.min(axis=0)) / np.ptp(own, axis=0)
        return float(HV(ref_point=np.full(3, 1.1)).do(unit))

    def held_out_error(self, masks: np.ndarray) -> float:
        cells = ridge_cells(self.problem(), masks, MAX_CENTRES)
        return overall_each(stack_errors(self.frame, cells, self.fold.judged, self.scope)).min()


class Networks(Problem):
    def __init__(self, solver: Solver) -> None:
        super().__init__(n_var=CANDIDATES, n_obj=3, xl=0, xu=1, vtype=bool)
        self.solver = solver

    def _evaluate(self, x: np.ndarray, out: dict, *args: object, **kwargs: object) -> None:
        solved = [self.solver(row) for row in x]
        out["F"] = np.array([(len(w) - 1, np.log(mse), np.abs(w).sum()) for w, mse in solved])


class DropAtRandom(Repair):
    def __init__(self, generator: np.random.Generator) -> None:
        super().__init__()
        self.generator = generator

    def _do(self, problem: Problem, X: np.ndarray, **kwargs: object) -> np.ndarray:
        for row in np.flatnonzero(X.sum(axis=1) > MAX_CENTRES):
            X[row, self.generator.permutation(np.flatnonzero(X[row]))[MAX_CENTRES:]] = False
        return X


def theirs(solver: Solver, seed: int, generations: int = GENERATIONS) -> Any:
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
    return result.pop.get("F", "X")


def quickest_threads(solver: Solver) -> int | None:
    """Whether pymoo is faster with one BLAS thread or with all, from short runs of each."""

    def seconds(threads: int | None) -> float:
        with threadpool_limits(threads, "blas"):
            return harness.timed(lambda: theirs(solver, SEEDS, TRIAL_GENERATIONS))[0]

    return min([1, None] * 2, key=seconds)


def against_pymoo() -> Table:
    cold, runs = Task(SEEDS), collections.defaultdict(list)
    threads = {name: quickest_threads(solver) for name, solver in cold.solvers().items()}
    search = rbf.Search(POPULATION, GENERATIONS, MAX_CENTRES, crossover_rate=CROSSOVER_RATE)
    # The contenders take turns, so that a busy moment does not fall on one of them alone.
    for seed in range(SEEDS):
        task = min((Task(seed) for _ in range(2)), key=lambda each: each.seconds)
        objectives = np.column_stack([*task.front.objectives.values()])
        runs["fit_pareto_rbf"].append(
            (task.seconds, task.volume(objectives), task.front.errors.min())
        )
        seconds, found = harness.timed(
            lambda t=task, s=seed: rbf.search_centres(s, t.problem(), search)
        )
        results = {"its search alone": (seconds, (found.objectives, found.masks))}
        for name, solver in task.solvers().items():
            with threadpool_limits(threads[name], "blas"):
                results[name] = harness.timed(functools.partial(theirs, solver, seed))
        for name, (seconds, (objectives, masks)) in results.items():
            runs[name].append((seconds, task.volume(objectives), task.held_out_error(masks)))
    medians = {name: np.median(own, axis=0).tolist() for name, own in runs.items()}
    rows = [
        (name, own[0], own[0] / medians["fit_pareto_rbf"][0], *own[1:])
        for name, own in medians.items()
    ]
    caption = (
        f"{ROWS} rows, {CANDIDATES} candidates, at most {MAX_CENTRES} centres, population "
        f"{POPULATION}, {GENERATIONS} generations; medians of {SEEDS} seeds"
    )
    headings = "call", "warm s", "times the whole call", "hypervolume", "least held-out error"
    return Table(headings, rows, caption, [f"The first whole call: {cold.seconds:.2f} s"])


def plain_runs() -> Table:
    rows = []
    for case in RUNS:
        first = harness.timed(functools.partial(case.ours, 0, alone=True))[0]
        warm = harness.warm_seconds(functools.partial(case.ours, 1, alone=True))
        peer = harness.warm_seconds(functools.partial(case.theirs, 1), repeats=1)
        name = f"{case.name.upper()}, {case.objectives} objectives, NSGA-{case.algorithm}"
        rows.append((name, first, warm, peer, peer / warm))
    headings = "evolve.run", "first s", "warm s", "pymoo's warm s", "ratio"
    return Table(headings, rows, f"{fronts.GENERATIONS} generations, in float32")


def default_fits(folder: str) -> Table:
    rows = []
    for name, entry in harness.data_sets(folder).items():
        train = entry.train()
        seconds, front = harness.timed(
            lambda train=train, entry=entry: jaxsid.fit_pareto_rbf(
                train, warmup=entry.window, refine=True
            )
        )
        errors = entry.test_errors(front)
        rows += [(name, *item, seconds, front.best.structure) for item in errors.items()]
    return Table(
        ("set", "record", "free-run RMSE", "fit s", "best"), rows, "As by jaxsid fit --family rbf"
    )


if __name__ == "__main__":
    print(harness.markdown(against_pymoo()), harness.markdown(plain_runs()), sep="\n\n")
    if len(sys.argv) > 1:
        print(default_fits(sys.argv[1]))
