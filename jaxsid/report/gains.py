"""Whether records bear out a model's gains, and the test that would where they cannot say.

A good fit does not: drift and feedback can lend a wrong gain a better one than the right gain has.
So a process model with its own disturbance, which neither misleads, is fitted as a witness.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsid.analysis.arguments import z_score
from jaxsid.diagnose.diagnosis import Diagnosis
from jaxsid.fit.process import fit_process
from jaxsid.model.covariance import deviations, standard_errors
from jaxsid.model.prediction import record_errors
from jaxsid.model.quantities import ProcessPath
from jaxsid.model.scaling import Scaling
from jaxsid.model.single import Model
from jaxsid.records.data import Data, Record

LEVEL = 0.9
Z_SCORE = z_score(LEVEL)
# A gain is known once it is within this share, or its doubt moves the output by so little of the
# output's spread.
TOLERANCE, _NEGLIGIBLE = 0.2, 0.1
# In standard errors. It is high because a plant has many paths, and a witness is a simple model.
_CONTRADICTION = 3.0
_FEWEST_STEPS, _MOST_STEPS = 4, 20

Errors = Float[np.ndarray, "rows outputs"]
Matrix = Float[np.ndarray, "outputs inputs"]


class Rival(NamedTuple):
    """A linear model of these records: each output's RMSE, and the reviewed model's beside it."""

    model: Model
    rmse: Float[np.ndarray, " outputs"]
    own_rmse: Float[np.ndarray, " outputs"]
    wins: list[bool]
    loses: list[bool]


class Gain(NamedTuple):
    """One path: the `modelled` gain, and the `shown` one with its standard `error`.

    They are rates if the path `integrates`, but where it is `unsettled` only the records' does.
    A difference within `tolerance` does not matter.
    """

    output: int
    source: int
    modelled: float
    shown: float
    error: float
    tolerance: float
    integrates: bool
    unsettled: bool
    status: Literal["confirmed", "undetermined", "contradicted"]

    @property
    def is_vague(self) -> bool:
        """Whether the records rule the model's gain out, and yet do not say what is right."""
        return self.status == "contradicted" and Z_SCORE * self.error > self.tolerance


class StepTest(NamedTuple):
    """So many `steps` of one input, up and down by `size`, each held for `hold` samples."""

    source: int
    steps: int
    size: float
    hold: int


def witness_of(data: Data, diagnosis: Diagnosis, modelled: Matrix) -> Model:
    """Where the model integrates, so does the witness, unless the records show a gain at rest."""
    witness = _fitted(data, diagnosis, {})
    seen, doubt = process_gains(witness)
    vague = np.isinf(modelled) & (Z_SCORE * doubt > TOLERANCE * abs(seen))
    told = {at: True for at, path in paths_of(witness).items() if vague[at] and not path.integrates}
    return _fitted(data, diagnosis, told) if told else witness


def _fitted(data: Data, diagnosis: Diagnosis, integrates: Mapping[tuple[int, int], bool]) -> Model:
    direct = [diagnosis.delays.get(name) == 0 for name in data.inputs]
    paths = {
        (data.inputs[source], data.outputs[output]): {"integrator": own}
        for (output, source), own in integrates.items()
    }
    return fit_process(data, direct=direct, paths=paths)


def paths_of(model: Model) -> dict[tuple[int, int], ProcessPath]:
    places = np.ndindex(len(model.outputs), len(model.inputs))
    return {(output, source): ProcessPath.of(model, output, source) for output, source in places}


def integrates_in(model: Model) -> np.ndarray:
    flags = [path.integrates for path in paths_of(model).values()]
    return np.reshape(flags, (len(model.outputs), -1))


def process_gains(model: Model) -> tuple[Matrix, Matrix]:
    """A process model's gains, which are rates where a path integrates, and their errors."""

    def gains(each: Model) -> np.ndarray:
        return np.reshape([path.gain for path in paths_of(each).values()], (len(each.outputs), -1))

    usual = model.scaling.y_scale[:, None] / model.scaling.u_scale
    return gains(model), standard_errors(*deviations(model, gains, usual))


