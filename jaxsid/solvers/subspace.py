"""Linear state-space models by subspace identification, from one streamed QR factorisation."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from jaxsid.cells.mlp import Layer
from jaxsid.cells.state_space import Prior, StateSpace
from jaxsid.core import limits
from jaxsid.model.scaling import Scaling
from jaxsid.records.data import Data
from jaxsid.records.gaps import interpolated
from jaxsid.records.lags import Regressors, Taps
from jaxsid.solvers.imputation import imputed, is_sparse
from jaxsid.solvers.least_squares import blocks, check_rows, place_for, triangle

# Training starts best from a model whose runs stay bounded.
_LARGEST_POLE = 0.99999


class Subspace(NamedTuple):
    """Signals as columns whose inner products are their covariances over the record.

    `states` and `following` are the state now and one sample later, of unit variance and in
    order of importance, so that any order is a leading slice.
    """

    states: Float[np.ndarray, "rows states"]
    following: Float[np.ndarray, "rows states"]
    u: Float[np.ndarray, "rows regressors"]
    y: Float[np.ndarray, "rows outputs"]
    one: Float[np.ndarray, "rows 1"]

    def realise(self, order: int) -> StateSpace:
        """The linear model of this order, with its unstable poles drawn in."""
        x = self.states[:, :order]
        causes = np.hstack([x, self.u, self.one])
        effects = np.hstack([self.following[:, :order], self.y])
        solution = _regress(effects, causes)
        residuals = effects - causes @ solution
        gain = _regress(residuals[:, :order], residuals[:, order:]).T
        weights, bias = solution[:-1].T.copy(), solution[-1]
        a, c = weights[:order, :order], weights[order:, :order]
        a[:] = stabilised(a)
        if np.abs(np.linalg.eigvals(a - gain @ c)).max() >= 1:
            gain = 0 * gain
        changes = np.linalg.norm((causes @ solution)[:, :order] - x, axis=0)
        outputs = self.y.shape[1]
        return StateSpace(
            Layer(weights, bias),
            Layer(np.zeros((0, weights.shape[1])), np.zeros(0)),
            np.zeros((order + outputs, 0)),
            gain,
            np.concatenate([changes.clip(1e-6, 1), np.ones(outputs)]),
            np.ones(weights.shape[1], bool),
            Prior(np.zeros(order), np.eye(order), (residuals[:, order:] ** 2).sum(axis=0) + 1e-14),
        )


def subspace(data: Data, inputs: Taps, scaling: Scaling, depth: int) -> Subspace:
    """N4SID: the state is what `depth` past samples tell of `depth` future outputs."""
    outputs, width, span = len(data.outputs), len(inputs.lag), 2 * depth
    limits.check("regressors", span * (outputs + width), "use fewer states, inputs or input lags")
    lags = np.arange(span, dtype=np.int32)
    table = Regressors(
        Taps(np.repeat(lags[1:], outputs), np.tile(np.arange(outputs), span - 1)),
        Taps((lags[:, None] + inputs.lag).ravel(), np.tile(inputs.channel, span)),
    )
    data = interpolated(imputed(data) if is_sparse(data) else data)
    factor, rows = triangle(_with_constant, blocks(data, table, scaling), place_for(data))
    check_rows(rows, depth * (outputs + width))
    factor = factor.astype(float) / np.sqrt(rows)
    one, past_y, u, newest_y = np.split(factor, [1, 1 + (span - 1) * outputs, -outputs], axis=1)
    # Axis 1 counts lags: the future comes first, then the past, and the present is `depth - 1`.
    y = np.hstack([newest_y, past_y]).reshape(len(factor), span, outputs)
    u = u.reshape(len(factor), span, width)

    def window(first: int, *signals: np.ndarray) -> np.ndarray:
        return np.hstack([s[:, first : first + depth].reshape(len(s), -1) for s in signals])

    past = np.hstack([window(depth, y, u), one])
    past_to_future = _regress(window(0, y), np.hstack([past, window(0, u)]))[: past.shape[1]]
    past_to_future[-1] -= (one.T @ past @ past_to_future)[0]
    _, sizes, directions = np.linalg.svd(past @ past_to_future, full_matrices=False)
    to_state = past_to_future @ directions.T / np.maximum(sizes, 1e-9 * sizes[0] + 1e-300)
    following = np.hstack([window(depth - 1, y, u), one]) @ to_state
    return Subspace(past @ to_state, following, u[:, depth - 1], y[:, depth - 1], one)


def depths(data: Data, order: int) -> list[int]:
    """Depths worth trying. Shallow ones suit smooth, clean signals, and deep ones noisy signals."""
    channels, least = len(data.inputs) + len(data.outputs), -(-order // len(data.outputs)) + 1
    most = min(len(data) // (8 * channels), len(data) // len(data.records) // 6)
    return sorted({max(least, min(depth, most)) for depth in (4, 8, 16)})


def whitened(
    cell: StateSpace, mean: np.ndarray, covariance: np.ndarray, changes: np.ndarray
) -> StateSpace:
    """A linear cell in the basis where its states have unit variance, slowest first.

    A net that is added then sees every direction alike, and fast motion apart from slow.
    """
    order = cell.hidden_size
    variances, axes = np.linalg.eigh(covariance)
    spreads = np.sqrt(np.maximum(variances, 1e-12 * variances.max() + 1e-30))
    speeds, turn = np.linalg.eigh((axes / spreads).T @ changes @ (axes / spreads))
    forth, back = turn.T @ (axes / spreads).T, axes * spreads @ turn
    weights = cell.linear.weights.copy()
    bias = cell.linear.bias + weights[:, :order] @ mean
    weights[:, :order] = weights[:, :order] @ back
    weights[:order], bias[:order] = forth @ weights[:order], forth @ (bias[:order] - mean)
    return replace(
        cell,
        linear=Layer(weights, bias),
        gain=forth @ cell.gain,
        rates=np.concatenate([np.sqrt(speeds.clip(1e-12, 1)), cell.rates[order:]]),
        prior=Prior(np.zeros(order), np.eye(order), cell.prior.noise),
    )


def _with_constant(x: Float[Array, "rows regressors"]) -> Float[Array, "rows features"]:
    xp = x.__array_namespace__()
    return xp.concatenate([xp.ones((len(x), 1), x.dtype), x], axis=1)


def _regress(effects: np.ndarray, causes: np.ndarray) -> np.ndarray:
    return np.linalg.lstsq(causes, effects, rcond=1e-9)[0]


def stabilised(
    a: Float[np.ndarray, "states states"], largest: float = _LARGEST_POLE
) -> Float[np.ndarray, "states states"]:
    """The matrix with its poles beyond `largest` reflected inwards."""
    poles, modes = np.linalg.eig(a)
    radii = np.abs(poles)
    if radii.max() <= largest:
        return a
    outside = radii > largest
    poles[outside] *= np.minimum(1 / radii[outside], largest) / radii[outside]
    return (modes * poles @ np.linalg.pinv(modes)).real
