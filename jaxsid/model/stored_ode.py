"""A physical cell as a file holds it: no code, but what the code computed."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxsid.cells.equation import Equation, Layout, first_states, parted
from jaxsid.cells.ode import ODE
from jaxsid.cells.parameter import physical
from jaxsid.core.errors import InputError
from jaxsid.core.precision import kernel, to_numpy

# As a part of a result's size. It allows for single precision, and for terms in new order.
_TOLERANCE = 1e-5


class StoredODE(NamedTuple):
    """The `cell` without its equations, and their `results` at the `points`, rates first."""

    cell: ODE
    layout: Layout
    points: Float[np.ndarray, "points states+inputs+parameters"]
    results: tuple[Float[np.ndarray, "points results"], ...]

    @staticmethod
    def of(cell: ODE) -> "StoredODE":
        """The points are those of training, and others round them and beyond."""
        generator, count = np.random.default_rng(0), len(cell.probes)
        scale = cell.scales.scale[: cell.probes.shape[1]]
        shares = np.repeat([0, 0.3, 3], count)[:, None]
        signals = np.tile(cell.probes, (3, 1))
        signals = signals + shares * scale * generator.standard_normal(signals.shape)
        raw = cell.raw + 0.1 * shares * generator.standard_normal((len(shares), len(cell.raw)))
        points = np.hstack([signals, physical(raw, cell.maps)])
        results = tuple(to_numpy(_applied(own, points)) for own in (cell.rates, cell.measure))
        return StoredODE(
            replace(cell, rates=None, measure=None), cell.rates.layout, points, results
        )

    def restored(self, others: Sequence[Any], rates: Any = None, output: Any = None) -> ODE:
        """The cell with these functions or, for one not given, whichever of `others` fits."""
        of_rates, of_outputs = self.results
        spare = [*others, first_states(of_outputs.shape[1])]
        return replace(
            self.cell,
            rates=self._matched("rates", rates, others, of_rates),
            measure=self._matched("output", output, spare, of_outputs),
        )

    def _matched(self, role: str, given: Any, spare: Sequence[Any], results: Any) -> Equation:
        size = len(self.cell.states)
        sizes = size, self.cell.probes.shape[1] - size, results.shape[1]

        def checked(function: Any) -> Equation:
            equation = Equation(function, role, sizes, self.layout)
            differs = _differences(to_numpy(_applied(equation, self.points)), results).any(axis=0)
            if differs.any():
                raise InputError(
                    f"{role} does not compute what it did when the model was saved: "
                    f"entry {differs.argmax()} of its result differs"
                )
            return equation

        if given is not None:
            return checked(given)
        for function in spare:
            with contextlib.suppress(InputError):
                return checked(function)
        raise InputError(
            f"it is a physical model, and a file holds no code; in Python, give the same {role} "
            f"function as before, with load(path, {role}=...)"
        )


@np.errstate(all="ignore")
def _differences(found: np.ndarray, stored: np.ndarray) -> np.ndarray:
    sizes = np.where(np.isfinite(stored), abs(stored), 0)
    allowed = _TOLERANCE * (sizes + np.median(sizes, axis=0))
    return ~((abs(found - stored) <= allowed) | ~(np.isfinite(found) | np.isfinite(stored)))


@kernel
def _applied(equation: Equation, points: Any) -> Any:
    states, inputs, _ = equation.sizes
    columns = jax.numpy.split(points, [states, states + inputs], axis=1)
    return jax.vmap(lambda x, u, values: equation(x, u, parted(values, equation.layout)))(*columns)
