"""Table II: system (7) at three widths, after 5 and 50 generations."""

from experiments.kondo import printed
from experiments.kondo.study import SYSTEM_7

PRINTED = {
    (1.0, SYSTEM_7): (0.201851, 0.202434),
    (2.0, SYSTEM_7): (0.198471, 0.201319),
    (5.0, SYSTEM_7): (0.210963, 0.214082),
}


def main() -> None:
    printed.tabulate("kondo_table_2", PRINTED)


if __name__ == "__main__":
    main()
