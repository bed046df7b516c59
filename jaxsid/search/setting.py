"""What the search knows before it fits anything: the records, the folds, the delays, the limits."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Float

from jaxsid.model.rollout import Horizon
from jaxsid.model.scaling import Scaling
from jaxsid.records.data import Data
from jaxsid.records.lags import Lags, Regressors
from jaxsid.search.effort import Effort, Round
from jaxsid.search.folds import Fold, at_most

_SCREENING_ROWS = 12_000


@dataclass
class Setting:
    """`delays` has the first lag of each input that is used, and `early` a more cautious one.

    `longest` is the most lags of one channel. `correlation` says how many times longer than usual
    the errors stay correlated.
    """

    data: Data
    effort: Effort
    families: Sequence[str]
    horizon: Horizon
    lags: Regressors | None
    most_parameters: float
    seed: int
    delays: dict[int, int] = field(default_factory=dict)
    early: dict[int, int] = field(default_factory=dict)
    warmup: int = 0
    longest: int = 0
    folds: list[Fold] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    identifiable: bool = True
    looped: bool = False
    unstable: bool = False
    correlation: float = 1.0
    rails: Float[np.ndarray, "2 outputs"] | None = None

    def __post_init__(self) -> None:
        self.spread = Scaling.of(self.data).y_scale

    def table(self, na: int, nb: int, early: bool = False) -> Regressors:
        """Up to `na` output lags and `nb` lags of each input, within the user's lags if given."""
        first = self.early if early else self.delays
        if self.lags is not None:
            y, u = self.lags.y, self.lags.u
            start = np.array([first[channel] for channel in u.channel], int)
            return self.lags.keep(
                np.concatenate([y.lag < y.lag.min(initial=2**30) + na, u.lag < start + nb])
            )
        spans = [
            range(first[i], min(first[i] + nb, self.warmup + 1)) if i in first else ()
            for i in range(len(self.data.inputs))
        ]
        lags = Lags(na=min(max(na, 1), self.warmup), u=spans)
        table = lags.regressors(len(self.data.inputs), len(self.data.outputs))
        return table.keep(np.arange(table.size) >= (0 if na else len(table.y.lag)))

    @functools.cached_property
    def samples(self) -> list[Data]:
        """Each fold's training rows, or as many as screening needs."""
        return [at_most(fold.train, _SCREENING_ROWS) for fold in self.folds]

    @functools.cached_property
    def judged(self) -> list[Data]:
        """The records that each fold's models are scored on."""
        return [
            fold.with_long_runs() if self.horizon == "free" else fold.held_out
            for fold in self.folds
        ]

    def adapted(self, plan: Round) -> Round:
        """A slow plant needs longer runs to show itself, and a fixed horizon only short ones."""
        slowness = max(self.correlation / 4, 1)
        chunk = plan.chunk and int(plan.chunk * slowness)
        if self.horizon != "free":
            chunk = max(4 * self.horizon, 64)
        return replace(
            plan, chunk=chunk, rows=min(int(plan.rows * slowness), self.effort.refit_rows)
        )

    def generator(self, *labels: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *labels])
