"""The paper's ensemble against every other family, from the same 50 rows and the true lags."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import jaxsid
from experiments import output
from experiments.kondo.study import (
    SEEDS,
    SYSTEM_7,
    SYSTEM_9,
    WARMUP,
    Case,
    Setting,
    one_step_mse,
    runs,
)


def trained(start: jaxsid.Model, data: jaxsid.Data) -> jaxsid.Model:
    """With so few rows a network needs weight decay, or it interpolates the noise."""
    return jaxsid.train(start, data, horizon=1, weight_decay=0.01, warmup=WARMUP)


FAMILIES: dict[str, Callable[[jaxsid.Data, jaxsid.Lags, int], Any]] = {
    "RBF, our defaults": lambda data, lags, seed: jaxsid.fit_pareto_rbf(
        data, lags, key=seed, horizon=1, population=50, generations=5
    ).ensemble(),
    "ARX": lambda data, lags, _: jaxsid.fit_arx(data, lags),
    "polynomial, degree 3": lambda data, lags, _: jaxsid.fit_polynomial(data, lags, degree=3),
    "MLP, 4 units": lambda data, lags, seed: trained(jaxsid.mlp(data, lags, 4, seed), data),
    "RMLP, 3 units": lambda data, lags, seed: trained(jaxsid.rmlp(data, lags, 3, seed), data),
    "state space, order 2, 3 units": lambda data, _, seed: trained(
        jaxsid.state_space(data, order=2, hidden=3, key=seed), data
    ),
}


@functools.cache
def errors(family: str, case: Case) -> np.ndarray:
    models = (FAMILIES[family](case.training(seed), case.lags, seed) for seed in range(SEEDS))
    return np.array([one_step_mse(model, case.test(seed)) for seed, model in enumerate(models)])


def main() -> None:
    cases = SYSTEM_7, SYSTEM_9
    paper = [runs(Setting(case)).mse for case in cases]
    rows = [["RBF, the paper's method", *map(output.spread, paper)]]
    for family in FAMILIES:
        pairs = zip((errors(family, case) for case in cases), paper, strict=True)
        rows.append([family, *(f"{output.spread(a)}, wins {(a < b).sum()}" for a, b in pairs)])
    caption = (
        f"One-step test MSE: median (range) of {SEEDS} seeds, and the number of seeds that beat "
        "the paper's method (σ² = 2, 5 generations). The noise alone gives 0.1."
    )
    output.save_table("kondo_families", caption, ["Model", "System (7)", "System (9)"], rows)


if __name__ == "__main__":
    main()
