"""A model: a window of past samples, a scaling and a cell."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsid.cells.base import Cell, Hidden, Outputs, RegressorVector
from jaxsid.cells.ode import ODE
from jaxsid.cells.transfer import Transfer
from jaxsid.core.errors import InputError
from jaxsid.core.precision import array_module
from jaxsid.core.tables import Table
from jaxsid.model.base import AbstractModel
from jaxsid.model.disturbance import Disturbance, DisturbanceState
from jaxsid.model.info import Info
from jaxsid.model.packing import pack
from jaxsid.model.scaling import Scaling
from jaxsid.model.warmup import filtered_belief
from jaxsid.records.lags import Lags, Regressors, Taps


class State(NamedTuple):
    """Scaled past samples, newest first, the cell's hidden state, and the disturbance's."""

    u: Float[Array, "past inputs"]
    y: Float[Array, "past outputs"]
    hidden: Hidden
    disturbance: DisturbanceState | None = None


class Model(AbstractModel):
    """One cell on a window of past samples.

    `lags` is a `Lags` or a ready table. Channel counts come from `scaling` if it is given, and
    else from `inputs` and `outputs`, with no scaling. `Model.for_data` takes both from records.
    `rails` are the least and the greatest value of each output, in the user's units, if it has any.
    With a `disturbance` the cell always runs free, and measurements correct the disturbance, which
    is added to it.
    """

    cell: Cell
    regressors: Regressors
    scaling: Scaling
    u_reach: int = eqx.field(static=True)
    y_reach: int = eqx.field(static=True)
    info: Info
    rails: Float[Any, "2 outputs"] | None = None
    disturbance: Disturbance | None = None

    def __init__(
        self,
        cell: Cell,
        lags: Lags | Regressors,
        scaling: Scaling | None = None,
        info: Info | None = None,
        *,
        inputs: int = 1,
        outputs: int = 1,
        rails: Float[Any, "2 outputs"] | None = None,
        disturbance: Disturbance | None = None,
    ) -> None:
        scaling = Scaling.identity(inputs, outputs) if scaling is None else scaling
        counts = len(scaling.u_scale), len(scaling.y_scale)
        table = lags.regressors(*counts) if isinstance(lags, Lags) else lags
        vars(self).update(cell=cell, regressors=table, scaling=scaling, rails=rails)
        vars(self).update(u_reach=table.u.reach, y_reach=table.y.reach)
        vars(self).update(info=info or Info.unnamed(*counts), disturbance=disturbance)
        if cell.hidden_size and table.reaches is not None:
            raise InputError("a cell with a hidden state takes the same lags for every output")

    @staticmethod
    def for_data(cell: Cell, data: Any, lags: Lags | Regressors, centre: bool = True) -> "Model":
        """An untrained model with the channels, scaling and ranges of `data`."""
        return Model(cell, lags, Scaling.of(data, centre), Info.of(data))

    @property
    def reach(self) -> int:
        return max(self.u_reach, self.y_reach)

    @property
    def history(self) -> int:
        return self.reach + max(self.cell.settling, int(self.disturbance is not None))

    @property
    def parameter_count(self) -> int:
        reaches = self.regressors.reaches
        barred = int((~reaches).sum()) if reaches is not None and self.family == "arx" else 0
        noise = 0 if self.disturbance is None else self.disturbance.parameter_count
        if noise and isinstance(self.cell, Transfer):  # Its A is in the disturbance too.
            noise -= int(np.count_nonzero(self.cell.a))
        return self.cell.parameter_count - barred + noise

    @property
    def continuous(self) -> bool:
        return getattr(self.cell, "continuous", False)

    @property
    def family(self) -> str:
        return self.cell.family

    @property
    def structure(self) -> str:
        spans = [
            f"{name} lag{'s' * (low < high)} {low}" + f"-{high}" * (low < high)
            for name, taps in (("y", self.regressors.y), ("u", self.regressors.u))
            if len(taps.lag) and not self.continuous
            for low, high in [(int(taps.lag.min()), taps.reach)]
        ]
        railed = "railed" * (self.rails is not None)
        kinds = dict.fromkeys([] if self.disturbance is None else self.disturbance.kinds)
        noise = f"{' and '.join(kinds)} noise" * bool(kinds)
        return ", ".join(filter(None, [self.cell.structure, *spans, railed, noise]))

    @property
    def packers(self) -> dict[str, Callable[[Any], Any]]:
        whole = functools.partial(jax.tree.map, pack)
        return {"cell": _packed_cell, "scaling": whole, "rails": pack, "disturbance": whole}

    def summary(self) -> Table:
        from jaxsid.model.quantities import equations  # It imports this module.

        plain = super().summary()
        return replace(plain, rows=[*plain.rows, *equations(self)])

    def undisturbed(self) -> Self:
        return self if self.disturbance is None else self.replaced(disturbance=None)

    def with_time_step(self) -> "Model":
        """A continuous-time model with one more input, the last: the time to the next sample.

        Its steps, a `Filter` on it and its exports then run at any instants.
        """
        from jaxsid.model.time_step import with_time_step  # It imports this module.

        return with_time_step(self)

    def numerics(self) -> Self:
        cell = self.cell
        if array_module(cell) is not np:
            cell = jax.tree.map(_held_still, cell, _trainable(cell))
        return self.replaced(cell=cell.padded(), info=None)

    def trimmed(self) -> "Model":
        """The model without padding or unused regressors, so that it needs the least history."""
        cell, kept = self.cell.trimmed()
        table = self.regressors if kept is None else self.regressors.keep(kept)
        idle = isinstance(self.rails, np.ndarray) and np.isinf(self.rails).all()
        rails = None if idle else self.rails
        return Model(
            cell, table, self.scaling, self.info, rails=rails, disturbance=self.disturbance
        )

    def start(self, u: Float[Array, "time inputs"], y: Float[Array, "time outputs"]) -> State:
        reach, scaled_y = self.reach, self.scaling.scale_y(y)
        state, x, belief = self.opening(u, y)
        # A physical model's own estimate iterates, which a nonlinear plant needs.
        if (belief is not None and not self.continuous) or self.disturbance is not None:
            return filtered_belief(self, state, belief, u[reach:], y[reach:])[0]
        if len(y) > reach:
            state, _ = jax.lax.scan(
                lambda state, row: (self.step(state, *row, ~jnp.isnan(row[1])), None),
                state,
                (u[reach:], y[reach:]),
            )
        if self.rails is None:
            estimate = self.cell.estimate(x, scaled_y[reach:])
        else:
            low, high = self.rails[:, None, :]
            side = (y >= high).astype(y.dtype) - (y <= low).astype(y.dtype)
            estimate = self.cell.estimate_railed(x, scaled_y[reach:], side[reach:])
        return state if estimate is None else state._replace(hidden=estimate)

    def opening(self, u: Array, y: Array) -> tuple[State, Float[Array, "time regressors"], Any]:
        """The window of a warm-up's first rows, the others' regressors, and the cell's `belief`."""
        reach, scaled_u, filled = (
            self.reach,
            self.scaling.scale_u(u),
            _fill_gaps(self.scaling.scale_y(y)),
        )
        x = self.regressors.gather(scaled_u, filled, jnp.arange(reach, len(y)))
        if isinstance(self.cell, ODE):
            belief = self.cell.informed_belief(x, self.scaling.scale_y(y[reach:]))
        else:
            belief = self.cell.belief(x[0]) if len(x) else None
        return self.window(scaled_u[:reach], filled[:reach]), x, belief

    def window(self, u: Float[Any, "time inputs"], y: Float[Any, "time outputs"]) -> State:
        """The state that holds the last of these scaled samples, with a hidden part of zero."""
        hidden = array_module(y).zeros(self.cell.hidden_size, y.dtype)
        return State(u[::-1][: self.u_reach], y[::-1][: self.y_reach], hidden)

    def emit(self, state: State, u: Float[Array, " inputs"]) -> Outputs:
        x = self._regressors(state.y, self._with_present(state, u))
        predicted = self.respond(state.hidden, x)
        if self.disturbance is not None and state.disturbance is not None:
            predicted = self.railed(predicted + self.disturbance.expected(state.disturbance.mean))
        return self.scaling.unscale_y(predicted)

    def step(
        self,
        state: State,
        u: Float[Array, " inputs"],
        y: Outputs,
        measured: Bool[Array, " outputs"],
    ) -> State:
        inputs = self._with_present(state, u)
        x = self._regressors(state.y, inputs)
        y, noise, belief = self.scaling.scale_y(y), self.disturbance, state.disturbance
        corrects = measured if noise is None else jnp.zeros_like(measured)
        predicted, fed_back, hidden = self.react(state.hidden, x, y, corrects)
        if noise is not None and belief is not None:
            measured = measured & ~self.railed_alike(y, predicted + noise.expected(belief.mean))
            belief = noise.advance(belief, jnp.where(measured, y, 0) - predicted, measured)
        return State(inputs[:-1], push(state.y, fed_back), hidden, belief)

    def respond(self, hidden: Hidden, x: RegressorVector) -> Outputs:
        """The scaled prediction. Each output sees only the regressors that reach it."""
        reaches = self.regressors.reaches
        if reaches is None:
            return self.railed(self.cell.output(hidden, x))
        seen = jnp.where(reaches, x[None, :], 0)
        return self.railed(jnp.diagonal(jax.vmap(self.cell.output, (None, 0))(hidden, seen)))

    def react(
        self, hidden: Hidden, x: RegressorVector, y: Outputs, measured: Bool[Array, " outputs"]
    ) -> tuple[Outputs, Outputs, Hidden]:
        """One scaled sample: the prediction, the output fed back, and the next hidden state."""
        # Both branches of a `where` get a gradient, so a missing sample must not stay NaN.
        y = jnp.where(measured, y, 0)
        if self.cell.hidden_size:
            predicted, hidden = self.cell.react(
                hidden, x, lambda own: jnp.where(measured, y - self.railed(own), 0)
            )
            predicted = self.railed(predicted)
        else:
            predicted = self.respond(hidden, x)
        return predicted, jnp.where(measured, y, predicted), hidden

    def railed_alike(self, y: Outputs, predicted: Outputs) -> Bool[Array, " outputs"]:
        """Where a scaled measurement and its prediction are at one rail, which corrects nothing."""
        if self.rails is None:
            return jnp.zeros(y.shape, bool)
        low, high = self.scaling.scale_y(self.rails)
        return ((y <= low) & (predicted <= low)) | ((y >= high) & (predicted >= high))

    def railed(self, predicted: Outputs) -> Outputs:
        if self.rails is None:
            return predicted
        low, high = self.scaling.scale_y(jax.lax.stop_gradient(self.rails))
        return jnp.where(predicted < low, low, jnp.where(predicted > high, high, predicted))

    def _with_present(self, state: State, u: Array) -> Float[Array, "past inputs"]:
        return jnp.concatenate([self.scaling.scale_u(u)[None], state.u])

    def _regressors(self, past_y: Array, inputs: Array) -> RegressorVector:
        table = self.regressors
        return jnp.concatenate([tap(past_y, table.y, 1), tap(inputs, table.u, 0)])


