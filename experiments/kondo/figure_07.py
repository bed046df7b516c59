"""Figure 7: the children of UNDX. The third parent sets their spread across the parents' line."""

import jax
import jax.numpy as jnp

from experiments import output
from jaxsid import evolve

PARENTS = [(-1.0, -0.4), (1.0, 0.4)]
THIRDS = {"Third parent near the line": (-0.3, 0.3), "Third parent far from it": (-0.7, 1.4)}


def main() -> None:
    figure, axes = output.panels("600 children of UNDX", 1, 2, sharex=True, sharey=True)
    keys, parents = jax.random.split(jax.random.key(0), 300), jnp.array(PARENTS)
    for ax, (title, third) in zip(axes, THIRDS.items(), strict=True):
        cross = jax.vmap(evolve.undx, (0, None, None, None))
        children = cross(keys, parents[0], parents[1], jnp.array(third))
        ax.plot(*children.reshape(-1, 2).T, ".", color="0.6", markersize=3, label="children")
        ax.plot(*parents.T, "o-", color=output.COLOURS[0], label="parents 1 and 2")
        ax.plot(*third, "^", color=output.COLOURS[1], markersize=8, label="parent 3")
        ax.set(title=title, xlabel="weight 1", aspect="equal")
    axes[0].set_ylabel("weight 2")
    output.save_figure("kondo_figure_07", figure)


if __name__ == "__main__":
    main()
