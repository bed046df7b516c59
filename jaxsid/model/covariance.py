"""The covariance of a model's parameters, kept in `info.details`, and what follows from it.

It is over `numbers(model)`, and is stored as four arrays that any fit can fill:

- `covariance_entries`: which of those numbers are uncertain;
- `covariance_values`: what they were, so that a model changed since is noticed;
- `covariance_factor`: F, with the covariance FᵀF;
- `covariance_blind`: a row for each direction of which the records say nothing.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from jaxsid.core.errors import InputError
from jaxsid.core.precision import single_precision
from jaxsid.model.single import Model

_PARTS = tuple(f"covariance_{name}" for name in ("entries", "values", "factor", "blind"))
# A quantity that moves less than this for a unit along a blind direction only rounds.
_FELT = 1e-5


def numbers(model: Model) -> Float[np.ndarray, " numbers"]:
    """The floating leaves of the cell and then of the disturbance, end to end."""
    leaves = filter(eqx.is_inexact_array, jax.tree.leaves((model.cell, model.disturbance)))
    return np.concatenate([np.zeros(0), *map(np.ravel, leaves)])


def with_numbers(model: Model, flat: Float[np.ndarray, " numbers"]) -> Model:
    leaves, layout = jax.tree.flatten((model.cell, model.disturbance))
    for index, leaf in enumerate(leaves):
        if eqx.is_inexact_array(leaf):
            leaves[index], flat = flat[: leaf.size].reshape(leaf.shape), flat[leaf.size :]
    cell, disturbance = jax.tree.unflatten(layout, leaves)
    return model.replaced(cell=cell, disturbance=disturbance)


def with_covariance(
    model: Model,
    factor: Float[np.ndarray, "directions numbers"],
    blind: Float[np.ndarray, "others numbers"],
) -> Model:
    entries = np.flatnonzero(factor.any(axis=0) | blind.any(axis=0))
    blind = blind / np.maximum(abs(blind).max(axis=1, keepdims=True, initial=0), 1e-300)
    parts = entries, numbers(model)[entries], factor[:, entries], blind[:, entries]
    return model.with_info(details={**model.info.details, **dict(zip(_PARTS, parts, strict=True))})


def with_trained_covariance(model: Model, parts: Any, moved: np.ndarray) -> Model:
    """From a factor and blind rows over the entries that `moved`, of a solver's flat parameters.

    Those are the cell's trained leaves, in the order of `numbers`, and then any others.
    """
    pairs = zip(*map(jax.tree.leaves, (model.cell.trainable(), model.cell)), strict=True)
    trained = [np.full(leaf.size, np.any(m)) for m, leaf in pairs if eqx.is_inexact_array(leaf)]
    places = np.flatnonzero(np.concatenate(trained))
    spread = []
    for own in parts:
        rows, wide = np.zeros((len(own), len(moved))), np.zeros((len(own), len(numbers(model))))
        rows[:, moved] = own
        wide[:, places] = rows[:, : len(places)]
        spread.append(wide)
    return with_covariance(model, *spread)


def has_covariance(model: Any) -> bool:
    """Whether the model has one, and still the parameters that it was found for."""
    if not isinstance(model, Model) or any(name not in model.info.details for name in _PARTS):
        return False
    entries, values = (np.asarray(model.info.details[name]) for name in _PARTS[:2])
    flat = numbers(model)
    return bool((entries < len(flat)).all() and np.allclose(flat[entries], values, 1e-6, 0))


def check_covariance(model: Any) -> Model:
    if not has_covariance(model):
        raise InputError(
            "this model has no parameter covariance: those straight from fit_process, "
            "fit_transfer and train(disturbance='auto') have one, until their parameters change"
        )
    return model


def blind_directions(model: Model) -> Float[np.ndarray, "directions numbers"]:
    entries, _, _, blind = (np.asarray(model.info.details[name]) for name in _PARTS)
    wide = np.zeros((len(blind), len(numbers(model))))
    wide[:, entries] = blind
    return wide


def deviations(
    model: Any, quantity: Callable[[Model], np.ndarray], scale: Any = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """How a quantity moves along each row of the factor, and where it cannot be identified.

    The root of the sum of the squares of the first, down its rows, is the standard error.
    `scale` is the quantity's usual size.
    """
    model = check_covariance(model)
    entries, values, factor, blind = (np.asarray(model.info.details[name]) for name in _PARTS)
    flat, base = numbers(model), quantity(model)
    longest = (1e-3 if single_precision() else 1e-6) * (1 + abs(values))

    def slope(direction: np.ndarray) -> np.ndarray:
        if not direction.any():
            return np.zeros_like(base)
        step, moved = 1 / max(abs(direction / longest).max(), 10), flat.copy()
        moved[entries] += step * direction
        return (quantity(with_numbers(model, moved)) - base) / step

    unknown = np.zeros(base.shape, bool)
    for direction in blind:
        unknown |= abs(slope(direction)) > _FELT * (abs(base) + scale)
    return np.array([slope(direction) for direction in factor]).reshape(-1, *base.shape), unknown


def standard_errors(spread: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    return np.where(unknown, np.inf, np.linalg.norm(spread, axis=0))
