"""The comparison on a plant with two inputs and two coupled outputs, without noise."""

import jaxsid
from experiments.chong.other_plants import SEEDS, Trial, tabulate
from jaxsid import systems


def trial(seed: int) -> Trial:
    training, test = (systems.example("mimo", 620, key=2 * seed + i, noise=0) for i in (0, 1))
    scaling = jaxsid.Scaling.of(training)
    # The paper's regressions have no constant, so the plant's large offsets are taken out first.
    training, test = (
        jaxsid.Data(u=scaling.scale_u(data.u), y=scaling.scale_y(data.y))
        for data in (training, test)
    )
    return Trial(training, test, test.y)


def main() -> None:
    tabulate("chong_mimo", "the MIMO plant", [trial(seed) for seed in range(SEEDS)])


if __name__ == "__main__":
    main()
