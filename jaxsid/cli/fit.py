"""`jaxsid fit`."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

import jaxsid
from jaxsid.cli import terminal
from jaxsid.cli.conclusion import conclusion, next_step
from jaxsid.cli.options import (
    HorizonText,
    Rails,
    Reading,
    Repair,
    comma_list,
    parse_horizon,
    reads_files,
)
from jaxsid.cli.overwriting import MODEL, REPORT, Force, check_output
from jaxsid.cli.report import write_page
from jaxsid.cli.saved import describe
from jaxsid.core.atomic import check_writable
from jaxsid.core.errors import InputError
from jaxsid.core.families import FAMILIES, GROUPS

_FAMILIES = *FAMILIES, *GROUPS


class Effort(StrEnum):
    QUICK = "quick"
    NORMAL = "normal"
    THOROUGH = "thorough"


_RBF_EFFORT = {
    Effort.QUICK: {"generations": 10},
    Effort.NORMAL: {"refine": True},
    Effort.THOROUGH: {"generations": 500, "refine": True},
}


def _narrowing(metavar: str | None, description: str, **others: Any) -> Any:
    return Option(
        metavar=metavar, help=description, rich_help_panel="Narrowing the search", **others
    )


@reads_files
def fit(
    context: Context,
    files: Annotated[
        list[Path] | None, Argument(metavar="FILE", help="Records, one per file.")
    ] = None,
    *,
    example: Annotated[
        str | None, Option(metavar="NAME", help="Fit a simulated plant, such as dead-time.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="MODEL", help="Where to save the set.")] = None,
    report: Annotated[
        Path | None, Option(metavar="PAGE", help="Also write the report, as HTML.")
    ] = None,
    force: Force = False,
    effort: Annotated[Effort, Option(help="How much work the search does.")] = Effort.NORMAL,
    horizon: HorizonText = "free",
    warmup: Annotated[
        int | None, Option(metavar="N", min=0, help="The most history that a model may need.")
    ] = None,
    validation: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Choose on this record. Repeat for several.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", min=0, max=2**31 - 1, help="Fixes the result.")] = 0,
    checkpoint: Annotated[
        Path | None, Option(metavar="FILE", help="Keep progress here, and resume from it.")
    ] = None,
    family: Annotated[
        list[str] | None, _narrowing("F,G", f"Any of {', '.join(_FAMILIES)}. Default: all.")
    ] = None,
    na: Annotated[str | None, _narrowing("N", "Past outputs; one number, or one each.")] = None,
    nb: Annotated[str | None, _narrowing("N", "Past inputs; one number, or one each.")] = None,
    nk: Annotated[str | None, _narrowing("N", "Input delays, with --nb. Default: 1.")] = None,
    max_parameters: Annotated[int | None, _narrowing("N", "The largest model.", min=1)] = None,
    direct: Annotated[
        bool | None, _narrowing(None, "Whether u(t) may reach y(t). Unsafe under feedback.")
    ] = None,
    repair: Repair = True,
    rails: Rails = True,
    reading: Reading,
) -> None:
    """Search for models of the records, from the simplest to the most accurate."""
    families, steps = _families(family), parse_horizon(horizon)
    # The Pareto RBF search has no cap on parameters.
    rbf_alone = families == ["rbf"] and not max_parameters
    _check_outputs(out, report, checkpoint, [*(files or ()), *(validation or ())], force)
    data = _records(files, example, reading)
    _announce(data)
    settings = {
        "lags": _lags(data, na, nb, nk),
        "validation": reading.read(validation, like=data) if validation else None,
        "horizon": steps,
        "warmup": warmup,
        "key": seed,
        "repair": repair,
    }
    with terminal.progress_display() as progress:
        if rbf_alone:
            front = jaxsid.fit_pareto_rbf(
                data,
                direct=bool(direct),
                checkpoint=checkpoint,
                progress=progress,
                **_RBF_EFFORT[effort],
                **settings,
            )
        else:
            front = jaxsid.identify(
                data,
                effort=effort.value,
                families=families,
                max_parameters=max_parameters,
                direct=direct,
                rails=rails,
                checkpoint=checkpoint,
                progress=progress,
                **settings,
            )
    if out:
        jaxsid.save(front, out)
    describe(front, brief=True)
    terminal.result("\n" + conclusion(front, data, repair))
    terminal.note(f"Saved to {out}." if out else "Nothing was saved; --out MODEL keeps the set.")
    if report:
        write_page(front, settings["validation"] or data, report, repair=repair, direct=direct)
    terminal.result(next_step(front, context.obj, out, bool(files)))


def _families(given: list[str] | None) -> list[str] | None:
    names = [name.lower() for text in given or () for name in comma_list(text) or [text]]
    if unknown := [name for name in names if name not in _FAMILIES]:
        raise InputError(f"there is no family {unknown[0]!r}; there are {', '.join(_FAMILIES)}")
    return list(dict.fromkeys(names)) or None


def _check_outputs(
    out: Path | None, report: Path | None, checkpoint: Path | None, inputs: list[Path], force: bool
) -> None:
    paths = [os.path.realpath(path) for path in (out, report, checkpoint) if path]
    if len(set(paths)) < len(paths):
        raise InputError("--out, --report and --checkpoint must be different files")
    if checkpoint:
        check_writable(checkpoint, inputs)  # the search refuses one that is not its own
    if out:
        check_output(out, MODEL, inputs, force)
    if report:
        check_output(report, REPORT, inputs, force)


def _records(files: list[Path] | None, example: str | None, reading: Reading) -> Any:
    if example is None and not files:
        raise InputError("give a file of measurements, or try --example dead-time")
    if example is None:
        return reading.read(files)
    if files or reading != Reading():
        raise InputError("--example takes the place of files and of the options for reading them")
    return jaxsid.systems.example(example)


def _announce(data: Any) -> None:
    for kind, names in (("Inputs", data.inputs), ("Outputs", data.outputs)):
        terminal.note(f"{kind}: {', '.join(map(data.channels.label, names)) or 'none'}")
    records = f"{len(data.records)} record{'s' * (len(data.records) > 1)}"
    unit = data.starts.unit if data.starts else ""
    timing = f", sample time {data.sample_time:g} {unit}".rstrip() if data.sample_time else ""
    terminal.note(f"{len(data)} samples in {records}{timing}; {data.missing} missing")


def _lags(data: Any, na: str | None, nb: str | None, nk: str | None) -> Any:
    if (na, nb, nk) == (None, None, None):
        return None
    if na is None or (nb is None and data.inputs):
        raise InputError("to set the lags, give both --na and --nb; 0 leaves a signal out")
    return jaxsid.Lags(_orders(na, "--na"), _orders(nb, "--nb"), _orders(nk, "--nk"))


def _orders(text: str | None, option: str) -> int | list[int] | None:
    if text is None:
        return None
    items = [item.strip() for item in text.split(",")]
    if not all(item.isdecimal() for item in items):
        raise InputError(f"{option} takes a whole number, or one per channel, not {text!r}")
    return int(items[0]) if len(items) == 1 else [int(item) for item in items]
