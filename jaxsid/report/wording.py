"""Numbers and times as a report writes them."""

import numpy as np

from jaxsid.records.channels import Channels
from jaxsid.records.data import Data


def number(value: float, digits: int = 3) -> str:
    """Rounded, and without an exponent unless it is very large or small."""
    return f"{float(f'{value:.{digits}g}') + 0:g}".replace("-", "−")


def quantity(value: float, channels: Channels, name: str, digits: int = 3) -> str:
    return f"{number(value, digits)} {channels.units.get(name, '')}".rstrip()


def with_interval(value: float, half_width: float) -> str:
    if half_width == np.inf:
        return f"{number(value)} (not determined)"
    return f"{number(value)} ±\u00a0{number(half_width, 2)}" if half_width else number(value)


def time_unit(data: Data) -> str:
    """Empty where the records have a sample time, but do not say in what."""
    if not (data.sample_time or data.uneven):
        return "samples"
    return data.starts.unit if data.starts else ""


def per_time(data: Data) -> str:
    """What a rate or a frequency is per."""
    return time_unit(data).replace("samples", "sample") or "unit of time"


def duration(samples: int, data: Data) -> str:
    time, unit = samples * (data.sample_time or 1), time_unit(data)
    if not unit:
        return f"{number(time, 2)} on the records' clock"
    for name, seconds in (("days", 86400), ("h", 3600), ("min", 60)):
        if unit == "s" and time >= 2 * seconds:
            return f"{number(time / seconds, 2)} {name}"
    return f"{number(time, 2)} {unit}"
