"""How near `evolve` and pymoo come to the true fronts of the ZDT and DTLZ problems.

Both get the same algorithm with its default operators, the same population and as many
evaluations. pymoo's runs take about ten minutes, so a folder may be named to keep them in.
"""

# pymoo has no type annotations, and the inferred ones are wrong.
# pyright: reportArgumentType=false, reportAttributeAccessIssue=false, reportOptionalMemberAccess=false
# pyright: reportReturnType=false

import functools
import itertools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.algorithms.moo.nsga3 import NSGA3
from pymoo.indicators.igd import IGD
from pymoo.optimize import minimize
from pymoo.problems import get_problem
from pymoo.util.ref_dirs import get_reference_directions
from scipy.stats import mannwhitneyu

from experiments.benchmarks.harness import markdown
from jaxsid import evolve
from jaxsid.core.tables import Table

SEEDS, GENERATIONS, ZDT_POPULATION = 11, 200, 100
# For 91, 126 and 120 directions.
PARTITIONS = {3: 12, 5: 5, 8: 3}


def zdt(number: int, x: jax.Array) -> jax.Array:
    rest, first = x[1:], x[0]
    g = 1 + 9 * rest.mean()
    if number == 4:
        g = 1 + (10 + rest**2 - 10 * jnp.cos(4 * np.pi * rest)).sum()
    if number == 6:
        first, g = (
            1 - jnp.exp(-4 * first) * jnp.sin(6 * np.pi * first) ** 6,
            1 + 9 * rest.mean() ** 0.25,
        )
    ratio = first / g
    h = 1 - (ratio**2 if number in (2, 6) else jnp.sqrt(ratio))
    return jnp.stack([first, g * (h - float(number == 3) * ratio * jnp.sin(10 * np.pi * first))])


def dtlz(number: int, objectives: int, x: jax.Array) -> jax.Array:
    place, off = x[: objectives - 1], x[objectives - 1 :] - 0.5
    g = (off**2).sum()
    if number in (1, 3):
        g = 100 * (1 + off**2 - jnp.cos(20 * np.pi * off)).sum()
    angles = np.pi / 2 * (place**100 if number == 4 else place)
    along, across = (place, 1 - place) if number == 1 else (jnp.cos(angles), jnp.sin(angles))
    shape = jnp.pad(jnp.cumprod(along), (1, 0), constant_values=1)
    shape *= jnp.pad(across, (0, 1), constant_values=1)
    return (0.5 if number == 1 else 1) * (1 + g) * shape[::-1]


class Case(NamedTuple):
    family: str
    number: int
    objectives: int
    algorithm: str

    @property
    def name(self) -> str:
        return f"{self.family}{self.number}"

    @property
    @functools.cache  # noqa: B019  (there are few cases)
    def problem(self) -> Any:
        if self.family == "zdt":
            return get_problem(self.name)
        genes = self.objectives + (4 if self.number == 1 else 9)
        return get_problem(self.name, n_var=genes, n_obj=self.objectives)

    @property
    @functools.cache  # noqa: B019
    def directions(self) -> np.ndarray:
        count = self.objectives
        return get_reference_directions("das-dennis", count, n_partitions=PARTITIONS[count])

    @property
    def population(self) -> int:
        return ZDT_POPULATION if self.family == "zdt" else len(self.directions)

    def theirs(self, seed: int) -> np.ndarray:
        algorithm = NSGA2(self.population) if self.algorithm == "II" else NSGA3(self.directions)
        # pymoo counts the first population as a generation.
        return minimize(self.problem, algorithm, ("n_gen", GENERATIONS + 1), seed=seed).pop.get("F")

    def evaluate(self, key: Any, x: jax.Array, args: Any) -> jax.Array:
        return (
            zdt(self.number, x) if self.family == "zdt" else dtlz(self.number, self.objectives, x)
        )

    def ours(self, seed: int, alone: bool = False) -> np.ndarray:
        """Unless `alone`, the program holds the whole family, so that it is compiled only once."""
        evaluate = self.evaluate if alone else _problems(self.family, self.objectives)
        lower, upper = self.problem.bounds()
        search = evolve.NSGA2(evaluate, (lower, upper))
        if self.algorithm == "III":
            search = evolve.NSGA3(evaluate, (lower, upper), directions=self.directions)
        first = np.random.default_rng(seed).uniform(lower, upper, (self.population, len(lower)))
        start = evolve.init(jax.random.key(seed), first)
        state, _ = evolve.run(search, start, GENERATIONS, np.int32(self.number))
        return np.asarray(state.objectives, float)

    def distances(self, populations: Any) -> list[float]:
        on_rays = () if self.family == "zdt" else (self.directions,)
        return [*map(IGD(self.problem.pareto_front(*on_rays)), populations)]


@functools.cache
def _problems(family: str, objectives: int) -> Callable:
    """An `evaluate` whose `args` is the problem's number, so that problems share programs."""
    if family == "zdt":
        problems = [functools.partial(zdt, number) for number in range(1, 7)]
    else:
        problems = [functools.partial(dtlz, number, objectives) for number in range(1, 5)]
    return lambda key, x, number: jax.lax.switch(number - 1, problems, x)


CASES = [Case("zdt", number, 2, "II") for number in (1, 2, 3, 4, 6)] + [
    Case("dtlz", number, objectives, algorithm)
    for algorithm, objectives, number in itertools.product(("III", "II"), PARTITIONS, range(1, 5))
]


def their_populations(case: Case, folder: Path | None) -> np.ndarray:
    path = folder and folder / f"{'-'.join(map(str, case))}.npy"
    if path and path.exists():
        return np.load(path)
    populations = np.array([case.theirs(seed) for seed in range(SEEDS)])
    if path:
        np.save(path, populations)
    return populations


def row(case: Case, folder: Path | None) -> tuple[Any, ...]:
    """A `*` marks a difference from pymoo at the 5% level, by the Mann-Whitney test."""
    theirs, cells = case.distances(their_populations(case, folder)), []
    for wide in (False, True):
        with jax.enable_x64(wide):
            ours = case.distances(map(case.ours, range(SEEDS)))
        cells.append(f"{np.median(ours):.3g}{'*' * bool(mannwhitneyu(ours, theirs).pvalue < 0.05)}")
    names = case.name.upper(), case.objectives, f"NSGA-{case.algorithm}"
    return *names, f"{np.median(theirs):.3g}", *cells


if __name__ == "__main__":
    rows = [row(case, Path(sys.argv[1]) if sys.argv[1:] else None) for case in CASES]
    headings = "Problem", "Objectives", "Algorithm", "pymoo", "float32", "float64"
    print(
        markdown(Table(headings, rows, f"Median IGD of {SEEDS} seeds, {GENERATIONS} generations"))
    )
