"""Forward orthogonal regression, as a Cholesky factorisation pivoted on error reduction."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxsid.core.precision import array_module
from jaxsid.solvers.control import loop


def forward_select(
    gram: Float[Any, "candidates candidates"],
    correlations: Float[Any, "candidates targets"],
    steps: int,
) -> Int[Any, " steps"]:
    """The columns of Φ in the order that most reduces the squared error, then -1 if none is left.

    `gram` is ΦᵀΦ and `correlations` ΦᵀY. A column that depends on those already picked, to within
    rounding, is never picked.
    """
    xp, diagonal = array_module(gram, correlations), gram.diagonal()
    floor, places = 1e3 * np.finfo(gram.dtype).eps * diagonal, xp.arange(steps, dtype=np.int32)

    def pick(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        step, order, factor, norms, left = carry
        usable = norms > floor
        best = xp.where(usable, (left**2).sum(axis=1) / xp.where(usable, norms, 1), -1).argmax()
        inverse_root = xp.where(usable[best], norms[best], np.inf) ** -0.5
        row = (gram[best] - factor[:, best] @ factor) * inverse_root
        return (
            step + 1,
            xp.where((places == step) & usable[best], best.astype(np.int32), order),
            xp.where((places == step)[:, None], row[None], factor),
            xp.where(xp.arange(len(row)) == best, 0, norms - row**2),
            left - row[:, None] * (left[best] * inverse_root)[None],
        )

    factor = xp.zeros((steps, len(gram)), gram.dtype)
    start = np.int32(0), xp.full(steps, -1, np.int32), factor, diagonal, correlations
    return loop(lambda carry: carry[0] < steps, pick, start)[1]
