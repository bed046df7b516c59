"""The two ways to find a network's weights. Each returns the Gaussian weights and the bias."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxsid import evolve
from jaxsid.cells.rbf import RBF
from jaxsid.fit.rbf.problem import Problem, Subset, slots_of_each

Weights = tuple[Float[Array, "outputs slots"], Float[Array, " outputs"]]


class Ridge(eqx.Module):
    """Least squares with the problem's ridge: one small Cholesky factorisation per network."""

    def __call__(self, key: PRNGKeyArray | None, problem: Problem, subset: Subset) -> Weights:
        weights = ridge_weights(subset, problem.penalty)
        return weights, problem.best_bias(subset.rows, weights)


def ridge_weights(subset: Subset, penalty: Float[Array, ""]) -> Float[Array, "outputs slots"]:
    # The matrix is symmetric, and its transpose is already in LAPACK's column order.
    system = (subset.gram + jnp.diag(jnp.where(subset.active, penalty, 1))).T
    factor = jax.lax.linalg.cholesky(system, symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((factor, True), subset.correlations.T).T


def ridge_cells(
    problem: Problem, masks: Bool[np.ndarray, "networks candidates"], slots: int
) -> RBF:
    """The stack of networks that `Ridge` gives for these masks, with nothing to compile."""
    rows, active = slots_of_each(masks, slots)
    weights, penalty = np.zeros((len(masks), len(problem.variances), slots)), problem.penalty
    for solution, mask in zip(weights, masks, strict=True):
        if len(own := np.flatnonzero(mask)):
            system = problem.gram[own[:, None], own] + penalty * np.eye(len(own))
            solution[:, : len(own)] = np.linalg.solve(system, problem.correlations[:, own].T).T
    return problem.cell(rows, active, weights, problem.best_bias(rows, weights))


class UNDX(eqx.Module):
    """A real-coded search for the weights and bias: UNDX under the minimal generation gap model.

    As in Kondo et al., 30 vectors start uniform on [-1, 1], with no ridge. The numbers of
    `iterations` and `crossovers` are our assumption: the paper gives neither.
    """

    population: int = 30
    iterations: int = 100
    crossovers: int = 10

    def __call__(self, key: PRNGKeyArray, problem: Problem, subset: Subset) -> Weights:
        outputs = len(subset.correlations)

        def unpacked(genes: Array) -> Weights:
            table = genes.reshape(outputs, -1)
            return table[:, 1:], table[:, 0]

        def loss(genes: Array, args: tuple[Problem, Subset]) -> Array:
            return args[0].mse(args[1], *unpacked(genes)).sum()

        active = jnp.tile(jnp.pad(subset.active, (1, 0), constant_values=True), outputs)
        start, search = jax.random.split(key)
        first = jax.random.uniform(start, (self.population, len(active)), jnp.float32, -1, 1)
        found = evolve.mgg(
            loss,
            search,
            first.astype(subset.gram.dtype),
            self.iterations,
            (problem, subset),
            crossovers=self.crossovers,
            active=active,
        )
        return unpacked(found.best)
