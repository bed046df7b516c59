"""Figure 1: the ARX(3,2,1) model on the three tests."""

from experiments.chong import responses


def main() -> None:
    responses.draw(1, "ARX(3,2,1)")


if __name__ == "__main__":
    main()
