import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsid
from jaxsid.cells.rbf import RBF

GENERATOR = np.random.default_rng(0)
X, CENTRES = GENERATOR.normal(size=(5, 2)), GENERATOR.normal(size=(3, 2))
WIDTHS = GENERATOR.uniform(0.5, 2, (3, 2))
CELL = RBF(CENTRES, WIDTHS, GENERATOR.normal(size=(2, 3)), [1, -1], GENERATOR.normal(size=(2, 2)))


def oracle(widths):
    pairs = list(zip(CENTRES, np.broadcast_to(widths, (3, 2)), strict=True))
    return np.array([[np.exp(-np.sum(((x - c) / w) ** 2) / 2) for c, w in pairs] for x in X])


@pytest.mark.parametrize(
    ("given", "meant"),
    [(2, 2), (WIDTHS[:, 0], WIDTHS[:, :1]), (WIDTHS[:1], WIDTHS[:1]), (WIDTHS, WIDTHS)],
)
def test_gaussian_basis_takes_every_form_of_width(given, meant):
    np.testing.assert_allclose(jaxsid.gaussian_basis(X, CENTRES, given), oracle(meant), rtol=1e-6)


def test_gaussian_basis_under_jit_vmap_and_grad():
    def basis(x):
        return jaxsid.gaussian_basis(x, CENTRES, WIDTHS)

    np.testing.assert_allclose(jax.jit(jax.vmap(basis))(X), oracle(WIDTHS), atol=1e-6)
    slope = -(oracle(WIDTHS)[0][:, None] * (X[0] - CENTRES) / WIDTHS**2).sum(axis=0)
    np.testing.assert_allclose(jax.grad(lambda x: basis(x).sum())(X[0]), slope, atol=1e-6)
    assert np.isfinite(jax.grad(lambda x: basis(x).sum())(CENTRES[0])).all()
    assert basis(X).dtype == np.float64


@pytest.mark.parametrize(
    ("x", "widths", "message"),
    [(X[:, :1], 1, "coordinates"), (X, np.ones(2), "3 centres"), (X, 0, "positive")],
)
def test_gaussian_basis_refuses(x, widths, message):
    with pytest.raises(jaxsid.InputError, match=message):
        jaxsid.gaussian_basis(x, CENTRES, widths)


def test_padding_changes_neither_output_nor_count_and_has_finite_gradients():
    padded = CELL.adapting().padded()
    expected = CELL.weights @ oracle(WIDTHS)[0] + CELL.linear @ X[0] + CELL.bias
    np.testing.assert_allclose(padded.output(None, X[0]), expected, atol=1e-6)
    assert (CELL.parameter_count, padded.parameter_count) == (12, 24)
    assert len(padded.centres) > 3 and padded.structure == "3 centres"
    assert eqx.tree_equal(padded.trimmed()[0], CELL.adapting())
    slopes = eqx.filter_jit(eqx.filter_grad(lambda c: c.output(None, jnp.zeros(2)).sum()))(padded)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(slopes))


def test_only_the_gaussian_weights_decay():
    decayed = CELL.adapting().padded().decayed()
    assert decayed.weights.sum() == sum(np.sum(leaf) for leaf in jax.tree.leaves(decayed)) == 6
