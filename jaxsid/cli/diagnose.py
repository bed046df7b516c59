"""`jaxsid diagnose`."""

import jaxsid
from jaxsid.cli import terminal
from jaxsid.cli.options import Files, Rails, Reading, Repair, reads_files


@reads_files
def diagnose(files: Files, *, repair: Repair = True, rails: Rails = True, reading: Reading) -> None:
    """Say what the records show before any model is fitted: bad samples, delays, feedback."""
    terminal.result(repr(jaxsid.diagnose(reading.read(files), repair=repair, rails=rails)))
