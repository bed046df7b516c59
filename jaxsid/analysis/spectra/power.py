"""A fitted regression's response, its variance and the coherence, from the signals' power."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Complex

from jaxsid.analysis.spectra.fitting import Fit

_BLOCK = 2048


def spectra(found: Fit, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The response, its variance and the coherence."""
    regression, (outputs, inputs) = found.regression, found.delays.shape
    parts = np.array_split(angles, 1 + len(angles) // _BLOCK)
    blocks = [regression.at(part, inputs) for part in parts]
    response, colour, noise, leverage = map(np.concatenate, zip(*blocks, strict=True))
    moves, errors = [each.signals[:, outputs:] for each in found.series], []
    for each in found.series:
        errors.append(np.zeros((len(each.signals), outputs)))
        errors[-1][each.rows] = regression.residuals(each)
    rows = sum(map(len, moves))
    # Leakage only adds power. Levels leak into high frequencies, and changes into low ones.
    of_levels = _cross_spectra(moves, angles)
    of_changes = _cross_spectra([np.diff(u, axis=0, prepend=u[:1]) for u in moves], angles, True)
    smaller = np.einsum("pii->p", of_changes - of_levels).real < 0
    of_inputs = np.where(smaller[:, None, None], of_changes, of_levels) / rows
    of_errors = _cross_spectra(errors, angles) / (regression.rows - len(regression.bins.first))
    # The share of the noise at a frequency that the inputs' terms absorb is not in the residuals.
    absorbed = np.einsum("pj,pjj->p", np.minimum(leverage, 1e100), of_inputs).real
    noise = noise * found.inflation / (1 - np.minimum(absorbed, 0.5))[:, None]
    variance = noise[:, :, None] * leverage[:, None, :]
    known = np.isfinite(variance)

    def power(gain: np.ndarray, spectra: np.ndarray) -> np.ndarray:
        return np.einsum("pij,pjk,pik->pi", gain, spectra, gain.conj()).real

    # An estimate's own noise would pass for response.
    chance = np.einsum("pij,pjj->pi", np.where(known, variance, 0), of_inputs).real
    signal = np.maximum(power(np.where(known, response, 0), of_inputs) - chance, 0)
    coherence = signal / (signal + power(colour, of_errors) + np.finfo(float).tiny)
    coherence[~known.any(axis=2)] = np.nan
    return np.where(known, response, np.nan), variance, coherence


def _cross_spectra(
    records: Sequence[np.ndarray], angles: np.ndarray, summed: bool = False
) -> Complex[np.ndarray, "points channels channels"]:
    """Periodograms, summed over the records and averaged over a band around each angle.

    With `summed`, they are those of the signals' running sums.
    """
    total = np.zeros((len(angles), *records[0].shape[1:] * 2), complex)
    for signals in records:
        rows = len(signals)
        lines = np.fft.rfft(signals, axis=0)[1:]
        if summed:
            lines = lines / (2 * np.sin(np.pi * np.arange(1, len(lines) + 1) / rows))[:, None]
        centres = angles * rows / (2 * np.pi) - 1
        widths = np.maximum(np.sqrt(centres + 1), 2)
        edges = np.clip(np.round([centres - widths, centres + widths + 1]), 0, len(lines))
        edges, which = np.unique(edges.astype(int), axis=1, return_inverse=True)
        bands = (lines[first:end] for first, end in edges.T)
        means = np.array([band.T @ band.conj() / max(len(band), 1) for band in bands])
        total += means[which.ravel()]
    return total
