"""Figure 5: the TFFMLP(3,2,1) model on the three tests."""

from experiments.chong import responses


def main() -> None:
    responses.draw(5, "TFFMLP(3,2,1)")


if __name__ == "__main__":
    main()
