"""The picture of Figures 9 to 14: the first test record of the first seed."""

from experiments import output
from experiments.kondo.study import GENERATIONS, ROWS, Case, Setting, runs


def draw(number: int, variance: float, *cases: Case) -> None:
    title = (
        f"System ({cases[0].system}), σ² = {variance:g}: one-step prediction of fresh data, seed 0"
    )
    figure, axes = output.panels(title, len(cases), sharex=True)
    for ax, case in zip(axes, cases, strict=True):
        results = [runs(Setting(case, variance, generations)) for generations in GENERATIONS]
        ax.plot(results[0].observed[0, :ROWS], **output.OBSERVED, label="observed")
        for generations, result, line in zip(GENERATIONS, results, output.LINES, strict=False):
            label = f"1/L ensemble, {generations} generations"
            ax.plot(result.predicted[0, :ROWS], **line, label=label)
        errors = " and ".join(output.number(result.mse[0]) for result in results)
        ax.set(title=f"$n_y$ = {case.na}, $n_u$ = {case.nb}: test MSE {errors}", ylabel="output y")
    axes[-1].set_xlabel("sample")
    output.save_figure(f"kondo_figure_{number:02}", figure)
