"""Losses of errors, and the weighted squares that stand in for them in a Gauss-Newton step."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Errors = Float[Array, "rows outputs"]
Loss = Callable[[Errors], Errors]


def squared(errors: Errors) -> Errors:
    return errors**2


class SoftSquare(eqx.Module):
    """The square of errors well below `scale`, and linear beyond it (the pseudo-Huber loss)."""

    scale: Float[Any, " outputs"]

    def __call__(self, errors: Errors) -> Errors:
        return 2 * errors**2 / (1 + (1 + (errors / self.scale[None, :]) ** 2) ** 0.5)


class Rounded(eqx.Module):
    """`loss` with a parabola of the same slopes within `width` of zero.

    A corner there would pin each error that reaches it, and the steps would stall.
    """

    loss: Loss
    width: Float[Any, " outputs"]

    def __call__(self, errors: Errors) -> Errors:
        edge = jnp.broadcast_to(self.width[None, :], errors.shape)
        right, left = _slopes(self.loss, edge), _slopes(self.loss, -edge)
        bow = (right - left) * (errors**2 - edge**2) / (4 * edge)
        parabola = (self.loss(edge) + self.loss(-edge) + (right + left) * errors) / 2 + bow
        inside = jnp.abs(errors) < edge
        return jnp.where(inside, parabola, self.loss(jnp.where(inside, edge, errors)))


def as_squares(loss: Loss, errors: Errors) -> tuple[Errors, Errors]:
    """Weights w and errors r such that the sum of w r² has the gradient of `loss`.

    The weights are those of the parabola that touches the loss at the error and its negative.
    """
    if loss is squared:
        return jnp.ones_like(errors), errors
    tiny = jnp.finfo(errors.dtype).eps
    away = jnp.where(jnp.abs(errors) < tiny, tiny, errors)
    slope = _slopes(loss, away)
    weights = jnp.maximum((slope - _slopes(loss, -away)) / (4 * away), 0)
    return weights, jnp.where(weights > 0, slope / (2 * weights), 0)


def _slopes(loss: Loss, errors: Errors) -> Errors:
    return jax.grad(lambda each: loss(each).sum())(errors)
