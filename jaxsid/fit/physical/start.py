"""`ode`: the user's equations and guesses as a model for `train`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxsid.cells.equation import Equation, first_states
from jaxsid.cells.integrators import USUAL_TOLERANCE
from jaxsid.cells.ode import ODE, LearnedRates, Scales, StateStatistics
from jaxsid.cells.parameter import checked, mapped
from jaxsid.cells.probing import PROBES, local, with_method
from jaxsid.cells.sampling import Integration
from jaxsid.core import limits
from jaxsid.core.errors import InputError, check_count
from jaxsid.core.precision import host_generator, traced
from jaxsid.fit.physical.learning import POINTS
from jaxsid.fit.physical.pieces import Pieces, adapted, cell_of
from jaxsid.model.info import Info
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.model.time_step import input_taps
from jaxsid.model.warmup import SETTLING_ROWS
from jaxsid.records.data import Data, check_data

_FIRST_NOISE = 1e-3
# The guess's run shows the states' sizes for as long as its errors are within this many spreads.
_ASTRAY = 10


def ode(
    data: Data,
    rates: Callable[..., Any],
    output: Callable[..., Any] | None = None,
    *,
    state: Sequence[float] | Mapping[str, float],
    parameters: Mapping[str, Any],
    hidden: int = 0,
    interpolate: bool = False,
    key: Any = 0,
) -> Model:
    """The model `dx/dt = rates(x, u, p)`, `y = output(x, u, p)`, at its guesses. `train` fits it.

    Both are JAX functions of the vector of states, the vector of inputs and a dictionary of
    parameters, in the units of `data`. Without `output`, the first states are the outputs.

    - `state` is a guess at the initial state, which is then estimated for each record. A
      dictionary also names the states.
    - `parameters` maps each name to a guess: a number, an array or a `Parameter`.
    - `hidden` adds a learned term of that many units to the rates; `key` draws them.
    - `interpolate` joins the inputs' samples by straight lines, where by default each holds.
    """
    if traced(check_data(data, uneven=True)):
        raise InputError("ode checks its guesses on the data, so call it outside jit and vmap")
    sample_time, named = _usual_step(data), checked(parameters)
    names, guess = _checked_state(state)
    inputs, outputs, size = len(data.inputs), len(data.outputs), len(guess)
    if output is None and outputs > size:
        raise InputError(f"there are {outputs} outputs and {size} state(s), so give output")
    layout = tuple((name, own.value.shape) for name, own in named.items())
    limits.check("physical parameters", sum(own.value.size for own in named.values()))
    equations = (
        Equation(rates, "rates", (size, inputs, size), layout),
        Equation(output or first_states(outputs), "output", (size, inputs, outputs), layout),
    )
    for (name, own), *read in zip(named.items(), *(each.reads for each in equations), strict=True):
        if not own.fixed and not any(read):
            raise InputError(f"neither rates nor output depends on the parameter {name!r}")
    entries = [own for own in named.values() for _ in range(own.value.size)]
    *maps, precision = np.hstack([mapped(own) for own in named.values()])
    scaling, whole = Scaling.of(data), Pieces.of(data.with_time_step(None), int(interpolate))
    u = whole.signals.u[whole.rows[np.linspace(0, len(whole.rows) - 1, PROBES).astype(int)], :-1]
    cell = ODE(
        np.zeros(len(entries)),
        None,
        np.array(maps),
        precision,
        Scales(
            np.r_[guess, scaling.u_offset, scaling.y_offset],
            np.r_[np.where(guess, abs(guess), 1), scaling.u_scale, scaling.y_scale],
        ),
        StateStatistics(
            np.zeros(size), np.eye(size), np.full(outputs, _FIRST_NOISE), np.zeros((size, outputs))
        ),
        Integration(*map(np.array, (sample_time, sample_time, USUAL_TOLERANCE))),
        np.hstack([np.tile(guess, (PROBES, 1)), u]),
        *equations,
        fixed=tuple(own.fixed for own in entries),
        units=tuple(own.unit for own in entries),
        states=names,
        interpolated=bool(interpolate),
        method="explicit",
    )
    _check_finite(cell, data)
    channels = replace(data.channels, sample_time=sample_time)
    warmup = interpolate + int(np.clip(len(data) // len(data.records) // 8, 1, SETTLING_ROWS))
    info = replace(Info.of(data, warmup=warmup), channels=channels)
    model = Model(with_method(cell), input_taps(inputs, int(interpolate)), scaling, info)
    cell = cell_of(_sized(model, data, guess))
    if check_count(hidden, "hidden", 0):
        cell = replace(cell, learned=_untrained(cell, hidden, host_generator(key)))
    return model.replaced(cell=cell)


def _usual_step(data: Data) -> float:
    steps = np.concatenate([np.diff(own) for own in data.elapsed()])
    if not (data.sample_time or (data.uneven and len(steps))):
        raise InputError("differential equations need the time: give Data a sample_time or a time")
    return data.sample_time or float(np.median(steps))


def _checked_state(state: Any) -> tuple[tuple[str, ...], np.ndarray]:
    is_named = isinstance(state, Mapping)
    try:
        guess = np.atleast_1d(np.array(list(state.values()) if is_named else state, float))
    except (TypeError, ValueError) as error:
        raise InputError(f"state must hold a number for each state: {error}") from error
    if guess.ndim != 1 or not guess.size or not np.isfinite(guess).all():
        raise InputError(f"state must hold a finite number for each state, not {state!r}")
    limits.check("physical states", len(guess))
    return tuple(map(str, state) if is_named else (f"x[{i}]" for i in range(len(guess)))), guess


def _check_finite(cell: ODE, data: Data) -> None:
    values, size = local(cell).values, cell.hidden_size
    if np.isfinite(values[0]).all():
        return
    index = int(np.argmin(np.isfinite(values[0])))
    what = (
        f"rates gives {values[0, index]} for the state {cell.states[index]}"
        if index < size
        else f"output gives {values[0, index]} for {data.outputs[index - size]!r}"
    )
    x, u = (own.tolist() for own in np.split(cell.probes[0], [size]))
    guesses = ", ".join(f"{n} = {v:.4g}" for n, v in zip(cell.names, cell.values(), strict=True))
    raise InputError(f"{what} at the start, where x = {x}, u = {u} and {guesses}")


def _sized(model: Model, data: Data, guess: np.ndarray) -> Model:
    """The model with scales for its states, from a run at the guesses."""
    aligned = data.aligned_to(model.channels)
    timed = model.with_time_step() if aligned.uneven else model
    pieces = Pieces.of(aligned, model.reach)
    run = pieces.run(timed, np.tile(guess, (len(pieces.spans), 1)))
    astray = np.cumsum((abs(run.errors) > _ASTRAY).any(axis=1))
    lately = astray - np.repeat(astray[pieces.firsts], pieces.lengths)
    return adapted(timed, pieces, run, lately < 8)


def _untrained(cell: ODE, units: int, generator: np.random.Generator) -> LearnedRates:
    """Units that add nothing yet. Training gives them their scales once the physics is fitted."""
    size, signals = cell.hidden_size, cell.probes.shape[1]
    limits.check("physical parameters", len(cell.raw) + units * (size + signals + 1))
    drawn = generator.standard_normal((units, signals + 1))
    drawn[:, :-1] /= math.sqrt(signals)
    scales = Scales(*(own[:signals] for own in cell.scales))
    points = np.zeros((POINTS, signals))
    return LearnedRates(drawn, 0 * drawn, np.zeros((size, units)), np.zeros(size), scales, points)
