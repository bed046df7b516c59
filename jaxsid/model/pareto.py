"""Models laid out from simplest to most accurate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from jaxsid.core.errors import InputError
from jaxsid.core.tables import Table
from jaxsid.model.base import AbstractModel
from jaxsid.model.ensemble import Ensemble
from jaxsid.model.prediction import resolve_warmup, run_records
from jaxsid.model.rollout import Horizon, horizon_name
from jaxsid.records.channels import Channels
from jaxsid.records.data import Data, with_channels

_SCREENFUL = 30


@dataclass(frozen=True, repr=False, eq=False)
class ParetoSet:
    """Models in order of size. The set stands for `best` wherever a model is expected.

    `objectives` maps each minimised objective's name to a value per member; the first is the
    size. `errors` is each member's held-out RMSE at `horizon`, as a fraction of the output's
    standard deviation (for several outputs, the geometric mean). `fitted_weights` are ensemble
    weights found on the held-out samples.
    """

    members: tuple[AbstractModel, ...]
    objectives: Mapping[str, Float[np.ndarray, " members"]]
    errors: Float[np.ndarray, " members"]
    best_index: int
    horizon: Horizon = "free"
    notes: tuple[str, ...] = ()
    fitted_weights: Float[np.ndarray, " members"] | None = field(default=None)

    def __post_init__(self) -> None:
        warmup = resolve_warmup(self.members, None)
        shared = tuple(member.with_info(warmup=warmup) for member in self.members)
        object.__setattr__(self, "members", shared)

    @property
    def best(self) -> AbstractModel:
        return self.members[self.best_index]

    @property
    def channels(self) -> Channels:
        return self.best.channels

    @property
    def sizes(self) -> np.ndarray:
        return next(iter(self.objectives.values()))

    def __len__(self) -> int:
        return len(self.members)

    def __iter__(self) -> Iterator[AbstractModel]:
        return iter(self.members)

    def __getitem__(self, index: int) -> AbstractModel:
        return self.members[index]

    def select(
        self, *, size: int | None = None, weights: Sequence[float] | None = None
    ) -> AbstractModel:
        """The member of least held-out error among those of at most `size`.

        With `weights`, one per objective, the one of least weighted sum instead, each objective
        scaled to run from 0 to 1 over the set.
        """
        cost = self.errors
        if weights is not None:
            if len(weights) != len(self.objectives):
                raise InputError(f"give one weight for each of: {', '.join(self.objectives)}")
            values = np.array(list(self.objectives.values()), float).T
            spread = np.ptp(values, axis=0)
            cost = (values - values.min(axis=0)) / np.where(spread > 0, spread, 1) @ weights
        allowed = np.flatnonzero(self.sizes <= (np.inf if size is None else size))
        if len(allowed) == 0:
            raise InputError(f"the smallest member has size {self.sizes.min():g}, above {size}")
        return self.members[allowed[np.argmin(cost[allowed])]]

    def ensemble(
        self, weights: Literal["equal", "fitted"] = "equal", data: Data | None = None
    ) -> Ensemble:
        """The members' mean: with weights 1/L, or fitted on `data` or else the held-out samples."""
        if weights == "equal":
            shares = np.full(len(self), 1 / len(self))
        elif weights != "fitted":
            raise InputError(f"ensemble weights are 'equal' or 'fitted', not {weights!r}")
        elif data is not None:
            shares = fit_weights(self.members, data, self.horizon)
        elif self.fitted_weights is None:
            raise InputError("this set has no fitted weights; pass data to fit them on")
        else:
            shares = np.asarray(self.fitted_weights)
        return Ensemble(self.members, shares).with_info(errors=_pooled_table(self.members, shares))

    def table(self) -> Table:
        columns: dict[str, list[Any]] = {
            "member": list(range(len(self))),
            "family": [member.family for member in self],
            "parameters": [member.parameter_count for member in self],
            **{name: values.tolist() for name, values in self.objectives.items()},
            "held-out error": self.errors.tolist(),
            "structure": [member.structure for member in self],
            "": ["<- best" * (index == self.best_index) for index in range(len(self))],
        }
        caption = (
            f"{len(self)} model{'s' * (len(self) > 1)}; held-out error is the "
            f"{horizon_name(self.horizon)} RMSE over the output's standard deviation"
        )
        return Table(list(columns), list(zip(*columns.values(), strict=True)), caption, self.notes)

    def abridged(self) -> Table:
        """The table as printed: of a long set, `best` and the members that beat all smaller."""
        table = self.table()
        if len(self) <= _SCREENFUL:
            return table
        shown = leaders(self.sizes, self.errors, self.best_index)
        note = (
            f"Showing {len(shown)} of {len(self)}: the best, and those that beat all smaller ones "
            "on held-out error. table() and jaxsid show list all."
        )
        rows = [table.rows[index] for index in shown]
        return replace(table, rows=rows, notes=(*table.notes, note))

    def __repr__(self) -> str:
        return repr(self.abridged())

    def _repr_html_(self) -> str:
        return self.abridged()._repr_html_()


