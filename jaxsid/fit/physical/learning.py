"""A learned term beside the physics, no larger than the records give evidence for.

Its weights have a normal prior. Whatever of it the physics could do as well counts as physics, when
the parameters are read: see `nearest_physics`.
"""

from dataclasses import replace

import numpy as np

from jaxsid.cells.ode import ODE, LearnedRates, Scales
from jaxsid.cells.probing import local, with_method
from jaxsid.fit.physical.errors import correlation
from jaxsid.fit.physical.pieces import Pieces, cell_of
from jaxsid.fit.physical.shooting import Aim, Shot, polished, rough_fit
from jaxsid.model.rollout import Horizon

POINTS = 512
# At first the term is expected to be this part of the rates.
_FIRST_SHARE, _ROUNDS, _ROUND_STEPS = 0.3, 4, 20
# A network's steps never quite end. They stop at this gain in the log of the posterior.
_WORTHWHILE = 0.1


def with_learned_term(
    shot: Shot, whole: Pieces, aim: Aim, horizon: Horizon, untrained: LearnedRates | None
) -> tuple[Shot, Aim]:
    """The joint fit, and the aim that it has come to. MacKay's evidence sets the term's size."""
    if untrained is not None:
        model = shot.rescaled()
        cell = replace(cell_of(model), learned=_sized(untrained, cell_of(model)))
        shot = rough_fit(model.replaced(cell=with_method(cell)), whole, aim, horizon)
    for _ in range(_ROUNDS):
        span = correlation(shot.run.errors)
        tolerance = 2 * _WORTHWHILE * span / np.sum(~np.isnan(shot.run.errors))
        aim = aim._replace(correlation=span, tolerance=float(tolerance))
        shot = polished(shot, aim._replace(iterations=min(aim.iterations, _ROUND_STEPS)))
        cell, ratio = cell_of(shot.model), _evident_ratio(shot, aim)
        learned = cell.learned
        assert learned is not None
        learned = learned._replace(size=learned.size * ratio, outer=learned.outer / ratio)
        shot = shot._replace(model=shot.model.replaced(cell=replace(cell, learned=learned)))
    return shot, aim


def _sized(untrained: LearnedRates, cell: ODE) -> LearnedRates:
    """A rate with no parameter in it, such as that of a position, is known exactly."""
    found, size = local(cell), cell.hidden_size
    rates = np.sqrt(np.mean(np.nan_to_num(found.values[:, :size]) ** 2, axis=0))
    # A fast state is always near its balance, where its rate says nothing of its terms' sizes.
    terms = np.nanmedian(abs(found.by_parameter[:, :size]).max(axis=2), axis=0)
    uncertain = np.nan_to_num(found.by_parameter[:, :size]).any(axis=(0, 2))
    rates = np.fmax(rates, 0.1 * terms) * (uncertain | ~uncertain.any())
    offset, scale = (own[: cell.probes.shape[1]].copy() for own in cell.scales)
    offset[:size] += scale[:size] * cell.statistics.mean
    share = _FIRST_SHARE / np.sqrt(len(untrained.drawn))
    return untrained._replace(size=share * rates, scales=Scales(offset, scale))


def _evident_ratio(shot: Shot, aim: Aim) -> float:
    """The root of the outer weights' squares over the number of them that the records determine."""
    cell, objective = cell_of(shot.model), shot.objective
    assert cell.learned is not None
    outer = cell.learned.outer
    variances = np.linalg.pinv(shot.solution.information, hermitian=True).diagonal()
    determined = np.sum(1 - aim.correlation * variances[len(objective.trainable) - outer.size :])
    return float(np.clip(np.sqrt((outer**2).sum() / max(determined, 1e-3)), 0.2, 5))
