"""A model near an equilibrium: A, B, C, D, their responses, and the static curve."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Complex, Float

from jaxsid.analysis.arguments import at_usual_step, finite_values, operating_values
from jaxsid.analysis.equilibrium import Equilibrium, find_equilibrium, near_rest, split_matrices
from jaxsid.analysis.parameters import Bounds, bounds, uncertain
from jaxsid.analysis.responses import Transfer, marginal, settled_gain, transfer_of, unwrapped_phase
from jaxsid.analysis.state_equations import state_units
from jaxsid.analysis.validity import beyond_ranges, training_spans, typical_gain
from jaxsid.core import limits
from jaxsid.core.errors import DataWarning, InputError, check_count
from jaxsid.core.tables import Table, Tabular
from jaxsid.model.base import AbstractModel
from jaxsid.model.covariance import deviations, standard_errors
from jaxsid.model.single import Model
from jaxsid.records.channels import Channels
from jaxsid.records.data import Data

# Past this many states, most are stored samples, and a sparse product is the quicker.
_MOST_DENSE = 200


class NoiseFilter(NamedTuple):
    """White noise of this `variance` through a filter, in rising powers of q⁻¹."""

    numerator: Float[np.ndarray, " powers"]
    denominator: Float[np.ndarray, " powers"]
    variance: float


class Origin(NamedTuple):
    """A model, the values that it was asked to rest at, of which NaN is free, and where it does."""

    model: AbstractModel
    u: Float[np.ndarray, " inputs"]
    y: Float[np.ndarray, " outputs"]
    rest: Equilibrium


@dataclass(frozen=True, repr=False, eq=False)
class Linearisation(Tabular):
    """δx(t+1) = A δx + B δu and δy = C δx + D δu, about the equilibrium `x`, `u`, `y`.

    Everything is in the user's units. `states` names the entries of the state. The matrices leave
    out any `disturbance`.
    """

    A: Float[np.ndarray, "states states"]
    B: Float[np.ndarray, "states inputs"]
    C: Float[np.ndarray, "outputs states"]
    D: Float[np.ndarray, "outputs inputs"]
    x: Float[np.ndarray, " states"]
    u: Float[np.ndarray, " inputs"]
    y: Float[np.ndarray, " outputs"]
    states: tuple[str, ...]
    origin: Origin

    @property
    def channels(self) -> Channels:
        return self.origin.model.channels

    @property
    def sample_time(self) -> float | None:
        return self.channels.sample_time

    @property
    def sampled(self) -> "Linearisation":
        """Itself. That of a continuous-time model differs."""
        return self

    @cached_property
    def poles(self) -> Complex[np.ndarray, " states"]:
        """The eigenvalues of A, slowest first. Stored past inputs add poles at 0."""
        poles = np.linalg.eigvals(self.A)
        return poles[np.argsort(-abs(poles), kind="stable")]

    @property
    def stable(self) -> bool:
        """Whether small disturbances die out. An integrator is not stable."""
        return bool((abs(self.poles) < 1 - marginal()).all())

    @cached_property
    def transfer(self) -> Transfer:
        return transfer_of(self.A, self.B, self.C, self.D)

    @property
    def gain(self) -> Float[np.ndarray, "outputs inputs"]:
        """The settled change in each output per unit of each input. NaN if that path integrates."""
        typical = typical_gain(self.origin.model)
        return settled_gain(self.transfer, self.poles, len(self.A), typical)

    def step_response(self, samples: int) -> Float[np.ndarray, "samples outputs inputs"]:
        """The change in each output after a unit step in each input at sample 0."""
        samples = check_count(samples, "samples", 0)
        a: Any = self.A
        if len(a) > _MOST_DENSE:
            from scipy.sparse import csr_array

            a = csr_array(a)
        work = samples * (3000 + (a.size + self.C.size) * self.B.shape[1])
        job = f"a step response of {samples:,} samples"
        limits.check_size(job, samples, *self.D.shape, operations=work)
        response, x = np.empty((samples, *self.D.shape)), np.zeros(self.B.shape)
        for sample in range(samples):
            response[sample], x = self.C @ x + self.D, a @ x + self.B
        return response

    def frequency_response(self, omega: Any) -> Complex[np.ndarray, "omega outputs inputs"]:
        """The response at `omega`: radians per unit of time, or per sample with no sample time."""
        return self.transfer(1j * finite_values(omega, "omega") * (self.sample_time or 1))

    def gain_interval(self, level: float = 0.9) -> Bounds:
        """`gain`, with bounds that hold the true gain with probability `level`.

        They follow from the covariance of the model's parameters, and are infinite where the
        records say nothing. The other intervals are alike, and hold at each point on its own.
        """
        return bounds(self.gain, standard_errors(*self.deviations(lambda own: own.gain)), level)

    def step_interval(self, samples: int, level: float = 0.9) -> Bounds:
        spread = self.deviations(lambda own: own.step_response(samples))
        return bounds(self.step_response(samples), standard_errors(*spread), level)

    def frequency_interval(self, omega: Any, level: float = 0.9, phase: bool = False) -> Bounds:
        """Of the response's magnitude or, at positive `omega`, of its `phase` in radians."""
        response = self.frequency_response(omega)
        spread, unknown = self.deviations(lambda own: own.frequency_response(omega))
        spread = np.where(response == 0, abs(spread), spread * np.exp(-1j * np.angle(response)))
        if not phase:
            size, lower, upper = bounds(abs(response), standard_errors(spread.real, unknown), level)
            return Bounds(size, np.maximum(lower, 0), upper)
        error = standard_errors(spread.imag / (abs(response) + (response == 0)), unknown)
        error[response == 0] = np.inf
        return bounds(self.phase(omega), error, level)

    def phase(self, omega: Any) -> Float[np.ndarray, "omega outputs inputs"]:
        """That of the response at positive `omega`, in radians, with every turn counted from 0."""
        omega = finite_values(omega, "omega")
        if not (len(omega) and omega.min() > 0):
            raise InputError("a phase is followed from 0 to positive frequencies only")
        return self._phase(omega)

    def _phase(self, omega: np.ndarray) -> np.ndarray:
        return unwrapped_phase(self.transfer, self.poles, omega * (self.sample_time or 1))

    @property
    def disturbance(self) -> list[NoiseFilter]:
        """What is added to each output. Empty if the model has no disturbance of its own."""
        model = self.origin.model
        if not isinstance(model, Model) or (noise := model.disturbance) is None:
            return []
        parts = zip(noise.ma, noise.ar, noise.variance * model.scaling.y_scale**2, strict=True)
        return [NoiseFilter(np.append(1, c), np.append(1, d), float(v)) for c, d, v in parts]

    def deviations(self, quantity: Callable[["Linearisation"], np.ndarray]) -> Any:
        """How a quantity moves along each independent error of the parameters, and where the
        records cannot identify it.
        """
        model, u, y, rest = self.origin

        def of(moved: AbstractModel) -> np.ndarray:
            # A member of an ensemble has another state than the whole.
            return quantity(linearised(moved, u, y, rest if type(moved) is type(model) else None))

        return deviations(model, of, typical_gain(model))

    @property
    def operating_point(self) -> str:
        return _described(self.channels, self.u, self.y)

    def table(self) -> Table:
        rows = [
            ("states", str(len(self.A))),
            ("sample time", f"{self.sample_time:g}" if self.sample_time else "not given"),
            ("stable", "yes" if self.stable else "no"),
            self._slowest(),
        ]
        rows += [
            (f"gain from {source} to {output}", f"{gain:.4g}".replace("nan", "integrates"))
            for output, gains in zip(self.channels.outputs, self.gain, strict=True)
            for source, gain in zip(self.channels.inputs, gains, strict=True)
        ]
        return Table(("linearised at", self.operating_point), rows)

    def _slowest(self) -> tuple[str, str]:
        return "largest pole magnitude", f"{abs(self.poles).max(initial=0):.6g}"


