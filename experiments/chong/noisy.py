"""The comparison on the paper's plant behind a noisy sensor, scored against the clean output."""

import numpy as np

import jaxsid
from experiments.chong.other_plants import SEEDS, Trial, tabulate
from experiments.chong.study import REST, TESTS
from jaxsid import systems

NOISE = 0.2


def trial(seed: int) -> Trial:
    generator = np.random.default_rng(seed)

    def measured(u: np.ndarray) -> jaxsid.Data:
        return jaxsid.Data(u=u, y=systems.chong_plant(u) + generator.normal(0, NOISE, len(u)))

    u = np.concatenate([np.zeros(REST), *(test.u for test in TESTS.values())])
    return Trial(measured(systems.chong_training().u), measured(u), systems.chong_plant(u))


def main() -> None:
    plant = f"the three tests in a row, with output noise of standard deviation {NOISE}"
    tabulate("chong_noisy", plant, [trial(seed) for seed in range(SEEDS)])


if __name__ == "__main__":
    main()
