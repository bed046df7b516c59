"""What `frequency_estimate` returns."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Complex, Float

from jaxsid.core.tables import Table, Tabular
from jaxsid.records.channels import Channels
from jaxsid.records.data import Data

_PRINTED = 12


@dataclass(frozen=True, repr=False, eq=False)
class FrequencyEstimate(Tabular):
    """The response at `omega`, in the units of `Linearisation.frequency_response`.

    `error` is the root mean square distance from `response` to the truth. Where the inputs do not
    determine the response, it is NaN and `error` infinite. `phase` is in radians with every turn
    counted, and NaN where the response may be zero. `coherence` is the share of
    each output's power that is the response to the inputs.
    """

    omega: Float[np.ndarray, " omega"]
    response: Complex[np.ndarray, "omega outputs inputs"]
    error: Float[np.ndarray, "omega outputs inputs"]
    phase: Float[np.ndarray, "omega outputs inputs"]
    coherence: Float[np.ndarray, "omega outputs"]
    channels: Channels
    notes: tuple[str, ...] = ()

    @property
    def sample_time(self) -> float | None:
        return self.channels.sample_time

    def aligned_to(self, channels: Channels) -> "FrequencyEstimate":
        """The paths between the given channels, which are matched as those of records are."""
        own = self.channels
        places = Data(u=np.arange(len(own.inputs))[None], y=np.arange(len(own.outputs))[None])
        found = places.with_records(places.records, own).aligned_to(channels).records[0]
        inputs, outputs = (part[0].astype(int) for part in found)
        response, error, phase = (
            part[:, outputs][:, :, inputs] for part in (self.response, self.error, self.phase)
        )
        omega = self.omega * (self.sample_time or 1) / (channels.sample_time or 1)
        return FrequencyEstimate(
            omega, response, error, phase, self.coherence[:, outputs], channels, self.notes
        )

    def thinned(self, points: int) -> "FrequencyEstimate":
        """At no more than so many of its frequencies, evenly on a logarithmic axis."""
        if points >= len(self.omega):
            return self
        wanted = np.geomspace(self.omega.min(), self.omega.max(), points)
        kept = np.unique(abs(self.omega - wanted[:, None]).argmin(axis=1))
        arrays = self.omega, self.response, self.error, self.phase, self.coherence
        omega, response, error, phase, coherence = (array[kept] for array in arrays)
        return FrequencyEstimate(
            omega, response, error, phase, coherence, self.channels, self.notes
        )

    def table(self, points: int | None = None) -> Table:
        """A row per path and frequency, or for only so many `points` of the frequencies."""
        shown = self.thinned(points) if points else self
        columns = abs(shown.response), shown.error, np.degrees(shown.phase).round(1)
        rows = [
            (
                *(source, output, omega),
                *(float(column[k, i, j]) for column in columns),
                round(float(shown.coherence[k, i]), 3),
            )
            for i, output in enumerate(self.channels.outputs)
            for j, source in enumerate(self.channels.inputs)
            for k, omega in enumerate(shown.omega.tolist())
        ]
        headings = ("from", "to", "omega", "gain", "standard error", "phase [°]", "coherence")
        unit = "unit of time" if self.sample_time else "sample"
        caption = f"{len(shown.omega)} of {len(self.omega)} frequencies, in radians per {unit}"
        return Table(headings, rows, caption, self.notes)

    def _shown(self) -> Table:
        return self.table(_PRINTED)
