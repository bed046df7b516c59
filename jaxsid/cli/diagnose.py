"""`jaxsid diagnose`."""

from typing import Annotated

from typer import Option

import jaxsid
from jaxsid.cli import terminal
from jaxsid.cli.options import Files, Reading, reads_files

Repair = Annotated[bool, Option(help="Leave out spikes, error codes and a failed sensor's rows.")]
Rails = Annotated[bool, Option(help="Look for hard limits of the outputs.")]


@reads_files
def diagnose(files: Files, *, repair: Repair = True, rails: Rails = True, reading: Reading) -> None:
    """Say what the records show before any model is fitted: bad samples, delays, feedback."""
    terminal.result(repr(jaxsid.diagnose(reading.read(files), repair=repair, rails=rails)))
