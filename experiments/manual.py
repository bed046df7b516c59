"""The manual's pictures and its example log. The pictures are drawn by the pages' own code."""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import jaxsid
from experiments.output import FOLDER

ROOT = FOLDER.parent
TUTORIALS = "tutorial.md", "mpc.md", "monte-carlo.md"
_CODE_AND_PICTURE = re.compile(r"(?ms)^```python\n(.*?)^```\n(?:\n!\[[^\n]*/(\w+\.png)\))?")


def write_export(path: Path) -> None:
    """The heater as a historian keeps it: the valve on change, and a sensor that fails twice."""
    run = jaxsid.systems.example("heater", 1400)
    times = pd.date_range("2026-03-04 08:00", periods=len(run), freq="5s")
    valve = pd.DataFrame({"Tag": "valve [%]", "Value": run.u, "Quality": "Good"}, times)
    sensor = valve.assign(Tag="temperature [°C]", Value=run.y.round(2))
    sensor.loc[times[410:422], ["Value", "Quality"]] = 0, "Bad"
    sensor.loc[times[770], "Value"] = -9999
    rows = pd.concat([valve[valve["Value"].diff() != 0], sensor]).sort_index(kind="stable")
    rows.to_csv(path, index_label="Timestamp", float_format="%g", lineterminator="\n")


def draw_pictures(page: Path) -> None:
    names: dict[str, object] = {}
    for code, picture in _CODE_AND_PICTURE.findall(page.read_text(encoding="utf-8")):
        exec(code, names)
        if picture:
            save(picture)


def draw_front_page() -> None:
    """What the README's first command finds."""
    front = jaxsid.identify(jaxsid.systems.example("dead-time"), effort="quick")
    fresh = jaxsid.systems.example("dead-time", 250, key=1)
    _, panels = plt.subplots(1, 2, figsize=(11, 3), sharey=True, layout="constrained")
    for ax, name, model in zip(panels, ("simplest", "best"), (front[0], front.best), strict=True):
        jaxsid.plot.fit(model, fresh, ax=ax).set_title(f"{name}: {model.family}", loc="left")
    save("front_page.png")


def save(name: str) -> None:
    plt.savefig(FOLDER / name, dpi=100, metadata={"Software": None})
    plt.close("all")


if __name__ == "__main__":
    plt.switch_backend("agg")
    write_export(ROOT / "examples" / "historian.csv")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(ROOT / "examples", "examples")
        for tutorial in TUTORIALS:
            draw_pictures(ROOT / "docs" / tutorial)
    draw_front_page()
