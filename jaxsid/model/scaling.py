"""The map between the user's units and those that cells work in."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxsid.core.errors import InputError
from jaxsid.core.precision import array_module
from jaxsid.records.data import Data

# A channel whose spread is this small a part of its size holds only rounding, as doubles or floats.
_ROUNDING = {"d": 1e-13, "f": 3e-7}


class Scaling(NamedTuple):
    """Scaled = (value - offset) / scale, per channel. It is never trained."""

    u_offset: Float[Any, " inputs"]
    u_scale: Float[Any, " inputs"]
    y_offset: Float[Any, " outputs"]
    y_scale: Float[Any, " outputs"]

    def scale_u(self, u: Any) -> Any:
        return (u - _like(self.u_offset, u)) / _like(self.u_scale, u)

    def scale_y(self, y: Any) -> Any:
        return (y - _like(self.y_offset, y)) / _like(self.y_scale, y)

    def unscale_y(self, y: Any) -> Any:
        return y * _like(self.y_scale, y) + _like(self.y_offset, y)

    @staticmethod
    def identity(inputs: int, outputs: int) -> "Scaling":
        return Scaling(np.zeros(inputs), np.ones(inputs), np.zeros(outputs), np.ones(outputs))

    @staticmethod
    def of(data: Data, centre: bool = True) -> "Scaling":
        """Unit mean square for every channel, about its mean or, uncentred, about zero."""
        xp, offsets, scales = array_module(data), [], []
        for name, values in zip(data.inputs + data.outputs, channel_values(data), strict=True):
            if values.size == 0:
                raise InputError(f"{name!r} has no samples: all of its cells are missing")
            mean = (lambda values: values.sum() / len(values)) if xp is np else xp.nanmean
            offset = mean(values) if centre else xp.zeros(())
            values -= offset
            values *= values
            spread, rounding = xp.sqrt(mean(values)), _ROUNDING[values.dtype.char] * abs(offset)
            offsets.append(offset)
            scales.append(xp.where(spread > rounding, spread, xp.where(offset, abs(offset), 1)))
        cut = len(data.inputs)
        return Scaling(*map(xp.array, (offsets[:cut], scales[:cut], offsets[cut:], scales[cut:])))


def channel_values(data: Data) -> Any:
    """Each channel's samples in turn, inputs first. Missing ones are left out, unless traced."""
    xp = array_module(data)
    for side, names in enumerate((data.inputs, data.outputs)):
        for channel in range(len(names)):
            values = xp.concatenate([record[side][:, channel] for record in data.records])
            yield values[~np.isnan(values)] if xp is np else jax.lax.stop_gradient(values)


def _like(per_channel: Any, signal: Any) -> Any:
    return per_channel.reshape((1,) * (signal.ndim - 1) + per_channel.shape)
