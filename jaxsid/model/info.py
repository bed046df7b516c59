"""What a model knows beside its numerics. None of it enters a compiled program."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxsid.model.scaling import channel_values
from jaxsid.records.data import Channels, Data


@dataclass(frozen=True)
class Info:
    """Channels and provenance.

    `ranges` has the least and greatest training value of each channel, inputs first. `warmup` is
    the default number of rows that set the state. `errors` has the held-out error quantiles that
    intervals need, and `details` whatever else the fit reports; both hold only JSON's types.
    """

    channels: Channels
    ranges: tuple[tuple[float, float], ...] = ()
    warmup: int = 0
    notes: tuple[str, ...] = ()
    errors: Mapping[str, Any] = field(default_factory=dict, hash=False)
    details: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @staticmethod
    def of(data: Data, **others: Any) -> "Info":
        ranges = tuple((float(v.min()), float(v.max())) for v in channel_values(data))
        return Info(data.channels, ranges, **others)

    @staticmethod
    def unnamed(inputs: int, outputs: int) -> "Info":
        data = Data(u=np.zeros((1, inputs)), y=np.zeros((1, outputs)))
        return Info(data.channels)
