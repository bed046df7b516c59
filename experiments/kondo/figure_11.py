"""Figure 11: system (7) and the ensemble's one-step prediction, at σ² = 5."""

from experiments.kondo import trajectories
from experiments.kondo.study import SYSTEM_7


def main() -> None:
    trajectories.draw(11, 5.0, SYSTEM_7)


if __name__ == "__main__":
    main()
