"""Every public function and command at three sizes, beside the fastest peer, as Markdown.

Usage: python -m experiments.benchmarks.matrix [--scale] [--only TEXT...] [--rows N...]. Each cell
is a process of its own (Linux). This one never loads JAX, as children inherit its peak memory.
"""

import argparse
import compileall
import functools
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jaxsid
from experiments.benchmarks import fits, jobs

ROWS, SCALE_ROWS = (500, 50_000, 5_000_000), (1_000_000, 10_000_000)
# Seconds, after which a call is stopped.
LIMIT, PEER_LIMIT, SCALE_LIMIT = 25, 4, 60

_NOTES = f"""
Cold is the time from starting Python to the first result, with an empty compile cache. Warm is a
further call or, for a script or a command, a second process with the cache filled; slow jobs on
long records are not repeated. Memory is the process's peak. Ratios are peer / jaxsid, each
against the peer that is fastest at it. Training takes {jobs.TRAINING_STEPS} step, networks
have 4 units, and the RBF search takes 5 generations over 100 candidates. For `evolve`, rows are
individuals."""

_COMMANDS = {
    "jaxsid --help": "--help",
    "jaxsid fit, quick, 500 rows": "fit 500.csv --effort quick --out fitted.jaxsid",
    "jaxsid predict": "predict model.jaxsid {rows}.csv --out out.csv",
    "jaxsid score": "score model.jaxsid {rows}.csv",
    "jaxsid report": "report model.jaxsid {rows}.csv --out report.html",
    "jaxsid show": "show model.jaxsid",
    "jaxsid export": "export model.jaxsid --to c --out model.c",
}
_SCRIPTS = {"script: ARX and free run": jobs.ARX, "script: polynomial and free run": (2, 3, 8)}


class Cost(NamedTuple):
    """Seconds and megabytes. A time is infinite if it passed the `limit`, and NaN if not taken."""

    cold: float
    warm: float
    megabytes: float
    limit: int


class Process(NamedTuple):
    started: float
    seconds: float
    printed: list[str]
    megabytes: float


Cells = Mapping[str, Callable[[int], Cost]]


