"""How often the default training of a network ends far above the loss of its other seeds."""

import numpy as np

from experiments import output
from experiments.chong import models
from experiments.chong.study import SEEDS, losses_of, result
from jaxsid import systems

FACTOR = 30
OTHER_PLANTS = ("wiener-hammerstein",)


def stalled(losses: np.ndarray) -> int:
    return int((losses > FACTOR * np.quantile(losses, 0.25)).sum())


def main() -> None:
    others = [systems.example(plant, 620, noise=0) for plant in OTHER_PLANTS]
    rows = []
    for name in models.NETWORKS:
        elsewhere = (losses_of(models.fit(name, data, range(SEEDS))) for data in others)
        rows.append([name, *map(stalled, (result(name, False).losses, *elsewhere))])
    caption = (
        f"Seeds, of {SEEDS}, whose training loss ends over {FACTOR} times the lower quartile. "
        "The plants have no noise."
    )
    output.save_table("chong_stalls", caption, ["Model", "The paper's", *OTHER_PLANTS], rows)


if __name__ == "__main__":
    main()
