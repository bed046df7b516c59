"""What every fit checks first."""

import warnings

from jaxsid.core.errors import DataWarning, InputError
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
    if warmup is not None and table.reach > warmup:
        raise InputError(f"the lags reach back {table.reach} samples, past the warm-up of {warmup}")
    longest = max(len(record.y) for record in data.records)
    if longest <= table.reach:
        raise InputError(f"too few rows: {longest}, with lags that reach back {table.reach}")
    for index, problem in uninformative_inputs(data).items():
        if index in table.u.channel:
            warnings.warn(problem, DataWarning, stacklevel=4)
    return table
