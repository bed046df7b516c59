"""A weighted mean of models, each of which feeds back its own output."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsid.core.errors import InputError
from jaxsid.core.precision import array_module, cast
from jaxsid.model.base import AbstractModel
from jaxsid.model.info import Info
from jaxsid.model.packing import pack
from jaxsid.model.single import Model, State
from jaxsid.records.fingerprint import joined

# Rounding must not decide between two members when the weights split evenly.
_HALF = 0.4999


class Ensemble(AbstractModel):
    """Members of any families. `weights` has one per member, or one per member and output.

    The default is 1/L. With a `leash`, one distance or one per output, a member counts as no
    further than that from the members' weighted median, so one that runs away is outvoted.
    An ensemble among the members is replaced by its own members, without its leash.
    """

    members: tuple[Model, ...]
    weights: Float[Any, "members outputs"]
    info: Info
    leash: Float[Any, " outputs"] | None = None

    def __init__(self, members: Sequence[Any], weights: Any = None, leash: Any = None) -> None:
        if not members:
            raise InputError("an ensemble needs at least one member")
        members = [as_model(member) for member in members]
        first, count = members[0], len(members)
        if any((m.inputs, m.outputs) != (first.inputs, first.outputs) for m in members):
            raise InputError("the members of an ensemble must have the same channels")
        given = np.full(count, 1 / count) if weights is None else np.array(weights, float)
        if given.shape not in ((count,), (count, len(first.outputs))):
            raise InputError(f"weights of shape {given.shape} do not suit {count} members")
        parts = [
            (single, outer * inner)
            for member, outer in zip(members, given.reshape(count, -1), strict=True)
            if outer.any()
            for single, inner in weighted_members(member)
        ]
        if not parts or not np.isfinite(given).all():
            raise InputError("the weights of an ensemble must be finite, and not all zero")
        singles, shares = zip(*parts, strict=True)
        table = np.array(shares)
        warmup, known = max(m.warmup for m in members), (m.info.fingerprint for m in members)
        info = Info(first.channels, first.info.ranges, warmup, fingerprint=joined(*known))
        vars(self).update(members=singles, weights=table, info=info, leash=_leash(leash, table))

    @property
    def history(self) -> int:
        return max(member.history for member in self.members)

    @property
    def parameter_count(self) -> int:
        return sum(member.parameter_count for member in self.members)

    @property
    def continuous(self) -> bool:
        return all(member.continuous for member in self.members)

    @property
    def family(self) -> str:
        return "ensemble"

    @property
    def structure(self) -> str:
        counts = Counter(member.family for member in self.members)
        return " + ".join(f"{count} {family}" for family, count in counts.items())

    @property
    def packers(self) -> dict[str, Callable[[Any], Any]]:
        return {"weights": pack, "leash": pack}

    def numerics(self) -> Self:
        return self.replaced(members=tuple(m.numerics() for m in self.members), info=None)

    def undisturbed(self) -> Self:
        return self.replaced(members=tuple(member.undisturbed() for member in self.members))

    def start(self, u: Array, y: Array) -> tuple[State, ...]:
        return tuple(member.start(u, y) for member in self.members)

    def emit(self, state: tuple[State, ...], u: Array) -> Array:
        outputs = [member.emit(own, u) for member, own in zip(self.members, state, strict=True)]
        return combined(self, jnp.stack(outputs))

    def step(
        self, state: tuple[State, ...], u: Array, y: Array, measured: Array
    ) -> tuple[State, ...]:
        pairs = zip(self.members, state, strict=True)
        return tuple(member.step(own, u, y, measured) for member, own in pairs)


def _leash(given: Any, weights: np.ndarray) -> Float[np.ndarray, " outputs"] | None:
    if given is None:
        return None
    leash, outputs = np.array(given, float), weights.shape[1]
    if leash.shape not in ((), (outputs,)) or not (np.isfinite(leash) & (leash >= 0)).all():
        raise InputError(f"the leash is one distance, or one for each output, not {given!r}")
    if (weights < 0).any() or not np.allclose(weights.sum(axis=0), 1):
        raise InputError("a leash needs weights that are not negative and sum to 1")
    return leash + np.zeros(outputs)


def combined(model: AbstractModel, outputs: Float[Any, "members *rows outputs"]) -> Any:
    """Any model's output, from those of its `weighted_members`."""
    if not isinstance(model, Ensemble):
        return outputs[0]
    numbers = model.weights, model.leash
    on_host = isinstance(outputs, np.ndarray) and array_module(numbers) is np
    return leashed_mean(outputs, *(numbers if on_host else cast(numbers)))


def leashed_mean(values: Float[Any, "members *rows outputs"], weights: Any, leash: Any) -> Any:
    values = leashed(values, weights, leash)
    with np.errstate(invalid="ignore", over="ignore"):
        return (_like(values, weights) * values).sum(axis=0)


@np.errstate(invalid="ignore", over="ignore")
def leashed(values: Float[Any, "members *rows outputs"], weights: Any, leash: Any) -> Any:
    """Each value, brought within any `leash` of the weighted median. One not finite ranks last."""
    if leash is None:
        return values
    xp = np if isinstance(values, np.ndarray) and array_module(weights, leash) is np else jnp
    values = xp.where(xp.isfinite(values), values, np.inf)
    # Counting needs no sort, which generated code lacks.
    pairs = zip(values, _like(values, weights), strict=True)
    below = sum(xp.where(own[None] <= values, weight[None], 0) for own, weight in pairs)
    median = xp.where(below >= _HALF, values, np.inf).min(axis=0, keepdims=True)
    leash = _like(values, leash[None])
    return xp.minimum(xp.maximum(values, median - leash), median + leash)


def _like(values: Any, table: Float[Any, "members outputs"]) -> Any:
    return table.reshape(len(table), *[1] * (values.ndim - 2), -1)


def weighted_members(model: AbstractModel) -> list[tuple[Model, Float[Any, " outputs"]]]:
    """The single models that make up any model, with their weights."""
    if isinstance(model, Ensemble):
        return list(zip(model.members, model.weights, strict=True))
    assert isinstance(model, Model)
    return [(model, np.ones(len(model.scaling.y_scale)))]


def as_model(model: Any) -> AbstractModel:
    """A model itself, or the `best` that a Pareto set stands for."""
    chosen = getattr(model, "best", model)
    if not isinstance(chosen, AbstractModel):
        raise InputError(f"a model or a Pareto set is expected, not {type(model).__name__}")
    return chosen
