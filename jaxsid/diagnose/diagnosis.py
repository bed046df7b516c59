"""`diagnose`: the findings on a set of records, as one frozen value."""

import functools
import math
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from jaxsid.core.errors import InputError, check_count
from jaxsid.core.parallel import one_blas_thread
from jaxsid.core.tables import Table
from jaxsid.diagnose.delays import find_delays
from jaxsid.diagnose.faults import Fault, describe_faults, find_faults, repaired
from jaxsid.diagnose.feedback import Excitation, excitation
from jaxsid.diagnose.periodicity import Periodicity, periodicity
from jaxsid.diagnose.rails import find_rails
from jaxsid.diagnose.redundancy import uninformative_inputs
from jaxsid.diagnose.time_scales import (
    Path,
    Sketch,
    forecast_horizon,
    largest_pole,
    paths_of,
    sketched,
)
from jaxsid.model.scaling import Scaling
from jaxsid.records.data import Data, check_data
from jaxsid.records.excerpts import at_most
from jaxsid.records.gaps import interpolated

_SHORTEST_RECORD, _SAMPLE_ROWS = 6, 8000
_UNSTABLE_POLE, _UNTENABLE_POLE = 1.02, 2.0
# What is said of each topic that has no finding.
_TOPICS = {
    "bad samples": "No spikes, error codes or freezes were found.",
    "rails": "No output stops at a hard limit.",
    "delays": "No input acts on the outputs.",
    "time scales": "None could be read.",
    "feedback": "No input seems to come from a controller.",
    "periodicity": "The inputs have no long period.",
    "excitation": "There are no inputs.",
}


