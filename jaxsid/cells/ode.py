"""A user's differential equations, sampled."""

import math
from dataclasses import replace
from typing import Any, Literal, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, Float

from jaxsid.cells.base import Cell, Hidden, Outputs, RegressorVector
from jaxsid.cells.equation import Equation, parted
from jaxsid.cells.integrators import Method, times
from jaxsid.cells.parameter import physical
from jaxsid.cells.sampling import Integration, Sample, derivative, integrated
from jaxsid.cells.smoothing import likeliest_run
from jaxsid.core.precision import array_module

# The most rows of a warm-up that count. Over more, the model's own errors would pile up.
MEMORY = 256
_KINDS = "states", "inputs", "outputs"


class Scales(NamedTuple):
    """Physical = offset + scale * scaled, for the states, then the inputs, then the outputs."""

    offset: Float[Any, " signals"]
    scale: Float[Any, " signals"]


class LearnedRates(NamedTuple):
    """A layer of tanh units on the states and inputs, whose sum times `size` adds to the rates.

    The units' weights, with the bias last, are `drawn + shift`. What trains is `shift` and `outer`,
    whose priors are standard normal. `points` are states and inputs from all over the training.
    """

    drawn: Float[Any, "units states+inputs+1"]
    shift: Float[Any, "units states+inputs+1"]
    outer: Float[Any, "states units"]
    size: Float[Any, " states"]
    scales: Scales
    points: Float[Any, "points states+inputs"]

    def __call__(self, signals: Float[Array, " states+inputs"]) -> Float[Array, " states"]:
        scaled = jnp.append((signals - self.scales.offset) / self.scales.scale, 1)
        return self.size * times(self.outer, jnp.tanh(times(self.drawn + self.shift, scaled)))


class StateStatistics(NamedTuple):
    """The scaled states' mean and covariance in training, the variance that a warm-up allows
    for in each scaled output, and the `gain` by which an error corrects the state.
    """

    mean: Float[Any, " states"]
    covariance: Float[Any, "states states"]
    noise: Float[Any, " outputs"]
    gain: Float[Any, "states outputs"]


