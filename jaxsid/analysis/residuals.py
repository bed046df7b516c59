"""Correlation tests on one-step errors: is anything predictable left in them?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtri

from jaxsid import limits
from jaxsid.data import Data
from jaxsid.errors import InputError
from jaxsid.model.ensemble import as_model
from jaxsid.model.prediction import first_divergence, resolve_warmup, run_records
from jaxsid.tables import Table

Signal = Float[np.ndarray, " time"]

# What each test's failure suggests. e is the residual and u an input, both less their means.
MEANINGS = {
    "e with past e": "the errors are predictable from earlier errors",
    "e with u": "part of the input's effect is missed",
    "e with u²": "an even nonlinear effect of the input is missed",
    "e with u³": "an odd nonlinear effect of the input is missed",
    "e² with u²": "the size of the errors depends on the input",
    "e with past e·u": "the input and the noise interact",
    "e with past e²": "a nonlinear effect of earlier errors is missed",
    "e² with past e²": "large errors come in bursts",
}
_FEWEST_PAIRS = 20
_COLOUR_LAGS = 100
# Errors below this part of an output's standard deviation are rounding, whose pattern is no fault.
_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class Correlation:
    """One test. `values[i]` correlates the residual at t with the other signal at t - `lags[i]`.

    For a true model each value lies within ±`band` with the chosen probability, and all values of
    all tests together within ±`limit`. Negative lags show feedback in the data, and are not judged.
    """

    name: str
    output: str
    input: str | None
    lags: Int[np.ndarray, " lags"]
    values: Float[np.ndarray, " lags"]
    band: Float[np.ndarray, " lags"]
    limit: Float[np.ndarray, " lags"]

    @property
    def worst(self) -> int:
        """The index of the judged lag that is nearest its limit, or furthest past it."""
        return int(np.argmax(np.where(self.lags >= 0, abs(self.values) / self.limit, -1)))

    @property
    def passed(self) -> bool:
        return bool(abs(self.values[self.worst]) <= self.limit[self.worst])


@dataclass(frozen=True, repr=False, eq=False)
class ResidualTests:
    """Every test of every output. A true model has `passed` with probability `level` or more."""

    tests: tuple[Correlation, ...]
    level: float

    @property
    def passed(self) -> bool:
        return all(test.passed for test in self)

    def __iter__(self) -> Iterator[Correlation]:
        return iter(self.tests)

    def table(self) -> Table:
        rows = [
            (
                *(test.output, test.name, test.input or "", int(test.lags[test.worst])),
                *(round(float(part[test.worst]), 3) for part in (test.values, test.limit)),
                "pass" if test.passed else f"FAIL: {MEANINGS[test.name]}",
            )
            for test in self
        ]
        headings = ("output", "test", "input", "worst lag", "correlation", "limit", "result")
        caption = f"one-step residuals e; a true model passes all with probability {self.level:g}"
        return Table(headings, rows, caption)

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


class _Pair(NamedTuple):
    name: str
    input: str | None
    residual: Signal
    other: Signal
    first_lag: int


def residual_tests(
    model: Any, data: Data, lags: int = 25, level: float = 0.99, warmup: int | None = None
) -> ResidualTests:
    """Autocorrelation, input cross-correlation and the Billings-Voon tests, `lags` each way.

    No pair of samples spans two records or includes a missing one.
    """
    if not isinstance(lags, int | np.integer) or lags < 1:
        raise InputError(f"lags is a whole number from 1 up, not {lags!r}")
    if not 0 < level < 1:
        raise InputError(f"the level is a probability between 0 and 1, such as 0.99, not {level}")
    limits.check("samples of lag", lags)
    model = as_model(model)
    data = data.aligned_to(model.channels)
    runs = run_records(model, data, 1, resolve_warmup([model], warmup))
    if where := first_divergence(runs):
        raise InputError(f"there are no residuals to test: the one-step prediction {where}")
    gap = max(lags, _COLOUR_LAGS)
    u, y = (_end_to_end(parts, gap) for parts in zip(*data.records, strict=True))
    predicted = _end_to_end([np.where(run.predicted[:, None], run.y, np.nan) for run in runs], gap)
    inputs = dict(zip(model.inputs, map(_standard, u.T), strict=True))
    found = []
    for output, measured, residual in zip(model.outputs, y.T, (y - predicted).T, strict=True):
        if (count := np.isfinite(residual).sum()) <= _FEWEST_PAIRS:
            raise InputError(
                f"{output!r} has {count} samples after the warm-up; "
                f"residual tests need more than {_FEWEST_PAIRS}"
            )
        rounding = _ROUNDING * float(np.nanstd(measured))
        for pair in _pairs(_standard(residual, rounding), inputs, lags):
            span = np.arange(pair.first_lag, lags + 1)
            found.append((output, pair.name, pair.input, span, *_correlate(pair, span)))
    judged = sum(int((span >= 0).sum()) for *_, span, _, _ in found)
    each, joint = ndtri(1 - (1 - level) / 2), ndtri(1 - (1 - level) / 2 / judged)
    tests = [
        Correlation(name, output, source, span, values, each * spread, joint * spread)
        for output, name, source, span, values, spread in found
    ]
    return ResidualTests(tuple(tests), level)


def _pairs(e: Signal, inputs: dict[str, Signal], lags: int) -> Iterator[_Pair]:
    squared = _standard(e**2)
    yield _Pair("e with past e", None, e, e, 1)
    for name, u in inputs.items():
        u_squared = _standard(u**2)
        yield _Pair("e with u", name, e, u, -lags)
        yield _Pair("e with u²", name, e, u_squared, -lags)
        # With a symmetric input, the Billings-Voon tests are blind to saturation and dead zones.
        # The part of the cube that is linear in u would only hide them.
        cubed = _standard(u**3 - np.nanmean(u**4) * u, _ROUNDING)
        yield _Pair("e with u³", name, e, cubed, -lags)
        yield _Pair("e² with u²", name, squared, u_squared, -lags)
        yield _Pair("e with past e·u", name, e, _standard(e * u), 1)
    if not inputs:
        yield _Pair("e with past e²", None, e, squared, 1)
        yield _Pair("e² with past e²", None, squared, squared, 1)


def _correlate(pair: _Pair, lags: Int[np.ndarray, " lags"]) -> tuple[np.ndarray, np.ndarray]:
    """The correlations, and their standard errors if the model is true."""
    a, b = pair.residual, pair.other
    values, pairs = _lagged_means(a, b, lags)
    # Bartlett's variance allows for colour. That of the products themselves allows for heavy
    # tails and for noise whose size varies.
    colour = 1.0 if pair.input is None else _bartlett_factor(a, b)
    variance = np.maximum(colour, _lagged_means(a**2, b**2, lags)[0])
    return values, np.where(pairs >= _FEWEST_PAIRS, np.sqrt(variance / pairs), np.inf)


def _bartlett_factor(residual: Signal, other: Signal) -> float:
    """The sum over all lags of the product of the two autocorrelations, and at least 1."""
    lags = np.arange(1, _COLOUR_LAGS + 1)
    own, pairs = _lagged_means(residual, residual, lags)
    # Chance correlations of a white residual would add only noise to the sum.
    real = abs(own) * np.sqrt(pairs) > 3.5
    return max(1.0, 1 + 2 * float(own[real] @ _lagged_means(other, other, lags[real])[0]))


def _lagged_means(a: Signal, b: Signal, lags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of a(t) b(t - lag) for each lag, and the number of pairs in it, at least 1."""

    def sums(a: Signal, b: Signal) -> np.ndarray:
        later = [(a[k:], b) if k >= 0 else (b[-k:], a) for k in lags]
        return np.array([late @ early[: len(late)] for late, early in later])

    pairs = np.maximum(sums(1.0 - np.isnan(a), 1.0 - np.isnan(b)), 1)
    return sums(np.nan_to_num(a), np.nan_to_num(b)) / pairs, pairs


def _standard(signal: Signal, floor: float = 0.0) -> Signal:
    """Mean 0 and variance 1; or all 0, if it varies by rounding or by less than `floor`."""
    mean, spread = np.nanmean(signal), np.nanstd(signal)
    return (signal - mean) / spread if spread > max(floor, 1e-12 * abs(mean)) else 0 * signal


def _end_to_end(tables: Sequence[np.ndarray], gap: int) -> np.ndarray:
    """The records in one table, with enough NaN after each that no lag reaches the next."""
    return np.vstack([np.pad(t, ((0, gap), (0, 0)), constant_values=np.nan) for t in tables])
