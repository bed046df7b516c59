"""A linear system's transfer matrix, and what follows from it: the static gain and the phase."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Bool, Complex, Float

from jaxsid.core import limits
from jaxsid.core.errors import InputError
from jaxsid.core.precision import single_precision

# From values of log z, such as iω per sample, to the matrices at them.
Transfer = Callable[[Complex[np.ndarray, " points"]], Complex[np.ndarray, "points outputs inputs"]]
Poles = Complex[np.ndarray, " poles"]

_BLOCK_ENTRIES, _CIRCLE_POINTS, _BISECTIONS = 2**20, 32, 20


def marginal() -> float:
    """A pole this near the unit circle is on it, but for rounding."""
    return 1e-6 if single_precision() else 1e-9


def integrating(poles: Poles) -> Bool[np.ndarray, " poles"]:
    """Which poles lie at 1. Rounding splits a repeated pole widely, but not its polynomial."""
    distances = abs(poles - 1)
    nearest = np.argsort(distances)[: (distances < 1e-2).sum()]
    while len(nearest) and abs(np.poly(poles[nearest] - 1)[1:]).max() >= marginal():
        nearest = nearest[:-1]
    return np.isin(np.arange(len(poles)), nearest)


def transfer_of(a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray) -> Transfer:
    """C (zI - A)⁻¹ B + D. Stored samples become powers of z, so a dead time costs no equations."""
    states, inputs = b.shape
    system = np.block([[a, b], [c, d]])
    # Each state and input is `factor` times the value of its `source` some samples ago.
    source, factor = np.arange(states + inputs), np.ones(states + inputs)
    delay = np.zeros(states + inputs, int)
    for state in np.flatnonzero(np.count_nonzero(system[:states], axis=1) == 1):
        (other,) = np.flatnonzero(system[state])
        if other < state or other >= states:
            source[state], delay[state] = source[other], delay[other] + 1
            factor[state] = factor[other] * system[state, other]
    kept = np.flatnonzero(delay == 0)
    order = len(kept) - inputs
    rows = np.vstack([system[kept[:order]], system[states:]]) * factor
    used = np.flatnonzero(rows.any(axis=0))
    delays, power = np.unique(delay[used], return_inverse=True)
    shape = len(kept), len(rows)
    limits.check_size("this model's frequency response", len(delays), *shape)
    coefficients = np.zeros((len(delays), *shape))
    np.add.at(coefficients, (power, np.searchsorted(kept, source[used])), rows.T[used])

    def block(logs: np.ndarray) -> np.ndarray:
        reduced = np.tensordot(np.exp(-np.outer(logs, delays)), coefficients, 1).swapaxes(1, 2)
        own, driven = np.split(reduced, [order], axis=2)
        resolvent = np.exp(logs)[:, None, None] * np.eye(order) - own[:, :order]
        try:
            states_at = np.linalg.solve(resolvent, driven[:, :order])
        except np.linalg.LinAlgError as error:
            raise InputError("the response is infinite at one of these frequencies") from error
        return own[:, order:] @ states_at + driven[:, order:]

    def transfer(logs: np.ndarray) -> np.ndarray:
        work = len(logs) * (order**3 // 10 + coefficients.size // 10 + 50 * len(delays))
        job = f"a response at {len(logs):,} frequencies"
        limits.check_size(job, len(logs), *d.shape, itemsize=16, operations=work)
        blocks = 1 + len(logs) * (shape[0] * shape[1] + len(delays)) // _BLOCK_ENTRIES
        return np.concatenate([block(part) for part in np.array_split(logs, blocks)])

    return transfer


def settled_gain(
    transfer: Transfer, poles: Poles, memory: int, typical: Any
) -> Float[np.ndarray, "outputs inputs"]:
    """Each path's limit at z = 1, or NaN for a path that integrates.

    The system looks no more than `memory` samples back. A `typical` gain of each path makes paths
    in different units comparable.
    """
    at_one = integrating(poles)
    if not at_one.any():
        return transfer(np.zeros(1, complex))[0].real
    # On a circle that holds no other pole, the Fourier series is the Laurent series about 1.
    radius = min(abs(poles[~at_one] - 1).min(initial=1), 1 / max(memory, 1)) / 4
    circle = 1 + radius * np.exp(2j * np.pi * np.arange(_CIRCLE_POINTS) / _CIRCLE_POINTS)
    series = np.fft.fft(transfer(np.log(circle)), axis=0) / _CIRCLE_POINTS
    drift = abs(series[-min(at_one.sum(), _CIRCLE_POINTS // 4) :]).max(axis=0)
    beside_own = drift > marginal() ** (2 / 3) * abs(series).max(axis=0)
    # A path that is absent holds only rounding, of which any share may integrate.
    beside_others = drift / typical > marginal() * (drift / typical).max(initial=0)
    return np.where(beside_own & beside_others, np.nan, series[0].real)


def unwrapped_phase(
    transfer: Transfer, poles: Poles, angles: Float[np.ndarray, " points"]
) -> Float[np.ndarray, "points outputs inputs"]:
    """The phase at positive `angles` in radians per sample, followed all the way from 0.

    It starts at 0, or π for a negative gain, less π/2 for each integrator.
    """
    at_one, highest = integrating(poles), angles.max()
    lowest = min(
        angles.min(), abs(poles[~at_one] - 1).min(initial=1) / 100, 0.01 / (1 + len(poles))
    )
    # A dead time turns the phase by at most one radian per radian for each state.
    count = int(2 * (1 + len(poles)) * highest) + 2
    limits.check_size(f"the phase up to {highest:g} radians per sample", count, itemsize=64)
    widths = abs(1 - abs(poles)) + marginal()
    peaks = abs(np.angle(poles))[:, None] + np.outer(widths, [-2, -0.5, 0.5, 2])
    peaks = peaks[~at_one & (widths < 0.1)].ravel()
    grid = np.r_[angles, np.linspace(0, highest, count), np.geomspace(lowest, highest, 100), peaks]
    grid = np.unique(grid[(grid >= lowest) & (grid <= highest)])
    phase = np.angle(transfer(1j * grid))
    for _ in range(_BISECTIONS):
        steps = abs(np.diff(np.unwrap(phase, axis=0), axis=0)).max(axis=(1, 2), initial=0)
        # The steepest only, since the phase of a path that is all rounding never gets smooth.
        steep = np.argsort(-steps)[: min((steps > np.pi / 3).sum(), count + 100)]
        if not len(steep):
            break
        middles = (grid[steep] + grid[steep + 1]) / 2
        phase = np.insert(phase, steep + 1, np.angle(transfer(1j * middles)), axis=0)
        grid = np.insert(grid, steep + 1, middles)
    phase = np.unwrap(phase, axis=0)
    first, second = abs(transfer(1j * lowest * np.array([1, 2]))) + np.finfo(float).tiny
    expected = np.pi / 2 * (1 + np.round(np.log2(second) - np.log2(first)))
    turns = np.round((expected - phase[0]) / (2 * np.pi))
    return phase[np.searchsorted(grid, angles)] + 2 * np.pi * turns
