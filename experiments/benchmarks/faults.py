"""What the search for bad samples and the direct fits' check cost, beside a quick search."""

from functools import partial

import numpy as np

import jaxsid
from experiments.benchmarks.harness import timed, warm_seconds
from jaxsid.core.tables import Table
from jaxsid.diagnose.faults import check_values, find_faults


def damaged(data: jaxsid.Data) -> jaxsid.Data:
    """Codes in a tenth of the output's rows, a freeze, and codes in the input."""
    u, y, generator = data.u.copy(), data.y.copy(), np.random.default_rng(0)
    y[len(y) // 2 : len(y) // 2 + 100] = y[len(y) // 2]
    y[generator.random(len(y)) < 0.1], u[generator.random(len(u)) < 0.002] = -9999, 32767
    return jaxsid.Data(u=u, y=y)


def main() -> None:
    rows = []
    for samples in (1000, 10_000, 100_000):
        data = jaxsid.systems.example("wiener-hammerstein", samples)
        jobs = (check_values, data), (find_faults, data), (find_faults, damaged(data))
        search = timed(partial(jaxsid.identify, data, effort="quick"))[0]
        rows.append([samples, *(1e3 * warm_seconds(partial(*job)) for job in jobs), 1e3 * search])
    headings = "rows", "check", "clean records", "damaged records", "quick search"
    print(Table(headings, rows, "Milliseconds"))


if __name__ == "__main__":
    main()
