"""The layout of Tables II and III: each printed MSE beside ours."""

from collections.abc import Mapping

from experiments import output
from experiments.kondo.study import GENERATIONS, SEEDS, Case, Setting, runs


def tabulate(name: str, printed: Mapping[tuple[float, Case], tuple[float, float]]) -> None:
    rows = []
    for (variance, case), values in printed.items():
        rows.append([f"{variance:g}", f"{case.na}, {case.nb}"])
        for generations, value in zip(GENERATIONS, values, strict=True):
            rows[-1] += [
                f"{value:.3f}",
                output.spread(runs(Setting(case, variance, generations)).mse),
            ]
    columns = [f"{count} generations, {by}" for count in GENERATIONS for by in ("printed", "ours")]
    if any(case.noise_in == "observation" for _, case in printed):
        columns.append(f"{GENERATIONS[0]} generations, noise in the recursion")
        for row, (variance, case) in zip(rows, printed, strict=True):
            other = Setting(case._replace(noise_in="recursion"), variance, GENERATIONS[0])
            row.append(output.spread(runs(other).mse))
    caption = f"One-step test MSE of the 1/L ensemble: median (range) of {SEEDS} seeds."
    output.save_table(name, caption, ["σ²", "n_y, n_u", *columns], rows)
