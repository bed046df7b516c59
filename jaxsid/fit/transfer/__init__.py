"""Discrete transfer functions: output error, ARMAX and Box-Jenkins."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxsid.cells.transfer import Transfer
from jaxsid.core import limits
from jaxsid.core.errors import InputError
from jaxsid.core.parallel import one_blas_thread
from jaxsid.fit.checks import check_records
from jaxsid.fit.linear_models import assembled
from jaxsid.fit.transfer.polynomials import Polynomials, with_numerators_fitted
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.records.lags import Lags, Regressors, Taps
from jaxsid.solvers.estimate import Estimate, Values
from jaxsid.solvers.filters import Path, Series
from jaxsid.solvers.least_squares import check_rows
from jaxsid.solvers.prediction_error import minimise, polished, with_best_start
from jaxsid.solvers.series import output_series
from jaxsid.solvers.standard_errors import Uncertainty, uncertainty


def fit_transfer(
    data: Data, *, nb: Any = 0, nf: Any = 0, nc: Any = 0, nd: Any = 0, nk: Any = 1, na: Any = 0
) -> Model:
    """`A(q) y = B(q)/F(q) u(t - nk) + C(q)/D(q) e` by maximum likelihood, with MATLAB's orders.

    `nb` and `nf` give output error, `nc` and `nd` with them Box-Jenkins, and `na`, `nb` and `nc`
    ARMAX. `nb`, `nf` and `nk` are each a number, a list with one per input, or a matrix with a row
    per output; the others are a number or one per output. A, F and D come out stable.
    """
    check_records(data)
    shape = len(data.outputs), len(data.inputs)
    given = {"na": na, "nb": nb, "nf": nf, "nk": nk, "nc": nc, "nd": nd}
    orders = [_orders(v, n, shape[: 1 + (n in ("nb", "nf", "nk"))]) for n, v in given.items()]
    if data.inputs and not orders[1].any():
        raise InputError("nb is 0 for every input; for noise alone, leave the inputs out")
    limits.check("samples of lag", reach := int((orders[1] + orders[3]).max(initial=0)))
    if reach > data.longest:
        raise InputError(f"too few rows: {data.longest}, with lags that reach back {reach - 1}")
    counts = np.column_stack(orders[:3] + orders[4:]).sum(axis=1)
    limits.check("coefficients for one output", int(np.max(counts)))
    limits.check("paths", shape[0] * shape[1])
    meanings = [Polynomials(*(table[i].tolist() for table in orders)) for i in range(shape[0])]
    scaling = Scaling.of(data)
    with one_blas_thread(), np.errstate(all="ignore"):
        estimates = []
        for series, meaning, count in zip(
            output_series(data, scaling), meanings, counts, strict=True
        ):
            check_rows(int(series.measured.sum()), count + 1)
            estimates.append(_fitted(series, meaning))
        spreads = [uncertainty(each, trust_noise=True) for each in estimates]
        return transfer_of(data, scaling, estimates, spreads)


def _orders(given: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    table = np.array(given, object)
    whole = all(isinstance(n, int | np.integer) and 0 <= n < 2**31 for n in table.flat)
    if not whole or table.shape not in ((), shape, shape[-1:]):
        forms = (
            "one per output" if len(shape) == 1 else "one per input, or a row of those per output"
        )
        raise InputError(f"{name} takes a whole number from 0 up, or {forms}, not {given!r}")
    return np.full(shape, table, int)


def _fitted(series: Series, meaning: Polynomials) -> Estimate:
    starts = (Estimate(series, meaning, values, 0) for values in meaning.starts(series))
    fits = (minimise(with_numerators_fitted(start), iterations=100) for start in starts)
    best = min(fits, key=lambda fit: fit.deviance)
    return polished(with_best_start(best, meaning.reach), 1e-4)


def transfer_of(
    data: Data,
    scaling: Scaling,
    estimates: Sequence[Estimate],
    spreads: Sequence[Uncertainty] | None,
) -> Model:
    meanings = [each.meaning for each in estimates if isinstance(each.meaning, Polynomials)]
    outputs, inputs = len(data.outputs), len(data.inputs)
    nb, nf, nk = (
        np.array([getattr(m, name) for m in meanings], int) for name in ("nb", "nf", "nk")
    )
    na, widest = max(m.na for m in meanings), int((nf * (nb > 0)).max(initial=0))
    if inputs:
        table = Lags(nb=nb, nk=nk).regressors(inputs, outputs)._replace(reaches=None)
    else:
        none = Taps(*np.zeros((2, 0), np.int32))
        table = Regressors(none, none)
    tap = np.zeros((outputs, inputs, nb.max(initial=0)), np.int32)
    for output, source, k in np.argwhere(np.arange(tap.shape[2]) < nb[..., None]):
        own = (table.u.channel == source) & (table.u.lag == nk[output, source] + k)
        tap[output, source, k] = own.argmax()
    spread = [_spread(m, e, na, widest) for m, e in zip(meanings, estimates, strict=True)]
    a, f = np.zeros((outputs, na)), np.zeros((outputs, inputs, widest))
    cell = Transfer(a, np.zeros(tap.shape), f, np.zeros(outputs), tap, np.array(spread))

    def filled(cell: Transfer, output: int, values: Values) -> Transfer:
        a, b, f, bias = (leaf.copy() for leaf in (cell.a, cell.b, cell.f, cell.bias))
        meaning = meanings[output]
        a[output, : meaning.na], bias[output] = meaning.a(values)[1:], values["level", 0]
        for j in meaning.sources:
            b[output, j, : meaning.nb[j]] = meaning.b(values, j)
            f[output, j, : meaning.nf[j]] = meaning.f(values, j)[1:]
        return replace(cell, a=a, b=b, f=f, bias=bias)

    for output, estimate in enumerate(estimates):
        cell = filled(cell, output, estimate.values)
    return assembled(data, scaling, table, estimates, functools.partial(filled, cell), spreads)


def _spread(meaning: Polynomials, estimate: Estimate, na: int, nf: int) -> np.ndarray:
    """The mean products of one output's states."""
    series, values = estimate.series, estimate.values
    signals = [(sum(estimate.responses[:-1], np.zeros(series.rows)), na)]
    for source, lag in enumerate(meaning.nk):
        path = Path(source, lag, meaning.b(values, source), meaning.f(values, source))
        signals.append((series.response(path), nf))
    states = np.reshape(
        [s for signal, n in signals for s in series.past(signal, n)], (-1, series.rows)
    )
    return states @ states.T / series.rows
