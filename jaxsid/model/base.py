"""The interface that single models and ensembles share."""

import abc
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsid.core.errors import InputError
from jaxsid.core.precision import array_module, kernel, to_numpy
from jaxsid.core.tables import Table
from jaxsid.model.info import Info
from jaxsid.model.packing import unpacked
from jaxsid.records.channels import Channels


class AbstractModel(abc.ABC):
    """Three pure steps, in the user's units: `initial_state`, `output` and `advance`.

    Subclasses write them as `start`, `emit` and `step`, on exact shapes and in whatever precision
    is in force; the public forms check, cast and compile.

    A subclass is an immutable dataclass and a pytree of its fields, bar `eqx.field(static=True)`
    ones. It is no Equinox module because its floating leaves must be only those that train.
    """

    info: Info

    def __init_subclass__(cls) -> None:
        made: Any = dataclass(init=False, repr=False, eq=False, frozen=True)(cls)
        own = fields(made)
        static = [each.name for each in own if each.metadata.get("static")]
        dynamic = [each.name for each in own if each.name not in static]
        keys = list(map(jax.tree_util.GetAttrKey, dynamic))

        def flatten(model: Any) -> tuple[list[Any], tuple[Any, ...]]:
            return list(map(model._child, dynamic)), tuple(getattr(model, n) for n in static)

        def flatten_with_keys(model: Any) -> tuple[list[Any], tuple[Any, ...]]:
            children, values = flatten(model)
            return list(zip(keys, children, strict=True)), values

        def unflatten(values: tuple[Any, ...], children: Any) -> Any:
            model, given = object.__new__(cls), dict(zip(dynamic, children, strict=True))
            vars(model).update(given | dict(zip(static, values, strict=True)))
            if model.info is not None:
                numbers = {name: unpacked(given[name]) for name in model.packers}
                vars(model).update(numbers, _children=given)
            return model

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    @property
    @abc.abstractmethod
    def packers(self) -> dict[str, Callable[[Any], Any]]:
        """For each field with numbers that do not train, the function that packs them."""

    def _child(self, name: str) -> Any:
        """A field as a pytree holds it. Only kernels see a model without `info`, and unpacked."""
        if name in (given := vars(self).get("_children", ())):
            return given[name]
        packer = None if self.info is None else self.packers.get(name)
        return packer(getattr(self, name)) if packer else getattr(self, name)

    @abc.abstractmethod
    def start(self, u: Float[Array, "time inputs"], y: Float[Array, "time outputs"]) -> Any: ...

    @abc.abstractmethod
    def emit(self, state: Any, u: Float[Array, " inputs"]) -> Float[Array, " outputs"]: ...

    @abc.abstractmethod
    def step(
        self,
        state: Any,
        u: Float[Array, " inputs"],
        y: Float[Array, " outputs"],
        measured: Bool[Array, " outputs"],
    ) -> Any: ...

    @abc.abstractmethod
    def numerics(self) -> Self:
        """The model as kernels take it: without its `info`, and padded to bucket sizes."""

    @abc.abstractmethod
    def undisturbed(self) -> Self:
        """The model without any disturbance: only what its inputs do."""

    @property
    @abc.abstractmethod
    def history(self) -> int:
        """The fewest past samples from which the model can start."""

    @property
    @abc.abstractmethod
    def parameter_count(self) -> int: ...

    @property
    @abc.abstractmethod
    def continuous(self) -> bool:
        """Whether it runs in continuous time. Its `sample_time` is then only the usual one."""

    @property
    @abc.abstractmethod
    def family(self) -> str: ...

    @property
    @abc.abstractmethod
    def structure(self) -> str:
        """A few words on lags and size, for tables."""

    @property
    def channels(self) -> Channels:
        own, continuous = self.info.channels, self.continuous
        return own if own.continuous == continuous else replace(own, continuous=continuous)

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.channels.inputs

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.channels.outputs

    @property
    def sample_time(self) -> float | None:
        return self.channels.sample_time

    @property
    def warmup(self) -> int:
        """How many rows set the state unless the caller says otherwise."""
        return max(self.history, self.info.warmup)

    def initial_state(self, u_past: Any, y_past: Any) -> Any:
        """The state after the given samples, oldest first. `u_past` is None without inputs."""
        y = signal_table(y_past, len(self.outputs), "y_past")
        u = signal_table(np.empty((len(y), 0)) if u_past is None else u_past, len(self.inputs), "u")
        if len(u) != len(y):
            raise InputError(f"u_past has {len(u)} samples and y_past has {len(y)}")
        self.check_history(len(y))
        return to_numpy(first_state(self.numerics(), u, y))

    def output(self, state: Any, u: Any = None) -> Any:
        """The prediction for this sample, one value per output."""
        return to_numpy(_call(self.numerics(), "emit", state, sample_of(u, len(self.inputs), "u")))

    def advance(self, state: Any, u: Any = None, y: Any = None, measured: Any = True) -> Any:
        """The next state. An output that is NaN or not `measured` feeds back its prediction."""
        count = len(self.outputs)
        y = sample_of(np.full(count, np.nan) if y is None else y, count, "y")
        xp = array_module(y, measured)
        measured = xp.full(count, xp.asarray(measured, bool)) & ~xp.isnan(y)
        u = sample_of(u, len(self.inputs), "u")
        return to_numpy(_call(self.numerics(), "step", state, u, y, measured))

    def check_history(self, samples: int) -> None:
        if samples < self.history:
            raise InputError(
                f"this model needs {self.history} samples of history to start, but has {samples}"
            )

    def with_info(self, **changes: Any) -> Self:
        """A copy with these fields of `info` replaced."""
        return self.replaced(info=replace(self.info, **changes))

    def replaced(self, **changes: Any) -> Self:
        """A copy with these fields replaced."""
        other = object.__new__(type(self))
        kept = {} if changes.get("info", True) is None else vars(self).get("_children", {})
        children = {name: child for name, child in kept.items() if name not in changes}
        vars(other).update(vars(self), **changes, _children=children)
        return other

    def __eq__(self, other: Any) -> bool:
        return bool(eqx.tree_equal(self, other))

    def summary(self) -> Table:
        channels = self.channels
        rows = [
            ("structure", self.structure),
            ("parameters", str(self.parameter_count)),
            ("inputs", ", ".join(map(channels.label, self.inputs)) or "none"),
            ("outputs", ", ".join(map(channels.label, self.outputs))),
            ("sample time", f"{self.sample_time:g}" if self.sample_time else "not given"),
            ("warm-up", f"{self.warmup} samples (at least {self.history})"),
        ]
        return Table(("family", self.family), rows, notes=self.info.notes)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


@kernel
def first_state(model: AbstractModel, u: Array, y: Array) -> Any:
    return model.start(u, y)


@kernel
def _call(model: AbstractModel, method: str, *arguments: Any) -> Any:
    return getattr(model, method)(*arguments)


def signal_table(signal: Any, channels: int, name: str) -> Float[Any, "time channels"]:
    """A `(T,)` or `(T, channels)` signal, traced or not, as a floating table."""
    table = array_module(signal).asarray(signal, float)
    table = table[:, None] if table.ndim == 1 else table
    if table.ndim != 2 or table.shape[1] != channels:
        raise InputError(f"{name} has shape {np.shape(signal)}; the model needs (T, {channels})")
    return table


def sample_of(values: Any, channels: int, name: str) -> Float[Any, " channels"]:
    sample = array_module(values).asarray(() if values is None else values, float).reshape(-1)
    if len(sample) != channels:
        raise InputError(f"{name} has {len(sample)} values; the model needs {channels}")
    return sample
