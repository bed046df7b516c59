"""Tuned loops: their settings, margins and responses, and the tables that show them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsid.analysis.arguments import finite_number
from jaxsid.analysis.linearisation import Linearisation
from jaxsid.analysis.tuning.margins import Margins
from jaxsid.analysis.tuning.plant import LEVEL
from jaxsid.analysis.tuning.settings import Ideal, Parallel, Series
from jaxsid.analysis.tuning.simulation import Response, Wiring, simulated
from jaxsid.analysis.validity import Span, training_spans
from jaxsid.core.errors import InputError
from jaxsid.core.tables import Table
from jaxsid.records.channels import find_channels

# The usual step, as a share of its channel's training range.
STEP = 0.05


class Loop(NamedTuple):
    """One controller. It acts on setpoint minus measurement, so its gain has the plant's sign.

    `jitter` is the standard deviation that sensor noise gives the input, or NaN if not known.
    """

    output: str
    input: str
    ideal: Ideal
    margins: Margins
    jitter: float

    @property
    def parallel(self) -> Parallel:
        return self.ideal.parallel

    @property
    def series(self) -> Series:
        return self.ideal.series


@dataclass(frozen=True, repr=False, eq=False)
class Tuning:
    """The `loops` at a `point`. `tuning[output]` is one loop, as is `tuning.loop` if it is alone.

    `sensitivity` is the peak of all loops together, with each output in units of its range.
    """

    controller: str
    loops: tuple[Loop, ...]
    sensitivity: float
    relative_gains: Float[np.ndarray, "outputs inputs"]
    point: Linearisation
    notes: tuple[str, ...]
    wiring: Wiring

    @property
    def loop(self) -> Loop:
        return self.loops[self._index(None)]

    def __getitem__(self, output: str) -> Loop:
        return self.loops[self._index(output)]

    def setpoint_response(
        self, output: str | None = None, size: float | None = None, samples: int | None = None
    ) -> Response:
        """All loops, after a step in one setpoint: by default 5% of its range, until it settles."""
        point, span = self.point, training_spans(self.point.origin.model)[1]
        channel = self.wiring.outputs[self._index(output)]
        change = _step(span, channel, size, point.y - span.middle)
        return simulated(point, self.wiring, change, 0 * point.u, samples)

    def load_response(
        self, output: str | None = None, size: float | None = None, samples: int | None = None
    ) -> Response:
        """Likewise, after a step is added to the input of this output's loop."""
        point, span = self.point, training_spans(self.point.origin.model)[0]
        channel = self.wiring.inputs[self._index(output)]
        # A load sends its input the other way.
        load = _step(span, channel, size, span.middle - point.u)
        return simulated(point, self.wiring, 0 * point.y, load, samples)

    def _index(self, output: str | None) -> int:
        names = [loop.output for loop in self.loops]
        if output is None and len(names) > 1:
            raise InputError(f"there are several loops; name one by its output, of {names}")
        return 0 if output is None else find_channels([output], names, "controlled output")[0]

    @cached_property
    def tables(self) -> list[Table]:
        """The relative gains if there is a choice of loops, then settings and results per loop."""
        channels, tables = self.point.channels, []
        if self.relative_gains.size > 1:
            rows = zip(channels.outputs, self.relative_gains.round(2) + 0.0, strict=True)
            rows = [(output, *gains.tolist()) for output, gains in rows]
            tables.append(Table(("relative gains", *channels.inputs), rows))
        for loop in self.loops:
            tables += [self._settings(loop), self._results(loop)]
        tables[-1] = replace(tables[-1], notes=self.notes)
        return tables

    def _unit(self, name: str) -> str:
        return self.point.channels.units.get(name, "")

    def _settings(self, loop: Loop) -> Table:
        (gain, integral, derivative), series, parallel = loop.ideal, loop.series, loop.parallel
        per = f"{self._unit(loop.input) or loop.input} per {self._unit(loop.output) or loop.output}"
        rows = [
            ("ideal", f"Kc = {gain:.4g}", f"Ti = {integral:.4g}", f"Td = {derivative:.4g}"),
            ("series", *map("{} = {:.4g}".format, ("Kc", "Ti", "Td"), series)),
            ("parallel", *map("{} = {:.4g}".format, ("Kp", "Ki", "Kd"), parallel)),
        ]
        tick = self.point.sample_time
        clock = "Times are in samples."
        if tick:
            clock = (
                "Times are in the log's own unit (seconds, for time stamps), and not in samples. "
                f"The controller runs every {tick:g}."
            )
        also = ", Kd times one" if derivative else ""
        notes = [f"Kc and Kp are in {per}; Ki is that over a time{also}.", clock]
        if derivative:
            notes.append(f"The derivative's filter time is {parallel.filter_time:.4g}.")
        action, moves = ("Reverse", "falls") if gain > 0 else ("Direct", "rises")
        notes.append(f"{action} action: {loop.input} {moves} when {loop.output} rises.")
        headings, shown = ("form", "proportional", "integral", "derivative"), 4 if derivative else 3
        caption = f"{self.controller.upper()} control of {loop.output} by {loop.input}"
        caption += f", at {self.point.operating_point}"
        return Table(headings[:shown], [row[:shown] for row in rows], caption, notes)

    def _results(self, loop: Loop) -> Table:
        margins, index = loop.margins, self._index(loop.output)
        output, source = self.wiring.outputs[index], self.wiring.inputs[index]

        def amount(value: Any, name: str) -> str:
            return f"{value:.3g} {self._unit(name)}".rstrip()

        def settles(response: Response) -> str:
            time = response.settling_time(output)
            return f"settles in {time:.4g}" if time < np.inf else "does not settle"

        stepped, loaded = self.setpoint_response(loop.output), self.load_response(loop.output)
        step = stepped.setpoint[output] - self.point.y[output]
        overshoot = max(((stepped.y[:, output] - stepped.setpoint[output]) / step).max(), 0)
        peak = abs(loaded.y[:, output] - loaded.setpoint[output]).max()
        worst = f", and {margins.worst_sensitivity:.2f} within the model's {LEVEL:.0%} bounds"
        worst = "" if np.isnan(margins.worst_sensitivity) else worst
        lower = f", and {margins.lower_gain:.3g} downwards" * (margins.lower_gain > 0)
        rows = {
            "peak sensitivity": f"{margins.sensitivity:.2f}{worst}",
            "gain margin": f"{margins.gain:.3g}{lower}",
            "phase margin": f"{margins.phase:.0f} degrees",
            "delay margin": f"{margins.delay:.3g}",
            f"setpoint step of {amount(step, loop.output)}": (
                f"overshoots by {overshoot:.0%}, {settles(stepped)}"
            ),
            f"load step of {amount(loaded.load[source], loop.input)}": (
                f"peaks at {amount(peak, loop.output)}, {settles(loaded)}"
            ),
        }
        if loop.jitter > 0:
            rows[f"noise in {loop.input}"] = f"{amount(loop.jitter, loop.input)} rms"
        others = "with all loops closed" if len(self.loops) > 1 else ""
        return Table(("closed loop", others), list(rows.items()))

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self.tables))

    def _repr_html_(self) -> str:
        return "".join(table._repr_html_() for table in self.tables)


def _step(span: Span, channel: int, size: float | None, place: np.ndarray) -> np.ndarray:
    """A step in one channel: by default upwards, unless its `place` is in the top quarter."""
    half, step = span.half[channel], np.zeros(len(span.half))
    usual = 2 * STEP * half * (-1 if place[channel] > half / 2 else 1)
    step[channel] = usual if size is None else finite_number(size, "a step's size")
    return step
