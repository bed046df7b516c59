"""From the evolved RBF networks to a Pareto set: judged, refitted, and given their intervals."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxsid.core.errors import InputError
from jaxsid.core.parallel import in_threads
from jaxsid.fit.rbf.greedy import each_cell, unpadded
from jaxsid.fit.scope import Scope
from jaxsid.model.held_out import error_table, held_out_errors
from jaxsid.model.pareto import ParetoSet, leaders, simplex_weights
from jaxsid.model.single import Model
from jaxsid.records.excerpts import at_most
from jaxsid.search import rules
from jaxsid.search.candidates import overall
from jaxsid.search.folds import Fold
from jaxsid.search.refit import no_worse, safer
from jaxsid.search.stability import Stress
from jaxsid.search.stacks import stack_errors


def pareto_set(
    frame: Model,
    cells: Any,
    front: np.ndarray,
    objectives: dict[str, np.ndarray],
    refit: Callable[[], Any] | None,
    scope: Scope,
    fold: Fold,
    held_out: bool,
) -> ParetoSet:
    """Of the stacked `cells` on the `front`. All of them run, so that no shape depends on it.

    The leaders, which beat all smaller ones, are what a set prints and `select` returns. They get
    the stress test and intervals at every horizon, which would cost too much for hundreds.
    """
    sizes, residuals = objectives["centres"], stack_errors(frame, cells, fold.judged, scope)
    errors = np.array([overall(each) for each in residuals])
    kept = np.array([i for i in np.lexsort((errors, sizes)) if front[i] and errors[i] < np.inf])
    if not len(kept):
        raise InputError("every network diverges on these data; linear=False keeps them bounded")
    sizes, errors = sizes[kept], errors[kept]

    def models(stack: Any) -> list[Model]:
        return [frame.replaced(cell=cell) for cell in each_cell(stack, kept)]

    judged = members = models(cells)
    # A network without centres is the linear model.
    stress = Stress.of(scope, [(errors[0], judged[0])] if sizes[0] == 0 else [])
    ranked = np.argsort(errors, kind="stable").tolist()
    leading = leaders(sizes, errors, ranked[0])
    if refit:
        sample, stacks = at_most(scope.data, rules.STACK_ROWS, pieces=4), (cells, refit())
        runs = (stack_errors(frame, stack, sample, scope)[kept] for stack in stacks)
        gains, again = (
            no_worse(*(np.array([*map(overall, run)]) for run in runs)),
            models(stacks[1]),
        )

        def final(i: int) -> Model:
            if i in leading:
                return safer(judged[i], again[i], scope, stress)
            return again[i] if gains[i] else judged[i]

        members = list(in_threads(final, range(len(kept))))
    close = (i for i in ranked if errors[i] <= rules.STABILITY_PRICE * errors[ranked[0]])
    stable = next((i for i in close if stress.passes(members[i])), None)
    best = ranked[0] if stable is None else stable
    if held_out:
        # The networks from before the refit are the ones that have not seen these samples.
        runs = [stack_errors(frame, cells, fold.held_out, scope, h)[kept] for h in (1, "free")]
        runs = [np.stack([run * scope.spread, np.zeros_like(run)], 1)[..., None, :] for run in runs]

        def calibrated(i: int) -> Model:
            if i == best or i in leading:
                table = held_out_errors(judged[i], fold.held_out, scope.warmup)
            else:
                table = error_table(runs[0][i], runs[1][i])
            return members[i].with_info(errors=table)

        members = list(in_threads(calibrated, range(len(kept))))
    notes = {
        f"Left out: {front.sum() - len(kept)} that diverged on the data.": front.sum() > len(kept),
        "Nothing was held out: the errors are those on the training records.": not held_out,
        "A lower held-out error was passed over: that network is unstable away from the data.": (
            best != ranked[0]
        ),
        "The accurate networks swing widely past the training inputs; keep within those.": (
            stable is None
        ),
    }
    return ParetoSet(
        tuple(member.replaced(cell=unpadded(member.cell)) for member in members),
        {name: values[kept] for name, values in objectives.items()},
        errors,
        best,
        scope.horizon,
        scope.notes + tuple(note for note, applies in notes.items() if applies),
        simplex_weights(np.nan_to_num(residuals[kept]).reshape(len(kept), -1).T),
    )