def linearise(model: Any, u: Any = None, y: Any = None, data: Data | None = None) -> Linearisation:
    """The free-run dynamics about an equilibrium, stable or not, which is solved for.

    `u` and `y` are numbers, lists in which None is free, or mappings from channel names. Free
    inputs are found so that the given outputs hold. If every input is given, `y` is only where the
    search starts, which chooses among several equilibria. With neither, the inputs are held at the
    middle of their training ranges or, if nothing rests there, the outputs are. Failing that too,
    it is the equilibrium nearest to both.

    That of a model from `ode` is in continuous time, and its `sampled` is the discrete form.

    For its intervals, a model with no covariance of its own needs the `data` that it was fitted to.
    """
    model = uncertain(at_usual_step(model), data)
    u, y = operating_values(u, model.inputs, "u"), operating_values(y, model.outputs, "y")
    result = linearised(model, u, y)
    if beyond_ranges(model, np.r_[result.u, result.y]).any():
        message = f"the equilibrium {result.operating_point} lies outside the training ranges"
        warnings.warn(message, DataWarning, stacklevel=2)
    if not (isinstance(model, Model) and model.continuous):
        return result
    from jaxsid.analysis.continuous import in_continuous_time  # It imports this module.

    return in_continuous_time(result)


def linearised(
    whole: AbstractModel, u: np.ndarray, y: np.ndarray, near: Equilibrium | None = None
) -> Linearisation:
    """The discrete form at checked values, of which NaN is free. It follows a rest point `near`."""
    model, attempts = near_rest(whole), [(u, y)]
    if np.isnan(y).all() and np.isnan(u).any():
        inputs, outputs = training_spans(model)
        attempts = [(np.where(np.isnan(u), inputs.middle, u), y), (u, outputs.middle), (u, y)]
    point = near and find_equilibrium(model, *near.asked, near=near)
    point = point or next(filter(None, (find_equilibrium(model, *each) for each in attempts)), None)
    if point is None:
        raise InputError(
            f"no equilibrium was found at {_described(model.channels, *attempts[0]) or 'all'}; "
            "a model that integrates rests at one input only, so give y alone, and one that "
            "saturates cannot reach every y"
        )
    names, offset, scale = state_units(model)
    rows, columns = (np.r_[scale, np.ones(len(values))] for values in (point.y, point.u))
    a, b, c, d = split_matrices(rows[:, None] * point.jacobian / columns, len(names))
    x = offset + scale * point.state
    return Linearisation(a, b, c, d, x, point.u, point.y, names, Origin(whole, u, y, point))


def _described(channels: Channels, u: np.ndarray, y: np.ndarray) -> str:
    pairs = zip(channels.inputs + channels.outputs, np.r_[u, y], strict=True)
    return ", ".join(
        f"{name} = {value:.4g} {channels.units.get(name, '')}".rstrip()
        for name, value in pairs
        if not np.isnan(value)
    )
