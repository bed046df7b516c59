"""The paper's two-stage search, on every seed at once. All of its scripts share these results."""

import functools
from dataclasses import fields
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

import jaxsid
from jaxsid.fit import rbf

SEEDS, ROWS, TEST_RECORDS = 10, 50, 20
# Every lag structure starts after the same rows, so all are scored on the same samples.
WARMUP = 3
VARIANCES, GENERATIONS = (1.0, 2.0, 5.0), (5, 50)
OBJECTIVES = ("centres", "log MSE", "sum of |weights|")


class Case(NamedTuple):
    """One of the paper's systems, and the past outputs and inputs that its models see.

    Equation 7 has its noise in the recursion. Equation 9 has none, so there the sensor adds it.
    """

    system: Any
    na: int
    nb: int
    noise_in: Any = "observation"

    @property
    def lags(self) -> jaxsid.Lags:
        return jaxsid.Lags(self.na, self.nb)

    def training(self, seed: int) -> jaxsid.Data:
        return self._records(3 * seed, 1)

    def validation(self, seed: int) -> jaxsid.Data:
        return self._records(3 * seed + 1, 1)

    def test(self, seed: int) -> jaxsid.Data:
        return self._records(3 * seed + 2, TEST_RECORDS)

    def rows(self, data: jaxsid.Data) -> tuple[np.ndarray, np.ndarray]:
        """The regressors and targets of all records, pooled."""
        table, times = self.lags.regressors(1, 1), np.arange(WARMUP, WARMUP + ROWS)
        x = np.concatenate([table.gather(u, y, times) for u, y in data.records])
        return x, np.concatenate([y[times, 0] for _, y in data.records])

    def _records(self, key: int, count: int) -> jaxsid.Data:
        options: Any = {"records": count, "noise_in": self.noise_in, "key": key}
        return jaxsid.systems.kondo_records(self.system, WARMUP + ROWS, **options)


SYSTEM_7, SYSTEM_9, SYSTEM_9_DELAY_3 = Case(7, 3, 2, "recursion"), Case(9, 2, 2), Case(9, 3, 3)


class Setting(NamedTuple):
    """`variance` is σ². A `ridge`, even 0, puts least squares in place of UNDX.

    The paper has no `max_centres`. Few of its networks reach 31, and the limit saves time.
    """

    case: Case
    variance: float = 2.0
    generations: int = 5
    ridge: float | None = None
    max_centres: int | None = 31

    @property
    def search(self) -> rbf.Search:
        names = {field.name for field in fields(rbf.Search)}
        paper: dict[str, Any] = {name: rbf.KONDO[name] for name in names & set(rbf.KONDO)}
        paper |= {"generations": self.generations, "max_centres": self.max_centres}
        if self.ridge is not None:
            paper["solver"] = rbf.Ridge()
        return rbf.Search(**paper)


class Runs(NamedTuple):
    """For each seed: the last generation, and its 1/L ensemble's predictions of the test rows."""

    found: rbf.Population
    predicted: Float[np.ndarray, "seeds rows"]
    observed: Float[np.ndarray, "seeds rows"]

    @property
    def mse(self) -> Float[np.ndarray, " seeds"]:
        return ((self.predicted - self.observed) ** 2).mean(axis=1)


@functools.cache
def runs(setting: Setting) -> Runs:
    return search_all(setting)


def search_all(setting: Setting) -> Runs:
    case = setting.case
    x, y = _stacked(case, [case.training(seed) for seed in range(SEEDS)])
    fresh, observed = _stacked(case, [case.test(seed) for seed in range(SEEDS)])
    width, ridge = np.array(setting.variance**0.5), np.array(setting.ridge or 0.0)
    # UNDX solves no equations, so float32 is enough for it.
    with jax.enable_x64(setting.ridge is not None):
        found, predicted = _search(setting.search, width, ridge, np.arange(SEEDS), x, y, fresh)
    return Runs(jax.tree.map(np.asarray, found), np.asarray(predicted), observed)


def pareto_set(setting: Setting, seed: int) -> jaxsid.ParetoSet:
    """One seed's front as models. Its `best` is the member of least training error."""
    case = setting.case
    found = jax.tree.map(lambda leaf: leaf[seed], runs(setting).found)
    x, y = case.rows(case.training(seed))
    problem = rbf.make_problem(x, y, x, setting.variance**0.5, linear=False)
    kept = np.flatnonzero(found.front)
    kept = kept[np.argsort(found.objectives[kept, 0], kind="stable")]
    models = (jaxsid.Model(found.cell(problem, index), case.lags) for index in kept)
    members = tuple(model.with_info(warmup=WARMUP) for model in models)
    objectives = dict(zip(OBJECTIVES, found.objectives[kept].T, strict=True))
    errors = np.exp(objectives["log MSE"] / 2) / y.std()
    return jaxsid.ParetoSet(members, objectives, errors, int(errors.argmin()), horizon=1)


def one_step_mse(model: Any, data: jaxsid.Data) -> float:
    return float(jaxsid.score(model, data, horizon=1, warmup=WARMUP).mse[0])


def _stacked(case: Case, records: list[jaxsid.Data]) -> tuple[np.ndarray, np.ndarray]:
    x, y = map(np.stack, zip(*map(case.rows, records), strict=True))
    # Columns of zeros change no distance, and let all cases share one compiled search.
    return np.pad(x, [(0, 0), (0, 0), (0, 2 * WARMUP - x.shape[2])]), y


@eqx.filter_jit
def _search(search: rbf.Search, width: Any, ridge: Any, *per_seed: Any) -> Any:
    def one(seed: Array, x: Array, y: Array, fresh: Array) -> tuple[rbf.Population, Array]:
        problem = rbf.make_problem(x, y, x, width, ridge=ridge, linear=False)
        found = rbf.search_centres(jax.random.key(seed), problem, search)

        def predictions(cell: Any) -> Array:
            return jax.vmap(cell.output, (None, 0))(jnp.zeros(0), fresh)[:, 0]

        members = jax.vmap(predictions)(found.cells(problem))
        return found, members.mean(axis=0, where=found.front[:, None])

    return jax.vmap(one)(*per_seed)
