"""Figure 9: system (7) and the ensemble's one-step prediction, at σ² = 1."""

from experiments.kondo import trajectories
from experiments.kondo.study import SYSTEM_7


def main() -> None:
    trajectories.draw(9, 1.0, SYSTEM_7)


if __name__ == "__main__":
    main()
