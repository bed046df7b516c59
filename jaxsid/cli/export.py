"""`jaxsid export`."""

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
    load_model,
    operating_point,
    reads_files,
)
from jaxsid.cli.overwriting import C_CODE, CASADI, FMU, Force, check_output
from jaxsid.core.errors import InputError


class Target(StrEnum):
    C = "c"
    CASADI = "casadi"
    FMU = "fmu"


_KINDS = {Target.C: C_CODE, Target.CASADI: CASADI, Target.FMU: FMU}


class Precision(StrEnum):
    SINGLE = "float32"
    DOUBLE = "float64"


@reads_files
def export(
    model: ModelFile,
    files: Annotated[
        list[Path] | None,
        Argument(metavar="[FILE]...", help="An FMU's history, or records to try float32 on."),
    ] = None,
    *,
    to: Annotated[Target, Option(help="Dependency-free C, CasADi functions, or an FMU.")],
    out: Annotated[
        Path | None, Option(metavar="PATH", help="Where to write. Default: beside the model.")
    ] = None,
    precision: Annotated[Precision, Option(help="That of C.")] = Precision.DOUBLE,
    tolerance: Annotated[
        float, Option(metavar="SHARE", help="The most error in float32, in standard deviations.")
    ] = 1e-3,
    at: At = None,
    force: Force = False,
    member: Member = None,
    reading: Reading,
) -> None:
    """Write a model in a form that runs without jaxsid."""
    single, fmu = precision is Precision.SINGLE, to is Target.FMU
    if single and to is not Target.C:
        raise InputError("--precision goes with --to c")
    if at is not None and not fmu:
        raise InputError("--at goes with --to fmu")
    if files and not (single or fmu):
        raise InputError("records go with --to fmu or --precision float32")
    saved, rounding, sources = load_model(model, member), None, [model, *(files or ())]
    out = out or model.with_suffix(f".{to.value}")
    written, kind = [out], _KINDS[to]
    check_output(out, kind, sources, force)
    if to is Target.C:
        written.append(out.with_suffix(".h"))
        check_output(written[-1], kind, sources, force)
    data = reading.read(files, like=saved) if files else None
    if fmu:
        jaxsid.export_fmu(saved, out, **operating_point(saved, at), history=data)
    elif to is Target.C:
        options = {"precision": precision.value, "data": data, "tolerance": tolerance}
        rounding = jaxsid.export_c(saved, out, **options)
    else:
        jaxsid.export_casadi(saved, out)
    terminal.note(f"Wrote {' and its header '.join(map(str, written))}.")
    if rounding:
        terminal.note(str(rounding))
