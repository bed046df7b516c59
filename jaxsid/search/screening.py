"""The cheap first look at every candidate."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from jaxsid.core.errors import InputError
from jaxsid.core.parallel import in_threads
from jaxsid.model.single import Model
from jaxsid.records.data import Data
from jaxsid.search import lagged, states
from jaxsid.search.entries import EXACT, LINEAR, Entry, correlation_time, judge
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
            "own",
            [f"own {index} {start}"],
            lambda data, f=factory, s=start: [f(data, setting.seed + s)],
        )
        for index, factory in enumerate(cells)
        for start in range(setting.effort.starts)
    ]
    yield from _run(recipes, setting, pool)


def _run(
    recipes: Sequence[Recipe], setting: Setting, pool: list[Entry]
) -> Iterator[tuple[int, int]]:
    samples = setting.samples

    def entries_of(recipe: Recipe) -> list[Entry]:
        def fit(data: Data) -> Sequence[Model]:
            models = recipe.fit(data)
            railed = setting.rails is not None and recipe.kind not in (*LINEAR, "own")
            return [model.replaced(rails=setting.rails) for model in models] if railed else models

        def entry(index: int, models: Sequence[Model]) -> Entry:
            judged = [judge(model, fold, setting) for fold, model in enumerate(models)]
            errors, fitted = zip(*judged, strict=True)
            return Entry(
                recipe.names[index],
                recipe.kind,
                models,
                errors,
                fitted,
                lambda data: fit(data)[index],
                models,
                as_family=recipe.as_family,
                form=recipe.form,
                favoured=recipe.favoured,
            )

        # A fold may have too few complete rows for a large candidate, which then sits out.
        tolerated = () if recipe.kind == "own" else (InputError, np.linalg.LinAlgError)
        with contextlib.suppress(*tolerated):
            by_name = zip(*map(fit, samples), strict=True)
            return [entry(index, models) for index, models in enumerate(by_name)]
        return []

    for done, entries in enumerate(in_threads(entries_of, recipes), 1):
        for entry in entries:
            # A sparse fit that needs fewer terms than it was offered repeats a smaller one.
            repeated = entry.kind == "polynomial" and any(
                math.isclose(entry.error, other.error) and entry.size == other.size
                for other in pool
            )
            if entry.size <= setting.most_parameters and not repeated:
                pool.append(entry)
        yield done, len(recipes)
