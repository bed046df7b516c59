"""What the columns of records mean, and how they are found by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from jaxsid.core.errors import InputError, listing


@dataclass(frozen=True)
class Channels:
    """What the columns mean. `named` is false when the names were made up for bare arrays.

    A model's are `continuous` if it takes samples at any times.
    """

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    units: Mapping[str, str] = field(default_factory=dict, hash=False)
    sample_time: float | None = None
    named: bool = True
    continuous: bool = field(default=False, compare=False)

    def label(self, name: str) -> str:
        """The name with its unit, for an axis or a table heading."""
        return f"{name} [{self.units[name]}]" if self.units.get(name) else name


def name_key(name: str) -> str:
    """The form in which channel names are compared: letter case and stray spaces do not count."""
    return " ".join(name.split()).casefold()


def find_channels(wanted: Sequence[str], present: Sequence[str], kind: str) -> list[int]:
    """The position in `present` of each wanted name. An exact match wins over a loose one."""
    positions = []
    for name in wanted:
        exact = [i for i, other in enumerate(present) if other == name]
        matches = exact or [i for i, o in enumerate(present) if name_key(o) == name_key(name)]
        if len(matches) != 1:
            problem = "more than one" if matches else "no"
            found = listing(present, near=name)
            raise InputError(f"there is {problem} {kind} named {name!r}; found {found}")
        positions += matches
    return positions


def listed_names(names: Sequence[str] | None, default: Sequence[str]) -> Sequence[str]:
    return default if names is None else [names] if isinstance(names, str) else names


def checked_names(names: Sequence[str] | None, count: int, stem: str, kind: str) -> tuple[str, ...]:
    made_up = [stem] if count == 1 else [f"{stem}{i + 1}" for i in range(count)]
    chosen = tuple(map(str, listed_names(names, made_up)))
    if len(chosen) != count:
        raise InputError(f"{len(chosen)} names were given for {count} {kind}")
    return chosen
