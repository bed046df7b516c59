"""How well a free-run fit knows its parameters, whatever colour its errors have."""

import numpy as np
from jaxtyping import Float

from jaxsid.fit.physical.errors import colours
from jaxsid.fit.physical.pieces import cell_of
from jaxsid.fit.physical.shooting import Aim, Shot
from jaxsid.solvers.standard_errors import Uncertainty, coloured, factors

# Central differences over this much of a raw parameter or a scaled state.
_STEP = 1e-3


def uncertainty(shot: Shot, aim: Aim) -> Uncertainty:
    """Over the parameters that train. The initial states' own uncertainty is allowed for."""
    moved, errors = shot.objective.trainable, shot.run.errors
    factor, blind = factors(shot.solution.information[np.ix_(moved, moved)])
    samples, found = np.sum(~np.isnan(errors)), colours(errors)
    spare = samples - shot.starts.size - min(len(factor), len(cell_of(shot.model).raw))
    if spare < 1:
        return Uncertainty(factor[:0], np.eye(moved.sum()))
    if len(factor) and any(len(colour) > 1 for colour in found):
        basis = _basis(shot, aim, factor)
        parts = [
            coloured(own[:, ~np.isnan(column)], colour)
            for own, column, colour in zip(basis, errors.T, found, strict=True)
        ]
        # What the records do not supply of each direction's information, the priors do.
        plain = np.hstack(list(basis))
        shares, directions = np.linalg.eigh(np.eye(len(factor)) - plain @ plain.T)
        parts.append(directions * np.sqrt(aim.correlation * np.maximum(shares, 0)))
        factor = np.linalg.qr(np.hstack(parts).T, "r") @ factor
    return Uncertainty(factor * np.sqrt(samples / spare), blind)


@np.errstate(all="ignore")
def _basis(
    shot: Shot, aim: Aim, factor: np.ndarray
) -> Float[np.ndarray, "outputs directions rows"]:
    """How the standardised errors move along each row of the factor, with the states refitted."""
    objective, point, pieces = shot.objective, shot.solution.state.point, shot.pieces
    errors, scale = shot.run.errors, cell_of(shot.model).scales_of("states").scale
    weights = np.sqrt(aim.output_weights / np.nanmean(errors**2, axis=0))

    def slope(direction: np.ndarray, shift: np.ndarray) -> np.ndarray:
        step, change = _STEP / abs(np.r_[direction, shift]).max(), np.zeros(len(point.parameters))
        change[objective.trainable], ends = step * direction, []
        for sign in (1, -1):
            model = objective.model(point._replace(parameters=point.parameters + sign * change))
            ends.append(pieces.run(model, shot.starts + sign * step * shift * scale).errors)
        return np.nan_to_num((ends[0] - ends[1]) * weights / (2 * step), posinf=0, neginf=0)

    by_state = np.array([slope(0 * factor[0], shift) for shift in np.eye(len(scale))])
    basis = np.array([slope(direction, 0 * scale) for direction in factor])
    for first, length in zip(pieces.firsts, pieces.lengths, strict=True):
        rows = slice(first, first + length)
        own, states = (each[:, rows].reshape(len(each), -1) for each in (basis, by_state))
        left = own - np.linalg.lstsq(states.T, own.T, rcond=1e-6)[0].T @ states
        basis[:, rows] = left.reshape(len(basis), length, -1)
    return basis.transpose(2, 0, 1)
