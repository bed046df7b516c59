"""The held-out error tables from which a front's members get their intervals."""

from collections.abc import Container
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxsid.cells.rbf import RBF
from jaxsid.fit.rbf.judging import Course
from jaxsid.model.held_out import error_table, held_out_errors
from jaxsid.model.info import Info
from jaxsid.model.single import Model
from jaxsid.records.data import Data

_ROWS = 4096


def error_tables(
    frame: Model, cells: RBF, kept: np.ndarray, detailed: Container[int], data: Data
) -> list[dict[str, Any]]:
    """`info.errors` for the `kept` cells of a stack that was not fitted to `data`.

    Those at the places in `detailed` are measured at every horizon. That costs 32 runs each, so the
    others are measured only one step ahead and in free run, which the whole stack does at once.
    """
    errors = []
    for horizon in (1, "free"):
        course = Course.of(data, frame.reach, horizon, _ROWS, "the held-out samples")
        residuals = course.residuals(frame, cells)[kept] * frame.scaling.y_scale
        diverged = np.where(np.isnan(residuals), np.inf, residuals)
        errors.append(np.where(np.isnan(course.target), np.nan, diverged))
    info = Info(data.channels)

    def detailed_table(index: int) -> dict[str, Any]:
        # Left padded, so that members of every size share one compiled program.
        cell = jax.tree.map(lambda leaf: leaf[index], cells)
        model = Model(cell, frame.regressors, frame.scaling, info)
        return held_out_errors(model, data, frame.reach)

    return [
        detailed_table(index) if place in detailed else _short_table(one_step, free)
        for place, (index, one_step, free) in enumerate(zip(kept, *errors, strict=True))
    ]


def _short_table(
    one_step: Float[np.ndarray, "rows outputs"], free: Float[np.ndarray, "rows outputs"]
) -> dict[str, Any]:
    return error_table(*(np.array([e, np.zeros_like(e)])[:, :, None] for e in (one_step, free)))
