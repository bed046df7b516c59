"""The README's picture: what `identify` returns for a simulated Wiener-Hammerstein plant."""

from matplotlib.figure import Figure

import jaxsid
from experiments.output import FOLDER

if __name__ == "__main__":
    front = jaxsid.identify(jaxsid.systems.example("wiener-hammerstein"))
    fresh = jaxsid.systems.example("wiener-hammerstein", samples=200, key=1)
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(4, 5))
    jaxsid.plot.pareto(front, ax=left)
    jaxsid.plot.fit(front, fresh, ax=right)
    figure.savefig(FOLDER / "front_page.png", dpi=100, metadata={"Software": None})
