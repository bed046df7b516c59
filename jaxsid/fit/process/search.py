"""One output's structure: change one thing at a time, and keep what pays its price."""

import math
from collections.abc import Iterable, Sequence

from jaxsid.fit.arma import Noise, noise_of, with_noise
from jaxsid.fit.linear_models import with_initial_states
from jaxsid.fit.process.forms import (
    Form,
    Paths,
    form_of,
    path_values,
    reshaped,
    sources,
    with_path,
)
from jaxsid.fit.process.scan import Scan
from jaxsid.solvers.filters import Series
from jaxsid.solvers.prediction_error import Estimate, Values, minimise

_ROUNDS = 3
_LINEAR = ("gain", "rate", "level", "slope")
# A parameter costs what the Bayesian criterion asks, but for two that cost what Akaike's does,
# since they are nearly always there: a second lag, without which the gain is biased, and the decay
# of a drift, without which a free run would hold its first error for ever.
_AKAIKE = 2.0


class Search:
    """Minimises the deviance plus the price of the structure."""

    def __init__(self, series: Series, meaning: Paths, noises: Sequence[Noise]) -> None:
        self.meaning, self.noises = meaning, noises
        self.unit = math.log(series.measured.sum())
        self.scans = {
            source: Scan(series, source, rules)
            for source, rules in enumerate(meaning.rules)
            if rules.forms and (rules.required or series.moves[source].any())
        }
        self.best = minimise(
            Estimate(series, meaning, with_noise({("level", 0): 0.0}, noises[0])), 3
        )

    def run(self) -> Estimate:
        self._add_paths()
        for _ in range(_ROUNDS):
            before = self._cost(self.best)
            self.best = _started(self.best)
            for source in sources(self.best.values):
                self._reshape(source)
            self._choose_noise()
            for source in sources(self.best.values):
                self._move_or_drop(source)
            moved = self._cost(self.best)
            self._add_paths()
            if self._cost(self.best) > before - self.unit and self._cost(self.best) == moved:
                break
        return self.best

    def _add_paths(self) -> None:
        """The most promising first, since inputs that move together stand in for each other."""
        waiting = set(self.scans) - set(sources(self.best.values))
        while waiting:
            found = {source: self.scans[source].best(self.best) for source in waiting}
            source = max(found, key=lambda source: found[source][0])
            waiting.remove(source)
            required = self.meaning.rules[source].required
            if required or found[source][0] > self.unit / 2:
                self._offer(self._allowed(found[source][1], source), forced=required, fresh=True)

    def _reshape(self, source: int) -> None:
        tried = {form_of(self.best.values, source)}
        while forms := [form for form in self._neighbours(source) if form not in tried]:
            tried.add(forms[0])
            fresh = forms[0].integrator != form_of(self.best.values, source).integrator
            self._offer(
                reshaped(self.best.values, source, forms[0], self.meaning.span), fresh=fresh
            )

    def _neighbours(self, source: int) -> list[Form]:
        order, integrator, zero = form_of(self.best.values, source)
        near = [Form(order + change, integrator, zero) for change in (1, -1)]
        near.append(Form(max(order, 2 - integrator), integrator, not zero))
        if integrator:
            near.append(Form(min(order + 1, 2), False, zero))
        elif path_values(self.best.values, source)[1] > math.log(self.meaning.span / 10):
            near.append(Form(order - 1, True, zero))
        return [form for form in near if form in self.meaning.rules[source].forms]

    def _choose_noise(self) -> None:
        for noise in self.noises:
            if noise != noise_of(self.best.values):
                self._offer([with_noise(self.best.values, noise)], noise=True)

    def _move_or_drop(self, source: int) -> None:
        """With the rest of the model in place, look at every dead time again."""
        score, values = self.scans[source].best(self.best)
        _, log_lag, _, zero, delay = path_values(self.best.values, source)
        if score < 6 * self.unit and not self.meaning.rules[source].required:
            self._offer([with_path(self.best.values, source, None)], fresh=True)
        near = 1 + min(math.exp(log_lag), self.meaning.span / 50) / 2 + abs(zero)
        if source in sources(self.best.values) and abs(values["dead_time", source] - delay) > near:
            self._offer(self._allowed(values, source), fresh=True)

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
    ) -> None:
        """Keep the best that these starts lead to, if it is better.

        A `fresh` start has its gains and level still to be set. New `noise` is judged with the
        paths held, which saves most of the work where it does not help.
        """
        least = math.inf if forced else self._cost(self.best)
        for values in starts:
            trial = self.best.at(values)
            target = least - (self._cost(trial) - trial.deviance)
            if fresh:
                linear = [key for key in values if key[0] in _LINEAR]
                trial = minimise(trial, only=linear, iterations=1)
            if noise:
                own = [key for key in values if key[0] in ("ar", "ma", "level", "slope")]
                trial = minimise(trial, 0.3, target + self.unit, own)
                if trial.deviance > target + self.unit / 2:
                    continue
            trial = minimise(trial, target=target)
            if self._cost(trial) < least:
                self.best, least = trial, self._cost(trial)

    def _cost(self, estimate: Estimate) -> float:
        lags = sum(name == "log_ratio" for name, _ in estimate.values)
        lags += sum(("rate", j) in estimate.values for n, j in estimate.values if n == "log_lag")
        walk = ("walk", 0) in estimate.values
        dear, cheap = len(estimate.free) - lags + walk, lags + estimate.states - walk
        return estimate.deviance + self.unit * dear + _AKAIKE * cheap


def refitted(series: Series, meaning: Paths, values: Values) -> Estimate:
    """The estimate of the structure that `values` have, starting from them."""
    return minimise(_started(minimise(Estimate(series, meaning, values), iterations=2)))


def _started(estimate: Estimate) -> Estimate:
    delays = [estimate.values["dead_time", source] for source in sources(estimate.values)]
    return with_initial_states(estimate, math.ceil(max(*delays, 0))) if delays else estimate
