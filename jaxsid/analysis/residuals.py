"""Correlation tests on one-step errors: is anything predictable left in them?"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtri

from jaxsid.analysis.arguments import check_level, z_score
from jaxsid.core import limits
from jaxsid.core.errors import InputError, check_count
from jaxsid.core.tables import Table, Tabular
from jaxsid.model.ensemble import as_model
from jaxsid.model.prediction import first_divergence, resolve_warmup, run_records
from jaxsid.records.data import Data, with_channels

Values = Float[np.ndarray, " time"]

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
class ResidualTests(Tabular):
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


class _Signal:
    """Values of mean 0 and variance 1, and 0 where they are not `present`.

    All are 0 if the signal varies only by rounding, or by less than `floor`.
    """

    def __init__(self, values: Values, present: Values, floor: float = 0.0) -> None:
        count = max(present.sum(), 1)
        mean = values @ present / count
        centred = (values - mean) * present
        spread = np.sqrt(centred @ centred / count)
        self.values = centred / spread if spread > max(floor, 1e-12 * abs(mean)) else 0 * centred
        self.present = present

    @staticmethod
    def with_gaps(values: Values, floor: float = 0.0) -> "_Signal":
        present = ~np.isnan(values)
        return _Signal(np.where(present, values, 0), present.astype(float), floor)

    def times(self, other: "_Signal") -> "_Signal":
        return _Signal(self.values * other.values, self.present * other.present)

    @functools.cached_property
    def autocorrelation(self) -> tuple[np.ndarray, np.ndarray]:
        """From lag 1 on, with the number of pairs in each."""
        lags = range(1, _COLOUR_LAGS + 1)
        pairs = np.maximum(_lagged_sums(self.present, self.present, lags), 1)
        return _lagged_sums(self.values, self.values, lags) / pairs, pairs


class _Pair(NamedTuple):
    name: str
    input: str | None
    residual: _Signal
    other: _Signal
    first_lag: int


def residual_tests(
    model: Any, data: Data, lags: int = 25, level: float = 0.99, warmup: int | None = None
) -> ResidualTests:
    """Autocorrelation, input cross-correlation and the Billings-Voon tests, `lags` each way.

    No pair of samples spans two records or includes a missing one.
    """
    check_count(lags, "lags")
    check_level(level)
    limits.check("samples of lag", lags)
    model = as_model(model)
    data = with_channels(data, model.channels)
    runs = run_records(model, data, 1, resolve_warmup([model], warmup))
    if where := first_divergence(runs):
        raise InputError(f"there are no residuals to test: the one-step prediction {where}")
    gap = max(lags, _COLOUR_LAGS)
    u, y = (_end_to_end(parts, gap) for parts in zip(*data.records, strict=True))
    predicted = _end_to_end([np.where(run.predicted[:, None], run.y, np.nan) for run in runs], gap)
    inputs = dict(zip(model.inputs, map(_Signal.with_gaps, u.T), strict=False))
    found = []
    for output, measured, residual in zip(model.outputs, y.T, (y - predicted).T, strict=True):
        if (count := np.isfinite(residual).sum()) <= _FEWEST_PAIRS:
            raise InputError(
                f"{output!r} has {count} samples after the warm-up; "
                f"residual tests need more than {_FEWEST_PAIRS}"
            )
        rounding = _ROUNDING * float(np.nanstd(measured))
        for pair in _pairs(_Signal.with_gaps(residual, rounding), inputs, lags):
            span = range(pair.first_lag, lags + 1)
            found.append((output, pair.name, pair.input, np.array(span), *_correlate(pair, span)))
    judged = sum(int((span >= 0).sum()) for *_, span, _, _ in found)
    each, joint = z_score(level), -ndtri((1 - level) / 2 / judged)
    tests = [
        Correlation(name, output, source, span, values, each * spread, joint * spread)
        for output, name, source, span, values, spread in found
    ]
    return ResidualTests(tuple(tests), level)


def _pairs(e: _Signal, inputs: dict[str, _Signal], lags: int) -> Iterator[_Pair]:
    squared = e.times(e)
    yield _Pair("e with past e", None, e, e, 1)
    for name, u in inputs.items():
        u_squared = u.times(u)
        yield _Pair("e with u", name, e, u, -lags)
        yield _Pair("e with u²", name, e, u_squared, -lags)
        # With a symmetric input, the Billings-Voon tests are blind to saturation and dead zones.
        # The part of the cube that is linear in u would only hide them.
        cube = u.values * u.values * u.values
        linear = cube @ u.values / max(u.present.sum(), 1) * u.values
        cubed = _Signal(cube - linear, u.present, _ROUNDING)
        yield _Pair("e with u³", name, e, cubed, -lags)
        yield _Pair("e² with u²", name, squared, u_squared, -lags)
        yield _Pair("e with past e·u", name, e, e.times(u), 1)
    if not inputs:
        yield _Pair("e with past e²", None, e, squared, 1)
        yield _Pair("e² with past e²", None, squared, squared, 1)


def _correlate(pair: _Pair, lags: range) -> tuple[np.ndarray, np.ndarray]:
    """The correlations, and their standard errors if the model is true."""
    a, b = pair.residual, pair.other
    pairs = np.maximum(_lagged_sums(a.present, b.present, lags), 1)
    # Bartlett's variance allows for colour. That of the products themselves allows for heavy
    # tails and for noise whose size varies.
    least = 1.0 if pair.input is None else _bartlett_factor(a, b)
    variance = np.maximum(least, _lagged_sums(a.values**2, b.values**2, lags) / pairs)
    spread = np.where(pairs >= _FEWEST_PAIRS, np.sqrt(variance / pairs), np.inf)
    return _lagged_sums(a.values, b.values, lags) / pairs, spread


def _bartlett_factor(residual: _Signal, other: _Signal) -> float:
    """The sum over all lags of the product of the two autocorrelations, and at least 1."""
    own, pairs = residual.autocorrelation
    # Chance correlations of a white residual would add only noise to the sum.
    real = abs(own) * np.sqrt(pairs) > 3.5
    if not real.any():
        return 1.0
    return max(1.0, 1 + 2 * float(own[real] @ other.autocorrelation[0][real]))


def _lagged_sums(a: Values, b: Values, lags: range) -> Float[np.ndarray, " lags"]:
    """The sum of a(t) b(t - lag) for each lag. Both end in more zeros than the longest lag."""
    early = max(-lags.start, 0)
    shifted = np.concatenate([np.zeros(early), a[max(lags.start, 0) :]])
    return np.correlate(shifted, b[: len(shifted) - len(lags) + 1])


def _end_to_end(tables: Sequence[np.ndarray], gap: int) -> np.ndarray:
    """The records in one table, with enough NaN after each that no lag reaches the next."""
    blank = np.full((gap, tables[0].shape[1]), np.nan)
    return np.concatenate([part for table in tables for part in (table, blank)])
