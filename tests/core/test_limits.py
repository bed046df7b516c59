"""Counts that would fill the memory, or run for hours, are refused at once."""

import jax
import numpy as np
import pytest

import jaxsid
from jaxsid import InputError, Lags, evolve, systems
from jaxsid.cells.linear import Linear
from tests.analysis.models import first_order

MANY = 10**10
KEY = jax.random.key(0)


def run(generations, spares=0.25, **options):
    search = evolve.NSGA2(lambda key, x, args: x**2, spares=spares)
    return evolve.run(search, evolve.init(KEY, np.eye(4, 2)), generations, **options)


def linear():
    return jaxsid.linearise(first_order(0.5))


def series():
    return jaxsid.Model(Linear(np.array([[0.5]]), np.ones(1)), Lags(1), inputs=0)


JOBS = {
    "step": lambda: linear().step_response(MANY),
    "step, in NumPy's integers": lambda: linear().step_response(np.int64(2**62)),
    "drawn step": lambda: jaxsid.plot.step(linear(), samples=MANY),
    "frequencies": lambda: linear().frequency_response(range(MANY)),
    "phase": lambda: jaxsid.plot.frequency(linear(), omega=[1e12]),
    "static curve": lambda: jaxsid.static_curve(first_order(0.5), values=np.zeros(10**6)),
    "simulate": lambda: jaxsid.simulate(series(), MANY, "zeros"),
    "prbs": lambda: systems.prbs(MANY, order=8),
    "aprbs": lambda: systems.aprbs(MANY),
    "multisine": lambda: systems.multisine(MANY, (0.1, 0.2)),
    "period": lambda: systems.multisine(10, (0.1, 0.2), period=MANY),
    "chirp": lambda: systems.chirp(MANY, (0.1, 0.2)),
    "example": lambda: systems.example("duffing", 10**8),
    "records": lambda: systems.kondo_records(samples=1, records=10**8),
    "generations": lambda: run(10**8),
    "generations in chunks": lambda: run(10**400, progress=print),
    "spares": lambda: run(1, spares=1e9),
    "mgg": lambda: evolve.mgg(lambda x, args: x.sum(), KEY, np.eye(3), 10**9),
    "crossovers": lambda: evolve.mgg(lambda x, args: x.sum(), KEY, np.eye(3), 1, crossovers=10**5),
    "tournament": lambda: evolve.tournament(KEY, np.ones(2, int), np.ones(2), MANY),
    "ranks": lambda: evolve.fonseca_rank(np.zeros((10**6, 3))),
    "domination": lambda: evolve.domination_matrix(np.zeros((10**5, 2))),
    "hypervolume": lambda: evolve.hypervolume(np.zeros((100, 8)), np.ones(8), exact=True),
    "directions": lambda: evolve.reference_directions(20, 50),
    "rbf": lambda: jaxsid.fit_pareto_rbf(systems.example("linear", 50), generations=10**8),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_huge_count_is_refused(job):
    with pytest.raises(InputError, match=r"needs .* (bytes|operations), which is past the limit"):
        JOBS[job]()


@pytest.mark.parametrize("samples", [-1, 2.5, "9"])
def test_a_step_response_takes_a_whole_number(samples):
    with pytest.raises(InputError, match="samples takes a whole number"):
        linear().step_response(samples)


def test_huge_options_with_a_small_result_cost_nothing():
    assert np.ptp(systems.prbs(5, hold=MANY)) == np.ptp(systems.aprbs(5, hold=(MANY, 10**30))) == 0
    whole = run(40)[1]
    for chunk in (1, MANY):
        np.testing.assert_array_equal(run(40, progress=lambda state: None, chunk=chunk)[1], whole)


def test_a_few_rows_have_a_hypervolume_in_eight_objectives():
    volume = evolve.hypervolume(0.5 * np.eye(2, 8), np.ones(8))
    assert volume == pytest.approx(0.5 + 0.5 - 0.25)
