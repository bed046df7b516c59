"""UNDX against least squares as the inner solver: accuracy and cost.

Times depend on the machine, so they are printed and not saved.
"""

import functools
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

import jaxsid
from experiments import output
from experiments.kondo.study import SEEDS, SYSTEM_7, Setting, runs, search_all
from jaxsid import evolve
from jaxsid.fit import rbf

RIDGES = {"UNDX": None, "least squares": 0.0, "ridge 0.01": 0.01, "ridge 0.1": 0.1}
SIZES, ITERATIONS = (5, 10, 25), 3000


@jax.jit
@jax.vmap
def undx_errors(seed: Array, basis: Array, y: Array, active: Array) -> Array:
    """The least training MSE in the population after each iteration of MGG."""

    def loss(weights: Array, args: Any) -> Array:
        return ((basis @ weights - y) ** 2).mean()

    def iterate(state: evolve.MGGState, key: Array) -> tuple[evolve.MGGState, Array]:
        state = evolve.mgg_step(loss, key, state, active=active)
        return state, state.losses.min()

    keys = jax.random.split(jax.random.key(seed), ITERATIONS + 1)
    first = jax.random.uniform(keys[0], (30, len(active)), jnp.float32, -1, 1)
    return jax.lax.scan(iterate, evolve.mgg(loss, keys[0], first, 0, active=active), keys[1:])[1]


@functools.cache
def error_ratios(size: int) -> np.ndarray:
    """By seed and iteration: UNDX's MSE over the least possible. The first rows are centres."""
    x, y = map(
        np.stack, zip(*(SYSTEM_7.rows(SYSTEM_7.training(s)) for s in range(SEEDS)), strict=True)
    )
    gaussians = np.array([jaxsid.gaussian_basis(own, own[: max(SIZES)], 2**0.5) for own in x])
    basis = np.pad(gaussians, [(0, 0), (0, 0), (1, 0)], constant_values=1)
    used = basis[..., : size + 1]
    least = ((used @ np.linalg.pinv(used) @ y[..., None] - y[..., None]) ** 2).mean(axis=1)
    active = np.tile(np.arange(basis.shape[2]) <= size, (SEEDS, 1))
    return np.asarray(undx_errors(np.arange(SEEDS), basis, y, active)) / least


def draw_convergence() -> None:
    figure, (ax,) = output.panels(f"UNDX on system (7), σ² = 2: median of {SEEDS} seeds", height=3)
    for size, line in zip(SIZES, output.LINES, strict=False):
        ratios = np.median(error_ratios(size), axis=0)
        ax.semilogx(np.arange(1, ITERATIONS + 1), ratios, **line, label=f"{size} centres")
    ax.axvline(100, **output.OBSERVED, label="where the search stops it", zorder=1)
    ax.set(
        xlabel="MGG iteration (20 evaluations each)", ylabel="training MSE over the least possible"
    )
    output.save_figure("kondo_solvers", figure)


@functools.cache
def warm_seconds(setting: Setting) -> float:
    start = time.process_time()
    search_all(setting)
    return time.process_time() - start


def main() -> None:
    draw_convergence()
    undx, rows = rbf.UNDX(), []
    evaluations = undx.population + 2 * undx.crossovers * undx.iterations
    for name, ridge in RIDGES.items():
        setting = Setting(SYSTEM_7, ridge=ridge, max_centres=None)
        result = runs(setting)
        fronts = [
            own[kept] for own, kept in zip(result.found.objectives, result.found.front, strict=True)
        ]
        least = [np.exp(front[:, 1].min()) for front in fronts]
        largest = [front[:, 2].max() for front in fronts]
        work = f"{evaluations:,} evaluations" if ridge is None else "1 factorisation"
        rows.append([name, *map(output.spread, (result.mse, least, largest)), work])
        print(f"{name}: {warm_seconds(setting):.2f} s of CPU for {SEEDS} searches, once compiled")
    headings = ["Solver", "Test MSE, 1/L", "Least training MSE", "Largest weight sum", "Work"]
    caption = (
        "System (7) at σ² = 2 after 5 generations, with no limit on the centres: "
        f"median (range) of {SEEDS} seeds."
    )
    output.save_table("kondo_solvers", caption, headings, rows)


if __name__ == "__main__":
    main()
