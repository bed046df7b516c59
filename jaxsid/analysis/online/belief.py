"""What a filter knows after some samples."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxsid.analysis.online.bank import Bank
from jaxsid.analysis.state_equations import StateUnits, state_units
from jaxsid.core.atomic import StrPath
from jaxsid.core.errors import InputError
from jaxsid.core.precision import array_module, cast
from jaxsid.core.tables import Table
from jaxsid.model.base import AbstractModel
from jaxsid.model.ensemble import Ensemble
from jaxsid.model.files import save_tree


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class Belief:
    """An immutable value, and a pytree of one array. All that it gives is in the user's units.

    Beliefs that `vmap` or `scan` have stacked give stacked arrays.
    """

    numbers: Float[Any, "*beliefs numbers"]
    bank: Bank = field(metadata={"static": True})

    @property
    def variance(self) -> Float[Any, "*beliefs outputs"]:
        """That of the error of the last step's prediction, as it was expected."""
        return self.numbers[..., self.bank.ends[1] : self.bank.ends[2]]

    @property
    def innovation(self) -> Float[Any, "*beliefs outputs"]:
        """That error in standard deviations, or NaN where nothing was measured."""
        return self.numbers[..., self.bank.ends[2] : self.bank.ends[3]]

    @property
    def states(self) -> tuple[str, ...]:
        """The names of the entries of `mean`."""
        return self._units().names

    @property
    def mean(self) -> Float[Any, "*beliefs states"]:
        """The state that the next step starts from."""
        xp, (_, offset, scale) = array_module(self.numbers), self._units()
        means = xp.concatenate([own.mean[..., :size] for own, size in self._estimates()], axis=-1)
        return self._like(offset, means) + self._like(scale, means) * means

    @property
    def covariance(self) -> Float[Any, "*beliefs states states"]:
        """That of the state. An ensemble's members are filtered apart, so each has a block."""
        xp, scale, rows, first = array_module(self.numbers), self._units().scale, [], 0
        for own, size in self._estimates():
            widths = [(0, 0)] * self.numbers.ndim + [(first, len(scale) - first - size)]
            rows.append(xp.pad(own.covariance[..., :size, :size], widths))
            first += size
        whole = xp.concatenate(rows, axis=-2)
        return whole * self._like(np.outer(scale, scale), whole)

    @property
    def model(self) -> AbstractModel:
        """The model with its parameters as they are now and, unless traced, their covariance."""
        if np.ndim(self.numbers) != 1:
            raise InputError("these are stacked beliefs; take one with jax.tree.map")
        whole, members = self.bank.model, []
        if not any(member.adaptation for member in self.bank.members):
            return whole
        for member, (own, size) in zip(self.bank.members, self._estimates(), strict=True):
            model, values = member.model, own.mean[size:]
            if member.adaptation and array_module(values) is np:
                parts = values, own.covariance[size:, size:], own.noise
                model = member.adaptation.updated(model, *(np.array(p, float) for p in parts))
            elif member.adaptation:
                model = member.adaptation.placed(model.replaced(cell=cast(model.cell)), values)
            members.append(model)
        if isinstance(whole, Ensemble):
            return whole.replaced(members=tuple(members)).with_info(errors={})
        return members[0]

    def save(self, path: StrPath) -> None:
        """Write the belief, for `Filter.load`. On any failure the previous file stays whole."""
        save_tree({"filter": self.bank.fingerprint, "belief": self.numbers}, path)

    def _estimates(self) -> list[tuple[Any, int]]:
        numbers = array_module(self.numbers).asarray(self.numbers)
        pairs = zip(self.bank.parts(numbers).estimates, self.bank.members, strict=True)
        return [(own, member.states) for own, member in pairs]

    def _units(self) -> StateUnits:
        (names, offset, scale), kept, first = state_units(self.bank.model), [], 0
        for member in self.bank.members:
            known = member.model.u_reach * self.bank.inputs
            kept += range(first + known, first + known + member.states)
            first += len(state_units(member.model).names)
        return StateUnits(tuple(names[index] for index in kept), offset[kept], scale[kept])

    @staticmethod
    def _like(constant: np.ndarray, array: Any) -> np.ndarray:
        return np.broadcast_to(constant.astype(array.dtype), array.shape)

    def table(self) -> Table:
        errors = np.sqrt(np.maximum(np.diagonal(self.covariance), 0))
        rows = list(zip(self.states, self.mean.tolist(), errors.tolist(), strict=True))
        return Table(("state", "mean", "standard deviation"), rows)

    def __repr__(self) -> str:
        plain = np.ndim(self.numbers) == 1 and array_module(self.numbers) is np
        return repr(self.table()) if plain else f"Belief({self.numbers!r})"
