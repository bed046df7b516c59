"""What the search knows before it fits anything: the records, the folds, the delays, the limits."""

import functools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from jaxsid.data import Data
from jaxsid.errors import DataWarning, InputError
from jaxsid.fit.checks import regressors_for, uninformative_inputs
from jaxsid.fit.subspace import interpolated
from jaxsid.lags import Lags, Regressors
from jaxsid.model.rollout import Horizon
from jaxsid.model.scaling import Scaling
from jaxsid.search.effort import Effort, Round
from jaxsid.search.feedback import excitation
from jaxsid.search.folds import Fold, at_most, make_folds
from jaxsid.search.spikes import without_spikes
from jaxsid.search.structure import find_delays

FEWEST_ROWS = 30
_DIAGNOSIS_ROWS, _SCREENING_ROWS = 8000, 12_000
_LONGEST_LAGS, _SETTLING = 10, 20
# An effect may begin too gently to be seen, so some candidates look this much earlier.
_DELAY_MARGIN = 3


@dataclass
class Setting:
    """`delays` has the first lag of each input that is used, and `early` a more cautious one."""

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
    longest: int = _LONGEST_LAGS
    folds: list[Fold] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    identifiable: bool = True
    correlation: float = 1.0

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
            plan, chunk=chunk, rows=min(int(plan.rows * slowness), self.effort.refit.rows)
        )

    def generator(self, *labels: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *labels])


def examine(
    setting: Setting,
    lags: Lags | None,
    direct: bool | None,
    warmup: int | None,
    validation: Data | None,
) -> None:
    """Fill in the setting from the records."""
    present = min(
        int(sum((~np.isnan(r.y[:, i])).sum() for r in setting.data.records))
        for i in range(len(setting.spread))
    )
    rows = max(len(record.y) for record in setting.data.records)
    if present < FEWEST_ROWS or rows < 4:
        raise InputError(
            f"too few rows: a search needs {FEWEST_ROWS} samples of each output, not {present}, in records of 4 or more"
        )
    setting.data, spikes = without_spikes(setting.data)
    if spikes:
        setting.notes.append(f"{spikes} output samples stood out as spikes and were left out.")
        setting.spread = Scaling.of(setting.data).y_scale
    data = setting.data
    sample = interpolated(at_most(data, _DIAGNOSIS_ROWS))
    complete = [record for record in sample.records if np.isfinite(record.u.sum() + record.y.sum())]
    sample = sample.with_records(complete)
    most_history = min(warmup or rows, max(min(rows // 2, len(data) // 5), 1))
    setting.longest = int(
        np.clip(len(data) // (15 * (len(data.inputs) + len(data.outputs))), 2, _LONGEST_LAGS)
    )
    if lags is None:
        earliest = _earliest_lags(setting, sample, direct)
        setting.delays = find_delays(sample, earliest, most_history) if earliest else {}
        setting.early = {
            i: max(lag - _DELAY_MARGIN, min(lag, 1)) for i, lag in setting.delays.items()
        }
        idle = [repr(data.inputs[index]) for index in earliest if index not in setting.delays]
        setting.notes += [f"No effect of {', '.join(idle)} was found, so no model uses it."] * bool(
            idle
        )
        reach = max(setting.delays.values(), default=0) + 1
    else:
        setting.lags = table = regressors_for(data, lags, warmup)
        setting.delays = {
            int(c): int(table.u.lag[table.u.channel == c].min()) for c in np.unique(table.u.channel)
        }
        setting.early, reach = setting.delays, table.reach
        setting.longest = reach + 1
    usual = max(
        min(max(setting.delays.values(), default=0) + _SETTLING, most_history, len(data) // 10),
        reach,
    )
    setting.warmup = usual if warmup is None else warmup
    if not setting.identifiable:
        # Only the one-step error of a small model has a chance of describing the plant here.
        setting.horizon, setting.longest = 1, 2
        setting.families = ["arx"] if "arx" in setting.families else setting.families
    if validation is None:
        setting.folds = make_folds(data, setting.effort.folds, setting.warmup)
    else:
        setting.folds = [Fold(data, without_spikes(validation.aligned_to(data.channels))[0])]


def _earliest_lags(setting: Setting, sample: Data, direct: bool | None) -> dict[int, int]:
    """For each input that varies on its own: 0 if it may have a direct term, and else 1."""
    useless, earliest = uninformative_inputs(setting.data), {}
    for problem in useless.values():
        warnings.warn(f"{problem}; it is not used", DataWarning, stacklevel=4)
    for index, name in enumerate(sample.inputs):
        if index in useless:
            continue
        found = excitation(sample, index)
        earliest[index] = int(not (found.open_loop if direct is None else direct))
        if found.determined and not direct:
            setting.identifiable = False
            setting.notes.append(
                f"These data excite the plant too little to identify it: {name!r} is a function of "
                "the output, as under feedback at a constant setpoint. Do not rely on these "
                "models; log again with the setpoint moving. If there was no feedback, the plant "
                "has a direct term: allow it with direct=True (--direct)."
            )
        elif found.poor:
            setting.notes.append(
                f"These data excite the plant too little to identify it well: {name!r} is a single "
                "step, ramp or sine. The models may be wrong for any other input."
            )
        elif direct is None and not found.open_loop:
            setting.notes.append(
                f"Feedback to {name!r} cannot be ruled out, so no model has a direct term from "
                "it; direct=True (--direct) allows one."
            )
    return earliest
