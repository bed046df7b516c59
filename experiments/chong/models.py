"""The paper's model structures, the ones added to them, and its training recipes."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

import jaxsid
from jaxsid import Data, Lags, Model
from jaxsid.core.precision import single_precision

SHORT, LONG, FOUR_DELAYS = Lags(3, 2, 1), Lags(5, 6, 0), Lags(4, 5, 0)


def searched_arx(data: Data, least_delay: int) -> Model:
    orders = jaxsid.search_arx_orders(data, nk=range(least_delay, 11), intercept=False)
    return jaxsid.fit_arx(data, orders.best, intercept=False)


def quadratic(data: Data, **stop: Any) -> Model:
    return jaxsid.fit_polynomial(data, FOUR_DELAYS, degree=2, intercept=False, **stop)


REGRESSIONS: dict[str, Callable[[Data], Model]] = {
    "ARX(3,2,1)": lambda data: jaxsid.fit_arx(data, SHORT, intercept=False),
    "ARX(5,6,0)": lambda data: jaxsid.fit_arx(data, LONG, intercept=False),
    "ARX, searched": lambda data: searched_arx(data, least_delay=0),
    "ARX, searched with nk > 0": lambda data: searched_arx(data, least_delay=1),
    "NARX": lambda data: quadratic(data, ratio=1e-3),
    "NARX, three terms": lambda data: quadratic(data, terms=3),
    "NARX, degree 3": lambda data: jaxsid.fit_polynomial(data, Lags(2, 3, 0), degree=3),
}


class Network(NamedTuple):
    """A structure and the horizon it trains at: 1 is teacher forcing."""

    build: Callable[..., Model]
    lags: Lags
    hidden: tuple[int, int]
    horizon: Any

    def train(self, data: Data, seeds: Sequence[int], **options: Any) -> list[Model]:
        starts = [self.build(data, self.lags, self.hidden, key=seed) for seed in seeds]
        if options or len(starts) == 1:
            return jaxsid.train_each(starts, data, self.horizon, **options)
        # All seeds in one program, and in the float64 of a plain call.
        with jax.enable_x64(not single_precision()):
            stack = jax.tree.map(lambda *leaves: np.stack(leaves), *starts)
            trained = jax.device_get(_train_stack(stack, data, self.horizon))
        return [jax.tree.map(operator.itemgetter(index), trained) for index in range(len(starts))]


@functools.partial(jax.jit, static_argnums=2)
def _train_stack(starts: Model, data: Data, horizon: Any) -> Model:
    return jax.vmap(lambda start: jaxsid.train(start, data, horizon))(starts)


NETWORKS = {
    "RMLP": Network(jaxsid.rmlp, Lags(0, 1, 0), (5, 3), "free"),
    "TFFMLP(3,2,1)": Network(jaxsid.mlp, SHORT, (6, 4), 1),
    "TFFMLP(5,6,0)": Network(jaxsid.mlp, LONG, (3, 7), 1),
    "RFMLP(3,2,1)": Network(jaxsid.mlp, SHORT, (6, 4), "free"),
    "RFMLP(5,6,0)": Network(jaxsid.mlp, LONG, (3, 7), "free"),
    "TFRMLP": Network(jaxsid.rmlp, Lags(1, 1, 0), (5, 3), 1),
    "GRRMLP": Network(jaxsid.rmlp, Lags(1, 1, 0), (5, 3), "free"),
}


def _biases(parameters: Any) -> Any:
    return jax.tree.map_with_path(lambda path, _: "bias" in jax.tree_util.keystr(path), parameters)


_TWO_RATES = optax.partition({False: optax.sgd(0.005), True: optax.sgd(0.001)}, _biases)
# The paper gives the first and last rates, which are three halvings apart.
_HALVING = optax.sgd(optax.exponential_decay(0.01, 45_000 // 4, 0.5, staircase=True))
RECIPES: dict[str, dict[str, Any]] = {
    "RMLP": {"optimiser": _TWO_RATES, "iterations": 3_800},
    "TFFMLP(3,2,1)": {"optimiser": _HALVING, "iterations": 45_000},
    "TFFMLP(5,6,0)": {"optimiser": _HALVING, "iterations": 45_000},
}


def fit(name: str, data: Data, seeds: Sequence[int], **options: Any) -> list[Model]:
    """A network for each seed, or the one model that a regression has."""
    if name in REGRESSIONS:
        return [REGRESSIONS[name](data)]
    return NETWORKS[name].train(data, seeds, **options)
