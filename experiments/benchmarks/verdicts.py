"""How the report rates right and wrong gains, on simulated logs under drift and noise."""

import warnings
from collections import Counter

import numpy as np
from scipy.signal import lfilter

import jaxsid
from jaxsid.cells.linear import Linear
from jaxsid.report.review import Review
from jaxsid.report.verdict import judge

LOGS, ROWS = 30, 1000


def lag_model(gain: float, lag: float, delay: int) -> jaxsid.Model:
    pole = np.exp(-1 / lag)
    cell = Linear(np.array([[pole, gain * (1 - pole)]]), np.zeros(1))
    return jaxsid.Model(cell, jaxsid.Lags(na=1, nb=1, nk=delay))


def draw(seed: int) -> tuple[jaxsid.Data, float, int]:
    """A unit gain, moved anywhere from five times quicker than its lag to five times slower."""
    random = np.random.default_rng(seed)
    lag, delay = random.uniform(10, 40), int(random.integers(1, 10))
    hold, drift, noise = np.exp(random.uniform(np.log([0.2, 1e-3, 0.01]), np.log([5, 0.05, 0.1])))
    holds = int(lag * hold / 2) + 1, int(1.5 * lag * hold) + 2
    u = jaxsid.systems.aprbs(ROWS, hold=holds, key=seed)
    pole, (walk, white) = np.exp(-1 / lag), random.normal(size=(2, ROWS))
    y = lfilter([0] * delay + [1 - pole], [1, -pole], u) + drift * walk.cumsum() + noise * white
    return jaxsid.Data(u=u, y=y), lag, delay


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| The model's gain | Fit ≥ 80% | Green | Confirmed | In doubt | Contradicted |")
    print("|---|---|---|---|---|---|")
    for name, factor in {"Right": 1.0, "70% too high": 1.7, "40% too low": 0.6}.items():
        counts: Counter[str] = Counter()
        for data, lag, delay in map(draw, range(100, 100 + LOGS)):
            # The lag errs with the gain, which keeps the first slope and so hides the fault best.
            review = Review.of(lag_model(factor, factor * lag, delay), data)
            counts.update([judge(review).grade, *(gain.status for gain in review.gains or ())])
            counts["fits"] += bool(review.scores[0].fit[0] >= 80)
        columns = "fits", "good", "confirmed", "undetermined", "contradicted"
        print(f"| {name} | {' | '.join(str(counts[column]) for column in columns)} |")