class Finding(NamedTuple):
    """A sentence on one of the topics. It is a `caution` if a model's user should know it too."""

    topic: str
    text: str
    caution: bool = False


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis:
    """What records show before any model is chosen. Times are in samples, and keys are channels.

    - `data`: the records, with the samples of their `faults` missing.
    - `rails`: the least and greatest value of each output that has a hard limit, else ∓infinity.
    - `redundant`: inputs that are constant or copies, with the reason. They are in nothing else.
    - `excitation`: what each input shows of feedback, and whether it moves enough.
    - `delays`: the first lag at which each input acts. One with no effect is absent.
    - `forecast_horizon`: how far ahead the outputs' own past explains half of their variance.
    - `unstable_pole`: the size of a pole that a controller keeps from running away, or None.
    - `periodicity`: of each record.
    - `direct` and `longest_delay`: as settled by `diagnose`.
    """

    data: Data
    faults: tuple[Fault, ...]
    rails: Mapping[str, tuple[float, float]]
    redundant: Mapping[str, str]
    excitation: Mapping[str, Excitation]
    delays: Mapping[str, int]
    forecast_horizon: int
    unstable_pole: float | None
    periodicity: tuple[Periodicity, ...]
    direct: bool | None
    longest_delay: int

    @functools.cached_property
    def sketch(self) -> Sketch | None:
        """The process model behind `paths`, from which the search starts its own."""
        direct = [self.delays.get(name) == 0 for name in self.data.inputs]
        with one_blas_thread():
            return sketched(self.data, direct, self.longest_delay)

    @functools.cached_property
    def paths(self) -> Mapping[tuple[str, str], Path]:
        """The dead time and lag from an input to an output. They are found when first read."""
        found = paths_of(self.sketch) if self.sketch else {}
        names = self.data.inputs, self.data.outputs
        return MappingProxyType({(names[0][i], names[1][j]): own for (i, j), own in found.items()})

    @property
    def feedback(self) -> bool:
        """Whether any input may have come from a controller."""
        return not all(each.open_loop for each in self.excitation.values())

    @property
    def identifiable(self) -> bool:
        """False if an input is a function of the outputs, as at a constant setpoint."""
        return bool(self.direct) or not any(each.determined for each in self.excitation.values())

    @property
    def one_trajectory(self) -> bool:
        """Whether a controller followed the same trajectory again and again."""
        return self.feedback and all(each.tracked for each in self.periodicity)

    @property
    def cautions(self) -> tuple[str, ...]:
        return tuple(finding.text for finding in self._findings() if finding.caution)

    def checked_against(self, other: Data) -> "Diagnosis":
        """Without the rails that these other records of the same channels pass."""
        rails = {}
        for name, (low, high) in self.rails.items():
            y = np.concatenate([r.y[:, self.data.outputs.index(name)] for r in other.records])
            own = -math.inf if (y < low).any() else low, math.inf if (y > high).any() else high
            rails |= {name: own} if np.isfinite(own).any() else {}
        return replace(self, rails=MappingProxyType(rails))

    def table(self) -> Table:
        findings = [*self._of_paths(), *self._findings()]
        rows = [
            (topic, " ".join(f.text for f in findings if f.topic == topic) or nothing)
            for topic, nothing in _TOPICS.items()
        ]
        return Table(("topic", "finding"), rows, repr(self.data))

    def __repr__(self) -> str:
        table = self.table()
        lines = [
            textwrap.fill(text, 100, initial_indent=f"{topic:13}", subsequent_indent=" " * 13)
            for topic, text in table.rows
        ]
        return "\n".join([table.caption, *lines])

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()

    def _findings(self) -> Iterator[Finding]:
        for text in describe_faults(self.faults, len(self.data.records)):
            yield Finding("bad samples", text, True)
        for name, own in self.rails.items():
            values = " and ".join(f"{rail:g}" for rail in own if math.isfinite(rail))
            yield Finding("rails", f"{name!r} stops at {values}.", True)
        for text in self.redundant.values():
            yield Finding("excitation", f"{text[0].upper()}{text[1:]}.")
        for name, found in self.excitation.items():
            yield from self._of_input(name, found)
        if not self.delays:
            text = f"The past foretells the outputs for about {self._time(self.forecast_horizon)}."
            yield Finding("time scales", text)
        if self.unstable_pole:
            text = f"The plant seems unstable, with a pole of size {self.unstable_pole:.3g}."
            yield Finding("time scales", text, True)
        for period in sorted({each.period for each in self.periodicity if each.period}):
            yield Finding("periodicity", f"The inputs repeat every {self._time(period)}.")
        if self.one_trajectory:
            text = "The log repeats one closed-loop trajectory, so try the models on another."
            yield Finding("periodicity", text, True)

    def _of_input(self, name: str, found: Excitation) -> Iterator[Finding]:
        if name not in self.delays:
            yield Finding("delays", f"No effect of {name!r} was found.", True)
        if not found.open_loop:
            text = f"Feedback to {name!r} cannot be ruled out"
            barred = self.direct is None and not found.determined
            if barred:
                text += ", so no model has a direct term from it; direct=True (--direct) allows one"
            yield Finding("feedback", f"{text}.", barred)
        if found.determined and not self.direct:
            text = (
                f"These data excite the plant too little to identify it: {name!r} is a function of "
                "the output, as under feedback at a constant setpoint. Do not rely on models of "
                "them; log again with the setpoint moving. If there was no feedback, the plant "
                "has a direct term: allow it with direct=True (--direct)."
            )
            yield Finding("excitation", text, True)
        elif found.poor:
            text = (
                f"These data excite the plant too little to identify it well: {name!r} is a single "
                "step, ramp or sine. A model may be wrong for any other input."
            )
            yield Finding("excitation", text, True)
        else:
            yield Finding("excitation", f"{name!r} is varied enough to show the plant's dynamics.")

    def _of_paths(self) -> Iterator[Finding]:
        for name, onset in self.delays.items():
            # Noise hides an onset. But a linear path is blind to an even effect, which has one.
            own = [path.dead_time + 1 for (u, _), path in self.paths.items() if u == name]
            delay = round(min(own, default=onset))
            when = f"after about {self._time(delay)}" if delay > 1 else "within a sample"
            yield Finding("delays", f"{name!r} acts {when}.")
        for name in self.data.outputs:
            if own := [path for (_, y), path in self.paths.items() if y == name]:
                lag = max(own).lag
                text = f"follows with a time constant of about {self._time(lag, 2)}"
                text = text if lag < math.inf else "integrates, or is slower than the record shows"
                yield Finding("time scales", f"{name!r} {text}.")

    def _time(self, samples: float, digits: int = 6) -> str:
        def rounded(value: float) -> str:
            return f"{float(f'{value:.{digits}g}'):g}"

        step = self.data.sample_time
        clock = f" ({rounded(samples * step)} on the records' clock)" if step and step != 1 else ""
        return f"{rounded(samples)} sample{'s' * (rounded(samples) != '1')}{clock}"


