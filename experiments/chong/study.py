"""Every model of Table 1, fitted to the paper's record and run on its three tests."""

import functools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

import jaxsid
from experiments.chong import models
from jaxsid import systems

# A recipe takes hundreds of times the steps of the default training.
SEEDS, RECIPE_SEEDS = 30, 3
HORIZONS: dict[str, Any] = {"free run": "free", "one-step": 1}
TESTS = {name: systems.chong_test(name) for name in ("sinusoid", "ramp", "noisy-ramp")}
# Rows of zeros before a test, enough for any model's history.
REST = 20


class Result(NamedTuple):
    """`responses[test, mode]` has a row for each seed."""

    parameters: int
    structure: str
    losses: Float[np.ndarray, " seeds"]
    responses: dict[tuple[str, str], Float[np.ndarray, "seeds time"]]

    def errors(self, test: str, mode: str) -> Float[np.ndarray, " seeds"]:
        return np.array([relative_mse(y, TESTS[test].y) for y in self.responses[test, mode]])


@functools.cache
def result(name: str, recipe: bool) -> Result:
    """With `recipe`, a network trains as in the paper; otherwise by our default."""
    options, seeds = (models.RECIPES[name], RECIPE_SEEDS) if recipe else ({}, SEEDS)
    return result_of(models.fit(name, systems.chong_training(), range(seeds), **options))


def result_of(fitted: list[jaxsid.Model]) -> Result:
    responses = {
        (test, mode): np.array([from_rest(model, data, horizon) for model in fitted])
        for test, data in TESTS.items()
        for mode, horizon in HORIZONS.items()
    }
    return Result(fitted[0].parameter_count, fitted[0].structure, losses_of(fitted), responses)


def losses_of(fitted: list[jaxsid.Model]) -> Float[np.ndarray, " seeds"]:
    return np.array([model.info.details.get("loss", np.nan) for model in fitted])


def from_rest(model: jaxsid.Model, data: jaxsid.Data, horizon: Any) -> np.ndarray:
    """A prediction of every row, with all earlier samples at zero."""
    rested = jaxsid.Data(u=np.pad(data.u, (REST, 0)), y=np.pad(data.y, (REST, 0)))
    return jaxsid.predict(model, rested, horizon, warmup=REST)[REST:]


def relative_mse(predicted: np.ndarray, y: np.ndarray) -> float:
    """The paper's equation 23, averaged over outputs. A diverged run scores infinity."""
    with np.errstate(all="ignore"):
        error = np.mean(((predicted - y) ** 2).mean(axis=0) / y.var(axis=0))
    return float(error) if np.isfinite(error) else np.inf
