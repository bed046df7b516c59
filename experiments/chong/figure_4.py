"""Figure 4: the RMLP model on the three tests."""

from experiments.chong import responses


def main() -> None:
    responses.draw(4, "RMLP")


if __name__ == "__main__":
    main()
