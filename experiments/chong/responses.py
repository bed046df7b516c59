"""The picture of Figures 1 to 6: the plant and one model on the three tests."""

import numpy as np

from experiments import output
from experiments.chong.models import RECIPES
from experiments.chong.study import HORIZONS, TESTS, result


def draw(number: int, name: str) -> None:
    """Of several seeds, the one of median free-run error over the tests is drawn."""
    curves = {mode: (False, mode) for mode in HORIZONS}
    if name == "RMLP":
        curves = {"free run, which is also one-step": (False, "free run")}
    if name in RECIPES:
        mode = "free run" if name == "RMLP" else "one-step"
        curves[f"{mode}, the paper's recipe"] = (True, mode)
    figure, axes = output.panels(f"{name}: responses from rest", len(TESTS), height=1.8)
    for ax, (test, data) in zip(axes, TESTS.items(), strict=True):
        ax.plot(data.y, **output.OBSERVED, label="plant")
        for (label, (recipe, mode)), line in zip(curves.items(), output.LINES, strict=False):
            found = result(name, recipe)
            order = np.argsort(sum(found.errors(each, "free run") for each in TESTS))
            ax.plot(found.responses[test, mode][order[len(order) // 2]], **line, label=label)
        ax.set(title=test.replace("-", " "), ylabel="output y")
    axes[-1].set_xlabel("sample")
    output.save_figure(f"chong_figure_{number}", figure)
