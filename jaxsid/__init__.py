"""Nonlinear system identification in JAX.

Names are imported on first use, so that the command line answers without loading JAX.
"""

import gc
import importlib
from types import ModuleType
from typing import Any

__version__ = "0.3.0"

_NAMES = {
    "analysis.equations": ("equation", "error_reduction"),
    "analysis.transfer": ("arx_polynomials", "poles", "static_gain"),
    "analysis.intervals": ("predict_interval", "simulate_interval"),
    "analysis.linearisation": ("Linearisation", "linearise"),
    "analysis.static_curve": ("static_curve",),
    "analysis.online": ("Filter",),
    "analysis.parameters": ("parameters",),
    "analysis.residuals": ("residual_tests",),
    "analysis.spectra.estimate": ("frequency_estimate",),
    "analysis.spectra.result": ("FrequencyEstimate",),
    "analysis.state_equations": ("state_vector",),
    "analysis.tuning": ("tune_pid",),
    "analysis.validity": ("error_by_horizon", "outside_training"),
    "cells.base": ("Cell",),
    "cells.rbf": ("gaussian_basis",),
    "records.data": ("Data",),
    "core.compile_cache": ("enable_compile_cache",),
    "core.errors": ("DataWarning", "DivergenceWarning", "InputError"),
    "fit.arx": ("fit_arx",),
    "fit.arx_orders": ("search_arx_orders",),
    "fit.physical.start": ("ode",),
    "cells.parameter": ("Parameter",),
    "fit.process": ("fit_process",),
    "fit.transfer": ("fit_transfer",),
    "fit.polynomial": ("fit_polynomial",),
    "export.python_control": ("to_control",),
    "fit.mlp": ("mlp",),
    "fit.rmlp": ("rmlp",),
    "fit.state_space": ("state_space",),
    "fit.training.information": ("information",),
    "fit.training.train": ("train", "train_each"),
    "export.estimator": ("Regressor",),
    "export.c_code": ("export_c",),
    "export.fmu": ("export_fmu",),
    "export.functions": ("export_casadi", "to_casadi"),
    "readers.reading": ("read",),
    "readers.writing": ("write_csv",),
    "records.resampling": ("decimate", "resample"),
    "search.pareto_rbf": ("fit_pareto_rbf",),
    "diagnose.diagnosis": ("Diagnosis",),
    "fit.family": ("Family",),
    "fit.scope": ("Scope",),
    "records.lags": ("Lags",),
    "model.disturbance": ("Disturbance",),
    "model.ensemble": ("Ensemble",),
    "model.files": ("load", "save"),
    "model.held_out": ("calibrate",),
    "model.pareto": ("ParetoSet",),
    "model.prediction": ("predict", "simulate"),
    "model.scaling": ("Scaling",),
    "model.scores": ("Score", "compare", "score"),
    "model.single": ("Model",),
    "search.identify": ("identify",),
    "report.page": ("write_report",),
}
_MODULES = ("cells", "diagnose", "evolve", "plot", "systems")
_HOMES = {name: module for module, names in _NAMES.items() for name in names}
# These load an optional extra, so `import *` leaves them out.
_OPTIONAL = {"Regressor", "export_c", "export_casadi", "export_fmu", "to_casadi"}

__all__ = sorted({*_HOMES, *_MODULES} - _OPTIONAL)  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return _load(name)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(_load(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__


def _load(module: str) -> ModuleType:
    # Loading JAX makes many objects and no garbage, so collections on the way are wasted time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return importlib.import_module(f"{__name__}.{module}")
    finally:
        if collecting:
            gc.enable()
