"""Process models: a gain, lags and a dead time from each input to each output."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxsid.core import limits
from jaxsid.core.errors import InputError
from jaxsid.core.parallel import one_blas_thread
from jaxsid.fit.linear_models import check_records
from jaxsid.fit.process.cell import process_of
from jaxsid.fit.process.options import path_rules
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.solvers.arma import DISTURBANCES, Noise
from jaxsid.solvers.prediction_error import polished
from jaxsid.solvers.process.forms import Paths, Rules
from jaxsid.solvers.process.search import refitted, searched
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
    if not isinstance(disturbance, str) or disturbance not in DISTURBANCES:
        raise InputError(f"the disturbance is one of {list(DISTURBANCES)}, not {disturbance!r}")
    check_records(data)
    scaling = _scaling(data)
    common = {"order": order, "underdamped": underdamped, "integrator": integrator, "zero": zero}
    common |= {"gain": gain, "dead_time": dead_time}
    rules = path_rules(data, scaling, direct, None, common, paths or {})
    return _fitted(data, scaling, rules, DISTURBANCES[disturbance])


def process_model(
    data: Data,
    *,
    direct: bool | Sequence[bool] = False,
    longest_delay: int | None = None,
    like: Model | None = None,
    disturbance: str = "auto",
) -> Model:
    """`fit_process` without its checks of the records' values.

    `like` is an earlier result, whose structure is kept. The model's `reach` is at most 2 more than
    `longest_delay`, which is in samples.
    """
    scaling = _scaling(data) if like is None else like.scaling
    rules = path_rules(data, scaling, direct, longest_delay, {}, {})
    return _fitted(data, scaling, rules, DISTURBANCES[disturbance], like)


def _scaling(data: Data) -> Scaling:
    if not data.inputs:
        raise InputError("a process model needs an input; fit_transfer fits noise alone")
    limits.check("paths", len(data.inputs) * len(data.outputs))
    return Scaling.of(data)


@np.errstate(all="ignore")
def _fitted(
    data: Data,
    scaling: Scaling,
    rules: Sequence[Sequence[Rules]],
    noises: Sequence[Noise],
    like: Model | None = None,
) -> Model:
    with one_blas_thread():
        estimates = []
        for output, series in enumerate(output_series(data, scaling)):
            meaning = Paths(rules[output], series.longest)
            if like is None:
                estimates.append(polished(searched(series, meaning, noises), 0.01))
            else:
                earlier = like.info.details["process_values"][output]
                estimates.append(refitted(series, meaning, {(n, k): v for n, k, v in earlier}))
        model = process_of(data, scaling, estimates)
    values = [[[*key, value] for key, value in each.values.items()] for each in estimates]
    return model.with_info(details={**model.info.details, "process_values": values})
