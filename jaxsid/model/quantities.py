"""A model's parameters by name, in the data's units, and a process model as engineers write it."""

import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from numpy.polynomial.polynomial import polydiv

from jaxsid.cells.ode import ODE
from jaxsid.cells.probing import nearest_physics
from jaxsid.cells.process import NO_LAG, Process
from jaxsid.cells.transfer import Transfer
from jaxsid.model.covariance import deviations, has_covariance, standard_errors
from jaxsid.model.disturbance import integrates
from jaxsid.model.single import Model

# From a model, and the one whose structure counts, to the cell's parameters by name.
Naming = Callable[[Model, Model], Iterator[tuple[str, float]]]


class ProcessPath(NamedTuple):
    """`gain (zero s + 1) exp(-dead_time s) / (lag² ratio s² + lag s + 1)`, in the data's units."""

    gain: float
    lag: float
    ratio: float
    zero: float
    dead_time: float
    integrates: bool

    @staticmethod
    def of(model: Model, output: int, source: int) -> "ProcessPath":
        cell, scaling, path = model.cell, model.scaling, (output, source)
        assert isinstance(cell, Process)
        tick, integrates = model.sample_time or 1.0, bool(cell.integrates[path])
        unit = scaling.y_scale[output] / scaling.u_scale[source] / (tick if integrates else 1)
        lag, ratio = (
            math.exp(log[path]) * bool(log[path] > NO_LAG) for log in (cell.log_lag, cell.log_ratio)
        )
        zero, delay = (float(leaf[path] * tick) for leaf in (cell.zero, cell.dead_time))
        return ProcessPath(
            float(cell.gain[path] * unit), lag * tick, ratio, zero, delay, integrates
        )

    def named(self, underdamped: bool) -> dict[str, float]:
        if underdamped:
            root = math.sqrt(self.ratio)
            lags = {"time constant": self.lag * root, "damping": 0.5 / root}
        else:
            second = 2 * self.lag * self.ratio / (1 + math.sqrt(max(1 - 4 * self.ratio, 0)))
            lags = {"lag": self.lag - second, "second lag": second}
        optional = {name: value for name, value in {**lags, "zero": self.zero}.items() if value}
        return {"gain": self.gain, **optional, "dead time": self.dead_time}

    def __str__(self) -> str:
        named = self.named(self.ratio > 0.25)
        factors = [f"({named[name]:.4g} s + 1)" for name in ("lag", "second lag") if name in named]
        if "damping" in named:
            factors = [f"({self.ratio * self.lag**2:.4g} s² + {self.lag:.4g} s + 1)"]
        factors = ["s"] * self.integrates + factors
        above = [f"{self.gain:.4g}"] + [f"({self.zero:.4g} s + 1)"] * bool(self.zero)
        above += [f"exp({-self.dead_time:.4g} s)"] * bool(self.dead_time)
        below = f"({' '.join(factors)})" if len(factors) > 1 else factors[0]
        return f"{' '.join(above)} / {below}" if self.gain else "0"


def quantities(model: Model, like: Model, own: Naming | None = None) -> dict[str, float]:
    """The values of the parameters that `like` has, in a model of the same structure."""
    own = own or {Process: _process, Transfer: _transfer, ODE: _physical}.get(
        type(model.cell), _leaves
    )
    named = dict(own(model, like))
    for output in range(len(model.outputs) if model.disturbance is not None else 0):
        for letter, values in _noise(model, like, output).items():
            named |= _numbered(letter, values, owner(model, output))
    return named


def estimates(
    model: Model, naming: Naming | None = None
) -> tuple[dict[str, float], np.ndarray, np.ndarray]:
    """The quantities, with their `deviations`."""
    named = quantities(model, model, naming)

    def values(moved: Model) -> np.ndarray:
        own = quantities(moved, model, naming)
        return np.array([own.get(name, 0.0) for name in named])

    return named, *deviations(model, values, 0.0)


def equations(model: Model) -> list[tuple[str, str]]:
    """Rows for a summary: each path or polynomial, and a process model's standard errors."""
    rows, cell = [], model.cell
    if isinstance(cell, Transfer):
        for name, first, values in _polynomials(model, model):
            terms = [f"{value:+.4g} q^-{power}" for power, value in enumerate(values, first)]
            text = " ".join(["1"] * (name[0] != "B") + terms).replace(" q^-0", "").lstrip("+")
            rows.append((name, re.sub(" ([+-])", r" \1 ", text)))
    if not isinstance(cell, Process | ODE):
        return rows
    errors, units = {}, model.channels.units
    if has_covariance(model):
        named, *spread = estimates(model)
        errors = dict(zip(named, standard_errors(*spread), strict=True))
    if isinstance(cell, ODE):
        return [
            (
                name,
                f"{_with_error(value, errors[name]) if errors else f'{value:.4g}'} {unit}".strip(),
            )
            for (name, value), unit in zip(_physical(model, model), cell.units, strict=True)
        ]
    for output, source in np.ndindex(cell.gain.shape):
        path, y, u = (
            ProcessPath.of(model, output, source),
            model.outputs[output],
            model.inputs[source],
        )
        unit = f" [{units[y]} per {units[u]}]" if units.get(y) and units.get(u) else ""
        rows.append((f"{u} to {y}", f"{path}{unit}"))
        parts = [
            f"{name} {_with_error(value, errors[name + owner(model, output, source)])}"
            for name, value in (_shown(path, path) if errors else {}).items()
        ]
        rows += [("", ", ".join(parts))] if parts else []
    return rows


