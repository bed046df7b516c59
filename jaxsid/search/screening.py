"""The cheap first look at every candidate."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from jaxsid.data import Data
from jaxsid.errors import InputError
from jaxsid.model.single import Model
from jaxsid.parallel import in_threads
from jaxsid.search import lagged, states
from jaxsid.search.entries import EXACT, Entry, correlation_time, errors_of
from jaxsid.search.lagged import Recipe
from jaxsid.search.setting import Setting

Factory = Callable[[Data, int], Model]

# The rounds' decays suit errors that stay correlated for this many samples.
_USUAL_CORRELATION, _MOST_CORRELATION = 5, 20


def screen(
    setting: Setting, cells: Sequence[Factory], pool: list[Entry]
) -> Iterator[tuple[int, int]]:
    """Add an entry to the pool for each candidate, yielding as the recipes finish."""
    families, linear = setting.families, []
    recipes = [lagged.constant_recipe(setting)]
    recipes += lagged.arx_recipes(setting) if "arx" in families else []
    recipes += lagged.polynomial_recipes(setting) if "polynomial" in families else []
    yield from _run(recipes, setting, pool)
    if any(entry.error < 2 * EXACT and entry.size <= setting.most_parameters for entry in pool):
        return
    time = correlation_time(min(pool, key=lambda entry: entry.error).errors)
    setting.correlation = float(np.clip(time / _USUAL_CORRELATION, 1, _MOST_CORRELATION))
    if "state-space" in families and (setting.lags is None or setting.lags.reaches is None):
        linear = list(states.linear_recipes(setting))
    few = len(families) <= 2 or setting.effort.wide
    recipes = [*linear, *(lagged.rbf_recipes(setting) if "rbf" in families and few else [])]
    yield from _run(recipes, setting, pool)
    # The networks start from the linear models.
    errors = {entry.lineage: entry.error for entry in pool}
    linear = [recipe for recipe in linear if recipe.names[0] in errors]
    recipes = list(states.network_recipes(setting, linear))
    recipes += lagged.mlp_recipes(setting) if "mlp" in families and few else []
    recipes += lagged.rmlp_recipes(setting) if "rmlp" in families else []
    recipes += [
        Recipe(
            [f"own {index} {start}"], lambda data, f=factory, s=start: [f(data, setting.seed + s)]
        )
        for index, factory in enumerate(cells)
        for start in range(setting.effort.starts)
    ]
    yield from _run(recipes, setting, pool)


def _run(
    recipes: Sequence[Recipe], setting: Setting, pool: list[Entry]
) -> Iterator[tuple[int, int]]:
    trains = setting.samples

    def judge(recipe: Recipe) -> list[Entry]:
        # A fold may have too few complete rows for a large candidate, which then sits out.
        tolerated = () if recipe.names[0].startswith("own") else (InputError, np.linalg.LinAlgError)
        with contextlib.suppress(*tolerated):
            by_fold = [recipe.fit(train) for train in trains]
            return [
                Entry(
                    name,
                    models,
                    np.vstack(
                        [
                            errors_of(m, judged, setting)
                            for m, judged in zip(models, setting.judged, strict=True)
                        ]
                    ),
                    lambda data, index=index: recipe.fit(data)[index],
                    models,
                    as_family=recipe.as_family,
                )
                for index, (name, *models) in enumerate(zip(recipe.names, *by_fold, strict=True))
            ]
        return []

    for done, entries in enumerate(in_threads(judge, recipes), 1):
        for entry in entries:
            # A sparse fit that needs fewer terms than it was offered repeats a smaller one.
            repeated = entry.lineage.startswith("polynomial") and any(
                math.isclose(entry.error, other.error) and entry.size == other.size
                for other in pool
            )
            if entry.size <= setting.most_parameters and not repeated:
                pool.append(entry)
        yield done, len(recipes)
