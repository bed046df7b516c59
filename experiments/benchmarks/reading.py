"""Reading long and wide tables, beside pandas. Usage: reading [ROWS OF THE LONG TABLE]."""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import jaxsid
from experiments.benchmarks.harness import peak_megabytes
from jaxsid.core.tables import Table

TAGS = [f"FIC{101 + i}.PV" for i in range(20)]
READ = f"jaxsid.read(path, inputs={TAGS[:10]}, outputs={TAGS[10:]})"
PIVOT = "pd.read_csv(path).pivot(index='time', columns='tag', values='value')"
WIDE = "pd.read_csv(path)"


def tables(rows: int) -> Iterator[tuple[str, pd.DataFrame, str]]:
    """Each case's name and table, and what pandas does with it. pandas parses no time."""
    samples = np.random.default_rng(0).normal(50, 10, (rows // len(TAGS), len(TAGS))).round(4)
    clock = pd.date_range("2024-01-13", periods=len(samples), freq="s")
    wide = pd.DataFrame(samples, pd.Index(clock.astype(str), name="time"), TAGS)
    long = wide.stack().rename_axis(["time", "tag"]).rename("value").reset_index()
    yield "long, a quarter", long[: len(long) // 80 * 20], PIVOT
    yield "long", long, PIVOT
    yield "long, sorted by tag", long.sort_values("tag", kind="stable"), PIVOT
    local = np.repeat(clock.strftime("%d.%m.%Y %H:%M:%S"), len(TAGS))
    yield "long, day first, with quality", long.assign(time=local, quality="Good"), PIVOT
    yield "wide", wide.reset_index(), WIDE
    yield "wide, no time", wide, WIDE


def cpu_seconds(job: Callable[[], object]) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


def main(rows: int = 5_000_000, repeats: int = 3) -> None:
    results = []
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "log.csv")
        setup = f"import jaxsid, jaxsid.readers.reading, pandas as pd; path = {path!r}"
        names = {"jaxsid": jaxsid, "pd": pd, "path": path}
        for name, table, theirs in tables(rows):
            table.to_csv(path, index=False)
            rounds = [
                [cpu_seconds(lambda job=job: eval(job, names)) for job in (READ, theirs)]
                for _ in range(repeats)
            ]
            ours, peer = map(statistics.median, zip(*rounds, strict=True))
            memory = [peak_megabytes(setup, job)[1] for job in (READ, theirs)]
            results.append([name, len(table), ours, peer, ours / peer, *memory])
    headings = "table", "rows", "jaxsid s", "pandas s", "ratio", "jaxsid MB", "pandas MB"
    print(Table(headings, results, "CPU time and added memory to read 20 tags from a CSV file"))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
