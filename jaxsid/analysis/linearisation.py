"""A model near an equilibrium: A, B, C, D, their responses, and the static curve."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Complex, Float

from jaxsid.analysis.equilibrium import (
    Equilibrium,
    find_equilibrium,
    finite_values,
    near_rest,
    operating_values,
    sees_integrator,
    training_box,
    typical_gain,
)
from jaxsid.analysis.parameters import Bounds, bounds, uncertain
from jaxsid.analysis.responses import (
    Transfer,
    integrating,
    marginal,
    settled_gain,
    transfer_of,
    unwrapped_phase,
)
from jaxsid.analysis.state_equations import state_units
from jaxsid.analysis.validity import beyond_ranges
from jaxsid.core import limits
from jaxsid.core.errors import DataWarning, InputError, check_count
from jaxsid.core.tables import Table
from jaxsid.model.base import AbstractModel
from jaxsid.model.covariance import deviations, standard_errors
from jaxsid.model.ensemble import as_model
from jaxsid.model.single import Model
from jaxsid.records.channels import Channels, find_channels
from jaxsid.records.data import Data

# Past this many states, most are stored samples, and a sparse product is the quicker.
_MOST_DENSE = 200


class NoiseFilter(NamedTuple):
    """White noise of this `variance` through a filter, in rising powers of q⁻¹."""

    numerator: Float[np.ndarray, " powers"]
    denominator: Float[np.ndarray, " powers"]
    variance: float


@dataclass(frozen=True, repr=False, eq=False)
class Linearisation:
    """δx(t+1) = A δx + B δu and δy = C δx + D δu, about the equilibrium `x`, `u`, `y`.

    Everything is in the user's units. `states` names the entries of the state. The
    matrices leave out any `disturbance`. `origin` is the model, and the `u` and `y` asked for.
    """

    A: Float[np.ndarray, "states states"]
    B: Float[np.ndarray, "states inputs"]
    C: Float[np.ndarray, "outputs states"]
    D: Float[np.ndarray, "outputs inputs"]
    x: Float[np.ndarray, " states"]
    u: Float[np.ndarray, " inputs"]
    y: Float[np.ndarray, " outputs"]
    states: tuple[str, ...]
    channels: Channels
    typical_gain: Float[np.ndarray, "outputs inputs"] | float = 1.0
    origin: tuple[AbstractModel, np.ndarray, np.ndarray] | None = None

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
        return settled_gain(self.transfer, self.poles, len(self.A), self.typical_gain)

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
        return bounds(self.gain, standard_errors(*self._deviations(lambda own: own.gain)), level)

    def step_interval(self, samples: int, level: float = 0.9) -> Bounds:
        spread = self._deviations(lambda own: own.step_response(samples))
        return bounds(self.step_response(samples), standard_errors(*spread), level)

    def frequency_interval(self, omega: Any, level: float = 0.9, phase: bool = False) -> Bounds:
        """Of the response's magnitude or, at positive `omega`, of its `phase` in radians."""
        response = self.frequency_response(omega)
        spread, unknown = self._deviations(lambda own: own.frequency_response(omega))
        spread = np.where(response == 0, abs(spread), spread * np.exp(-1j * np.angle(response)))
        if not phase:
            size, lower, upper = bounds(abs(response), standard_errors(spread.real, unknown), level)
            return Bounds(size, np.maximum(lower, 0), upper)
        omega = finite_values(omega, "omega")
        if not (len(omega) and (omega > 0).all()):
            raise InputError("a phase is followed from 0 to positive frequencies only")
        error = standard_errors(spread.imag / (abs(response) + (response == 0)), unknown)
        error[response == 0] = np.inf
        return bounds(self._phase(omega), error, level)

    def _phase(self, omega: np.ndarray) -> np.ndarray:
        return unwrapped_phase(self.transfer, self.poles, omega * (self.sample_time or 1))

    @property
    def disturbance(self) -> list[NoiseFilter]:
        """What is added to each output. Empty if the model has no disturbance of its own."""
        model = self.origin and self.origin[0]
        if not isinstance(model, Model) or (noise := model.disturbance) is None:
            return []
        parts = zip(noise.ma, noise.ar, noise.variance * model.scaling.y_scale**2, strict=True)
        return [NoiseFilter(np.append(1, c), np.append(1, d), float(v)) for c, d, v in parts]

    def _deviations(self, quantity: Callable[["Linearisation"], np.ndarray]) -> Any:
        model, *asked = self.origin or (None,)
        return deviations(model, lambda moved: quantity(_about(moved, *asked)), self.typical_gain)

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

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


