"""Which past samples a model sees, as the user states them and as a table of regressors."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsid.core import limits
from jaxsid.core.errors import InputError
from jaxsid.records.channels import Channels


class Taps(NamedTuple):
    """Samples of one signal: entry i is channel `channel[i]` at time t - `lag[i]`."""

    lag: Int[np.ndarray, " taps"]
    channel: Int[np.ndarray, " taps"]

    @property
    def reach(self) -> int:
        return max(self.lag.tolist(), default=0)

    def take(self, which: Any) -> "Taps":
        return Taps(self.lag[which], self.channel[which])


class Regressors(NamedTuple):
    """The vector that a cell sees: past outputs, then inputs, each by channel and then by lag.

    `reaches[j, i]` says whether regressor i may affect output j; None means that all do.
    """

    y: Taps
    u: Taps
    reaches: Bool[np.ndarray, "outputs regressors"] | None = None

    @property
    def size(self) -> int:
        return len(self.y.lag) + len(self.u.lag)

    @property
    def reach(self) -> int:
        return max(self.y.reach, self.u.reach)

    def allowed(self, outputs: int) -> Bool[np.ndarray, "outputs regressors"]:
        return np.ones((outputs, self.size), bool) if self.reaches is None else self.reaches

    def keep(self, kept: Bool[np.ndarray, " regressors"]) -> "Regressors":
        """The table without the other regressors."""
        ys = len(self.y.lag)
        reaches = None if self.reaches is None else self.reaches[:, kept]
        return Regressors(self.y.take(kept[:ys]), self.u.take(kept[ys:]), reaches)

    def per_regressor(self, of_u: np.ndarray, of_y: np.ndarray) -> np.ndarray:
        """A value per channel, spread over that channel's regressors."""
        return np.concatenate([of_y[self.y.channel], of_u[self.u.channel]])

    def names(self, channels: Channels) -> list[str]:
        """Names such as `level(t-2)`."""
        return [
            f"{names[channel]}(t-{lag})" if lag else f"{names[channel]}(t)"
            for taps, names in ((self.y, channels.outputs), (self.u, channels.inputs))
            for lag, channel in zip(*taps, strict=True)
        ]

    def gather(
        self,
        u: Float[Any, "time inputs"],
        y: Float[Any, "time outputs"],
        rows: Int[Any, " rows"],
    ) -> Float[Any, "rows regressors"]:
        """The regressors at the given times, none of which may lie before `reach`."""
        parts = [
            signal[rows.astype(np.int32)[:, None] - taps.lag[None, :], taps.channel[None, :]]
            for taps, signal in ((self.y, y), (self.u, u))
        ]
        return parts[0].__array_namespace__().concat(parts, axis=1)


@dataclass(frozen=True)
class Lags:
    """Orders and delays, as in MATLAB: y(t-1)...y(t-na) and u(t-nk)...u(t-nk-nb+1).

    Each order is a number, a list with one per channel, or a matrix with a row per output and a
    column per channel; an `nb` of 0 says that an input does not reach an output. In place of the
    orders, `y` and `u` list the lags themselves: one list for all channels, or one per channel.
    """

    na: Any = None
    nb: Any = None
    nk: Any = None
    y: Any = None
    u: Any = None

    def __post_init__(self) -> None:
        if self.y is not None and self.na is not None:
            raise InputError("give the output lags as na or as y, not both")
        if self.u is not None and (self.nb is not None or self.nk is not None):
            raise InputError("give the input lags as nb and nk or as u, not both")
        for name in ("na", "nb", "nk", "y", "u"):
            value = getattr(self, name)
            if value is not None:
                object.__setattr__(self, name, _whole(value, name, least=int(name == "y")))

    def __repr__(self) -> str:
        given = [f"{name}={value}" for name, value in vars(self).items() if value is not None]
        return f"Lags({', '.join(given)})"

    def regressors(self, inputs: int, outputs: int) -> Regressors:
        """The table for that many channels."""
        return _table(self, inputs, outputs)


@functools.lru_cache(64)
def _table(lags: Lags, inputs: int, outputs: int) -> Regressors:
    if lags.y is None:
        ys = _ranges(1, lags.na or 0, ("na", "na"), outputs, outputs, "outputs")
    else:
        ys = [_lists(lags.y, "y", outputs, "outputs")] * outputs
    if lags.u is None:
        nk = 1 if lags.nk is None else lags.nk
        us = _ranges(nk, lags.nb or 0, ("nk", "nb"), outputs, inputs, "inputs")
    else:
        us = [_lists(lags.u, "u", inputs, "inputs")] * outputs
    (y_taps, y_reaches), (u_taps, u_reaches) = _taps(ys), _taps(us)
    reaches = np.concatenate([y_reaches, u_reaches], axis=1)
    table = Regressors(y_taps, u_taps, None if reaches.all() else reaches)
    if table.size == 0:
        raise InputError(f"{lags} gives no regressors for data with {inputs} inputs")
    limits.check("samples of lag", table.reach)
    for shared in (*y_taps, *u_taps, reaches):
        shared.flags.writeable = False
    return table


def _whole(value: Any, name: str, least: int) -> Any:
    """Nested tuples of checked integers."""
    if isinstance(value, range):
        limits.check("samples of lag", len(value))
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return tuple(_whole(item, name, least) for item in value)
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} takes whole numbers from {least} up, not {value!r}")
    limits.check("samples of lag", int(value))
    return int(value)


def _ranges(
    first: Any, count: Any, names: tuple[str, str], outputs: int, channels: int, kind: str
) -> list[list[Sequence[int]]]:
    """The lags of each channel, for each output."""
    matrices = []
    for value, name in zip((first, count), names, strict=True):
        array = np.array(value, object)
        if array.shape not in ((), (channels,), (outputs, channels)) or any(
            isinstance(item, tuple) for item in array.flat
        ):
            raise InputError(
                f"{name} has {' by '.join(map(str, array.shape))} entries for {channels} {kind}; "
                f"give one number, {channels}, or {outputs} rows of {channels}"
            )
        matrices.append(np.full((outputs, channels), array, object))
    limits.check("regressors", int(matrices[1].max(axis=0, initial=0).sum()))
    return [
        [range(start, start + size) for start, size in zip(*rows, strict=True)]
        for rows in zip(*matrices, strict=True)
    ]


def _lists(value: Any, name: str, channels: int, kind: str) -> list[Sequence[int]]:
    if isinstance(value, tuple) and all(isinstance(item, int) for item in value):
        return [value] * channels
    nested = isinstance(value, tuple) and all(isinstance(item, tuple) for item in value)
    if not nested or any(isinstance(lag, tuple) for item in value for lag in item):
        raise InputError(f"{name} takes a list of lags, or one such list per channel")
    if len(value) != channels:
        raise InputError(f"{name} has {len(value)} lag lists for {channels} {kind}")
    return list(value)


def _taps(lags: list[list[Sequence[int]]]) -> tuple[Taps, Bool[np.ndarray, "outputs taps"]]:
    """The union of the outputs' lags, and which of them each output has."""
    pairs = [
        (lag, channel)
        for channel, per_output in enumerate(zip(*lags, strict=True))
        for lag in sorted(set().union(*per_output))
    ]
    limits.check("regressors", len(pairs))
    reaches = [[lag in row[channel] for lag, channel in pairs] for row in lags]
    table = np.array(pairs, np.int32).reshape(-1, 2)
    return Taps(table[:, 0].copy(), table[:, 1].copy()), np.array(reaches, bool)
