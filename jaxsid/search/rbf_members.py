"""From the evolved RBF networks to a Pareto set: judged, refitted, and given their intervals."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsid.core.errors import InputError
from jaxsid.core.parallel import in_threads
from jaxsid.fit.rbf.greedy import cell_at
from jaxsid.fit.rbf.search import Population
from jaxsid.fit.scope import Scope
from jaxsid.model.held_out import error_table, held_out_errors
from jaxsid.model.info import Deferred
from jaxsid.model.pareto import ParetoSet, leaders, simplex_weights
from jaxsid.model.single import Model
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
    brief_table: Callable[[], Any] | None = None

    @property
    def size(self) -> int:
        return self.judged.cell.centre_count  # pyright: ignore[reportAttributeAccessIssue]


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


@jax.disable_jit(False)  # The stress test takes thousands of steps.
def pareto_set(
    found: Sequence[Member],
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
    sizes, errors = np.array([m.size for m in found]), np.array([m.error for m in found])
    kept = [i for i in np.lexsort((errors, sizes)) if errors[i] < np.inf]
    if not kept:
        raise InputError("every network diverges on these data; linear=False keeps them bounded")
    members, sizes, errors = [found[i] for i in kept], sizes[kept], errors[kept]
    # A network without centres is the linear model.
    stress = Stress.of(scope, [(errors[0], members[0].judged)] if sizes[0] == 0 else [])
    models, ranked = [each.refitted for each in members], np.argsort(errors, kind="stable").tolist()
    best, is_stable = ranked[0], False
    for i in (i for i in ranked if errors[i] <= rules.STABILITY_PRICE * errors[ranked[0]]):
        versions = {id(each): each for each in (members[i].refitted, members[i].judged)}.values()
        if (stable := next(filter(stress.passes, versions), None)) is not None:
            best, is_stable, models[i] = i, True, stable
            break
    if held_out:
        leading, rows = leaders(sizes, errors, best), jax.tree.map(np.copy, fold.held_out)
        for i, member in enumerate(members):
            # The networks from before the refit are the ones that have not seen these samples.
            whole = functools.partial(held_out_errors, member.judged, rows, scope.warmup)
            table = whole if i in leading else member.brief_table or whole
            models[i] = models[i].with_info(errors=Deferred(table))
    notes = {
        "The search was interrupted; these are the best found until then.": interrupted,
        f"Left out: {len(found) - len(kept)} that diverged on the data.": len(found) > len(kept),
        "Nothing was held out: the errors are those on the training records.": not held_out,
        "A lower held-out error was passed over: that network is unstable away from the data.": (
            best != ranked[0]
        ),
        "The accurate networks swing widely past the training inputs; keep within those.": (
            not is_stable
        ),
    }
    values = np.array([each.objectives for each in members]).T
    names = names or [f"objective {index + 1}" for index in range(len(values))]
    objectives = dict(zip(names, values, strict=True))
    scored = [each.errors[~np.isnan(each.errors)] for each in members]
    return ParetoSet(
        tuple(models),
        {"centres": sizes} | {name: own for name, own in objectives.items() if name != "centres"},
        errors,
        best,
        scope.horizon,
        scope.notes + tuple(note for note, applies in notes.items() if applies),
        simplex_weights(np.transpose(scored)),
    )
