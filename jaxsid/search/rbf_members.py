"""From the evolved RBF networks to a Pareto set: judged, refitted, and given their intervals."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsid.core.errors import InputError
from jaxsid.core.parallel import in_threads, thread_each
from jaxsid.fit.rbf.greedy import cell_at
from jaxsid.fit.rbf.search import Population
from jaxsid.fit.scope import Scope
from jaxsid.model.base import AbstractModel
from jaxsid.model.held_out import error_table, held_out_errors
from jaxsid.model.info import Deferred
from jaxsid.model.pareto import ParetoSet, leaders, simplex_weights
from jaxsid.model.single import Model
from jaxsid.records.data import Record
from jaxsid.search import rules
from jaxsid.search.candidates import Errors
from jaxsid.search.folds import Fold
from jaxsid.search.refit import no_worse
from jaxsid.search.stability import Stress
from jaxsid.search.stacks import overall_each, stack_errors


class Member(NamedTuple):
    """A network as `judged`, with its held-out `errors`, and as `refitted` on all rows.

    `brief_table` gives its error quantiles one step ahead and in free run only, for little work.
    """

    judged: Model
    refitted: Model
    objectives: np.ndarray
    errors: Errors
    error: float
    brief_table: Callable[[], Any]

    @property
    def size(self) -> int:
        return self.judged.cell.centre_count  # pyright: ignore[reportAttributeAccessIssue]


class Refined(NamedTuple):
    """A trained network or an ensemble, with its centres in all and its mean objectives."""

    model: AbstractModel
    size: int
    objectives: np.ndarray
    error: float
    notes: tuple[str, ...]


def rehearse(frame: Model, cells: Any, scope: Scope, fold: Fold) -> None:
    """Compile the program that judges such `cells` on another core, without waiting for it."""
    u, y = (signal[: scope.warmup + 1] for signal in fold.judged.records[0])
    brief = fold.judged.with_records([Record(np.zeros_like(u), np.zeros_like(y))])
    thread_each(lambda data: stack_errors(frame, cells, data, scope), [brief])


def evolved_members(
    frame: Model, found: Population, cells: Any, refits: Any, scope: Scope, fold: Fold
) -> list[Member]:
    """Those of the stacked `cells` on the front. All run, so that no shape depends on it."""
    run = functools.partial(stack_errors, frame, data=fold.judged, scope=scope)
    errors, *again = in_threads(run, [cells] if refits is None else [cells, refits])
    scores = overall_each(errors)
    gains = no_worse(scores, overall_each(*again)) if again else np.zeros(len(scores), bool)
    # A copy, since the user may change validation records before intervals are asked for.
    held_out = jax.tree.map(np.copy, fold.held_out)

    @functools.cache
    def runs() -> list[np.ndarray]:
        both = (stack_errors(frame, cells, held_out, scope, h) * scope.spread for h in (1, "free"))
        return [np.stack([own, np.zeros_like(own)], axis=1)[..., None, :] for own in both]

    def member(i: int) -> Member:
        judged = refitted = frame.replaced(cell=cell_at(cells, i))
        if refits is not None and gains[i]:
            refitted = frame.replaced(cell=cell_at(refits, i))

        def table() -> dict[str, Any]:
            return error_table(*(own[i] for own in runs()))

        return Member(judged, refitted, found.objectives[i], errors[i], scores[i], table)

    return [*map(member, np.flatnonzero(found.front).tolist())]


def pareto_set(
    found: Sequence[Member],
    refined: Refined | None,
    names: Sequence[str] | None,
    scope: Scope,
    fold: Fold,
    held_out: bool,
    interrupted: bool = False,
) -> ParetoSet:
    """The members that do not diverge, in order of size. `names` are those of the objectives.

    The leaders, which beat all smaller ones, are what a set prints and `select` returns. They get
    intervals at every horizon, which would make a file of hundreds slow to save.
    """
    members = sorted((m for m in found if m.error < np.inf), key=lambda m: (m.size, m.error))
    if not members:
        raise InputError("every network diverges on these data; linear=False keeps them bounded")
    sizes, errors = np.array([m.size for m in members]), np.array([m.error for m in members])
    values, models = [m.objectives for m in members], [m.refitted for m in members]
    stable = None if refined else _most_accurate_stable(members, scope)
    best = int(errors.argmin())
    notes = {
        "The search was interrupted; these are the best found until then.": interrupted,
        f"Left out: {len(found) - len(members)} that diverged on the data.": found[len(members) :],
        "Nothing was held out: the errors are those on the training records.": not held_out,
        "A lower held-out error was passed over: that network is unstable away from the data.": (
            stable and stable[0] != best
        ),
        "The accurate networks swing widely past the training inputs; keep within those.": (
            not (stable or refined)
        ),
        "The best was refined from the leaders, and judged on other rows than the rest.": refined,
    }
    if stable:
        best = stable[0]
        models[best] = stable[1]
    if held_out:
        leading, rows = leaders(sizes, errors, best), jax.tree.map(np.copy, fold.held_out)
        for i, member in enumerate(members):
            # The networks from before the refit are the ones that have not seen these samples.
            whole = functools.partial(held_out_errors, member.judged, rows, scope.warmup)
            table = Deferred(whole if i in leading else member.brief_table)
            models[i] = models[i].with_info(errors=table)
    weights = simplex_weights(np.transpose([m.errors[~np.isnan(m.errors)] for m in members]))
    every: list[AbstractModel] = [*models]
    if refined:
        best = int(np.searchsorted(sizes, refined.size, "right"))
        every.insert(best, refined.model if held_out else refined.model.with_info(errors={}))
        values.insert(best, refined.objectives)
        added = (sizes, refined.size), (errors, refined.error), (weights, 0)
        sizes, errors, weights = (np.insert(own, best, value) for own, value in added)
    names = names or [f"objective {index + 1}" for index in range(len(values[0]))]
    objectives = dict(zip(names, np.transpose(values), strict=True))
    said = *(refined or scope).notes, *(note for note, applies in notes.items() if applies)
    return ParetoSet(
        tuple(every),
        {"centres": sizes} | {name: own for name, own in objectives.items() if name != "centres"},
        errors,
        best,
        scope.horizon,
        said,
        weights,
    )


@jax.disable_jit(False)  # The stress test takes thousands of steps.
def _most_accurate_stable(members: Sequence[Member], scope: Scope) -> tuple[int, Model] | None:
    """Its place, and the network with its new weights or else its old ones."""
    # A network without centres is the linear model.
    stress = Stress.of(scope, [(m.error, m.judged) for m in members[:1] if m.size == 0])
    # Networks of one search fail alike, so the run that failed the last one goes first.
    runs = [replace(stress, runs=stress.runs.with_records([run])) for run in stress.runs.records]
    least = min(member.error for member in members)
    for place, member in sorted(enumerate(members), key=lambda pair: pair[1].error):
        if member.error > rules.STABILITY_PRICE * least:
            break
        for model in {id(each): each for each in (member.refitted, member.judged)}.values():
            if (failed := next((run for run in runs if not run.passes(model)), None)) is None:
                return place, model
            runs.sort(key=lambda run: run is not failed)
    return None
