"""Figure 3: the NARX model on the three tests."""

from experiments.chong import responses


def main() -> None:
    responses.draw(3, "NARX")


if __name__ == "__main__":
    main()
