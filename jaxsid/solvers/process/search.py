"""One output's structure: change one thing at a time, and keep what pays its price."""

import functools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from jaxsid.solvers.arma import NOISE_LIMITS, Noise, noise_of, with_noise
from jaxsid.solvers.estimate import Estimate, Values
from jaxsid.solvers.filters import Series
from jaxsid.solvers.prediction_error import ITERATIONS, minimise, with_best_start, with_noise_fitted
from jaxsid.solvers.process.forms import (
    NAMES,
    RINGING,
    Form,
    Paths,
    form_of,
    path_values,
    reshaped,
    sources,
    with_path,
)
from jaxsid.solvers.process.scan import Scan
from jaxsid.solvers.standard_errors import factors

_ROUNDS = 3
_WHITE = Noise(0, 0)
# The correlation of successive changes in the errors, past which they are smooth.
_SMOOTH = 0.3
# Of long records, the structure is first sought in this many measured samples.
_EXCERPT = 4096
# The steps that then take its values to all the rows.
_FROM_EXCERPT = 3
# The standard error of a lag, as a share of it, past which an integrator might do as well.
_VAGUE = 0.15
_LINEAR = ("gain", "rate", "zero", "level", "slope")
# A parameter costs what the Bayesian criterion asks, but for two that are nearly always there: a
# second lag, without which the gain is biased, and the decay of a drift, without which a free run
# would hold its first error for ever. An initial state costs what Akaike's criterion asks.
_EXPECTED, _STATE = 1.0, 2.0


