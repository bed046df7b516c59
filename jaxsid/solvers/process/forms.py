"""The forms that a path can take, what their values mean, and starts for one form from another."""

import functools
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import NamedTuple

from jaxsid.cells.process import NO_LAG, readout, transition
from jaxsid.solvers.arma import NOISE_LIMITS, noise_polynomials
from jaxsid.solvers.estimate import Key, Limits, Surprise, Values
from jaxsid.solvers.filters import CONSTANT, Path

# The names of a path's values. An integrating path has a `rate` in place of a `gain`.
# The `zero` is held times the gain, so that a fit can change the gain's sign and keep the rest.
NAMES = ("gain", "rate", "log_lag", "log_ratio", "zero", "dead_time")
# Unless told otherwise, no longer dead time is looked for.
LONGEST_DELAY = 1000
EQUAL_LAGS = math.log(0.25)
# Past this ratio a pair of lags overshoots visibly.
RINGING = math.log(0.5)
_SUM = (1.0, -1.0)
# In NumPy's place, which takes ten times as long over single numbers.
_SCALARS = SimpleNamespace(**vars(math), abs=abs, where=lambda test, yes, no: yes if test else no)


class Form(NamedTuple):
    """A path's number of lags, and whether it has an integrator and a zero."""

    order: int
    integrator: bool = False
    zero: bool = False


# Those without feedthrough, whose samples are continuous in the dead time.
FORMS = tuple(
    Form(order, integrator, zero)
    for integrator in (False, True)
    for order in range(3)
    for zero in (False, True)
    if order + integrator > zero
)


class Rules(NamedTuple):
    """What one path may be, in scaled units and samples. A `required` one is never left out."""

    dead_time: tuple[float, float]
    forms: tuple[Form, ...] = FORMS
    gain: tuple[float, float] = (-math.inf, math.inf)
    log_ratio: tuple[float, float] = (-9.0, 9.0)
    required: bool = False


class Paths(NamedTuple):
    """The parametrisation of one output, whose longest record has `span` rows."""

    rules: Sequence[Rules]
    span: int

    def paths(self, values: Values) -> list[Path]:
        found = [path for source in sources(values) for path in sampled(values, source)]
        if ("slope", 0) in values:
            return [*found, Path(CONSTANT, 0, (values["slope", 0],), _SUM)]
        return [*found, Path(CONSTANT, 0, (values["level", 0],))]

    def noise(self, values: Values) -> tuple[tuple[float, ...], tuple[float, ...]]:
        return noise_polynomials(values)

    def prior(self, values: Values) -> list[Surprise]:
        """A weak log shows how late a response is, but hardly how much of that is dead time.

        The likelihood then peaks at no dead time or at no lag. A Beta(2, 2) prior on the dead
        time's share keeps the fit between them, and moves one that the log settles by little.
        """
        found = []
        for source in sources(values):
            _, log_lag, _, _, delay = path_values(values, source)
            late, lag = max(delay, 0) + 1, math.exp(log_lag)
            half = math.log(late / (lag + 1)) / 2
            size = math.copysign(2 * math.sqrt(math.log(math.cosh(half))), half)
            slope = math.tanh(half) / size if size else math.sqrt(0.5)
            of_delay, of_lag = slope / late * (delay >= 0), -slope * lag / (lag + 1)
            slopes = {("dead_time", source): of_delay, ("log_lag", source): of_lag}
            found.append(Surprise(size, slopes))
        return found

    def limits(self, key: Key, values: Values) -> Limits:
        name, source = key
        if name in ("level", "slope", "zero"):
            return Limits()
        if name not in NAMES:
            return NOISE_LIMITS[name]
        rules, lag = self.rules[source], math.exp(values.get(("log_lag", source), 0))
        if name == "dead_time":
            return Limits(*rules.dead_time, max(lag, 2))
        if name == "log_lag":
            return Limits(math.log(0.02), math.log(10 * self.span), 1)
        return Limits(*rules.log_ratio, 1.5) if name == "log_ratio" else Limits(*rules.gain)


def sources(values: Values) -> list[int]:
    """The inputs that have a path."""
    return sorted(source for name, source in values if name == "dead_time")


def form_of(values: Values, source: int) -> Form:
    order = (("log_lag", source) in values) + (("log_ratio", source) in values)
    return Form(order, ("rate", source) in values, ("zero", source) in values)


def path_values(values: Values, source: int) -> tuple[float, float, float, float, float]:
    """The gain, log lag, log ratio, zero and dead time, as the cell holds them."""
    gain = values.get(("gain", source), values.get(("rate", source), 0.0))
    return (
        gain,
        values.get(("log_lag", source), NO_LAG),
        values.get(("log_ratio", source), NO_LAG),
        values.get(("zero", source), 0.0) / gain if gain else 0.0,
        values.get(("dead_time", source), 0.0),
    )


