"""What every fit checks first."""

import warnings
from collections.abc import Container

import numpy as np

from jaxsid.core.errors import DataWarning, InputError, check_count
from jaxsid.core.precision import array_module
from jaxsid.diagnose.faults import check_values
from jaxsid.diagnose.redundancy import uninformative_inputs
from jaxsid.records.data import Data, check_data
from jaxsid.records.lags import Lags, Regressors


def regressors_for(data: Data, lags: Lags, warmup: int | None = None) -> Regressors:
    """The table of `lags` on `data`, after the checks that all direct fits share."""
    table = table_for(data, lags, warmup)
    check_values(data)
    return table


def table_for(data: Data, lags: Lags, warmup: int | None = None) -> Regressors:
    """The table of `lags`, if it suits `data`."""
    check_data(data)
    if not isinstance(lags, Lags):
        raise InputError(f"a jaxsid.Lags is expected, not {type(lags).__name__}")
    table = lags.regressors(len(data.inputs), len(data.outputs))
    if warmup is not None and table.reach > check_count(warmup, "warmup", 0):
        raise InputError(f"the lags reach back {table.reach} samples, past the warm-up of {warmup}")
    if (longest := data.longest) <= table.reach:
        raise InputError(f"too few rows: {longest}, with lags that reach back {table.reach}")
    _warn_of_inputs(data, table.u.channel, stacklevel=5)
    return table


def check_records(data: Data) -> None:
    """For the prediction-error fits, which have no table of lags."""
    if array_module(check_data(data)) is not np:
        raise InputError("this fit runs on the host, so its records cannot be traced by JAX")
    check_values(data)
    _warn_of_inputs(data, range(len(data.inputs)), stacklevel=4)


def _warn_of_inputs(data: Data, used: Container[int], stacklevel: int) -> None:
    for index, problem in uninformative_inputs(data).items():
        if index in used:
            warnings.warn(problem, DataWarning, stacklevel=stacklevel)
