"""What the columns of records mean, and how they are found by name."""

from collections.abc import Iterable, Mapping, Sequence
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

    def matched_to(self, other: "Channels") -> tuple[Sequence[str], Sequence[str]]:
        """Our inputs and outputs that stand for the other's: by name if both have names."""
        ours, wanted = self.inputs + self.outputs, other.inputs + other.outputs
        if (self.named and other.named) or set(map(name_key, wanted)) <= set(map(name_key, ours)):
            us = find_channels(other.inputs, self.inputs, "input")
            ys = find_channels(other.outputs, self.outputs, "output")
            inputs, outputs = [self.inputs[i] for i in us], [self.outputs[i] for i in ys]
            for name, theirs in zip(inputs + outputs, wanted, strict=True):
                unit, expected = self.units.get(name), other.units.get(theirs)
                if unit and expected and unit != expected:
                    raise InputError(f"{name!r} is in {unit}, but {expected} is expected")
            return inputs, outputs
        have, need = ((len(each.inputs), len(each.outputs)) for each in (self, other))
        if have != need:
            raise InputError(
                f"the data have {have[0]} inputs and {have[1]} outputs, "
                f"but {need[0]} and {need[1]} are expected"
            )
        return self.inputs, self.outputs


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
    if names is None or isinstance(names, str):
        return default if names is None else [names]
    if not isinstance(names, Iterable):
        raise InputError(f"channels go by a name or a list of names, not {names!r}")
    return list(map(str, names))


def check_distinct(names: Sequence[str]) -> None:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two channels are both named {repeated[0]!r}")


def checked_names(names: Sequence[str] | None, count: int, stem: str, kind: str) -> tuple[str, ...]:
    made_up = [stem] if count == 1 else [f"{stem}{i + 1}" for i in range(count)]
    chosen = tuple(listed_names(names, made_up))
    if len(chosen) != count:
        raise InputError(f"{len(chosen)} names were given for {count} {kind}")
    return chosen
