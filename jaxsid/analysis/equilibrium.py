"""Points at which a model stays at rest, found by Newton's method."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy.linalg import schur

from jaxsid.analysis.responses import integrating, marginal
from jaxsid.analysis.state_equations import flattened, transition
from jaxsid.analysis.validity import training_spans
from jaxsid.cells.integrators import with_jacobian
from jaxsid.cells.ode import ODE
from jaxsid.core.precision import kernel, single_precision, to_numpy
from jaxsid.model.base import AbstractModel
from jaxsid.model.ensemble import weighted_members
from jaxsid.model.single import Model

_SETTLING_SAMPLES, _ITERATIONS, _HALVINGS = 500, 60, 12
# Where the outputs start from, in half-ranges from the middle of their training ranges.
_OUTPUT_STARTS = (0, 0.5, -0.5, 1, -1, 3, -3)


class Equilibrium(NamedTuple):
    """`jacobian` is [[A, B], [C, D]]. The state is in the model's own, scaled, units.

    `asked` is the `u` and `y` that it was found for.
    """

    state: Float[np.ndarray, " states"]
    u: Float[np.ndarray, " inputs"]
    y: Float[np.ndarray, " outputs"]
    jacobian: Float[np.ndarray, "states+outputs states+inputs"]
    asked: tuple[np.ndarray, np.ndarray]

    @property
    def matrices(self) -> list[np.ndarray]:
        return split_matrices(self.jacobian, len(self.state))


def split_matrices(jacobian: np.ndarray, states: int) -> list[np.ndarray]:
    """A, B, C and D of [[A, B], [C, D]]."""
    return [part for half in np.vsplit(jacobian, [states]) for part in np.hsplit(half, [states])]


def near_rest(model: AbstractModel) -> AbstractModel:
    """The free run, in the form whose derivatives at an equilibrium are exact.

    For differential equations, that is the exponential of their linearisation.
    """
    model = model.undisturbed()
    if isinstance(model, Model) and isinstance(model.cell, ODE):
        return model.replaced(cell=replace(model.cell, method="exponential"))
    return model


def is_linear(model: AbstractModel) -> bool:
    """Whether its family makes it so. A network or a polynomial may be linear all the same."""
    return all(
        member.family in ("arx", "process", "transfer") and member.rails is None
        for member, _ in weighted_members(model)
    )


def find_equilibrium(
    model: AbstractModel,
    u: Float[np.ndarray, " inputs"],
    y: Float[np.ndarray, " outputs"],
    drifting: bool = False,
    near: Equilibrium | None = None,
) -> Equilibrium | None:
    """A rest point with these values, NaN being free. If no input is free, `y` is only a start.

    With `drifting`, the integrators of a model that has some may go on moving. The search sets
    out from `near`, that of a model with other parameters, if it is given.
    """
    (u_middle, u_half), (y_middle, y_half) = training_spans(model)
    free = np.isnan(u)
    imposed = ~np.isnan(y) & free.any()
    held = np.where(free, u_middle, u)
    numerics = model.numerics()

    def evaluate(unknowns: np.ndarray) -> tuple[np.ndarray, np.ndarray, Equilibrium]:
        size = len(unknowns) - free.sum()
        x, inputs = unknowns[:size], held.copy()
        inputs[free] += unknowns[size:] * u_half[free]
        values, jacobian = (np.array(v, float) for v in _with_jacobian(numerics, x, inputs))
        rows, columns = np.r_[np.ones(size, bool), imposed], np.r_[np.ones(size, bool), free]
        row_scale, column_scale = np.r_[np.ones(size), y_half], np.r_[np.ones(size), u_half]
        slopes = jacobian * column_scale / row_scale[:, None]
        slopes[:size, :size] -= np.eye(size)
        residual = (values - np.r_[x, y]) / row_scale
        if drifting:
            modes = _integrators(jacobian[:size, :size])
            for part in (residual[:size], slopes[:size]):
                part -= modes @ (modes.T @ part)
            # Without an integrator, this search would only repeat the one for a rest point.
            residual += 0 if modes.size else np.nan
        return (
            residual[rows],
            slopes[rows][:, columns],
            Equilibrium(x, inputs, values[size:], jacobian, (u, y)),
        )

    def starts() -> Iterator[np.ndarray]:
        if near:
            yield np.r_[near.state, ((near.u - held) / u_half)[free]]
        for shift in _OUTPUT_STARTS:
            guess = np.where(np.isnan(y), y_middle, y) + shift * y_half
            past = (np.tile(values, (model.warmup, 1)) for values in (held, guess))
            x = flattened(model.initial_state(*past))
            if shift == 0 and np.isnan(y).all() and not free.any() and not is_linear(model):
                # Of several rest points, prefer the one that the model itself settles to.
                settled = to_numpy(_settle(numerics, x, held))
                if (abs(settled) < 1e3 * (1 + abs(x).max(initial=0))).all():
                    yield settled
            yield np.r_[x, np.zeros(free.sum())]

    solutions = (_newton(evaluate, start) for start in starts())
    return next((point for point in solutions if point is not None), None)


def sees_integrator(point: Equilibrium) -> Bool[np.ndarray, " outputs"]:
    """Which outputs depend on the level of an integrator."""
    a, _, c, _ = point.matrices
    seen, whole = (np.linalg.norm(rows, axis=1) for rows in (c @ _integrators(a), c))
    return seen > marginal() ** (2 / 3) * whole


def _integrators(a: Float[np.ndarray, "states states"]) -> Float[np.ndarray, "states modes"]:
    """An orthonormal basis of the states that belong to poles at 1."""
    poles = np.linalg.eigvals(a) if np.isfinite(a).all() else np.zeros(0)
    at_one = integrating(poles)
    if not at_one.any():
        return np.zeros((len(a), 0))
    gap = abs(poles[~at_one] - 1).min(initial=1) / 2
    found: Any = schur(a, sort=lambda real, imaginary: np.hypot(real - 1, imaginary) < gap)
    return found[1][:, : found[2]]


@np.errstate(all="ignore")
def _newton(
    evaluate: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, Equilibrium]], start: np.ndarray
) -> Equilibrium | None:
    """Damped steps of least norm, which leave alone what an integrator does not determine."""
    tolerance = float(np.finfo(np.float32 if single_precision() else float).eps) ** 0.7
    unknowns, (residual, slopes, point) = start, evaluate(start)
    for _ in range(_ITERATIONS):
        if not (np.isfinite(residual).all() and np.isfinite(point.jacobian).all()):
            return None
        step = np.linalg.lstsq(slopes, -residual, rcond=tolerance / 10)[0]
        solved = np.linalg.norm(residual) <= tolerance * (1 + np.linalg.norm(unknowns))
        for _ in range(1 if solved else _HALVINGS):
            trial = evaluate(unknowns + step)
            if np.linalg.norm(trial[0]) < 0.999 * np.linalg.norm(residual):
                unknowns, (residual, slopes, point) = unknowns + step, trial
                break
            step = step / 2
        else:
            return point if solved else None
        if solved:
            return point
    return None


@kernel
def _with_jacobian(model: AbstractModel, x: Any, u: Any) -> tuple[Array, Array]:
    def joined(point: Array) -> Array:
        return jnp.concatenate(transition(model, point[: len(x)], point[len(x) :]))

    return with_jacobian(joined, jnp.concatenate([x, u]))


@kernel
def _settle(model: AbstractModel, x: Any, u: Any) -> Any:
    return jax.lax.fori_loop(0, _SETTLING_SAMPLES, lambda _, x: transition(model, x, u)[0], x)
