"""A physical model near an equilibrium, in continuous time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Complex, Float

from jaxsid.analysis.arguments import finite_values
from jaxsid.analysis.equilibrium import split_matrices
from jaxsid.analysis.linearisation import Linearisation
from jaxsid.analysis.responses import Transfer, transfer_of, unwrapped_phase
from jaxsid.cells.ode import ODE
from jaxsid.cells.probing import local


@dataclass(frozen=True, repr=False, eq=False)
class ContinuousLinearisation(Linearisation):
    """dδx/dt = A δx + B δu and δy = C δx + D δu, in the model's own states.

    `poles` and `frequency_response` are in s. The step response and the `disturbance` are those of
    `sampled`, at the model's usual sample time.
    """

    discrete: Linearisation

    @property
    def sampled(self) -> Linearisation:
        return self.discrete

    @cached_property
    def poles(self) -> Complex[np.ndarray, " states"]:
        """The eigenvalues of A, slowest first."""
        poles = np.linalg.eigvals(self.A)
        return poles[np.argsort(-poles.real, kind="stable")]

    @property
    def stable(self) -> bool:
        return self.sampled.stable

    @property
    def gain(self) -> Float[np.ndarray, "outputs inputs"]:
        return self.sampled.gain

    def step_response(self, samples: int) -> Float[np.ndarray, "samples outputs inputs"]:
        return self.sampled.step_response(samples)

    @cached_property
    def transfer(self) -> Transfer:
        """Of log s, which takes the place of log z."""
        return transfer_of(self.A, self.B, self.C, self.D)

    def frequency_response(self, omega: Any) -> Complex[np.ndarray, "omega outputs inputs"]:
        """The response at `omega`, in radians per unit of time."""
        s = 1j * finite_values(omega, "omega")
        return self.transfer(np.log(np.where(s == 0, 1e-100, s)))

    def _phase(self, omega: np.ndarray) -> np.ndarray:
        """By the bilinear map, which lays the axis of frequencies on the unit circle."""
        pivot = omega.max()

        def transfer(logs: np.ndarray) -> np.ndarray:
            return self.frequency_response(pivot * np.tan(np.imag(logs) / 2))

        poles = (pivot + self.poles) / (pivot - self.poles)
        return unwrapped_phase(transfer, poles, 2 * np.arctan(omega / pivot))

    def deviations(self, quantity: Callable[[Linearisation], np.ndarray]) -> Any:
        return self.sampled.deviations(lambda moved: quantity(in_continuous_time(moved)))

    def _slowest(self) -> tuple[str, str]:
        return "poles in s", ", ".join(f"{p if p.imag else p.real:.4g}" for p in self.poles)


def in_continuous_time(sampled: Linearisation) -> ContinuousLinearisation:
    cell = getattr(sampled.origin.model, "cell", None)
    assert isinstance(cell, ODE)
    size = cell.hidden_size
    # Interpolated inputs put their last samples before the states.
    x = sampled.x[-size:]
    slopes = local(cell, np.r_[x, sampled.u][None]).by_signal[0]
    a, b, c, d = split_matrices(slopes, size)
    u, y, origin = sampled.u, sampled.y, sampled.origin
    return ContinuousLinearisation(a, b, c, d, x, u, y, cell.states, origin, sampled)