def with_path(values: Values, source: int, form: Form | None, *numbers: float) -> dict[Key, float]:
    """`values` with another path from this input, or none. Numbers are as in `path_values`."""
    kept = {key: value for key, value in values.items() if key[1] != source or key[0] not in NAMES}
    if form is not None:
        has = not form.integrator, form.integrator, form.order > 0, form.order > 1, form.zero, True
        gain, log_lag, log_ratio, zero, delay = numbers
        own = zip(NAMES, (gain, gain, log_lag, log_ratio, zero * gain, delay), has, strict=True)
        kept |= {(name, source): float(value) for name, value, present in own if present}
    offsets = {name: kept.pop((name, 0), 0.0) for name in ("level", "slope")}
    offset = "slope" if any(name == "rate" for name, _ in kept) else "level"
    return kept | {(offset, 0): offsets[offset]}


def sampled(values: Values, source: int) -> list[Path]:
    """The filters that add up to a path: its lags, and its integrator."""
    return _sampled(source, form_of(values, source), *path_values(values, source))


@functools.lru_cache(512)
def _sampled(source: int, form: Form, gain: float, *shape: float) -> list[Path]:
    return [
        Path(source, lag, tuple(gain * weight for weight in numerator), denominator)
        for lag, numerator, denominator in _unit_filters(form, *shape)
    ]


def _unit_filters(
    form: Form, log_lag: float, log_ratio: float, zero: float, dead_time: float
) -> list[tuple[int, tuple[float, ...], tuple[float, ...]]]:
    lag, ratio, whole = math.exp(log_lag), math.exp(log_ratio), math.floor(dead_time)
    part = 1 + whole - dead_time
    filters: list = [(whole + 1, (part, 1 - part), _SUM)] if form.integrator else []
    if not form.order:
        return filters
    ((a, b), (c, d)), *early = (transition(_SCALARS, ratio, t / lag) for t in (1, part, 1 + part))
    of_value, of_rate = readout(_SCALARS, lag, ratio, zero, form.integrator)
    first, second = (of_value * (1 - left) - of_rate * rate for (left, _), (rate, _) in early)
    trace = a + d
    denominator = (1.0, -trace, a * d - b * c)[: form.order + 1]
    numerator = (first, second - first - trace * first)[: form.order]
    # The last weight makes the static gain exact, however slow the lags.
    last = of_value * sum(denominator) - sum(numerator)
    return [*filters, (whole + 1, (*numerator, last), denominator)]


def reshaped(values: Values, source: int, form: Form, span: int) -> list[dict[Key, float]]:
    """Starts for a path of another form, which respond much as the present one does."""
    old = form_of(values, source)
    gain, log_lag, log_ratio, zero, delay = path_values(values, source)
    if log_ratio > RINGING and form == old._replace(zero=not old.zero):
        # A ringing pair is not two lags, and keeps its shape.
        zeros = (-0.1, 0.5) if form.zero else (0,)
        period = math.exp(log_lag + log_ratio / 2)
        pair = gain, log_lag, log_ratio
        return [with_path(values, source, form, *pair, z * period, delay) for z in zeros]
    total = math.exp(log_lag) * (old.order > 0)
    second = total * min(math.exp(log_ratio), 0.3) * (old.order > 1)
    lags = [lag for lag in (total - second, second) if lag]
    if old.zero and not form.zero:
        delay, lags[0] = delay - min(zero, 0), max(lags[0] - max(zero, 0), lags[0] / 5)
    if form.integrator and not old.integrator:
        gain /= lags.pop(0)
    elif old.integrator and not form.integrator:
        gain, lags = gain * span, [span, *lags]
    while len(lags) > form.order:
        delay += 0.7 * lags.pop()
    while len(lags) < form.order:
        lags.append(min(0.15 * min(lags, default=math.inf), max(delay, 1) / 2))
        delay -= 0.7 * lags[-1]
    shapes = [(lags, zero, delay)]
    if form.zero and not old.zero:
        # An inverse response passes for dead time, and a zero beside a slow lag for nothing.
        inverse = max(0.6 * delay, 0.1 * lags[0])
        slow, *folded = 3 * lags[0], *lags[form.order - 1 :]
        shapes = [
            ([lags[0], *(max(lag, inverse / 2) for lag in lags[1:])], -inverse, delay - inverse),
            ([slow, *lags[: form.order - 1]], slow - folded[0], delay + 0.7 * folded[0]),
        ]
    starts = []
    for lags, zero, delay in shapes:
        total = sum(lags) or 1.0
        ratio = math.prod(lags) / total**2
        numbers = gain, math.log(total), math.log(ratio), zero, delay
        starts.append(with_path(values, source, form, *numbers))
    return starts
