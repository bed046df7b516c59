"""What a model must show before a loop is closed on it: which way its gains go."""

import contextlib

import numpy as np

from jaxsid.analysis.linearisation import Linearisation, linearised
from jaxsid.analysis.tuning.plant import LEVEL, Plant, Uncertain
from jaxsid.analysis.tuning.result import STEP
from jaxsid.analysis.validity import training_spans
from jaxsid.core.errors import InputError
from jaxsid.model.ensemble import weighted_members
from jaxsid.model.noise_level import one_step_variance

# A gain this far below that at which the input's range would span the output's is rounding.
_NO_GAIN = 1e-9


def check_sign(
    point: Linearisation, plant: Plant, path: Uncertain, output: int, source: int
) -> None:
    """Refuse a path that might act either way."""
    if why := _doubt(point, plant, path, output, source):
        y, u = point.channels.outputs[output], point.channels.inputs[source]
        raise InputError(
            f"the sign of the gain from {u} to {y} is not known at {point.operating_point}, so no "
            f"setting is safe: {why}"
        )


def _doubt(point: Linearisation, plant: Plant, path: Uncertain, output: int, source: int) -> str:
    model, name = point.origin.model, point.channels.inputs[source]
    advice = f"Step {name} further or for longer with the loop in manual, and fit again"
    inputs, outputs = training_spans(model)
    half, gain = inputs.half[source], path.response[0].real
    swing = 2 * half * abs(path.response).max()
    if abs(gain) * half <= _NO_GAIN * outputs.half[output]:
        rails = [m.rails[:, output] for m, _ in weighted_members(model) if m.rails is not None]
        if np.isclose(rails, point.y[output]).any():
            return "the output is at its rail. Choose another point"
        return f"the model shows no lasting effect. {advice}"
    if not path.sign_is_known():
        if path.relative_error == np.inf:
            return f"the records do not determine it. {advice}"
        return f"its {LEVEL:.0%} interval is ±{path.relative_error:.0%} of it. {advice}"
    noise = one_step_variance(model)
    if not len(path.spread) and noise is not None and swing**2 < noise[output]:
        return f"the whole range of {name} does less than the model's own error. {advice}"
    for direction in (-1, 1):
        nearby = point.u + direction * 2 * STEP * half * (np.arange(len(point.u)) == source)
        with contextlib.suppress(InputError):  # A model that integrates rests nowhere else.
            other = linearised(model, nearby, point.y).transfer(plant.logs[:1])[0, output, source]
            if other.real * gain < 0:
                return f"it reverses by {name} = {nearby[source]:.4g}. Choose another point"
    return ""


def check_together(square: Plant, names: list[str]) -> None:
    """Refuse loops whose gains might turn round once the other loops are closed."""
    slowest = square.response[0].real
    slowest = slowest / abs(slowest).max(axis=1, keepdims=True)
    if np.linalg.cond(slowest / abs(slowest).max(axis=0)) < 1 / _NO_GAIN:
        inverse = np.linalg.pinv(square.response, rcond=0)
        moved = np.einsum("pij,dpjk,pki->idp", inverse, square.spread, inverse, optimize=True)
        own, unknown = np.einsum("pii->ip", inverse), square.unknown.any(axis=(1, 2))
        paths = [Uncertain.of(1 / h, d / h**2, unknown) for h, d in zip(own, moved, strict=True)]
        if all(path.sign_is_known() for path in paths):
            return
    raise InputError(
        f"the records do not show that the inputs can move {' and '.join(names)} independently, "
        "so the signs of the loops' gains are not known once all are closed; give a pairing with "
        "fewer loops, or step each input on its own and fit again"
    )
