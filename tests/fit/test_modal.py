"""Many lightly damped modes, around a small nonlinearity."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxsid
from jaxsid import Data
from jaxsid.fit.family import built_in
from jaxsid.fit.scope import scope_of

ANGLES = np.linspace(0.25, 2.2, 8)


def structure(seed, rows=3000, joint=0.0, modes=8):
    """Modes that share one input and one sensor, and a soft joint that couples them."""
    generator = np.random.default_rng(seed)
    poles, shape = 0.985 * np.exp(1j * ANGLES[:modes]), np.cos(np.arange(modes))
    u, z, y = generator.normal(size=rows), np.zeros(modes, complex), np.zeros(rows)
    for t in range(rows):
        y[t] = z.imag.sum()
        z = poles * z + 0.1 * (u[t] - joint * shape * np.tanh(shape @ z.imag))
    return Data(u=u, y=y + 0.01 * generator.normal(size=rows))


def linear_start(data):
    family, scope = built_in("modal")[0], scope_of(data, None, "free", None, None)
    return [family.start(order, data, scope) for order in family.structures(scope)]


def test_the_start_has_the_plants_poles_and_is_offered_only_for_many_modes():
    (model,) = linear_start(structure(0))
    a, b = model.cell.poles.T
    assert_allclose(np.sort(abs(np.angle(a + 1j * b))), ANGLES, atol=1e-3)
    assert_allclose(np.hypot(a, b), 0.985, atol=1e-3)
    assert jaxsid.score(model, structure(1)).fit > 97
    assert linear_start(structure(0, modes=3)) == []


def test_no_pole_leaves_the_unit_circle():
    data = structure(0)
    (model,) = linear_start(data)
    signs = np.resize([1.0, -1.0], 8)
    wild = model.replaced(cell=replace(model.cell, poles=2 * model.cell.poles, signs=signs))
    u = float(model.scaling.u_offset[0])
    assert max(abs(jaxsid.linearise(wild, u=u).poles)) == pytest.approx(0.9999)


def test_a_joint_is_learned_and_the_model_is_saved(tmp_path):
    data, fresh = structure(0, joint=0.5), structure(1, joint=0.5)
    front = jaxsid.identify(data, families=["modal"], effort="quick")
    errors = [jaxsid.score(model, fresh).rmse for model in (front[0], front.best)]
    assert "linear" in front[0].structure and errors[1] < 0.5 * errors[0]
    jaxsid.save(front, tmp_path / "set.jaxsid")
    assert jaxsid.score(jaxsid.load(tmp_path / "set.jaxsid"), fresh).rmse == errors[1]
