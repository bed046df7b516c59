"""A model's parameters by name, in the data's units, and a process model as engineers write it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np

from jaxsid.cells.process import NO_LAG, Process
from jaxsid.core.tables import Table
from jaxsid.model.covariance import deviations, has_covariance, standard_errors
from jaxsid.model.disturbance import integrates
from jaxsid.model.single import Model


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


def quantities(model: Model, like: Model) -> dict[str, float]:
    """The values of the parameters that `like` has, in a model of the same structure."""
    named = dict(_process(model, like) if isinstance(model.cell, Process) else _leaves(model))
    if model.disturbance is None or like.disturbance is None:
        return named
    for output, name in enumerate(model.outputs):
        whose = f" of {name}" * (len(model.outputs) > 1)
        ar, ma = model.disturbance.ar[output], model.disturbance.ma[output]
        own_ar, own_ma = like.disturbance.ar[output], like.disturbance.ma[output]
        walks = integrates(own_ar)
        ar = 1 + np.cumsum(ar) if walks else ar
        for stem, values, own, less in (("ar", ar, own_ar, walks), ("ma", ma, own_ma, 0)):
            count = len(np.trim_zeros(own, "b")) - less
            named |= {f"{stem}{k + 1}{whose}": float(values[k]) for k in range(count)}
    return named


def estimates(model: Model) -> tuple[dict[str, float], np.ndarray, np.ndarray]:
    """The quantities, with their `deviations`."""
    named = quantities(model, model)
    spread, unknown = deviations(
        model, lambda moved: np.array([quantities(moved, model).get(n, 0.0) for n in named]), 0.0
    )
    return named, spread, unknown


def process_summary(model: Model, summary: Table) -> Table:
    """The summary with each path's transfer function, and standard errors if there are any."""
    assert isinstance(model.cell, Process)
    errors = {}
    if has_covariance(model):
        named, *spread = estimates(model)
        errors = dict(zip(named, standard_errors(*spread), strict=True))
    rows, units = list(summary.rows), model.channels.units
    for output, source in np.ndindex(model.cell.gain.shape):
        path, (y, u) = ProcessPath.of(model, output, source), _ends(model, output, source)
        unit = f" [{units[y]} per {units[u]}]" if units.get(y) and units.get(u) else ""
        rows.append((f"{u} to {y}", f"{path}{unit}"))
        parts = [
            f"{name} {with_error(value, errors[name + _whose(model, output, source)])}"
            for name, value in (_shown(path, path) if errors else {}).items()
        ]
        rows += [("", ", ".join(parts))] if parts else []
    return Table(summary.headings, rows, summary.caption, summary.notes)


def with_error(value: float, error: float) -> str:
    if not error:
        return f"{value:.4g} (fixed)"
    return f"{value:.4g} ± {error:.2g}" if error < math.inf else f"{value:.4g} (not identifiable)"


def _process(model: Model, like: Model) -> Iterator[tuple[str, float]]:
    for output, source in np.ndindex(len(model.outputs), len(model.inputs)):
        path, pattern = (ProcessPath.of(each, output, source) for each in (model, like))
        for name, value in _shown(path, pattern).items():
            yield name + _whose(model, output, source), value


def _shown(path: ProcessPath, pattern: ProcessPath) -> dict[str, float]:
    return path.named(pattern.ratio > 0.25) if pattern.gain else {"gain": path.gain}


def _ends(model: Model, output: int, source: int) -> tuple[str, str]:
    return model.outputs[output], model.inputs[source]


def _whose(model: Model, output: int, source: int) -> str:
    several = len(model.inputs) * len(model.outputs) > 1
    return " from {1} to {0}".format(*_ends(model, output, source)) * several


def _leaves(model: Model) -> Iterator[tuple[str, float]]:
    """Any cell's trainable numbers, as it holds them."""
    masks = jax.tree.leaves(model.cell.trainable())
    for (place, leaf), mask in zip(jax.tree.leaves_with_path(model.cell), masks, strict=True):
        if eqx.is_inexact_array(leaf):
            for index in np.argwhere(np.broadcast_to(mask, leaf.shape)).tolist():
                name = jax.tree_util.keystr(place).lstrip(".") + (str(index) if index else "")
                yield name, float(leaf[tuple(index)])
