"""The filters of a model's members side by side, on one flat vector of numbers."""

import hashlib
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsid.analysis.online.kalman import Estimate, Kalman
from jaxsid.core.precision import array_module, cast, kernel, real_dtype, working_precision
from jaxsid.model.base import AbstractModel
from jaxsid.model.ensemble import combined, weighted_members
from jaxsid.model.loops import is_native, scan


class Parts(NamedTuple):
    """The last sample's inputs and what was made of its outputs, and each member's estimate."""

    predicted: Float[Any, " outputs"]
    variance: Float[Any, " outputs"]
    innovation: Float[Any, " outputs"]
    u: Float[Any, " inputs"]
    estimates: tuple[Estimate, ...]


class Bank:
    """Programs hold its numbers as constants, so banks that compute the same are equal."""

    def __init__(self, model: AbstractModel, members: Sequence[Kalman]) -> None:
        self.model, self.members = model, tuple(members)
        self.inputs, self.outputs = len(model.inputs), len(model.outputs)
        each = (self.outputs,)
        shapes = Parts(each, each, each, (self.inputs,), tuple(m.shapes for m in members))
        self.shapes, self.layout = jax.tree.flatten(shapes, _is_shape)
        self.ends = np.cumsum([0, *map(math.prod, self.shapes)]).tolist()
        self.is_traced = array_module(model) is not np
        self.fingerprint = str(id(self)) if self.is_traced else self._digest()
        # A user's functions are in here. A file cannot tell them apart, but a program must.
        self.code = [
            jax.tree.flatten(eqx.filter(m.model.cell, eqx.is_array, True)) for m in members
        ]

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __eq__(self, other: Any) -> bool:
        alike = isinstance(other, Bank) and other.fingerprint == self.fingerprint
        return alike and (other is self or other.code == self.code)

    def __reduce__(self) -> Any:
        return Bank, (self.model, self.members)

    def parts(self, numbers: Float[Any, "*beliefs numbers"]) -> Parts:
        spans = zip(self.ends, self.ends[1:], self.shapes, strict=False)
        arrays = [numbers[..., a:b].reshape(numbers.shape[:-1] + shape) for a, b, shape in spans]
        return jax.tree.unflatten(self.layout, arrays)

    def start(self, u: Array, y: Array, variances: Float[Array, "members outputs"]) -> Array:
        pairs = zip(self.members, variances, strict=True)
        estimates = tuple(member.start(u, y, variance) for member, variance in pairs)
        unknown = jnp.full(self.outputs, np.nan, y.dtype)
        last = u[-1] if len(u) else jnp.asarray(self.members[0].model.scaling.u_offset, y.dtype)
        return _flat(Parts(unknown, unknown, unknown, last, estimates))

    def advanced(self, parts: Parts, u: Array, y: Array) -> Parts:
        """Members share most of their errors, so their variances are averaged, not added."""
        u, y = jnp.where(jnp.isfinite(u), u, parts.u), jnp.where(jnp.isfinite(y), y, np.nan)
        pairs = zip(self.members, parts.estimates, strict=True)
        estimates, means, variances = zip(*(m.step(own, u, y) for m, own in pairs), strict=True)
        weights = jnp.stack(cast([weight for _, weight in weighted_members(self.model)]))
        predicted = combined(self.model, jnp.stack(means))
        variance = (abs(weights) * jnp.stack(variances)).sum(axis=0) / abs(weights).sum(axis=0)
        return Parts(predicted, variance, (y - predicted) / jnp.sqrt(variance), u, estimates)

    def step(self, numbers: Array, u: Array, y: Array) -> Array:
        return _flat(self.advanced(self.parts(numbers), u, y))

    def run(
        self, numbers: Array, u: Array, y: Array, live: Bool[Array, " time"], native: bool
    ) -> tuple[Array, Float[Array, "time 3 outputs"]]:
        """Through the rows that are `live`; the others are padding."""

        # A native loop is quicker on the parts, and XLA's own on one array.
        def sample(carry: Any, row: tuple[Array, ...]) -> tuple[Any, Array]:
            later = self.advanced(carry if native else self.parts(carry), *row[:2])
            following = later if native else _flat(later)
            kept = jax.tree.map(lambda new, old: jnp.where(row[2], new, old), following, carry)
            return kept, jnp.stack(later[:3])

        first = self.parts(numbers) if native else numbers
        last, made = scan(sample, first, (u, y, live), native)
        return _flat(last) if native else last, made

    @cached_property
    @working_precision()
    def runs_natively(self) -> bool:
        sizes = self.ends[-1], self.inputs, self.outputs
        return is_native(
            self.step, *(jax.ShapeDtypeStruct((size,), real_dtype()) for size in sizes)
        )

    @cached_property
    def quick_step(self) -> Callable[[np.ndarray], Array]:
        """`step` on its arguments end to end, since a call's cost is in their number."""

        def step(joined: Array) -> Array:
            with jax.default_matmul_precision("highest"):
                return self.step(*jnp.split(joined, [self.ends[-1], self.ends[-1] + self.inputs]))

        return jax.jit(step)

    def _digest(self) -> str:
        followed = [vars(m.adaptation) if m.adaptation else None for m in self.members]
        bare = [(member.replaced(info=None), w) for member, w in weighted_members(self.model)]
        digest = hashlib.sha256(repr((self.shapes, self.model.structure)).encode())
        for leaf in jax.tree.leaves((bare, followed)):
            digest.update(np.asarray(leaf).tobytes() if eqx.is_array_like(leaf) else b"")
        return digest.hexdigest()


@kernel
def compiled(bank: Bank, method: str, *arguments: Any) -> Any:
    return getattr(bank, method)(*arguments)


def _flat(parts: Parts) -> Array:
    return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(parts)])


def _is_shape(node: Any) -> bool:
    return type(node) is tuple and all(isinstance(size, int) for size in node)
