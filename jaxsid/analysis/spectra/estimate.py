"""`frequency_estimate`: which outputs are regressed on what, and at which frequencies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import chdtri

from jaxsid.analysis.arguments import finite_values
from jaxsid.analysis.spectra.fitting import fit, is_sparse
from jaxsid.analysis.spectra.power import spectra
from jaxsid.analysis.spectra.result import FrequencyEstimate
from jaxsid.core import limits
from jaxsid.core.errors import InputError
from jaxsid.core.parallel import one_blas_thread
from jaxsid.diagnose.faults import describe_faults, find_faults, repaired
from jaxsid.diagnose.feedback import excitation
from jaxsid.records.data import Data, Record, check_data
from jaxsid.records.gaps import interpolated

_POINTS, _MEMORY, _FALSE_ALARMS = 300, 8, 1e-4


def frequency_estimate(
    data: Data, omega: Any = None, *, feedback: bool | None = None, repair: bool = True
) -> FrequencyEstimate:
    """The records' frequency response, its standard error and the coherence, with no model.

    `omega` is in radians per unit of time, or per sample with no sample time. By default it spans
    what the records can show, on the harmonics of inputs that repeat. `feedback` says whether the
    inputs react to the outputs; by default the records decide. `repair` leaves out bad samples.
    """
    if not check_data(data).inputs:
        raise InputError("records without inputs have no frequency response")
    step = data.sample_time or 1
    angles = _default_angles(data) if omega is None else finite_values(omega, "omega") * step
    if not (len(angles) and angles.min() > 0 and angles.max() <= np.pi * (1 + 1e-9)):
        raise InputError(f"omega must lie above 0, and up to the Nyquist limit of {np.pi / step:g}")
    shape = len(angles), len(data.outputs), len(data.inputs)
    job = f"an estimate at {len(angles):,} frequencies"
    limits.check_size(job, *shape, itemsize=64, operations=10**4 * int(np.prod(shape)))
    faults = find_faults(data) if repair else ()
    data, notes = repaired(data, faults), describe_faults(faults, len(data.records))
    u_scale, y_scale = (_spreads(parts) for parts in zip(*data.records, strict=True))
    names = np.array(data.inputs + data.outputs)[np.r_[u_scale, y_scale] == 0]
    notes += [f"{name!r} never changes, so its paths are unknown." for name in names.tolist()]
    inputs, outputs = np.flatnonzero(u_scale), np.flatnonzero(y_scale)
    if not (len(inputs) and len(outputs)):
        raise InputError(f"there is no response to estimate: {notes[-1]}")
    sparse = [int(i) for i in outputs if is_sparse(data.records, int(i))]
    dense = [int(i) for i in outputs if i not in sparse]
    if feedback not in (None, False, True):
        raise InputError(f"feedback is True, False or None, not {feedback!r}")
    looped = [bool(feedback)] * len(inputs)
    if feedback is None:
        looped = _looped(data, inputs, dense or sparse)
    groups = [[output] for output in outputs.tolist()]
    if any(looped):
        # Each output's noise may reach the inputs through the others, so all are regressed on all.
        groups = [dense] if dense else []
        notes += _feedback_notes(data, inputs[looped], sparse, refuse=not dense)

    response, error = np.full(shape, np.nan, complex), np.full(shape, np.inf)
    coherence, delays = np.full(shape[:2], np.nan), np.zeros(shape[1:])
    for group in groups:
        records = [
            Record(u[:, inputs] / u_scale[inputs], y[:, group] / y_scale[group])
            for u, y in data.records
        ]
        with one_blas_thread():
            found = fit(records, [not each for each in looped], group[0] in sparse)
            scaled, variance, coherence[:, group] = spectra(found, angles)
        paths, units = np.ix_(group, inputs.tolist()), y_scale[group, None] / u_scale[inputs]
        response[:, *paths], error[:, *paths] = units * scaled, units * np.sqrt(variance)
        delays[paths] = found.delays
    if np.isnan(response).all():
        cause = "a loop needs a moving setpoint" if any(looped) else "for sines, give their omega"
        notes.append(f"The inputs excite none of these frequencies: {cause}.")
    phase = _phase(angles, response, error, delays)
    return FrequencyEstimate(
        angles / step, response, error, phase, coherence, data.channels, tuple(notes)
    )


def _spreads(parts: Sequence[np.ndarray]) -> Float[np.ndarray, " channels"]:
    """Each channel's standard deviation within the records, and 0 if it never changes in one."""
    changes = np.ma.vstack([each - each.min(axis=0) for each in map(np.ma.masked_invalid, parts)])
    return changes.std(axis=0).filled(0)


def _default_angles(data: Data) -> Float[np.ndarray, " points"]:
    longest = max(data.records, key=lambda record: len(record.y))
    # Evenly in the logarithm at first, and evenly in the end, where resonances lie close.
    fine = np.geomspace(min(4 * np.pi / len(longest.y), 1), np.pi, 4 * _POINTS)
    places = np.log(fine) + 2 * fine
    angles = np.interp(np.linspace(places[0], places[-1], _POINTS), places, fine)
    # Inputs that repeat say little between their harmonics, or nothing.
    lines = _harmonics(longest.u)
    if not len(lines):
        return angles
    return lines[np.unique(np.minimum(np.searchsorted(lines, angles), len(lines) - 1))]


