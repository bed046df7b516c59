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
from jaxsid.core.precision import pad_axis
from jaxsid.fit.physical.errors import correlation, is_white
from jaxsid.fit.physical.pieces import cell_of
from jaxsid.fit.physical.training import free_run_errors
from jaxsid.fit.training.job import Job
from jaxsid.model.base import AbstractModel
from jaxsid.model.covariance import (
    covariance_rows,
    has_covariance,
    main_member,
    with_covariance,
    with_covariance_of,
    with_trained_covariance,
)
from jaxsid.model.disturbance import Disturbance, integrates
from jaxsid.model.ensemble import Ensemble
from jaxsid.model.prediction import record_errors
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model, push, tap
from jaxsid.model.time_step import without_time_step
from jaxsid.model.warmup import SETTLING_ROWS
from jaxsid.records.data import Data, with_channels
from jaxsid.records.excerpts import at_most
from jaxsid.solvers import levenberg
from jaxsid.solvers.arma import DISTURBANCES, Noise
from jaxsid.solvers.gauss_newton import Cost, solution
from jaxsid.solvers.objective import Objective, Point
from jaxsid.solvers.process.forms import Paths
from jaxsid.solvers.process.search import searched
from jaxsid.solvers.series import output_series
from jaxsid.solvers.standard_errors import factors

# The noise's orders are chosen on the errors of the dynamics, so again once those have moved.
_ROUNDS = 3
_BRIEF_STEPS, _BRIEF_ROWS = 15, 12_000
# Single precision puts a prediction this near to its rail.
_AT_RAIL = 1e-4
_INADEQUATE = (
    "No disturbance of the outputs leaves white errors, so these values may be biased. If "
    "something unmeasured drives the states, train at a horizon instead."
)

Left = Float[np.ndarray, "rows outputs"]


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
    runs = _bounded([each.with_info(warmup=job.warmup).trimmed() for each in starts], job.data)
    fits = [_fitted(*run, job.data, kind, job.iterations, job.weight_decay) for run in runs]
    best, is_adequate = min(fits, key=lambda fit: fit[0].info.details["loss"])
    if is_adequate or not best.continuous:
        return best
    return _doubted(best, starts[-1]).with_info(notes=(_INADEQUATE,))


def _doubted(model: Model, plain: Model) -> Model:
    """A physical model's errors with those of its `plain` fit added, and the distance to that.

    What acts on the states biases a fit that takes it for a disturbance of the outputs.
    """
    if not has_covariance(plain):
        return model
    (factor, blind), count = covariance_rows(model), len(cell_of(model).raw)
    apart = cell_of(model).raw - cell_of(plain).raw
    added = np.vstack([covariance_rows(plain)[0][:, :count], apart])
    return with_covariance(model, np.vstack([factor, pad_axis(added, factor.shape[1], 1)]), blind)


def disturbed(model: Model, data: Data) -> Model:
    """A fitted model after a brief refit on the prediction error: with a disturbance and a
    covariance. A network's weights are held near to those that it came with.
    """
    data = at_most(with_channels(data, model.channels), _BRIEF_ROWS)
    timed = len(data.inputs) > len(model.inputs)
    start = model.with_time_step() if timed else model
    (run,) = _bounded([start.undisturbed()], data)
    refit, _ = _fitted(*run, data, "auto", _BRIEF_STEPS, 0.0, held=model.cell.like_sized)
    return without_time_step(refit) if timed else refit


def with_errors(model: AbstractModel, data: Data) -> AbstractModel:
    """The same dynamics with a covariance, which allows for their bias. See `model.covariance`."""
    member = main_member(model)
    uncertain = with_covariance_of(member, disturbed(member, data))
    if isinstance(model, Ensemble):
        return model.replaced(members=tuple(uncertain if m is member else m for m in model.members))
    return uncertain


def _bounded(models: Sequence[Model], data: Data) -> list[tuple[Model, Left]]:
    """Those whose free run stays finite, with what it leaves."""
    runs = [(model, _left(model, data)) for model in models]
    if not (runs := [run for run in runs if not np.isinf(run[1]).any()]):
        raise InputError("the model diverges on these records, so its errors have no disturbance")
    return runs


