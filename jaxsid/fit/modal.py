"""Modal models, for plants with more resonances than a dense state-space model can afford."""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxsid.cells.mlp import Layer
from jaxsid.cells.modal import Modal
from jaxsid.cells.state_space import StateSpace
from jaxsid.core.errors import InputError
from jaxsid.fit.family import Family
from jaxsid.fit.networks import UNITS, random_layer, usual_stiffness
from jaxsid.fit.scope import Scope
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.model.warmup import USUAL_NOISE
from jaxsid.records.data import Data
from jaxsid.records.excerpts import at_most
from jaxsid.records.gaps import interpolated
from jaxsid.solvers.least_squares import complete_rows
from jaxsid.solvers.subspace import subspace

# The first order stands for what the other families reach.
_ORDERS, _ROWS_PER_STATE = (10, 16, 24, 32), 40
_ROWS, _DEEPEST, _MOST_COLUMNS = 8000, 96, 640
# More modes must cut the error to this ratio, and this many must have less than this damping.
_WORTHWHILE, _FEWEST_RESONANCES, _LIGHT_DAMPING = 0.9, 4, 0.2
# Each further order must cut it to this one.
_FURTHER = 0.97
_TAPS, _FORCES = 3, 2
# For moving a pole as far as it lies from the unit circle.
_POLE_STIFFNESS = 5.0


