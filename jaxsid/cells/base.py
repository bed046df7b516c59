"""What a model family provides. Cells work in scaled units, on one sample at a time."""

import abc
from collections.abc import Callable, Iterator
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Float

Hidden = Float[Array, " hidden"]
RegressorVector = Float[Array, " regressors"]
Outputs = Float[Array, " outputs"]


class Cell(eqx.Module):
    """A function of the regressors `x` and, if `hidden_size` is not 0, of a hidden state.

    Only `output` is required. The other methods have defaults that suit a cell without a hidden
    state, all of whose floating arrays train.
    """

    @abc.abstractmethod
    def output(self, hidden: Hidden, x: RegressorVector) -> Outputs:
        """The prediction for this sample."""

    def advance(self, hidden: Hidden, x: RegressorVector, error: Outputs) -> Hidden:
        """The next hidden state. `error` is measured minus predicted, and 0 where unmeasured."""
        return hidden

    def react(
        self, hidden: Hidden, x: RegressorVector, error_of: Callable[[Outputs], Outputs]
    ) -> tuple[Outputs, Hidden]:
        """`output` and `advance` together. Where they share work, doing it once speeds training."""
        predicted = self.output(hidden, x)
        return predicted, self.advance(hidden, x, error_of(predicted))

    def on_host(self, x: Float[np.ndarray, "regressors rows"]) -> Float[Any, "outputs rows"] | None:
        """`output` for many rows, if NumPy is quicker at that than a compiled program."""
        return None

    def estimate(
        self, x: Float[Array, "time regressors"], y: Float[Array, "time outputs"]
    ) -> Hidden | None:
        """The hidden state after the warm-up rows, in which NaN marks a missing output.

        None, the default, starts from zero and advances through those rows.
        """
        return None

    def estimate_railed(
        self,
        x: Float[Array, "time regressors"],
        y: Float[Array, "time outputs"],
        side: Float[Array, "time outputs"],
    ) -> Hidden | None:
        """`estimate`, where `side` is 1 for a sample at its upper rail, -1 at its lower, or 0."""
        return self.estimate(x, y)

    def belief(self, x: RegressorVector) -> tuple[Hidden, Float[Array, "hidden hidden"]] | None:
        """The hidden state's mean and covariance at a first row, before any output is seen.

        With one, a Kalman filter that starts from it sets the state, in place of `estimate`.
        """
        return None

    @property
    def hidden_size(self) -> int:
        return 0

    @property
    def settling(self) -> int:
        """The fewest warm-up rows, beyond the lags, from which the hidden state can be set."""
        return 0

    @property
    def estimates_state(self) -> bool:
        """Whether training fits each record's initial state by default, in place of a warm-up."""
        return False

    @property
    def continuous(self) -> bool:
        """Whether it runs in continuous time, and so takes samples at any instants."""
        return False

    @property
    def like_sized(self) -> bool:
        """Whether all parameters are of about unit size, as a network's weights are.

        Training can then hold back those of little effect. Otherwise it ignores their units.
        """
        return False

    @property
    def family(self) -> str:
        return type(self).__name__

    @property
    def structure(self) -> str:
        """A few words on the size, for tables."""
        return ""

    def trainable(self) -> Any:
        """A copy of the cell whose leaves are booleans, or boolean arrays: what training moves."""
        return jax.tree.map(eqx.is_inexact_array, self)

    def decayed(self) -> Any:
        """Like `trainable`: what weight decay pulls towards zero."""
        return self.trainable()

    def priors(self) -> Any:
        """Like `decayed`, with numbers: the precision of each parameter's prior about zero.

        Fits by maximum likelihood weigh it against the records.
        """
        return jax.tree.map(lambda _: False, self)

    @property
    def parameter_count(self) -> int:
        masks = zip(jax.tree.leaves(self.trainable()), jax.tree.leaves(self), strict=True)
        return sum(int(np.broadcast_to(mask, np.shape(leaf)).sum()) for mask, leaf in masks)

    def padded(self) -> Self:
        """The same function at a bucket size, so that cells of like size share compiled code."""
        return self

    def exported(self) -> Self:
        """The same function with a fixed amount of work per sample, as generated code needs."""
        return self

    def trimmed(self) -> tuple[Self, Bool[np.ndarray, " regressors"] | None]:
        """The cell without padding, and the regressors that it still takes (None for all)."""
        return self, None


class ObservedCell(Cell):
    """A cell whose errors correct its state. Training fits that apart, since free run has none."""

    @abc.abstractmethod
    def correcting(self) -> Any:
        """Like `trainable`: what acts only on the errors."""

    @abc.abstractmethod
    def observers(self) -> Iterator[Self]:
        """Steady versions that differ in what is `correcting`, from the cell's own on."""

    @property
    @abc.abstractmethod
    def is_steady(self) -> Bool[Any, ""]:
        """Whether the corrections leave the cell as stable as it is without them."""

    @abc.abstractmethod
    def with_prior(self, mean: Any, covariance: Any, noise: Any) -> Self:
        """The cell told its states' spread in training, and its one-step errors' variance."""

    @property
    def estimates_state(self) -> bool:
        return True
