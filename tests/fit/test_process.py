"""Process models from logs of known plants."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxsid
from jaxsid import Data, fit_process
from tests import plants

FORMS = {
    "P1": ([2], [12, 1], 3.4),
    "P2": ([-1.5], [100, 25, 1], 0.7),
    "P2U": ([1], [36, 3, 1], 6.0),
    "P2Z": ([-12, 1], [100, 25, 1], 2.5),
    "P0I": ([0.02], [1, 0], 5.2),
    "P1I": ([0.02], [10, 1, 0], 1.5),
    "P1IZ": ([-0.3, 0.02], [10, 1, 0], 3.0),
}


def step(model, samples=150, **point):
    return jaxsid.linearise(model, **point).step_response(samples)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_found_and_sampled_exactly(form):
    rng = np.random.default_rng(0)
    u = plants.moves(rng, 1000, 50)
    y = plants.respond(u, *FORMS[form]) + 1e-4 * rng.normal(size=1000)
    data = Data(u=50 + 10 * u, y=300 + 10 * y)
    model = fit_process(data)
    assert model.cell.structure == form
    assert_allclose(step(model)[:, 0, 0], plants.step_response(*FORMS[form], 150), atol=3e-4)
    assert jaxsid.score(model, data).rmse < 2e-3
