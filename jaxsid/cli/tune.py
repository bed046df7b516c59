"""`jaxsid tune`: PI and PID settings from a saved model."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import jaxsid
from jaxsid.cli import terminal
from jaxsid.cli.options import Member, ModelFile, Reading, comma_list, load_model, reads_files
from jaxsid.core.errors import InputError

At = Annotated[
    str | None, Option(metavar="NAME=VALUE,...", help="The operating point. Default: mid-range.")
]


class Controller(StrEnum):
    PI = "pi"
    PID = "pid"


@reads_files
def tune(
    model: ModelFile,
    files: Annotated[
        list[Path] | None,
        Argument(metavar="[FILE]...", help="The model's records, if it has no covariance."),
    ] = None,
    *,
    controller: Annotated[Controller, Option(help="Without or with a derivative.")] = Controller.PI,
    sensitivity: Annotated[
        float, Option(metavar="MS", help="The highest peak sensitivity: 1.2 gentle, 2 fast.")
    ] = 1.4,
    at: At = None,
    pair: Annotated[
        str | None,
        Option(metavar="OUTPUT=INPUT,...", help="The loops. Default: by relative gains."),
    ] = None,
    member: Member = None,
    reading: Reading,
) -> None:
    """Print PI or PID settings, with their margins and closed-loop responses."""
    pairing = None if pair is None else assignments(pair, "--pair")
    saved = load_model(model, member)
    tuning = jaxsid.tune_pid(
        saved,
        **operating_point(saved, at),
        controller=controller.value,
        sensitivity=sensitivity,
        pairing=pairing,
        data=reading.read(files, like=saved) if files else None,
    )
    terminal.result(*tuning.tables)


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
    for index, value in zip(
        find_channels(list(given), names, "channel"), given.values(), strict=True
    ):
        point["u" if index < len(model.inputs) else "y"][names[index]] = value
    return {side: values for side, values in point.items() if values}