def leaders(sizes: np.ndarray, errors: np.ndarray, best: int) -> list[int]:
    """`best`, and the places of the errors that are the least of their size or any smaller."""
    order = np.lexsort((errors, sizes))
    least_before = np.minimum.accumulate(np.concatenate([[np.inf], errors[order][:-1]]))
    return sorted({best, *order[errors[order] < least_before].tolist()})


def _pooled_table(members: Sequence[AbstractModel], weights: np.ndarray) -> dict[str, Any]:
    """The weighted mean of the members' error tables, or nothing if one is missing.

    A mean's RMS error is at most the mean of the RMS errors, so these intervals err on the wide
    side, and the members' spread need not widen them.
    """
    tables = [member.info.errors for member, w in zip(members, weights, strict=True) if w]
    if not all(table and table["levels"] == tables[0]["levels"] for table in tables):
        return {}
    widths = [np.array(table["half_widths"], float) for table in tables]
    shared_horizons = [*range(min(own.shape[1] for own in widths) - 1), -1]
    mean = np.tensordot(weights[weights != 0], [own[:, shared_horizons] for own in widths], 1)
    return {
        "levels": tables[0]["levels"],
        "half_widths": np.where(np.isfinite(mean), mean, np.array(None)).tolist(),
        "scales": np.zeros(mean.shape[:2]).tolist(),
    } | _pooled_growth([table for table in tables if "growth" in table])


def _pooled_growth(tables: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    if not tables:
        return {}
    growth = np.mean([table["growth"] for table in tables], axis=0).tolist()
    return {"growth": growth, "usual_age": min(table["usual_age"] for table in tables)}


def fit_weights(
    members: Sequence[AbstractModel], data: Data, horizon: Horizon = "free"
) -> Float[np.ndarray, " members"]:
    """The weights of least squared error on `data`, outputs counting equally."""
    data = with_channels(data, members[0].channels)
    warmup = resolve_warmup(members, None)
    runs = [run_records(member, data, horizon, warmup) for member in members]
    measured = np.concatenate([record.y for record in data.records])
    rows = np.all([np.concatenate([run.predicted for run in own]) for own in runs], axis=0)
    scored = rows[:, None] & ~np.isnan(measured)
    spread = np.nanstd(measured, axis=0)
    errors = [np.concatenate([run.y for run in own]) - measured for own in runs]
    return simplex_weights(np.array([(e / np.where(spread, spread, 1))[scored] for e in errors]).T)


def simplex_weights(errors: Float[np.ndarray, "samples members"]) -> Float[np.ndarray, " members"]:
    """Non-negative weights that sum to 1 and minimise the squared mean error. Diverged get 0."""
    from scipy.optimize import nnls

    with np.errstate(all="ignore"):
        sizes = np.linalg.norm(errors, axis=0)
    usable = np.isfinite(sizes)
    if not usable.any():
        raise InputError("every member diverges on these data")
    # Minimising |E v|² + (1 - Σv)² over v ≥ 0 gives a multiple of the constrained optimum.
    triangle = np.linalg.qr(errors[:, usable] / (sizes[usable].min() or 1), mode="r")
    system = np.vstack([triangle, np.ones(usable.sum())])
    weights = np.zeros(len(sizes))
    weights[usable] = nnls(system, np.eye(len(system))[-1], maxiter=100 * len(sizes))[0]
    return weights / weights.sum()