class ODE(Cell):
    """`x' = rates(x, u, p)` and `y = measure(x, u, p)`, where `p` is `physical(raw, maps)`.

    The regressors are the inputs and, if there is one more, the time to the next sample over the
    usual one. Held inputs come at lag 0, and the hidden state is this sample's. `interpolated` ones
    come at lags 0 and 1, and it is the last sample's.

    `precision` is that of each raw parameter's prior. `probes` are states and inputs met in
    training, in physical units. `memory` is the most rows that one run should span. With `steps`,
    each sample takes that many, whatever their error.
    """

    raw: Float[Any, " parameters"]
    learned: LearnedRates | None
    maps: Float[Any, "5 parameters"]
    precision: Float[Any, " parameters"]
    scales: Scales
    statistics: StateStatistics
    integration: Integration
    probes: Float[Any, "probes states+inputs"]
    rates: Equation = eqx.field(static=True)
    measure: Equation = eqx.field(static=True)
    fixed: tuple[bool, ...] = eqx.field(static=True)
    units: tuple[str, ...] = eqx.field(static=True)
    states: tuple[str, ...] = eqx.field(static=True)
    interpolated: bool = eqx.field(static=True)
    method: Method = eqx.field(static=True)
    memory: int = eqx.field(static=True, default=MEMORY)
    steps: int | None = eqx.field(static=True, default=None)

    @property
    def names(self) -> list[str]:
        """One for each entry of `raw`."""
        return [
            name + str(list(index)) * bool(index)
            for name, shape in self.rates.layout
            for index in np.ndindex(shape)
        ]

    def values(self) -> Float[Any, " parameters"]:
        return physical(self.raw, self.maps)

    def scales_of(self, kind: Literal["states", "inputs", "outputs"]) -> Scales:
        states, inputs, _ = self.rates.sizes
        spans = np.s_[:states, states : states + inputs, states + inputs :]
        return Scales(*(each[spans[_KINDS.index(kind)]] for each in self.scales))

    def derivative(self, x: Array, u: Array) -> Float[Array, " states"]:
        """The rates, with any learned term. This and `observed` are in physical units."""
        return derivative(self.rates, self._given(self.rates), self.learned, x, u)

    def observed(self, x: Array, u: Array) -> Outputs:
        return self.measure(x, u, self._given(self.measure))

    def _given(self, equation: Equation) -> list[Array]:
        """Each parameter's value. The integration carries derivatives only for those that count."""
        ends = np.cumsum([math.prod(shape) for _, shape in equation.layout]).tolist()
        values = zip(parted(self.values(), equation.layout), equation.reads, ends, strict=True)
        return [
            value if read and not all(self.fixed[end - value.size : end]) else stop_gradient(value)
            for value, read, end in values
        ]

    def output(self, hidden: Hidden, x: RegressorVector) -> Outputs:
        return self._seen(self._moved(hidden, x) if self.interpolated else hidden, x)

    def advance(self, hidden: Hidden, x: RegressorVector, error: Outputs) -> Hidden:
        return self.react(hidden, x, lambda _: error)[1]

    def react(self, hidden: Hidden, x: RegressorVector, error_of: Any) -> tuple[Outputs, Hidden]:
        hidden = self._moved(hidden, x) if self.interpolated else hidden
        predicted = self._seen(hidden, x)
        hidden = hidden + times(self.statistics.gain, error_of(predicted))
        return predicted, hidden if self.interpolated else self._moved(hidden, x)

    def _seen(self, hidden: Hidden, x: RegressorVector) -> Outputs:
        states, inputs, outputs = map(self.scales_of, _KINDS)
        u = inputs.offset + inputs.scale * x[:: 1 + self.interpolated][: len(inputs.scale)]
        y = self.observed(states.offset + states.scale * hidden, u)
        return (y - outputs.offset) / outputs.scale

    def _moved(self, hidden: Hidden, x: RegressorVector) -> Hidden:
        """The state one sample later."""
        inputs, table = self.scales_of("inputs"), x.reshape(-1, 1 + self.interpolated)
        count = len(inputs.scale)
        first, last = (inputs.offset + inputs.scale * table[:count, lag] for lag in (-1, 0))
        length = table[count, -1] if len(table) > count else jnp.ones((), x.dtype)
        values, states = self._given(self.rates), self.scales_of("states")
        sample = Sample(first, last, length, values, self.learned, *states, self.integration)
        # Inputs that move take the time within the sample as one more state.
        z = jnp.append(hidden, 0) if self.interpolated else hidden
        return integrated(self.rates, self.method, self.steps, sample, z)[: len(hidden)]

    def estimate(self, x: Any, y: Any) -> Hidden:
        return self.estimate_railed(x, y, jnp.zeros_like(y))

    def estimate_railed(self, x: Any, y: Any, side: Any) -> Hidden:
        return self._likeliest(*(rows[-self.memory :] for rows in (x, y, side)))[1]

    def informed_belief(self, x: Any, y: Any) -> tuple[Hidden, Float[Array, "hidden hidden"]]:
        """Like `belief`, about the first state of the run that best explains the opening rows."""
        first, _ = self._likeliest(*(rows[: self.memory] for rows in (x, y, jnp.zeros_like(y))))
        return first, self.statistics.covariance

    def _likeliest(self, *rows: Any) -> tuple[Hidden, Hidden]:
        mean, covariance, noise, _ = self.statistics
        return likeliest_run(self, (mean, covariance), noise, *rows)

    @property
    def hidden_size(self) -> int:
        return len(self.states)

    @property
    def settling(self) -> int:
        return 1

    @property
    def estimates_state(self) -> bool:
        return True

    @property
    def continuous(self) -> bool:
        return True

    @property
    def family(self) -> str:
        return "ode"

    @property
    def structure(self) -> str:
        parts = [f"{len(self.states)} state{'s' * (len(self.states) > 1)}"]
        parts += [f"{len(self.learned.drawn)} learned units"] if self.learned else []
        return ", ".join(parts + ["stiff"] * (self.method == "stiff"))

    def trainable(self) -> Any:
        return self._marked(~np.array(self.fixed))

    def decayed(self) -> Any:
        return self._marked(False)

    def priors(self) -> Any:
        return self._marked(self.precision)

    def _marked(self, raw: Any) -> Any:
        nothing = jax.tree.map(lambda _: False, self)
        learned = nothing.learned and nothing.learned._replace(shift=True, outer=True)
        return replace(nothing, raw=raw, learned=learned)

    def exported(self) -> Self:
        from jaxsid.cells.probing import fixed_steps  # It imports this module.

        if self.steps or array_module(self) is not np:
            return self
        return replace(self, steps=fixed_steps(self))
