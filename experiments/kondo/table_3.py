"""Table III: system (9) at three widths and two delays, after 5 and 50 generations."""

from experiments.kondo import printed
from experiments.kondo.study import SYSTEM_9, SYSTEM_9_DELAY_3

PRINTED = {
    (1.0, SYSTEM_9): (0.179057, 0.189671),
    (1.0, SYSTEM_9_DELAY_3): (0.251702, 0.250289),
    (2.0, SYSTEM_9): (0.169839, 0.169682),
    (2.0, SYSTEM_9_DELAY_3): (0.213453, 0.212877),
    (5.0, SYSTEM_9): (0.197117, 0.192981),
    (5.0, SYSTEM_9_DELAY_3): (0.223191, 0.218099),
}


def main() -> None:
    printed.tabulate("kondo_table_3", PRINTED)


if __name__ == "__main__":
    main()
