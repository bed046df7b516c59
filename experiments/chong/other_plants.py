"""The comparison of Table 1 on another plant. Each seed draws its own records and weights."""

from typing import NamedTuple

import numpy as np

import jaxsid
from experiments import output
from experiments.chong import models
from experiments.chong.study import HORIZONS, REST, relative_mse

SEEDS = 5
NAMES = ("ARX(3,2,1)", "ARX(5,6,0)", "ARX, searched", "NARX", "NARX, degree 3", *models.NETWORKS)


class Trial(NamedTuple):
    """A model sees the `test` record's measurements, and is scored against `truth`."""

    training: jaxsid.Data
    test: jaxsid.Data
    truth: np.ndarray

    def errors(self, name: str, seed: int) -> list[float]:
        (model,) = models.fit(name, self.training, [seed])
        runs = (jaxsid.predict(model, self.test, horizon, REST) for horizon in HORIZONS.values())
        return [relative_mse(y[REST:], self.truth[REST:]) for y in runs]


def tabulate(name: str, plant: str, trials: list[Trial]) -> None:
    rows = []
    for model in NAMES:
        errors = np.array([trial.errors(model, seed) for seed, trial in enumerate(trials)])
        rows.append([model, *map(output.spread, errors.T)])
    caption = f"Relative MSE on {plant}: median (range) of {len(trials)} seeds."
    output.save_table(name, caption, ["Model", *map(str.capitalize, HORIZONS)], rows)
