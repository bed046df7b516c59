"""Closed loops in frequency: whether they are stable together, and by what margins."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Complex, Float
from scipy.optimize import brentq, minimize_scalar

from jaxsid.analysis.tuning.plant import ARC, Plant, Uncertain, is_stable
from jaxsid.analysis.tuning.settings import Ideal


class Margins(NamedTuple):
    """Of one loop, with the others closed.

    The loop is stable while the plant's gain stays between `lower_gain` and `gain` times the
    model's. `phase` is in degrees, `delay` is the dead time that may be added, and `crossover` is
    in radians per unit of time. `worst_sensitivity` is over the model's uncertainty, or NaN.
    """

    gain: float
    lower_gain: float
    phase: float
    delay: float
    crossover: float
    sensitivity: float
    worst_sensitivity: float


class Closed(NamedTuple):
    """A square plant with a controller on each path of its diagonal."""

    plant: Plant
    settings: Sequence[Ideal]

    @property
    def stable(self) -> bool:
        difference = self._difference(self.plant.response, self.plant.logs)
        return is_stable(np.linalg.det(difference), len(self.plant.unstable))

    def loops(self) -> list[Uncertain]:
        """Each loop as it is seen when broken at one place, with the others closed."""
        plant, controllers = self.plant, self._controllers(self.plant.logs)
        s = np.linalg.inv(self._difference(plant.response, plant.logs))
        own, unknown = np.einsum("pii->ip", s), plant.unknown.any(axis=(1, 2))
        slopes = np.einsum("pij,pki->ipjk", s, controllers[..., None] * s)
        moved = np.einsum("ipjk,dpjk->idp", slopes, plant.spread)
        return [
            Uncertain.of(1 / each - 1, spread / each**2, unknown)
            for each, spread in zip(own, moved, strict=True)
        ]

    def joint_sensitivity(self, scale: Float[np.ndarray, " loops"]) -> float:
        """The greatest singular value of the sensitivity, with outputs in units of `scale`."""
        difference = self._difference(self.plant.response, self.plant.logs)[ARC:]
        return float(1 / np.linalg.svdvals(difference * scale / scale[:, None]).min())

    def margins(self) -> list[Margins]:
        def at(index: int, angle: float) -> complex:
            logs = np.array([1j * angle])
            difference = self._difference(self.plant.transfer(logs), logs)[0]
            return 1 / np.linalg.inv(difference)[index, index] - 1

        return [
            _margins(self.plant, loop, lambda angle, index=index: at(index, angle))
            for index, loop in enumerate(self.loops())
        ]

    def _controllers(self, logs: np.ndarray) -> Complex[Any, "points loops"]:
        return np.transpose([own.parallel.response(logs, self.plant.tick) for own in self.settings])

    def _difference(self, response: np.ndarray, logs: np.ndarray) -> np.ndarray:
        return np.eye(len(self.settings)) + response * self._controllers(logs)[:, None, :]


def peak_sensitivity(loop: Complex[Any, "*variants points"]) -> float:
    return float(1 / abs(1 + loop[..., ARC:]).min())


def _margins(plant: Plant, loop: Uncertain, at: Callable[[float], complex]) -> Margins:
    angles, response = plant.logs[ARC:].imag, loop.response[ARC:]

    # Beside an undamped pole the contour leaves the circle, and the gain is as good as infinite.
    on_circle = (plant.logs[ARC:-1].real == 0) & (plant.logs[ARC + 1 :].real == 0)

    def root(level: Callable, low: float, high: float) -> Any:
        ends = {angle: level(at(angle)) for angle in (low, high)}
        if ends[low] * ends[high] >= 0:  # It is at one end, but for rounding.
            return min(ends, key=lambda angle: abs(ends[angle]))
        return brentq(lambda angle: level(at(angle)), low, high, xtol=1e-300)

    def crossings(level: Callable, among: np.ndarray) -> Float[np.ndarray, " crossings"]:
        above = level(response) > 0
        found = np.flatnonzero((above[:-1] != above[1:]) & among[:-1] & on_circle)
        # A long dead time crosses hundreds of times. Those nearest to -1 decide.
        found = found[np.argsort(abs(np.log(abs(response[found]))))[:12]]
        return np.array([root(level, angles[i], angles[i + 1]) for i in found])

    # At the highest frequency every response is real, so its sign there is only rounding.
    behind = (response.real < 0) & (np.arange(len(angles)) < len(angles) - 2)
    turned = np.array([at(angle).real for angle in [*crossings(np.imag, behind), np.pi]])
    factors = -1 / turned[turned < 0]
    unity = crossings(lambda value: abs(value) - 1, np.ones(len(angles), bool))
    phases = np.array([np.angle(-at(angle)) for angle in unity])
    nearest = np.argmin(abs(1 + response))
    around = angles[max(nearest - 1, 0)], angles[min(nearest + 1, len(angles) - 1)]
    closest: Any = minimize_scalar(
        lambda w: abs(1 + at(w)), bounds=around, options={"xatol": 1e-6 * around[1]}
    )
    least = np.argmin(abs(phases)) if len(unity) else None
    return Margins(
        float(factors[factors > 1].min(initial=np.inf)),
        float(factors[factors < 1].max(initial=0)),
        np.inf if least is None else float(np.degrees(abs(phases[least]))),
        float((phases % (2 * np.pi) / unity).min(initial=np.inf) * plant.tick),
        np.nan if least is None else float(unity[least] / plant.tick),
        max(1 / float(closest.fun), peak_sensitivity(loop.response)),
        peak_sensitivity(loop.rim()) if len(loop.spread) else np.nan,
    )
