"""The commands that judge or convert a saved model: `score`, `show` and `export`."""

import contextlib
import json
import math
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import jaxsid
from jaxsid.cli import terminal
from jaxsid.cli.options import (
    Files,
    HorizonText,
    Member,
    ModelFile,
    Reading,
    Warmup,
    load_model,
    parse_horizon,
    reads_files,
)
from jaxsid.cli.overwriting import C_CODE, CASADI, FMU, Force, check_output
from jaxsid.cli.tune import At, operating_point
from jaxsid.core.errors import InputError


class Target(StrEnum):
    C = "c"
    CASADI = "casadi"
    FMU = "fmu"


class Precision(StrEnum):
    SINGLE = "float32"
    DOUBLE = "float64"


@reads_files
def score(
    model: ModelFile,
    files: Files,
    *,
    horizon: HorizonText = "free",
    warmup: Warmup = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of a table.")] = False,
    member: Member = None,
    reading: Reading,
) -> None:
    """Print a model's errors on records, per output."""
    steps, saved = parse_horizon(horizon), load_model(model, member)
    scores = jaxsid.score(saved, reading.read(files, like=saved), steps, warmup)
    terminal.result(_as_json(scores) if as_json else scores.table())


def show(model: ModelFile, member: Member = None) -> None:
    """Print a saved set, and its best model with the equation if it has one."""
    describe(load_model(model, member))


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
    out, sources = out or model.with_suffix(f".{to.value}"), [model, *(files or ())]
    written = [out, out.with_suffix(".h")] if to is Target.C else [out]
    for path in written:
        check_output(path, {"c": C_CODE, "casadi": CASADI, "fmu": FMU}[to], sources, force)
    saved, rounding = load_model(model, member), None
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


def describe(saved: Any, brief: bool = False) -> None:
    """Print a set's table, then the model or the set's best."""
    model = getattr(saved, "best", saved)
    parts = [model.summary()]
    if model is not saved:
        # The set's table already ends with the notes that its members share.
        own = tuple(note for note in model.info.notes if note not in saved.notes)
        table = saved.abridged() if brief else saved.table()
        parts = [table, model.with_info(notes=own).summary()]
    # Networks have no equation, and only a selected polynomial has a table of terms.
    with contextlib.suppress(InputError):
        parts.append(jaxsid.equation(model))
        parts.append(jaxsid.error_reduction(model))
    terminal.result(*parts)


def _as_json(scores: Any) -> str:
    """JSON has no infinity, so the errors of a diverged run are null."""
    keys = ("rmse", "mse", "relative_mse", "fit", "samples")
    outputs = {
        name: {key: v if math.isfinite(v) else None for key, v in zip(keys, values, strict=True)}
        for name, *values in scores.rows()
    }
    diverged = scores.diverged and scores.diverged._asdict()
    fields = {"horizon": scores.horizon, "warmup": scores.warmup, "diverged": diverged}
    return json.dumps(fields | {"outputs": outputs}, indent=2, allow_nan=False)
