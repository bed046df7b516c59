"""Pictures by which to choose a model and judge it."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogFormatter, LogLocator, MaxNLocator, StrMethodFormatter

from jaxsid.analysis.residuals import Correlation, ResidualTests, residual_tests
from jaxsid.analysis.validity import error_by_horizon
from jaxsid.core.errors import InputError
from jaxsid.model.ensemble import as_model
from jaxsid.model.pareto import ParetoSet
from jaxsid.model.rollout import horizon_name
from jaxsid.plot.axes import GUIDE, MEASURED, MODEL, WARNING, grid, label, legend_above
from jaxsid.records.data import Data


def pareto(front: ParetoSet, ax: Any = None) -> Any:
    """Each member's held-out error against its size, by family, with the best one ringed."""
    if not isinstance(front, ParetoSet):
        raise InputError(f"a Pareto set is expected, not {type(front).__name__}")
    panels, ax = grid(ax, 1)
    panel, sizes = panels[0, 0], front.sizes
    errors = np.where(np.isfinite(front.errors), front.errors, np.nan)
    panel.plot(sizes, np.fmin.accumulate(errors), drawstyle="steps-post", color=GUIDE, linewidth=1)
    families = np.array([member.family for member in front])
    for index, family in enumerate(dict.fromkeys(families)):
        own = families == family
        panel.plot(sizes[own], errors[own], "os^Dv<>"[index % 7], label=family)
    ring = {"markersize": 14, "markerfacecolor": "none", "color": MEASURED}
    panel.plot(sizes[front.best_index], errors[front.best_index], "o", label="best", **ring)
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    for axis, scale, values in (
        (panel.xaxis, panel.set_xscale, sizes),
        (panel.yaxis, panel.set_yscale, errors),
    ):
        if 0 < 20 * np.fmin.reduce(values) < np.fmax.reduce(values):
            scale("log")
            if np.fmax.reduce(values) < 1000 * np.fmin.reduce(values):
                axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter(StrMethodFormatter("{x:g}"))
            axis.set_minor_formatter(LogFormatter(labelOnlyBase=True))
    error = f"held-out {horizon_name(front.horizon)} RMSE\n/ standard deviation"
    label(panel, next(iter(front.objectives)), error)
    panel.margins(y=0.1)
    legend_above(panel)
    return ax


def horizons(
    model: Any, data: Data, longest: int = 32, warmup: int | None = None, ax: Any = None
) -> Any:
    """RMSE against the prediction horizon, an axes per output, with free run as a dashed line."""
    model = as_model(model)
    errors = np.array([row[1:] for row in error_by_horizon(model, data, longest, warmup).rows])
    # Past this a run has diverged in all but name, and would overflow the axis.
    errors[errors > 1e100] = np.nan
    panels, ax = grid(ax, len(model.outputs), sharex=True)
    for panel, name, rmse in zip(panels.flat, model.outputs, errors.T, strict=True):
        panel.plot(range(1, longest + 1), rmse[:-1], ".-", color=MODEL, label="k steps ahead")
        free = "free run diverges" if np.isnan(rmse[-1]) else "free run"
        panel.plot([1, longest], [rmse[-1]] * 2, "--", color=MEASURED, label=free)
        panel.set_ylim(0, 1.1 * np.nan_to_num(rmse).max() or 1)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        label(panel, y=f"RMSE of\n{model.channels.label(name)}")
    legend_above(panels[0, 0])
    panels[-1, 0].set_xlabel("horizon k [samples]")
    return ax


def residuals(model: Any, data: Data | None = None, ax: Any = None, **options: Any) -> Any:
    """An axes per test: its band shaded, its limit dashed and the lags that fail in red.

    Takes a model, data and the options of `residual_tests`, or that function's result. Axes left
    over are hidden.
    """
    if isinstance(model, ResidualTests):
        tests = model.tests
    elif data is None:
        raise InputError("give a model and data, or the result of residual_tests")
    else:
        tests = residual_tests(model, data, **options).tests
    shape = -(-len(tests) // 3), min(len(tests), 3)
    panels, ax = grid(ax, *((np.size(ax), 1) if np.size(ax) >= len(tests) else shape))
    for panel, test in zip(panels.flat, tests, strict=False):
        _correlation(panel, test)
    for panel in panels.flat[len(tests) :]:
        panel.set_visible(False)
    return ax


def _correlation(axes: Axes, test: Correlation) -> None:
    band, limit = (np.where(np.isfinite(bound), bound, np.nan) for bound in (test.band, test.limit))
    axes.fill_between(test.lags, -band, band, color=MODEL, alpha=0.15, linewidth=0)
    judged = np.where(test.lags >= 0, limit, np.nan)
    axes.plot(test.lags, np.column_stack([judged, -judged]), "--", color=GUIDE, linewidth=1)
    colours = [WARNING if failed else MODEL for failed in abs(test.values) > judged]
    axes.vlines(test.lags, 0, test.values, colors=colours, linewidth=1.5)
    signals = f"output {test.output}" + (f"\ninput {test.input}" if test.input else "")
    label(axes, "lag", title=f"{signals}\n{test.name}: {'pass' if test.passed else 'FAIL'}")
