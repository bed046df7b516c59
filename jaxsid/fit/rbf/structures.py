"""The lag structures worth trying on records that come with none."""

import warnings

import numpy as np

from jaxsid.core.errors import DataWarning, InputError
from jaxsid.fit.checks import uninformative_inputs
from jaxsid.fit.rbf.rows import excerpt
from jaxsid.model.scaling import Scaling
from jaxsid.records.data import Data
from jaxsid.records.lags import Lags

_ORDERS = ((1, 1), (2, 1), (2, 2), (3, 2), (3, 3), (4, 4), (6, 6), (9, 9), (1, 4), (3, 16), (0, 16))
_LONGEST_DELAY = 200
_MOST_REGRESSORS, _ROWS_PER_REGRESSOR = 48, 8
_DELAY_ROWS, _DELAY_ORDER = 4096, 4


def lag_choices(data: Data, scaling: Scaling, warmup: int | None, direct: bool) -> list[Lags]:
    """Orders from low to high, with and without each input's dead time, within `warmup`."""
    longest = max(len(record.y) for record in data.records)
    reach = min(max(longest // 5, 1), _LONGEST_DELAY if warmup is None else warmup)
    first = 0 if direct else 1
    useless = uninformative_inputs(data)
    for problem in useless.values():
        warnings.warn(f"{problem}; it is not used", DataWarning, stacklevel=4)
    used = np.array([index not in useless for index in range(len(data.inputs))], bool)
    starts = [np.full(len(used), first), dead_times(data, scaling, first, reach)]
    choices: dict[Lags, int] = {}
    for start in starts:
        for order, count in _ORDERS:
            na, nb = min(order, reach), np.clip(reach + 1 - start, 0, count) * used
            if size := na * len(data.outputs) + int(nb.sum()):
                lags = Lags(na, _plain(nb), _plain(start)) if nb.any() else Lags(na)
                choices[lags] = size
    if not choices:
        raise InputError(f"a warm-up of {warmup} leaves the model nothing to see")
    most = max(min(_MOST_REGRESSORS, len(data) // _ROWS_PER_REGRESSOR), min(choices.values()))
    return [lags for lags, size in choices.items() if size <= most]


def _plain(values: np.ndarray) -> int | list[int]:
    return int(values[0]) if np.ptp(values) == 0 else values.tolist()


def dead_times(data: Data, scaling: Scaling, first: int, reach: int) -> np.ndarray:
    """For each input, the lag from `first` to `reach` at which its effect sets in.

    An input's effect at a lag is the share of the error that it and its square remove from a
    regression on past outputs and on the lags found before. The onset is the start of the run of
    marked effects that leads up to the strongest.
    """
    inputs, order = len(data.inputs), min(_DELAY_ORDER, reach)
    delays = np.full(inputs, first)
    if not inputs or reach <= first:
        return delays
    records = excerpt(data, _DELAY_ROWS, _DELAY_ROWS // 8, reach).records
    windows = np.concatenate(
        [
            np.lib.stride_tricks.sliding_window_view(
                np.hstack([scaling.scale_u(u), scaling.scale_y(y)]), reach + 1, axis=0
            )[..., ::-1]
            for u, y in records
            if len(y) > reach
        ]
    )
    u, y = np.nan_to_num(windows[:, :inputs]), windows[:, inputs:, : order + 1]
    complete = ~np.isnan(y).any(axis=(1, 2))
    u, y = u[complete, :, first:], y[complete]
    if len(y) < _ROWS_PER_REGRESSOR * (order * len(data.outputs) + 1):
        return delays
    known = np.column_stack([np.ones(len(y)), y[:, :, 1:].reshape(len(y), -1)])
    for index in range(inputs):
        basis = np.linalg.qr(known)[0]
        left, plain, squared = (
            part - basis @ (basis.T @ part) for part in (y[:, :, 0], u[:, index], u[:, index] ** 2)
        )
        effects = (_shares(plain, left) + _shares(squared, left)).max(axis=1)
        onset = strongest = int(effects.argmax())
        noise = 20 / len(y)
        if effects[strongest] > noise:
            while onset and effects[onset - 1] > max(noise, effects[strongest] / 10):
                onset -= 1
            delays[index] += onset
            known = np.column_stack([known, u[:, index, strongest]])
    return delays


def _shares(columns: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The squared correlation of every column with every target."""
    energies = np.outer((columns**2).sum(axis=0), (targets**2).sum(axis=0))
    return (columns.T @ targets) ** 2 / (energies + 1e-12)
