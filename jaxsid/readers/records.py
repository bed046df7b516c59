"""The chosen columns as `Data`: checked for rows of totals, and split at the gaps in time."""

from dataclasses import replace

import numpy as np

from jaxsid.core.errors import InputError
from jaxsid.readers import timing
from jaxsid.readers.table import Column, Table, numbers, refuse, warn
from jaxsid.records import resampling
from jaxsid.records.data import SAMPLE_TIME_TOLERANCE, Data

_TOTAL = r"(?i)\s*(grand |sub)?(totals?|sum|summe|gesamt|mean|average|avg)\b"


def to_data(
    table: Table,
    us: list[Column],
    ys: list[Column],
    clock: timing.Clock | None,
    sample_time: float | None,
    resample: float | None,
    outputs_optional: bool,
) -> Data:
    signals = us + ys
    _check_columns(signals + ([clock.column] if clock else []))
    _check_labels(table)
    samples = np.column_stack([numbers(column, table) for column in signals])
    for column, missing in zip(signals, np.isnan(samples.T), strict=True):
        if missing.all() and (column in us or not outputs_optional):
            raise InputError(f"column {column.name!r} holds no samples")
    _check_sums(samples, signals[0])

    step = timing.stated_sample_time(table)
    breaks, timed = np.array([], int), clock is not None and not clock.is_counter
    if clock:
        clock, samples = _without_untimed_rows(clock, samples)
        measured, breaks = timing.sampling(clock, resample if timed else None)
        step = measured if timed else step
    elif table.skipped_rows:
        warn(
            f"{len(table.skipped_rows)} blank row(s) skipped, from row {table.skipped_rows[0]}; "
            "if they stand for lost samples or a new experiment, write NaN in their cells"
        )
    if timed and step and sample_time and abs(step / sample_time - 1) > SAMPLE_TIME_TOLERANCE:
        raise InputError(
            f"the time steps by {step:g}, not by --sample-time {sample_time:g}; "
            "leave that out, change the rate with --resample, or give --time none"
        )

    parts = np.split(samples, breaks)
    u, y = [part[:, : len(us)] for part in parts], [part[:, len(us) :] for part in parts]
    data = Data(
        u=u if len(breaks) else u[0],
        y=y if len(breaks) else y[0],
        sample_time=step if sample_time is None else sample_time,
        inputs=[column.name for column in us],
        outputs=[column.name for column in ys],
        units={column.name: column.unit for column in signals if column.unit},
    )
    if clock and len(breaks):
        row = clock.column.values.index[breaks[0]]
        warn(f"gaps in {clock.column.name!r}, from row {row}, make {len(parts)} records")
    if resample is None:
        return data
    if clock and timed:
        return resampling.resample_from(data, np.split(clock.times, breaks), resample)
    return resampling.resample(data, resample)


def _check_columns(columns: list[Column]) -> None:
    for column in columns:
        if len(column.values) != len(columns[0].values):
            raise InputError(
                f"{columns[0].name!r} has {len(columns[0].values)} samples "
                f"and {column.name!r} has {len(column.values)}"
            )
    names = [column.name for column in columns]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"the name {twice[0]!r} is taken twice; each channel needs its own")


def _check_labels(table: Table) -> None:
    """A totals row may carry its label in a column that is not read."""
    for column in table.columns:
        if column.values.dtype.kind == "O":
            last = column.values.iloc[-50:].astype(str)
            # A word that recurs is a logger's mode, not a label.
            labels = last.str.match(_TOTAL, na=False) & ~last.duplicated(keep=False)
            refuse(column, labels.iloc[1:].iloc[-5:], "marks a totals row; remove it")


def _check_sums(samples: np.ndarray, column: Column) -> None:
    """A totals row with no label shows in its numbers."""
    above, last = samples[:-1], samples[-1]
    if len(above) < 5 or np.isnan(last).all():
        return
    sums = np.array([np.nansum(channel) for channel in above.T])
    if (np.isclose(last, sums, rtol=1e-5, atol=0) | np.isnan(last)).all() and (
        np.abs(last) > 2 * np.abs(np.nan_to_num(above)).max(axis=0)
    ).any():
        raise InputError(
            f"row {column.values.index[-1]} holds the totals of the columns; remove it"
        )


def _without_untimed_rows(
    clock: timing.Clock, samples: np.ndarray
) -> tuple[timing.Clock, np.ndarray]:
    """Empty rows go, since the time tells whether a sample was lost there."""
    untimed, column = np.isnan(clock.times), clock.column
    if not untimed.any():
        return clock, samples
    if len(rows := column.values.index[untimed & ~np.isnan(samples).all(axis=1)]):
        raise InputError(
            f"row {rows[0]}, column {column.name!r} is empty; fill it in or remove the row, "
            "or ignore the time column with --time none"
        )
    column = replace(column, values=column.values.loc[~untimed])
    return clock._replace(column=column, times=clock.times[~untimed]), samples[~untimed]
