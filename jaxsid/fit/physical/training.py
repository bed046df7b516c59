"""What `train` does with a physical model: find the minimum, polish it, check it, describe it."""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxsid.cells.ode import LearnedRates
from jaxsid.core.errors import InputError
from jaxsid.core.parallel import one_blas_thread
from jaxsid.core.precision import single_precision
from jaxsid.core.progress import silent
from jaxsid.fit.physical.errors import correlation, is_white
from jaxsid.fit.physical.learning import with_learned_term
from jaxsid.fit.physical.observer import with_observer
from jaxsid.fit.physical.pieces import Pieces, cell_of
from jaxsid.fit.physical.shooting import Aim, Shot, polished, rough_fit, shoot
from jaxsid.fit.physical.uncertainty import uncertainty
from jaxsid.fit.training.job import Job, usual_size
from jaxsid.model.covariance import with_trained_covariance
from jaxsid.model.held_out import held_out_errors
from jaxsid.model.rollout import Horizon
from jaxsid.model.single import Model
from jaxsid.records.data import Data

# Errors drift if they stay correlated over this part of the records.
_DRIFTING = 0.05
# As parts of the fit's own error: what a finer integration should change at most, and must.
_WANTED, _ALLOWED = 0.003, 0.05
_NEEDLESS = "The equations leave only white noise, so there is no learned term."
_FINEST, _FINER = 1e-12, 30


def fitted(start: Model, job: Job, output_weights: Any) -> Model:
    given = np.ones(len(start.outputs)) if output_weights is None else np.array(output_weights)
    aim = Aim(given / given.mean(), job.weight_decay, job.iterations, job.progress)
    whole, cell = Pieces.of(job.data, start.reach, job.sample_weights), cell_of(start)
    untrained: LearnedRates | None = None
    if cell.learned is not None and not cell.learned.size.any():
        untrained, start = cell.learned, start.replaced(cell=replace(cell, learned=None))
    with one_blas_thread():
        shot = rough_fit(start, whole, aim, job.horizon)
        for _ in range(2 * (job.loss is None)):
            aim = aim._replace(loss=job.minimised(usual_size(shot.run.errors)))
            shot = polished(shot, aim)
        is_needless = untrained is not None and is_white(shot.run.errors)
        if cell.learned is not None and not is_needless:
            shot, aim = with_learned_term(shot, whole, aim, job.horizon, untrained)
        shot = _checked(polished(shot, aim), aim)
        model, variance = with_observer(shot, whole)
        model = model.with_info(warmup=job.warmup, errors={})
        spread = uncertainty(shot, aim)
    loss = float(job.output_weights @ np.nanmean(shot.run.errors**2, axis=0))
    if job.held_out:
        loss = float(job.value(model, usual_size(shot.run.errors)))
        model = model.with_info(errors=held_out_errors(model, job.held_out))
    details = {
        "loss": loss,
        "loss_history": shot.history,
        "initial_states": shot.starts[shot.pieces.opening(whole)],
        "innovation_variance": (variance * model.scaling.y_scale**2).tolist(),
    }
    notes = _notes(shot, whole, job.horizon) + (_NEEDLESS,) * is_needless
    model = model.with_info(details=details, notes=notes)
    return with_trained_covariance(model, spread, shot.objective.trainable)


def free_run_errors(model: Model, data: Data) -> Float[np.ndarray, "rows outputs"]:
    """Scaled, from the initial states that fit whole records best, and not just their warm-ups."""
    whole = Pieces.of(data, model.reach)
    aim = Aim(np.ones(len(model.outputs)), 0.0, 0, silent)
    shot = shoot(model, whole, whole.from_origin(model), aim, model)
    errors = np.full(whole.signals.y.shape, np.nan)
    errors[whole.rows] = shot.run.errors if shot else np.inf
    return errors


@np.errstate(all="ignore")
def _checked(shot: Shot, aim: Aim) -> Shot:
    """The fit, at a tolerance so fine that a finer one changes nothing that the records show."""
    rounding = 3e-5 if single_precision() else 1e-8
    while (cell := cell_of(shot.model)).method != "exponential":
        finer = cell.integration._replace(tolerance=cell.integration.tolerance / _FINER)
        model = shot.model.replaced(cell=replace(cell, integration=finer))
        errors = shot.pieces.run(model, shot.starts).errors
        changes, sizes = (
            np.sqrt(np.nanmean(own**2, axis=0))
            for own in (errors - shot.run.errors, shot.run.errors)
        )
        if (changes <= _WANTED * sizes + rounding).all():
            break
        can_refine = np.isfinite(changes).all() and finer.tolerance > _FINEST
        again = shoot(model, shot.pieces, shot.starts, aim) if can_refine else None
        if again is None and (changes <= _ALLOWED * sizes + rounding).all():
            break
        if again is None:
            raise InputError(
                "the fit depends on the integration's steps, however fine they are; smooth any "
                "jump in the rates, as tanh(v / 0.01) does for sign(v)"
            )
        shot = again._replace(history=shot.history + again.history)
    return shot


def _notes(shot: Shot, whole: Pieces, horizon: Horizon) -> tuple[str, ...]:
    notes, length = [], int(np.median(shot.pieces.lengths))
    if len(shot.starts) > len(whole.spans) and (horizon == "free" or length < horizon):
        notes.append(
            f"Longer runs magnify every error, so the fit is to runs of {length} samples. "
            "Judge it at a short horizon."
        )
    elif horizon == "free" and correlation(shot.run.errors) > _DRIFTING * len(shot.run.errors):
        notes.append(
            "The errors drift, which widens the parameters' own. If something unmeasured drives "
            "the states, training at a horizon may tell the parameters better."
        )
    if shot.solution.state.active:
        notes.append("The fit had not converged at its last iteration.")
    return tuple(notes)
