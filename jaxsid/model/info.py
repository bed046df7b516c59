"""What a model knows beside its numerics. No kernel takes it."""

import functools
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.core import eval_context

from jaxsid.core.precision import array_module, bucket
from jaxsid.model.packing import pack, unpacked
from jaxsid.model.scaling import channel_values
from jaxsid.records.channels import Channels
from jaxsid.records.data import Data
from jaxsid.records.fingerprint import fingerprint

# Room for an error table and a history, so that fits of one structure have leaves of one shape.
_TEXT_BYTES_PER_OUTPUT = 8192


class Deferred(Mapping[str, Any]):
    """A table that is worked out when it is first read, saved or copied."""

    def __init__(self, make: Callable[[], dict[str, Any]]) -> None:
        self._make = make

    @functools.cached_property
    def _table(self) -> dict[str, Any]:
        # The first reader may be under a trace, which must not take this work in.
        with eval_context():
            return self._make()

    def __getitem__(self, name: str) -> Any:
        return self._table[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._table)

    def __len__(self) -> int:
        return len(self._table)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._table,)


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True)
class Info:
    """Channels and provenance.

    `ranges` has the least and greatest training value of each channel, inputs first. `warmup` is
    the default number of rows that set the state. `errors` has the held-out error quantiles that
    intervals need, and `details` whatever else the fit reports; both hold only JSON's types, or
    at the top level of `details` arrays. `fingerprint` recognises the training rows.

    As a pytree, only `channels` and `warmup` are static. The rest differs from fit to fit, so it
    is in the leaves, and a shared trace hands each model its own. While a model is traced or
    stacked, `ranges` is an array, and all else but the arrays of `details` is carried along
    unread.
    """

    channels: Channels
    ranges: Any = ()
    warmup: int = 0
    notes: tuple[str, ...] = ()
    errors: Mapping[str, Any] = field(default_factory=dict, hash=False)
    details: Mapping[str, Any] = field(default_factory=dict, hash=False)
    fingerprint: tuple[int, ...] = ()

    @staticmethod
    def of(data: Data, **others: Any) -> "Info":
        xp, ranges, known = array_module(data), [], ()
        for index, values in enumerate(channel_values(data)):
            low, high = (np.ndarray.min, np.ndarray.max) if xp is np else (xp.nanmin, xp.nanmax)
            ranges.append((low(values), high(values)))
            if xp is np and index == len(data.inputs):
                known = fingerprint(values)
        return Info(data.channels, _as_pairs(xp.array(ranges)), fingerprint=known, **others)

    @staticmethod
    def unnamed(inputs: int, outputs: int) -> "Info":
        data = Data(u=np.zeros((1, inputs)), y=np.zeros((1, outputs)))
        return Info(data.channels)

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[Channels, int]]:
        return vars(self).get("_leaves") or self._packed(), (self.channels, self.warmup)

    @classmethod
    def tree_unflatten(cls, static: tuple[Channels, int], leaves: Any) -> "Info":
        ranges, arrays, text = unpacked(leaves)
        readable = eqx.is_array(text) and array_module(text) is np and text.ndim == 1
        written = np.asarray(text).tobytes().rstrip(b"\0") if readable else b""
        parts = json.loads(written) if written[:1] == b"[" else ((), {}, {}, ())
        notes, errors, details, known = parts
        carried = tuple(notes), errors, details | arrays, tuple(known)
        info = cls(static[0], _as_pairs(ranges), static[1], *carried)
        vars(info)["_leaves"] = tuple(leaves)
        return info

    def _packed(self) -> tuple[Any, ...]:
        arrays = {
            name: pack(value)
            for name, value in self.details.items()
            if isinstance(value, np.ndarray | jax.Array)
        }
        details = {name: value for name, value in self.details.items() if name not in arrays}
        parts = [self.notes, dict(self.errors), details, self.fingerprint]
        text = json.dumps(parts, default=lambda a: a.tolist()).encode()
        size = bucket(len(text), _TEXT_BYTES_PER_OUTPUT * (len(self.channels.outputs) + 1), 16)
        ranges = np.array(self.ranges, float) if isinstance(self.ranges, tuple) else self.ranges
        return pack(ranges), arrays, np.frombuffer(text.ljust(size, b"\0"), np.uint8)


def _as_pairs(ranges: Any) -> Any:
    single = isinstance(ranges, np.ndarray) and (ranges.ndim == 2 or ranges.shape == (0,))
    return tuple(map(tuple, ranges.tolist())) if single else ranges
