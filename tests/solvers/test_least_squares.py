"""Streamed least squares against plain NumPy."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

import jaxsid
from jaxsid.solvers.least_squares import blocks, gram, solve_triangle, triangle
from jaxsid.solvers.moments import gram_by_moments
from jaxsid.solvers.regression import Regression, Rows
from jaxsid.solvers.terms import Monomials, candidate_terms

TABLE = jaxsid.Lags(na=1, nb=2, nk=0).regressors(inputs=1, outputs=2)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    us, ys = ([rng.normal(1, 1, (n, width)) for n in (1500, 1, 900)] for width in (1, 2))
    us[0][7] = ys[2][30, 1] = np.nan
    return jaxsid.Data(u=us, y=ys)


def columns(data, degree):
    """[monomials, outputs] of the complete rows."""
    rows = [
        [*y[t - 1], u[t, 0], u[t - 1, 0], *y[t]] for u, y in data.records for t in range(1, len(y))
    ]
    rows = np.array([row for row in rows if not np.isnan(row).any()])
    terms = [
        rows[:, list(term)].prod(axis=1)
        for size in range(degree + 1)
        for term in itertools.combinations_with_replacement(range(4), size)
    ]
    return np.column_stack([*terms, rows[:, 4:]])


def stream(data, size=1024):
    return blocks(data, TABLE, jaxsid.Scaling.identity(1, 2), size=size)


@pytest.mark.parametrize("size", [100, 2048])
def test_gram_and_triangle_skip_gaps_and_joins(data, size):
    z, design = columns(data, 2), Monomials(candidate_terms(4, 2))
    matrix, count = gram(design, stream(data, size))
    factor, _ = triangle(design, stream(data, size))
    assert count == len(z) == 1499 + 899 - 4
    np.testing.assert_allclose(matrix, z.T @ z, rtol=1e-11)
    np.testing.assert_allclose(factor.T @ factor, z.T @ z, rtol=1e-11)
    expected = np.linalg.lstsq(z[:, :15], z[:, 15:])[0]
    np.testing.assert_allclose(solve_triangle(factor, 15, np.arange(15)), expected, atol=1e-11)


def test_some_rows_of_the_gram_matrix(data):
    z = columns(data, 2)
    found, _ = gram(Monomials(candidate_terms(4, 2)), stream(data), columns=np.array([16, 3]))
    np.testing.assert_allclose(found, [*(z.T @ z)[[16, 3]], (z * z).sum(axis=0)], rtol=1e-11)


@pytest.mark.parametrize("degree", [2, 3])
def test_moments_give_the_whole_gram_matrix(data, degree):
    z = columns(data, degree)
    matrix, _ = gram_by_moments(stream(data), 4, degree, 2, None)
    np.testing.assert_allclose(matrix, z.T @ z, rtol=1e-11)


@pytest.mark.parametrize("precise", [False, True])
def test_raw_products_follow_from_centred_ones(data, precise):
    rows = Rows(data, TABLE, jaxsid.Scaling.of(data), (0, 1))
    centred = Regression(rows, candidate_terms(4, 2), precise)
    z = columns(data, 2)
    raw = centred.rescaled(jaxsid.Scaling.identity(1, 2))
    np.testing.assert_allclose(raw.matrix, z.T @ z, rtol=1e-10)


MESH = """
import jax, numpy as np, jaxsid
assert jax.device_count() == 4
rng = np.random.default_rng(0)
u = rng.normal(size=30_000)
y = np.convolve(u**3, [0, 1, 0.5])[:-2] + 0.1 * rng.normal(size=len(u))
noisy, lags = jaxsid.Data(u=u, y=y), jaxsid.Lags(3, 3)
smooth = np.sin(np.arange(3000) / 200)
stiff = jaxsid.Data(u=smooth, y=np.tanh(smooth + 1e-6 * u[:3000]))
square = jax.make_mesh((2, 2), ("a", "b"))
three = jax.sharding.Mesh(np.array(jax.devices()[:3]), ("rows",))
for mesh, data in ((square, noisy), (three, stiff)):
    one, many = (jaxsid.fit_arx(data, lags, mesh=m).cell for m in (None, mesh))
    np.testing.assert_allclose(many.weights, one.weights, rtol=1e-6, atol=1e-10)
one, many = (jaxsid.fit_polynomial(noisy, lags, terms=4, mesh=m).cell for m in (None, square))
np.testing.assert_array_equal(many.terms, one.terms)
np.testing.assert_allclose(many.coefficients, one.coefficients, atol=1e-10)
"""


def test_a_mesh_agrees_with_one_device():
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", MESH], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
