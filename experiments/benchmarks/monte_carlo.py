"""Sixteen data sets fitted and scored in one `jit(vmap(...))`, beside a loop of plain calls.

Both run in float64, so they take the same steps.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jaxsid
from experiments.benchmarks.harness import timed, warm_seconds

SETS, ROWS, LAGS = 16, 1000, jaxsid.Lags(na=2, nb=2)
FITS: dict[str, Callable[[jaxsid.Data], Any]] = {
    "ARX": lambda data: jaxsid.fit_arx(data, LAGS),
    "polynomial": lambda data: jaxsid.fit_polynomial(data, LAGS, terms=5),
    "MLP": lambda data: jaxsid.train(jaxsid.mlp(data, LAGS, hidden=4), data, iterations=50),
}


def compare(name: str, us: np.ndarray, ys: np.ndarray) -> None:
    def study(u: Any, y: Any) -> Any:
        data, fresh = jaxsid.Data(u=u, y=y).split()
        return jaxsid.score(FITS[name](data), fresh).rmse

    program = jax.jit(jax.vmap(study))
    jobs = {"loop": lambda: list(map(study, us, ys)), "one program": lambda: program(us, ys)}
    for way, job in jobs.items():
        first, errors = timed(job)
        print(
            f"| {name} | {way} | {first:.2f} | {warm_seconds(job):.3f} | {np.median(errors):.5f} |"
        )


if __name__ == "__main__":
    records = [jaxsid.systems.example("duffing", ROWS, seed) for seed in range(SETS)]
    signals = np.array([each.u for each in records]), np.array([each.y for each in records])
    print("| Fit | As | First call (s) | Later calls (s) | Median RMSE |\n|---|---|---|---|---|")
    with jax.enable_x64():
        for fit in FITS:
            compare(fit, *signals)
