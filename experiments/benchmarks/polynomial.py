"""ARX and polynomial models beside SysIdentPy and fastcan.

Usage: python -m experiments.benchmarks.polynomial [DATA_FOLDER]. With a folder that holds
Silverbox, the timed polynomial is fitted to it; without one, to a simulated plant of that size.
"""

import inspect
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import jaxsid
from experiments.benchmarks import harness
from jaxsid.systems import chong_training, example, kondo_records
from jaxsid.tables import Table

LAGS, DEGREE, TERMS = 5, 3, 25
ROWS = 500, 50_000, 5_000_000

# A fit returns the model's free run. Each imports its own library, as it also runs on its own.
Run = Callable[[], Any]


def ours(u: Any, y: Any, lags: int, degree: int, terms: int) -> Run:
    import jaxsid

    # With u(t), as fastcan has it. SysIdentPy cannot, so it has fewer candidates.
    data, orders = jaxsid.Data(u=u, y=y), jaxsid.Lags(lags, lags + 1, 0)
    if degree == 1:
        model = jaxsid.fit_arx(data, orders)
    else:
        model = jaxsid.fit_polynomial(data, orders, degree, terms)
    return lambda: jaxsid.predict(model, data, warmup=lags)


def sysidentpy(u: Any, y: Any, lags: int, degree: int, terms: int) -> Run:
    from sysidentpy.basis_function import Polynomial
    from sysidentpy.model_structure_selection import FROLS
    from sysidentpy.parameter_estimation import LeastSquares

    model = FROLS(
        ylag=lags,
        xlag=lags,
        n_terms=terms,
        order_selection=False,
        estimator=LeastSquares(),
        basis_function=Polynomial(degree),
    ).fit(X=u[:, None], y=y[:, None])
    return lambda: model.predict(X=u[:, None], y=y[:lags, None])


def fastcan(u: Any, y: Any, lags: int, degree: int, terms: int) -> Run:
    from fastcan.narx import make_narx

    model = make_narx(u[:, None], y, terms, lags, degree, verbose=0).fit(u[:, None], y)
    return lambda: model.predict(u[:, None], y_init=y[: model.max_delay_])


FITS = ours, sysidentpy, fastcan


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


def measurements(large: jaxsid.Data, folder: Path) -> Iterator[tuple[str, list[float]]]:
    """Each job, with its cost for every entry of `FITS`."""

    def seconds(data: jaxsid.Data, *size: int) -> list[float]:
        return [harness.warm_seconds(lambda fit=fit: fit(data.u, data.y, *size)) for fit in FITS]

    def script(fit: Any, data: jaxsid.Data, *size: int) -> tuple[str, str]:
        np.save(folder / "data.npy", [data.u, data.y])
        header = "import numpy as np\nAny = Run = object\n"
        load = f"u, y = np.load({str(folder / 'data.npy')!r})\n"
        return header + inspect.getsource(fit) + load, f"{fit.__name__}(u, y, *{size})"

    size = LAGS, DEGREE, TERMS
    yield f"forward regression, {len(large):,} rows [s]", seconds(large, *size)
    peaks = []
    for fit in FITS:
        setup, job = script(fit, large, *size)
        # A small fit first loads the library, which the second figure then leaves out.
        setup += f"{fit.__name__}(u[:200], y[:200], 1, 2, 2)"
        peaks.append(harness.peak_megabytes(setup, job))
    yield "  peak memory of the process [MB]", [whole for whole, _ in peaks]
    yield "  peak memory added by the fit [MB]", [added for _, added in peaks]
    runs = [fit(large.u, large.y, *size) for fit in FITS]
    yield "  free run [µs a step]", [1e6 * harness.warm_seconds(run) / len(large) for run in runs]
    yield (
        "  free-run RMSE",
        [float(np.sqrt(np.mean((np.ravel(run()) - large.y) ** 2))) for run in runs],
    )
    for rows in ROWS:
        data = example("narendra", rows)
        yield f"ARX with 3 lags, {rows:,} rows [s]", seconds(data, 3, 1, 6)
        yield f"8 terms of degree 2 with 2 lags, {rows:,} rows [s]", seconds(data, 2, 2, 8)
    small = example("narendra", 1000)
    for name, size in (("ARX", (3, 1, 6)), ("polynomial", (2, 3, 8))):
        commands = [
            [sys.executable, "-c", "".join(script(fit, small, *size)) + "()"] for fit in FITS
        ]
        times = [harness.warm_seconds(lambda c=c: harness.process_seconds(c), 3) for c in commands]
        yield f"whole process, {name} and free run, 1,000 rows [s]", times


def main(folder: str | None = None) -> None:
    warnings.simplefilter("ignore")
    print(agreement(), end="\n\n", flush=True)
    large = (
        harness.data_sets(folder)["silverbox"].train() if folder else example("narendra", 65_000)
    )
    large = jaxsid.Data(u=large.records[0].u[:, 0], y=large.records[0].y[:, 0])
    with tempfile.TemporaryDirectory() as scratch:
        rows = [
            (job, *costs, np.nanmin(costs[1:]) / costs[0])
            for job, costs in measurements(large, Path(scratch))
        ]
    headings = "job", "jaxsid", "SysIdentPy", "fastcan", "best peer / jaxsid"
    print(Table(headings, rows, f"The first rows: {LAGS} lags, degree {DEGREE}, {TERMS} terms"))


if __name__ == "__main__":
    main(*sys.argv[1:])
