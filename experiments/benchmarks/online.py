"""A step of `Filter` beside one of filterpy, on linear models of the same size."""

import jax
import numpy as np
from filterpy.kalman import KalmanFilter
from scipy.signal import lfilter

import jaxsid
from experiments.benchmarks.harness import warm_seconds

ROWS, LOOPED = 50_000, 2_000


def microseconds(model: jaxsid.Model, adapt: bool, data: jaxsid.Data) -> list[float]:
    """Per sample: from Python, under `scan`, in `run`, and in filterpy with as many states."""
    online = jaxsid.Filter(model, adapt)
    first = online.init(data[:500])
    rows = list(zip(data.u[:LOOPED], data.y[:LOOPED], strict=True))

    def looped() -> None:
        belief = first
        for u, y in rows:
            belief, _ = online.step(belief, u, y)

    size = len(first.mean) + (len(jaxsid.parameters(first.model)) if adapt else 0)
    peer = KalmanFilter(size, 1, 1)
    peer.F, peer.B, peer.H = 0.9 * np.eye(size), np.ones((size, 1)), np.ones((1, size))

    def in_filterpy() -> None:
        for u, y in rows:
            peer.update(y)
            peer.predict(u)

    scan = jax.jit(lambda *rows: jax.lax.scan(lambda b, row: online.step(b, *row), first, rows)[1])
    with jax.enable_x64(True):
        scanned = warm_seconds(lambda: scan(data.u, data.y)) / ROWS
    run = warm_seconds(lambda: online.run(first, data)[1]) / ROWS
    python, other = (warm_seconds(job) / LOOPED for job in (looped, in_filterpy))
    return [1e6 * seconds for seconds in (python, scanned, run, other)]


def main() -> None:
    rng = np.random.default_rng(0)
    u = np.repeat(rng.uniform(-1, 1, ROWS // 20), 20)
    data = jaxsid.Data(u=u, y=lfilter([0, 0.1], [1, -1.4, 0.45], u) + rng.normal(0, 0.05, ROWS))
    models = {
        "ARX, 2 states": jaxsid.fit_arx(data[:2000], jaxsid.Lags(na=2, nb=2)),
        "Process, 2 states": jaxsid.fit_process(data[:2000], disturbance="none"),
        "State space, 4 states": jaxsid.state_space(data[:2000], order=4, hidden=0),
    }
    print("| Model | Adapts | Step, µs | `scan`, µs | `run`, µs | filterpy, µs | Over `scan` |")
    print("|---|---|---|---|---|---|---|")
    for name, model in models.items():
        for adapt in (False, True):
            times = microseconds(model, adapt, data)
            cells = " | ".join(f"{value:.3g}" for value in (*times, times[3] / times[1]))
            print(f"| {name} | {'yes' if adapt else 'no'} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
