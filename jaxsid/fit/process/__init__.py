"""Process models: a gain, lags and a dead time from each input to each output."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxsid.core import limits
from jaxsid.core.errors import InputError
from jaxsid.core.parallel import one_blas_thread
from jaxsid.fit.checks import check_records
from jaxsid.fit.process.cell import process_of
from jaxsid.fit.process.options import path_rules
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.solvers.arma import noises_named
from jaxsid.solvers.prediction_error import polished
from jaxsid.solvers.process.forms import Paths
from jaxsid.solvers.process.search import searched
from jaxsid.solvers.series import output_series

Bounds = float | tuple[float | None, float | None] | None


def fit_process(
    data: Data,
    *,
    order: int | None = None,
    underdamped: bool | None = None,
    integrator: bool | None = None,
    zero: bool | None = None,
    gain: Bounds = None,
    dead_time: Bounds = None,
    paths: Mapping[tuple[str, str], Mapping[str, Any]] | None = None,
    disturbance: str = "auto",
    direct: bool | Sequence[bool] = False,
) -> Model:
    """The process model of greatest likelihood. Whatever is None is chosen from the records.

    - `order`: the number of lags, 1 or 2, or 0 with an `integrator`.
    - `gain`, `dead_time`: a number, or `(lowest, highest)` with None for no bound, in the data's
      units. A gain of 0 says that there is no path.
    - `paths`: any of the options above for single paths, as `{("valve", "flow"): {"gain": 0}}`.
    - `disturbance`: "auto", "none", "ar", "arma" or "integrating".
    - `direct`: whether an input, or each, may show in the outputs of its own row.
    """
    noises = noises_named(disturbance)
    check_records(data)
    if not data.inputs:
        raise InputError("a process model needs an input; fit_transfer fits noise alone")
    limits.check("paths", len(data.inputs) * len(data.outputs))
    scaling = Scaling.of(data)
    common = {"order": order, "underdamped": underdamped, "integrator": integrator, "zero": zero}
    common |= {"gain": gain, "dead_time": dead_time}
    rules = path_rules(data, scaling, direct, common, paths or {})
    with one_blas_thread(), np.errstate(all="ignore"):
        estimates = [
            polished(searched(series, Paths(own, series.longest), noises), 0.01)
            for series, own in zip(output_series(data, scaling), rules, strict=True)
        ]
        model = process_of(data, scaling, estimates)
    # Scaled as the cell's gains are, for a `Filter` that adapts them.
    bounds = [list(path.gain) for own in rules for path in own]
    if np.isfinite(bounds).any():
        model = model.with_info(details={**model.info.details, "gain_bounds": bounds})
    return model
