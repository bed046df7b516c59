"""What the inputs do not explain: filtered white noise, added to each output."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

# The variance of a random walk's start, in innovation variances: as good as unknown.
_DIFFUSE = 1e6
_DOUBLINGS = 17


class DisturbanceState(NamedTuple):
    """A Kalman filter's belief. `mean[:, 0]` is the disturbance expected at this sample.

    The covariance is in innovation variances. It falls to zero while outputs are measured.
    """

    mean: Float[Array, "outputs order"]
    covariance: Float[Array, "outputs order order"]


class Disturbance(eqx.Module):
    """Per output, `(1 + ar₁q⁻¹ + …) d = (1 + ma₁q⁻¹ + …) e`, with e white of the given `variance`.

    All is in the model's scaled units. An `ar` that adds up to -1 integrates, and an order of 0
    is white noise. `spread` is the covariance of the state when nothing has been seen.
    """

    ar: Float[Any, "outputs order"]
    ma: Float[Any, "outputs order"]
    variance: Float[Any, " outputs"]
    spread: Float[Any, "outputs order order"]

    @staticmethod
    def of(ar: Any, ma: Any, variance: Any) -> "Disturbance":
        """From a list of coefficients for each output, of any lengths."""
        tables = np.zeros((2, len(variance), max(map(len, [*ar, *ma]))))
        for table, rows in zip(tables, (ar, ma), strict=True):
            for padded, row in zip(table, rows, strict=True):
                padded[: len(row)] = row
        spread = np.array([state_spread(*pair) for pair in zip(*tables, strict=True)])
        return Disturbance(tables[0], tables[1], np.array(variance, float), spread)

    @property
    def order(self) -> int:
        return self.ar.shape[1]

    @property
    def parameter_count(self) -> int:
        walks = sum(map(integrates, self.ar))
        return int(np.count_nonzero(self.ar) + np.count_nonzero(self.ma) - walks)

    @property
    def kinds(self) -> list[str]:
        """Each output's name for its filter, such as ARMA(1,1)."""
        names = []
        for ar, ma in zip(self.ar, self.ma, strict=True):
            p, q = (len(np.trim_zeros(part, "b")) for part in (ar, ma))
            steady = f"ARMA({p},{q})" if q else f"AR({p})" if p else "white"
            names.append(f"ARIMA({p - 1},1,{q})" if integrates(ar) else steady)
        return names

    def unseen(self, dtype: Any) -> DisturbanceState:
        return DisturbanceState(jnp.zeros(self.ar.shape, dtype), jnp.asarray(self.spread, dtype))

    def expected(self, mean: Float[Array, "outputs order"]) -> Float[Array, " outputs"]:
        return mean[:, :1].sum(axis=1)

    def drifted(self, mean: Float[Array, "outputs order"]) -> Float[Array, "outputs order"]:
        """The mean one sample later, with nothing measured."""
        return self._shifted(mean[..., None])[..., 0]

    def advance(
        self,
        state: DisturbanceState,
        residual: Float[Array, " outputs"],
        measured: Bool[Array, " outputs"],
    ) -> DisturbanceState:
        """The next belief, given the measured outputs less the free run's."""
        if not self.order:
            return state
        mean, covariance = state
        shock, moved = self.ma - self.ar, self._shifted(covariance)
        shared = moved[:, :, 0] + shock
        gain = jnp.where(measured[:, None], shared / (1 + covariance[:, 0, :1]), 0)
        error = jnp.where(measured, residual - mean[:, 0], 0)
        covariance = (
            self._shifted(moved.swapaxes(1, 2))
            + shock[:, :, None] * shock[:, None, :]
            - gain[:, :, None] * shared[:, None, :]
        )
        return DisturbanceState(self.drifted(mean) + gain * error[:, None], covariance)

    def _shifted(self, columns: Float[Array, "outputs order columns"]) -> Array:
        """The transition matrix, which is in observer form, times each column."""
        later = jnp.concatenate([columns[:, 1:], jnp.zeros_like(columns[:, :1])], axis=1)
        return later - self.ar[:, :, None] * columns[:, :1]


def integrates(ar: Any) -> bool:
    """Whether 1 is a root of the polynomial with these coefficients after its leading 1."""
    return bool(abs(1 + sum(ar)) < 1e-14)


def state_spread(
    ar: Float[np.ndarray, " order"], ma: Float[np.ndarray, " order"]
) -> Float[np.ndarray, "order order"]:
    """The stationary covariance of the state for unit innovations; a walk's level is unknown."""
    order, spread = len(ar), (ma - ar)[:, None] * (ma - ar)
    if order == 1 and -1 <= ar[0] < 1:
        return spread * 2**_DOUBLINGS + _DIFFUSE if integrates(ar) else spread / (1 - ar[0] ** 2)
    power = np.eye(order, k=1)
    power[:, :1] -= ar[:, None]
    # Each round doubles the samples summed. Unlike Lyapunov's equation, it is never singular.
    for _ in range(_DOUBLINGS):
        spread, power = spread + power.dot(spread).dot(power.T), power.dot(power)
        # A walk's walk grows so fast that the filter's first update would cancel every digit.
        if np.vdot(power, power) < 1e-16 or spread[0, 0] > _DIFFUSE:
            break
    if not integrates(ar):
        return spread
    level = np.cumsum(np.append(1, ar))[:order]
    return spread + _DIFFUSE * np.outer(level, level)
