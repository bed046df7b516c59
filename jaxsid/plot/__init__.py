"""Pictures of records and models.

Each function draws on `ax`, one Matplotlib axes or an array of them, and returns the same. Without
`ax` it makes a new figure.
"""

from jaxsid.plot.judgement import horizons, pareto, residuals
from jaxsid.plot.records import data, fit
from jaxsid.plot.responses import frequency, static_curve, step
from jaxsid.plot.tuning import closed_loop

__all__ = [
    "closed_loop",
    "data",
    "fit",
    "frequency",
    "horizons",
    "pareto",
    "residuals",
    "static_curve",
    "step",
]
