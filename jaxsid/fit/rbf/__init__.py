"""Pareto sets of RBF networks: the fit, and the fixed-shape search beneath it."""

from jaxsid.fit.rbf.front import KONDO, fit_pareto_rbf
from jaxsid.fit.rbf.greedy import greedy_rbf_path
from jaxsid.fit.rbf.problem import Problem, make_problem
from jaxsid.fit.rbf.search import Population, Search, kondo_objectives, search_centres
from jaxsid.fit.rbf.solvers import UNDX, Ridge

__all__ = [
    "KONDO",
    "UNDX",
    "Population",
    "Problem",
    "Ridge",
    "Search",
    "fit_pareto_rbf",
    "greedy_rbf_path",
    "kondo_objectives",
    "make_problem",
    "search_centres",
]
