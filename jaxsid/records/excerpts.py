"""Bounded samples of long records."""

import numpy as np

from jaxsid.records.data import Data, Record


def at_most(data: Data, rows: int, pieces: int | None = None) -> Data:
    """About `rows` rows at most, as that many unbroken `pieces` from all over the data.

    By default they are few and long, but enough to visit several records.
    """
    if len(data) <= 1.25 * rows:
        return data
    length = rows // (pieces or min(max(len(data.records), 2), 4))
    lengths = np.array([len(record.y) for record in data.records])
    counts = -(-np.maximum(lengths - length // 2, 1) // length)
    ends, total = np.cumsum(counts), int(counts.sum())
    count = min(total, round(rows * total / np.minimum(lengths, counts * length).sum()))
    places = ((np.arange(count) + 0.5) * total / count).astype(int)
    owners = np.searchsorted(ends, places, side="right")
    firsts = (places - (ends - counts)[owners]) * length
    return data.with_records(
        [
            Record(*(signal[first : first + length] for signal in data.records[owner]))
            for owner, first in zip(owners, firsts, strict=True)
        ]
    )
