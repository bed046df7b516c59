"""Models and their linearisations as python-control systems."""

from typing import Any

import numpy as np

from jaxsid.analysis.linearisation import Linearisation
from jaxsid.analysis.state_equations import state_units, transition
from jaxsid.cells.process import Process
from jaxsid.core.errors import InputError, check_count, require
from jaxsid.model.ensemble import as_model
from jaxsid.model.quantities import ProcessPath
from jaxsid.model.single import Model
from jaxsid.records.channels import Channels


def to_control(system: Any, continuous: bool = False, pade: int = 4) -> Any:
    """A linearisation as a `control.StateSpace`, or a model's free run as a `NonlinearIOSystem`.

    The first works in deviations from its equilibrium and the second in the signals themselves.
    Both have the state of `state_vector`, the first without the disturbance's entries.

    With `continuous`, a process model is a `control.TransferFunction` in s, with each dead time
    as a Padé approximation of order `pade`. An order of 0 leaves the dead times out.
    """
    control = require("control", "control")
    if continuous:
        return _continuous(control, system, check_count(pade, "pade", 0))
    if isinstance(system, Linearisation):
        labels = _labels(system.channels, system.states)
        labels |= {} if system.sampled is system else {"dt": 0}
        return control.ss(system.A, system.B, system.C, system.D, **labels)
    model = as_model(system)
    numerics, (names, offset, scale) = model.numerics(), state_units(model)

    def run(x: np.ndarray, u: np.ndarray) -> list[np.ndarray]:
        results = transition(numerics, (x - offset) / scale, np.array(u, float))
        return [np.array(result, float) for result in results]

    return control.nlsys(
        lambda t, x, u, params: offset + scale * run(x, u)[0],
        lambda t, x, u, params: run(x, u)[1],
        **_labels(model.channels, names),
    )


def _continuous(control: Any, system: Any, pade: int) -> Any:
    model = system.origin.model if isinstance(system, Linearisation) else as_model(system)
    if not (isinstance(model, Model) and isinstance(model.cell, Process)):
        raise InputError(f"only a process model has a continuous form, not a {model.family} one")
    numerators, denominators = np.empty((2, *model.cell.gain.shape), object)
    for index in np.ndindex(model.cell.gain.shape):
        path = ProcessPath.of(model, *index)
        # A negative dead time is a matter of when the log's rows were taken, not of the plant.
        above, below = control.pade(max(path.dead_time, 0) * (pade > 0), max(pade, 1))
        lags = [path.ratio * path.lag**2, path.lag, 1] + [0] * path.integrates
        numerators[index] = np.polymul([path.gain * path.zero, path.gain], above)
        denominators[index] = np.polymul(lags, below)
    labels = _labels(model.channels, ())
    names = {kind: labels[kind] for kind in ("inputs", "outputs")}
    return control.tf(numerators.tolist(), denominators.tolist(), **names)


def _labels(channels: Channels, states: tuple[str, ...]) -> dict[str, Any]:
    names = {"inputs": channels.inputs, "outputs": channels.outputs, "states": states}
    # python-control keeps the full stop for subsystems.
    labels = {kind: [name.replace(".", "_") for name in each] for kind, each in names.items()}
    return {**labels, "dt": channels.sample_time or True}
