"""Nested values as JSON and the bytes of their arrays, and back.

A file names classes and functions, but a name is only ever looked up in a table that is fixed
before the file is read. Objects are filled in field by field; no constructor runs.
"""

import dataclasses
import functools
import importlib
import inspect
import json
import math
import pkgutil
from collections.abc import Iterable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np

import jaxsid.cells
from jaxsid.cells.ode import ODE
from jaxsid.core.errors import InputError
from jaxsid.model.disturbance import Disturbance
from jaxsid.model.ensemble import Ensemble
from jaxsid.model.info import Deferred, Info
from jaxsid.model.pareto import ParetoSet
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.model.stored_ode import StoredODE
from jaxsid.records.channels import Channels
from jaxsid.records.lags import Lags, Regressors, Taps

# Booleans, integers, floats and complex numbers, all little-endian.
_DTYPES = {np.dtype(code).name: np.dtype(f"<{code}") for code in "?bhiqBHIQefdFD"}
_PLAIN = (type(None), bool, int, float, str)


def encode(value: Any) -> tuple[bytes, bytes]:
    """The JSON tree and the arrays' bytes. What cannot be stored is refused, with its place."""
    encoder = _Encoder()
    try:
        tree = json.dumps(encoder.node(value, ""), separators=(",", ":"), allow_nan=False)
    except RecursionError as error:
        raise InputError("it contains itself, or is nested too deeply") from error
    return tree.encode(), bytes(encoder.arrays)


def decode(tree: bytes, arrays: bytes, own: Mapping[str, Any], **equations: Any) -> Any:
    """The value that `encode` took, with NumPy arrays. `own` comes from `by_name`.

    The `equations` of a physical model are given by their roles, or are among `own`.
    """
    functions = [each for each in own.values() if not isinstance(each, type)]
    restore = functools.partial(StoredODE.restored, others=functions, **equations)
    return _Decoder(arrays, {**own, **_built_in()}, restore).value(json.loads(tree))


def by_name(definitions: Iterable[Any]) -> dict[str, Any]:
    """The user's classes and functions, under the names that files give them."""
    table: dict[str, Any] = {}
    for definition in definitions:
        if not (_is_record_class(definition) or _is_plain_function(definition)):
            raise InputError(
                f"cells takes classes and named functions, not {type(definition).__name__} objects"
            )
        if table.setdefault(definition.__name__, definition) is not definition:
            raise InputError(f"two different things are both named {definition.__name__}")
    return table


class _Encoder:
    def __init__(self) -> None:
        self.arrays = bytearray()
        self.names = {id(definition): name for name, definition in _built_in().items()}
        self.own: dict[str, Any] = {}

    def node(self, value: Any, place: str) -> Any:
        value = StoredODE.of(value) if isinstance(value, ODE) and value.rates else value
        kind = type(value)
        if kind in _PLAIN or isinstance(value, np.str_):
            return {"float": repr(value)} if kind is float and not math.isfinite(value) else value
        if eqx.is_array(value):
            return self.array(value, place)
        if kind in (list, tuple):
            items = [self.node(item, f"{place}[{index}]") for index, item in enumerate(value)]
            return items if kind is list else {"tuple": items}
        if kind in (dict, Deferred):
            pairs = [
                [self.node(x, f"{place}[{pair[0]!r}]") for x in pair] for pair in value.items()
            ]
            return {"dict": pairs}
        if kind is functools.partial:
            return {"partial": self.node([value.func, value.args, value.keywords], place)}
        if _is_record_class(kind):
            fields = {f: self.node(getattr(value, f), f"{place}.{f}") for f in _defaults(kind)}
            return {"class": self.name(kind, place), "fields": fields}
        if not isinstance(value, type) and (id(value) in self.names or _is_plain_function(value)):
            return {"function": self.name(value, place)}
        what = "a lambda or closure" if inspect.isfunction(value) else f"of type {kind.__name__}"
        raise _unstorable(place, what)

    def array(self, value: Any, place: str) -> Any:
        if isinstance(value, jax.core.Tracer):
            raise _unstorable(place, "being traced by JAX")
        if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            bits = self.array(jax.random.key_data(value), place)
            return {"key": bits, "impl": str(jax.random.key_impl(value))}
        if value.dtype.name not in _DTYPES:
            raise _unstorable(place, f"an array of {value.dtype}")
        node = {"array": value.dtype.name, "shape": value.shape, "offset": len(self.arrays)}
        self.arrays += np.asarray(value, _DTYPES[value.dtype.name]).tobytes()
        return {"scalar": node} if isinstance(value, np.generic) else node

    def name(self, definition: Any, place: str) -> str:
        if id(definition) in self.names:
            return self.names[id(definition)]
        if str(definition.__module__).split(".")[0] in ("equinox", "jax"):
            raise _unstorable(place, f"{definition.__module__}.{definition.__name__}")
        self.own = by_name([*self.own.values(), definition])
        return definition.__name__


