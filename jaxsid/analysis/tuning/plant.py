"""What tuning needs of a model: its frequency response, and how far off that may be."""

import contextlib
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Complex

from jaxsid.analysis.arguments import z_score
from jaxsid.analysis.linearisation import Linearisation, linearised
from jaxsid.analysis.responses import Transfer, integrating, marginal
from jaxsid.core import limits
from jaxsid.core.errors import InputError
from jaxsid.model.covariance import has_covariance, main_member
from jaxsid.model.ensemble import Ensemble, weighted_members

LEVEL = 0.99
_ERRORS = z_score(LEVEL)
# The contour passes z = 1 on a quarter circle of this many points, and then follows |z| = 1.
ARC = 8
_PER_DECADE, _PER_STATE, _RIM = 50, 6, 8


class Plant(NamedTuple):
    """`response` at `logs`, the values of log z on the upper half of Nyquist's contour.

    Each row of `spread` is one standard error along an independent direction. `unknown` marks
    what the records say nothing of. An output that is `late` answers within its own sample, so
    a controller has it one sample on. That delay is included.
    """

    logs: Complex[Any, " points"]
    response: Complex[Any, "points outputs inputs"]
    spread: Complex[Any, "directions points outputs inputs"]
    unknown: Bool[Any, "points outputs inputs"]
    late: Bool[Any, " outputs"]
    unstable: Complex[Any, " poles"]
    transfer: Transfer
    tick: float

    @staticmethod
    def of(point: Linearisation) -> "Plant":
        logs, late = _contour(point), point.D.any(axis=1)

        def delayed(linear: Linearisation) -> Transfer:
            return lambda logs: linear.transfer(logs) * np.exp(-np.outer(logs, late))[..., None]

        response, poles = delayed(point)(logs), point.poles
        spread, unknown = np.zeros((0, *response.shape)), np.zeros(response.shape, bool)
        model, u, y, _ = point.origin
        if has_covariance(model):
            rows = len(main_member(model).info.details["covariance_factor"])
            limits.check_size("this model's uncertainty", rows, response.size, itemsize=16)
            spread, unknown = point.deviations(lambda own: delayed(own)(logs))
        if isinstance(model, Ensemble):
            members = []
            for member, weight in weighted_members(model):
                with contextlib.suppress(InputError):  # It may not rest where the others do.
                    share = np.sqrt(abs(weight) / abs(model.weights).sum(axis=0))[:, None]
                    members.append(share * (delayed(linearised(member, u, y))(logs) - response))
            spread = np.concatenate([spread, np.reshape(members, (-1, *response.shape))])
        unstable = poles[(abs(poles) > 1 + marginal()) & ~integrating(poles)]
        tick = point.sample_time or 1.0
        return Plant(logs, response, spread, unknown, late, unstable, delayed(point), tick)

    def among(self, outputs: Any, inputs: Any) -> "Plant":
        """The paths between these channels, in this order."""
        own = (..., *np.ix_(outputs, inputs))
        return self._replace(
            response=self.response[own],
            spread=self.spread[own],
            unknown=self.unknown[own],
            late=self.late[outputs],
            transfer=lambda logs: self.transfer(logs)[own],
        )

    def unstable_in_response(self) -> Complex[Any, " poles"]:
        """Those of the model's unstable poles that these paths have."""
        logs = np.log(self.unstable.astype(complex))
        near, far = (abs(self.transfer(logs + step * logs.real)) for step in (1e-4, 1e-2))
        return self.unstable[(near > 10 * far).any(axis=(1, 2))]


class Uncertain(NamedTuple):
    """One path or loop on the contour, with its `spread` as a share of its `response`."""

    response: Complex[Any, " points"]
    spread: Complex[Any, "directions points"]
    unknown: Bool[Any, " points"]

    @staticmethod
    def of(response: np.ndarray, spread: np.ndarray, unknown: Any) -> "Uncertain":
        return Uncertain(response, spread / np.where(response == 0, 1, response), unknown)

    def rim(self) -> Complex[Any, "variants points"]:
        """Responses on the edge of the ellipse of magnitudes and phases, at each point."""
        parts = np.array([self.spread.real, self.spread.imag])
        variances, axes = np.linalg.eigh(np.einsum("idp,jdp->pij", parts, parts))
        turns = 2 * np.pi * np.arange(_RIM) / _RIM
        halves = _ERRORS * axes * np.sqrt(np.maximum(variances, 0))[:, None, :]
        size, phase = (halves @ [np.cos(turns), np.sin(turns)]).transpose(1, 2, 0)
        size = np.where(size > 0, 1 + size, np.exp(np.maximum(size, -2)))
        rim = self.response * size * np.exp(1j * np.clip(phase, -np.pi, np.pi))
        return np.where(self.unknown, abs(self.response) * np.exp(1j * turns)[:, None], rim)

    def sign_is_known(self) -> bool:
        """Whether the response is surely not zero at rest, or on its first lag's way down.

        A log that is short beside a lag leaves the gain wide open, but not the first slope.
        """
        response = self.response[ARC:]
        size, phase = abs(response), np.unwrap(np.angle(response))
        slow = np.logical_and.accumulate((abs(phase - phase[0]) < 1.7) & (size < 1.05 * size[0]))
        sure = _ERRORS * np.linalg.norm(self.spread.real[:, ARC:], axis=0) < 1
        return bool((slow & sure).any() and not self.unknown[ARC])

    @property
    def relative_error(self) -> float:
        """Half the width of the interval of the slowest response, as a share of it."""
        error = float(np.linalg.norm(self.spread[:, 0].real))
        return np.inf if self.unknown[0] else _ERRORS * error


def is_stable(difference: Complex[Any, " points"], unstable: int) -> bool:
    """Nyquist's test, from det(I + L) on the contour and the plant's count of unstable poles."""
    phase = np.unwrap(np.angle(difference))
    return round((phase[-1] - phase[0]) / np.pi) == unstable


def _contour(point: Linearisation) -> Complex[Any, " points"]:
    poles = point.poles[~integrating(point.poles)]
    lowest = min(abs(poles - 1).min(initial=1), 1 / (1 + len(point.A))) / 1000
    slow = np.geomspace(lowest, np.pi, int(_PER_DECADE * np.log10(np.pi / lowest)))
    # A dead time turns the phase by at most one radian per radian for each of its states.
    count = _PER_STATE * (1 + len(point.A) // len(point.u))
    even = np.linspace(0, np.pi, count)
    peaks, rim = [], []
    for pole in poles[np.imag(poles) > 0]:
        angle, width = np.angle(pole), abs(1 - abs(pole)) + marginal()
        if width < 0.3 * angle:
            farthest = np.arcsinh(max(0.3 * angle / width, 20))
            peaks += list(angle + width * np.sinh(np.arange(-farthest, farthest, 0.2)))
            rim += [angle] * bool(width < 2 * marginal())
    angles = np.unique(np.clip(np.r_[slow, even, peaks], lowest, np.pi))
    # An undamped pole is passed on the outside, as an integrator's is.
    outside = 3 * marginal() * (abs(angles[:, None] - rim) < 1e3 * marginal()).any(axis=1)
    return np.r_[lowest * np.exp(0.5j * np.pi * np.arange(ARC) / ARC), outside + 1j * angles]
