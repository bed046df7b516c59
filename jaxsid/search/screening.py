"""The first look at every structure: its start, judged on one fold, and then on all."""

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from jaxsid.core.errors import InputError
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
    families: Sequence[Family], scope: Scope, fold: Fold, progress: Progress
) -> Iterator[Candidate]:
    """The candidates within the user's limits, family by family, until one has an exact fit."""

    def attempt(job: tuple[Family, Hashable]) -> Candidate | Exception:
        fit = _started(*job, fold, scope)
        return Candidate(*job, (fit,)) if isinstance(fit, Fit) else fit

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
        if own and len(refusals) == len(own) and not family.built_in:
            raise refusals[0]
        if any(candidate.exact for candidate in found):
            return


def shortlisted(screened: Sequence[Candidate], scope: Scope) -> Iterator[Candidate]:
    """Of the starts that are fits already: each family's best, and its best at any size."""
    fitted = (each for each in screened if each.family.fitted or each.final)
    for _, group in itertools.groupby(fitted, lambda each: each.family):
        smallest = math.inf
        for place, each in enumerate(sorted(group, key=lambda each: each.score)):
            if place < scope.effort.shortlist or each.size < smallest:
                smallest = min(smallest, each.size)
                yield each


def on_all_folds(
    candidates: Iterable[Candidate], scope: Scope, folds: Sequence[Fold]
) -> Iterator[Candidate]:
    """The candidates with starts on the folds that they lack, less any that has none there."""

    def completed(each: Candidate) -> Candidate | None:
        more = [_started(each.family, each.structure, f, scope) for f in folds[len(each.fits) :]]
        fits = [fit for fit in more if isinstance(fit, Fit)]
        whole = replace(each, fits=(*each.fits, *fits)) if more else each
        return whole if fits == more and whole.size <= scope.most_parameters else None

    return filter(None, in_threads(completed, candidates))


def _started(family: Family, structure: Hashable, fold: Fold, scope: Scope) -> Fit | Exception:
    try:
        model = start_of(family, structure, fold.sample, scope)
    except (InputError, np.linalg.LinAlgError) as refusal:
        return refusal
    if not family.built_in:
        check_cell(model.cell.padded(), model.regressors.size, len(scope.spread))
    try:
        return Fit.of(model, fold, scope, model)
    except InputError as refusal:
        return refusal


def start_of(family: Family, structure: Hashable, data: Data, scope: Scope) -> Model:
    """The family's start. If it is nonlinear, it obeys any rails.

    A physical model has its own way to its minimum, so it comes fitted.
    """
    model = family.start(structure, data, scope)
    if not isinstance(model, Model):
        raise InputError(
            f"a start of {family.name} is a {type(model).__name__}, not a jaxsid.Model"
        )
    model.check_history(scope.warmup)
    unrailed = model.rails is None or np.isinf(model.rails).all()
    if unrailed and not (family.linear and model.disturbance is not None):
        model = model.replaced(rails=scope.rails(binding=not family.linear))
    if not model.continuous:
        return model
    from jaxsid.fit.training.train import train  # Few searches need to load it.

    return train(model, data)


def _repeats(candidate: Candidate, others: Sequence[Candidate]) -> bool:
    """A sparse fit that needs fewer terms than it was offered repeats a smaller one."""
    return candidate.family.fitted and any(
        math.isclose(candidate.error, other.error) and candidate.size == other.size
        for other in others
    )
