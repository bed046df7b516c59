"""`jaxsid predict`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import jaxsid
from jaxsid.cli import terminal
from jaxsid.cli.options import (
    HorizonText,
    Member,
    ModelFile,
    Reading,
    Warmup,
    load_model,
    parse_horizon,
    reads_files,
)
from jaxsid.cli.overwriting import Force, check_output, predictions
from jaxsid.core.errors import InputError


@reads_files
def predict(
    model: ModelFile,
    file: Annotated[Path, Argument(metavar="FILE", help="A record, or planned inputs.")],
    *,
    out: Annotated[Path, Option(metavar="CSV", help="Where to write a column per output.")],
    force: Force = False,
    horizon: HorizonText = "free",
    warmup: Warmup = None,
    interval: Annotated[
        float | None,
        Option(metavar="P", help="Add NAME_lower and NAME_upper at this level, such as 0.9."),
    ] = None,
    history: Annotated[
        str | None,
        Option(metavar="FILE|zeros", help="Start where this record ends, or from all zeros."),
    ] = None,
    member: Member = None,
    reading: Reading,
) -> None:
    """Write a model's predictions, one row per sample of FILE."""
    steps = parse_horizon(horizon)
    if history is not None and steps != "free":
        raise InputError("--history starts a free run, so it does not go with --horizon")
    saved = load_model(model, member)
    chosen = getattr(saved, "best", saved)
    bounded = [name + suffix for name in chosen.outputs for suffix in ("", "_lower", "_upper")]
    sources = [model, file, *([] if history in (None, "zeros") else [history])]
    check_output(out, predictions(set(bounded) - set(chosen.inputs)), sources, force)
    names = list(chosen.outputs) if interval is None else bounded
    if len(set(names)) < len(names):
        raise InputError(f"--interval would give two columns one name: {', '.join(names)}")
    if warmup is not None:
        chosen.check_history(warmup)
        chosen = chosen.with_info(warmup=warmup)
    data = reading.read(file, like=chosen, outputs_optional=True)
    if history is None:
        signals = _from_first_rows(chosen, data, steps, interval)
    else:
        past = history if history == "zeros" else reading.read(history, like=chosen)
        signals = _from_history(chosen, data, past, interval)
    columns = [signal[:, index] for index in range(len(chosen.outputs)) for signal in signals]
    jaxsid.write_csv(out, dict(zip(names, columns, strict=True)))
    terminal.note(f"Wrote {len(data)} rows to {out}, oldest first.")


def _from_first_rows(model: Any, data: Any, horizon: Any, level: float | None) -> list[Any]:
    """Tables of the predictions and, at a `level`, of their bounds."""
    import numpy as np

    from jaxsid.model.rollout import horizon_name

    warmup = _measured_warmup(model, data)
    if level is None:
        signals = [jaxsid.predict(model, data, horizon, warmup)]
    else:
        signals = jaxsid.predict_interval(model, data, level, horizon, warmup)
    terminal.note(
        f"Mode: {horizon_name(horizon)}. The first {warmup} rows repeat the measurements."
    )
    joined = [np.concatenate(s) if isinstance(s, list) else s for s in signals]
    return [signal.reshape(len(data), -1) for signal in joined]


def _from_history(model: Any, data: Any, past: Any, level: float | None) -> list[Any]:
    if len(data.records) > 1:
        raise InputError(f"--history starts one record, but gaps in time make {len(data.records)}")
    u = data.records[0].u
    if past != "zeros":
        past = past.with_records(past.records[-1:])
    if level is None:
        return [jaxsid.simulate(model, u, past)]
    return list(jaxsid.simulate_interval(model, u, past, level))


def _measured_warmup(model: Any, data: Any) -> int:
    """The model's warm-up, or less if the measurements give way to planned inputs before then."""
    import numpy as np

    from jaxsid.model.prediction import feeds_back

    if not feeds_back(model):
        return model.warmup
    warmup, needed = model.warmup, max(model.history, 1)
    for record in data.records:
        rows = np.arange(1, len(record.y) + 1)[:, None]
        measured = int(np.where(np.isnan(record.y), 0, rows).max(axis=0).min())
        # Among several records, one that was never measured is left empty.
        if measured < len(record.y) and (measured or len(data.records) == 1):
            if measured < needed:
                raise InputError(
                    f"the model needs a start: measured outputs in the first {needed} rows (there "
                    f"are {measured}), or --history FILE, or --history zeros"
                )
            warmup = min(warmup, measured)
    return warmup
