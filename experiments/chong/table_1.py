"""Table 1, in free run and one step ahead, with rows for the models the paper does not score."""

from experiments import output
from experiments.chong.models import NETWORKS, RECIPES, REGRESSIONS
from experiments.chong.study import HORIZONS, RECIPE_SEEDS, SEEDS, TESTS, result

# The paper names no mode. We assume one step ahead for teacher-forced networks, else free run.
PRINTED = {
    ("ARX(3,2,1)", "free run"): (0.499, 0.434, 0.449),
    ("ARX(5,6,0)", "free run"): (0.818, 0.435, 0.451),
    ("NARX", "free run"): (1.249e-2, 3.308e-3, 5.023e-3),
    ("RMLP", "free run"): (1.995e-3, 3.255e-3, 1.160e-2),
    ("TFFMLP(3,2,1)", "one-step"): (5.116e-3, 1.656e-2, 0.161),
    ("TFFMLP(5,6,0)", "one-step"): (6.847e-4, 1.938e-3, 2.134e-2),
}


def rows(name: str, mode: str) -> list[list[str]]:
    def ours(source: str, recipe: bool) -> list[str]:
        found = result(name, recipe)
        label = f"{name}: {found.structure}" if "searched" in name else name
        errors = (output.spread(found.errors(test, mode)) for test in TESTS)
        return [label, source, str(found.parameters), *errors]

    lines = [ours("ours", False)]
    if name in RECIPES:
        lines.append(ours("recipe", True))
    if printed := PRINTED.get((name, mode)):
        lines.insert(0, [name, "printed", "", *map(output.number, printed)])
    return lines


def main() -> None:
    headings = ["Model", "Source", "Parameters", "Sinusoid", "Ramp", "Noisy ramp"]
    for mode in HORIZONS:
        caption = (
            f"Relative MSE, {mode}. Networks: median (range) of {SEEDS} seeds with our default "
            f"training, and of {RECIPE_SEEDS} with the paper's recipe."
        )
        lines = [line for name in REGRESSIONS | NETWORKS for line in rows(name, mode)]
        output.save_table(
            f"chong_table_1_{mode.replace(' ', '_').replace('-', '_')}", caption, headings, lines
        )


if __name__ == "__main__":
    main()
