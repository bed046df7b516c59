"""Evaluating a whole population, on one device or across a mesh."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree

from jaxsid.core.errors import InputError
from jaxsid.evolve import arrays
from jaxsid.evolve.ranking import as_floats


class Evaluation(NamedTuple):
    """What `evaluate` returns when objectives alone are not enough.

    A genome is feasible when all its `constraints` are at most zero. `info` is any pytree of
    arrays, such as fitted weights, and stays with the genome for as long as that survives.
    """

    objectives: ArrayLike
    constraints: ArrayLike | None = None
    info: PyTree = None


def unpacked(result: Evaluation | ArrayLike, size: int) -> tuple[Array, Array | None, PyTree]:
    """A population's results as objectives, total violation and info."""
    objectives, constraints, info = result if isinstance(result, Evaluation) else Evaluation(result)
    objectives = as_floats(objectives)
    constraints = None if constraints is None else as_floats(constraints)
    for leaf in jax.tree.leaves((objectives, constraints, info)):
        if jnp.shape(leaf)[:1] != (size,):
            raise InputError(f"results for {size} genomes cannot have shape {jnp.shape(leaf)}")
    if objectives.ndim > 2:
        raise InputError(f"a genome's objectives must be a vector, not {objectives.shape[1:]}")
    if constraints is not None:
        constraints = jnp.maximum(constraints, 0).reshape(size, -1).sum(axis=1)
    return objectives.reshape(size, -1), constraints, info


@eqx.filter_jit
def evaluate_all(
    evaluate: Callable,
    keys: PRNGKeyArray,
    genomes: PyTree,
    args: Any,
    batched: bool,
    mesh: Mesh | None,
) -> Evaluation:
    """Evaluate each genome with its own key, so that results do not depend on the mesh."""
    shared, static = eqx.partition((evaluate, args), eqx.is_array)

    def on_device(keys: PRNGKeyArray, genomes: PyTree, shared: PyTree) -> Evaluation:
        evaluate, args = eqx.combine(shared, static)

        def call(key: PRNGKeyArray, genome: PyTree) -> Evaluation:
            result = evaluate(key, genome, args)
            result = result if isinstance(result, Evaluation) else Evaluation(result)
            constraints = None if result.constraints is None else as_floats(result.constraints)
            return Evaluation(as_floats(result.objectives), constraints, result.info)

        return (call if batched else jax.vmap(call))(keys, genomes)

    if mesh is None:
        return on_device(keys, genomes, shared)

    axes = mesh.axis_names
    size = len(keys)
    padded = jnp.arange(-(-size // mesh.size) * mesh.size) % size
    results = jax.shard_map(
        lambda *shard: jax.lax.all_gather(on_device(*shard), axes, tiled=True),
        # Rebuilt with automatic axes, so that the rest of a generation needs no sharding types.
        mesh=Mesh(mesh.devices, axes),
        in_specs=(PartitionSpec(axes), PartitionSpec(axes), PartitionSpec()),
        out_specs=PartitionSpec(),
        check_vma=False,
    )(keys[padded], arrays.take(genomes, padded), shared)
    return jax.tree.map(lambda leaf: leaf[:size], results)
