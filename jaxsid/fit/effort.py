"""What each effort level spends. Work is counted, never timed, so a seed fixes the result."""

from dataclasses import dataclass

import jax
import numpy as np

from jaxsid.model.single import Model
from jaxsid.records.data import Data

_USUAL_ROWS, _MOST_WORK, _GROWTH = 1000, 6.0, 0.6


@dataclass(frozen=True)
class Rung:
    """`steps` Levenberg-Marquardt steps on at most `rows` rows, cut into chunks of `chunk`.

    `decay` is the weight decay times the number of rows. It falls from rung to rung, so each
    candidate passes from smooth to flexible, and validation picks the point on that path.
    `correlation` is how many rows say as much as one usually does, which raises the decay.
    If `observed`, a cell's observer is fitted afresh, which costs as much as a short rung.
    """

    steps: int
    decay: float
    chunk: int | None
    rows: int
    correlation: float = 1.0
    observed: bool = False


@dataclass(frozen=True)
class Effort:
    """`work` is shared among the `rungs`, in the units of `step_work`.

    A family offers `starts` random starts of a structure and, if `wide`, all of its structures.
    Of a family whose starts are already fitted, `shortlist` go on to training. Unless families are
    named, those that are `skipped` are left out.
    """

    rungs: tuple[Rung, ...]
    work: float
    folds: int
    starts: int
    most_units: int
    most_members: int
    refit_steps: int
    refit_rows: int
    wide: bool
    shortlist: int
    skipped: tuple[str, ...] = ()

    def work_for(self, rows: int) -> float:
        """Longer records can tell more models apart, up to a point."""
        return self.work * float(np.clip((rows / _USUAL_ROWS) ** _GROWTH, 1, _MOST_WORK))


EFFORTS = {
    "quick": Effort(
        (Rung(10, 20, 128, 3000), Rung(12, 2, None, 3000), Rung(25, 0.2, None, 6000)),
        work=1.5e6,
        folds=3,
        starts=1,
        most_units=8,
        most_members=6,
        refit_steps=6,
        refit_rows=30_000,
        wide=False,
        shortlist=3,
        skipped=("rbf", "mlp", "rmlp", "modal"),
    ),
    "normal": Effort(
        (
            Rung(12, 25, 128, 4000),
            Rung(16, 5, 512, 4000),
            Rung(24, 1, None, 6000),
            Rung(36, 0.2, None, 10_000),
            Rung(40, 0.03, None, 20_000),
            Rung(40, 0.004, None, 20_000),
        ),
        work=7.5e6,
        folds=4,
        starts=3,
        most_units=16,
        most_members=24,
        refit_steps=12,
        refit_rows=100_000,
        wide=True,
        shortlist=5,
        skipped=("rmlp",),
    ),
    "thorough": Effort(
        (
            Rung(20, 30, 128, 6000),
            Rung(25, 8, 512, 6000),
            Rung(40, 2, None, 8000),
            Rung(60, 0.5, None, 12_000),
            Rung(100, 0.1, None, 20_000),
            Rung(150, 0.02, None, 30_000),
            Rung(200, 0.005, None, 60_000),
        ),
        work=60e6,
        folds=8,
        starts=12,
        most_units=32,
        most_members=48,
        refit_steps=25,
        refit_rows=300_000,
        wide=True,
        shortlist=16,
    ),
}


def step_work(model: Model, data: Data) -> float:
    """The work of one training step, in units of about a microsecond of one core."""
    cell, outputs = model.cell.padded(), len(model.outputs)
    pairs = zip(jax.tree.leaves(cell.trainable()), jax.tree.leaves(cell), strict=True)
    size = sum(np.size(leaf) for mask, leaf in pairs if np.any(mask))
    equations, state = outputs + cell.hidden_size, model.y_reach * outputs + cell.hidden_size
    row = 0.6 + size * (1e-3 * equations + 2e-4 * state * equations**0.5) + 2e-5 * outputs * size**2
    return 700 + len(data) * row + 3e-5 * size**3
