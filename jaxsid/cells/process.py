"""Process models: per path a gain, lags, a dead time, and perhaps an integrator or a zero."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsid.cells.base import Cell, Hidden, Outputs, RegressorVector

# A lag that a path lacks is one too short to matter. This is its logarithm.
NO_LAG = -20.0
# The variance of a level that the warm-up alone must set, in scaled units.
UNKNOWN_LEVEL = 1e3


class Process(Cell):
    """A matrix of paths `gain (1 + zero s) exp(-dead_time s) / (1 + lag s + ratio lag² s²)`.

    A path that `integrates` is also divided by s. Times are in samples, and the paths are sampled
    exactly, with the inputs held between samples. A `ratio` up to 1/4 gives two lags that add up
    to `lag`, and a larger one an underdamped pair.

    A path reads two regressors: `tap`, which lies `whole_delay + 1` samples back, and the next.
    `bias` is added to an output or, if that is among the `integrating`, to its rate. `fitted` says
    which of the five parameters of each path were fitted; `train` moves all those but the dead
    time, which decides the regressors. `spread` is the covariance of a path's two states about
    their rest at the present input, from which the warm-up starts.
    """

    gain: Float[Any, "outputs inputs"]
    log_lag: Float[Any, "outputs inputs"]
    log_ratio: Float[Any, "outputs inputs"]
    zero: Float[Any, "outputs inputs"]
    dead_time: Float[Any, "outputs inputs"]
    bias: Float[Any, " outputs"]
    integrates: Bool[Any, "outputs inputs"]
    fitted: Bool[Any, "outputs inputs 5"]
    tap: Int[Any, "outputs inputs"]
    whole_delay: Float[Any, "outputs inputs"]
    spread: Float[Any, "outputs inputs 2 2"]
    integrating: tuple[int, ...] = eqx.field(static=True)

    def output(self, hidden: Hidden, x: RegressorVector) -> Outputs:
        return self._sample(hidden, x)[1]

    def advance(self, hidden: Hidden, x: RegressorVector, error: Outputs) -> Hidden:
        return self._sample(hidden, x)[0]

    def belief(self, x: RegressorVector) -> tuple[Hidden, Float[Array, "hidden hidden"]]:
        paths, levels = self.gain.size, len(self.integrating)
        rest = x[self.tap + 1].ravel()
        mean = jnp.concatenate([rest, jnp.zeros(paths + levels, x.dtype)])
        lags = jnp.block(
            [[jnp.diag(self.spread[..., i, j].ravel()) for j in range(2)] for i in range(2)]
        )
        unknown = np.r_[np.zeros(2 * paths), np.full(levels, UNKNOWN_LEVEL)]
        return mean, jnp.pad(lags, (0, levels)) + jnp.diag(jnp.asarray(unknown, x.dtype))

    @property
    def hidden_size(self) -> int:
        return 2 * self.gain.size + len(self.integrating)

    @property
    def settling(self) -> int:
        return 1

    @property
    def estimates_state(self) -> bool:
        return True

    @property
    def family(self) -> str:
        return "process"

    @property
    def structure(self) -> str:
        rows = [
            [self.form(output, source) for source in range(self.gain.shape[1])]
            for output in range(len(self.gain))
        ]
        return " / ".join(map(" ".join, rows))

    def form(self, output: int, source: int) -> str:
        """A path's short name: P, its number of lags, then Integrator, Zero and Underdamped."""
        path = output, source
        if self.gain[path] == 0:
            return "-"
        order = int(self.log_lag[path] > NO_LAG) + int(self.log_ratio[path] > NO_LAG)
        marks = self.integrates[path], self.zero[path] != 0, self.log_ratio[path] > np.log(0.25)
        return f"P{order}" + "".join(mark for mark, has in zip("IZU", marks, strict=True) if has)

    def trainable(self) -> Any:
        return eqx.tree_at(
            lambda c: (c.gain, c.log_lag, c.log_ratio, c.zero, c.bias),
            jax.tree.map(lambda _: False, self),
            (*(self.fitted[..., k] for k in range(4)), True),
        )

    @property
    def parameter_count(self) -> int:
        return int(self.fitted.sum()) + len(self.bias)

    def decayed(self) -> Any:
        return jax.tree.map(lambda _: False, self)

    def _sample(self, hidden: Hidden, x: RegressorVector) -> tuple[Hidden, Outputs]:
        """The state holds the last sample's values, so that a path may answer in this one."""
        paths = self.gain.size
        value, rate = hidden[: 2 * paths].reshape(2, *self.gain.shape)
        lag, ratio = jnp.exp(self.log_lag), jnp.exp(self.log_ratio)
        # The newer input acts for this part of the sample.
        part = 1 + self.whole_delay - self.dead_time
        part = jnp.where(part < 0, 0, part)
        old = x[self.tap + 1]
        move, away = x[self.tap] - old, value - old
        (a, b), (c, d) = transition(jnp, ratio, 1 / lag)
        (left, _), (falling, _) = transition(jnp, ratio, part / lag)
        value = old + a * away + b * rate + (1 - left) * move
        rate = c * away + d * rate - falling * move
        of_value, of_rate = readout(jnp, lag, ratio, self.zero, self.integrates)
        predicted = (self.gain * (of_value * value + of_rate * rate)).sum(axis=1)
        inflow = self.bias + jnp.where(self.integrates, self.gain * (old + part * move), 0).sum(1)
        own = np.array(self.integrating, np.int32)
        levels = hidden[2 * paths :] + inflow[own]
        following = jnp.concatenate([value.ravel(), rate.ravel(), levels])
        # A gather, since a native loop cannot hold a scatter.
        places = np.arange(len(self.bias))
        places[own] = len(self.bias) + np.arange(len(own))
        return following, predicted + jnp.concatenate([self.bias, levels])[places]


def transition(xp: Any, ratio: Any, time: Any) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
    """The matrix that takes (x, x') of `ratio x'' + x' + x = 0` over `time`. `xp` does the sums."""
    gap = 1 - 4 * ratio
    # Equal lags are the limit of either branch, where both would divide by zero.
    root = xp.sqrt(xp.abs(gap) + 1e-12)
    slow, turn = xp.exp(-2 * time / (1 + root)), root * time / (2 * ratio)
    fade = xp.exp(-time / (2 * ratio))
    odd = xp.where(gap > 0, -slow * xp.expm1(-2 * turn), 2 * fade * xp.sin(turn)) / root
    held = xp.where(gap > 0, slow + 2 * ratio * odd / (1 + root), fade * xp.cos(turn) + odd / 2)
    return (held, ratio * odd), (-odd, held - odd)


def readout(xp: Any, lag: Any, ratio: Any, zero: Any, integrates: Any) -> tuple[Any, Any]:
    """A path's output per unit of gain in its two states, apart from the integral of its input."""
    return xp.where(integrates, zero - lag, 1), xp.where(integrates, -ratio * lag, zero / lag)