class Search:
    """Minimises the deviance plus the price of the structure.

    Once its series has `spent` the `budget`, it only adds paths and chooses the noise.
    """

    def __init__(self, start: Estimate, noises: Sequence[Noise], budget: float) -> None:
        assert isinstance(start.meaning, Paths)
        self.best, self.meaning, self.noises = start, start.meaning, noises
        self.budget = budget
        self.unit = math.log(start.series.measured.sum())
        self.scan = functools.cache(lambda j: Scan(start.series, j, self.meaning.rules[j]))
        self.inputs = {
            source
            for source, rules in enumerate(self.meaning.rules)
            if rules.forms and (rules.required or start.series.moves[source].any())
        }

    @property
    def spent(self) -> bool:
        return self.best.series.spent > self.budget

    def improve(self) -> None:
        # Noise that was fitted before the paths can hide a slow one, so look without it too.
        for source in sorted(self.inputs):
            self._move(source, self.best.at(with_noise(self.best.values, _WHITE)))
        for _ in range(_ROUNDS):
            if self.best.skipped is not None:
                self.best = _started(self.best)
            for source in sources(self.best.values):
                self._reshape(source)
                self._hop(source)
            before = self._cost(self.best)
            self.best = _started(self.best)
            self._choose_noise()
            for source in sources(self.best.values):
                self._drop(source, self._move(source, self.best))
            settled = not self.add_paths() and abs(self._cost(self.best) - before) < 3 * self.unit
            if settled or self.spent:
                break

    def add_paths(self) -> bool:
        """The most promising first, since inputs that move together stand in for each other."""
        before = self.best
        waiting = self.inputs - set(sources(self.best.values))
        while waiting:
            found = {source: self.scan(source).best(self.best) for source in sorted(waiting)}
            source = max(found, key=lambda source: found[source][0])
            waiting.remove(source)
            required = self.meaning.rules[source].required
            if required or found[source][0] > self.unit / 2:
                self._offer(self._allowed(found[source][1], source), forced=required, fresh=True)
        return self.best is not before

    def finished(self) -> Estimate:
        """Beside an integrator, a drift is a walk unless its decay pays a whole price.

        A decay would say that the level's slowest swings are all the inputs' doing, and they would
        then set the rate.
        """
        noise = noise_of(self.best.values)
        walk = Noise(noise.ar - 1, max(noise.ma, 1), True)
        if ("slope", 0) not in self.best.values or noise.walk or walk not in self.noises:
            return self.best
        target = self.best.deviance + self.unit
        trial = minimise(self.best.at(with_noise(self.best.values, walk)), target=target)
        return trial if trial.deviance < target else self.best

    def offer_paths(self, other: Estimate) -> bool:
        """Whether another estimate's paths, under the present noise, led to a better one."""
        before = self.best
        noise = {key: value for key, value in before.values.items() if key[0] in NOISE_LIMITS}
        self._offer([other.values | noise], fresh=True)
        return self.best is not before

    def _reshape(self, source: int) -> None:
        tried = {form_of(self.best.values, source)}
        while forms := [form for form in self._neighbours(source) if form not in tried]:
            tried.add(forms[0])
            before, own = self.best.deviance, form_of(self.best.values, source)
            fresh = forms[0].integrator != own.integrator
            starts = reshaped(self.best.values, source, forms[0], self.meaning.span)
            self._offer(starts, fresh=fresh, changed=source)
            # After a leap, a simpler form may do as well from the new place.
            if self.best.deviance < before - 100 * self.unit:
                tried = {forms[0]}

    def _hop(self, source: int) -> None:
        """A response that starts with a corner has a best dead time between any two samples."""
        order, integrator, zero = form_of(self.best.values, source)
        low, high = self.meaning.rules[source].dead_time
        for step in (1, -1) if order + integrator - zero == 1 else ():
            while low <= (delay := self.best.values["dead_time", source] + step) <= high:
                before = self.best.deviance
                start = self.best.values | {("dead_time", source): delay}
                self._offer([start], fresh=True, changed=source)
                if self.best.deviance > before - 1:
                    break

    def _neighbours(self, source: int) -> list[Form]:
        order, integrator, zero = form_of(self.best.values, source)
        near = [Form(order + change, integrator, zero) for change in (1, -1)]
        near.append(Form(max(order, 2 - integrator), integrator, not zero))
        if integrator:
            near.append(Form(min(order + 1, 2), False, zero))
        elif self._may_integrate(source):
            summing = [Form(order - 1, True, zero), Form(1, True, zero)]
            # A lag that outlasts the records is an integrator, before other forms can mimic one.
            outlasts = self.best.values["log_lag", source] > math.log(self.meaning.span)
            near = summing + near if outlasts else near + summing
        return [form for form in near if form in self.meaning.rules[source].forms]

    def _may_integrate(self, source: int) -> bool:
        """Whether the path's lag is long beside the records, or they barely show where it ends."""
        best, key = self.best, ("log_lag", source)
        if best.values[key] > math.log(self.meaning.span / 30):
            return True
        factor = factors(best.sensitivities @ best.sensitivities.T / best.variance).factor
        return bool(np.linalg.norm(factor[:, best.free.index(key)]) > _VAGUE)

    def _choose_noise(self) -> None:
        for noise in self.noises:
            if noise != noise_of(self.best.values):
                self._offer([with_noise(self.best.values, noise)], noise=True)

    def _move(self, source: int, lens: Estimate) -> float:
        """Look at every dead time again, through the noise of `lens`. Returns the scan's score."""
        score, found = self.scan(source).best(lens)
        _, log_lag, _, zero, delay = path_values(self.best.values, source)
        near = 1 + min(math.exp(log_lag), self.meaning.span / 50) / 2 + abs(zero)
        absent = source not in sources(self.best.values)
        if score > self.unit if absent else abs(found["dead_time", source] - delay) > near:
            path = form_of(found, source), *path_values(found, source)
            start = with_path(self.best.values, source, *path)
            self._offer(self._allowed(start, source), fresh=True)
        return score

    def _drop(self, source: int, score: float) -> None:
        if score < 6 * self.unit and not self.meaning.rules[source].required:
            self._offer([with_path(self.best.values, source, None)], fresh=True)

    def _allowed(self, values: Values, source: int) -> Sequence[Values]:
        """Starts from the scan's, in the nearest form that the rules allow."""
        own, forms = form_of(values, source), self.meaning.rules[source].forms
        if own in forms:
            return [values]
        form = min(forms, key=lambda form: (form.integrator != own.integrator, sum(form)))
        return reshaped(values, source, form, self.meaning.span)

    def _offer(
        self,
        starts: Iterable[Values],
        forced: bool = False,
        fresh: bool = False,
        noise: bool = False,
        changed: int | None = None,
    ) -> None:
        """Keep the best that these starts lead to, if it is better.

        A `fresh` start has its gains and level still to be set. New `noise` is judged with the
        paths held, which saves most of the work where it does not help. So does lending the
        present sensitivities, where only the path from one input has `changed`.
        """
        lent = {}
        if changed is not None:
            if self.spent:
                return
            pairs = zip(self.best.free, self.best.sensitivities, strict=True)
            lent = {key: own for key, own in pairs if key[1] != changed or key[0] not in NAMES}
        least = math.inf if forced else self._cost(self.best)
        for values in starts:
            trial = self.best.at(values)
            target = least - self._price(trial)
            if fresh:
                linear = [key for key in values if key[0] in _LINEAR]
                trial = minimise(trial, target=-math.inf, only=linear, iterations=1, lent=lent)
            if noise:
                trial = with_noise_fitted(trial, target)
                if trial.deviance > target + self.unit / 2:
                    continue
            trial = minimise(trial, target=target, lent=lent)
            if self._cost(trial) < least:
                self.best, least = trial, self._cost(trial)

    def _cost(self, estimate: Estimate) -> float:
        return estimate.deviance + estimate.level_freedom + self._price(estimate)

    def _price(self, estimate: Estimate) -> float:
        values = estimate.values
        forms = [form_of(values, source) for source in sources(values)]
        rings = sum(path_values(values, source)[2] > RINGING for source in sources(values))
        # A walk is a drift without its decay.
        cheap = sum(form.order + form.integrator > 1 for form in forms) - noise_of(values).walk
        # An integrator is a lag too slow to see, but a stronger claim, so it saves half a price.
        # Few plants ring, so that costs as much.
        claims = (sum(form.integrator for form in forms) + rings) / 2
        dear = len(estimate.free) - cheap + claims
        return self.unit * dear + _EXPECTED * cheap + _STATE * estimate.states


