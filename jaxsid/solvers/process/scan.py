"""Where to start a path: the best of a grid of lags, each at every dead time at once."""

import math

import numpy as np
from scipy.fft import next_fast_len

from jaxsid.solvers.estimate import Estimate, Key
from jaxsid.solvers.filters import Series, Whitening
from jaxsid.solvers.process.forms import Form, Rules, sampled, sources, with_path

_LAG_RATIO = 2.5
_USUAL = 4.0
_UNDERDAMPED = math.log(3.0)


class Scan:
    """Unit responses to one input, to correlate with what an estimate leaves unexplained."""

    def __init__(self, series: Series, source: int, rules: Rules) -> None:
        self.source, self.rules = source, rules
        self.shapes = _shapes(rules, series.longest)
        self.earliest = rules.dead_time[0]
        self.delays = int(min(rules.dead_time[1] - self.earliest, series.longest - 1)) + 1
        self.responses = np.zeros((len(self.shapes), series.rows))
        for response, shape in zip(self.responses, self.shapes, strict=True):
            for path in sampled(self._placed({}, shape, 1.0, self.earliest), source):
                response += series.response(path)
            # What a constant and a ramp would explain is not this path's to claim.
            for rows in series.records:
                own = response[rows]
                own -= np.linspace(own[0], own[-1], len(own)) if shape[0].integrator else own[0]
        # Gaps between the records keep a delayed response out of the next one.
        self.places = np.arange(series.rows) + series.record * self.delays
        self.size = next_fast_len(int(self.places[-1]) + 1 + self.delays, True) or 1
        self.spectra = self._spectra(self.responses).conj()

    def best(self, estimate: Estimate) -> tuple[float, dict[Key, float]]:
        """About how much deviance the best path explains, and the values with it in place."""
        series, whitening, residual = estimate.series, estimate.whitening, estimate.residual
        if self.source in sources(estimate.values):
            residual = residual + sum(map(series.response, sampled(estimate.values, self.source)))
        level, errors = whitening(np.array([np.ones(series.rows), residual]))
        errors = estimate.unexplained(errors[None] - level * (level @ errors) / (level @ level))[0]
        # Or one jump in the disturbance would pass for a response to whichever move came before.
        largest = _USUAL * math.sqrt(errors @ errors / estimate.samples)
        errors = np.clip(errors, -largest, largest)
        # A delay can move a response out of the rows that are skipped.
        whole = Whitening(series, *estimate.noise, 0) if estimate.skipped else whitening
        signals = whole(np.vstack([np.ones(series.rows), self.responses]))
        level = signals[0] / np.linalg.norm(signals[0])
        weights = self._spectra(whitening.transposed(errors))
        products = np.fft.irfft(self.spectra * weights, self.size)[:, : self.delays]

        def kept(terms: np.ndarray) -> np.ndarray:
            """The sum of the terms that each further sample of delay leaves inside the records."""
            lost = np.zeros((len(terms), self.delays))
            for rows in series.records:
                last = terms[:, rows][:, : -self.delays : -1]
                lost[:, 1 : 1 + last.shape[1]] += last
            return terms.sum(axis=1)[:, None] - lost.cumsum(axis=1)

        squares = kept(signals[1:] ** 2)
        energy = np.maximum(squares - kept(signals[1:] * level) ** 2, 1e-3 * squares[:, :1]) + 1e-12
        gains = np.clip(products / energy, *self.rules.gain)
        explained = gains * (2 * products - gains * energy) / (errors @ errors + 1e-300)
        # Repeated moves fit as well one move later, so the shorter dead time is preferred.
        scores = estimate.samples * explained - 2 * np.log1p(np.arange(self.delays))
        shape, delay = np.unravel_index(scores.argmax(), scores.shape)
        start = self.shapes[shape], float(gains[shape, delay]), self.earliest + int(delay)
        return float(scores[shape, delay]), self._placed(estimate.values, *start)

    def _placed(
        self, values: dict[Key, float], shape: tuple[Form, float], gain: float, delay: float
    ) -> dict[Key, float]:
        form, lag = shape
        return with_path(values, self.source, form, gain, math.log(lag), _UNDERDAMPED, 0.0, delay)

    def _spectra(self, signals: np.ndarray) -> np.ndarray:
        spaced = np.zeros((*signals.shape[:-1], self.size))
        spaced[..., self.places] = signals
        return np.fft.rfft(spaced)


def _shapes(rules: Rules, span: int) -> list[tuple[Form, float]]:
    """The simplest forms that lead to those allowed, each with a range of lags."""
    count = max(math.ceil(math.log(span, _LAG_RATIO)), 2)
    lags = np.geomspace(0.5, max(span / 4, 1), count).tolist()
    shapes = []
    if any(not form.integrator for form in rules.forms):
        shapes += [(Form(1), lag) for lag in lags]
    if Form(2) in rules.forms and rules.log_ratio[1] > _UNDERDAMPED:
        shapes += [(Form(2), lag) for lag in lags[:-3]]
    if any(form.integrator for form in rules.forms):
        shapes += [(Form(0, True), 1.0), *((Form(1, True), lag) for lag in lags[3:-3])]
    return shapes
