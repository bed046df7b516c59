"""What a family may try: a diagnosis, and the user's limits."""

import functools
import math
import threading
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float

from jaxsid.core.errors import DataWarning, InputError
from jaxsid.core.precision import host_generator
from jaxsid.diagnose.diagnosis import Diagnosis, diagnose
from jaxsid.fit.checks import table_for
from jaxsid.fit.effort import EFFORTS, Effort
from jaxsid.fit.gaps import lacks_whole_rows
from jaxsid.model.rollout import Horizon
from jaxsid.model.scaling import Scaling
from jaxsid.model.warmup import SETTLING_ROWS
from jaxsid.records.data import Data
from jaxsid.records.lags import Lags, Regressors
from jaxsid.solvers.imputation import imputed

T = TypeVar("T")

_MOST_LAGS, _ROWS_PER_LAG = 10, 15
# An effect may begin too gently to be seen, so some structures look this much earlier.
_DELAY_MARGIN = 3
_OPEN = -np.inf, np.inf


@dataclass(frozen=True, eq=False)
class Scope:
    """A frozen view of one search, from which families list their structures.

    - `delays`: the first lag of each input that is used, by its position.
    - `given`: the user's lags, which no model may go beyond, or None.
    - `longest`: the most lags of one channel that the rows can afford.
    - `warmup`: the history that models get, which is at most the user's `most_history`.
    - `horizon`: where models are judged.
    - `mesh`: the devices that share the training, or None for the default one.
    """

    diagnosis: Diagnosis
    delays: Mapping[int, int]
    given: Regressors | None
    longest: int
    warmup: int
    horizon: Horizon
    effort: Effort
    most_parameters: float
    most_history: float
    seed: int
    mesh: Mesh | None = None
    _results: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @property
    def data(self) -> Data:
        """All the records, repaired."""
        return self.diagnosis.data

    @functools.cached_property
    def spread(self) -> Float[np.ndarray, " outputs"]:
        return Scaling.of(self.data).y_scale

    def lags(self, na: int, nb: int, early: bool = False) -> Regressors:
        """Up to `na` lags of each output, and `nb` of each input from its delay or, if `early`,
        from a little before it. All lie within the user's lags and warm-up.
        """
        if self.given is not None:
            y, u = self.given.y, self.given.u
            first = np.array([self.delays[channel] for channel in u.channel], int)
            return self.given.keep(np.r_[y.lag < y.lag.min(initial=2**30) + na, u.lag < first + nb])
        spans: list[Any] = [()] * len(self.data.inputs)
        for index, delay in self.delays.items():
            first = max(delay - _DELAY_MARGIN * early, min(delay, 1))
            spans[index] = range(first, min(first + nb, self.warmup + 1))
        lags = Lags(na=max(min(na, self.warmup), 1), u=spans)
        table = lags.regressors(len(self.data.inputs), len(self.data.outputs))
        return table.keep(np.arange(table.size) >= (0 if na else len(table.y.lag)))

    def rails(self, binding: bool) -> Float[np.ndarray, "2 outputs"] | None:
        """Any rails. A linear model's do not bind, and only let it share the others' programs."""
        found = self.diagnosis.rails
        bounds = [found.get(name, _OPEN) if binding else _OPEN for name in self.data.outputs]
        return np.array(bounds).T if found else None

    def distinct(self, orders: Iterable[tuple[int, int, bool]]) -> list[tuple[int, int, bool]]:
        """Of these arguments of `lags`, those that give another table, of a size the rows allow."""
        found = {}
        for each in orders:
            if 0 < (table := self.lags(*each)).size <= max(len(self.data) // 4, 2):
                found.setdefault(tuple(table.names(self.data.channels)), each)
        return list(found.values())

    def filled(self, data: Data) -> Data:
        """The records, with stand-ins for missing outputs if least squares would lack rows."""
        return self.once(_filled, data)

    def generator(self, *labels: int) -> np.random.Generator:
        """Random numbers fixed by the search's key and these labels."""
        return np.random.default_rng([self.seed, *labels])

    def once(self, function: Callable[..., T], *arguments: Hashable) -> T:
        """`function(*arguments, self)`, computed once for all the starts that build on it."""
        lock, result = self._results.setdefault((function, arguments), (threading.Lock(), []))
        with lock:
            if not result:
                result.append(function(*arguments, self))
        return result[0]

    @property
    def notes(self) -> tuple[str, ...]:
        """What the user of any model from this scope should know."""
        if self.delays and not self.diagnosis.unstable_pole:
            return self.diagnosis.cautions
        steps = f"{self.horizon} step{'s' * (self.horizon != 1)}"
        note = f"A free run tells little here, so models are judged {steps} ahead."
        return *self.diagnosis.cautions, note


def _filled(data: Data, scope: Scope) -> Data:
    return imputed(data) if lacks_whole_rows(data, scope.lags(4, 1)) else data


def scope_of(
    data: Data,
    lags: Lags | None,
    horizon: Horizon,
    warmup: int | None,
    direct: bool | None,
    validation: Data | None = None,
    effort: Effort = EFFORTS["normal"],
    most_parameters: float = math.inf,
    key: Any = 0,
    **findings: bool,
) -> Scope:
    """Diagnose the records, and settle what the user left open. `findings` go to `diagnose`."""
    given = None if lags is None else table_for(data, lags, warmup)
    if given is not None:
        if direct is False:
            given = given.keep(np.concatenate([given.y.lag, given.u.lag]) > 0)
            if not given.size:
                raise InputError("the lags hold only u(t), which direct=False bars")
        direct = bool((given.u.lag == 0).any())
    diagnosis = diagnose(data, direct=direct, longest_delay=warmup, **findings)
    diagnosis = diagnosis.checked_against(validation) if validation else diagnosis
    rows = max(len(record.y) for record in data.records)
    if given is None:
        for problem in diagnosis.redundant.values():
            warnings.warn(f"{problem}; it is not used", DataWarning, stacklevel=3)
        delays = {data.inputs.index(name): lag for name, lag in diagnosis.delays.items()}
        affordable = len(data) // (_ROWS_PER_LAG * len(data.inputs + data.outputs))
        longest, reach = int(np.clip(affordable, 2, _MOST_LAGS)), 1
    else:
        u = given.u
        delays = {i: int(u.lag[u.channel == i].min()) for i in np.unique(u.channel).tolist()}
        longest, reach = given.reach + 1, given.reach
    delay = max(delays.values(), default=0)
    usual = max(min(delay + SETTLING_ROWS, rows // 2, len(data) // 10), delay + 1, reach)
    # A generous allowance of history must not eat the rows that validation needs.
    history = usual if warmup is None else min(warmup, max(usual, rows // 10))
    if horizon == "free" and not delays:
        horizon = diagnosis.forecast_horizon
    elif horizon == "free" and diagnosis.unstable_pole:
        horizon = max(round(1 / math.log(diagnosis.unstable_pole)), 1)
    seed = int(host_generator(key).integers(2**30))
    limits = most_parameters, math.inf if warmup is None else warmup
    return Scope(diagnosis, delays, given, longest, history, horizon, effort, *limits, seed)
