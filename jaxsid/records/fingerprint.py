"""A few hashes by which a model knows the rows that it was fitted to, without holding them."""

import numpy as np
from jaxtyping import Float, UInt64

_WINDOW, _PROBES, _FEWEST_CHANGES = 24, 64, 8
_MULTIPLIERS = np.cumprod(np.full(_WINDOW, 0x9E3779B97F4A7C15, np.uint64))

Samples = Float[np.ndarray, " samples"]


def fingerprint(values: Samples) -> tuple[int, ...]:
    """Hashes of short windows from all over a signal that has no missing samples."""
    if len(values) < _WINDOW:
        return ()
    firsts = (np.arange(_PROBES) * ((len(values) - _WINDOW) / (_PROBES - 1))).astype(int)
    firsts[-1] = len(values) - _WINDOW
    windows = values.take(firsts[:, None] + np.arange(_WINDOW))
    # A sensor that stands still, or flickers by a digit, reads the same on another day.
    telling = (windows[:, 1:] != windows[:, :-1]).sum(axis=1) >= _FEWEST_CHANGES
    return joined(_hashes(_bits(windows))[telling].tolist())


def joined(*fingerprints: tuple[int, ...]) -> tuple[int, ...]:
    """The fingerprint of several signals together."""
    return tuple(sorted(set().union(*fingerprints))[: 2 * _PROBES])


def share_known(known: tuple[int, ...], values: Samples) -> float:
    """About what share of the signal is among those that have the fingerprint `known`."""
    if len(values) < _WINDOW:
        return 0.0
    hashes = _hashes(np.lib.stride_tricks.sliding_window_view(_bits(values), _WINDOW))
    found = np.flatnonzero(np.isin(hashes, np.array(known, np.uint64)))
    if len(found) < 2:
        # A lone window may stand for any number of rows.
        return float(len(found))
    spacing = np.median(np.diff(found))
    covered = np.minimum(np.diff(found), 8 * spacing).sum() + max(spacing, _WINDOW)
    return min(float(covered) / len(values), 1.0)


def _bits(values: np.ndarray) -> UInt64[np.ndarray, "..."]:
    """In single precision, which a file that rounds the last digits leaves the same."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32).view(np.uint32).astype(np.uint64)


def _hashes(windows: UInt64[np.ndarray, "windows samples"]) -> UInt64[np.ndarray, " windows"]:
    return (windows @ _MULTIPLIERS) >> np.uint64(20)
