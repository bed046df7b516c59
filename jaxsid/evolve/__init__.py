"""Evolutionary search for any problem, as pure JAX functions. All objectives are minimised."""

from jaxsid.evolve.evaluation import Evaluation
from jaxsid.evolve.generation_gap import MGGState, mgg, mgg_step
from jaxsid.evolve.indicators import hypervolume, igd, igd_plus
from jaxsid.evolve.nsga2 import NSGA2, State, ask, init, run, step, tell
from jaxsid.evolve.nsga3 import NSGA3, Niching, reference_directions
from jaxsid.evolve.operators import (
    bit_flip,
    limit_count,
    polynomial_mutation,
    sbx,
    undx,
    uniform_crossover,
)
from jaxsid.evolve.ranking import domination_matrix, fonseca_rank, front_rank, pareto_mask
from jaxsid.evolve.selection import crowding_distance, spacing, survivors, tournament
from jaxsid.evolve.variation import MaxCount, Variation

__all__ = [
    "NSGA2",
    "NSGA3",
    "Evaluation",
    "MGGState",
    "MaxCount",
    "Niching",
    "State",
    "Variation",
    "ask",
    "bit_flip",
    "crowding_distance",
    "domination_matrix",
    "fonseca_rank",
    "front_rank",
    "hypervolume",
    "igd",
    "igd_plus",
    "init",
    "limit_count",
    "mgg",
    "mgg_step",
    "pareto_mask",
    "polynomial_mutation",
    "reference_directions",
    "run",
    "sbx",
    "spacing",
    "step",
    "survivors",
    "tell",
    "tournament",
    "undx",
    "uniform_crossover",
]
