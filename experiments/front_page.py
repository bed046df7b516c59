"""The README's picture: what `identify` returns for a simulated Wiener-Hammerstein plant."""

from matplotlib.figure import Figure

import jaxsid
from experiments.output import FOLDER

if __name__ == "__main__":
    front = jaxsid.identify(jaxsid.systems.example("wiener-hammerstein"))
    fresh = jaxsid.systems.example("wiener-hammerstein", samples=200, key=1)
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(2, 3))
    jaxsid.plot.pareto(front, ax=left).set_title("One call: size against error")
    jaxsid.plot.fit(front, fresh, ax=right)
    right.set_title("The best model on a fresh record")
    figure.savefig(FOLDER / "front_page.png", dpi=100, metadata={"Software": None})
