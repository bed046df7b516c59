"""The map between the user's units and those that cells work in."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsid.core.errors import InputError
from jaxsid.records.data import Data

# A channel whose spread is this small a part of its size holds only rounding.
_ROUNDING = 1e-13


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
        offsets, scales = [], []
        for name, values in zip(data.inputs + data.outputs, channel_values(data), strict=True):
            if values.size == 0:
                raise InputError(f"{name!r} has no samples: all of its cells are missing")
            offset = values.mean() if centre else 0.0
            values -= offset
            # Not a BLAS call, whose threads would go on spinning against JAX's.
            spread = np.sqrt(np.einsum("i,i", values, values) / values.size)
            offsets.append(offset)
            scales.append(spread if spread > _ROUNDING * abs(offset) else abs(offset) or 1.0)
        cut = len(data.inputs)
        return Scaling(*map(np.array, (offsets[:cut], scales[:cut], offsets[cut:], scales[cut:])))


def channel_values(data: Data) -> Any:
    """The samples present in each channel in turn, inputs first, over all records."""
    for side, names in enumerate((data.inputs, data.outputs)):
        for channel in range(len(names)):
            values = np.concatenate([record[side][:, channel] for record in data.records])
            yield values[~np.isnan(values)]


def _like(per_channel: Any, signal: Any) -> Any:
    return per_channel.reshape((1,) * (signal.ndim - 1) + per_channel.shape)
