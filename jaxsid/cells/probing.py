"""What a physical cell's equations do at given states and inputs, and the settings that follow."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsid.cells.integrators import with_jacobian
from jaxsid.cells.ode import ODE
from jaxsid.cells.sampling import MOST_STEPS
from jaxsid.core.errors import InputError
from jaxsid.core.precision import kernel, pad_axis, single_precision, to_numpy

PROBES, _PROJECTION_STEPS = 32, 40
# In explicit steps per sample: where the stiff method becomes the quicker, and where the slower.
_STIFF, _NOT_STIFF = 8.0, 2.0
# Generated code strays from the model by this much in a sample at most, in scaled units.
_EXPORT_TOLERANCE = 1e-6


class Local(NamedTuple):
    """At each point, in physical units: the rates and then the outputs, and their derivatives."""

    values: Float[np.ndarray, "points states+outputs"]
    by_signal: Float[np.ndarray, "points states+outputs states+inputs"]
    by_parameter: Float[np.ndarray, "points states+outputs parameters"]


def local(cell: ODE, points: Float[np.ndarray, "points states+inputs"] | None = None) -> Local:
    """By default at the cell's probes. Up to as many points share one program."""
    given = cell.probes if points is None else points
    plain = replace(cell, method="explicit", memory=0, steps=None)
    values, slopes = to_numpy(_local(plain, pad_axis(given, max(len(given), PROBES))))
    values, slopes = values[: len(given)].astype(float), slopes[: len(given)].astype(float)
    return Local(values, *np.split(slopes, [given.shape[1]], axis=2))


@kernel
def _local(cell: ODE, points: Array) -> tuple[Any, Any]:
    def both(flat: Array) -> Array:
        x, u, raw = jnp.split(flat, [cell.hidden_size, points.shape[1]])
        own = replace(cell, raw=raw)
        return jnp.concatenate([own.derivative(x, u), own.observed(x, u)])

    return jax.vmap(lambda point: with_jacobian(both, jnp.append(point, cell.raw)))(points)


def scaled_slopes(cell: ODE) -> tuple[np.ndarray, np.ndarray]:
    """A and C in scaled units, at each probe where they are finite."""
    size = cell.hidden_size
    states, outputs = cell.scales_of("states").scale, cell.scales_of("outputs").scale
    slopes = local(cell).by_signal[..., :size] * states / np.r_[states, outputs][:, None]
    slopes = slopes[np.isfinite(slopes).all(axis=(1, 2))]
    return slopes[:, :size], slopes[:, size:]


def nearest_physics(cell: ODE) -> Float[np.ndarray, " parameters"]:
    """The parameters with which the user's rates alone come nearest to those with the learned term.

    Weights can stand in for a parameter, so its own value is arbitrary, and this one is not. Those
    that have priors, or that the output function reads too, stay as they are.
    """
    if cell.learned is None or not cell.learned.size.any():
        return cell.values()
    size, points = cell.hidden_size, cell.learned.points
    sizes = [math.prod(shape) for _, shape in cell.rates.layout]
    free = ~np.repeat(cell.measure.reads, sizes) & ~np.array(cell.fixed) & (cell.precision == 0)
    weights = 1 / np.where(cell.learned.size > 0, cell.learned.size, np.inf)
    target = local(cell, points).values[:, :size]
    alone = replace(cell, learned=cell.learned._replace(outer=0 * cell.learned.outer))
    for _ in range(_PROJECTION_STEPS * free.any()):
        found, step = local(alone, points), np.zeros(len(free))
        slopes = (found.by_parameter[:, :size] * weights[:, None]).reshape(-1, len(free))[:, free]
        gaps = ((target - found.values[:, :size]) * weights).ravel()
        step[free] = np.linalg.lstsq(*map(np.nan_to_num, (slopes, gaps)), rcond=1e-7)[0]
        alone = replace(alone, raw=alone.raw + step / max(abs(step).max(), 1))
        if abs(step).max() < 1e-11:
            break
    return alone.values()


def with_method(cell: ODE, keep: bool = False) -> ODE:
    """The cell with the quickest method for its time scales, unless it is to `keep` its own.

    Steps are also kept within those time scales. At rest any step meets the tolerance, but only a
    short one gives the right derivatives.
    """
    if cell.learned is None and cell.rates.is_affine(cell.interpolated):
        return replace(cell, method="exponential")
    poles = np.linalg.eigvals(scaled_slopes(cell)[0])
    if not len(poles):
        return cell
    steps = np.quantile(abs(poles).max(axis=1), 0.75) * cell.integration.sample_time
    stiff = cell.method == "stiff"
    stiff = stiff if keep else steps > (_NOT_STIFF if stiff else _STIFF)
    # The stiff method strides over whatever dies out quickly.
    followed = np.maximum(poles.real, abs(poles.imag) + poles.real) if stiff else abs(poles)
    fastest = np.quantile(followed.max(axis=1), 0.75)
    longest = 1 / np.clip(fastest * cell.integration.sample_time, 1e-9, MOST_STEPS / 8)
    integration = cell.integration._replace(longest=longest * cell.integration.sample_time)
    return replace(cell, method="stiff" if stiff else "explicit", integration=integration)


def fixed_steps(cell: ODE) -> int:
    """The fewest equal steps that match the checked integration, from each probe's state with its
    own inputs and with another's.
    """
    size = cell.hidden_size
    if cell.method == "exponential":
        # Room for a long gap between samples costs only six more squarings.
        norm = abs(scaled_slopes(cell)[0]).sum(axis=(1, 2)).max(initial=0) + cell.interpolated
        halvings = np.ceil(np.log2(1024 * norm * cell.integration.sample_time + 1))
        return 2 ** int(np.clip(halvings, 4, 60))
    offset, scale = (each[: cell.probes.shape[1]] for each in cell.scales)
    hidden, u = np.split((cell.probes - offset) / scale, [size], axis=1)
    hidden, u = np.tile(hidden, (2, 1)), np.vstack([u, np.roll(u, PROBES // 2, axis=0)])
    x = np.repeat(u, 1 + cell.interpolated, axis=1)
    finest = cell.integration._replace(tolerance=np.float64(_EXPORT_TOLERANCE / 100))
    exact = to_numpy(_advanced(replace(cell, integration=finest), hidden, x))
    allowed = _EXPORT_TOLERANCE * (100 if single_precision() else 1) * (1 + abs(exact))
    for power in range(MOST_STEPS.bit_length()):
        # With no tolerance to meet, the steps are equal, and all counts share one program.
        longest = np.array(cell.integration.sample_time / 2**power * 1.0001)
        equal = cell.integration._replace(longest=longest, tolerance=np.array(1e30))
        made = to_numpy(_advanced(replace(cell, integration=equal), hidden, x))
        if ((abs(made - exact) <= allowed) | np.isnan(exact)).all():
            return 2**power
    raise InputError(
        f"cannot export these equations: {MOST_STEPS} equal steps in a sample do not integrate "
        "them accurately; smooth any jump in the rates, as tanh(v / 0.01) does for sign(v)"
    )


@kernel
def _advanced(cell: ODE, hidden: Any, x: Any) -> Array:
    return jax.vmap(lambda h, x: cell.react(h, x, jnp.zeros_like)[1])(hidden, x)
