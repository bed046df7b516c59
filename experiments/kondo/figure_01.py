"""Figure 1: Fonseca's rank, beside the front number of NSGA-II, which the paper also names."""

import numpy as np

from experiments import output
from jaxsid import evolve

POINTS = np.array([(1, 7), (2, 4), (4, 2.5), (7, 1), (3, 6), (5, 5), (8, 3), (6.5, 7.5)])
RANKINGS = {"Fonseca: 1 + dominators": evolve.fonseca_rank, "NSGA-II: front": evolve.front_rank}


def main() -> None:
    figure, axes = output.panels("Ranks of eight individuals", 1, 2, height=3.2, sharey=True)
    for ax, (title, ranking) in zip(axes, RANKINGS.items(), strict=True):
        ranks = np.asarray(ranking(POINTS))
        ax.fill_between([0, 5], 5, color="0.9", label="dominates the point (5, 5)")
        ax.plot(*POINTS[ranks == 1].T, "o", color=output.COLOURS[0], label="not dominated")
        ax.plot(*POINTS[ranks > 1].T, "s", color=output.COLOURS[1], mfc="w", label="dominated")
        for point, rank in zip(POINTS, ranks, strict=True):
            ax.annotate(str(rank), point, xytext=(5, 4), textcoords="offset points")
        ax.set(title=title, xlabel="objective 1", xlim=(0, 9), ylim=(0, 9))
    axes[0].set_ylabel("objective 2")
    output.save_figure("kondo_figure_01", figure)


if __name__ == "__main__":
    main()
