"""A model's parameters with their standard errors, and confidence bounds on what follows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsid.analysis.arguments import z_score
from jaxsid.analysis.combinations import remarks
from jaxsid.analysis.equations import coefficients
from jaxsid.cells.linear import Linear
from jaxsid.cells.ode import ODE
from jaxsid.cells.polynomial import Polynomial
from jaxsid.core.errors import InputError, listing
from jaxsid.core.tables import Table, Tabular
from jaxsid.model.base import AbstractModel
from jaxsid.model.covariance import has_covariance, standard_errors
from jaxsid.model.ensemble import as_model
from jaxsid.model.quantities import estimates
from jaxsid.model.single import Model
from jaxsid.records.data import Data


class Estimated(NamedTuple):
    """A value and its standard error: 0 if it was fixed, infinite if it is not identifiable."""

    value: float
    error: float


class Bounds(NamedTuple):
    """An estimate, and the bounds within which the truth is expected. All have one shape."""

    value: Any
    lower: Any
    upper: Any


@dataclass(frozen=True, repr=False, eq=False)
class Parameters(Mapping[str, Estimated], Tabular):
    """Each parameter by name. `covariance` is in the same order.

    For a physical model, `notes` say which combinations the records can and cannot determine.
    """

    named: Mapping[str, Estimated]
    covariance: Float[np.ndarray, "parameters parameters"]
    units: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def __getitem__(self, name: str) -> Estimated:
        if name not in self.named:
            raise KeyError(f"there is no parameter {name!r}; there are {listing(list(self))}")
        return self.named[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.named)

    def __len__(self) -> int:
        return len(self.named)

    @property
    def unidentifiable(self) -> list[str]:
        """The names of those whose values the records say nothing of."""
        return [name for name, (_, error) in self.items() if error == np.inf]

    def table(self) -> Table:
        kinds = {0: "fixed", np.inf: "not identifiable"}
        labels = {name: f"{name} [{unit}]" for name, unit in self.units.items() if unit}
        rows = [(labels.get(n, n), *own, kinds.get(own.error, "")) for n, own in self.items()]
        return Table(("parameter", "value", "standard error", ""), rows, notes=self.notes)


def parameters(model: Any, data: Data | None = None) -> Parameters:
    """The values, standard errors and covariance of a model's parameters, in the data's units.

    A model with no covariance of its own gets one from `data`, the records that it was fitted to.
    In the covariance, one that is not identifiable has an infinite variance, and NaN beside it.
    """
    if not isinstance(as_model(model), Model):
        raise InputError("an ensemble has no parameters of its own; ask for a member's")
    model = uncertain(as_model(model), data)
    algebraic = isinstance(model.cell, Linear | Polynomial)
    named, spread, unknown = estimates(model, coefficients if algebraic else None)
    errors, covariance = standard_errors(spread, unknown), spread.T @ spread
    covariance[unknown] = covariance[:, unknown] = np.nan
    np.fill_diagonal(covariance, errors**2)
    pairs = map(Estimated, named.values(), errors.tolist())
    table = dict(zip(named, pairs, strict=True))
    if not isinstance(cell := model.cell, ODE):
        return Parameters(table, covariance)
    units = dict(zip(cell.names, cell.units, strict=True))
    return Parameters(table, covariance, units, remarks(model, spread, unknown))


def uncertain(model: AbstractModel, data: Data | None) -> Any:
    """The model, with a covariance from the records if it has none."""
    if data is None or has_covariance(model):
        return model
    from jaxsid.fit.training.disturbed import with_errors  # Few calls need to load it.

    return with_errors(model, data)


def bounds(value: np.ndarray, error: np.ndarray, level: float) -> Bounds:
    half = z_score(level) * error
    return Bounds(value, value - half, value + half)
