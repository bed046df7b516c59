"""Whether evolving a polynomial's terms, or an RBF network's lags, beats choosing them greedily."""

import itertools
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxsid
from experiments.benchmarks.harness import geometric_mean, markdown
from jaxsid import evolve
from jaxsid.cells.rbf import RBF
from jaxsid.core.tables import Table
from jaxsid.fit import rbf
from jaxsid.fit.rbf.greedy import cell_at
from jaxsid.fit.rbf.problem import reduced, slots_of
from jaxsid.fit.rbf.rows import Rows
from jaxsid.solvers.control import unbatched

PLANTS = "narendra", "dead-zone", "friction", "wiener-hammerstein", "tanks", "duffing"
LAGS, TERMS, WIDE_LAGS, CENTRES, CANDIDATES, WARMUP = (
    jaxsid.Lags(4, 4),
    10,
    jaxsid.Lags(6, 6),
    16,
    192,
    20,
)


def _size_and_error(cell: RBF, mse: Any, args: Any) -> Any:
    return jnp.stack([cell.active.sum().astype(mse.dtype), jnp.log(mse[0])])


def greedy_terms(data: jaxsid.Data, fresh: jaxsid.Data) -> float:
    model = jaxsid.fit_polynomial(data, LAGS, terms=TERMS + 1, centre=True)
    return float(jaxsid.score(model, fresh, horizon=1).rmse[0])


def evolved_terms(data: jaxsid.Data, fresh: jaxsid.Data) -> float:
    """The search over centres, on the Gram matrix of monomials in the place of Gaussians."""
    scaling = jaxsid.Scaling.of(data)

    def columns(records: jaxsid.Data) -> np.ndarray:
        x, y = Rows.of(records, LAGS.regressors(1, 1), scaling, len(records))
        factors = (itertools.combinations_with_replacement(x.T, degree) for degree in (1, 2, 3))
        return np.column_stack([*(np.prod(each, axis=0) for each in itertools.chain(*factors)), y])

    table = columns(data)
    blank, means = np.ones((table.shape[1] - 1, 1)), table.mean(axis=0)
    problem = reduced(
        blank, blank, np.cov(table.T, bias=True), means, 0 * means[None], float(len(table)), 0.0
    )
    found = rbf.search_centres(0, problem, rbf.Search(100, 100, TERMS, objectives=_size_and_error))
    best, table = found.objectives[:, 1].argmin(), columns(fresh)
    own = table[:, :-1][:, found.masks[best]]
    errors = own @ found.weights[best, 0, : own.shape[1]] + found.bias[best] - table[:, -1]
    return float(np.sqrt(np.mean(errors**2)) * scaling.y_scale[0])


def greedy_lags(data: jaxsid.Data, fresh: jaxsid.Data) -> float:
    front = jaxsid.fit_pareto_rbf(
        data, generations=0, population=2, max_centres=CENTRES, warmup=WARMUP
    )
    return float(jaxsid.score(front, fresh, warmup=WARMUP).rmse[0])


def _network(key: Any, genome: Any, args: Any) -> evolve.Evaluation:
    (seen, chosen), (x, y, candidates) = genome, args
    rows, active = slots_of(chosen, CENTRES)
    widths = jnp.where(seen, jnp.sqrt(seen.sum().astype(x.dtype)), jnp.inf)
    gaussians = jnp.where(active[None], jaxsid.gaussian_basis(x, candidates[rows], widths[None]), 0)
    design = jnp.hstack([gaussians, jnp.where(seen[None], x, 0), jnp.ones_like(y)])
    normal = design.T @ design + 1e-3 * jnp.eye(design.shape[1])
    # One at a time, since batched LAPACK calls can deadlock on a CPU.
    weights = unbatched(jnp.linalg.solve)(normal, design.T @ y).T
    parts = weights[:, :CENTRES], weights[:, -1], weights[:, CENTRES:-1], active
    error = jnp.log(jnp.mean((design @ weights.T - y) ** 2))
    return evolve.Evaluation(
        (active.sum() + seen.sum(), error), info=RBF(candidates[rows], widths[None], *parts)
    )


def evolved_lags(data: jaxsid.Data, fresh: jaxsid.Data) -> float:
    """Of the front of size against one-step error, the least free-run error on a last quarter."""
    (training, held_out), generator = data.split(0.75), np.random.default_rng(0)
    table, scaling = WIDE_LAGS.regressors(1, 1), jaxsid.Scaling.of(data)
    rows = Rows.of(training, table, scaling, len(data))
    first = generator.random((50, table.size)) < 0.5, generator.random((50, CANDIDATES)) < 0.05
    with jax.enable_x64():
        search = evolve.NSGA2(_network, repair=evolve.MaxCount(CENTRES))
        args = *rows, np.resize(rows.candidates(CANDIDATES, generator), (CANDIDATES, table.size))
        cells = jax.device_get(
            evolve.run(search, evolve.init(jax.random.key(0), first), 250, args)[0].info
        )
    models = [jaxsid.Model(cell_at(cells, index), table, scaling) for index in range(50)]
    best = min(models, key=lambda m: np.nan_to_num(jaxsid.score(m, held_out).rmse[0], nan=np.inf))
    return float(jaxsid.score(best, fresh, warmup=WARMUP).rmse[0])


def row(search: Callable[[jaxsid.Data, jaxsid.Data], float]) -> list[Any]:
    errors, seconds = [], []
    for name in PLANTS:
        data, fresh = (jaxsid.systems.example(name, 1000, key=key) for key in (0, 1))
        start = time.process_time()
        errors.append(search(*(jaxsid.Data(u=d.u, y=d.y) for d in (data, fresh))) / fresh.y.std())
        seconds.append(time.process_time() - start)
    return [
        search.__name__.replace("_", " "),
        *errors,
        geometric_mean(errors),
        float(np.median(seconds)),
    ]


if __name__ == "__main__":
    rows = [*map(row, (greedy_terms, evolved_terms, greedy_lags, evolved_lags))]
    caption = (
        "RMSE over the output's spread on fresh records: terms one step ahead, lags in free run"
    )
    print(markdown(Table(("search", *PLANTS, "geometric mean", "median CPU s"), rows, caption)))
