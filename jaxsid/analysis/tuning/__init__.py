"""PI and PID settings for any model at an operating point."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np

from jaxsid.analysis.arguments import at_usual_step
from jaxsid.analysis.linearisation import Linearisation, linearise
from jaxsid.analysis.tuning.checks import check_sign, check_together
from jaxsid.analysis.tuning.margins import Closed, peak_sensitivity
from jaxsid.analysis.tuning.pairing import chosen_pairs, given_pairs, relative_gains
from jaxsid.analysis.tuning.plant import Plant, Uncertain
from jaxsid.analysis.tuning.result import Loop, Tuning
from jaxsid.analysis.tuning.settings import Ideal
from jaxsid.analysis.tuning.shaping import Demands, shaped
from jaxsid.analysis.tuning.simulation import Wiring
from jaxsid.analysis.validity import training_spans, typical_gain
from jaxsid.core.errors import InputError
from jaxsid.core.parallel import one_blas_thread
from jaxsid.model.noise_level import one_step_variance
from jaxsid.records.data import Data

_SENSITIVITIES = 1.05, 10
# Sensor noise may shake an input by this share of its range, per unit of sensitivity above 1.
_JITTER = 0.25
_DETUNINGS = [1.07**power for power in range(45)]


def tune_pid(
    model: Any,
    u: Any = None,
    y: Any = None,
    *,
    controller: str = "pi",
    sensitivity: float = 1.4,
    pairing: Mapping[str, str] | None = None,
    data: Data | None = None,
) -> Tuning:
    """Settings that reject loads best while the loop stays robust, at `linearise(model, u, y)`.

    - `controller`: "pi" or "pid".
    - `sensitivity`: the highest peak of the sensitivity, from 1.2 (gentle) to 2 (fast).
    - `pairing`: the input for each output that is to be controlled, by name. By default the
      relative gains choose as many loops as there can be.
    - `data`: the records that the model was fitted to, if it has no covariance of its own.
    """
    model = at_usual_step(model)
    _check_options(model, controller, sensitivity)
    given = None if pairing is None else given_pairs(pairing, model.channels)
    point = linearise(model, u, y, data=data).sampled
    with one_blas_thread():
        plant = Plant.of(point)
        relative = relative_gains(plant.response[0].real / typical_gain(model))
        outputs, inputs = given or chosen_pairs(relative)
        square, variance = plant.among(outputs, inputs), one_step_variance(model)
        noise = np.sqrt(np.full(len(point.y), np.nan) if variance is None else variance)[outputs]
        (_, u_half), (_, y_half) = training_spans(model)
        allowed = _JITTER * (sensitivity - 1) * 2 * u_half[inputs]
        with np.errstate(divide="ignore"):
            demands = [Demands(sensitivity, np.fmin(most, np.inf)) for most in allowed / noise]
        alone = [
            _alone(point, plant, output, source, controller, demand)
            for output, source, demand in zip(outputs, inputs, demands, strict=True)
        ]
        names = [model.outputs[output] for output in outputs]
        closed, factor = _together(square, alone, demands[0], names, y_half[outputs])
        margins, joint = closed.margins(), closed.joint_sensitivity(y_half[outputs])
    parallel = [settings.parallel for settings in closed.settings]
    jitter = noise * [settings.noise_gain(plant.tick) for settings in parallel]
    sources = [model.inputs[source] for source in inputs]
    loops = tuple(map(Loop, names, sources, closed.settings, margins, jitter.tolist()))
    notes = []
    if factor > 1:
        notes.append(f"The loops interact, so all are detuned by a factor of {factor:.2f}.")
    if len(loops) > 1:
        notes.append(f"All loops together have a peak sensitivity of {joint:.2f}.")
    if noisy := _named(names, jitter > 0.99 * allowed):
        notes.append(f"Sensor noise limits the gain for {noisy}.")
    if plain := _named(names, [controller == "pid" and not own.kd for own in parallel]):
        notes.append(f"A derivative gains nothing for {plain}.")
    notes += _cautions(closed, names)
    wiring = Wiring.of(outputs, inputs, square.late, parallel)
    return Tuning(controller, loops, joint, relative, point, tuple(notes), wiring)


def _check_options(model: Any, controller: Any, sensitivity: Any) -> None:
    if not model.inputs:
        raise InputError("a model without inputs has nothing that a controller could move")
    if controller not in ("pi", "pid"):
        raise InputError(f"the controller is 'pi' or 'pid', not {controller!r}")
    least, most = _SENSITIVITIES
    if not (isinstance(sensitivity, Real) and least <= float(sensitivity) <= most):
        raise InputError(
            f"the sensitivity is a number from {least} to {most}, not {sensitivity!r}; "
            "1.2 is gentle and 2 is fast"
        )


def _alone(
    point: Linearisation, plant: Plant, output: int, source: int, controller: str, demands: Demands
) -> Ideal:
    """One loop's settings, with all others open."""
    own = ..., output, source
    path = Uncertain.of(plant.response[own], plant.spread[own], plant.unknown[own])
    check_sign(point, plant, path, output, source)
    unstable = plant.among([output], [source]).unstable_in_response()
    if settings := shaped(plant, path, controller == "pid", demands, unstable):
        return settings
    why = (
        "the model is unstable" if len(unstable) else "the model lags too much, or is too uncertain"
    )
    remedy = "a higher sensitivity" + " or a PID controller" * (controller == "pi")
    raise InputError(
        f"no {controller.upper()} settings hold {point.channels.outputs[output]} with a peak "
        f"sensitivity of {demands.sensitivity:g}: {why}. Try {remedy}"
    )


