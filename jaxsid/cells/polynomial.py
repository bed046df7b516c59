"""The polynomial NARX and NARMAX cell."""

import functools
import operator
from dataclasses import replace
from itertools import compress
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxsid.cells.base import Cell, Hidden, Outputs, RegressorVector
from jaxsid.core.precision import array_module, bucket, pad_axis


def monomials(x: Float[Any, "regressors *rows"], terms: Int[Any, "*terms degree"]) -> Array:
    """The product of the regressors that each term lists, as `(*terms, *rows)`. -1 stands for 1."""
    xp = x.__array_namespace__()
    variables = xp.concatenate([xp.ones((1, *x.shape[1:]), x.dtype), x])

    def factor(indices: Any) -> Array:
        if xp is np:
            return variables[indices]
        return variables.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)

    factors = (factor(terms[..., place] + 1) for place in range(terms.shape[-1]))
    # Repeated products have a finite gradient at zero, which powers do not.
    return functools.reduce(operator.mul, factors)


class Polynomial(Cell):
    """For each output, a weighted sum of monomials and of its own past one-step errors.

    A term is a row of regressor indices padded with -1, so a row of all -1 is the constant.
    Outputs may have different numbers of terms: `active` is false for the filler. `noise[j, k]`
    weighs output j's error k + 1 samples back; those errors are the hidden state.
    """

    terms: Int[Any, "outputs terms degree"]
    coefficients: Float[Any, "outputs terms"]
    active: Bool[Any, "outputs terms"]
    noise: Float[Any, "outputs noise_lags"]
    regressor_count: int = eqx.field(static=True)

    @staticmethod
    def of(terms: Any, coefficients: Any, regressor_count: int, noise: Any = None) -> "Polynomial":
        """From a list of terms for each output, each term a sequence of regressor indices."""
        width = max(1, *map(len, terms))
        degree = max([1, *(len(term) for own in terms for term in own)])
        rows = [[sorted(i for i in term if i >= 0) for term in own] for own in terms]
        rows = [own + [[]] * (width - len(own)) for own in rows]
        leaves = (
            np.array([[t + [-1] * (degree - len(t)) for t in own] for own in rows], np.int32),
            np.array([[*own, *[0] * (width - len(own))] for own in coefficients], float),
            np.array([[place < len(own) for place in range(width)] for own in terms]),
            np.zeros((len(terms), 0)) if noise is None else np.array(noise, float),
        )
        return _layout(regressor_count).unflatten(leaves)

    def output(self, hidden: Hidden, x: RegressorVector) -> Outputs:
        total = (self.coefficients * monomials(x, self.terms)).sum(axis=1)
        if not self.hidden_size:
            return total
        return total + (self.noise * hidden.reshape(self.noise.shape)).sum(axis=1)

    def on_host(self, x: Float[np.ndarray, "regressors rows"]) -> Float[Any, "outputs rows"]:
        return (self.coefficients[:, None] @ monomials(x, self.terms))[:, 0]

    def advance(self, hidden: Hidden, x: RegressorVector, error: Outputs) -> Hidden:
        if not self.hidden_size:
            return hidden
        past = hidden.reshape(self.noise.shape)
        return jnp.concatenate([error[:, None], past[:, :-1]], axis=1).reshape(-1)

    @property
    def hidden_size(self) -> int:
        return self.noise.size

    @property
    def degree(self) -> int:
        return int((self.terms >= 0).sum(axis=2).max())

    @property
    def family(self) -> str:
        return "polynomial"

    @property
    def structure(self) -> str:
        count, lags = int(self.active.sum()), self.noise.shape[1]
        noise = f", {lags} noise lag{'s' * (lags > 1)}" if lags else ""
        return f"{count} term{'s' * (count != 1)} of degree {self.degree}{noise}"

    def trainable(self) -> Any:
        return replace(self, terms=False, coefficients=self.active, active=False, noise=True)

    def decayed(self) -> Any:
        varying = array_module(self.terms).any(self.terms >= 0, axis=2)
        return replace(self.trainable(), coefficients=self.active & varying)

    def padded(self) -> Self:
        size = bucket(self.terms.shape[1])
        if size == self.terms.shape[1]:
            return self
        return replace(
            self,
            terms=pad_axis(self.terms, size, axis=1, value=-1),
            coefficients=pad_axis(self.coefficients, size, axis=1),
            active=pad_axis(self.active, size, axis=1),
        )

    def trimmed(self) -> tuple[Any, Bool[np.ndarray, " regressors"]]:
        return trimmed(self.terms, self.coefficients, self.active, self.noise, self.regressor_count)


@functools.cache
def _layout(regressor_count: int) -> Any:
    """Equinox's checks of a new module would take a tenth of a short fit."""
    return jax.tree.structure(Polynomial(0, 0, 0, 0, regressor_count))


def trimmed(
    terms: Any, coefficients: Any, active: Any, noise: Any, regressor_count: int
) -> tuple[Polynomial, Bool[np.ndarray, " regressors"]]:
    """The cell of these fields without filler or unused regressors, and those that it keeps."""
    terms, coefficients = (
        [list(compress(*own)) for own in zip(table.tolist(), active.tolist(), strict=True)]
        for table in (terms, coefficients)
    )
    used = sorted({index for own in terms for term in own for index in term} - {-1})
    terms = [[[used.index(index) for index in t if index >= 0] for t in own] for own in terms]
    kept = np.zeros(regressor_count, bool)
    kept[used] = True
    return Polynomial.of(terms, coefficients, len(used), noise), kept
