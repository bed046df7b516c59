"""A family of models as a value. This is all that the search knows of any kind of cell."""

import importlib
from collections.abc import Callable, Container, Hashable, Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from jaxsid.core.errors import InputError
from jaxsid.core.families import FAMILIES, GROUPS
from jaxsid.fit.scope import Scope
from jaxsid.model.single import Model
from jaxsid.records.data import Data


@dataclass(frozen=True)
class Family:
    """What `identify` needs to search one kind of model.

    - `structures(scope)` lists what is worth trying, as hashable values that print the same in
      every process, such as tuples of orders and seeds.
    - `start(structure, data, scope)` gives a model for training to start from. It is called with
      each fold's records, from several threads. If it raises `InputError`, the structure sits out.
      A start that has a disturbance is taken as final.
    - `grow(model, scope, generator)` gives the same function with room to learn more, or None.
    - `fitted`: starts are fits in their own right, so only the best of them are trained further.
    - `linear`: the models are linear, and so are preferred unless others are clearly better.
    - `chunked`: training begins on short runs. Lightly damped modes show only in long ones.
    - `favoured(scope)`: whether all its starts train before other families get their turns.
    - `stiffness(cell)` is like `Cell.decayed`, with numbers: how strongly training draws each
      parameter to its start.
    - `warmup(scope)` is the history that its models want, if that may be more than the scope's.
    - `finish(model)` gives a chosen model the form in which users get it.
    - `built_in` marks jaxsid's own, whose cells need no checking.
    """

    name: str
    structures: Callable[[Scope], Iterable[Hashable]]
    start: Callable[[Any, Data, Scope], Model]
    grow: Callable[[Model, Scope, np.random.Generator], Model | None] | None = None
    _: KW_ONLY
    fitted: bool = False
    linear: bool = False
    chunked: bool = True
    favoured: Callable[[Scope], bool] = lambda scope: False
    stiffness: Callable[[Any], Any] | None = None
    warmup: Callable[[Scope], int] = lambda scope: 0
    finish: Callable[[Model], Model] = Model.trimmed
    built_in: bool = False


def built_in(name: str, skipped: Container[str] = ()) -> list[Family]:
    """The families that a name stands for. A group leaves out those that are `skipped`."""
    if name in GROUPS:
        every = [family for each in FAMILIES if each not in skipped for family in built_in(each)]
        return [family for family in every if family.linear or name == "all"]
    if name not in FAMILIES:
        raise InputError(
            f"there is no family {name!r}; there are {', '.join([*FAMILIES, *GROUPS])}"
        )
    families = importlib.import_module(f"jaxsid.fit.{FAMILIES[name]}").FAMILIES
    return [replace(family, built_in=True) for family in families]


def of_starts(name: str, make: Model | Callable[[Data, int], Model]) -> Family:
    """The family of one start, or of those that a function `(data, seed) -> Model` gives."""
    if isinstance(make, Model):
        return Family(name, lambda scope: [0], lambda _, data, scope: _suited(make, data))
    return Family(
        name,
        lambda scope: range(scope.effort.starts),
        lambda start, data, scope: make(data, scope.seed + start),
    )


def _suited(start: Model, data: Data) -> Model:
    if data.aligned_to(start.channels).channels != data.channels:
        raise InputError("a start in cells needs the channels and the sample time of the records")
    return start
