"""`jaxsid report`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import jaxsid
from jaxsid.cli import terminal
from jaxsid.cli.options import (
    Files,
    Member,
    ModelFile,
    Reading,
    Repair,
    Warmup,
    load_model,
    parse_horizon,
    reads_files,
)
from jaxsid.cli.overwriting import REPORT, Force, check_output


@reads_files
def report(
    model: ModelFile,
    files: Files,
    *,
    out: Annotated[Path, Option(metavar="HTML", help="Where to write the page.")],
    force: Force = False,
    horizon: Annotated[
        str | None, Option(metavar="free|K", help="Default: the one that the set was chosen at.")
    ] = None,
    warmup: Warmup = None,
    member: Member = None,
    repair: Repair = True,
    direct: Annotated[
        bool | None, Option(help="Whether u(t) may reach y(t), as without feedback.")
    ] = None,
    reading: Reading,
) -> None:
    """Write one self-contained page that judges a model on records."""
    steps = None if horizon is None else parse_horizon(horizon)
    check_output(out, REPORT, [model, *files], force)
    saved = load_model(model, member)
    data = reading.read(files, like=saved)
    write_page(saved, data, out, horizon=steps, warmup=warmup, repair=repair, direct=direct)


def write_page(model: Any, data: Any, path: Path, **options: Any) -> None:
    verdict = jaxsid.write_report(model, data, path, **options)
    terminal.note(f"Wrote {path}. {verdict.headline}")
    for check in verdict.checks:
        if check.grade in ("poor", "fair"):
            terminal.note(f"  {check.topic} ({check.grade}): {check.text}")
