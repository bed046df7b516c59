"""What the benchmarks share: clocks, memory gauges and the folder of data sets."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxsid
from jaxsid.core.tables import Table

_PEAK = """
def peak():
    return int(next(l for l in open('/proc/self/status') if l.startswith('VmHWM')).split()[1])
"""


def timed(job: Callable[[], Any]) -> tuple[float, Any]:
    """Seconds for one call, and its result."""
    start = time.perf_counter()
    result = jax.block_until_ready(job())
    return time.perf_counter() - start, result


def warm_seconds(job: Callable[[], Any], repeats: int = 5, budget: float = 5.0) -> float:
    """The median of up to `repeats` calls after a first one, stopping once `budget` is spent."""
    timed(job)
    times = [timed(job)[0]]
    while len(times) < repeats and sum(times) < budget:
        times.append(timed(job)[0])
    return statistics.median(times)


def process_seconds(command: Sequence[str], environment: Mapping[str, str] | None = None) -> float:
    """Seconds for a whole process."""
    return timed(lambda: subprocess.run(command, env=environment, check=True, capture_output=True))[
        0
    ]


def peak_megabytes(setup: str, job: str) -> tuple[float, float]:
    """In a new process (Linux): the peak resident memory, and how much of it `job` added."""
    script = f"{_PEAK}\n{setup}\nbefore = peak()\n{job}\nprint(peak(), peak() - before)"
    done = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    peak, added = done.stdout.split()[-2:]
    return int(peak) / 1024, int(added) / 1024


@dataclass(frozen=True)
class DataSet:
    """One entry of a data folder's `index.json`."""

    folder: Path
    name: str
    entry: Mapping[str, Any]

    @property
    def window(self) -> int:
        return self.entry["window"]

    def read(self, files: Sequence[str]) -> jaxsid.Data:
        paths = [self.folder / file for file in files]
        return jaxsid.read(paths, inputs=self.entry["inputs"], outputs=self.entry["outputs"])

    def train(self) -> jaxsid.Data:
        return self.read(self.entry["train"])

    def test_errors(self, model: Any) -> dict[str, float]:
        """Free-run RMSE of each test record in the set's unit; over outputs, the geometric mean."""
        scores = {
            record: jaxsid.score(model, self.read([file]), warmup=self.window)
            for record, file in self.entry["test"].items()
        }
        return {
            name: geometric_mean(s.rmse) * self.entry["unit_scale"] for name, s in scores.items()
        }


def data_sets(folder: str | Path) -> dict[str, DataSet]:
    index = json.loads((Path(folder) / "index.json").read_text())
    return {name: DataSet(Path(folder), name, entry) for name, entry in index.items()}


def geometric_mean(values: Any) -> float:
    return float(np.exp(np.mean(np.log(values))))


def markdown(table: Table) -> str:
    rows = [table.headings, ["---"] * len(table.headings), *table.rows]
    cells = ([each if isinstance(each, str) else f"{each:.4g}" for each in row] for row in rows)
    lines = "\n".join(f"| {' | '.join(row)} |" for row in cells)
    return "\n\n".join([table.caption, lines, *table.notes])
