"""Any cell and its disturbance, trained together on the prediction error.

The pair is written as one cell whose observer is the disturbance's filter, so the ordinary
one-step training minimises the innovations, and its information matrix gives the covariance.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxsid.cells.base import Cell, Hidden, Outputs, RegressorVector
from jaxsid.core.errors import InputError
from jaxsid.core.parallel import one_blas_thread
from jaxsid.fit.training.job import Job
from jaxsid.model.covariance import with_trained_covariance
from jaxsid.model.disturbance import Disturbance, integrates
from jaxsid.model.prediction import record_errors
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model, push, tap
from jaxsid.model.warmup import SETTLING_ROWS
from jaxsid.records.data import Data
from jaxsid.solvers import levenberg
from jaxsid.solvers.arma import DISTURBANCES
from jaxsid.solvers.gauss_newton import Cost, solution
from jaxsid.solvers.objective import Objective
from jaxsid.solvers.process.forms import Paths
from jaxsid.solvers.process.search import searched
from jaxsid.solvers.series import output_series
from jaxsid.solvers.standard_errors import factors

# The noise's orders are chosen on the errors of the dynamics, so again once those have moved.
_ROUNDS = 3


class _Disturbed(Cell):
    """The hidden state is the free run's past outputs, its own state, and the disturbance's."""

    cell: Cell
    ar: Float[Any, "outputs order"]
    ma: Float[Any, "outputs order"]
    free: Any
    frame: Model

    @property
    def _sizes(self) -> list[int]:
        return [self.frame.y_reach * len(self.ar), self.cell.hidden_size, self.ar.size]

    @property
    def hidden_size(self) -> int:
        return sum(self._sizes)

    @property
    def like_sized(self) -> bool:
        return self.cell.like_sized

    def output(self, hidden: Hidden, x: RegressorVector) -> Outputs:
        return self.react(hidden, x, jnp.zeros_like)[0]

    def advance(self, hidden: Hidden, x: RegressorVector, error: Outputs) -> Hidden:
        return self.react(hidden, x, lambda _: error)[1]

    def react(self, hidden: Hidden, x: RegressorVector, error_of: Any) -> tuple[Outputs, Hidden]:
        model, outputs = self.frame.replaced(cell=self.cell), len(self.ar)
        past, own, drift = jnp.split(hidden, np.cumsum(self._sizes)[:2])
        past, drift = past.reshape(-1, outputs), drift.reshape(self.ar.shape)
        x, unmeasured = jnp.concatenate([tap(past, model.regressors.y, 1), x]), jnp.zeros(outputs)
        run, _, own = model.react(own, x, unmeasured.astype(x.dtype), unmeasured > 0)
        noise = Disturbance(self.ar, self.ma, None, None)
        predicted = run + noise.expected(drift)
        drift = noise.drifted(drift) + (self.ma - self.ar) * error_of(predicted)[:, None]
        return predicted, jnp.concatenate([push(past, run).ravel(), own, drift.ravel()])

    def trainable(self) -> Any:
        return self._marked(self.cell.trainable(), *self.free)

    def decayed(self) -> Any:
        return self._marked(self.cell.decayed(), False, False)

    def priors(self) -> Any:
        return self._marked(self.cell.priors(), False, False)

    def _marked(self, cell: Any, ar: Any, ma: Any) -> "_Disturbed":
        return replace(jax.tree.map(lambda _: False, self), cell=cell, ar=ar, ma=ma)


def with_disturbance(starts: Sequence[Model], job: Job, kind: str) -> Model:
    """The model of least prediction error from any of these, with its covariance."""
    sound = [each.with_info(warmup=job.warmup) for each in starts]
    sound = [each for each in sound if not np.isinf(_left(each, job.data)).any()]
    if not sound:
        raise InputError("the model diverges on these records, so its errors have no disturbance")
    fits = [_fitted(each.trimmed(), job, kind) for each in sound]
    return min(fits, key=lambda fit: fit.info.details["loss"])


def _fitted(model: Model, job: Job, kind: str) -> Model:
    data = job.data
    noise, solved, history = _noise_of(model, data, kind), None, []
    for _ in range(_ROUNDS):
        table = model.regressors
        inputs = table.keep(np.arange(table.size) >= len(table.y.lag))._replace(reaches=None)
        walks = np.array([[integrates(row)] for row in noise.ar])
        free = (noise.ar != 0) & ~walks, noise.ma != 0
        pair = _Disturbed(
            model.cell, noise.ar, noise.ma, free, model.replaced(cell=None, info=None)
        )
        both = Model(pair, inputs, model.scaling, model.info, rails=model.rails)
        objective = Objective(both, data, 1, estimated=pair.hidden_size > 0)
        decay = job.weight_decay / noise.variance.mean() * objective.decayed
        decay = decay + objective.flat(pair.priors()) / objective.passes.totals.sum()
        cost = Cost(np.full(len(walks), 1 / len(walks)), decay, logarithmic=True)
        points = levenberg.settle_states(objective, cost, [objective.point(both)])
        begun = levenberg.begin(objective, cost, points)
        (state,) = levenberg.advance(objective, cost, begun, job.iterations)
        history.append(float(np.exp(np.log(state.sums.losses).mean())))
        solved, kinds = solution(objective, cost, state), noise.kinds
        model = model.replaced(cell=solved.model.cell.cell)  # pyright: ignore[reportAttributeAccessIssue]
        noise = _noise_of(model, data, kind)
        if noise.kinds == kinds:
            break
    assert solved is not None
    details = {"loss": history[-1], "loss_history": history}
    warmup = max(
        model.warmup, model.reach + min(SETTLING_ROWS, len(data) // len(data.records) // 8)
    )
    model = model.replaced(disturbance=noise)
    model = model.with_info(warmup=warmup, details=details, errors={}, notes=())
    moved = objective.trainable
    return with_trained_covariance(model, factors(solved.information[np.ix_(moved, moved)]), moved)


def _left(model: Model, data: Data) -> Float[np.ndarray, "rows outputs"]:
    return -record_errors(model, data, "free", model.warmup) / model.scaling.y_scale


def _noise_of(model: Model, data: Data, kind: str) -> Disturbance:
    """The filter of greatest likelihood for what the free run leaves, with its orders chosen."""
    ends = np.cumsum([len(record.y) for record in data.records])
    errors = Data(y=np.split(_left(model, data), ends[:-1]), outputs=data.outputs)
    with one_blas_thread(), np.errstate(all="ignore"):
        series = output_series(errors, Scaling.identity(0, len(data.outputs)))
        found = [searched(own, Paths([], own.longest), DISTURBANCES[kind]) for own in series]
    ar, ma = zip(*(each.noise for each in found), strict=True)
    return Disturbance.of(ar, ma, [each.variance for each in found])
