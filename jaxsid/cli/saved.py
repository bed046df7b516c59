"""The commands that print a saved model and its errors: `show` and `score`."""

import contextlib
import json
import math
from typing import Annotated, Any

from typer import Option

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
from jaxsid.core.errors import InputError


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
