"""The minimal generation gap model with UNDX: a real-coded search for one objective."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxsid.core import limits
from jaxsid.core.errors import InputError
from jaxsid.evolve import draws
from jaxsid.evolve.operators import undx
from jaxsid.evolve.ranking import as_floats

Loss = Callable[[Array, Any], Array]


class MGGState(NamedTuple):
    """A population and its losses. A loss that was not finite is held as infinity."""

    population: Float[Array, "pop n"]
    losses: Float[Array, " pop"]

    @property
    def best(self) -> Float[Array, " n"]:
        """The individual with the lowest loss."""
        row = jnp.argmin(self.losses, axis=-1)[..., None, None]
        return jnp.take_along_axis(self.population, row, axis=-2)[..., 0, :]


@eqx.filter_jit
def _loss_of_one(loss: Loss, individual: Array, args: Any) -> Array:
    # Under `jit`, so that the first population and the children share one trace of `loss`.
    value = as_floats(loss(individual, args))
    if value.shape != ():
        raise InputError(f"the loss must be a scalar, not of shape {value.shape}")
    return jnp.where(jnp.isfinite(value), value, jnp.inf)


def _scored(loss: Loss, population: Array, args: Any) -> MGGState:
    return MGGState(population, jax.vmap(lambda x: _loss_of_one(loss, x, args))(population))


def mgg_step(
    loss: Loss,
    key: PRNGKeyArray,
    state: MGGState,
    args: Any = None,
    *,
    crossovers: int = 10,
    active: Bool[Array, " n"] | None = None,
) -> MGGState:
    """Cross two random parents `crossovers` times, each time with a new third parent.

    The best of parents and children takes one parent's place. The other goes to a roulette among
    the rest, whose weights fall linearly with rank and leave out failed individuals.
    """
    size, brood = len(state.losses), 2 * crossovers
    job = f"a family of {crossovers:,} crossovers"
    limits.check_size(job, brood, brood + state.population.shape[1], itemsize=4)
    a = draws.integers(key, (), size, stream=0)
    b = (a + 1 + draws.integers(key, (), size - 1, stream=1)) % size
    thirds = draws.integers(key, (crossovers,), size - 2, stream=2)
    for taken in (jnp.minimum(a, b), jnp.maximum(a, b)):
        thirds += (thirds >= taken).astype(jnp.int32)
    parents = jnp.stack([a, b])
    pair = state.population[parents]
    children = jax.vmap(lambda key, third: undx(key, pair[0], pair[1], third, active))(
        draws.split(key, crossovers), state.population[thirds]
    )
    young = _scored(loss, children.reshape(brood, -1), args)
    family = jnp.concatenate([pair, young.population])
    losses = jnp.concatenate([state.losses[parents], young.losses])

    # For so few rows, comparing all pairs is faster than sorting.
    index = jnp.arange(len(losses))
    tied_and_earlier = (losses[None] == losses[:, None]) & (index[None] < index[:, None])
    place = ((losses[None] < losses[:, None]) | tied_and_earlier).sum(axis=1, dtype=jnp.int32)
    # The m finite runners-up weigh m, ..., 1. The weights up to w sum to w (w + 1) / 2.
    m = jnp.maximum(jnp.isfinite(losses).sum() - 1, 1).astype(jnp.float32)
    spin = draws.uniform(key, (), jnp.float32, stream=3) * m * (m + 1) / 2
    weight = jnp.clip(jnp.ceil((jnp.sqrt(8 * spin + 1) - 1) / 2), 1, m)
    pick = (m + 1 - weight).astype(jnp.int32)
    chosen = jnp.stack([jnp.argmin(place), jnp.argmax(place == pick)])
    return MGGState(
        state.population.at[parents].set(family[chosen], unique_indices=True),
        state.losses.at[parents].set(losses[chosen], unique_indices=True),
    )


@eqx.filter_jit
def mgg(
    loss: Loss,
    key: PRNGKeyArray,
    population: Float[Array, "pop n"],
    iterations: int,
    args: Any = None,
    *,
    crossovers: int = 10,
    active: Bool[Array, " n"] | None = None,
) -> MGGState:
    """Minimise `loss(individual, args)` from a first population, by `iterations` of `mgg_step`.

    Coordinates outside `active` are padding: `loss` always sees them as zero.
    """
    population = as_floats(population)
    if population.ndim != 2 or len(population) < 3:
        raise InputError(f"MGG needs at least 3 vectors, not an array of shape {population.shape}")
    if crossovers < 1 or iterations < 0:
        raise InputError(f"MGG cannot make {iterations} iterations of {crossovers} crossovers")
    work = int(iterations) * (1000 + 4 * int(crossovers) * (int(crossovers) + population.shape[1]))
    limits.check_size(f"a search of {iterations:,} iterations", iterations, operations=work)
    if active is not None:
        if active.shape != population.shape[1:]:
            raise InputError(
                f"active needs a flag for each of {population.shape[1]} coordinates, "
                f"not shape {active.shape}"
            )
        population = jnp.where(active[None], population, 0)

    def iterate(state: MGGState, key: PRNGKeyArray) -> tuple[MGGState, None]:
        return mgg_step(loss, key, state, args, crossovers=crossovers, active=active), None

    return jax.lax.scan(iterate, _scored(loss, population, args), draws.split(key, iterations))[0]
