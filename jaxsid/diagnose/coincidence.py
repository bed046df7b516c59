"""Whether an output's jumps come at a fixed delay after an input's moves.

Only the timing counts, so this clears the responses of any plant, however nonlinear.
"""

import numpy as np
from jaxtyping import Bool, Int

from jaxsid.diagnose.series import LONGEST_DELAY, Indices, Log, Mask, Series, changes, thinned

# A move counts from each of these parts of the input's largest, unless such moves are common.
_SIZES, _COMMONEST = (1 / 2, 1 / 4, 1 / 16, 1 / 64, 1 / 1024), 0.35
_CHANCE, _FEWEST_ANSWERED, _PLENTY = 0.05, 1 / 3, 12
_MOST_JUMPS, _MOST_PEAKS, _LINGERS = 600, 6, 4


def caused(
    log: Log, output: Series, edges: Int[np.ndarray, "edges events"]
) -> Bool[np.ndarray, "edges events"]:
    """Which jumps an input accounts for, of the samples at which events begin and end."""
    found, jumps = np.zeros(edges.shape, bool), output.rows[edges]
    for index in log.inputs if jumps.size else ():
        size = np.abs(changes(log.filled(index), log.opens))
        # A pulse in a record's first row shows only by its end.
        size[log.opens] = np.roll(size, -1)[log.opens]
        moves = {each.sum(): each for each in (size > part * size.max() for part in _SIZES)}
        for each in (each for each in moves.values() if 0 < each.mean() <= _COMMONEST):
            left = np.ones(edges.shape, bool)
            # A response may have several peaks.
            for _ in range(_MOST_PEAKS):
                rows = np.unique(jumps[left])
                delay, chance = _likeliest_delay(log, output, each, rows)
                if chance * len(log.inputs) > _CHANCE:
                    break
                near = np.arange(max(delay - 1, 0), delay + _LINGERS)
                left &= ~_follow(log, each, jumps, near).any(axis=-1)
            found |= ~left
    return found


def _follow(log: Log, moves: Mask, rows: np.ndarray, delays: Indices) -> np.ndarray:
    """For each row and delay, whether there was a move that long before, in the same record."""
    earlier = rows[..., None] - delays
    return moves[np.maximum(earlier, 0)] & (earlier >= log.start[rows][..., None])


def _likeliest_delay(log: Log, output: Series, moves: Mask, rows: Indices) -> tuple[int, float]:
    """The delay at which most of the rows follow a move, and the chance of that by luck."""
    from scipy.special import bdtrc

    total, rows = len(rows), thinned(rows, _MOST_JUMPS)
    hits = _follow(log, moves, rows, np.arange(LONGEST_DELAY + 1)).sum(axis=0)
    # In a step or an impulse test there is too little for statistics, but it all matches.
    if hits.max() > 0.6 * max(len(rows), moves.sum()):
        return int(hits.argmax()), 0.0
    # A few faults may come in step with a regular test signal, but then follow few of its moves.
    seen = moves.sum() * len(output) / len(moves)
    if hits.max() < 2 or hits.max() * total / len(rows) < min(_FEWEST_ANSWERED * seen, _PLENTY):
        return 0, 1.0
    # Lab samples may be taken in step with the moves.
    share = max(_follow(log, moves, output.rows, hits.argmax()[None]).mean(), moves.mean())
    delays = min(LONGEST_DELAY, (rows - log.start[rows]).max()) + 1
    return int(hits.argmax()), bdtrc(hits.max() - 1, len(rows), share) * delays
