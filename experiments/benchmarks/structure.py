"""Whether `identify` would gain from evolving its RBF structures, on the simulated plants."""

import numpy as np

import jaxsid
from experiments.benchmarks.harness import geometric_mean, timed
from jaxsid.core.tables import Table

PLANTS = "dead-zone saturation friction hysteresis coloured-noise wiener-hammerstein tanks duffing"
SEARCHES = {
    "greedy": lambda data: jaxsid.identify(data, families=["rbf"], warmup=20),
    "evolved": lambda data: jaxsid.fit_pareto_rbf(data, jaxsid.Lags(4, 4), warmup=20),
}


def main() -> None:
    rows = []
    for name in PLANTS.split():
        data = jaxsid.systems.example(name)
        fresh = jaxsid.systems.example(name, 3000, key=1, noise=0)
        rows.append([name])
        for search in SEARCHES.values():
            seconds, front = timed(lambda search=search, data=data: search(data))
            error = np.sqrt(jaxsid.score(front, fresh, warmup=20).relative_mse[0])
            rows[-1] += [float(error), seconds]
    rows.append(["geometric mean", *map(geometric_mean, list(zip(*rows, strict=True))[1:])])
    headings = "plant", *(f"{name} {what}" for name in SEARCHES for what in ("error", "s"))
    print(Table(headings, rows, "Free-run RMSE over the output's spread, on fresh clean records"))


if __name__ == "__main__":
    main()