class _Decoder:
    def __init__(self, arrays: bytes, definitions: Mapping[str, Any], restore: Any) -> None:
        self.restore = restore
        self.arrays, self.definitions, self.used = arrays, definitions, 0

    def value(self, node: Any) -> Any:
        match node:
            case list():
                return [self.value(item) for item in node]
            case {"array": dtype, "shape": list(shape), "offset": offset}:
                return self.array(_DTYPES[dtype], shape, offset)
            case {"class": name, "fields": dict(fields)}:
                kind = self.find(name)
                built = _build(kind, {field: self.value(item) for field, item in fields.items()})
                return self.restore(built) if kind is StoredODE else built
            case {"tuple": list(items)}:
                return tuple(self.value(items))
            case {"dict": list(pairs)}:
                return dict(self.value(pairs))
            case {"float": "nan" | "inf" | "-inf" as text}:
                return float(text)
            case {"scalar": array}:
                return self.value(array)[()]
            case {"key": bits, "impl": str(impl)}:
                return jax.random.wrap_key_data(self.value(bits), impl=impl)
            case {"function": name} if not isinstance(self.find(name), type):
                return self.find(name)
            case {"partial": parts}:
                function, arguments, keywords = self.value(parts)
                return functools.partial(function, *arguments, **keywords)
            case dict():
                raise ValueError(f"a node with the keys {list(node)} means nothing")
        return node

    def array(self, dtype: np.dtype, shape: list[int], offset: int) -> np.ndarray:
        # Arrays follow one another, so that no byte is copied twice.
        if offset != self.used or not all(type(length) is int and length >= 0 for length in shape):
            raise ValueError(f"the array at byte {offset} is out of place")
        flat = np.frombuffer(self.arrays, dtype, math.prod(shape), offset)
        self.used += flat.nbytes
        return flat.reshape(shape).astype(dtype.name)

    def find(self, name: str) -> Any:
        if name in self.definitions:
            return self.definitions[name]
        if name.isidentifier():
            raise InputError(
                f"it uses {name}, which is not part of jaxsid; in Python, give its definition "
                f"with load(path, cells=[{name}])"
            )
        raise InputError(f"it uses {name!r}, which this version of jaxsid does not know")


def _build(kind: type, stored: dict[str, Any]) -> Any:
    defaults = _defaults(kind)
    fields = {name: stored.get(name, default) for name, default in defaults.items()}
    if stored.keys() - fields.keys() or any(v is dataclasses.MISSING for v in fields.values()):
        raise InputError(
            f"its {kind.__name__} has the fields {list(stored)}, but the class has {list(fields)}"
        )
    if issubclass(kind, tuple):
        return tuple.__new__(kind, fields.values())
    instance = object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance


def _defaults(kind: Any) -> dict[str, Any]:
    """Each field's default, or MISSING. A field added with a default leaves old files readable."""
    if hasattr(kind, "_field_defaults"):
        return dict.fromkeys(kind._fields, dataclasses.MISSING) | kind._field_defaults
    return {
        f.name: f.default if f.default_factory is dataclasses.MISSING else f.default_factory()
        for f in dataclasses.fields(kind)
    }


def _is_record_class(kind: Any) -> bool:
    """Whether `kind` is a dataclass, as Equinox modules are, or a named tuple."""
    return isinstance(kind, type) and (
        dataclasses.is_dataclass(kind) or hasattr(kind, "_field_defaults")
    )


def _is_plain_function(value: Any) -> bool:
    """Whether a name is enough to tell which function this is."""
    return inspect.isfunction(value) and value.__name__.isidentifier() and not value.__closure__


def _unstorable(place: str, what: str) -> InputError:
    return InputError(
        f"{place.lstrip('.') or 'the value'} is {what}; a file holds arrays, JSON values, "
        "dataclasses, equinox.nn layers, jax.nn activations and named functions"
    )


@functools.cache
def _built_in() -> dict[str, Any]:
    """What a file may name without the user's say. These names have dots; users' have none."""
    ours: list[Any] = [Model, Ensemble, ParetoSet, Info, Channels, Scaling, Lags, Regressors, Taps]
    ours += [Disturbance, StoredODE]
    for found in pkgutil.iter_modules(jaxsid.cells.__path__, "jaxsid.cells."):
        classes = filter(_is_record_class, vars(importlib.import_module(found.name)).values())
        ours += [kind for kind in classes if kind.__module__ == found.name]
    return {
        **{f"jaxsid.{kind.__name__}": kind for kind in ours},
        **{f"equinox.nn.{n}": kind for n, kind in vars(eqx.nn).items() if _is_record_class(kind)},
        **{
            f"jax.numpy.{n}": getattr(jnp, n)
            for n in ("abs", "arctan", "cos", "exp", "sin", "square")
        },
        **{
            f"jax.nn.{n}": f for n, f in sorted(vars(jax.nn).items()) if callable(f) and n[0] != "_"
        },
        "equinox.identity": inspect.signature(eqx.nn.MLP.__init__)
        .parameters["final_activation"]
        .default,
    }
