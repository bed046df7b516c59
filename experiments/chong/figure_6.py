"""Figure 6: the TFFMLP(5,6,0) model on the three tests."""

from experiments.chong import responses


def main() -> None:
    responses.draw(6, "TFFMLP(5,6,0)")


if __name__ == "__main__":
    main()