class StaticCurve(NamedTuple):
    """The outputs at rest against one input. NaN where an output does not come to rest."""

    input: str
    u: Float[np.ndarray, " points"]
    y: Float[np.ndarray, "points outputs"]
    stable: Bool[np.ndarray, " points"]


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
    model = uncertain(as_model(model), data)
    inputs, outputs = (
        operating_values(u, model.inputs, "u"),
        operating_values(y, model.outputs, "y"),
    )
    result = _about(model, inputs, outputs)
    if beyond_ranges(model, np.r_[result.u, result.y]).any():
        message = f"the equilibrium {result.operating_point} lies outside the training ranges"
        warnings.warn(message, DataWarning, stacklevel=2)
    if not (isinstance(model, Model) and model.continuous):
        return result
    from jaxsid.analysis.continuous import in_continuous_time  # It imports this module.

    return in_continuous_time(result)


def _about(whole: AbstractModel, inputs: np.ndarray, outputs: np.ndarray) -> Linearisation:
    model, attempts = near_rest(whole), [(inputs, outputs)]
    if model.inputs and np.isnan(outputs).all() and np.isnan(inputs).any():
        u_middle, y_middle = np.split(training_box(model)[0], [len(inputs)])
        middle = np.where(np.isnan(inputs), u_middle, inputs)
        attempts = [(middle, outputs), (inputs, y_middle), (inputs, outputs)]
    point = next(filter(None, (find_equilibrium(model, *given) for given in attempts)), None)
    if point is None:
        raise InputError(
            f"no equilibrium was found at {_described(model.channels, *attempts[0]) or 'all'}; "
            "a model that integrates rests at one input only, so give y alone, and one that "
            "saturates cannot reach every y"
        )
    return replace(_in_user_units(model, point), origin=(whole, inputs, outputs))


def static_curve(
    model: Any, input: str | None = None, values: Any = None, u: Any = None
) -> StaticCurve:
    """The equilibria as one input, by default the first, takes `values`: its training range.

    The other inputs are held at `u`, or at the middle of their ranges. Beside an output that
    integrates, which is NaN, the others have the values that they settle to.
    """
    model = near_rest(as_model(model))
    if not model.inputs:
        raise InputError("a model without inputs has no static curve")
    index = 0 if input is None else find_channels([input], model.inputs, "input")[0]
    middle, half = (part[: len(model.inputs)] for part in training_box(model))
    held = operating_values(u, model.inputs, "u")
    held = np.where(np.isnan(held), middle, held)
    if values is None:
        values = middle[index] + half[index] * np.linspace(-1, 1, 41)
    values = finite_values(values, "the values of a static curve's input")
    # Each point is a search of its own, of a millisecond or more.
    limits.check_size(f"a static curve of {len(values):,} points", operations=len(values) * 10**6)
    y, stable = np.full((len(values), len(model.outputs)), np.nan), np.zeros(len(values), bool)
    for row, value in enumerate(values):
        held[index] = value
        rest = find_equilibrium(model, held, y[row])
        point = rest or find_equilibrium(model, held, y[row], drifting=True)
        if point is None:
            continue
        poles = _in_user_units(model, point).poles
        at_one = integrating(poles)
        adrift = sees_integrator(model, point) if at_one.any() else np.zeros(len(point.y), bool)
        if not adrift.all():
            y[row] = np.where(adrift, np.nan, point.y)
            stable[row] = (abs(poles[~at_one]) < 1 - marginal()).all()
        elif rest:
            y[row] = point.y
    return StaticCurve(model.inputs[index], values, y, stable)


def _in_user_units(model: AbstractModel, point: Equilibrium) -> Linearisation:
    names, offset, scale = state_units(model)
    rows, columns = (np.r_[scale, np.ones(len(values))] for values in (point.y, point.u))
    halves = np.vsplit(rows[:, None] * point.jacobian / columns, [len(names)])
    a, b, c, d = (matrix for half in halves for matrix in np.hsplit(half, [len(names)]))
    x = offset + scale * point.state
    return Linearisation(
        a, b, c, d, x, point.u, point.y, names, model.channels, typical_gain(model)
    )


def _described(channels: Channels, u: np.ndarray, y: np.ndarray) -> str:
    pairs = zip(channels.inputs + channels.outputs, np.r_[u, y], strict=True)
    return ", ".join(
        f"{name} = {value:.4g} {channels.units.get(name, '')}".rstrip()
        for name, value in pairs
        if not np.isnan(value)
    )
