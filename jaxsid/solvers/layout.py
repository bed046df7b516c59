"""Records laid end to end, and a plan for running through them in fixed-size blocks.

The plan is data, so one compiled program serves any records, chunk length and warm-up.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsid.core.errors import InputError
from jaxsid.core.precision import array_module, bucket, pad_axis, traced
from jaxsid.model.prediction import stretches
from jaxsid.model.single import Model
from jaxsid.records.data import Data

BLOCK_ROWS = 64
# Beyond this many rows, memory counts for more than sharing a program does.
_HUGE = 2**20


class Signals(NamedTuple):
    """Scaled samples. A missing output holds a stand-in, or has weight 0 and the last value."""

    u: Float[Any, "rows inputs"]
    y: Float[Any, "rows outputs"]
    present: Bool[Any, "rows outputs"]
    weight: Float[Any, "rows outputs"]


class Plan(NamedTuple):
    """One lane of blocks, run in order. Only the first `count` are real.

    A block starts at `row`. Its rows before `scored_from` set the state, and those from `end` on
    are padding. A block that `opens` a chunk starts from that chunk's initial state; a chunk
    `follows` if it goes on where the lane's previous one ended.
    """

    row: Int[Any, " blocks"]
    scored_from: Int[Any, " blocks"]
    end: Int[Any, " blocks"]
    chunk: Int[Any, " blocks"]
    opens: Bool[Any, " blocks"]
    follows: Bool[Any, " blocks"]
    count: Int[Any, ""]


class Layout(NamedTuple):
    """`plans` and `starts` have a leading axis of lanes, which are independent."""

    signals: Signals
    plans: Plan
    starts: Float[np.ndarray, "lanes chunks state"]
    totals: Float[np.ndarray, " outputs"]


def lay_out(
    model: Model,
    data: Data,
    warmup: int,
    chunk: int | None,
    lanes: int,
    weights: Float[np.ndarray, " rows"] | None,
    capacity: int = 0,
    stand_ins: tuple[Data, float] | None = None,
) -> Layout:
    """Cut the records into chunks of about `chunk` rows (None: whole), spread over lanes.

    `stand_ins` are the records with missing outputs filled in, and the weight of those in all.
    Layouts of the same `capacity` in rows share their shapes, unless it is huge. Traced ones
    have no program to share, and are as small as can be.
    """
    xp, is_traced = array_module(data, model.scaling, weights), traced(data, model, weights)
    u, y = (xp.concatenate(parts) for parts in zip(*data.records, strict=True))
    u, y = model.scaling.scale_u(u), model.scaling.scale_y(y)
    present = ~xp.isnan(y)
    weight = present.astype(float)
    if stand_ins:
        y = model.scaling.scale_y(np.vstack([record.y for record in stand_ins[0].records]))
        weight += stand_ins[1] * present.mean(axis=0) * (~present & ~np.isnan(y))
        y = np.nan_to_num(y)
    elif xp is not np or not present.all():
        seen = xp.where(present, xp.arange(len(y))[:, None], present.argmax(axis=0)[None, :])
        y = xp.nan_to_num(xp.take_along_axis(y, xp.maximum.accumulate(seen, axis=0), axis=0))
    weight = weight if weights is None else weight * weights[:, None]
    chunks = _chunks(model, data, warmup, chunk)
    totals = sum(xp.einsum("ij->j", weight[begin:end]) for _, begin, end, _ in chunks)
    if array_module(totals) is np and not np.all(totals):
        raise InputError(f"too few rows: an output has none to fit after a warm-up of {warmup}")

    groups = np.array_split(chunks, min(lanes, len(chunks)))
    lengths = [-(-(group[:, 2] - group[:, 0]) // BLOCK_ROWS) for group in groups]
    rows, slots = len(y) + BLOCK_ROWS, len(groups[0])
    blocks = max(int(each.sum()) for each in lengths)
    if not is_traced:
        rows = _capacity(max(rows, capacity + BLOCK_ROWS if capacity <= _HUGE else 0))
        blocks = bucket(blocks, 2 * rows // BLOCK_ROWS // (len(groups) if lanes > 2 else 1) + 1)
        slots = bucket(slots, 1 if lanes > 2 else 16 if rows <= 2**13 else 128, 4)
    plans = [_plan(group, each, blocks) for group, each in zip(groups, lengths, strict=True)]
    back = np.arange(1, model.y_reach + 1)
    windows = [
        y[group[:, :1] - back].reshape(len(group), back.size * y.shape[1]) for group in groups
    ]
    size = windows[0].shape[1] + model.cell.hidden_size
    # Chunks go round missing inputs. Traced ones cannot, so there a gap must spoil the loss.
    u = np.nan_to_num(u, False) if xp is np else u
    return Layout(
        Signals(*(pad_axis(part, rows) for part in (u, y, present, weight))),
        Plan(*map(np.stack, zip(*plans, strict=True))),
        xp.stack([pad_axis(pad_axis(window, slots), size, axis=1) for window in windows]),
        xp.asarray(totals),
    )


def _capacity(rows: int) -> int:
    """Few sizes for ordinary records, and little waste for huge ones."""
    if rows > 2 * _HUGE:
        return -(-rows // _HUGE) * _HUGE
    return bucket(rows, 2**13, 16) if rows <= 2**17 else bucket(rows, 2**18)


def _chunks(
    model: Model, data: Data, warmup: int, chunk: int | None
) -> Int[np.ndarray, "chunks 4"]:
    """For each chunk: its first row, its first scored row, its end, and whether it follows on."""
    lead = warmup - model.reach if model.cell.hidden_size else 0
    found, offset = [], 0
    for record in data.records:
        for first, begin, end in stretches(record, warmup, model.reach):
            pieces = max(round((end - begin) / chunk), 1) if chunk else 1
            step = -(-(end - begin) // (pieces * BLOCK_ROWS)) * BLOCK_ROWS
            for cut in range(begin, end, step):
                row = first + model.reach if cut == begin else max(cut - lead, first + model.reach)
                stop = min(cut + step, end)
                found.append((offset + row, offset + cut, offset + stop, cut > begin and not lead))
        offset += len(record.y)
    return np.array(found, np.int32).reshape(-1, 4)


def _plan(chunks: Int[np.ndarray, "chunks 4"], lengths: np.ndarray, blocks: int) -> Plan:
    chunk = np.repeat(np.arange(len(chunks), dtype=np.int32), lengths)
    position = np.arange(len(chunk)) - (np.cumsum(lengths) - lengths)[chunk]
    first, scored_from, end, follows = chunks[chunk].T
    row = (first + position * BLOCK_ROWS).astype(np.int32)
    columns = row, scored_from, end, chunk, position == 0, (follows > 0) & (chunk > 0)
    return Plan._make([*(pad_axis(column, blocks) for column in columns), np.int32(len(chunk))])
