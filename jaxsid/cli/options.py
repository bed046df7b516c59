"""The arguments that commands share, and what they stand for."""

import csv
import dataclasses
import functools
import inspect
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import jaxsid
from jaxsid.core.errors import InputError

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A saved model or Pareto set.")]
Files = Annotated[list[Path], Argument(metavar="FILE", help="Records, one per file.")]
Member = Annotated[
    int | None, Option(metavar="N", help="Use this member of a saved set in place of its best.")
]
HorizonText = Annotated[
    str, Option(metavar="free|K", help="Free run, or K steps ahead of the measurements.")
]
Warmup = Annotated[
    int | None,
    Option(metavar="N", min=0, help="Rows that set the state. Default: the model's own."),
]
Repair = Annotated[bool, Option(help="Leave out spikes, error codes and a failed sensor's rows.")]
Rails = Annotated[bool, Option(help="Look for hard limits of the outputs.")]
At = Annotated[
    str | None, Option(metavar="NAME=VALUE,...", help="The operating point. Default: mid-range.")
]


def _reader(metavar: str | None, description: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=description, rich_help_panel="Reading files")


@dataclasses.dataclass(frozen=True)
class Reading:
    """The options of `jaxsid.read`."""

    inputs: Annotated[
        str | None, _reader("A,B", "Input columns, by name or position from 1; '' for none.")
    ] = None
    outputs: Annotated[str | None, _reader("C,D", "Output columns.")] = None
    sample_time: Annotated[float | None, _reader("S", "For files without a time column.")] = None
    time: Annotated[str | None, _reader("COLUMN", "The time column, or 'none' to ignore it.")] = (
        None
    )
    resample: Annotated[float | None, _reader("S", "Resample to this sample time.")] = None
    decimate: Annotated[int | None, _reader("N", "Filter, then keep every Nth sample.")] = None
    header: Annotated[int | None, _reader("ROW", "The row of names, from 1; 0 for none.")] = None
    sheet: Annotated[str | None, _reader("NAME", "The sheet of a workbook.")] = None
    decimal: Annotated[str | None, _reader("MARK", "The decimal mark, '.' or ','.")] = None
    dayfirst: Annotated[
        bool | None, _reader(None, "How to read 01/02/2024.", "--dayfirst/--monthfirst")
    ] = None
    encoding: Annotated[str | None, _reader("NAME", "That of text that is not UTF-8.")] = None
    tag: Annotated[str | None, _reader("COLUMN", "A long table's column of tag names.")] = None
    value: Annotated[str | None, _reader("COLUMN", "A long table's column of values.")] = None
    quality: Annotated[bool, _reader(None, "Whether samples of bad quality are missing.")] = True

    def read(self, files: Any, **others: Any) -> Any:
        options = dict(vars(self))
        for name in ("inputs", "outputs"):
            if (items := comma_list(options[name])) is not None:
                options[name] = list(map(_column, items))
        for name in ("time", "tag", "value"):
            options[name] = options[name] and _column(options[name])
        return jaxsid.read(files, **options, **others)


def _column(text: str) -> str | int:
    """`name=1` and `position=1` settle a number that could be either."""
    from jaxsid.readers.roles import NameOrPosition

    if found := re.fullmatch(r"(name|position)=([0-9]{1,9})", text):
        return found[2] if found[1] == "name" else int(found[2])
    return NameOrPosition(text) if re.fullmatch("[0-9]{1,9}", text) else text


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Offer each field of `Reading` as an option, and hand them to `command` as `reading`."""
    signature, fields = inspect.signature(command), inspect.signature(Reading).parameters
    parameters = [own for own in signature.parameters.values() if own.name != "reading"]
    parameters += [field.replace(kind=field.KEYWORD_ONLY) for field in fields.values()]

    @functools.wraps(command)
    def with_reading(**options: Any) -> None:
        reading = Reading(**{name: options.pop(name) for name in fields})
        command(reading=reading, **options)

    vars(with_reading)["__signature__"] = signature.replace(parameters=parameters)
    with_reading.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_reading


def comma_list(text: str | None) -> list[str] | None:
    """The items between commas. Double quotes keep a comma inside an item."""
    if text is None:
        return None
    rows = csv.reader(io.StringIO(text, newline=""), skipinitialspace=True)
    return [item.strip() for row in rows for item in row if item.strip()]


def assignments(text: str, option: str) -> dict[str, str]:
    """The `NAME=VALUE` items between commas."""
    items = [item.rpartition("=") for item in comma_list(text) or []]
    named = {name.strip(): value.strip() for name, _, value in items}
    if not items or len(named) < len(items) or not all([*named, *named.values()]):
        raise InputError(f"{option} takes items such as a=b, each name once, not {text!r}")
    return named


def operating_point(saved: object, at: str | None) -> dict[str, dict[str, str]]:
    """The `u` and `y` that `--at` stands for."""
    from jaxsid.model.ensemble import as_model
    from jaxsid.records.channels import find_channels

    model, given = as_model(saved), {} if at is None else assignments(at, "--at")
    names, point = model.inputs + model.outputs, {"u": {}, "y": {}}
    places = find_channels(list(given), names, "channel")
    for index, value in zip(places, given.values(), strict=True):
        point["u" if index < len(model.inputs) else "y"][names[index]] = value
    return {side: values for side, values in point.items() if values}


def parse_horizon(text: str) -> Any:
    if text != "free" and not (text.isdecimal() and int(text) > 0):
        raise InputError(f"--horizon is 'free' or a whole number from 1 up, not {text!r}")
    return text if text == "free" else int(text)


def load_model(path: Path, member: int | None) -> Any:
    """What the file holds, or one member of the set that it holds."""
    saved = jaxsid.load(path)
    if member is None:
        return saved
    if not isinstance(saved, jaxsid.ParetoSet):
        raise InputError(f"--member needs a Pareto set, but {path} holds one model")
    if not 0 <= member < len(saved):
        raise InputError(f"there is no member {member}; {path} has members 0 to {len(saved) - 1}")
    return saved[member]