def process(arguments: Sequence[object], folder: Path, limit: int = 0, cache: str = "") -> Process:
    """Run a module in `folder`. An alarm, which `limit` or the module sets, makes it infinite."""
    environment = os.environ | {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "JAX_COMPILATION_CACHE_DIR": cache,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    command, started = [sys.executable, "-m", *map(str, arguments)], time.time()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        child = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdout=output,
            stderr=errors,
            preexec_fn=lambda: signal.alarm(limit),
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.time() - started, os.waitstatus_to_exitcode(status)
        output.seek(0), errors.seek(0)
        if child.returncode not in (0, -signal.SIGALRM):
            raise RuntimeError(f"{command} ended with {child.returncode}:\n{errors.read()}")
        seconds = math.inf if child.returncode else seconds
        return Process(started, seconds, output.read().split(), usage.ru_maxrss / 1024)


def call_cost(folder: Path, name: str, library: str, limit: int, rows: int) -> Cost:
    done = process([jobs.__name__, folder, name, library, rows, limit], folder)
    absent = math.inf if done.seconds == math.inf else math.nan
    finished, warm, *_ = [*map(float, done.printed), absent, absent]
    return Cost(finished - done.started, warm, done.megabytes, limit)


def command_cost(folder: Path, command: str, repeats: int, rows: int) -> Cost:
    """The fastest of `repeats` processes with an empty compile cache, and with a full one."""
    arguments, colds, warms = command.format(rows=rows).split(), [], []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as cache:
            colds.append(process(arguments, folder, LIMIT, cache))
            if rows <= jobs.BASE_ROWS and colds[-1].seconds < math.inf:
                warms.append(process(arguments, folder, LIMIT, cache).seconds)
    cold = min(colds, key=lambda each: each.seconds)
    return Cost(cold.seconds, min(warms, default=math.nan), cold.megabytes, LIMIT)


def lines(folder: Path, scale: bool) -> Iterator[tuple[str, Sequence[int] | None, Cells]]:
    """Each job's name, its own sizes if it has any, and what measures each library at a size."""
    for name, job in (jobs.SCALE_JOBS if scale else jobs.JOBS).items():
        limits = dict.fromkeys(job.calls, PEER_LIMIT) | {"jaxsid": SCALE_LIMIT if scale else LIMIT}
        cells = {
            library: functools.partial(call_cost, folder, name, library, limit)
            for library, limit in limits.items()
        }
        yield name, job.sizes, cells
    if scale:
        return
    for name, size in _SCRIPTS.items():
        script = f"{fits.__name__} {{}} record.npy {{{{rows}}}} {' '.join(map(str, size))}"
        cells = {
            library: functools.partial(command_cost, folder, script.format(library), 2)
            for library in ("jaxsid", "SysIdentPy")
        }
        yield name, (1000,), cells
    for name, command in _COMMANDS.items():
        measure = functools.partial(command_cost, folder, f"jaxsid {command}", 1)
        yield name, None if "{rows}" in command else (0,), {"jaxsid": measure}


def write_record(folder: Path, rows: int) -> None:
    header, *samples = (folder / "record.csv").read_text().splitlines(keepends=True)
    whole, rest = divmod(rows, len(samples))
    with open(folder / f"{rows}.csv", "w") as file:
        file.writelines([header, *["".join(samples)] * whole, *samples[:rest]])


def duration(seconds: float, limit: int) -> str:
    if not math.isfinite(seconds):
        return "-" if math.isnan(seconds) else f"more than {limit} s"
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{1000 * seconds:.3g} ms"


def own_columns(cost: Cost) -> list[str]:
    memory = f"{cost.megabytes:,.0f} MB" if cost.cold < math.inf else "-"
    return [duration(cost.cold, cost.limit), duration(cost.warm, cost.limit), memory]


def peer_columns(ours: Cost, peers: Mapping[str, Cost]) -> list[str]:
    """The peer that is fastest warm, then the cold and warm ratios."""
    if not peers:
        return ["-"] * 6

    def ratio(own: float, others: list[float]) -> str:
        if not math.isfinite(own) or any(map(math.isnan, others)):
            return "-"
        least = min(others)
        return f"{least / own:.3g}" if least < math.inf else f"more than {PEER_LIMIT / own:.3g}"

    name = min(peers, key=lambda n: peers[n].cold if math.isnan(peers[n].warm) else peers[n].warm)
    ratios = (
        ratio(ours.cold, [p.cold for p in peers.values()]),
        ratio(ours.warm, [peers[name].warm]),
    )
    return [name, *own_columns(peers[name]), *ratios]


def print_row(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", action="store_true", help="fit and run each family at scale")
    parser.add_argument("--only", nargs="+", default=[""], help="jobs whose names hold these")
    parser.add_argument("--rows", nargs="+", type=int, help="other sizes")
    options = parser.parse_args()
    sizes = options.rows or (SCALE_ROWS if options.scale else ROWS)
    # Installing a package compiles its bytecode, which a checkout may lack.
    compileall.compile_dir(Path(jaxsid.__file__).parent, quiet=2)
    headings = ["job", "rows", "cold", "memory"]
    if not options.scale:
        headings = ["job", "rows", "cold", "warm", "memory", "peer", "its cold", "its warm"]
        headings += ["its memory", "cold ratio", "warm ratio"]
    print_row(headings)
    print_row(["---"] * len(headings))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        process([jobs.__name__, folder], folder)
        for rows in () if options.scale else {500, *sizes}:
            write_record(folder, rows)
        for name, own_sizes, cells in lines(folder, options.scale):
            wanted = any(text in name for text in options.only)
            for rows in (own_sizes or sizes) if wanted else ():
                costs = {library: measure(rows) for library, measure in cells.items()}
                ours = costs.pop("jaxsid")
                columns = own_columns(ours)
                columns = columns[::2] if options.scale else columns + peer_columns(ours, costs)
                print_row([name, f"{rows:,}" if rows else "-", *columns])
    if not options.scale:
        print(_NOTES)


if __name__ == "__main__":
    main()
