"""How often 90% intervals hold the true parameters, from guesses that are off by a factor of three.

python -m experiments.physical.coverage [RECORDS]
"""

import sys

import numpy as np
from scipy.special import ndtri

import jaxsid
from experiments.physical.plants import HOUSE, REACTOR, Plant
from jaxsid.core.tables import Table


def standard_scores(plant: Plant, seed: int, rows: int) -> list[float]:
    data = plant.record(seed, rows)
    table = jaxsid.parameters(jaxsid.train(plant.start(data, plant.guesses(seed)), data))
    return [(table[name].value - true) / table[name].error for name, true in plant.truth.items()]


if __name__ == "__main__":
    seeds, found = range(100, 100 + int(sys.argv[1] if sys.argv[1:] else 100)), []
    for label, plant, rows in (("house", HOUSE, 1000), ("reactor", REACTOR, 400)):
        scores = abs(np.array([standard_scores(plant, seed, rows) for seed in seeds]))
        held = 100 * (scores < ndtri(0.95)).mean(axis=0)
        found += [(label, *own) for own in zip(plant.truth, held, scores.max(axis=0), strict=True)]
    print(Table(("plant", "parameter", "held the truth, %", "worst miss, in errors"), found))