def _fits(data: Data, scope: Scope) -> dict[int, tuple[Modal, float]]:
    """For each order that the rows afford, the linear model and its free-run error."""
    sample, table = interpolated(at_most(data, _ROWS)), scope.lags(0, 1)._replace(reaches=None)
    scaling, channels = Scaling.of(data), table.size + len(data.outputs)
    shortest = len(sample) // len(sample.records)
    depth = min(_DEEPEST, min(_MOST_COLUMNS // 2, len(sample) // 8) // channels, shortest // 6)
    most = min(depth * len(data.outputs) - 1, len(scope.data) // _ROWS_PER_STATE)
    if most < _ORDERS[1]:
        raise InputError("too few rows for many modes")
    found = subspace(sample, table.u, scaling, depth)
    runs = [complete_rows(sample.with_records([own]), table, scaling) for own in sample.records]
    return {n: _sensed(_decoupled(found.realise(n)), runs) for n in _ORDERS if n <= most}


def _decoupled(cell: StateSpace) -> Modal:
    """The poles and inputs of a linear cell, in a basis where each pair of states is a mode."""
    order, weights = cell.hidden_size, cell.linear.weights
    spectrum: Any = np.linalg.eig(weights[:order, :order])
    poles, vectors = spectrum
    upper = vectors[:, poles.imag > 0]
    real = vectors[:, poles.imag == 0][:, np.argsort(poles.real[poles.imag == 0])].real
    one, other = real[:, ::2], real[:, 1::2]
    basis = np.hstack([upper.real, one + other, -upper.imag, one - other])
    a, b = np.split(np.linalg.solve(basis, weights[:order]), [order], axis=1)
    pairs = np.column_stack([np.diagonal(a @ basis, -k)[: order // 2] for k in (0, order // 2)])
    signs = np.where(np.arange(order // 2) < upper.shape[1], -1.0, 1.0)
    nothing = Layer(np.zeros((0, 0)), np.zeros(0))
    net = np.zeros((0, order)), nothing, np.zeros((0, 0)), np.zeros((len(weights), 0))
    drive = Layer(b, np.zeros(order))
    return Modal(pairs, signs, drive, nothing, *net, np.ones(len(weights)), np.ones(()))


def _sensed(cell: Modal, runs: list[tuple[np.ndarray, np.ndarray]]) -> tuple[Modal, float]:
    """With the output equation of least free-run error, and states of unit variance."""
    rows = [np.hstack([_states(cell, u), u, y])[len(u) // 16 :] for u, y in runs if len(u)]
    causes, y = np.split(np.vstack(rows), [-runs[0][1].shape[1]], axis=1)
    order = cell.hidden_size
    spreads = np.tile(np.sqrt(causes[:, :order].var(axis=0).reshape(2, -1).mean(axis=0)), 2) + 1e-30
    causes = np.column_stack([causes[:, :order] / spreads, causes[:, order:], np.ones(len(y))])
    solution = np.linalg.lstsq(causes, y, rcond=1e-6)[0]
    error = float(np.exp(np.log(np.mean((y - causes @ solution) ** 2, axis=0) + 1e-30).mean() / 2))
    kept = np.minimum(abs(_poles(cell)).max(axis=0), 1 - 1e-6) ** 2
    return replace(
        cell,
        drive=Layer(cell.drive.weights / spreads[:, None], cell.drive.bias),
        sensors=Layer(solution[:-1].T, solution[-1]),
        rates=np.concatenate([np.tile(np.sqrt(1 - kept), 2), cell.rates[order:]]),
        spread=np.array(min(USUAL_NOISE / error**2, 1.0)),
    ), error


def _poles(cell: Modal) -> np.ndarray:
    """Each mode's two poles, as two rows."""
    a, b = cell.poles.T
    return a + np.outer([1, -1], np.sqrt(cell.signs + 0j) * b)


def _states(cell: Modal, u: Float[np.ndarray, "rows inputs"]) -> Float[np.ndarray, "rows states"]:
    """The linear response from rest, as a convolution with each pole's powers."""
    root, rows = np.sqrt(cell.signs + 0j)[:, None], len(u)
    first, second = np.split(cell.drive.weights @ u.T, 2)
    driven = np.fft.fft([first + root * second, first - root * second], 2 * rows)
    powers = np.fft.fft(_poles(cell)[..., None] ** np.arange(rows), 2 * rows)
    plus, minus = np.roll(np.fft.ifft(driven * powers), 1)[..., :rows]
    return np.real(np.vstack([(plus + minus) / 2, (plus - minus) / (2 * root)])).T


def _order(scope: Scope) -> int | None:
    if not scope.delays or scope.lags(0, 1).reach >= scope.warmup:
        return None
    try:
        fits = scope.once(_fits, scope.data)
    except (InputError, np.linalg.LinAlgError):
        return None
    order = min(fits, key=lambda n: fits[n][1] / _FURTHER ** _ORDERS.index(n))
    rates = np.log(_poles(fits[order][0])[0] + 1e-300)
    resonances = np.sum(-rates.real < _LIGHT_DAMPING * abs(rates.imag))
    gains = fits[order][1] < _WORTHWHILE * fits[_ORDERS[0]][1]
    return order if gains and resonances >= _FEWEST_RESONANCES else None


def _linear(order: int, data: Data, scope: Scope) -> Model:
    fits = scope.once(_fits, data)
    if order not in fits:
        raise InputError(f"too few rows for {order} states")
    return Model.for_data(fits[order][0], data, scope.lags(0, 1)._replace(reaches=None))


def _with_network(structure: tuple[int, int], data: Data, scope: Scope) -> Model:
    """The linear model, in feedback with a network whose forces are zero."""
    order, start = structure
    model, generator = _linear(order, data, scope), scope.generator(5, start)
    cell = model.cell
    assert isinstance(cell, Modal)
    taps, units, readout = (
        random_layer(*sizes, generator)
        for sizes in ((order, _TAPS), (_TAPS, UNITS), (UNITS, _FORCES))
    )
    net = {"taps": taps.weights, "units": units, "readout": readout.weights}
    return model.replaced(cell=replace(cell, **net, forces=np.zeros((len(cell.rates), _FORCES))))


def _stiffness(cell: Modal) -> Any:
    """Left free, the modes hand their damping to the net, and lose it where that saturates."""
    stiffness = usual_stiffness(cell)
    stiffness.poles[:] = _POLE_STIFFNESS / (cell.rates[: len(cell.poles), None] ** 2 / 2) ** 2
    return stiffness


def _orders(scope: Scope) -> list[int]:
    return [order] if (order := scope.once(_order)) else []


FAMILIES = (
    Family("modal", _orders, _linear, fitted=True, linear=True, chunked=False),
    Family(
        "modal network",
        lambda scope: [(n, k) for n in _orders(scope) for k in range(0, scope.effort.starts, 3)],
        _with_network,
        favoured=lambda scope: True,
        stiffness=_stiffness,
        chunked=False,
    ),
)
