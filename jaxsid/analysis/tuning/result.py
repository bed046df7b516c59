"""Tuned loops: their settings, margins and responses, and the tables that show them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsid.analysis.equilibrium import finite_values, training_box
from jaxsid.analysis.linearisation import Linearisation
from jaxsid.analysis.tuning.margins import Margins
from jaxsid.analysis.tuning.plant import LEVEL
from jaxsid.analysis.tuning.settings import Ideal, Parallel, Series
from jaxsid.analysis.tuning.simulation import Response, Wiring, simulated
from jaxsid.core.errors import InputError, check_count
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
        channel = self.wiring.outputs[self._index(output)]
        return self._response(len(self.point.u) + channel, size, samples)

    def load_response(
        self, output: str | None = None, size: float | None = None, samples: int | None = None
    ) -> Response:
        """Likewise, after a step is added to the input of this output's loop."""
        return self._response(self.wiring.inputs[self._index(output)], size, samples)

    def _index(self, output: str | None) -> int:
        names = [loop.output for loop in self.loops]
        if output is None and len(names) > 1:
            raise InputError(f"there are several loops; name one by its output, of {names}")
        return 0 if output is None else find_channels([output], names, "controlled output")[0]

    def _response(self, channel: int, size: float | None, samples: int | None) -> Response:
        point = self.point
        assert point.origin is not None
        middle, half = training_box(point.origin[0])
        # Upwards, unless that would soon leave the range. A load sends its input the other way.
        place = (np.r_[point.u, point.y] - middle)[channel] / half[channel]
        cramped = (-place if channel < len(point.u) else place) > 0.5
        usual = 2 * STEP * half[channel] * (-1 if cramped else 1)
        step = np.zeros(len(middle))
        step[channel] = usual if size is None else finite_values(size, "a step's size")[0]
        load, change = np.split(step, [len(point.u)])
        samples = None if samples is None else check_count(samples, "samples")
        return simulated(point, self.wiring, change, load, samples)

    @cached_property
    def tables(self) -> list[Table]:
        """The relative gains if there is a choice of loops, then settings and results per loop."""
        channels, tables = self.point.channels, []
        if self.relative_gains.size > 1:
            rows = zip(channels.outputs, self.relative_gains.round(2) + 0.0, strict=True)
            rows = [(output, *gains.tolist()) for output, gains in rows]
            tables.append(Table(("relative gains", *channels.inputs), rows))
        for loop in self.loops:
            notes = self.notes if loop is self.loops[-1] else ()
            tables += [self._settings(loop), Table(*self._results(loop), notes=notes)]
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
        headings, shown = ("form", "proportional", "integral", "derivative"), 3 + bool(derivative)
        tick, action = (
            self.point.sample_time,
            ("Reverse", "falls") if gain > 0 else ("Direct", "rises"),
        )
        notes = [
            f"Kc and Kp are in {per}; Ki is that over a time"
            + ", Kd times one" * (shown > 3)
            + ".",
            f"Times are in the log's own unit (seconds, for time stamps), and not in samples. The "
            f"controller runs every {tick:g}."
            if tick
            else "Times are in samples.",
            *[f"The derivative's filter time is {parallel.filter_time:.4g}."] * (shown > 3),
            f"{action[0]} action: {loop.input} {action[1]} when {loop.output} rises.",
        ]
        caption = f"{self.controller.upper()} control of {loop.output} by {loop.input}"
        caption += f", at {self.point.operating_point}"
        return Table(headings[:shown], [row[:shown] for row in rows], caption, notes)

    def _results(self, loop: Loop) -> tuple[tuple[str, str], list[tuple[str, str]]]:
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
        lower = f", and {margins.lower_gain:.3g} downwards" * (margins.lower_gain > 0)
        rows = [
            (
                "peak sensitivity",
                f"{margins.sensitivity:.2f}" + worst * (margins.worst_sensitivity > 0),
            ),
            ("gain margin", f"{margins.gain:.3g}{lower}"),
            ("phase margin", f"{margins.phase:.0f} degrees"),
            ("delay margin", f"{margins.delay:.3g}"),
            (
                f"setpoint step of {amount(step, loop.output)}",
                f"overshoots by {overshoot:.0%}, {settles(stepped)}",
            ),
            (
                f"load step of {amount(loaded.load[source], loop.input)}",
                f"peaks at {amount(peak, loop.output)}, {settles(loaded)}",
            ),
        ]
        if loop.jitter > 0:
            rows.append((f"noise in {loop.input}", f"{amount(loop.jitter, loop.input)} rms"))
        return ("closed loop", "with all loops closed" * (len(self.loops) > 1)), rows

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self.tables))

    def _repr_html_(self) -> str:
        return "".join(table._repr_html_() for table in self.tables)
