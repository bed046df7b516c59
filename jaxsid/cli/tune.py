"""`jaxsid tune`: PI and PID settings from a saved model."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import jaxsid
from jaxsid.cli import terminal
from jaxsid.cli.options import (
    At,
    Member,
    ModelFile,
    Reading,
    assignments,
    load_model,
    operating_point,
    reads_files,
)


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
