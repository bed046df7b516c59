"""Keeps traced programs between runs. JAX's cache spares compiling, but it must trace to look.

Tracing holds Python's lock, so no other core can help with it.
"""

import contextlib
import functools
import hashlib
import io
import pickle
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import equinox as eqx
import jax

from jaxsid.core import compile_cache
from jaxsid.core.atomic import write_atomically
from jaxsid.core.errors import InputError

# The versions of these are part of each key. A user's code may change under the same name.
_KNOWN_PACKAGES = "jaxsid", "jax", "jaxlib", "equinox", "builtins"


def is_on() -> bool:
    """A trace is for one device, so there must be no other that arrays could be on."""
    kept = compile_cache.folder_in_use is not None
    return kept and jax.default_backend() == "cpu" and jax.device_count() == 1


def traced_once(function: Callable[[Any, Any], Any], static: Any, arrays: Any) -> Any:
    """`function(static, arrays)` under `jit`, from its stored trace if possible.

    A stored trace cannot be vectorised or differentiated.
    """
    shapes = jax.tree.map(lambda leaf: str(jax.typeof(leaf)), arrays)
    path = _path(function.__module__, function.__name__, static, shapes)
    if path is None:
        return function(static, arrays)
    try:
        program, results = pickle.loads(path.read_bytes())
    except (OSError, EOFError, pickle.UnpicklingError):
        program, results = _serialised(functools.partial(function, static), arrays)
        # Without its cache, a run is only slower.
        with contextlib.suppress(InputError), write_atomically(path) as file:
            pickle.dump((program, results), file)
    return results.unflatten(jax.export.deserialize(program).call(*jax.tree.leaves(arrays)))


def _serialised(function: Callable[[Any], Any], arrays: Any) -> tuple[bytearray, Any]:
    """The function from leaves to leaves, and the structure of its results."""
    (leaves, given), structures = jax.tree.flatten(arrays), []

    def flat(*leaves: Any) -> list[Any]:
        results, structure = jax.tree.flatten(function(given.unflatten(leaves)))
        structures.append(structure)
        return results

    specs = (jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
    return jax.export.export(jax.jit(flat))(*specs).serialize(), structures[0]


def _path(*key: Any) -> Path | None:
    settings = jax.config.values
    if compile_cache.folder_in_use is None or not settings["jax_enable_compilation_cache"]:
        return None
    described = io.BytesIO()
    pickler = _KnownCodeOnly(described)
    pickler.fast = True  # Otherwise the bytes tell which equal objects are also identical.
    try:
        pickler.dump((key, _versions(), repr(sorted(settings.items()))))
    except (pickle.PicklingError, AttributeError, TypeError, ValueError):
        return None
    digest = hashlib.sha256(described.getvalue()).hexdigest()
    return compile_cache.folder_in_use / f"{key[1]}-{digest}-trace"


class _KnownCodeOnly(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        is_code = isinstance(value, type | FunctionType)
        if is_code and value.__module__.partition(".")[0] not in _KNOWN_PACKAGES:
            raise pickle.PicklingError
        return NotImplemented


@functools.cache
def _versions() -> tuple[str, ...]:
    """Ours is the source itself, since a checkout changes without a new number."""
    source = b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("*.py"))))
    return jax.__version__, eqx.__version__, hashlib.sha256(source).hexdigest()
