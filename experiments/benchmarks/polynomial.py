"""Polynomial models beside SysIdentPy and fastcan, and a state-space model beyond their reach.

Usage: python -m experiments.benchmarks.polynomial [DATA_FOLDER]. With a folder that holds
Silverbox and Wiener-Hammerstein, the timed polynomial is fitted to the first; without one, to a
simulated plant of that size. `matrix` has the other sizes, and cold starts.
"""

import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import jaxsid
from experiments.benchmarks import fits, harness
from experiments.benchmarks.fits import FITS
from jaxsid.cells.polynomial import Polynomial as PolynomialCell
from jaxsid.core.tables import Table
from jaxsid.systems import chong_training, example, kondo_records

SIZE = LAGS, DEGREE, TERMS = 5, 3, 25
TRAINING_STEPS = 30
STATES, UNITS, STATE_SPACE_STEPS, STATE_SPACE_ROWS = 6, 10, 200, 10_000


def agreement() -> Table:
    """Plain forward regression on raw terms, against SysIdentPy's FROLS."""
    from sysidentpy.basis_function import Polynomial
    from sysidentpy.model_structure_selection import FROLS

    # Without noise, terms tie exactly and either may be picked.
    cubic = chong_training()
    noise = 0.05 * np.random.default_rng(0).standard_normal(len(cubic))
    plants = {
        "Kondo (7)": kondo_records(7, 1000),
        "Kondo (9)": kondo_records(9, 1000, noise=0.05),
        "Chong": jaxsid.Data(u=cubic.u, y=cubic.y + noise),
    }
    rows = []
    for name, data in plants.items():
        options: dict[str, Any] = {"terms": 8, "centre": False, "refine": False}
        model = jaxsid.fit_polynomial(data, jaxsid.Lags(2, 2), 3, **options)
        peer = FROLS(ylag=2, xlag=2, n_terms=8, order_selection=False, basis_function=Polynomial(3))
        peer.fit(X=data.u[:, None], y=data.y[:, None])
        # SysIdentPy writes y(t-k) as 1000 + k and u(t-k) as 2000 + k.
        table = model.regressors
        codes = np.concatenate([1000 + table.y.lag, 2000 + table.u.lag, [0]])
        terms = [sorted(filter(None, codes[term])) for term in model.cell.terms[0]]
        same = terms == [sorted(filter(None, term)) for term in peer.final_model]
        gap = np.abs(jaxsid.error_reduction(model)["ratio"] - peer.err[:8]).max()
        rows.append((name, "yes" if same else "no", float(gap)))
    headings = "plant", "same terms in the same order", "largest difference in ratio"
    return Table(headings, rows, "Eight terms of degree 3, against FROLS")


def measurements(u: Any, y: Any, folder: Path) -> Iterator[tuple[str, list[float]]]:
    """Each job, with its cost for every entry of `FITS`."""
    yield (
        f"forward regression, {len(y):,} rows [s]",
        [harness.warm_seconds(lambda fit=fit: fit(u, y, *SIZE)) for fit in FITS.values()],
    )
    np.save(folder / "data.npy", [u, y])
    peaks = []
    for library in FITS:
        # A small fit first loads the library, which the second figure then leaves out.
        setup = (
            f"from {fits.__name__} import FITS, np; fit = FITS[{library!r}]\n"
            f"u, y = np.load({str(folder / 'data.npy')!r}); fit(u[:200], y[:200], 1, 2, 2)"
        )
        peaks.append(harness.peak_megabytes(setup, f"fit(u, y, *{SIZE})"))
    yield "  peak memory of the process [MB]", [whole for whole, _ in peaks]
    yield "  peak memory added by the fit [MB]", [added for _, added in peaks]
    runs = [fit(u, y, *SIZE).run for fit in FITS.values()]
    seconds = [harness.warm_seconds(lambda run=run: run(u, y)) for run in runs]
    yield "  free run [µs a step]", [1e6 * each / len(y) for each in seconds]
    yield "  free-run RMSE", [rmse(run(u, y), y) for run in runs]


def rmse(predicted: Any, y: Any) -> float:
    return float(np.sqrt(np.mean((np.ravel(predicted) - y)[LAGS:] ** 2)))


def training(u: Any, y: Any) -> Table:
    """Simulation-error training from fastcan's own terms and one-step coefficients."""
    data, (peer, run) = jaxsid.Data(u=u, y=y), fits.fastcan(u, y, *SIZE)
    coefficients = np.append(peer.coef_, peer.intercept_)
    # fastcan's feature 0 is u and 1 is y; our regressors are y(t-1)..., then u(t)...
    places = np.where(peer.feat_ids_ == 0, LAGS + peer.delay_ids_, peer.delay_ids_ - 1)
    terms = [*np.where(peer.feat_ids_ < 0, -1, places), []]
    cell = PolynomialCell.of([terms], [coefficients], 2 * LAGS + 1)
    start = jaxsid.Model(cell, jaxsid.Lags(LAGS, LAGS + 1, 0)).trimmed()

    def ours() -> Any:
        return jaxsid.train(start, data, iterations=TRAINING_STEPS)

    before = rmse(jaxsid.predict(start, data), y), rmse(run(u, y), y)
    cold, trained = harness.timed(ours)
    warm = harness.warm_seconds(ours, 3)
    # Training changes the peer's model in place, so `run` is then the trained one's.
    options = {"coef_init": coefficients, "max_nfev": TRAINING_STEPS}
    theirs, _ = harness.timed(lambda: peer.fit(u[:, None], y, **options))
    after = rmse(jaxsid.predict(trained, data), y), rmse(run(u, y), y)
    rows = [
        (job, own, other, other / own)
        for job, (own, other) in {
            "first call [s]": (cold, theirs),
            "warm [s]": (warm, theirs),
            "free-run RMSE before": before,
            "free-run RMSE after": after,
        }.items()
    ]
    caption = f"Training on simulation error from the same terms, at most {TRAINING_STEPS} steps"
    return Table(("job", "jaxsid", "fastcan", "fastcan / jaxsid"), rows, caption)


def wiener_hammerstein(records: harness.DataSet) -> Table:
    data = records.train()[-STATE_SPACE_ROWS:]
    seconds, model = harness.timed(
        lambda: jaxsid.train(
            jaxsid.state_space(data, STATES, UNITS), data, iterations=STATE_SPACE_STEPS
        )
    )
    rows = [(name, error, seconds) for name, error in records.test_errors(model).items()]
    caption = (
        f"Wiener-Hammerstein: {STATES} states, {UNITS} units, "
        f"{STATE_SPACE_STEPS} steps on the last {STATE_SPACE_ROWS:,} training rows"
    )
    return Table(("record", "free-run RMSE [mV]", "first call [s]"), rows, caption)


def main(folder: str | None = None) -> None:
    warnings.simplefilter("ignore")
    print(agreement(), end="\n\n", flush=True)
    sets = harness.data_sets(folder) if folder else {}
    large = sets["silverbox"].train() if sets else example("narendra", 65_000)
    u, y = (signal[:, 0] for signal in large.records[0])
    with tempfile.TemporaryDirectory() as scratch:
        rows = [
            (job, *costs, np.nanmin(costs[1:]) / costs[0])
            for job, costs in measurements(u, y, Path(scratch))
        ]
    caption = f"{LAGS} lags, degree {DEGREE}, {TERMS} terms"
    print(Table(("job", *FITS, "best peer / jaxsid"), rows, caption), end="\n\n", flush=True)
    print(training(u, y), end="\n\n", flush=True)
    if sets:
        print(wiener_hammerstein(sets["wiener_hammerstein"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
