"""The covariance of a model's parameters, kept in `info.details`, and what follows from it.

It is over `numbers(model)`, and is stored as four arrays that any fit can fill:

- `covariance_entries`: which of those numbers are uncertain;
- `covariance_values`: what they were, so that a model changed since is noticed;
- `covariance_factor`: F, with the covariance FᵀF;
- `covariance_blind`: a row for each direction of which the records say nothing.

A model that was not fitted on its prediction error may be biased. It has a fifth, and the others
are then those of that better fit:

- `covariance_centre`: the entries of that fit. Its distance from the model counts as an error too.
"""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from jaxsid.core.errors import InputError
from jaxsid.core.precision import single_precision
from jaxsid.model.base import AbstractModel
from jaxsid.model.ensemble import weighted_members
from jaxsid.model.single import Model

_PARTS = tuple(f"covariance_{name}" for name in ("entries", "values", "factor", "blind"))
_CENTRE = "covariance_centre"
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
    details = {name: own for name, own in model.info.details.items() if name != _CENTRE}
    return model.with_info(details=details | dict(zip(_PARTS, parts, strict=True)))


def with_covariance_of(model: Model, refit: Model) -> Model:
    """The model with the covariance of a refit of its cell, which has that as its centre."""
    entries, centre, factor, blind = (refit.info.details[name] for name in _PARTS)
    own = entries < len(numbers(model.undisturbed()))
    parts = entries[own], numbers(model)[entries[own]], factor[:, own], blind[:, own]
    details = dict(zip(_PARTS, parts, strict=True)) | {_CENTRE: centre[own]}
    return model.with_info(details={**model.info.details, **details})


def with_trained_covariance(
    model: Model, parts: Any, moved: np.ndarray, noise: Sequence[Any] = ()
) -> Model:
    """From a factor and blind rows over the entries that `moved`, of a solver's flat parameters.

    Those are the cell's trained leaves, in the order of `numbers`, then the tables of the
    disturbance of which `noise` marks any entry, and then any others.
    """
    pairs = zip(*map(jax.tree.leaves, (model.cell.trainable(), model.cell)), strict=True)
    trained = [np.full(leaf.size, np.any(m)) for m, leaf in pairs if eqx.is_inexact_array(leaf)]
    trained += [np.full(marks.size, marks.any()) for marks in noise]
    places = np.flatnonzero(np.concatenate(trained))
    spread = []
    for own in parts:
        rows, wide = np.zeros((len(own), len(moved))), np.zeros((len(own), len(numbers(model))))
        rows[:, moved] = own
        wide[:, places] = rows[:, : len(places)]
        spread.append(wide)
    return with_covariance(model, *spread)


def main_member(model: AbstractModel) -> Model:
    """The model itself, or the member of an ensemble whose covariance stands for the whole."""
    return max(weighted_members(model), key=lambda pair: pair[1].sum())[0]


def has_covariance(model: Any) -> bool:
    """Whether the model has one, and still the parameters that it was found for."""
    if not isinstance(model, AbstractModel):
        return False
    model = main_member(model)
    if any(name not in model.info.details for name in _PARTS):
        return False
    entries, values = (np.asarray(model.info.details[name]) for name in _PARTS[:2])
    flat = numbers(model)
    return bool((entries < len(flat)).all() and np.allclose(flat[entries], values, 1e-6, 0))


def covariance_rows(model: Model) -> list[Float[np.ndarray, "directions numbers"]]:
    """The factor and the blind directions over all `numbers`, with no rows if there are none."""
    size = len(numbers(model))
    if not has_covariance(model):
        return [np.zeros((0, size))] * 2
    entries, _, *parts = (np.asarray(model.info.details[name]) for name in _PARTS)
    wide = [np.zeros((len(rows), size)) for rows in parts]
    for whole, rows in zip(wide, parts, strict=True):
        whole[:, entries] = rows
    return wide


def deviations(
    model: Any, quantity: Callable[[Any], np.ndarray], scale: Any = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """How a quantity moves along each row of the factor, and where it cannot be identified.

    The root of the sum of the squares of the first, down its rows, is the standard error.
    `scale` is the quantity's usual size.
    """
    if not has_covariance(model):
        raise InputError(
            "this model has no parameter covariance; give the records that it was fitted to, as "
            "parameters(model, data) or linearise(model, data=data)"
        )
    member = main_member(model)
    entries, values, factor, blind = (np.asarray(member.info.details[name]) for name in _PARTS)
    flat = numbers(member)
    flat[entries] = member.info.details.get(_CENTRE, flat[entries])
    base = quantity(with_numbers(member, flat))
    longest = (1e-3 if single_precision() else 1e-6) * (1 + abs(values))

    def slope(direction: np.ndarray) -> np.ndarray:
        if not direction.any():
            return np.zeros_like(base)
        step, moved = 1 / max(abs(direction / longest).max(), 10), flat.copy()
        moved[entries] += step * direction
        return (quantity(with_numbers(member, moved)) - base) / step

    unknown = np.zeros(base.shape, bool)
    for direction in blind:
        # Both ways, since a change of basis curves, and that alone would be felt.
        unknown |= abs(slope(direction) - slope(-direction)) / 2 > _FELT * (abs(base) + scale)
    rows = [slope(direction) for direction in factor]
    if member is not model or _CENTRE in member.info.details:
        rows.append(quantity(model) - base)
    return np.array(rows).reshape(-1, *base.shape), unknown


def standard_errors(spread: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    return np.where(unknown, np.inf, np.linalg.norm(spread, axis=0))
