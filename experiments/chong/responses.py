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
        errors = []
        for (label, (recipe, mode)), line in zip(curves.items(), output.LINES, strict=False):
            found = result(name, recipe)
            order = np.argsort(sum(found.errors(each, "free run") for each in TESTS))
            seed = order[len(order) // 2]
            label += f" (seed {seed})" * (len(order) > 1)
            ax.plot(found.responses[test, mode][seed], **line, label=label)
            errors.append(output.number(found.errors(test, mode)[seed]))
        ax.set(
            title=f"{test.replace('-', ' ')}: relative MSE {', '.join(errors)}", ylabel="output y"
        )
    axes[-1].set_xlabel("sample")
    output.save_figure(f"chong_figure_{number}", figure)
