"""Figure 2: the ARX(5,6,0) model on the three tests."""

from experiments.chong import responses


def main() -> None:
    responses.draw(2, "ARX(5,6,0)")


if __name__ == "__main__":
    main()
