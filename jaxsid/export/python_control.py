"""Models and their linearisations as python-control systems."""

from typing import Any

import numpy as np

from jaxsid.analysis.linearisation import Linearisation
from jaxsid.analysis.state_equations import state_units, transition
from jaxsid.core.errors import require
from jaxsid.model.ensemble import as_model
from jaxsid.records.data import Channels


def to_control(system: Any) -> Any:
    """A linearisation as a `control.StateSpace`, or a model's free run as a `NonlinearIOSystem`.

    The first works in deviations from its equilibrium and the second in the signals themselves.
    Both have the state of `state_vector`.
    """
    control = require("control", "control")
    if isinstance(system, Linearisation):
        labels = _labels(system.channels, system.states)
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


def _labels(channels: Channels, states: tuple[str, ...]) -> dict[str, Any]:
    names = {"inputs": channels.inputs, "outputs": channels.outputs, "states": states}
    # python-control keeps the full stop for subsystems.
    labels = {kind: [name.replace(".", "_") for name in each] for kind, each in names.items()}
    return {**labels, "dt": channels.sample_time or True}
