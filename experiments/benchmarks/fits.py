"""The same polynomial fit in each library, which is imported only when it is used.

As a script, LIBRARY RECORD ROWS LAGS DEGREE TERMS fits to a .npy record and runs free on it.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Fit(NamedTuple):
    """The library's own model, and its free run on `(u, y)`."""

    model: Any
    run: Callable[[Any, Any], Any]


def ours(u: Any, y: Any, lags: int, degree: int, terms: int) -> Fit:
    import jaxsid

    # With u(t), as fastcan has it. SysIdentPy cannot, so it has fewer candidates.
    data, orders = jaxsid.Data(u=u, y=y), jaxsid.Lags(lags, lags + 1, 0)
    if degree == 1:
        model = jaxsid.fit_arx(data, orders)
    else:
        model = jaxsid.fit_polynomial(data, orders, degree, terms)
    return Fit(model, lambda u, y: jaxsid.predict(model, jaxsid.Data(u=u, y=y), warmup=lags))


def sysidentpy(u: Any, y: Any, lags: int, degree: int, terms: int) -> Fit:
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
    return Fit(model, lambda u, y: model.predict(X=u[:, None], y=y[:lags, None]))


def fastcan(u: Any, y: Any, lags: int, degree: int, terms: int) -> Fit:
    from fastcan.narx import make_narx

    model = make_narx(u[:, None], y, terms, lags, degree, verbose=0).fit(u[:, None], y)
    return Fit(model, lambda u, y: model.predict(u[:, None], y_init=y[: model.max_delay_]))


FITS = {"jaxsid": ours, "SysIdentPy": sysidentpy, "fastcan": fastcan}

if __name__ == "__main__":
    library, record, rows, *size = sys.argv[1:]
    signals = np.load(record)[:, : int(rows)]
    FITS[library](*signals, *map(int, size)).run(*signals)
