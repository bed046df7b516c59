"""What every solver ends in."""

from typing import Any, NamedTuple

from jaxtyping import Float

from jaxsid.model.single import Model


class Solution(NamedTuple):
    """A model, how well the records determine it, and the solver's state to go on from.

    `information` is JᵀJ over the errors' variance, in scaled units: for white errors, the inverse
    of the parameters' covariance. Least squares fits each output apart, and has a matrix for each.
    """

    model: Model
    information: Float[Any, "*outputs parameters parameters"]
    state: Any
