"""What `train` was asked for, and how it judges the models that it passes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxsid.core.errors import InputError
from jaxsid.core.precision import array_module, working_precision
from jaxsid.core.progress import Progress
from jaxsid.model.prediction import record_errors
from jaxsid.model.rollout import Horizon
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.solvers.gauss_newton import Cost
from jaxsid.solvers.losses import Loss, Rounded, SoftSquare, squared
from jaxsid.solvers.objective import Objective
from jaxsid.solvers.observer import Observer

# In units of the usual error: where the robust loss bends, and how far a corner is rounded.
_BEND, _ROUNDING = 1.5, 0.05
# Enough to keep a flexible model from swinging between sparse samples, too little to bias it.
_STAND_IN_WEIGHT = 0.005


class Job(NamedTuple):
    """`loss` is None for the robust one. `held_out` records, if any, judge in place of `data`.

    `filled` is `data` with stand-ins for missing outputs, if training needs them.
    """

    starts: Sequence[Model]
    observers: Sequence[Observer]
    data: Data
    filled: Data | None
    held_out: Data | None
    horizon: Horizon
    warmup: int
    estimated: bool
    sample_weights: Float[Any, " rows"] | None
    output_weights: Float[Any, " outputs"]
    weight_decay: Any
    loss: Loss | None
    optimiser: Any
    iterations: int
    patience: int
    progress: Progress
    mesh: Any

    def problem(
        self, horizon: Horizon, chunk: int | None, guided: bool = False
    ) -> tuple[Objective, Cost]:
        objective = Objective(
            self.starts[0],
            self.data,
            horizon,
            warmup=self.warmup,
            estimated=self.estimated,
            chunk=chunk,
            sample_weights=self.sample_weights,
            stand_ins=(self.filled, 1.0 if guided else _STAND_IN_WEIGHT) if self.filled else None,
            mesh=self.mesh,
        )
        return objective, Cost(self.output_weights, self.weight_decay * objective.decayed)

    @property
    def adapts(self) -> bool:
        """Whether the loss that is minimised follows the size of the errors."""
        return self.loss is None or (self.loss is not squared and self.optimiser is None)

    def minimised(self, usual: Float[Any, " outputs"]) -> Loss:
        if self.loss is None:
            return SoftSquare(_BEND * usual)
        return Rounded(self.loss, _ROUNDING * usual) if self.adapts else self.loss

    def usual_error(self, model: Model) -> Float[Any, " outputs"]:
        return usual_size(self._errors(model, self.data))

    @np.errstate(all="ignore")
    def value(self, model: Model, usual: Float[Any, " outputs"]) -> Float[Any, ""]:
        errors = self._errors(model, self.held_out or self.data)
        xp = array_module(errors)
        weights = (~xp.isnan(errors)).astype(float)
        if not self.held_out and self.sample_weights is not None:
            weights *= self.sample_weights[:, None]
        if xp is np and not weights.sum(axis=0).all():
            raise InputError("too few rows: an output has none to judge on after the warm-up")
        with working_precision(errors):
            losses = xp.asarray((self.loss or self.minimised(usual))(xp.where(weights, errors, 0)))
        value = self.output_weights @ ((weights * losses).sum(axis=0) / weights.sum(axis=0))
        if not self.held_out:
            pairs = zip(*map(jax.tree.leaves, (model.cell.decayed(), model.cell)), strict=True)
            squares = (xp.where(m, leaf, 0) ** 2 for m, leaf in pairs if m is not False)
            value += self.weight_decay * sum(each.sum() for each in squares)
        return xp.where(xp.isfinite(value) & ~xp.isinf(errors).any(), value, np.inf)

    def _errors(self, model: Model, data: Data) -> Float[Any, "rows outputs"]:
        errors = record_errors(model, data, self.horizon, self.warmup)
        return errors / model.scaling.y_scale[None, :]


def usual_size(errors: Float[Any, "rows outputs"]) -> Float[Any, " outputs"]:
    """The standard deviation of normal errors with the same median size."""
    xp = array_module(errors)
    return xp.clip(xp.nan_to_num(1.4826 * xp.nanmedian(abs(errors), axis=0), nan=1e9), 1e-9, 1e9)
