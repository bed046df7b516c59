"""Seconds for the README's commands as a new user runs them, and for a 6x6 plant's report."""

import os
import shlex
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

import jaxsid
from experiments.benchmarks.harness import process_seconds, timed

LOG = shlex.quote(str(Path(__file__).parents[2] / "examples" / "historian.csv"))
COMMANDS = {
    "The first run": "fit --example dead-time --effort quick",
    "A historian's export, with its report": (
        f"fit {LOG} --inputs valve --outputs temperature --family process "
        "--out {folder}/heater.jaxsid --report {folder}/heater.html"
    ),
    "Its PID settings": "tune {folder}/heater.jaxsid",
}


def six_by_six() -> jaxsid.Data:
    random = np.random.default_rng(0)
    u = np.repeat(random.uniform(-1, 1, (50, 6)), 60, axis=0)
    y = lfilter([0, 0, 0, 0.05], [1, -0.95], u @ random.uniform(0.3, 1, (6, 6)), axis=0)
    return jaxsid.Data(u=u, y=y + 0.03 * random.normal(size=y.shape))


if __name__ == "__main__":
    print("| Job, with nothing compiled before | Seconds |\n|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "JAX_ENABLE_COMPILATION_CACHE": "false"}
        for job, command in COMMANDS.items():
            words = [word.format(folder=folder) for word in shlex.split(command)]
            seconds = process_seconds([sys.executable, "-m", "jaxsid", *words], environment)
            print(f"| {job} | {seconds:.1f} |")
        data = six_by_six()
        model = jaxsid.fit_process(data)
        seconds, _ = timed(lambda: jaxsid.write_report(model, data, f"{folder}/six.html"))
        print(f"| The report on a 6x6 process model | {seconds:.1f} |")
