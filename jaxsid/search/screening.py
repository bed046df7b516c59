"""The first look at every structure: its start on each fold, judged."""

import math
from collections.abc import Hashable, Iterator, Sequence
from itertools import repeat

import numpy as np

from jaxsid.core.errors import InputError
from jaxsid.core.families import FAMILIES
from jaxsid.core.parallel import in_threads
from jaxsid.core.progress import Progress
from jaxsid.fit.family import Family
from jaxsid.fit.scope import Scope
from jaxsid.model.consistency import check_cell
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.search.candidates import Candidate, Fit
from jaxsid.search.folds import Fold


def screen(
    families: Sequence[Family], scope: Scope, folds: Sequence[Fold], progress: Progress
) -> Iterator[Candidate]:
    """The candidates within the user's limits, family by family, until one has an exact fit."""

    def attempt(job: tuple[Family, Hashable]) -> Candidate | Exception:
        try:
            models = [start_of(*job, fold.sample, scope) for fold in folds]
        except (InputError, np.linalg.LinAlgError) as refusal:
            return refusal
        check_cell(models[0].cell.padded(), models[0].regressors.size, len(scope.spread))
        try:
            return Candidate(*job, tuple(map(Fit.of, models, folds, repeat(scope), models)))
        except InputError as refusal:
            return refusal

    listed = [[(family, each) for each in family.structures(scope)] for family in families]
    jobs = [job for own in listed for job in own]
    results = enumerate(in_threads(attempt, jobs), 1)
    for family, own in zip(families, listed, strict=True):
        found: list[Candidate] = []
        refusals = []
        for _, (done, result) in zip(own, results, strict=False):
            progress("screening", done, len(jobs))
            if isinstance(result, Exception):
                refusals.append(result)
            elif result.size <= scope.most_parameters and not _repeats(result, found):
                found.append(result)
                yield result
        # A large structure may lack complete rows, but a user's family must not vanish unseen.
        if own and len(refusals) == len(own) and family.name.split()[0] not in FAMILIES:
            raise refusals[0]
        if any(candidate.exact for candidate in found):
            return


def start_of(family: Family, structure: Hashable, data: Data, scope: Scope) -> Model:
    """The family's start. If it is nonlinear, it obeys any rails."""
    model, rails = family.start(structure, data, scope), scope.diagnosis.rails
    if not isinstance(model, Model):
        raise InputError(
            f"a start of {family.name} is a {type(model).__name__}, not a jaxsid.Model"
        )
    model.check_history(scope.warmup)
    if family.linear or not rails or model.rails is not None:
        return model
    return model.replaced(rails=np.array([rails.get(n, (-np.inf, np.inf)) for n in data.outputs]).T)


def _repeats(candidate: Candidate, others: Sequence[Candidate]) -> bool:
    """A sparse fit that needs fewer terms than it was offered repeats a smaller one."""
    return candidate.family.fitted and any(
        math.isclose(candidate.error, other.error) and candidate.size == other.size
        for other in others
    )