def _trainable(cell: Cell) -> Any:
    try:
        return cell.trainable()
    except jax.errors.JAXTypeError:  # A user's method may read values that are being traced.
        return Cell.trainable(cell)


def _packed_cell(cell: Cell) -> Cell:
    def packed(leaf: Any, mask: Any) -> Any:
        fixed = array_module(mask) is np and np.size(mask) and not np.any(mask)
        return pack(leaf) if fixed else leaf

    other = jax.tree.map(packed, cell, _trainable(cell))
    # `eqx.tree_at` finds a node by its identity.
    return cell if jax.tree.structure(other) == jax.tree.structure(cell) else other


def _held_still(leaf: Any, mask: Any) -> Any:
    """The same values, with a gradient only where `mask` is true."""
    if mask is True or array_module(leaf) is np or not eqx.is_inexact_array(leaf):
        return leaf
    return jnp.where(jnp.broadcast_to(mask, leaf.shape), leaf, jax.lax.stop_gradient(leaf))


def tap(window: Float[Array, "past channels"], taps: Taps, newest_lag: int) -> Array:
    """The tapped samples of a window whose first row lies `newest_lag` samples back."""
    if len(taps.lag) == 0:
        return jnp.zeros(0, window.dtype)
    flat = (taps.lag - np.int32(newest_lag)) * np.int32(window.shape[1]) + taps.channel
    return window.reshape(-1).at[flat].get(mode="promise_in_bounds", wrap_negative_indices=False)


def push(window: Array, newest: Array) -> Array:
    """The window one sample later."""
    return jnp.concatenate([newest[None], window[:-1]]) if len(window) else window


def _fill_gaps(y: Float[Array, "time outputs"]) -> Float[Array, "time outputs"]:
    """Each missing sample replaced by the last one present, or failing that by the first."""
    if len(y) == 0:
        return y
    present = ~jnp.isnan(y)
    rows = jnp.arange(len(y))[:, None]
    first = jnp.argmax(present, axis=0)[None, :]
    return jnp.take_along_axis(y, jax.lax.cummax(jnp.where(present, rows, first), axis=0), axis=0)
