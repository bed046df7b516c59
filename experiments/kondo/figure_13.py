"""Figure 13: system (9) and the ensemble's one-step prediction, at σ² = 2."""

from experiments.kondo import trajectories
from experiments.kondo.study import SYSTEM_9, SYSTEM_9_DELAY_3


def main() -> None:
    trajectories.draw(13, 2.0, SYSTEM_9, SYSTEM_9_DELAY_3)


if __name__ == "__main__":
    main()
