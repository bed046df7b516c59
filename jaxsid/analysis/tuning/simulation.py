"""The loops closed around the model itself, with all its nonlinearity and its rails."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsid.analysis.linearisation import Linearisation
from jaxsid.analysis.state_equations import state_units, transition
from jaxsid.analysis.tuning.settings import Parallel
from jaxsid.core import limits
from jaxsid.core.errors import check_count
from jaxsid.core.precision import Held, kernel, to_numpy
from jaxsid.model.base import AbstractModel

_BLOCK, _MOST_BLOCKS = 1024, 256
_SETTLED = 0.02


class Response(NamedTuple):
    """A step at time 0, in the data's units. `u` is the controllers' output, without the load.

    An output that no loop controls has a `setpoint` of NaN.
    """

    time: Float[np.ndarray, " time"]
    setpoint: Float[np.ndarray, " outputs"]
    load: Float[np.ndarray, " inputs"]
    y: Float[np.ndarray, "time outputs"]
    u: Float[np.ndarray, "time inputs"]

    def settling_time(self, output: int) -> float:
        """From when the error stays within 2% of its greatest. Infinite if it never does."""
        error = abs(self.y[:, output] - self.setpoint[output])
        last = np.flatnonzero(~(error <= _SETTLED * error.max())).max(initial=-1)
        return float(self.time[last + 1]) if last < 0.9 * len(error) - 1 else np.inf


class Wiring(NamedTuple):
    """Per loop: its channels, whether it reads its output a sample `late`, and its settings."""

    outputs: Int[Any, " loops"]
    inputs: Int[Any, " loops"]
    late: Bool[Any, " loops"]
    settings: Parallel

    @staticmethod
    def of(outputs: Any, inputs: Any, late: Any, settings: Sequence[Parallel]) -> "Wiring":
        return Wiring(outputs, inputs, late, Parallel(*np.array(settings, float).T))


def simulated(
    point: Linearisation,
    wiring: Wiring,
    change: Float[np.ndarray, " outputs"],
    load: Float[np.ndarray, " inputs"],
    samples: int | None,
) -> Response:
    """The run from rest after the setpoints `change` and a `load` is added to the inputs."""
    model, tick = point.origin.model.undisturbed(), point.sample_time or 1.0
    if samples is not None:
        samples = check_count(samples, "samples")
        job = f"a response of {samples:,} samples"
        limits.check_size(job, samples, sum(point.D.shape), operations=3000 * samples)
    units, zeros = state_units(model), np.zeros(len(wiring.outputs))
    setpoint = np.full(len(point.y), np.nan)
    setpoint[wiring.outputs] = (point.y + change)[wiring.outputs]
    carry = (point.x - units.offset) / units.scale, point.y, point.y[wiring.outputs], zeros, zeros
    held: Any = Held((model.numerics(), wiring, point.u, load, setpoint, np.array(tick)))
    blocks, greatest = [], zeros
    for count in range(1, -(-samples // _BLOCK) + 1 if samples else _MOST_BLOCKS + 1):
        carry, block = _closed_loop(held, carry)
        blocks.append(to_numpy(block))
        error = abs(blocks[-1][0] - setpoint)[:, wiring.outputs].max(axis=0)
        greatest = np.maximum(greatest, error)
        # The first blocks may lie inside a dead time.
        done = count * _BLOCK > 2 * len(point.A) and not (error > _SETTLED / 4 * greatest).any()
        if done and not samples:
            break
    y, u = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
    whole = Response(tick * np.arange(len(y)), setpoint, load, y, u)
    if not samples:
        settled = max(map(whole.settling_time, wiring.outputs))
        samples = int(min(1.5 * settled / tick + 10, len(y)))
    return Response(whole.time[:samples], setpoint, load, y[:samples], u[:samples])


@kernel
def _closed_loop(
    given: tuple[AbstractModel, Wiring, Array, Array, Array, Array], carry: Any
) -> tuple[Any, tuple[Array, Array]]:
    model, (outputs, inputs, late, (kp, ki, kd, filter_time)), rest, load, setpoint, tick = given

    def sample(carry: Any, _: None) -> tuple[Any, tuple[Array, Array]]:
        x, last_y, last_read, integral, derivative = carry
        read = jnp.where(late, last_y[outputs], transition(model, x, rest + load)[1][outputs])
        error = setpoint[outputs] - read
        integral += ki * tick * error
        derivative = (filter_time * derivative - kd * (read - last_read)) / (filter_time + tick)
        u = rest.at[inputs].add(kp * error + integral + derivative)
        x, y = transition(model, x, u + load)
        return (x, y, read, integral, derivative), (y, u)

    return jax.lax.scan(sample, carry, length=_BLOCK)
