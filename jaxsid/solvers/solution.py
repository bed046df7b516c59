"""What an iterative solver ends in."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jaxtyping import Float

from jaxsid.model.single import Model


@dataclass(frozen=True)
class Solution:
    """A model, the solver's state to go on from, and how well the records determine the model."""

    model: Model
    state: Any
    inform: Callable[[], Any]

    @functools.cached_property
    def information(self) -> Float[Any, "parameters parameters"]:
        """JᵀJ over the errors' variance: for white errors, the inverse of the covariance.

        It is in scaled units, and formed only when read, since it can outweigh the fit. What
        is not fitted has rows of zeros.
        """
        return self.inform()
