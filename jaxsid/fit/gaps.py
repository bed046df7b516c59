"""Least-squares fits of records whose missing outputs leave few rows whole."""

from collections.abc import Callable

from jaxsid.core.errors import InputError
from jaxsid.core.precision import traced
from jaxsid.model.info import Info
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.records.lags import Regressors
from jaxsid.solvers.imputation import imputed, missing_share
from jaxsid.solvers.least_squares import blocks

# Samples per regressor: of whole rows that suffice, and of measured ones without which none do.
_PLENTY, _FEWEST = 20, 4
# Stand-ins show nothing of a plant's structure, so they must not outnumber the samples.
_MOSTLY = 0.6


def lacks_whole_rows(data: Data, table: Regressors) -> bool:
    """Whether too few rows have all their lagged outputs for least squares."""
    if traced(data) or not len(table.y.lag) or not (share := missing_share(data)):
        return False
    scaling, outputs = Scaling.of(data), range(len(data.outputs))
    whole = min(sum(b.weight.sum() for b in blocks(data, table, scaling, [j])) for j in outputs)
    return whole < min((1 - share) * len(data) / 4, _PLENTY * table.size)


def with_whole_rows(data: Data, table: Regressors, selects: bool) -> Data:
    """`data` if enough of its rows are whole, and else with stand-ins."""
    if not lacks_whole_rows(data, table):
        return data
    share = missing_share(data)
    measured = round((1 - share) * len(data))
    if measured < _FEWEST * table.size or (selects and share > _MOSTLY):
        raise InputError(
            f"too few rows: an output is measured in {measured:,} of {len(data):,}, and few "
            "have all their lagged outputs; use fewer lags, or a model that needs "
            "no past outputs, from fit_process or from train on a state_space start"
        )
    return imputed(data, strict=True)


def fit_across_gaps(
    fit: Callable[[Data], Model], data: Data, table: Regressors, selects: bool = False
) -> Model:
    """`fit(data)` or, if it needs stand-ins, their fit trained on the true samples."""
    filled = with_whole_rows(data, table, selects)
    if filled is data:
        return fit(data)
    from jaxsid.fit.training.train import train  # Most fits never need to load it.

    # Far-apart samples hold no one-step errors.
    horizon = "free" if data.inputs and missing_share(data) > _MOSTLY else 1
    return train(fit(filled).with_info(ranges=Info.of(data).ranges, fingerprint=()), data, horizon)
