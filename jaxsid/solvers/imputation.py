"""Stand-ins for missing outputs, for the fits that need whole rows to find a start."""

from typing import Any

import numpy as np
from jaxtyping import Float

from jaxsid.core.errors import InputError
from jaxsid.records.data import Data, Record
from jaxsid.records.gaps import interpolated

_CHAIN_LENGTHS, _MOST_COLUMNS = (1, 2, 4, 8, 12), 256
_RIDGES = np.geomspace(1e-8, 1e2, 21)
# Up to this share of missing outputs, straight lines bridge the gaps well enough.
_FEW = 0.25
# A response is in doubt if it is unsure by this part of the output's spread.
_DOUBT = 0.04


def missing_share(data: Data) -> float:
    """The largest share of any output's samples that is missing."""
    counts: Any = sum(np.isnan(y).sum(axis=0) for _, y in data.records)
    return float(max(counts)) / len(data)


def is_sparse(data: Data) -> bool:
    return missing_share(data) > _FEW


def imputed(data: Data, strict: bool = False) -> Data:
    """Records whose missing outputs are a linear response to the inputs, plus the bridged rest.

    A straight line alone would erase all that the inputs did between two samples. The response
    needs no past outputs: it is fitted, at the measured rows, to the inputs through chains of lags.
    If `strict`, records that leave the response in doubt are refused.
    """
    inputs = [np.nan_to_num(record.u) for record in interpolated(data).records]
    spread = np.vstack(inputs).std(axis=0)
    inputs = [u / np.where(spread, spread, 1) for u in inputs]
    y = np.vstack([record.y for record in data.records])
    explained = np.zeros_like(y)
    for index, name in enumerate(data.outputs):
        explained[:, index], doubt = _response(inputs, y[:, index])
        if strict and doubt > _DOUBT * np.nanstd(y[:, index]) > 0:
            raise InputError(
                f"{name!r} is measured in {(~np.isnan(y[:, index])).sum():,} of {len(y):,} rows, "
                "which does not show what it does between them; sample it more often, or decimate "
                "the records to its rate"
            )
    parts = np.split(explained, np.cumsum([len(u) for u in inputs])[:-1])
    rest = data.with_records(
        [Record(u, y - own) for (u, y), own in zip(data.records, parts, strict=True)]
    )
    # What is left carries over between samples only as far as it does from one to the next.
    carried = np.array([_persistence(column) for column in (y - explained).T])
    records = zip(data.records, parts, interpolated(rest).records, strict=True)
    return data.with_records(
        [
            Record(u, np.where(np.isnan(y), own + carried * left.y, y))
            for (u, y), own, left in records
        ]
    )


def _persistence(errors: Float[np.ndarray, " rows"]) -> float:
    errors = errors[~np.isnan(errors)]
    return max(float(errors[1:] @ errors[:-1] / (errors @ errors or 1)), 0)


def _response(inputs: list[np.ndarray], y: Float[np.ndarray, " rows"]) -> tuple[np.ndarray, float]:
    """The posterior mean of a Bayesian ridge regression, and how much less sure it is in the gaps.

    Time constants, lengths of chain and ridges are weighed by their evidence.
    """
    measured, channels = ~np.isnan(y), inputs[0].shape[1]
    count, lengths = measured.sum(), [n for n in _CHAIN_LENGTHS if n * channels <= _MOST_COLUMNS]
    if measured.all() or not channels or count < 3:
        return np.full(len(y), y[measured].sum() / max(count, 1)), 0.0
    level, found = y[measured].mean(), []
    target = y[measured] - level
    for octave in range((max(map(len, inputs)) // 10 + 1).bit_length()):
        chain = np.vstack([_chain(u, np.exp(-(2.0**-octave)), lengths[-1]) for u in inputs])
        chain -= chain[measured].mean(axis=0)
        gram, products = chain[measured].T @ chain[measured], target @ chain[measured]
        fits = [_ridge(gram, products, target, channels * (length + 1)) for length in lengths]
        evidence, weights, _ = max(fits, key=lambda fit: fit[0])
        # A short chain would be sure of what the samples cannot show.
        variance = np.vdot(fits[-1][2], chain.T @ chain / len(y) - gram / count)
        found.append((evidence, chain[:, : len(weights)] @ weights, variance))
    evidences, responses, variances = map(np.array, zip(*found, strict=True))
    shares = np.exp(evidences - np.logaddexp.reduce(evidences))
    mean = shares @ responses
    apart = (responses - mean).var(axis=1) - (responses - mean)[:, measured].var(axis=1)
    return level + mean, np.sqrt(max(shares @ (variances + apart), 0))


def _ridge(
    gram: np.ndarray, products: np.ndarray, target: np.ndarray, size: int
) -> tuple[Any, ...]:
    """For the first columns and the best ridge: log evidence, weights, and their covariance."""
    (powers, axes), count = np.linalg.eigh(gram[:size, :size]), len(target) - 1
    along, ridges = products[:size] @ axes, count * _RIDGES[:, None]
    damped = np.maximum(powers, 0) + ridges
    noise = np.maximum(target @ target - (along**2 / damped).sum(axis=1), 1e-300) / count
    evidence = -(count * np.log(noise) + np.log(damped / ridges).sum(axis=1)) / 2
    best = evidence.argmax()
    return evidence[best], axes @ (along / damped[best]), noise[best] * axes / damped[best] @ axes.T


def _chain(u: Float[np.ndarray, "rows inputs"], pole: float, length: int) -> np.ndarray:
    """The inputs, then the inputs through 1, 2, ... equal lags that start at rest."""
    from scipy.signal import lfilter

    stages = [u]
    for _ in range(length):
        stages.append(u[:1] + lfilter([1 - pole], [1, -pole], stages[-1] - u[:1], axis=0))
    return np.hstack(stages)
