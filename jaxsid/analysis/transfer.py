"""A linear model as A(q) y = B(q) u, in the user's units, with its poles and static gain."""

from typing import Any

import numpy as np
from jaxtyping import Complex, Float

from jaxsid.analysis.equations import algebraic_model, user_terms
from jaxsid.analysis.responses import settled_gain
from jaxsid.analysis.validity import typical_gain
from jaxsid.cells.linear import determinant_roots
from jaxsid.core.errors import InputError


def arx_polynomials(model: Any) -> tuple[Float[np.ndarray, "..."], Float[np.ndarray, "..."]]:
    """A and B in rising powers of q⁻¹. A starts with 1, and B with a zero per sample of delay.

    With one input and one output both are vectors. Otherwise A is `(outputs, outputs, powers)`
    and B `(outputs, inputs, powers)`. The constant term is left out.
    """
    a, b = _matrices(model)
    return (a[0, 0], b[0, 0]) if b.shape[:2] == (1, 1) else (a, b)


def poles(model: Any) -> Complex[np.ndarray, " poles"]:
    """The roots of det A, largest first. The model is stable if all lie inside the unit circle."""
    values = determinant_roots(_matrices(model)[0])
    return values[np.argsort(-np.abs(values), kind="stable")]


def static_gain(model: Any) -> float | Float[np.ndarray, "outputs inputs"]:
    """The settled change in each output per unit of each input; a number for one of each.

    A path that integrates gives NaN. It is an error if every path does.
    """
    a, b = _matrices(model)

    def transfer(logs: np.ndarray) -> np.ndarray:
        at = (part @ np.exp(-np.outer(np.arange(part.shape[2]), logs)) for part in (a, b))
        return np.linalg.solve(*(np.moveaxis(part, 2, 0) for part in at))

    memory, typical = max(a.shape[2], b.shape[2]), typical_gain(algebraic_model(model))
    gain = settled_gain(transfer, poles(model), memory, typical)
    if gain.size and np.isnan(gain).all():
        raise InputError("the model has a pole at 1, so it has no static gain")
    return float(gain[0, 0]) if gain.shape == (1, 1) else gain


def _matrices(model: Any) -> tuple[np.ndarray, np.ndarray]:
    single = algebraic_model(model)
    table, outputs = single.regressors, len(single.outputs)
    weights = np.zeros((outputs, table.size))
    for output, terms in enumerate(user_terms(single)):
        for term, weight in terms.items():
            if len(term) > 1:
                raise InputError("a linear model is needed, but this one has products of samples")
            weights[output, list(term)] = weight
    a = np.zeros((outputs, outputs, table.y.reach + 1))
    b = np.zeros((outputs, len(single.inputs), table.u.reach + 1))
    a[:, :, 0] = np.eye(outputs)
    a[:, table.y.channel, table.y.lag] -= weights[:, : len(table.y.lag)]
    b[:, table.u.channel, table.u.lag] = weights[:, len(table.y.lag) :]
    return a, b