def diagnose(
    data: Data,
    *,
    repair: bool = True,
    rails: bool = True,
    direct: bool | None = None,
    longest_delay: int | None = None,
) -> Diagnosis:
    """Find bad samples, rails, delays, time scales, feedback, periodicity and poor excitation.

    Print the result to read them. `repair=False` takes every sample as good, and `rails=False`
    looks for no rails. `direct` says whether u(t) may reach y(t); by default it may where feedback
    is ruled out.
    """
    rows = check_data(data).longest
    if rows < _SHORTEST_RECORD:
        raise InputError(f"too few rows: {rows}, where a record of {_SHORTEST_RECORD} is needed")
    longest = rows if longest_delay is None else check_count(longest_delay, "longest_delay", 0)
    if direct not in (None, True, False):
        raise InputError(f"direct is True, False or None, not {direct!r}")
    Scaling.of(data)  # names a channel that has no samples
    with one_blas_thread():
        faults = find_faults(data) if repair else ()
        data = repaired(data, faults)
        sample = interpolated(at_most(data, _SAMPLE_ROWS))
        if not (whole := [r for r in sample.records if np.isfinite(np.hstack(r)).all()]):
            raise InputError("no record has samples of every channel; select those of one kind")
        sample = sample.with_records(whole)
        redundant = uninformative_inputs(data)
        found = {i: excitation(sample, i) for i in range(len(data.inputs)) if i not in redundant}
        longest = min(longest, rows // 2, len(data) // 5)
        delays, pole = _delays_and_pole(sample, found, direct, longest)
        if pole > _UNTENABLE_POLE:
            # No loop holds such a plant. It stands in for a direct term that was wrongly barred.
            found = {i: each._replace(open_loop=not each.determined) for i, each in found.items()}
            delays, pole = _delays_and_pole(sample, found, direct, longest)
        return Diagnosis(
            data,
            faults,
            _named(data.outputs, find_rails(data, delays) if rails else {}),
            _named(data.inputs, redundant),
            _named(data.inputs, found),
            _named(data.inputs, delays),
            forecast_horizon(sample),
            pole if pole > _UNSTABLE_POLE else None,
            tuple(map(periodicity, data.records)),
            direct,
            longest,
        )


def _delays_and_pole(
    data: Data, found: Mapping[int, Excitation], direct: bool | None, longest: int
) -> tuple[dict[int, int], float]:
    earliest = {i: int(not (e.open_loop if direct is None else direct)) for i, e in found.items()}
    delays = find_delays(data, earliest, longest) if earliest else {}
    # Only a controller keeps an unstable plant in range, and only a free input shows it.
    shown = any(not each.open_loop and not each.determined for each in found.values())
    return delays, largest_pole(data, delays) if shown else 0.0


def _named(names: tuple[str, ...], by_index: Mapping[int, Any]) -> Mapping[str, Any]:
    return MappingProxyType({names[index]: by_index[index] for index in sorted(by_index)})