def _with_error(value: float, error: float) -> str:
    if not error:
        return f"{value:.4g} (fixed)"
    return f"{value:.4g} ± {error:.2g}" if error < math.inf else f"{value:.4g} (not identifiable)"


def _physical(model: Model, like: Model) -> Iterator[tuple[str, float]]:
    assert isinstance(model.cell, ODE)
    return zip(model.cell.names, nearest_physics(model.cell).tolist(), strict=True)


def _process(model: Model, like: Model) -> Iterator[tuple[str, float]]:
    for output, source in np.ndindex(len(model.outputs), len(model.inputs)):
        path, pattern = (ProcessPath.of(each, output, source) for each in (model, like))
        for name, value in _shown(path, pattern).items():
            yield name + owner(model, output, source), value


def _shown(path: ProcessPath, pattern: ProcessPath) -> dict[str, float]:
    return path.named(pattern.ratio > 0.25) if pattern.gain else {"gain": path.gain}


def _transfer(model: Model, like: Model) -> Iterator[tuple[str, float]]:
    for name, _, values in _polynomials(model, like):
        yield from _numbered(name[0].lower(), values, name[1:]).items()


def _polynomials(model: Model, like: Model) -> list[tuple[str, int, np.ndarray]]:
    """A transfer function's: the name, the power of the first coefficient, and all but a 1."""
    cell, pattern, scaling, found = model.cell, like.cell, model.scaling, []
    assert isinstance(cell, Transfer) and isinstance(pattern, Transfer)
    for output in range(len(model.outputs)):
        found.append(("A" + owner(model, output), 1, cell.a[output, : _order(pattern.a[output])]))
        for source in range(len(model.inputs)):
            path, unit = (output, source), scaling.y_scale[output] / scaling.u_scale[source]
            b, f = cell.b[path][: _order(pattern.b[path])], cell.f[path][: _order(pattern.f[path])]
            delay, whose = int(model.regressors.u.lag[cell.tap[path][0]]), owner(model, *path)
            found += [("B" + whose, delay, b * unit), ("F" + whose, 1, f)]
        for letter, values in _noise(model, like, output).items():
            found.append((letter.upper() + owner(model, output), 1, values))
    return [polynomial for polynomial in found if len(polynomial[2])]


def _noise(model: Model, like: Model, output: int) -> dict[str, np.ndarray]:
    """C and D, the second without an integrator or the A of a transfer function."""
    if model.disturbance is None or like.disturbance is None:
        return {}
    pattern, shared = like.disturbance, [-1.0] * integrates(like.disturbance.ar[output])
    if isinstance(model.cell, Transfer) and isinstance(like.cell, Transfer):
        shared = model.cell.a[output, : _order(like.cell.a[output])]
    ar = model.disturbance.ar[output, : _order(pattern.ar[output])]
    c = model.disturbance.ma[output, : _order(pattern.ma[output])]
    return {"c": c, "d": polydiv([1, *ar][::-1], [1, *shared][::-1])[0][-2::-1]}


def _order(coefficients: np.ndarray) -> int:
    return int(np.flatnonzero(coefficients).max(initial=-1)) + 1


def _numbered(letter: str, values: np.ndarray, whose: str) -> dict[str, float]:
    return {f"{letter}{k}{whose}": float(value) for k, value in enumerate(values, 1)}


def owner(model: Model, output: int, source: int | None = None) -> str:
    """The end of a name, where there is more than one output, or path, that it could mean."""
    if source is None:
        return f" of {model.outputs[output]}" * (len(model.outputs) > 1)
    several = len(model.inputs) * len(model.outputs) > 1
    return f" from {model.inputs[source]} to {model.outputs[output]}" * several


def _leaves(model: Model, like: Model) -> Iterator[tuple[str, float]]:
    """Any cell's trainable numbers, as it holds them."""
    masks = jax.tree.leaves(model.cell.trainable())
    for (place, leaf), mask in zip(jax.tree.leaves_with_path(model.cell), masks, strict=True):
        if eqx.is_inexact_array(leaf):
            for index in np.argwhere(np.broadcast_to(mask, leaf.shape)).tolist():
                name = jax.tree_util.keystr(place).lstrip(".") + (str(index) if index else "")
                yield name, float(leaf[tuple(index)])
