"""Users' own cells: each translated primitive against JAX itself."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxsid

casadi = pytest.importorskip("casadi")

MATRIX = np.arange(12.0).reshape(3, 4) / 7 + np.eye(3, 4)
KEY = jax.random.key(0)
ACTIVATIONS = "relu sigmoid softplus silu elu gelu leaky_relu hard_tanh softmax soft_sign".split()  # noqa: SIM905


def index(x):
    return (3 * x).astype(int)


def scans(x):
    def body(carry, row):
        return jnp.tanh(carry * x[0] + row), carry.sum()

    return [
        *lax.scan(body, x[:2], x, reverse=True),
        lax.scan(lambda c, row: (c * row + x[1], None), x[0], jnp.tile(x, 3))[0],
        lax.fori_loop(0, 3, lambda i, c: c * x[i], x),
        lax.map(jnp.sin, x),
    ]


FUNCTIONS = {
    "activations": lambda x: [getattr(jax.nn, name)(x) for name in ACTIVATIONS],
    "arithmetic": lambda x: [
        *(x**3, x**-2, x**2.0, abs(x) ** 0.3, x % 0.4, jnp.arctan2(x, x[0]), jnp.exp2(x)),
        *(lax.rsqrt(x * x), index(x) // 2, jnp.clip(x, -0.3, 0.2), jax.nn.gelu(x, False)),
        *((x > 0) & (x < 1) | ~jnp.isfinite(x), (x > 0).any(), (x > 0).all()),
    ],
    "moves": lambda x: [
        *(jnp.outer(x, x[:3]).T[::-1, 1::2], jnp.roll(x, 1), jnp.stack([x, -x], 1), *x),
        *(lax.pad(x, x[0], [(-1, 2, 1)]), jnp.pad(x.reshape(2, 2), 1), jnp.diag(x)),
    ],
    "reductions": lambda x: [
        *(x.prod(), x[:3].max(), x.argmin(), jnp.outer(x, x[:3]).argmax(axis=1), jnp.cumsum(x)),
        *(lax.cummin(x, reverse=True), jnp.linalg.norm(x), jnp.linalg.inv(MATRIX[:, :3]) @ x[:3]),
        jnp.einsum(
            "abc,cad->dab",
            jnp.outer(MATRIX, x).reshape(3, 4, 4),
            jnp.outer(x, MATRIX).reshape(4, 3, 4),
        ),
    ],
    "indexing": lambda x: [
        *(x[index(x)], jnp.asarray(MATRIX)[:, index(x[:2])], x[index(x[0])]),
        x.at[index(x)].get(mode="fill", fill_value=7),
        jnp.take_along_axis(jnp.outer(x, x), jnp.array([[1], [0], [3], [2]]), axis=1),
        *(x.at[1:3].set(x[:2]), x.at[jnp.array([0, 0, 9])].add(x[1:])),
        lax.dynamic_update_slice(jnp.outer(x, x), x.reshape(2, 2), (index(x[0]), index(x[1]))),
    ],
    "branches": lambda x: [
        lax.cond(x[0] > 0, jnp.log, jnp.cos, x[0]),
        lax.switch(index(x[1]), [jnp.sin, jnp.cos, jnp.tanh], x),
        jax.checkpoint(jnp.sin)(x),
        jax.grad(lambda v: jnp.tanh(v[1:] * v[0]).sum())(x),
    ],
    "scans": scans,
}


class Own(jaxsid.Cell):
    function: Callable = eqx.field(static=True)

    def output(self, hidden, x):
        values = jnp.concatenate([jnp.ravel(part).astype(float) for part in self.function(x)])
        return (values * np.cos(np.arange(len(values)))).sum()[None]


def static_model(function):
    return jaxsid.Model(Own(function), jaxsid.Lags(nb=1, nk=0), inputs=4)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_primitives_match_jax(name):
    model = static_model(FUNCTIONS[name])
    output = jaxsid.to_casadi(model).output
    state = model.initial_state(np.zeros((0, 4)), np.zeros(0))
    for u in np.random.default_rng(0).normal(size=(20, 4)):
        np.testing.assert_allclose(output([], u).full()[0], model.output(state, u), rtol=1e-11)


def test_derivatives_are_finite_at_zero_and_far_out():
    model = static_model(lambda x: [x**1.0, x**2, jax.nn.sigmoid(x), jax.nn.softplus(x)])
    u = casadi.SX.sym("u", 4)
    hessian = casadi.hessian(jaxsid.to_casadi(model).output([], u), u)
    for values in casadi.Function("d", [u], [*hessian])([0, -1e3, 1e3, 1]):
        assert np.isfinite(values.full()).all()


@pytest.mark.parametrize(
    ("function", "primitive"),
    [
        (jnp.sort, "sort"),
        (lambda x: lax.while_loop(lambda v: v[0] < 1, jnp.exp, x), "while"),
        (lambda x: x.at[index(x[:2])].set(0), "scatter"),
        (lambda x: index(x) & 1, "and"),
        (lambda x: x * jax.random.normal(KEY, (4,)), "random_bits"),
        (lambda x: jnp.fft.rfft(x).real, "fft"),
    ],
)
def test_an_unsupported_primitive_is_named(function, primitive, tmp_path):
    with pytest.raises(jaxsid.InputError, match=f"'{primitive}'"):
        jaxsid.export_c(static_model(lambda x: [function(x)]), tmp_path / "own.c")
    assert not list(tmp_path.iterdir())
