"""RBF networks: greedy selection, and the fixed-shape search beneath `fit_pareto_rbf`."""

from jaxsid.fit.rbf.greedy import greedy_rbf_path
from jaxsid.fit.rbf.problem import Problem, make_problem
from jaxsid.fit.rbf.search import KONDO, Population, Search, kondo_objectives, search_centres
from jaxsid.fit.rbf.solvers import UNDX, Ridge

__all__ = [
    "KONDO",
    "UNDX",
    "Population",
    "Problem",
    "Ridge",
    "Search",
    "greedy_rbf_path",
    "kondo_objectives",
    "make_problem",
    "search_centres",
]