def check_gains(
    modelled: Matrix,
    rates: Matrix,
    own_errors: Matrix,
    errors: Errors,
    witness: Rival,
    data: Data,
    diagnosis: Diagnosis,
) -> list[Gain]:
    """Each path's standing. `errors` are the model's in free run, and `own_errors` its gains'.

    `modelled` is infinite where the model integrates, at its `rates`. Where either is unknown, and
    for outputs on which the witness loses to it, their gains cannot be compared. The model's errors
    are then added to the witness's own response, and how far they move its gain is how far the
    model's is off.
    """
    paths, (seen, doubt) = paths_of(witness.model), process_gains(witness.model)
    integrates = integrates_in(witness.model)
    # A drift can pass for an integrator, and so can a plant that has no time to settle.
    unsettled = integrates & np.isfinite(modelled)
    modelled = np.where(integrates & ~unsettled, rates, modelled)
    indirect = (np.array(witness.loses)[:, None] | np.isnan(modelled)) & ~unsettled
    modelled = np.where(np.isnan(modelled) | indirect & np.isinf(modelled), seen, modelled)
    missed = seen - modelled
    size = abs(np.where((doubt < np.inf) | integrates | np.isinf(modelled), seen, modelled))
    if indirect.any():
        moved, spread = process_gains(_refitted(witness.model, errors, data, diagnosis))
        missed, doubt = np.where(indirect, moved - seen, missed), np.where(indirect, spread, doubt)
    scaling = Scaling.of(data)
    # A rate has the whole record in which to move its output.
    longest = max(len(record.y) for record in data.records) * (data.sample_time or 1)
    duration = np.where(integrates, longest, 1)
    slight = _NEGLIGIBLE * scaling.y_scale[:, None] / scaling.u_scale / duration
    tolerance, half = np.maximum(TOLERANCE * size, slight), Z_SCORE * doubt
    narrow = np.fmin(half, Z_SCORE * own_errors) <= tolerance
    right = narrow & (abs(missed) <= np.maximum(half, tolerance)) & ~unsettled
    wrong = abs(missed) > np.maximum(_CONTRADICTION * doubt, tolerance)
    wrong = np.where(unsettled, np.array(witness.wins)[:, None], wrong)
    status = np.select([wrong, right], ["contradicted", "confirmed"], "undetermined")
    shown = np.where(indirect, modelled, seen) + np.where(indirect, missed, 0)
    columns = modelled, shown, doubt, tolerance, integrates, unsettled, status
    return [Gain(*path, *(column[path].item() for column in columns)) for path in paths]


def _refitted(witness: Model, errors: Errors, data: Data, diagnosis: Diagnosis) -> Model:
    measured = np.vstack([record.y for record in data.records])
    response = measured + record_errors(witness.undisturbed(), data, "free", witness.warmup)
    ends = np.cumsum([len(record.y) for record in data.records])[:-1]
    parts = zip(data.records, np.split(response - errors, ends), strict=True)
    mixed = data.with_records([Record(own.u, y) for own, y in parts])
    return _fitted(mixed, diagnosis, {at: p.integrates for at, p in paths_of(witness).items()})


def step_tests(
    gains: Sequence[Gain], witness: Model, errors: Errors, data: Data, spans: np.ndarray
) -> list[StepTest]:
    """For each input with a gain in doubt, steps that would bring that within its tolerance.

    One step misreads a gain by as much as the disturbance moves while it is held, which the
    `errors` show. The steps are as large as the input's `spans`, unless too many of those would be
    needed.
    """
    paths, tick, tests = paths_of(witness), data.sample_time or 1, []
    vague = [gain for gain in gains if gain.status == "undetermined" or gain.is_vague]
    for source in sorted({gain.source for gain in vague}):
        own = [gain for gain in vague if gain.source == source]
        # A path that the log does not show is taken to be as slow as the output's slowest.
        known = [p for (y, _), p in paths.items() if p.gain and y in (g.output for g in own)]
        settling = max(map(settling_time, known), default=len(data) * tick / 8)
        hold = int(np.clip(math.ceil(settling / tick), 10, 10 * len(data)))
        needed = max(
            Z_SCORE
            * _wander(errors[:, gain.output], hold)
            / (gain.tolerance * (hold * tick if gain.integrates else 1))
            for gain in own
        )
        size = max(spans[source], needed / _MOST_STEPS**0.5)
        if size > 0:
            steps = max(2 * math.ceil((needed / size) ** 2 / 2 - 1e-9), _FEWEST_STEPS)
            tests.append(StepTest(source, steps, float(size), hold))
    return tests


def settling_time(path: ProcessPath) -> float:
    """The dead time, and five time constants of the slowest decay."""
    return path.dead_time + 5 * path.lag * (2 * path.ratio if path.ratio > 0.25 else 1)


def _wander(errors: Float[np.ndarray, " rows"], hold: int) -> float:
    """The RMS change over `hold` rows, between means over a quarter of that."""
    present = np.isfinite(errors)
    sums, counts = (np.r_[0, np.cumsum(each)] for each in (np.where(present, errors, 0), present))
    apart = max(min(hold, len(errors) // 3), 1)
    width = max(apart // 4, 1)
    with np.errstate(invalid="ignore"):
        means = (sums[width:] - sums[:-width]) / (counts[width:] - counts[:-width])
    changes = means[apart:] - means[:-apart]
    changes = changes[~np.isnan(changes)]
    # Beyond what the log can show, the disturbance is taken for a random walk.
    return float(np.sqrt(changes @ changes / max(len(changes), 1) * hold / apart))