def _together(
    square: Plant, alone: Sequence[Ideal], demands: Demands, names: list[str], scale: np.ndarray
) -> tuple[Closed, float]:
    """Luyben's detuning: all gains fall and all integral times rise by one factor, if need be."""
    if len(alone) == 1 and Closed(square, alone).stable:
        return Closed(square, alone), 1.0
    check_together(square, names)
    least, enough = np.inf, None
    for factor in _DETUNINGS:
        closed = Closed(square, [Ideal(k / factor, i * factor, d) for k, i, d in alone])
        if enough and factor > 2 * enough[1]:
            break  # An interaction that goes one way only is not cured by detuning.
        if not closed.stable:
            continue
        loops = closed.loops()
        nominal = max(peak_sensitivity(loop.response) for loop in loops) / demands.sensitivity
        worst = max(peak_sensitivity(loop.rim()) for loop in loops) / demands.worst_sensitivity
        least = min(least, excess := max(nominal, worst))
        if excess < 1.01:
            if closed.joint_sensitivity(scale) <= 1.01 * demands.joint_sensitivity:
                return closed, factor
            enough = enough or (closed, factor)
    if enough:
        return enough
    held = " and ".join(names)
    if least == np.inf:
        raise InputError(f"no settings for {held} keep the model stable; try another pairing")
    raise InputError(
        f"the loops of {held} interact too much for a peak sensitivity of {demands.sensitivity:g}; "
        f"try {demands.sensitivity * least + 0.05:.2g} or more, or another pairing"
    )


def _cautions(closed: Closed, names: list[str]) -> Iterator[str]:
    square, needed = closed.plant, []
    for index, name in enumerate(names if len(names) > 1 else ()):
        others = [other for other in range(len(names)) if other != index]
        if not Closed(square.among(others, others), [closed.settings[i] for i in others]).stable:
            needed.append(name)
    if needed:
        yield f"With the loop of {' or '.join(needed)} in manual, the plant is unstable."
    if late := _named(names, square.late):
        yield f"{late} answers within its own sample, so the controller has it a sample later."
    if not len(square.spread):
        yield (
            "The model has no covariance, so only the margins allow for its errors; give its data."
        )


def _named(names: list[str], flags: Any) -> str:
    return ", ".join(compress(names, flags))
