"""A learned term beside the physics, no larger than the records give evidence for.

Its weights have a normal prior. So it takes only what the physics cannot explain, and the physical
parameters' errors widen by what it could explain in their place.
"""

from dataclasses import replace

import numpy as np

from jaxsid.cells.ode import ODE, LearnedRates, Scales
from jaxsid.cells.probing import local, with_method
from jaxsid.fit.physical.pieces import cell_of
from jaxsid.fit.physical.shooting import Aim, Shot, shoot
from jaxsid.fit.physical.uncertainty import correlation

# At first the term is expected to be this part of the rates.
_FIRST_SHARE, _ROUNDS, _ROUND_STEPS = 0.3, 5, 25


def with_learned_term(shot: Shot, aim: Aim, untrained: LearnedRates | None) -> tuple[Shot, Aim]:
    """The joint fit, and the aim that it has come to. MacKay's evidence sets the term's size."""
    model = shot.rescaled()
    if untrained is not None:
        cell = cell_of(model)
        model = model.replaced(cell=with_method(replace(cell, learned=_sized(untrained, cell))))
    for _ in range(_ROUNDS):
        aim = aim._replace(correlation=correlation(shot.run.errors))
        brief = aim._replace(iterations=min(aim.iterations, _ROUND_STEPS))
        again = shoot(model, shot.pieces, shot.starts, brief)
        if again is None:
            break
        shot, ratio = again, _evident_ratio(again, aim)
        cell = cell_of(shot.model)
        assert cell.learned is not None
        learned = cell.learned._replace(
            size=cell.learned.size * ratio, outer=cell.learned.outer / ratio
        )
        model = shot.model.replaced(cell=replace(cell, learned=learned))
    return shot._replace(model=model), aim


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