def _fitted(
    model: Model, left: Left, data: Data, kind: str, steps: int, decay: float, held: bool = False
) -> tuple[Model, bool]:
    """The fit, and whether its innovations are white, as its likelihood takes them to be."""
    start, noise, history = model.cell, _noise_of(left, data, kind)[0], []
    while True:
        pair, objective = _paired(model, noise, data)
        rows, outputs = objective.passes.totals.sum(), len(noise.ar)
        pull = decay / noise.variance.mean() * objective.decayed
        pull = pull + (objective.flat(pair.priors()) + held * objective.decayed) / rows
        anchor = Point(held * objective.decayed * objective.flat(replace(pair, cell=start)), 0.0)
        cost = Cost(np.full(outputs, 1 / outputs), pull, True, anchor)
        points = [Point(objective.flat(pair), objective.starts)]
        begun = levenberg.begin(objective, cost, levenberg.settle_states(objective, cost, points))
        (state,) = levenberg.advance(objective, cost, begun, steps)
        history.append(float(np.exp(np.log(state.sums.losses).mean())))
        solved = solution(objective, cost, state)
        model = model.replaced(cell=solved.model.cell.cell)  # pyright: ignore[reportAttributeAccessIssue]
        # The last round's orders stay, since they are those of the covariance.
        kept = noise if len(history) == _ROUNDS else None
        kinds, left = noise.kinds, _left(model, data)
        noise, innovations = _noise_of(left, data, kind, kept)
        if kept is not None or noise.kinds == kinds:
            break
    details = {"loss": history[-1], "loss_history": history}
    settling = min(SETTLING_ROWS, len(data) // len(data.records) // 8)
    warmup = max(model.warmup, model.reach + settling)
    model = model.replaced(disturbance=noise)
    model = model.with_info(warmup=warmup, details=details, errors={}, notes=())
    moved, order = objective.trainable, noise.order
    factor, blind = factors(solved.information[np.ix_(moved, moved)])
    spread = factor * np.sqrt(correlation(innovations)), blind
    real, free = np.arange(pair.ar.shape[1]) < order, [own[:, :order] for own in pair.free]
    unpadded = objective.flat(replace(jax.tree.map(lambda _: True, pair), ar=real, ma=real)) > 0
    return with_trained_covariance(model, spread, moved[unpadded], free), is_white(innovations)


def _paired(model: Model, noise: Disturbance, data: Data) -> tuple[_Disturbed, Objective]:
    table = model.regressors
    inputs = table.keep(np.arange(table.size) >= len(table.y.lag))._replace(reaches=None)
    walks = np.array([[integrates(row)] for row in noise.ar])
    # Rounds and starts differ in their orders, and padding lets them share programs.
    ar, ma = (pad_axis(own, noise.order + noise.order % 2, 1) for own in (noise.ar, noise.ma))
    free = (ar != 0) & ~walks, ma != 0
    pair = _Disturbed(model.cell, ar, ma, free, model.replaced(cell=None, info=None))
    both = Model(pair, inputs, model.scaling, model.info, rails=model.rails)
    return pair, Objective(both, data, 1, estimated=pair.hidden_size > 0)


def _left(model: Model, data: Data) -> Left:
    """What the free run leaves. Where both lie at a rail, the disturbance does not show."""
    if model.continuous:
        left = -free_run_errors(model, data)
    else:
        left = -record_errors(model, data, "free", model.warmup) / model.scaling.y_scale
    if model.rails is None:
        return left
    y, (low, high) = np.vstack([record.y for record in data.records]), model.rails
    return np.where(((y <= low) | (y >= high)) & (abs(left) < _AT_RAIL), np.nan, left)


def _noise_of(
    left: Left, data: Data, kind: str, like: Disturbance | None = None
) -> tuple[Disturbance, Left]:
    """The likeliest filter, with its orders chosen or `like` another's, and its innovations."""
    ends = np.cumsum([len(record.y) for record in data.records])
    errors, found = Data(y=np.split(left, ends[:-1]), outputs=data.outputs), []
    with one_blas_thread(), np.errstate(all="ignore"):
        for output, own in enumerate(output_series(errors, Scaling.identity(0, left.shape[1]))):
            noises = DISTURBANCES[kind] if like is None else [_orders(like, output)]
            found.append(searched(own, Paths([], own.longest), noises))
    ar, ma = zip(*(each.noise for each in found), strict=True)
    innovations = np.full(left.shape, np.nan)
    for column, each in zip(innovations.T, found, strict=True):
        column[: each.samples] = each.errors[each.whitening.used > 0]
    return Disturbance.of(ar, ma, [each.variance for each in found]), innovations


def _orders(noise: Disturbance, output: int) -> Noise:
    ar, ma, walk = noise.ar[output], noise.ma[output], integrates(noise.ar[output])
    return Noise(int(np.count_nonzero(ar)) - walk, int(np.count_nonzero(ma)), walk)
