"""`fit_process` on simulated plant logs: its time beside SciPy's, and how often its intervals hold.

Usage: python -m experiments.benchmarks.process [speed] [coverage]

With no argument it measures the speed.
"""

import itertools
import sys
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.signal import lfilter

import jaxsid
from experiments.benchmarks.harness import process_seconds, warm_seconds
from jaxsid.core.parallel import one_blas_thread
from jaxsid.core.tables import Table

STEP_SAMPLES = 150
SCIPY_STARTS = list(itertools.product((5, 20, 80), (2, 15)))
COLD = "from experiments.benchmarks.process import *; jaxsid.fit_process(log(0, *{}).data)"


class Log(NamedTuple):
    """`paths[i, j]` holds the gain, the two lags and the dead time from input j to output i."""

    data: jaxsid.Data
    paths: np.ndarray


def coefficients(gain: float, slow: float, fast: float, delay: float) -> tuple[np.ndarray, ...]:
    """Two sampled lags behind a dead time, whose fraction is shared between two samples."""
    whole, part = divmod(delay, 1)
    denominator = np.poly(np.exp([-1 / slow, -1 / fast]))
    return np.r_[np.zeros(int(whole) + 1), 1 - part, part] * gain * denominator.sum(), denominator


def respond(row: np.ndarray, u: np.ndarray) -> np.ndarray:
    total = np.zeros(len(u))
    for (gain, slow, fast, delay), signal in zip(row, u.T, strict=True):
        late = np.r_[np.zeros(int(delay)), signal][: len(u)]
        total += lfilter(*coefficients(gain, slow, fast, delay % 1), late)
    return total


def log(seed: int, size: int = 1, closed: bool = False, rows: int = 3000) -> Log:
    """Moves of the inputs, or of a PI controller's setpoint, against a drift and sensor noise."""
    rng = np.random.default_rng(seed)
    ranges = (0.5, 1.5), (15, 40), (2, 8), (3, 8)
    paths = np.stack([rng.uniform(*span, (size, size)) for span in ranges], axis=-1)
    holds = rng.integers(50, 200, (size, rows // 50))
    u = np.column_stack([np.r_[0, rng.uniform(-1, 1, len(h) - 1)].repeat(h)[:rows] for h in holds])
    upset = lfilter([0.025], [1, -0.995], rng.normal(size=u.shape), axis=0)
    upset += 0.03 * rng.normal(size=u.shape)
    if closed:
        (b, a), (gain, slow, _, delay) = coefficients(*paths[0, 0]), paths[0, 0]
        control = np.array([slow + 1, -slow]) / (gain * (slow + 2 * delay))
        loop = np.polynomial.polynomial.polyadd(np.convolve(a, [1, -1]), np.convolve(b, control))
        u = lfilter(np.convolve(control, a), loop, u - upset, axis=0)
    return Log(jaxsid.Data(u=u, y=np.column_stack([respond(r, u) for r in paths]) + upset), paths)


def scipy_gains(data: jaxsid.Data) -> np.ndarray:
    """The true structure with ARMA(1,1) noise, from six starts. It chooses nothing."""
    size, gains = len(data.inputs), []
    for y in data.y.T:

        def errors(p: np.ndarray, y: np.ndarray = y) -> np.ndarray:
            rest = y - p[-3] - respond(p[:-3].reshape(size, 4), data.u)
            return lfilter([1, -p[-2]], [1, -p[-1]], rest)

        low = [-np.inf, 0.1, 0.1, 0] * size + [-np.inf, -1, -1]
        high = [np.inf, np.inf, np.inf, 1000] * size + [np.inf, 1, 1]
        starts = [[1, lag, lag / 4, delay] * size + [0, 0.9, 0.5] for lag, delay in SCIPY_STARTS]
        with one_blas_thread():  # As in our fit: more threads only slow matrices this small.
            fits = [least_squares(errors, x, bounds=(low, high), x_scale="jac") for x in starts]
        gains.append(min(fits, key=lambda fit: fit.cost).x[:-3:4])
    return np.array(gains)


def our_gains(data: jaxsid.Data, **options: object) -> np.ndarray:
    table = jaxsid.parameters(jaxsid.fit_process(data, **options))
    gains = [own.value for name, own in table.items() if name.startswith("gain")]
    return np.reshape(gains, (len(data.outputs), -1))


def speed() -> Table:
    given = {"order": 2, "integrator": False, "zero": False, "disturbance": "arma"}
    fits = our_gains, lambda data: our_gains(data, **given), scipy_gains
    rows = []
    for name, shape in {"open loop": (1,), "closed loop": (1, True), "3 by 3": (3,)}.items():
        logs = [log(seed, *shape) for seed in range(5)]
        times = [
            float(np.mean([warm_seconds(lambda f=fit, e=e: f(e.data), 3, 0.5) for e in logs]))
            for fit in fits
        ]
        misses = [
            float(np.sqrt(np.mean([(fit(e.data) - e.paths[..., 0]) ** 2 for e in logs])))
            for fit in fits[::2]
        ]
        cold = process_seconds([sys.executable, "-c", COLD.format(shape)])
        rows.append((name, cold, *times, times[2] / times[0], *misses))
    times = "cold process", "orders chosen", "orders given", "SciPy"
    headings = "log", *times, "SciPy / chosen", "gain error", "SciPy's"
    return Table(headings, rows, "Seconds on 3,000 rows, the mean of five logs")


def coverage() -> Table:
    rows = []
    for name, closed in {"open loop": False, "closed loop": True}.items():
        held = []
        for seed in range(1000, 1200):
            data, paths = log(seed, closed=closed)
            point = jaxsid.linearise(jaxsid.fit_process(data))
            _, lower, upper = point.gain_interval()
            step = respond(paths[0], np.ones((STEP_SAMPLES, 1)))
            _, below, above = np.squeeze(point.step_interval(STEP_SAMPLES))
            inside = ((below <= step) & (step <= above))[step != 0]
            held.append([lower.item() <= paths[0, 0, 0] <= upper.item(), inside.mean()])
        rows.append((name, *np.mean(held, axis=0).tolist()))
    return Table(
        ("log", "gain", "step response"), rows, "How often 90% intervals hold, in 200 logs"
    )


if __name__ == "__main__":
    for job in (speed, coverage):
        if job.__name__ in (sys.argv[1:] or ["speed"]):
            print(job())