def _harmonics(u: Float[np.ndarray, "time inputs"]) -> Float[np.ndarray, " lines"]:
    """The angles that inputs excite if they repeat exactly. Otherwise there are none."""
    rounding = 1e-6 * np.ptp(np.nan_to_num(u), axis=0)
    # A repeat has the input's largest move in the same place.
    moves = np.nan_to_num(abs(np.diff(u, axis=0)) / (rounding + 1e-300)).max(axis=1, initial=0)
    largest = np.flatnonzero(moves >= moves.max(initial=0) - 2)
    for period in largest[1:_POINTS] - largest[:1]:
        if 1 < period <= len(u) // 2 and (abs(u[period:] - u[:-period]) <= rounding).all():
            sizes = abs(np.fft.rfft(u[:period], axis=0))[1:]
            excited = (sizes > 1e-4 * sizes.max(axis=0)).any(axis=1)
            return 2 * np.pi * (1 + np.flatnonzero(excited)) / period
    return np.zeros(0)


def _looped(data: Data, inputs: np.ndarray, outputs: Sequence[int]) -> list[bool]:
    """Which inputs may react to these outputs."""
    data = data.select(outputs=[data.outputs[i] for i in outputs])
    # Bridged gaps would hide a controller, so they are bridged only if too little is left.
    gaps = np.concatenate([np.isnan(np.hstack(record)).any(axis=1) for record in data.records])
    tested = data if (np.convolve(gaps, np.ones(12)) == 0).sum() >= 50 else interpolated(data)
    moves = sum((abs(np.diff(record.u, axis=0)) > 0).sum(axis=0) for record in data.records)
    few = np.asarray(moves) <= 2 * len(data.records)
    return [
        not few[index] and (not excitation(tested, index).open_loop or _dithered_loop(data, index))
        for index in inputs.tolist()
    ]


def _dithered_loop(data: Data, index: int) -> bool:
    """Whether past outputs predict a nearly white input at all.

    Feedback that is too weak to mislead a search still biases an estimate by several errors.
    """
    tables = [np.column_stack([u[:, index], y]) for u, y in data.records if len(y) > _MEMORY]
    windows = [
        sliding_window_view(t - np.ma.masked_invalid(t).mean(0).filled(0), _MEMORY + 1, 0)
        for t in tables
    ]
    rows = np.concatenate([np.empty((0, 1 + len(data.outputs), _MEMORY + 1)), *windows])
    rows = rows[~(np.isnan(rows[:, 0]).any(axis=1) | np.isnan(rows[:, 1:, -3:-1]).any(axis=(1, 2)))]
    added = 2 * len(data.outputs)
    if len(rows) < 4 * (_MEMORY + added):
        return False
    u, own, others = rows[:, 0, -1], rows[:, 0, :-1], rows[:, 1:, -3:-1].reshape(len(rows), -1)
    without, left = (
        np.sum((u - known @ np.linalg.lstsq(known, u)[0]) ** 2)
        for known in (own, np.hstack([own, others]))
    )
    gain = (len(rows) - _MEMORY - added) * (without - left)
    return bool(without > u @ u / 2 and gain > left * chdtri(added, _FALSE_ALARMS))


def _feedback_notes(data: Data, looped: np.ndarray, sparse: list[int], refuse: bool) -> list[str]:
    names = ", ".join(repr(data.inputs[index]) for index in looped)
    reacts = f"{names} may react to the outputs"
    advice = "If the loop was open, pass feedback=False."
    notes = [f"{reacts}, so the plant is taken to answer a sample later at the earliest. {advice}"]
    for index in sparse:
        cause = (
            f"{data.outputs[index]!r} is measured too seldom to tell the plant from a controller"
        )
        if refuse:
            raise InputError(f"{reacts}, and {cause}. {advice}")
        notes.append(f"{cause}, so its paths are unknown.")
    return notes


def _phase(
    angles: np.ndarray, response: np.ndarray, error: np.ndarray, delays: np.ndarray
) -> Float[np.ndarray, "omega outputs inputs"]:
    """Unwrapped with the dead time taken out, so that few frequencies are enough."""
    phase, order = np.full(response.shape, np.nan), np.argsort(angles)
    for path in np.ndindex(delays.shape):
        sizes = np.nan_to_num(abs(response[order, *path]) / error[order, *path])
        # Noise alone often reaches two errors, so each run of such points must hold one of three.
        runs = np.cumsum(sizes <= 2)
        clear = order[(sizes > 2) & np.isin(runs, runs[sizes > 3])]
        lag = angles[clear] * delays[path]
        # The first lies from -225° to 135°, as that of a lag or an integrator of either sign does.
        rest = np.angle(response[clear, *path] * np.exp(1j * (lag + np.pi / 4))) - np.pi / 4
        phase[clear, *path] = np.unwrap(rest) - lag
    return phase