def searched(
    series: Series, meaning: Paths, noises: Sequence[Noise], budget: float = math.inf
) -> Estimate:
    """The best estimate that a search finds with about `budget` sensitivities."""
    if (
        series.measured.sum() > 2 * _EXCERPT
        and (part := series.excerpt(_EXCERPT)).rows < series.rows / 2
    ):
        values = searched(part, meaning._replace(span=part.longest), noises, budget).values
        paths = [path_values(values, source) for source in sources(values)]
        # The excerpt speaks for the rest only if it holds many responses.
        if paths and all(math.exp(lag) + delay < part.rows / 40 for _, lag, _, _, delay in paths):
            search = Search(refitted(series, meaning, values, _FROM_EXCERPT), noises, budget)
            if search.add_paths():
                search.improve()
            return search.finished()
    # One record may start at rest, but several are likely to be pieces of a running plant's log.
    skipped = None if len(series.records) == 1 else 0
    start = Estimate(series, meaning, with_noise({("level", 0): 0.0}, noises[0]), skipped)
    search = Search(minimise(start, 3), noises, budget)
    search.add_paths()
    search.improve()
    # Errors with no sensor noise in them may be dynamics that the paths missed. Output error has
    # fewer local minima, so it is asked too.
    changes = np.diff(search.best.residual[search.best.whitening.used > 0])
    smooth = changes[1:] @ changes[:-1] > _SMOOTH * (changes @ changes)
    if smooth and noises[0] != _WHITE and search.inputs and not search.spent:
        plain = searched(series, meaning, [_WHITE], budget)
        if search.offer_paths(plain):
            search.improve()
    return search.finished()


def refitted(series: Series, meaning: Paths, values: Values, iterations: int) -> Estimate:
    """The estimate of the structure that `values` have, so many steps on from them."""
    start = minimise(Estimate(series, meaning, values, 0), iterations=min(iterations, 1))
    return minimise(_started(start, min(iterations, 1)), iterations=max(iterations - 1, 0))


def _started(estimate: Estimate, iterations: int = ITERATIONS) -> Estimate:
    delays = [estimate.values["dead_time", source] for source in sources(estimate.values)]
    if not delays:
        return estimate
    return with_best_start(estimate, math.ceil(max(*delays, 0)), iterations)
