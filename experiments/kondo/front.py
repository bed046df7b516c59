"""The Pareto front itself, which the paper never shows: each pair of its three objectives."""

from itertools import combinations

from experiments import output
from experiments.kondo.study import GENERATIONS, OBJECTIVES, SYSTEM_7, Setting, runs


def main() -> None:
    figure, axes = output.panels("System (7), σ² = 2: the front of seed 0", 1, 3)
    for index, generations in enumerate(GENERATIONS):
        result = runs(Setting(SYSTEM_7, generations=generations))
        found, error = result.found, output.number(result.mse[0])
        front = found.objectives[0][found.front[0]]
        style = {"color": output.COLOURS[index], "markerfacecolor": "none" if index else None}
        label = f"{generations} generations ({len(front)} networks, test MSE {error})"
        for ax, (a, b) in zip(axes, combinations(range(3), 2), strict=True):
            ax.plot(front[:, a], front[:, b], output.MARKERS[index], ms=4, label=label, **style)
            ax.set(xlabel=OBJECTIVES[a], ylabel=OBJECTIVES[b])
    output.save_figure("kondo_front", figure)


if __name__ == "__main__":
    main()
