"""`jaxsid fit` on a folder of data sets, beside the peers' and the published errors.

    python -m experiments.benchmarks.identify FOLDER [--effort E] [--seeds N] [--peers] [SET...]

Each fit is a whole process on the training files alone. The first seed starts with an empty
compile cache, unless JAX_COMPILATION_CACHE_DIR names one, and the others reuse it. `--peers` also
runs and times the folder's `peers.py`; otherwise the peers' errors come from its `reference.tsv`.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import jaxsid
from experiments.benchmarks.harness import DataSet, data_sets, geometric_mean, process_seconds
from jaxsid.core.tables import Table

# The best black-box results known to us, mostly as collected by Champneys et al. (2024).
PUBLISHED = {
    ("silverbox", "multisine"): 0.222,
    ("silverbox", "arrow"): 0.26,
    ("silverbox", "arrow_no_extrapolation"): 0.227,
    ("wiener_hammerstein", "test"): 0.241,
    ("cascaded_tanks", "test"): 0.306,
    ("emps", "test"): 2.64,
    ("ced", "low"): 0.102,
    ("ced", "high"): 0.074,
    ("f16", "level6"): 0.223,
    ("groundwater", "test"): 0.123,
    ("pick_and_place", "test"): 0.34,
}
PEER_COLUMNS = ["sysidentpy", "sysidentpy_seconds", "fastcan", "fastcan_seconds"]


def fit(data_set: DataSet, effort: str, seed: int, folder: str) -> tuple[float, jaxsid.ParetoSet]:
    entry, out = data_set.entry, Path(folder) / "model.jaxsid"
    command = [
        sys.executable,
        "-m",
        "jaxsid",
        "fit",
        *(data_set.folder / f for f in entry["train"]),
    ]
    command += ["--inputs", ",".join(entry["inputs"]), "--outputs", ",".join(entry["outputs"])]
    command += ["--effort", effort, "--seed", seed, "--warmup", data_set.window, "--out", out]
    environment = {"JAX_COMPILATION_CACHE_DIR": str(Path(folder) / "cache")} | dict(os.environ)
    return process_seconds(list(map(str, command)), environment), jaxsid.load(out)


def band(data_set: DataSet, front: jaxsid.ParetoSet, file: str) -> tuple[float, float]:
    """The percentage of a test record inside the 90% free-run interval, and its mean width over
    that of the narrowest even band that holds 90%.
    """
    test, window = data_set.read([file]), data_set.window
    predicted = jaxsid.predict_interval(front, test, 0.9, "free", window)
    y, middle, lower, upper = (part[window:] for part in (test.y, *predicted))
    widths = (upper - lower).mean(axis=0) / (2 * np.nanquantile(abs(y - middle), 0.9, axis=0))
    return 100 * float(np.mean((lower <= y) & (y <= upper))), geometric_mean(np.ravel(widths))


def peers(data_set: DataSet) -> pd.DataFrame:
    command = [sys.executable, data_set.folder / "peers.py", data_set.folder, data_set.name]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    names = ["set", "record", *PEER_COLUMNS]
    return pd.read_csv(io.StringIO(printed), sep="\t", names=names, index_col=[0, 1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="*")
    parser.add_argument("--effort", default="normal")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peers", action="store_true")
    options = parser.parse_intermixed_args()
    sets = data_sets(options.folder)
    reference = pd.read_csv(options.folder / "reference.tsv", sep="\t", index_col=[0, 1])
    rows, ratios = [], []
    for data_set in [sets[name] for name in options.sets or sets]:
        with tempfile.TemporaryDirectory() as folder:
            runs = [fit(data_set, options.effort, seed, folder) for seed in range(options.seeds)]
        seconds, fronts = zip(*runs, strict=True)
        errors = pd.DataFrame([data_set.test_errors(front) for front in fronts])
        theirs = peers(data_set) if options.peers else reference
        own = errors.median() / reference.loc[data_set.name, "reference"]
        ratios.append(geometric_mean(own))
        for record, file in data_set.entry["test"].items():
            key = data_set.name, record
            covered, width = np.median([band(data_set, front, file) for front in fronts], axis=0)
            times = f"{seconds[0]:.0f}", f"{np.median(seconds[1:]):.0f}" if seconds[1:] else "-"
            peer = theirs.loc[key]
            peer_times = [f"{peer[c]:.0f}" if options.peers else "-" for c in PEER_COLUMNS[1::2]]
            ours = errors[record].median(), errors[record].max(), own[record]
            others = peer["sysidentpy"], peer["fastcan"], reference.loc[key, "jax_sysid"]
            others = *others, PUBLISHED.get(key, "-")
            bands, family = (f"{covered:.0f}", f"{width:.1f}"), fronts[0].best.family
            rows.append((*key, *ours, family, *others, *bands, *times, *peer_times))
            print(*rows[-1], file=sys.stderr, flush=True)
    headings = "set", "record", "median", "worst", "ratio", "best"
    headings += "SysIdentPy", "fastcan", "jax-sysid", "published", "covered %", "width"
    headings += "first s", "cached s", "SysIdentPy s", "fastcan s"
    caption = f"Free-run test RMSE at effort {options.effort}, {options.seeds} seeds"
    note = f"Geometric mean over sets of the ratio to the reference: {geometric_mean(ratios):.3f}"
    print(Table(headings, rows, caption, [note]))


if __name__ == "__main__":
    main()
