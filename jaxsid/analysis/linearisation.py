"""A model near an equilibrium: A, B, C, D, their responses, and the static curve."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Complex, Float

from jaxsid.analysis.equilibrium import (
    Equilibrium,
    find_equilibrium,
    operating_values,
    training_box,
)
from jaxsid.analysis.state_equations import state_units
from jaxsid.analysis.validity import beyond_ranges
from jaxsid.core.errors import DataWarning, InputError
from jaxsid.core.tables import Table
from jaxsid.model.base import AbstractModel
from jaxsid.model.ensemble import as_model
from jaxsid.records.data import Channels, find_channels

# A pole this near the unit circle is on it, but for rounding.
_MARGINAL = 1e-9


@dataclass(frozen=True, repr=False, eq=False)
class Linearisation:
    """δx(t+1) = A δx + B δu and δy = C δx + D δu, about the equilibrium `x`, `u`, `y`.

    Everything is in the user's units. `states` names the entries of the state.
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

    @property
    def sample_time(self) -> float | None:
        return self.channels.sample_time

    @cached_property
    def poles(self) -> Complex[np.ndarray, " states"]:
        """The eigenvalues of A, slowest first. Stored past inputs add poles at 0."""
        poles = np.linalg.eigvals(self.A)
        return poles[np.argsort(-abs(poles), kind="stable")]

    @property
    def stable(self) -> bool:
        """Whether small disturbances die out. An integrator is not stable."""
        return bool((abs(self.poles) < 1 - _MARGINAL).all())

    @property
    def gain(self) -> Float[np.ndarray, "outputs inputs"]:
        """The slope of the static curve. All NaN if the model integrates."""
        if (abs(self.poles - 1) < _MARGINAL).any():
            return np.full(self.D.shape, np.nan)
        return self.frequency_response([0])[0].real

    def step_response(self, samples: int) -> Float[np.ndarray, "samples outputs inputs"]:
        """The change in each output after a unit step in each input at sample 0."""
        response, x = np.empty((samples, *self.D.shape)), np.zeros(self.B.shape)
        for sample in range(samples):
            response[sample], x = self.C @ x + self.D, self.A @ x + self.B
        return response

    def frequency_response(self, omega: Any) -> Complex[np.ndarray, "omega outputs inputs"]:
        """The response at `omega`: radians per unit of time, or per sample with no sample time."""
        points = np.exp(1j * np.ravel(omega) * (self.sample_time or 1))
        identity = np.eye(len(self.A))
        try:
            states = np.array([np.linalg.solve(z * identity - self.A, self.B) for z in points])
        except np.linalg.LinAlgError as error:
            raise InputError("the response is infinite at one of these frequencies") from error
        return self.C @ states + self.D

    @property
    def operating_point(self) -> str:
        return _described(self.channels, self.u, self.y)

    def table(self) -> Table:
        rows = [
            ("states", str(len(self.A))),
            ("sample time", f"{self.sample_time:g}" if self.sample_time else "not given"),
            ("stable", "yes" if self.stable else "no"),
            ("largest pole magnitude", f"{abs(self.poles).max(initial=0):.6g}"),
        ]
        rows += [
            (f"gain from {source} to {output}", f"{gain:.4g}")
            for output, gains in zip(self.channels.outputs, self.gain, strict=True)
            for source, gain in zip(self.channels.inputs, gains, strict=True)
            if not np.isnan(gain)
        ]
        return Table(("linearised at", self.operating_point), rows)

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


class StaticCurve(NamedTuple):
    """The outputs at rest against one input. NaN where no equilibrium was found."""

    input: str
    u: Float[np.ndarray, " points"]
    y: Float[np.ndarray, "points outputs"]
    stable: Bool[np.ndarray, " points"]


def linearise(model: Any, u: Any = None, y: Any = None) -> Linearisation:
    """The free-run dynamics about an equilibrium, stable or not, which is solved for.

    `u` and `y` are numbers, lists in which None is free, or mappings from channel names. Free
    inputs are found so that the given outputs hold. If every input is given, `y` is only where the
    search starts, which chooses among several equilibria. With neither, the inputs are held at the
    middle of their training ranges or, if nothing rests there, the outputs are.
    """
    model = as_model(model)
    inputs, outputs = (
        operating_values(u, model.inputs, "u"),
        operating_values(y, model.outputs, "y"),
    )
    attempts = [(inputs, outputs)]
    if model.inputs and np.isnan(outputs).all() and np.isnan(inputs).any():
        u_middle, y_middle = np.split(training_box(model)[0], [len(inputs)])
        attempts = [(np.where(np.isnan(inputs), u_middle, inputs), outputs), (inputs, y_middle)]
    point = next(filter(None, (find_equilibrium(model, *given) for given in attempts)), None)
    if point is None:
        raise InputError(
            f"no equilibrium was found at {_described(model.channels, *attempts[0]) or 'all'}; "
            "a model that integrates rests at one input only, so give y alone, and one that "
            "saturates cannot reach every y"
        )
    result = _in_user_units(model, point)
    if beyond_ranges(model, np.r_[point.u, point.y]).any():
        message = f"the equilibrium {result.operating_point} lies outside the training ranges"
        warnings.warn(message, DataWarning, stacklevel=2)
    return result


def static_curve(
    model: Any, input: str | None = None, values: Any = None, u: Any = None
) -> StaticCurve:
    """The equilibria as one input, by default the first, takes `values`: its training range.

    The other inputs are held at `u`, or at the middle of their ranges.
    """
    model = as_model(model)
    if not model.inputs:
        raise InputError("a model without inputs has no static curve")
    index = 0 if input is None else find_channels([input], model.inputs, "input")[0]
    middle, half = (part[: len(model.inputs)] for part in training_box(model))
    held = operating_values(u, model.inputs, "u")
    held = np.where(np.isnan(held), middle, held)
    if values is None:
        values = middle[index] + half[index] * np.linspace(-1, 1, 41)
    values = np.array(values, float).reshape(-1)
    if not np.isfinite(values).all():
        raise InputError("the values of a static curve's input must be finite")
    y, stable = np.full((len(values), len(model.outputs)), np.nan), np.zeros(len(values), bool)
    for row, value in enumerate(values):
        held[index] = value
        if point := find_equilibrium(model, held, y[row]):
            y[row], stable[row] = point.y, _in_user_units(model, point).stable
    return StaticCurve(model.inputs[index], values, y, stable)


def _in_user_units(model: AbstractModel, point: Equilibrium) -> Linearisation:
    names, offset, scale = state_units(model)
    rows, columns = (np.r_[scale, np.ones(len(values))] for values in (point.y, point.u))
    halves = np.vsplit(rows[:, None] * point.jacobian / columns, [len(names)])
    a, b, c, d = (matrix for half in halves for matrix in np.hsplit(half, [len(names)]))
    x = offset + scale * point.state
    return Linearisation(a, b, c, d, x, point.u, point.y, names, model.channels)


def _described(channels: Channels, u: np.ndarray, y: np.ndarray) -> str:
    pairs = zip(channels.inputs + channels.outputs, np.r_[u, y], strict=True)
    return ", ".join(
        f"{name} = {value:.4g} {channels.units.get(name, '')}".rstrip()
        for name, value in pairs
        if not np.isnan(value)
    )
